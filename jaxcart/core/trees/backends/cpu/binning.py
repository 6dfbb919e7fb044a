"""Binning in one kernel: a column of a tile at a time, from a good first guess."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.native import add, apart, loop, read, write
from jaxcart.core.trees.binning.codes import Codes, Extremes, halve, pack, to_key
from jaxcart.core.trees.binning.edges import count_bins
from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.indexing import take

_TILE_VALUES = 2**14
_MOST_STRETCHES = 2048


@pytree
class Guide:
    """A column's range in equal stretches, few of which hold more than one edge."""

    lowest: Float[Array, ""]
    scale: Float[Array, ""]
    first_cell: Int32[Array, " stretches"]  # No value of the stretch lies in an earlier one.
    n_steps: Int32[Array, ""]  # Of the binary search from there.
    last_cell: Int32[Array, ""]


def assign_bins(
    X: AnyArray, counted: AnyArray, edges: AnyArray, layout: Layout
) -> tuple[Codes, Extremes]:
    n_rows, n_columns, n_cells = len(X), len(layout.widths), int(layout.offsets[-1])
    tile = math.gcd(n_rows, max(128, 1 << (_TILE_VALUES // n_columns).bit_length()))
    first_bins = layout.offsets[:-1] + np.int32(layout.has_missing)
    size = int(np.clip(n_rows // 16, 1, _MOST_STRETCHES))
    spans = first_bins, count_bins(edges, layout)
    guides = lax.map(lambda span: _make_guide(edges, span[0], span[1], size), spans)

    def of_tile(seen: Extremes, part: tuple[Any, Any]) -> tuple[Extremes, Any]:
        rows, counted = part

        def of_column(state: Any, column: jax.Array) -> tuple[Any, Any]:
            highest, has_value = state
            values = apart(lambda: read(rows, read(layout.features, column), 1))
            first = read(first_bins, column)
            missing, first_cell = jnp.isnan(values), first - layout.has_missing
            cell = jnp.where(missing, first_cell, _search(values, edges, guides, column))
            places, keys = jnp.where(counted & ~missing, cell, n_cells), to_key(values)

            def raise_highest(row: jax.Array, highest: jax.Array) -> jax.Array:
                place = read(places, row)
                return write(highest, place, lax.max(read(highest, place), read(keys, row)))

            highest = lax.fori_loop(0, tile, raise_highest, highest, unroll=4)
            flags = (
                jnp.int32(counted & flag).sum(dtype=jnp.int32) > 0
                for flag in (values < read(edges, first), missing)
            )
            codes = (cell - first_cell).astype(f"uint{layout.bits}")
            return (highest, has_value | ~missing), (codes, *flags)

        start = seen.highest, jnp.full(tile, not layout.has_missing)
        columns = lax.iota(jnp.int32, n_columns)
        (highest, has_value), (codes, any_below, any_missing) = lax.scan(of_column, start, columns)
        seen = Extremes(
            highest,
            seen.any_below | any_below,
            seen.any_missing | any_missing,
            seen.any_empty_row | (counted & ~has_value).any(),
        )
        return seen, (pack(codes.T, layout), codes)

    tiles = X.reshape(-1, tile, X.shape[1]), counted.reshape(-1, tile)
    seen, (words, codes) = lax.scan(of_tile, Extremes.none(n_cells + 1, n_columns, X.dtype), tiles)
    by_column = codes.swapaxes(0, 1).reshape(n_columns, n_rows)
    return (words.reshape(n_rows, -1), by_column), replace(seen, highest=seen.highest[:-1])


def _make_guide(edges: AnyArray, first: jax.Array, count: jax.Array, size: int) -> Guide:
    last = first + jnp.maximum(count - 1, 0)
    lowest = read(edges, jnp.minimum(first + 1, last))  # The first edge may be far out.
    scale = (size - 1) / (read(edges, last) - lowest)

    def count_edge(number: jax.Array, counts: jax.Array) -> jax.Array:
        edge = read(edges, first + 1 + number)
        return add(counts, _stretch(edge, lowest, scale, size), np.int32(1))

    counts = loop(last - first, count_edge, jnp.zeros(size, jnp.int32))
    first_cell = lax.scan(lambda cell, count: (cell + count, cell), first, counts)[1]
    return Guide(lowest, scale, first_cell, 32 - lax.clz(counts.max()), last)


def _stretch(values: jax.Array, lowest: jax.Array, scale: jax.Array, size: int) -> jax.Array:
    """It never falls as the value rises, also where an infinity makes it NaN."""
    place = (values - lowest) * scale
    return jnp.where(place > 0, jnp.minimum(place, size - 1), 0).astype(jnp.int32)


def _search(values: jax.Array, edges: AnyArray, guides: Guide, column: jax.Array) -> jax.Array:
    lowest, scale, n_steps, last = (
        read(field, column)
        for field in (guides.lowest, guides.scale, guides.n_steps, guides.last_cell)
    )
    stretch = _stretch(values, lowest, scale, guides.first_cell.shape[1])
    start = take(guides.first_cell, column, stretch)
    return loop(n_steps, lambda i, cell: halve(values, edges, cell, n_steps - 1 - i, last), start)
