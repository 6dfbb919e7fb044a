"""Sending rows of raw values down trees."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int8, Int32, UInt32

from jaxcart.core.arrays import AnyArray, namespace, pytree, require_x64
from jaxcart.core.native import Style, apart, groups_of, loop, read, read_many, write
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules, fallback_side, side_of_level
from jaxcart.core.trees.tree import LEAF, Trees

_CPU_TILE = 1024
_PAGE = 32
_LEVELS = 4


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


@pytree
class Links:
    """`Routes` arranged so that a step down takes few reads. They cannot be cut or joined."""

    # Each node's feature, then the next node for each side: none, left and right of a factor, or
    # missing, below and above a threshold. A node is its own next one if the row stops there.
    table: Int32[AnyArray, "nodes 4"]
    threshold: Float[AnyArray, " nodes"]  # NaN for a factor.
    levels: UInt32[AnyArray, "nodes words"]
    fallback: Routes | None  # For the rows that stop where there are surrogates.


def links_of(routes: Routes) -> Links:
    xp, rules = namespace(routes.step), routes.primary
    node = xp.arange(len(routes.step), dtype=np.int32)
    has_surrogates, is_factor = routes.surrogates.score.shape[1] > 0, rules.below == NO_SIDE
    first = xp.where(is_factor, LEFT, rules.below)
    sides = routes.majority * (not has_surrogates), first, LEFT + RIGHT - first
    table = xp.stack([rules.feature, *(_child(node, routes.step, side) for side in sides)], 1)
    threshold = xp.where(is_factor, np.nan, rules.threshold)
    return Links(table, threshold, rules.levels, routes if has_surrogates else None)


def _child(node: Any, step: Any, side: Any) -> Any:
    return namespace(node).where((step == 0) | (side == NO_SIDE), node, node + step + side - 1)


def route(
    links: Links,
    X: Float[AnyArray, "rows features"],
    roots: Int32[AnyArray, "starts _"],
    *,
    style: Style,
) -> Int32[Array, "starts rows"]:
    """The node at which each row ends, from each of its `roots`: its own, or the same for all.

    Unless the style is "wide", the number of rows should have a power of 2 as a large factor.
    """
    require_x64()
    descent, shape = Descent(links, jnp.asarray(X), style), (len(roots), len(X))
    if style == "wide":
        return descent.all_together(lax.iota(jnp.int32, len(X)), jnp.broadcast_to(roots, shape))
    size = math.gcd(len(X), _CPU_TILE)
    finish = descent.dropping_finished if style == "serial" else descent.all_together

    def of_start(starts: jax.Array) -> jax.Array:
        def of_tile(first: jax.Array) -> jax.Array:
            own = jnp.broadcast_to(read_many(starts, first, min(size, len(starts))), size)
            return finish(first + lax.iota(jnp.int32, size), own)

        return lax.map(of_tile, jnp.arange(0, len(X), size, jnp.int32)).ravel()

    return lax.map(of_start, jnp.asarray(roots))


@dataclass(frozen=True)
class Descent:
    """Moves some rows of `X` down from their nodes, a few levels at a time."""

    links: Links
    X: jax.Array
    style: Style

    def all_together(self, rows: jax.Array, nodes: jax.Array) -> jax.Array:
        start = nodes, jnp.ones(nodes.shape, bool)
        return lax.while_loop(lambda s: s[1].any(), lambda s: self._advance(rows, s[0]), start)[0]

    def dropping_finished(self, rows: jax.Array, nodes: jax.Array) -> jax.Array:
        """A full tree's deepest rows go twice as far as most. The rows must be consecutive."""
        size = math.gcd(len(rows), _PAGE)

        def of_round(state: Any) -> Any:
            count, waiting, nodes, ends = state

            def of_page(page: jax.Array, state: Any) -> Any:
                own = read_many(waiting, page * size, size)
                reached, goes_on = self._advance(own, read_many(nodes, page * size, size))
                is_real = page * size + lax.iota(jnp.int32, size) < count
                places = jnp.where(is_real, own - rows[0], len(rows))
                goes_on = (goes_on & is_real).astype(jnp.int32)

                def keep(i: jax.Array, state: Any) -> Any:
                    kept, waiting, nodes, ends = state
                    return (
                        kept + read(goes_on, i),
                        write(waiting, kept, read(own, i)),
                        write(nodes, kept, read(reached, i)),
                        write(ends, read(places, i), read(reached, i)),
                    )

                return lax.fori_loop(0, size, keep, state, unroll=8)

            empty = np.int32(0), jnp.zeros_like(rows), jnp.zeros_like(rows), ends
            return loop(groups_of(count, size), of_page, empty)

        start = np.int32(len(rows)), rows, nodes, jnp.zeros(len(rows) + 1, jnp.int32)
        return lax.while_loop(lambda state: state[0] > 0, of_round, start)[3][:-1]

    def _advance(self, rows: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The nodes some levels further down, and whether each row may go on from there."""
        node = start
        for _ in range(_LEVELS):
            step = partial(self._step, rows, before := node)
            node = apart(step) if self.style == "serial" else step()
        is_inside = take(self.links.table, node, 1 + LEFT) != node
        if (routes := self.links.fallback) is not None:
            # Most tables never need a surrogate.
            is_stuck = is_inside & (node == before)
            fall_back = partial(self._by_fallback, routes, rows, is_stuck)
            node = lax.cond(is_stuck.any(), fall_back, lambda node: node, node)
        return node, is_inside & (node != start)

    def _step(self, rows: jax.Array, node: jax.Array) -> jax.Array:
        links = self.links
        value = take(self.X, rows, jnp.maximum(take(links.table, node, 0), 0))
        threshold, is_known = take(links.threshold, node), ~jnp.isnan(value)
        side = is_known.astype(jnp.int32) + (value >= threshold).astype(jnp.int32)
        if n_words := links.levels.shape[1]:
            level = value.astype(jnp.int32)
            word = take(links.levels, node, jnp.clip(level >> 4, 0, n_words - 1))
            of_level = side_of_level(word, level).astype(jnp.int32)
            side += (of_level - side) * (jnp.isnan(threshold) & is_known)
        return take(links.table, node, 1 + side)

    def _by_fallback(
        self, routes: Routes, rows: jax.Array, is_stuck: jax.Array, node: jax.Array
    ) -> jax.Array:
        def read_values(index: tuple, feature: jax.Array) -> tuple[jax.Array, ...]:
            value = take(self.X, rows, feature)
            is_below = value < take(routes.surrogates.threshold, *index)
            return is_below, value.astype(jnp.int32), jnp.isnan(value)

        chosen = fallback_side(routes.surrogates, routes.majority, node, read_values, node)
        return _child(node, take(routes.step, node) * is_stuck, chosen)
