"""A data set made ready for the driver: packed bins and integer statistics, on the devices."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import pad_rows
from jaxcart.core.trees.backends.batched.kernels.selection import checked
from jaxcart.core.trees.binning.codes import Binned
from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.criteria.sums import RowStats
from jaxcart.data import Dataset
from jaxcart.runtime.devices import resolve_device
from jaxcart.runtime.memory import memory_of
from jaxcart.runtime.runner import Effort, Runner
from jaxcart.runtime.shards import Shards, shards_for
from jaxcart.training.trees.bins import Binner
from jaxcart.training.trees.limits import check_layout, check_rows
from jaxcart.training.trees.raw_rows import RawRows, padded_length
from jaxcart.training.trees.row_order import RowOrder
from jaxcart.training.trees.targets import TargetEncoder

_SMALL_GROUP = 4  # Columns. A small table's groups are padded to a multiple, to share programs.


@dataclass(frozen=True, kw_only=True)
class Placed:
    """What the driver reads."""

    run: Runner
    binned: Binned
    stats: RowStats
    length: int  # The rows and their padding.
    shards: Shards | None = None
    order: RowOrder | None = None  # Of the rows of the bins and of all statistics.

    @property
    def n_columns(self) -> int:
        return len(self.binned.layout.widths)


@dataclass(frozen=True, kw_only=True)
class Prepared(Placed):
    """On a mesh, only the driver sees shards. All else is as on the runner's one device."""

    data: Dataset
    raw: RawRows
    all_stats: RowStats
    usable: np.ndarray | None  # Whether each row can be trained on; None if all can.


def runner_for_table(run: Runner, shape: tuple[int, ...]) -> Runner:
    cells = padded_length(*shape) * shape[1]
    effort: Effort = "tiny" if cells <= 2**14 else "small" if cells <= 2**17 else "large"
    return replace(run, backend=checked(run.backend, run.device), effort=effort)


def prepare(
    data: Dataset,
    max_bins: Any,
    device: Any,
    longest_sample: int = 0,
    *,
    missing: str = "surrogate",
    pads: bool = True,
    weighs: bool = True,
) -> Prepared:
    """If it `pads`, a small table gets spare columns. They would change how draws break ties.

    Unless it `weighs`, the rows of positive weight count alike.
    """
    check_rows(max(data.n_rows, longest_sample))
    length, shards = padded_length(*data.X.shape), shards_for(device, data.X)
    run = Runner.on(resolve_device(device, data.X), shards.mesh if shards else None)
    raw = RawRows(data.X, length, run := runner_for_table(run, data.X.shape))
    weight = None if data.weight is None else np.asarray(data.weight)
    usable = None if weight is None or weight.all() else weight > 0
    n_classes = None if data.classes is None else len(data.classes)
    binner = Binner(raw, data.schema.columns, max_bins, n_classes or 1, usable, shards)
    encoder = TargetEncoder(data.y, weight if weighs else None, usable, n_classes, run)
    edges, summary = jax.device_get((binner.sample_edges(), encoder.summary()))
    encoding = encoder.encoding(summary, max(length, longest_sample))

    def check(layout: Layout) -> None:
        rows_each = int(shards.sizes.max()) if shards else data.n_rows
        check_layout(layout, encoding, rows_each, memory_of(run.device, shards))

    multiple = _SMALL_GROUP if pads and run.effort != "large" else 1
    binned, any_empty_row = binner.bin(
        edges, check, multiclass=binner.n_classes > 2, multiple=multiple
    )
    if any_empty_row and missing == "surrogate":  # No surrogate can place such a row.
        has_value = np.concatenate([~np.isnan(raw.chunk(start)).all(1) for start in raw.starts])
        usable = has_value[: data.n_rows] & (True if usable is None else usable)
    stats = encoder.encode(encoding, length)
    return Prepared(
        run=run,
        binned=binned,
        stats=_spread(stats, len(binned.words) // shards.mesh.size, shards) if shards else stats,
        length=length,
        shards=shards,
        data=data,
        raw=raw,
        all_stats=stats,
        usable=usable,
    )


def _spread(stats: RowStats, length: int, shards: Shards) -> RowStats:
    def spread(values: jax.Array) -> jax.Array:
        return shards.place(lambda rows: pad_rows(np.asarray(values)[rows], length))

    label, limbs = jax.tree.map(spread, (stats.label, stats.limbs))
    return RowStats(label, limbs, stats.encoding)
