"""Choosing a table's bins, and packing its rows into them on a device or on each of a mesh."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import lax

from jaxcart.core.arrays import bucket, pad_rows
from jaxcart.core.trees.backends import assign_bins
from jaxcart.core.trees.binning.codes import Binned, Codes, Extremes, make_binned, unpack_columns
from jaxcart.core.trees.binning.edges import (
    auto_bins,
    choose_edges,
    edge_sample,
    find_edges,
    flatten_edges,
    sample_rows,
)
from jaxcart.core.trees.binning.layout import Layout, make_layout
from jaxcart.data import Column
from jaxcart.runtime.shards import Shards
from jaxcart.runtime.threads import in_parallel
from jaxcart.runtime.transfers import row_flags, shareable_zeros
from jaxcart.training.trees.limits import MAX_BINS, check_bins, check_cells
from jaxcart.training.trees.raw_rows import RawRows, padded_length

_MOST_COPIED_BYTES = 2**27  # A larger table is not worth holding twice, by row and by column.
_LEAST_COPIED_BYTES = 2**24  # On a GPU, whose cache holds a smaller one whole.
_MOST_SORTED_VALUES = 2**29  # On an accelerator, at once.


@dataclass
class Binner:
    """Bins come from a sample of the rows. If it missed something, the table is binned again."""

    raw: RawRows
    columns: Sequence[Column]
    max_bins: Any
    n_classes: int = 1
    usable: np.ndarray | None = None
    shards: Shards | None = None

    def __post_init__(self) -> None:
        self.n_usable = self.raw.n_rows if self.usable is None else int(self.usable.sum())
        max_bins = auto_bins(self.n_usable) if self.max_bins == "auto" else self.max_bins
        self.max_bins = int(min(max_bins or self.raw.length, self.raw.length, MAX_BINS + 1))
        self.sample = edge_sample(self.raw.n_rows, self.usable, self.max_bins)

    def sample_edges(self) -> tuple[Any, ...]:
        """What `bin` needs on the host. An accelerator may still be finding it."""
        return self._find_edges(self.sample, np.arange(len(self.columns)))

    def bin(
        self, found: tuple[Any, ...], check: Callable[[Layout], None], **grouping: Any
    ) -> tuple[Binned, bool]:
        """The table, and whether some row has only missing values."""
        edges, n_distinct, has_missing = np.array(found[0]), found[1], bool(found[2])
        kinds = np.array([column.kind for column in self.columns])
        is_factor, n_levels = kinds == "factor", [len(column.levels) for column in self.columns]

        def assign() -> tuple[Layout, np.ndarray, Codes, Extremes]:
            layout = make_layout(
                np.where(is_factor, n_levels, np.count_nonzero(~np.isnan(edges), axis=1)).tolist(),
                is_factor.tolist(),
                has_missing=has_missing,
                ordered_levels=np.flatnonzero(kinds == "ordered").tolist(),
                **grouping,
            )
            check(layout)
            lowest = np.asarray(flatten_edges(edges, layout))
            if self.shards:
                return layout, lowest, *self._assign_shards(self.shards, lowest, layout)
            return layout, lowest, *_assign(self.raw, self.usable, lowest, layout)

        layout, lowest, codes, seen = assign()
        if len(self.sample) < self.n_usable:
            merges = np.logical_or.reduceat(lowest < seen.highest_values(), layout.offsets[:-1])
            merges = (merges | seen.any_below)[layout.columns[: len(kinds)]]
            # A column with no value in the sample has no edges to compare with.
            is_missed = (merges & (n_distinct <= self.max_bins)) | (n_distinct == 0)
            if len(missed := np.flatnonzero(is_missed & ~is_factor)):
                all_rows = sample_rows(self.raw.n_rows, self.usable, self.raw.n_rows)
                edges[missed] = self._find_edges(all_rows, missed)[0]
            if len(missed) or seen.any_missing.any() != has_missing:
                has_missing = bool(seen.any_missing.any())
                del codes
                layout, lowest, codes, seen = assign()
        binned, run = make_binned(codes, lowest, seen, layout), self.raw.run
        if run.backend.is_host and not self.shards:
            binned = jax.device_put(binned, run.device)
        if run.backend.is_scalar:  # The device reads the host's array, which can be rearranged.
            binned = replace(binned, words=codes[0])
        return binned, bool(seen.any_empty_row)

    def _find_edges(self, rows: np.ndarray, features: np.ndarray) -> tuple[Any, ...]:
        """Each feature's edges and number of values in `rows`, and whether any is missing."""
        raw, max_bins = self.raw, self.max_bins
        fits = len(rows) * len(self.columns) <= _MOST_SORTED_VALUES and max_bins <= MAX_BINS
        if fits and not raw.run.backend.is_host:
            sample = raw.take(rows.astype(np.int32), bucket(len(rows), 2048))
            sample = sample if len(features) == len(self.columns) else sample[:, features]
            return raw.run(find_edges, sample, len(rows), max_bins=max_bins)
        X = raw.X if raw.is_spread else np.asarray(raw.X)

        def of_features(some: np.ndarray) -> list[tuple[Any, ...]]:
            is_whole, span = len(rows) == len(X), slice(some[0], some[-1] + 1)
            own = X[:, some] if is_whole else X[rows, span][:, some - some[0]]
            found = []
            for feature, values in zip(some, np.ascontiguousarray(own.T, raw.dtype), strict=True):
                ordered = values[:1] if self.columns[feature].kind == "factor" else values
                found.append((*choose_edges(ordered, max_bins), np.isnan(values).any()))
            return found

        width = max(1, 2**18 // len(rows))
        groups = np.split(features, range(width, len(features), width))
        parts = in_parallel(of_features, groups, threads=1 if raw.is_spread else None)
        by_feature, n_bins = [], 0
        for feature, one in zip(features, itertools.chain.from_iterable(parts), strict=True):
            # Checked as they come, since sorting all columns of a huge table takes minutes.
            own_bins = int(np.count_nonzero(~np.isnan(one[0])))
            check_bins(self.columns[feature].name, own_bins)
            check_cells(n_bins := n_bins + own_bins, self.n_classes)
            by_feature.append(one)
        edges, n_distinct, has_missing = zip(*by_feature, strict=True)
        return np.stack(edges), np.array(n_distinct), any(has_missing)

    def _assign_shards(self, shards: Shards, *how: Any) -> tuple[Codes, Extremes]:
        length, parts = padded_length(int(shards.sizes.max()), len(self.columns)), []
        X, run = self.raw.X, self.raw.run
        for device, rows in shards.own():
            raw = RawRows(shards.values(X, rows), length, replace(run, device=device))
            parts.append(_assign(raw, None if self.usable is None else self.usable[rows], *how))
        seen = functools.reduce(Extremes.merge, (extremes for _, extremes in parts))
        everywhere = functools.reduce(Extremes.merge, shards.from_each_process(seen))
        return (shards.join([words for (words, _), _ in parts]), None), everywhere


def _assign(
    raw: RawRows, usable: np.ndarray | None, edges: np.ndarray, layout: Layout
) -> tuple[Codes, Extremes]:
    """A CPU's threads write their chunks into host arrays, which the device then shares."""
    run, shape = raw.run, (raw.length, layout.n_words)
    how = jax.device_put(edges, run.device), layout  # A CPU's other inputs name no device.

    def of_chunk(start: int) -> tuple[Codes, Extremes]:
        own = None if usable is None else usable[start : start + raw.size]
        counted = row_flags(own, min(raw.n_rows - start, raw.size), raw.size, run)
        found = run.natively(assign_bins, raw.chunk(start), counted, *how, backend=run.backend)
        return found if raw.on_device else jax.block_until_ready(found)

    if not run.backend.is_scalar:
        parts = in_parallel(of_chunk, raw.starts, threads=raw.threads)
        (words, _), seen = next(parts)
        words = words if raw.size == raw.length else run(pad_rows, words, length=raw.length)
        for start, ((part, _), extremes) in zip(raw.starts[1:], parts, strict=True):
            words, seen = _append(words, seen, part, extremes, start)
        has_copy = run.backend.is_gpu and raw.on_device and words.nbytes >= _LEAST_COPIED_BYTES
        codes = words, run(unpack_columns, words, layout) if has_copy else None
        return codes, jax.device_get(seen)

    words = shareable_zeros(shape, np.uint32)
    has_copy = words.nbytes <= _MOST_COPIED_BYTES
    by_column = shareable_zeros((len(layout.widths), raw.length * has_copy), f"uint{layout.bits}")

    def write_chunk(start: int) -> Extremes:
        rows = slice(start, start + raw.size)
        (words[rows], columns), seen = jax.device_get(of_chunk(start))
        if has_copy:
            by_column[:, rows] = columns
        return seen

    seen = functools.reduce(Extremes.merge, in_parallel(write_chunk, raw.starts))
    return (words, by_column if has_copy else None), seen


@functools.partial(jax.jit, donate_argnums=0)
def _append(words: Any, seen: Extremes, part: Any, extremes: Extremes, start: Any) -> Any:
    return lax.dynamic_update_slice_in_dim(words, part, start, 0), seen.merge(extremes)
