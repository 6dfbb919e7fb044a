"""Sending rows of raw values down trees."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int8, Int32

from jaxcart.core.arrays import AnyArray, namespace, pytree, require_x64
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.rules import NO_SIDE, Reader, Rules, fallback_side, side
from jaxcart.core.trees.tree import LEAF, Trees

_CPU_TILE = 4096


@pytree
class Routes:
    """All that routing needs of some trees, by node. The rules lack their statistics.

    Links are relative, so the arrays of several trees can be joined or cut apart as they are.
    """

    step: Int32[AnyArray, " nodes"]  # To the left child, which the right one follows; 0 at a leaf.
    primary: Rules
    surrogates: Rules
    majority: Int8[AnyArray, " nodes"]


def routes_of(trees: Trees) -> Routes:
    xp, split, splits = namespace(trees.nodes.split), trees.nodes.split, trees.splits
    unused: dict[str, Any] = {"cut": None, "adjusted": None, "rows": None}
    surrogates = replace(splits.surrogates, **unused)
    if not trees.uses_surrogates:
        surrogates = jax.tree.map(lambda field: field[:, :0], surrogates)

    def by_node(field: Any) -> Any:
        if not len(field):
            return xp.zeros((len(split), *field.shape[1:]), field.dtype)
        return xp.take(field, split, axis=0, mode="clip")

    unused["score"] = None
    rules = replace(splits.primary, **unused), surrogates, splits.majority
    step = trees.left_child(split) - xp.arange(len(split), dtype=np.int32)
    return Routes(xp.where(split == LEAF, 0, step), *jax.tree.map(by_node, rules))


def route(
    routes: Routes,
    X: Float[AnyArray, "rows features"],
    roots: Int32[AnyArray, "starts _"],
    *,
    on_cpu: bool,
) -> Int32[Array, "starts rows"]:
    """The node at which each row ends, from each of its `roots`: its own, or the same for all."""
    require_x64()
    X = jnp.asarray(X)
    roots = jnp.broadcast_to(roots, (len(roots), len(X)))
    if not on_cpu or roots.size <= _CPU_TILE:
        return _descend(routes, X, roots)

    def of_tile(part: tuple[jax.Array, jax.Array]) -> jax.Array:
        return lax.map(partial(_descend, routes, part[0]), part[1])

    tile = int(np.gcd(len(X), _CPU_TILE))
    tiles = X.reshape(-1, tile, X.shape[1]), roots.reshape(len(roots), -1, tile).swapaxes(0, 1)
    return lax.map(of_tile, tiles).swapaxes(0, 1).reshape(roots.shape)


def _descend(routes: Routes, X: jax.Array, node: jax.Array) -> jax.Array:
    rows = lax.iota(jnp.int32, len(X))

    def reader(rules: Rules) -> Reader:
        def read(index: tuple, feature: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            value = take(X, rows, feature)
            return value < take(rules.threshold, *index), value.astype(jnp.int32), jnp.isnan(value)

        return read

    def move(node: jax.Array, chosen: jax.Array) -> jax.Array:
        step = take(routes.step, node)
        return jnp.where((step == 0) | (chosen == NO_SIDE), node, node + step + chosen - 1)

    def by_primary(node: jax.Array) -> jax.Array:
        return move(node, side(routes.primary, (node,), reader(routes.primary)))

    def by_fallback(node: jax.Array) -> jax.Array:
        surrogates = routes.surrogates
        return move(
            node, fallback_side(surrogates, routes.majority, node, reader(surrogates), node)
        )

    def until_still(advance: Any, node: jax.Array) -> jax.Array:
        """`advance` returns the nodes before and after its last move."""
        return lax.while_loop(
            lambda s: (s[0] != s[1]).any(), lambda s: advance(s[1]), (node - 1, node)
        )[1]

    def two_levels(node: jax.Array) -> tuple[jax.Array, jax.Array]:
        node = by_primary(node)
        return node, by_primary(node)

    # Most tables never need a surrogate, so rows first go as far as the primary splits take them.
    def as_far_as_possible(node: jax.Array) -> tuple[jax.Array, jax.Array]:
        stuck = until_still(two_levels, node)
        return stuck, lax.cond(
            take(routes.step, stuck).any(), by_fallback, lambda node: node, stuck
        )

    return until_still(as_far_as_possible, node)
