"""Choosing the edges of each feature's bins, from a sample of the rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Integer

from jaxcart.core.arrays import AnyArray, namespace
from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.indexing import mix


def auto_bins(n_rows: int) -> int:
    return 1024 if n_rows <= 50_000 else 256


def edge_sample(n_rows: int, usable: np.ndarray | None, max_bins: int) -> np.ndarray:
    """The rows that edges come from. A feature with few values in them takes all rows instead."""
    return sample_rows(n_rows, usable, max(2**16, 64 * max_bins))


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


def find_edges(
    sample: Float[AnyArray, "rows features"], n_rows: Any, *, max_bins: int
) -> tuple[Any, Any, Any]:
    """`choose_edges` for the first rows of each feature, and whether any of them is missing."""
    is_real = jnp.arange(len(sample)) < n_rows
    columns = jnp.where(is_real, sample.T, jnp.nan)
    found = jax.vmap(lambda values: choose_edges(values, max_bins))(columns)
    return *found, (jnp.isnan(columns) & is_real).any()


def choose_edges(
    values: Float[AnyArray, " sample"], max_bins: int
) -> tuple[Float[AnyArray, " bins"], Integer[AnyArray | np.generic, ""]]:
    """Each bin's smallest value, ascending and padded with NaN, and the distinct values' count.

    Every distinct value gets a bin if that is possible. Otherwise bins are quantiles, narrower in
    the tails, in which a frequent value has a bin to itself and leaves the rest to other values.
    """
    xp = namespace(values)
    values = xp.sort(values)
    kept = _first_few_of_each_value(values, 1)
    n_distinct, n_kept = xp.count_nonzero(kept), xp.count_nonzero(~xp.isnan(values))
    for _ in range(3):
        few = xp.where(n_distinct <= max_bins, 1, 3 * n_kept // max_bins)
        n_kept = xp.count_nonzero(kept := _first_few_of_each_value(values, few))

    step = xp.arange(max_bins)
    quantile = xp.maximum((_quantile_grid(max_bins) * n_kept).astype(int), step)
    quantile = xp.minimum(quantile, xp.maximum(n_kept - max_bins, 0) + step)
    padded = xp.append(values, xp.full(1, np.nan, values.dtype))
    edges = padded[xp.searchsorted(xp.cumsum(kept, dtype=np.int32), quantile.astype(np.int32) + 1)]
    is_first = _first_few_of_each_value(edges, 1)
    edges = xp.where(is_first, edges, padded[xp.searchsorted(values, edges, side="right")])
    return xp.sort(xp.where(_first_few_of_each_value(edges, 1), edges, np.nan)), n_distinct


def _first_few_of_each_value(ascending: Any, few: Any) -> Any:
    xp = namespace(ascending)
    is_early = xp.arange(len(ascending), dtype=np.int32) < few
    return ~xp.isnan(ascending) & (is_early | (ascending != xp.roll(ascending, few)))


@functools.lru_cache(maxsize=8)
def _quantile_grid(n_bins: int) -> np.ndarray:
    """A tail's few rows can hold much of the loss, so the outer bins are six times narrower."""
    even = np.arange(n_bins) / n_bins
    distance = np.minimum(even, 1 - even)
    tail = 0.1 * distance + 0.9 * distance**2 / (distance + 0.05) * 1.1
    return np.where(even <= 0.5, tail, 1 - tail)


def flatten_edges(edges: Float[AnyArray, "features bins"], layout: Layout) -> AnyArray:
    """The lowest value of each cell of `layout.offsets`, or NaN; for a factor, its codes."""
    xp, parts = namespace(edges), []
    ends = np.cumsum([group.size for group in layout.groups])
    for group, features in zip(layout.groups, np.split(layout.features, ends[:-1]), strict=True):
        known = edges[features[features < len(edges)], : group.bins]
        if group.is_factor:
            known = xp.tile(xp.arange(group.bins, dtype=edges.dtype), (len(known), 1))
        spare = (0, group.size - len(known)), (int(layout.has_missing), group.bins - known.shape[1])
        parts.append(xp.pad(known, spare, constant_values=np.nan).ravel())
    return xp.concatenate(parts)


def count_bins(edges: Float[AnyArray, " cells"], layout: Layout) -> jax.Array:
    """For each column, how many of its bins are not padding."""
    sizes = [group.size for group in layout.groups]
    groups = jnp.split(~jnp.isnan(edges), layout.offsets[np.cumsum(sizes)[:-1]])
    by_column = (cells.reshape(size, -1) for cells, size in zip(groups, sizes, strict=True))
    return jnp.concatenate([cells.sum(1, dtype=jnp.int32) for cells in by_column])
