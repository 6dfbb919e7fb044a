"""A data set made ready for the grower: packed bins and an integer target, on the device."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.core.trees.binning import (
    Binned,
    Extremes,
    assign_bins,
    choose_edges,
    make_binned,
)
from jaxcart.core.trees.lanes import mix
from jaxcart.core.trees.layout import Layout, make_layout
from jaxcart.core.trees.target import Encoding, Range, Target, choose_encoding, encode_target
from jaxcart.data import Dataset
from jaxcart.estimators.runner import Runner
from jaxcart.estimators.trees.chunks import RawRows, in_parallel, is_cpu, padded, padded_length

MAX_ROWS = 2**29  # Three lists of a tree's rows are indexed with 32 bits.
MAX_CELLS = 2**28  # In one node's histogram.

_EDGE_SAMPLE = 2**16
_SCALE_SAMPLE = 2**10
_MAGNITUDE_LIMITS = {"sample_weight": 1e30, "y": 1e90}


@dataclass(frozen=True)
class Table:
    data: Dataset
    run: Runner
    raw: RawRows
    binned: Binned
    target: Target
    usable: np.ndarray | None  # Whether each row has weight and some value; None if all do.

    @property
    def device(self) -> Any:
        return self.raw.device

    @property
    def length(self) -> int:
        return len(self.binned.words)


def prepare(
    data: Dataset, max_bins: int | str | None, device: Any, longest_sample: int = 0
) -> Table:
    if max(data.n_rows, longest_sample) > MAX_ROWS:
        raise ValueError(
            f"Trees take at most {MAX_ROWS:,} rows, but got {max(data.n_rows, longest_sample):,}. "
            "Fit a sample of them."
        )
    length = padded_length(*data.X.shape)
    weight = None if data.weight is None else np.asarray(data.weight)
    usable = None if weight is None or weight.all() else weight > 0
    encoding = _choose_encoding(data, weight, usable, max(length, longest_sample))
    raw = RawRows(data.X, length, device)
    run = Runner(device, is_small=length * data.X.shape[1] <= 2**17)
    binned, any_empty_row = _bin(data, run, raw, length, usable, max_bins)
    if any_empty_row:
        has_value = np.concatenate([~np.isnan(raw.chunk(start)).all(1) for start in raw.starts])
        usable = has_value[: data.n_rows] & (True if usable is None else usable)
    return Table(data, run, raw, binned, _encode(data.y, weight, encoding, length, device), usable)


def _spread(n_rows: int, usable: np.ndarray | None, size: int) -> np.ndarray:
    """At most `size` usable rows, one from each of as many equal stretches."""
    rows = None if usable is None else np.flatnonzero(usable)
    picks = _picks(n_rows if rows is None else len(rows), size)
    return picks if rows is None else rows[picks]


@functools.lru_cache(maxsize=8)
def _picks(n_rows: int, size: int) -> np.ndarray:
    if n_rows <= size:
        return np.arange(n_rows)
    bounds = np.arange(size + 1) * n_rows // size  # At random within each: tables can be periodic.
    return bounds[:-1] + mix(np.arange(size, dtype=np.uint32)) % np.diff(bounds)


def _choose_encoding(
    data: Dataset, weight: np.ndarray | None, usable: np.ndarray | None, max_rows: int
) -> Encoding:
    rows = _spread(data.n_rows, usable, _SCALE_SAMPLE)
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
        weight=weights, target=targets, median=median, n_classes=n_classes, max_rows=max_rows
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


def _bin(
    data: Dataset, run: Runner, raw: RawRows, length: int, usable: np.ndarray | None, max_bins: Any
) -> tuple[Binned, bool]:
    """Bins come from a sample of the rows. If it missed something, the table is binned again."""
    n_usable = data.n_rows if usable is None else int(usable.sum())
    if max_bins == "auto":
        max_bins = 1024 if n_usable <= 50_000 else 256
    max_bins = min(max_bins or length, length)
    columns = data.schema.columns
    is_factor = np.array([column.kind == "factor" for column in columns])
    rows = _spread(data.n_rows, usable, max(_EDGE_SAMPLE, 64 * max_bins))
    edges, n_distinct, has_missing = _find_edges(
        raw, rows, np.arange(len(columns)), max_bins, is_factor
    )

    def assign() -> tuple[Layout, np.ndarray, jax.Array, Extremes]:
        n_edges = np.count_nonzero(~np.isnan(edges), axis=1)
        n_bins = np.where(is_factor, [len(column.levels) for column in columns], n_edges)
        multiclass = data.classes is not None and len(data.classes) > 2
        layout = make_layout(
            n_bins.tolist(), is_factor.tolist(), has_missing=has_missing, multiclass=multiclass
        )
        _check_size(layout, data)
        lowest = _flatten(edges, layout)
        return layout, lowest, *_assign(run, raw, length, usable, lowest, layout)

    layout, lowest, words, seen = assign()
    if len(rows) < n_usable:
        merges = np.logical_or.reduceat(lowest < seen.highest_values(), layout.offsets[:-1])
        merges = (merges | seen.any_below)[layout.columns] & ~is_factor
        # A column with no value in the sample has no edges to compare with.
        missed = np.flatnonzero(
            (merges & (n_distinct <= max_bins)) | (n_distinct == 0) & ~is_factor
        )
        if len(missed):
            all_rows = _spread(data.n_rows, usable, data.n_rows)
            edges[missed] = _find_edges(raw, all_rows, missed, max_bins, is_factor)[0]
        if len(missed) or seen.any_missing.any() != has_missing:
            has_missing = bool(seen.any_missing.any())
            del words
            layout, lowest, words, seen = assign()
    return jax.device_put(make_binned(words, lowest, seen, layout), raw.device), bool(
        seen.any_empty_row
    )


def _find_edges(
    raw: RawRows, rows: np.ndarray, features: np.ndarray, max_bins: int, is_factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each feature's edges and number of distinct values in `rows`, and whether any is missing."""
    if not is_cpu(raw.device) and len(rows) * raw.X.shape[1] <= 2**29:
        sample = raw.take(rows, bucket(len(rows), 2048))
        found = jax.device_get(_edges_on_device(sample, len(rows), features, max_bins))
        return np.array(found[0]), found[1], bool(found[2])

    def of_features(some: np.ndarray) -> list[tuple[Any, ...]]:
        X = np.asarray(raw.X)
        block = (
            X[:, some]
            if len(rows) == len(X)
            else X[rows, some[0] : some[-1] + 1][:, some - some[0]]
        )
        return [
            (
                *choose_edges(column[:1] if is_factor[feature] else column, max_bins),
                np.isnan(column).any(),
            )
            for feature, column in zip(some, np.ascontiguousarray(block.T), strict=True)
        ]

    width = max(1, 2**19 // len(rows))
    parts = in_parallel(of_features, np.split(features, range(width, len(features), width)))
    edges, n_distinct, has_missing = zip(*(found for part in parts for found in part), strict=True)
    return np.stack(edges), np.array(n_distinct), bool(any(has_missing))


@functools.partial(jax.jit, static_argnames="max_bins")
def _edges_on_device(
    sample: jax.Array, n_rows: int, features: jax.Array, max_bins: int
) -> tuple[Any, ...]:
    columns, real = sample.T[features], jnp.arange(len(sample)) < n_rows
    found = jax.vmap(lambda column: choose_edges(jnp.where(real, column, jnp.nan), max_bins))(
        columns
    )
    return *found, (jnp.isnan(columns) & real).any()


def _flatten(edges: np.ndarray, layout: Layout) -> np.ndarray:
    parts = []
    for group in layout.groups:
        known = edges[list(group.features), : group.bins]
        if group.is_factor:
            known = np.broadcast_to(np.arange(group.bins), (len(known), group.bins))
        cells = np.full((len(known), layout.has_missing + group.bins), np.nan, edges.dtype)
        cells[:, layout.has_missing : layout.has_missing + known.shape[1]] = known
        parts.append(cells.ravel())
    return np.concatenate(parts)


def _check_size(layout: Layout, data: Dataset) -> None:
    cells = sum(layout.widths) * (1 if data.classes is None else len(data.classes))
    if cells > MAX_CELLS:
        raise ValueError(
            f"One node's histogram would have {cells:,} cells (features x bins x classes), but at "
            f"most {MAX_CELLS:,} are allowed. Lower max_bins, or use fewer features or classes."
        )


def _assign(
    run: Runner,
    raw: RawRows,
    length: int,
    usable: np.ndarray | None,
    edges: np.ndarray,
    layout: Layout,
) -> tuple[jax.Array, Extremes]:
    counted = np.ones(len(raw.X), bool) if usable is None else usable
    all_counted = functools.cache(lambda: padded(counted[: raw.size], raw.size, raw.device))
    on_device = jax.device_put(edges, raw.device)

    def of_chunk(start: int) -> tuple[jax.Array, Extremes]:
        is_whole = usable is None and start + raw.size <= len(counted)
        mask = (
            all_counted()
            if is_whole
            else padded(counted[start : start + raw.size], raw.size, raw.device)
        )
        result = run(
            assign_bins, raw.chunk(start), mask, on_device, layout=layout, on_cpu=run.on_cpu
        )
        return result if raw.on_device else jax.block_until_ready(result)

    parts = in_parallel(of_chunk, raw.starts, threads=raw.threads)
    words, seen = next(parts)
    if length > raw.size:
        words = _write(jnp.zeros((length, layout.n_words), jnp.uint32, device=raw.device), words, 0)
    for start, (part, extremes) in zip(raw.starts[1:], parts, strict=True):
        words, seen = _write(words, part, start), _merge(seen, extremes)
    return words, jax.device_get(seen)


_merge = jax.jit(Extremes.merge)


@functools.partial(jax.jit, donate_argnums=0)
def _write(words: jax.Array, part: jax.Array, start: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(words, part, start, 0)
