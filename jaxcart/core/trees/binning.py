"""Raw values to packed bin codes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Integer, UInt32

from jaxcart.core.arrays import AnyArray, namespace, pytree, static
from jaxcart.core.trees.indexing import DROP, IN_BOUNDS, NOWHERE, take
from jaxcart.core.trees.layout import Layout
from jaxcart.core.trees.rules import Rules

_CPU_TILE_VALUES = 2**16
_ACCELERATOR_COPIES = 64


@pytree
class Binned:
    """A table of packed codes, and the extreme raw values in each cell of `layout.offsets`."""

    words: UInt32[Array, "rows words"]
    lowest: Float[Array, " cells"]
    highest: Float[Array, " cells"]
    # The levels that a rule on each feature must place to route every row; too many if it has gaps.
    levels_needed: Integer[Array, " features"]
    layout: Layout = static()

    def may_fail(self, rules: Rules) -> jax.Array:
        """Whether each rule leaves some row of the table without a side."""
        return lax.population_count(rules.levels).sum(-1) < take(self.levels_needed, rules.feature)

    def codes(self, rows: jax.Array, column: jax.Array) -> jax.Array:
        return self.layout.unpack(take(self.words, rows, self.layout.word_of(column)), column)

    def threshold(self, column: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
        """A value above all of bin `lower`, and not above any of bin `upper`: the midpoint."""
        first = take(self.layout.offsets, column) + self.layout.has_missing
        below, above = take(self.highest, first + lower), take(self.lowest, first + upper)
        middle = below / 2 + above / 2
        return jnp.where(middle > below, middle, above)  # Adjacent floats, or an infinity.


def choose_edges(
    values: Float[AnyArray, " sample"], max_bins: int
) -> tuple[Float[AnyArray, " bins"], Integer[AnyArray | np.generic, ""]]:
    """The smallest value of each bin, ascending and padded with NaN, and the distinct values' count.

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
    """A tail's few rows can hold much of the loss, so the outer bins are ten times narrower."""
    even = np.arange(n_bins) / n_bins
    distance = np.minimum(even, 1 - even)
    tail = 0.1 * distance + 0.9 * distance**2 / (distance + 0.05) * 1.1
    return np.where(even <= 0.5, tail, 1 - tail)


@pytree
class Extremes:
    """What binning some rows has seen. Values are order-preserving integers, see `_to_key`."""

    lowest: Integer[Array, " cells"]
    highest: Integer[Array, " cells"]
    any_missing: Bool[Array, " columns"]
    any_empty_row: Bool[Array, ""]

    def merge(self, other: "Extremes") -> "Extremes":
        xp = namespace(self.lowest)
        return Extremes(
            xp.minimum(self.lowest, other.lowest),
            xp.maximum(self.highest, other.highest),
            self.any_missing | other.any_missing,
            self.any_empty_row | other.any_empty_row,
        )

    def values(self) -> tuple[AnyArray, AnyArray]:
        """The lowest and highest value of each cell; NaN in an empty one."""
        kind = f"float{8 * self.lowest.dtype.itemsize}"
        lowest, highest = (_flip(key).view(kind) for key in (self.lowest, self.highest))
        return lowest.astype(np.float64), highest.astype(np.float64)


def make_binned(words: UInt32[Array, "rows words"], seen: Extremes, layout: Layout) -> Binned:
    xp, (lowest, highest) = namespace(seen.lowest), seen.values()
    before = xp.append(0, xp.cumsum(lowest <= highest))[layout.offsets]
    is_factor = np.array([group.is_factor for group in layout.groups for _ in group.features])
    needed = xp.where(seen.any_missing, NOWHERE, xp.diff(before) * is_factor)
    return Binned(words, lowest, highest, needed[layout.columns], layout)


