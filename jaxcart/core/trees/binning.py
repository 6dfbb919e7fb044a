"""Raw values to packed bin codes."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Integer, UInt32

from jaxcart.core.arrays import AnyArray, namespace, pytree, static
from jaxcart.core.trees.indexing import DROP, NOWHERE, take
from jaxcart.core.trees.layout import Layout
from jaxcart.core.trees.rules import Rules

_CPU_TILE_VALUES = 2**16
_ACCELERATOR_COPIES = 64


@pytree
class Binned:
    """A table of packed codes, and the extreme raw values in each cell of `layout.offsets`."""

    words: UInt32[AnyArray, "rows words"]
    lowest: Float[AnyArray, " cells"]
    highest: Float[AnyArray, " cells"]
    # The levels that a rule on each feature must place to route every row; too many if it has gaps.
    levels_needed: Integer[AnyArray, " features"]
    layout: Layout = static()
    # A CPU's second copy of the codes. It can keep one column in its cache, but not all rows.
    by_column: Integer[AnyArray, "columns rows"] | None = None

    def may_fail(self, rules: Rules) -> jax.Array:
        """Whether each rule leaves some row of the table without a side."""
        return lax.population_count(rules.levels).sum(-1) < take(self.levels_needed, rules.feature)

    def codes(self, rows: jax.Array, column: jax.Array, get: Any = take) -> jax.Array:
        if self.by_column is not None:
            return get(self.by_column, column, rows).astype(jnp.int32)
        return self.layout.unpack(get(self.words, rows, self.layout.word_of(column)), column)

    def threshold(self, column: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
        """A value above all of bin `lower`, and not above any of bin `upper`: the midpoint."""
        first = take(self.layout.offsets, column) + self.layout.has_missing
        below, above = take(self.highest, first + lower), take(self.lowest, first + upper)
        middle = below / 2 + above / 2
        return jnp.where(middle > below, middle, above)  # Adjacent floats, or an infinity.


def choose_edges(
    values: Float[AnyArray, " sample"], max_bins: int
) -> tuple[Float[AnyArray, " bins"], Integer[AnyArray | np.generic, ""]]:
    """Each bin's smallest value, ascending and padded with NaN, and the distinct values' count.

    Every distinct value gets a bin if that is possible. Otherwise bins are quantiles, narrower in
    the tails, in which a frequent value has a bin to itself and leaves the rest to other values.
    """
    xp = namespace(values)
    values = xp.sort(values)
    position, present = xp.arange(len(values), dtype=np.int32), ~xp.isnan(values)

    def first_few_of_each_value(few: AnyArray | int) -> AnyArray:
        return present & ((position < few) | (values != xp.roll(values, few)))

    n_distinct = xp.count_nonzero(first_few_of_each_value(1))
    few, n_kept = 1, xp.count_nonzero(present)
    for _ in range(3):
        few = xp.where(n_distinct <= max_bins, 1, 3 * n_kept // max_bins)
        kept = first_few_of_each_value(few)
        n_kept = xp.count_nonzero(kept)

    step = xp.arange(max_bins)
    quantile = xp.maximum((_quantile_grid(max_bins) * n_kept).astype(int), step)
    quantile = xp.minimum(quantile, xp.maximum(n_kept - max_bins, 0) + step)
    padded = xp.append(values, xp.full(1, np.nan, values.dtype))
    edges = padded[xp.searchsorted(xp.cumsum(kept, dtype=np.int32), quantile.astype(np.int32) + 1)]

    def repeats(edges: AnyArray) -> AnyArray:
        return (step > 0) & (edges == xp.roll(edges, 1))

    following = padded[xp.searchsorted(values, edges, side="right")]
    edges = xp.where(repeats(edges), following, edges)
    return xp.sort(xp.where(repeats(edges), np.nan, edges)), n_distinct


def _quantile_grid(n_bins: int) -> np.ndarray:
    """A tail's few rows can hold much of the loss, so the outer bins are six times narrower."""
    even = np.arange(n_bins) / n_bins
    distance = np.minimum(even, 1 - even)
    tail = 0.1 * distance + 0.9 * distance**2 / (distance + 0.05) * 1.1
    return np.where(even <= 0.5, tail, 1 - tail)


def auto_bins(n_rows: int) -> int:
    return 1024 if n_rows <= 50_000 else 256


def flatten_edges(edges: Float[AnyArray, "features bins"], layout: Layout) -> AnyArray:
    """The lowest value of each cell, as `assign_bins` takes them."""
    xp, parts = namespace(edges), []
    for group in layout.groups:
        known = edges[np.array(group.features), : group.bins]
        if group.is_factor:
            known = xp.tile(xp.arange(group.bins, dtype=edges.dtype), (len(known), 1))
        spare = (0, 0), (int(layout.has_missing), group.bins - known.shape[1])
        parts.append(xp.pad(known, spare, constant_values=np.nan).ravel())
    return xp.concatenate(parts)


def count_bins(edges: Float[AnyArray, " cells"], layout: Layout) -> jax.Array:
    """For each column, how many of its bins are not padding."""
    sizes = [len(group.features) for group in layout.groups]
    groups = jnp.split(~jnp.isnan(edges), layout.offsets[np.cumsum(sizes)[:-1]])
    by_column = (cells.reshape(size, -1) for cells, size in zip(groups, sizes, strict=True))
    return jnp.concatenate([cells.sum(1, dtype=jnp.int32) for cells in by_column])


