"""Choosing a table's bins, and packing its rows into them on a device or on each of a mesh."""

import functools
import itertools
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import bucket
from jaxcart.core.trees.binning import (
    Binned,
    Extremes,
    assign_bins,
    auto_bins,
    choose_edges,
    flatten_edges,
    make_binned,
)
from jaxcart.core.trees.binning_serial import assign_bins_serially
from jaxcart.core.trees.lanes import mix
from jaxcart.core.trees.layout import Layout, make_layout
from jaxcart.core.trees.target import Encoding
from jaxcart.data import Dataset
from jaxcart.data.processes import SpreadMatrix
from jaxcart.estimators.memory import memory_of, shareable_zeros
from jaxcart.estimators.runner import Runner
from jaxcart.estimators.shards import Shards
from jaxcart.estimators.threads import in_parallel
from jaxcart.estimators.trees.chunks import (
    RawRows,
    as_features,
    is_cpu,
    pad_rows,
    padded,
    padded_length,
)
from jaxcart.estimators.trees.limits import (
    MAX_BINS,
    check_bins,
    check_cells,
    check_table,
)

_EDGE_SAMPLE = 2**16
_MOST_COPIED_BYTES = 2**27  # A larger table is not worth holding twice, by row and by column.

Codes: TypeAlias = tuple[Any, Any]  # The `words` and `by_column` of a `Binned`.


def bin_table(
    data: Dataset,
    run: Runner,
    raw: RawRows,
    shards: Shards | None,
    usable: np.ndarray | None,
    max_bins: Any,
    encoding: Encoding,
) -> tuple[Binned, bool]:
    """Bins come from a sample of the rows. If it missed something, the table is binned again."""
    length = padded_length(*data.X.shape)
    n_usable = data.n_rows if usable is None else int(usable.sum())
    if max_bins == "auto":
        max_bins = auto_bins(n_usable)
    max_bins = min(max_bins or length, length, MAX_BINS + 1)
    columns = data.schema.columns
    is_factor = np.array([column.kind == "factor" for column in columns])
    rows = sample_rows(data.n_rows, usable, max(_EDGE_SAMPLE, 64 * max_bins))
    edges, n_distinct, has_missing = _find_edges(data, raw, rows, np.arange(len(columns)), max_bins)

    def assign() -> tuple[Layout, np.ndarray, Codes, Extremes]:
        n_edges = np.count_nonzero(~np.isnan(edges), axis=1)
        n_bins = np.where(is_factor, [len(column.levels) for column in columns], n_edges)
        multiclass = data.classes is not None and len(data.classes) > 2
        layout = make_layout(
            n_bins.tolist(), is_factor.tolist(), has_missing=has_missing, multiclass=multiclass
        )
        rows_each = int(shards.sizes.max()) if shards else data.n_rows
        check_table(layout, encoding, rows_each, memory_of(raw.device, shards))
        lowest = np.asarray(flatten_edges(edges, layout))
        if shards:
            return layout, lowest, *_assign_shards(run, raw.X, shards, usable, lowest, layout)
        return layout, lowest, *_assign(run, raw, length, usable, lowest, layout)

    layout, lowest, codes, seen = assign()
    if len(rows) < n_usable:
        merges = np.logical_or.reduceat(lowest < seen.highest_values(), layout.offsets[:-1])
        merges = (merges | seen.any_below)[layout.columns] & ~is_factor
        # A column with no value in the sample has no edges to compare with.
        missed = np.flatnonzero(
            (merges & (n_distinct <= max_bins)) | (n_distinct == 0) & ~is_factor
        )
        if len(missed):
            all_rows = sample_rows(data.n_rows, usable, data.n_rows)
            edges[missed] = _find_edges(data, raw, all_rows, missed, max_bins)[0]
        if len(missed) or seen.any_missing.any() != has_missing:
            has_missing = bool(seen.any_missing.any())
            del codes
            layout, lowest, codes, seen = assign()
    words, by_column = codes
    binned = replace(make_binned(words, lowest, seen, layout), by_column=by_column)
    if not shards:
        binned = jax.device_put(binned, raw.device)
    if run.is_native:  # The device reads the host's array, which can still be rearranged.
        binned = replace(binned, words=words)
    return binned, bool(seen.any_empty_row)


