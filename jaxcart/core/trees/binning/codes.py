"""A table as packed bin codes, and the steps of binning that both backends take."""

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Integer, UInt32

from jaxcart.core.arrays import AnyArray, namespace, pytree
from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.indexing import NOWHERE, take
from jaxcart.core.trees.rules import Rules

Codes: TypeAlias = tuple[Any, Any]  # The `words` and `by_column` of a `Binned`.


@pytree
class Binned:
    """A table of packed codes, and the extreme raw values in each cell of `layout.offsets`."""

    words: UInt32[AnyArray, "rows words"]
    lowest: Float[AnyArray, " cells"]
    highest: Float[AnyArray, " cells"]
    # The levels that a rule on each feature must place to route every row; too many if it has gaps.
    levels_needed: Integer[AnyArray, " features"]
    layout: Layout
    # A second copy of the codes, since a cache can keep one column, but not all rows.
    by_column: Integer[AnyArray, "columns rows"] | None = None

    def may_fail(self, rules: Rules) -> jax.Array:
        """Whether each rule leaves some row of the table without a side."""
        return lax.population_count(rules.levels).sum(-1) < take(self.levels_needed, rules.feature)

    def codes(self, rows: jax.Array, column: jax.Array, get: Any = take) -> jax.Array:
        if self.by_column is not None:
            return get(self.by_column, column, rows).astype(jnp.int32)
        return self.codes_in_rows(rows, column, get)

    def codes_in_rows(self, rows: jax.Array, column: jax.Array, get: Any = take) -> jax.Array:
        """For several columns of each row, which a GPU reads at once."""
        return self.layout.unpack(get(self.words, rows, self.layout.word_of(column)), column)

    def threshold(self, column: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
        """A value above all of bin `lower`, and not above any of bin `upper`: the midpoint.

        No value lies below the threshold after bin -1.
        """
        first = take(self.layout.offsets, column) + self.layout.has_missing
        below, above = take(self.highest, first + lower), take(self.lowest, first + upper)
        middle = below / 2 + above / 2
        middle = jnp.where(middle > below, middle, above)  # Adjacent floats, or an infinity.
        return jnp.where(lower < 0, -jnp.inf, middle)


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


def make_binned(codes: Codes, edges: AnyArray, seen: Extremes, layout: Layout) -> Binned:
    """Edges are values of the table, so each is its bin's lowest; only the first may not be."""
    xp, highest = namespace(seen.highest), seen.highest_values()
    before = xp.append(0, xp.cumsum(~xp.isnan(highest)))[layout.offsets]
    is_factor = np.repeat([group.is_factor for group in layout.groups], layout.lanes(None))
    needed = xp.where(seen.any_missing, NOWHERE, xp.diff(before) * is_factor)
    extremes = edges.astype(np.float64), highest.astype(np.float64)
    return Binned(codes[0], *extremes, needed[layout.columns], layout, codes[1])


def halve(values: jax.Array, edges: AnyArray, cell: jax.Array, power: Any, last: Any) -> jax.Array:
    """Move each value on by ``2 ** power`` cells, but not past `last`, if it lies that far."""
    probe = jnp.minimum(cell + jnp.int32(1 << power), last)
    return jnp.where(values >= take(edges, probe), probe, cell)


def pack(codes: jax.Array, layout: Layout) -> jax.Array:
    per_word = layout.codes_per_word
    spare = layout.n_words * per_word - codes.shape[1]
    codes = jnp.pad(codes.astype(jnp.uint32), ((0, 0), (0, spare)))
    return sum((codes[:, k::per_word] << (k * layout.bits) for k in range(per_word)), jnp.uint32(0))


def unpack_columns(words: jax.Array, layout: Layout) -> jax.Array:
    """What `Binned.by_column` holds."""
    codes = lax.bitcast_convert_type(words, jnp.dtype(f"uint{layout.bits}"))
    return codes.reshape(len(words), -1).T[: len(layout.widths)]


def to_key(values: jax.Array) -> jax.Array:
    """Integers that order as the floats do, since only integer maxima are native on a GPU."""
    return _flip(jnp.where(values == 0, 0, values).view(f"int{8 * values.dtype.itemsize}"))


def _flip(bits: Any) -> Any:
    return bits ^ ((bits >> (8 * bits.dtype.itemsize - 1)) & np.iinfo(bits.dtype).max)
