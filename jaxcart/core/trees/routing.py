"""Sending rows of raw values down trees."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32

from jaxcart.core.arrays import AnyArray, require_x64
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.rules import NO_SIDE, Reader, Rules, fallback_side, side
from jaxcart.core.trees.tree import LEAF, Trees

_CPU_TILE = 4096


def route(
    trees: Trees,
    X: Float[AnyArray, "rows features"],
    roots: Int32[AnyArray, "starts _"],
    *,
    on_cpu: bool,
) -> Int32[Array, "starts rows"]:
    """The node at which each row ends, from each of its `roots`."""
    require_x64()
    n_rows = len(X)
    tile = int(np.gcd(n_rows, _CPU_TILE)) if on_cpu else n_rows
    roots = jnp.broadcast_to(roots, (len(roots), n_rows))
    if not on_cpu:
        return _descend(trees, jnp.asarray(X), roots)

    def of_tile(part: tuple[jax.Array, jax.Array]) -> jax.Array:
        return lax.map(partial(_descend, trees, part[0]), part[1])

    tiles = X.reshape(-1, tile, X.shape[1]), roots.reshape(len(roots), -1, tile).swapaxes(0, 1)
    return lax.map(of_tile, tiles).swapaxes(0, 1).reshape(roots.shape)


def _descend(trees: Trees, X: jax.Array, node: jax.Array) -> jax.Array:
    splits, rows = trees.splits, lax.iota(jnp.int32, len(X))

    def reader(rules: Rules) -> Reader:
        def read(index: tuple, feature: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            value = take(X, rows, feature)
            return value < take(rules.threshold, *index), value.astype(jnp.int32), jnp.isnan(value)

        return read

    def move(node: jax.Array, *, by_primary: bool) -> jax.Array:
        split = take(trees.nodes.split, node)
        place = jnp.maximum(split, 0)
        if by_primary:
            chosen = side(splits.primary, (place,), reader(splits.primary))
        else:
            usable = jax.tree.map(
                lambda a: a if trees.uses_surrogates else a[:, :0], splits.surrogates
            )
            chosen = fallback_side(usable, splits.majority, place, reader(usable), node)
        return jnp.where(
            (split == LEAF) | (chosen == NO_SIDE), node, trees.left_child(split) + chosen - 1
        )

    def until_stuck(node: jax.Array) -> jax.Array:
        def two_levels(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            before = move(state[1], by_primary=True)
            return before, move(before, by_primary=True)

        return lax.while_loop(
            lambda state: (state[0] != state[1]).any(), two_levels, (node - 1, node)
        )[1]

    # Most tables never need a surrogate, so rows first go as far as the primary splits take them.
    def resume(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        stuck = until_stuck(state[1])
        is_inside = (take(trees.nodes.split, stuck) != LEAF).any()
        return stuck, lax.cond(is_inside, partial(move, by_primary=False), lambda node: node, stuck)

    return lax.while_loop(lambda state: (state[0] != state[1]).any(), resume, (node - 1, node))[1]