def _find_edges(
    data: Dataset, raw: RawRows, rows: np.ndarray, features: np.ndarray, max_bins: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each feature's edges and number of distinct values in `rows`, and whether any is missing."""
    if not is_cpu(raw.device) and len(rows) * raw.X.shape[1] <= 2**29 and max_bins <= MAX_BINS:
        sample = raw.take(rows, bucket(len(rows), 2048))
        found = jax.device_get(_edges_on_device(sample, len(rows), features, max_bins))
        return np.array(found[0]), found[1], bool(found[2])

    columns, is_spread = data.schema.columns, isinstance(raw.X, SpreadMatrix)
    X = raw.X if is_spread else np.asarray(raw.X)

    def of_features(some: np.ndarray) -> list[tuple[Any, ...]]:
        own = (
            X[:, some]
            if len(rows) == len(X)
            else X[rows, some[0] : some[-1] + 1][:, some - some[0]]
        )
        found = []
        for feature, column in zip(
            some, np.ascontiguousarray(as_features(own.T, raw.device)), strict=True
        ):
            ordered = column[:1] if columns[feature].kind == "factor" else column
            found.append((*choose_edges(ordered, max_bins), np.isnan(column).any()))
        return found

    width = max(1, 2**18 // len(rows))
    groups = np.split(features, range(width, len(features), width))
    parts = in_parallel(of_features, groups, threads=1 if is_spread else None)
    by_feature, n_bins = [], 0
    for feature, one in zip(features, itertools.chain.from_iterable(parts), strict=True):
        # Checked as they come, since sorting all columns of a huge table takes minutes.
        check_bins(columns[feature].name, own_bins := int(np.count_nonzero(~np.isnan(one[0]))))
        check_cells(n_bins := n_bins + own_bins, 1 if data.classes is None else len(data.classes))
        by_feature.append(one)
    edges, n_distinct, has_missing = zip(*by_feature, strict=True)
    return np.stack(edges), np.array(n_distinct), bool(any(has_missing))


@functools.partial(jax.jit, static_argnames="max_bins")
def _edges_on_device(
    sample: jax.Array, n_rows: int, features: jax.Array, max_bins: int
) -> tuple[Any, ...]:
    columns, real = sample.T[features], jnp.arange(len(sample)) < n_rows
    found = jax.vmap(lambda column: choose_edges(column, max_bins))(
        jnp.where(real, columns, jnp.nan)
    )
    return *found, (jnp.isnan(columns) & real).any()


def _assign(
    run: Runner,
    raw: RawRows,
    length: int,
    usable: np.ndarray | None,
    edges: np.ndarray,
    layout: Layout,
) -> tuple[Codes, Extremes]:
    counted = np.ones(len(raw.X), bool) if usable is None else usable
    if run.is_native:
        return _assign_serially(run, raw, length, counted, edges, layout)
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
    return (words, None), jax.device_get(seen)


def _assign_serially(
    run: Runner, raw: RawRows, length: int, counted: np.ndarray, edges: np.ndarray, layout: Layout
) -> tuple[Codes, Extremes]:
    """Each thread writes its chunks into host arrays, which the device then shares."""
    words = shareable_zeros((length, layout.n_words), np.uint32)
    has_copy = words.nbytes <= _MOST_COPIED_BYTES
    by_column = shareable_zeros((len(layout.widths), length * has_copy), f"uint{layout.bits}")
    on_device = jax.device_put(edges, raw.device)

    def of_chunk(start: int) -> Extremes:
        rows = slice(start, start + raw.size)
        inputs = raw.borrow(rows), pad_rows(counted[rows], raw.size), on_device
        found = run.natively(assign_bins_serially, *inputs, layout=layout)
        (words[rows], columns), seen = jax.device_get(found)
        if has_copy:
            by_column[:, rows] = columns
        return seen

    seen = functools.reduce(Extremes.merge, in_parallel(of_chunk, raw.starts))
    return (words, by_column if has_copy else None), seen


def _assign_shards(
    run: Runner,
    X: Any,
    shards: Shards,
    usable: np.ndarray | None,
    edges: np.ndarray,
    layout: Layout,
) -> tuple[Codes, Extremes]:
    length = padded_length(int(shards.sizes.max()), X.shape[1])
    parts = [
        _assign(
            replace(run, device=device),
            RawRows(shards.values(X, rows), length, device),
            length,
            None if usable is None else usable[rows],
            edges,
            layout,
        )
        for device, rows in shards.own()
    ]
    seen = functools.reduce(Extremes.merge, (extremes for _, extremes in parts))
    everywhere = functools.reduce(Extremes.merge, shards.from_each_process(seen))
    return (shards.join([words for (words, _), _ in parts]), None), everywhere


_merge = jax.jit(Extremes.merge)


@functools.partial(jax.jit, donate_argnums=0)
def _write(words: jax.Array, part: jax.Array, start: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(words, part, start, 0)


def sample_rows(n_rows: int, usable: np.ndarray | None, size: int) -> np.ndarray:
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
