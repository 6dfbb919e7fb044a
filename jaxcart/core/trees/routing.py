"""Sending rows of raw values down trees."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int8, Int32, Int64, UInt32

from jaxcart.core.arrays import AnyArray, namespace, pytree, require_x64
from jaxcart.core.native import Style, groups_of, loop, read, read_many, write
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules, fallback_side, side_of_level
from jaxcart.core.trees.tree import LEAF, Trees

_CPU_TILE = 4096
_PAGE = 128
_LEVELS = 4  # Between tests for the end, which wait for an accelerator.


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

    # At a leaf, the complement of its number. Elsewhere, from the top: the step to the left child
    # (32 bits), the feature (26 bits), and a side (2 bits) for each of three outcomes. They are a
    # factor's right, left and neither, or above a threshold, below it and missing.
    word: Int64[AnyArray, " nodes"]
    threshold: Float[AnyArray, " nodes"]  # NaN for a factor.
    levels: UInt32[AnyArray, "nodes words"]
    fallback: Routes | None  # For the rows that stop where there are surrogates.


def links_of(routes: Routes, leaf_numbers: Any = 0) -> Links:
    xp, rules = namespace(routes.step), routes.primary
    has_surrogates, is_factor = routes.surrogates.score.shape[1] > 0, rules.below == NO_SIDE
    first = xp.where(is_factor, LEFT, rules.below)
    sides = (LEFT + RIGHT - first) << 4 | first << 2 | routes.majority * (not has_surrogates)
    word = routes.step.astype(np.int64) << 32 | rules.feature.astype(np.int64) << 6 | sides
    return Links(
        xp.where(routes.step == 0, ~leaf_numbers, word),
        xp.where(is_factor, np.nan, rules.threshold),
        rules.levels,
        routes if has_surrogates else None,
    )


def _child(node: jax.Array, word: jax.Array, side: jax.Array) -> jax.Array:
    step = (word >> 32).astype(jnp.int32)
    return node + (step + side - 1) * ((word >= 0) & (side != NO_SIDE))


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
                return _note_page(state, own, places, reached, goes_on & is_real)

            empty = np.int32(0), jnp.zeros_like(rows), jnp.zeros_like(rows), ends
            return loop(groups_of(count, size), of_page, empty)

        start = np.int32(len(rows)), rows, nodes, jnp.zeros(len(rows) + 1, jnp.int32)
        return lax.while_loop(lambda state: state[0] > 0, of_round, start)[3][:-1]

    def _advance(self, rows: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The nodes some levels further down, and whether each row may go on from there."""

        def descend(state: Any) -> Any:
            _, node, word = state
            for _ in range(1 if is_serial else _LEVELS):
                before, node = node, self._step(rows, node, word)
                word = take(self.links.word, node)
            return (node != before) & (word >= 0), node, word

        def most_move(state: Any) -> jax.Array:
            return 2 * state[0].sum(dtype=jnp.int32) > start.size

        is_serial = self.style == "serial"
        state = jnp.ones(start.shape, bool), start, take(self.links.word, start)
        moves, node, word = (
            lax.while_loop(most_move, descend, state) if is_serial else descend(state)
        )
        if (routes := self.links.fallback) is None:
            return node, moves
        is_stuck = (word >= 0) & ~moves  # Most tables never need a surrogate.
        fall_back = partial(self._by_fallback, routes, rows, jnp.where(is_stuck, word, -1))
        freed = lax.cond(is_stuck.any(), fall_back, lambda node: node, node)
        return freed, moves | (freed != node)

    def _step(self, rows: jax.Array, node: jax.Array, word: jax.Array) -> jax.Array:
        links, low = self.links, jnp.maximum(word, 0).astype(jnp.uint32)
        value = take(self.X, rows, (low >> 6).astype(jnp.int32))
        threshold, is_known = take(links.threshold, node), ~jnp.isnan(value)
        outcome = is_known.astype(jnp.uint32) + (value >= threshold).astype(jnp.uint32)
        if n_words := links.levels.shape[1]:
            level = value.astype(jnp.int32)
            sides = take(links.levels, node, jnp.clip(level >> 4, 0, n_words - 1))
            outcome += (side_of_level(sides, level) - outcome) * (jnp.isnan(threshold) & is_known)
        return _child(node, word, (low >> 2 * outcome & 3).astype(jnp.int32))

    def _by_fallback(
        self, routes: Routes, rows: jax.Array, word: jax.Array, node: jax.Array
    ) -> jax.Array:
        def read_values(index: tuple, feature: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            value = take(self.X, rows, feature)
            is_below = value < take(routes.surrogates.threshold, *index)
            return is_below, value.astype(jnp.int32), jnp.isnan(value)

        chosen = fallback_side(routes.surrogates, routes.majority, node, read_values, node)
        return _child(node, word, chosen)


def _note_page(
    state: Any, rows: jax.Array, places: jax.Array, reached: jax.Array, goes_on: jax.Array
) -> Any:
    """Write down where each row is, and append those that go on to the next round's lists."""
    steps = goes_on.astype(jnp.int32)

    def note(i: jax.Array, state: Any) -> Any:
        kept, waiting, nodes, ends = state
        return (
            kept + read(steps, i),
            write(waiting, kept, read(rows, i)),
            write(nodes, kept, read(reached, i)),
            write(ends, read(places, i), read(reached, i)),
        )

    return lax.fori_loop(0, len(rows), note, state, unroll=8)
