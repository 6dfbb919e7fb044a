"""A data set made ready for the grower: packed bins and an integer target, on the device."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.target import Encoding, Range, Target, choose_encoding, encode_target
from jaxcart.data import Dataset
from jaxcart.devices import resolve_device
from jaxcart.estimators.runner import Runner, Size
from jaxcart.estimators.shards import Shards, shards_for
from jaxcart.estimators.trees.bins import bin_table, sample_rows
from jaxcart.estimators.trees.chunks import RawRows, is_cpu, pad_rows, padded, padded_length
from jaxcart.estimators.trees.limits import check_rows
from jaxcart.estimators.trees.row_order import RowOrder

_SCALE_SAMPLE = 2**10
_MAGNITUDE_LIMITS = {"sample_weight": 1e30, "y": 1e90}


@dataclass(frozen=True)
class Table:
    """On a mesh, only the grower sees shards. All else is as on the one `device`."""

    data: Dataset
    run: Runner
    raw: RawRows
    binned: Binned
    target: Target
    usable: np.ndarray | None  # Whether each row has weight and some value; None if all do.
    length: int  # The rows and their padding.
    shards: Shards | None
    summed: Target  # The target, with its rows laid out as those of `binned` are.
    order: RowOrder | None = None  # Of the rows of `binned` and of both targets.

    @property
    def device(self) -> Any:
        return self.raw.device


def prepare(
    data: Dataset, max_bins: int | str | None, device: Any, longest_sample: int = 0
) -> Table:
    check_rows(max(data.n_rows, longest_sample))
    length = padded_length(*data.X.shape)
    weight = None if data.weight is None else np.asarray(data.weight)
    usable = None if weight is None or weight.all() else weight > 0
    shards, device = shards_for(device, data.X), resolve_device(device, data.X)
    encoding = _choose_encoding(data, weight, usable, max(length, longest_sample), device.platform)
    X = np.asarray(data.X) if shards and isinstance(data.X, jax.Array) else data.X
    raw = RawRows(X, length, device)
    cells = length * X.shape[1]
    size: Size = "tiny" if cells <= 2**14 else "small" if cells <= 2**17 else "large"
    run = Runner(device, size, shards.mesh if shards else None)
    binned, any_empty_row = bin_table(data, run, raw, shards, usable, max_bins, encoding)
    if any_empty_row:
        has_value = np.concatenate([~np.isnan(raw.chunk(start)).all(1) for start in raw.starts])
        usable = has_value[: data.n_rows] & (True if usable is None else usable)
    target = _encode(data.y, weight, encoding, length, device)
    summed = _shard_target(target, binned, shards) if shards else target
    return Table(data, run, raw, binned, target, usable, length, shards, summed)


def _shard_target(target: Target, binned: Binned, shards: Shards) -> Target:
    length = len(binned.words) // shards.mesh.size

    def spread(values: jax.Array) -> jax.Array:
        return shards.place(lambda rows: pad_rows(np.asarray(values)[rows], length))

    label, limbs = jax.tree.map(spread, (target.label, target.limbs))
    return Target(label, limbs, target.encoding)


def _choose_encoding(
    data: Dataset,
    weight: np.ndarray | None,
    usable: np.ndarray | None,
    max_rows: int,
    platform: str,
) -> Encoding:
    rows = sample_rows(data.n_rows, usable, _SCALE_SAMPLE)
    weights = None if weight is None else _range("sample_weight", weight[rows], weight.max())
    targets, median = None, 0.0
    if data.classes is None:
        y = np.asarray(data.y)
        sample, y = np.sort(y[rows]), y if usable is None else y[usable]
        median = float(sample[len(sample) // 2])
        largest = max(y.max() - median, median - y.min())
        if largest and (sample == median).mean() > 0.9:  # Too few are left to say what is typical.
            sample = y
        targets = _range("y", abs(sample - median), largest)
    n_classes = 1 if data.classes is None else len(data.classes)
    return choose_encoding(
        weight=weights,
        target=targets,
        median=median,
        n_classes=n_classes,
        max_rows=max_rows,
        platform=platform,
    )


def _range(name: str, magnitudes: np.ndarray, largest: float) -> Range:
    limit = _MAGNITUDE_LIMITS[name]
    if largest and not 1 / limit <= largest <= limit:
        raise ValueError(
            f"{name} spans {largest:.3g}, but trees need a span from {1 / limit:g} to {limit:g}, "
            f"so that its squares can be summed. Rescale {name}, or remove its outliers."
        )
    nonzero = np.sort(magnitudes[magnitudes > 0])
    typical = nonzero[len(nonzero) // 4] if len(nonzero) else largest
    return Range(float(largest), float(max(typical, largest / limit)))


_encode_on_device = jax.jit(encode_target)


def _encode(
    y: AnyArray, weight: np.ndarray | None, encoding: Encoding, length: int, device: Any
) -> Target:
    if is_cpu(device):
        target = encode_target(np.asarray(y), weight, encoding)
        label, limbs = jax.tree.map(
            lambda a: padded(a, length, device), (target.label, target.limbs)
        )
        return Target(label, limbs, encoding)
    inputs = jax.tree.map(lambda array: padded(array, length, device), (y, weight))
    target = _encode_on_device(*inputs, encoding)
    return Target(target.label, target.limbs, encoding)