def assign_bins(
    X: Float[AnyArray, "rows features"],
    counted: Bool[AnyArray, " rows"],
    edges: Float[AnyArray, " cells"],
    *,
    layout: Layout,
    on_cpu: bool,
) -> tuple[UInt32[Array, "rows words"], Extremes]:
    """Pack the codes of all rows, and find the extremes of those that are `counted`.

    `edges` holds the smallest value of each cell of `layout.offsets`, padded with NaN.
    """
    n_rows, n_features = X.shape
    n_cells = int(layout.offsets[-1])
    copies = 1 if on_cpu else max(1, min(_ACCELERATOR_COPIES, 2**20 // n_cells))
    tile = int(np.gcd(n_rows, 1 << (_CPU_TILE_VALUES // n_features).bit_length()))
    tile = tile if on_cpu else n_rows

    def bin_tile(seen: Extremes, part: tuple[jax.Array, jax.Array]) -> tuple[Extremes, jax.Array]:
        values, counted = part
        in_order = np.array_equal(layout.features, np.arange(n_features))
        values = values.T if in_order else values.T[layout.features]
        codes, missing = _search(values, jnp.asarray(edges), layout), jnp.isnan(values)
        copy = lax.iota(jnp.int32, tile) % copies * n_cells
        cell = jnp.where(counted & ~missing, copy + layout.offsets[:-1, None] + codes, NOWHERE)
        keys = _to_key(values)
        seen = Extremes(
            seen.lowest.at[cell].min(keys, **DROP),
            seen.highest.at[cell].max(keys, **DROP),
            seen.any_missing | (counted & missing).any(1),
            seen.any_empty_row | (layout.has_missing and (counted & missing.all(0)).any()),
        )
        return seen, _pack(codes, layout)

    limits = jnp.iinfo(f"int{8 * X.dtype.itemsize}")
    lowest, highest = (
        jnp.full(copies * n_cells, end, limits.dtype) for end in (limits.max, limits.min)
    )
    seen, words = lax.scan(
        bin_tile,
        Extremes(lowest, highest, jnp.zeros(n_features, bool), jnp.array(False)),
        (X.reshape(-1, tile, n_features), counted.reshape(-1, tile)),
    )
    lowest, highest = (
        seen.lowest.reshape(copies, -1).min(0),
        seen.highest.reshape(copies, -1).max(0),
    )
    return words.reshape(n_rows, -1), Extremes(
        lowest, highest, seen.any_missing, seen.any_empty_row
    )


def _search(values: jax.Array, edges: jax.Array, layout: Layout) -> jax.Array:
    """Binary search without branches. Every group's width is a power of two, or a factor's."""
    codes, start = [], 0
    for group in layout.groups:
        stop = start + len(group.features)
        own, first = values[start:stop], layout.offsets[start:stop, None] + layout.has_missing
        if group.is_factor:
            bins = jnp.clip(own.astype(jnp.int32), 0, group.bins - 1)
        else:
            cell = jnp.broadcast_to(first, own.shape)
            for shift in reversed(range(group.bins.bit_length() - 1)):
                probe = cell + (1 << shift)
                cell = jnp.where(own >= edges.at[probe].get(**IN_BOUNDS), probe, cell)
            bins = cell - first
        codes.append(jnp.where(jnp.isnan(own), 0, bins + 1) if layout.has_missing else bins)
        start = stop
    return jnp.concatenate(codes)


def _pack(codes: jax.Array, layout: Layout) -> jax.Array:
    spare = layout.n_words * layout.codes_per_word - len(codes)
    codes = jnp.pad(codes.astype(jnp.uint32), ((0, spare), (0, 0)))
    parts = (
        codes[k :: layout.codes_per_word] << (k * layout.bits) for k in range(layout.codes_per_word)
    )
    return sum(parts, jnp.uint32(0)).T


def _to_key(values: jax.Array) -> jax.Array:
    """Integers that order as the floats do, since only integer minima are native on a GPU."""
    return _flip(jnp.where(values == 0, 0, values).view(f"int{8 * values.dtype.itemsize}"))


def _flip(bits: AnyArray) -> AnyArray:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)
