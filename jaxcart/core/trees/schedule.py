"""All that a device decides: batch sizes and a few primitives. None of it changes a tree."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.arrays import bucket
from jaxcart.core.trees.layout import Layout, max_enumerated_levels
from jaxcart.core.trees.target import Encoding, Sums

# A CPU takes nodes one at a time where it can, see `core.native`, and otherwise in tiled blocks.
Kernel: TypeAlias = Literal["serial", "tiled", "scatter", "shared_memory", "one_hot"]

PAGE = 32  # Rows are visited in pages that belong to one node each; a page's flags fill a word.


@dataclass(frozen=True)
class Schedule:
    kernel: Kernel
    block: int  # Nodes searched in one step.
    tile: int  # Pages visited at once.
    kept_tables: int  # Histograms kept, so that a child's is its parent's minus its sibling's.
    rows_worth_keeping: int  # A smaller child is counted faster than it is subtracted.
    max_splits: int
    row_axes: tuple[str, ...] = ()  # The mesh axes that the rows are spread over.

    def across_devices(self, sums: Sums) -> Sums:
        """Each device lists its own rows. With these totals, all make the same decisions."""
        return lax.psum(sums, self.row_axes) if self.row_axes else sums

    @property
    def is_serial(self) -> bool:
        return self.kernel == "serial"

    @property
    def surrogate_block(self) -> int:
        return self.block if self.kernel == "tiled" else max(self.block // 8, 1)

    def prefix_sum(self, sums: Sums) -> Sums:
        """Running totals along the first axis."""
        if self.kernel != "tiled" or len(sums[0]) <= 16:
            return tuple(jnp.cumsum(channel, 0, channel.dtype) for channel in sums)

        # On a CPU, a loop of vector additions is several times faster than XLA's cumsum.
        def add(place: jax.Array, sums: Sums) -> Sums:
            options: dict[str, Any] = {"axis": 0, "allow_negative_indices": False}
            read = partial(lax.dynamic_index_in_dim, **options)
            return tuple(
                lax.dynamic_update_index_in_dim(
                    part, read(part, place - 1) + read(part, place), place, **options
                )
                for part in sums
            )

        return lax.fori_loop(1, len(sums[0]), add, sums)


def table_bytes(layout: Layout, encoding: Encoding, draws: int | None) -> int:
    """The memory of one node's histogram, and of the subsets of levels that are made from it."""
    cells = sum(layout.lane_widths(draws))
    if encoding.n_classes > 2:
        for group, lanes in zip(layout.groups, layout.lanes(draws), strict=True):
            cells += (
                group.is_factor * lanes * 2 ** (min(group.bins, max_enumerated_levels(draws)) - 1)
            )
    return cells * encoding.n_classes * (4 + 8 * sum(encoding.limbs[:2]))


def make_schedule(
    kernel: Kernel,
    layout: Layout,
    encoding: Encoding,
    *,
    draws: int | None,
    listed_rows: int,
    max_splits: int,
    row_axes: tuple[str, ...] = (),
) -> Schedule:
    """A CPU wants steps that stay in its cache, an accelerator few and large ones."""
    on_cpu = kernel in ("serial", "tiled")
    step_bytes, kept_bytes = (2**20, 2**24) if on_cpu else (2**26, 2**30)
    table = table_bytes(layout, encoding, draws)
    block = bucket(step_bytes // table + 1, 2) // 2
    block = min(block, 64 if on_cpu else 8192, bucket(listed_rows // 32, 1))
    cpu_tile = 128 if draws else max(16, min(128, 2048 // layout.n_words))  # Its words stay cached.
    tile = min(cpu_tile if on_cpu else 2**15 if draws else 2**17, listed_rows // PAGE + block)
    worth_keeping = max(64, table // (16 * len(layout.widths)))
    kept = min(kept_bytes // table, listed_rows // (4 * worth_keeping))
    kept = 0 if draws or listed_rows <= (2**12 if kernel == "serial" else 2**15) else kept
    block, tile = (1, 1) if kernel == "serial" else (block, tile)
    return Schedule(kernel, block, tile, kept * (kept > 1), worth_keeping, max_splits, row_axes)
