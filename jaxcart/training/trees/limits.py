"""The sizes past which trees are refused."""

from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.criteria.sums import Encoding
from jaxcart.core.trees.growing.schedule import histogram_bytes
from jaxcart.runtime.memory import require_memory

MAX_ROWS = 2**29  # Three lists of a tree's rows are indexed with 32 bits.
MAX_BINS = 2**22  # Of one feature.
MAX_CELLS = 2**28  # In one node's histogram, whose copies are indexed with 32 bits too.

SEARCH_COPIES = 12  # Scoring a histogram's cuts takes about this many times its memory.
LIST_BYTES = 16  # For each row of a tree that is being grown.


def check_rows(n_rows: int) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(
            f"Trees take at most {MAX_ROWS:,} rows, but got {n_rows:,}. Fit a sample of them."
        )


def check_bins(name: str, n_bins: int) -> None:
    if n_bins > MAX_BINS:
        raise ValueError(
            f"Feature {name!r} would have more than {MAX_BINS:,} bins, which is the most allowed. "
            "Lower max_bins, or leave it at 'auto'."
        )


def check_cells(n_bins: int, n_classes: int) -> None:
    """`n_bins` counts those of all features, or of the ones known so far."""
    if n_bins * n_classes > MAX_CELLS:
        raise ValueError(
            f"One node's histogram would have at least {n_bins * n_classes:,} cells (features x "
            f"bins x classes), but at most {MAX_CELLS:,} are allowed. Lower max_bins, or use fewer "
            "features or classes."
        )


def check_layout(layout: Layout, encoding: Encoding, rows_per_device: int, memory: float) -> None:
    check_cells(int(layout.offsets[-1]), encoding.n_classes)
    require_memory(
        SEARCH_COPIES * histogram_bytes(layout, encoding, None),
        memory,
        "The histograms of one node (features x bins x classes)",
        "Lower max_bins, or use fewer features or classes.",
    )
    require_memory(
        rows_per_device * (4 * layout.n_words + LIST_BYTES),
        memory,
        "The binned table",
        "Use fewer rows or features, a max_bins of at most 255, or a Mesh of more devices.",
    )