@pytree
class Extremes:
    """What binning some rows has seen."""

    highest: Integer[Array, " cells"]  # As order-preserving integers, see `to_key`.
    any_below: Bool[Array, " columns"]  # Whether a value lies below the first edge.
    any_missing: Bool[Array, " columns"]
    any_empty_row: Bool[Array, ""]

    @staticmethod
    def none(n_cells: int, n_columns: int, dtype: Any) -> "Extremes":
        keys, nowhere = jnp.iinfo(f"int{8 * dtype.itemsize}"), jnp.zeros(n_columns, bool)
        return Extremes(jnp.full(n_cells, keys.min, keys.dtype), nowhere, nowhere, jnp.array(False))

    def merge(self, other: "Extremes") -> "Extremes":
        return jax.tree.map(namespace(self.highest).maximum, self, other)

    def highest_values(self) -> AnyArray:
        """NaN in an empty cell."""
        return _flip(self.highest).view(f"float{8 * self.highest.dtype.itemsize}")


def make_binned(
    words: UInt32[AnyArray, "rows words"], edges: AnyArray, seen: Extremes, layout: Layout
) -> Binned:
    """Edges are values of the table, so each is its bin's lowest; only the first may not be."""
    xp, highest = namespace(seen.highest), seen.highest_values()
    before = xp.append(0, xp.cumsum(~xp.isnan(highest)))[layout.offsets]
    is_factor = np.array([group.is_factor for group in layout.groups for _ in group.features])
    needed = xp.where(seen.any_missing, NOWHERE, xp.diff(before) * is_factor)
    extremes = edges.astype(np.float64), highest.astype(np.float64)
    return Binned(words, *extremes, needed[layout.columns], layout)


def assign_bins(
    X: Float[AnyArray, "rows features"],
    counted: Bool[AnyArray, " rows"],
    edges: Float[AnyArray, " cells"],
    *,
    layout: Layout,
    on_cpu: bool,
) -> tuple[UInt32[Array, "rows words"], Extremes]:
    """Pack the codes of all rows, and find the extremes of those that are `counted`.

    `edges` holds the smallest value of each cell of `layout.offsets`, padded with NaN; for a
    factor, its codes.
    """
    (n_rows, n_features), n_cells = X.shape, int(layout.offsets[-1])
    copies = 1 if on_cpu else max(1, min(_ACCELERATOR_COPIES, 2**20 // n_cells))
    tile = int(np.gcd(n_rows, 1 << (_CPU_TILE_VALUES // n_features).bit_length()))
    tile = tile if on_cpu else n_rows
    first_cells = layout.offsets[:-1]

    def bin_tile(seen: Extremes, part: tuple[Any, Any]) -> tuple[Extremes, jax.Array]:
        values, counted = part[0], part[1][:, None]
        if not np.array_equal(layout.features, np.arange(n_features)):
            values = values[:, layout.features]
        missing = jnp.isnan(values)
        cell = jnp.where(missing, first_cells, _search(values, edges, layout, unroll=not on_cpu))
        copy = lax.iota(jnp.int32, tile)[:, None] % copies * n_cells
        is_below = values < take(edges, first_cells + layout.has_missing)
        counted_cell = jnp.where(counted & ~missing, copy + cell, NOWHERE)
        seen = Extremes(
            seen.highest.at[counted_cell].max(to_key(values), **DROP),
            seen.any_below | (counted & is_below).any(0),
            seen.any_missing | (counted & missing).any(0),
            seen.any_empty_row | (layout.has_missing and (counted[:, 0] & missing.all(1)).any()),
        )
        return seen, pack(cell - first_cells, layout)

    seen, words = lax.scan(
        bin_tile,
        Extremes.none(copies * n_cells, n_features, X.dtype),
        (X.reshape(-1, tile, n_features), counted.reshape(-1, tile)),
    )
    return words.reshape(n_rows, -1), replace(seen, highest=seen.highest.reshape(copies, -1).max(0))


def _search(values: jax.Array, edges: AnyArray, layout: Layout, *, unroll: bool) -> jax.Array:
    """Each value's cell, by a binary search without branches."""
    n_steps = (max(group.bins for group in layout.groups) - 1).bit_length()
    ends = layout.offsets[:-1] + layout.has_missing, layout.offsets[1:] - 1
    first, last = (jnp.broadcast_to(end, values.shape).ravel() for end in ends)
    flat = values.ravel()

    def step(number: jax.Array, cell: jax.Array) -> jax.Array:
        return halve(flat, edges, cell, n_steps - 1 - number, last)

    return lax.fori_loop(0, n_steps, step, first, unroll=unroll).reshape(values.shape)


def halve(values: jax.Array, edges: AnyArray, cell: jax.Array, power: Any, last: Any) -> jax.Array:
    """Move each value on by ``2 ** power`` cells, but not past `last`, if it lies that far."""
    probe = jnp.minimum(cell + jnp.int32(1 << power), last)
    return jnp.where(values >= take(edges, probe), probe, cell)


def pack(codes: jax.Array, layout: Layout) -> jax.Array:
    per_word = layout.codes_per_word
    spare = layout.n_words * per_word - codes.shape[1]
    codes = jnp.pad(codes.astype(jnp.uint32), ((0, 0), (0, spare)))
    return sum((codes[:, k::per_word] << (k * layout.bits) for k in range(per_word)), jnp.uint32(0))


def to_key(values: jax.Array) -> jax.Array:
    """Integers that order as the floats do, since only integer maxima are native on a GPU."""
    return _flip(jnp.where(values == 0, 0, values).view(f"int{8 * values.dtype.itemsize}"))


def _flip(bits: Any) -> Any:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)
