"""Binning by a binary search of all values at once, or on a CPU a tile of rows at a time."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import AnyArray
from jaxcart.core.backend import Backend
from jaxcart.core.trees.binning.codes import Codes, Extremes, halve, pack, to_key
from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.indexing import DROP, NOWHERE, take

_CPU_TILE_VALUES = 2**16
_ROWS_SIDE_BY_SIDE = 256
_ACCELERATOR_COPIES = 64  # Of the extremes, so that atomic updates rarely collide.


def assign_bins(
    X: AnyArray, counted: AnyArray, edges: AnyArray, layout: Layout, backend: Backend
) -> tuple[Codes, Extremes]:
    (n_rows, n_features), n_cells = X.shape, int(layout.offsets[-1])
    copies = 1 if backend.is_host else max(1, min(_ACCELERATOR_COPIES, 2**20 // n_cells))
    tile = int(np.gcd(n_rows, 1 << (_CPU_TILE_VALUES // n_features).bit_length()))
    tile = tile if backend.is_host else n_rows
    first_cells = layout.offsets[:-1]

    def bin_tile(seen: Extremes, part: tuple[Any, Any]) -> tuple[Extremes, jax.Array]:
        values, counted = jnp.take(part[0], layout.features, 1, mode="clip"), part[1][:, None]
        missing = jnp.isnan(values)
        cell = jnp.where(missing, first_cells, _search(values, edges, layout, backend))
        copy = lax.iota(jnp.int32, tile)[:, None] % copies * n_cells
        is_below = values < take(edges, first_cells + layout.has_missing)
        counted_cell = jnp.where(counted & ~missing, copy + cell, NOWHERE)
        seen = Extremes(
            seen.highest.at[counted_cell].max(to_key(values), **DROP),
            seen.any_below | _any_row(counted & is_below),
            seen.any_missing | _any_row(counted & missing),
            seen.any_empty_row | (layout.has_missing and (counted[:, 0] & missing.all(1)).any()),
        )
        return seen, pack(cell - first_cells, layout)

    seen, words = lax.scan(
        bin_tile,
        Extremes.none(copies * n_cells, len(first_cells), X.dtype),
        (X.reshape(-1, tile, n_features), counted.reshape(-1, tile)),
    )
    highest = seen.highest.reshape(copies, -1).max(0)
    return (words.reshape(n_rows, -1), None), replace(seen, highest=highest)


def _any_row(flags: jax.Array) -> jax.Array:
    """In two steps, since a GPU is slow to reduce the rows of a narrow array."""
    n_columns = flags.shape[1]
    wide = flags.reshape(-1, np.gcd(len(flags), _ROWS_SIDE_BY_SIDE) * n_columns).astype(jnp.int32)
    return lax.optimization_barrier(wide.max(0)).reshape(-1, n_columns).any(0)


def _search(values: jax.Array, edges: AnyArray, layout: Layout, backend: Backend) -> jax.Array:
    """Each value's cell, by a binary search without branches."""
    n_steps = (max(group.bins for group in layout.groups) - 1).bit_length()
    ends = layout.offsets[:-1] + layout.has_missing, layout.offsets[1:] - 1
    first, last = (jnp.broadcast_to(end, values.shape).ravel() for end in ends)
    flat = values.ravel()

    def step(number: jax.Array, cell: jax.Array) -> jax.Array:
        return halve(flat, edges, cell, n_steps - 1 - number, last)

    return lax.fori_loop(0, n_steps, step, first, unroll=not backend.is_host).reshape(values.shape)
