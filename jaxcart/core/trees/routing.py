"""Sending rows of raw values down trees."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32

from jaxcart.core.arrays import AnyArray, require_x64
from jaxcart.core.backend import Backend
from jaxcart.core.native import groups_of, loop, read, read_many, write
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.links import Links, Routes, is_split  # Pickles look for `Routes` here.
from jaxcart.core.trees.rules import fallback_side

_CPU_TILE = 4096
_PAGE = 128
_POLLED = 32  # The rows of a page that decide when it is time to drop its finished ones.
_LEVELS = 4  # Between tests for the end, which wait for an accelerator.


def route(
    links: Links,
    X: Float[AnyArray, "rows features"],
    roots: Int32[AnyArray, "starts _"],
    n_rows: Any = None,
    *,
    backend: Backend,
) -> Int32[Array, "starts rows"]:
    """The node at which each row ends, from each of its `roots`: its own, or the same for all.

    On a CPU, the number of rows should have a power of 2 as a large factor.
    Rows after the first `n_rows` are padding, and may end anywhere.
    """
    require_x64()
    X, shape = jnp.asarray(X), (len(roots), len(X))
    # A CPU reads one index faster than two, and with one a GPU takes each step in one kernel.
    is_flat = backend.is_scalar or (backend.is_gpu and X.size < 2**31)
    descent = Descent(links, X.ravel() if is_flat else X, X.shape[1], backend)
    if not backend.is_host:
        return descent.all_together(lax.iota(jnp.int32, len(X)), jnp.broadcast_to(roots, shape))
    size = math.gcd(len(X), _CPU_TILE)
    n_rows = len(X) if n_rows is None else n_rows

    def of_start(starts: jax.Array) -> jax.Array:
        def of_tile(first: jax.Array) -> jax.Array:
            own = jnp.broadcast_to(read_many(starts, first, min(size, len(starts))), size)
            rows = first + lax.iota(jnp.int32, size)
            if backend.is_scalar:
                return descent.dropping_finished(rows, own, jnp.clip(n_rows - first, 0, size))
            return descent.all_together(rows, own)

        return lax.map(of_tile, jnp.arange(0, len(X), size, jnp.int32)).ravel()

    return lax.map(of_start, jnp.asarray(roots))


@dataclass(frozen=True)
class Descent:
    """Moves some rows of `X` down from their nodes, a few levels at a time."""

    links: Links
    X: jax.Array  # It may be flat.
    n_features: int
    backend: Backend

    def all_together(self, rows: jax.Array, nodes: jax.Array) -> jax.Array:
        start = nodes, jnp.ones(nodes.shape, bool)
        return lax.while_loop(lambda s: s[1].any(), lambda s: self._advance(rows, s[0]), start)[0]

    def dropping_finished(self, rows: jax.Array, nodes: jax.Array, count: jax.Array) -> jax.Array:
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

        start = count, rows, nodes, jnp.zeros(len(rows) + 1, jnp.int32)
        return lax.while_loop(lambda state: state[0] > 0, of_round, start)[3][:-1]

    def _advance(self, rows: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The nodes some levels further down, and whether each row may go on from there."""

        def descend(state: Any) -> Any:
            _, node, word = state
            for _ in range(1 if is_scalar else _LEVELS):
                before, node = node, self._step(rows, node, word)
                word = take(self.links.word, node)
            return (node != before) & is_split(word), node, word

        def most_move(state: Any) -> jax.Array:
            polled = state[0][:_POLLED]
            return 2 * polled.sum(dtype=jnp.int32) > len(polled)

        is_scalar = self.backend.is_scalar
        state = jnp.ones(start.shape, bool), start, take(self.links.word, start)
        moves, node, word = (
            lax.while_loop(most_move, descend, state) if is_scalar else descend(state)
        )
        if (routes := self.links.fallback) is None:
            return node, moves
        is_stuck = is_split(word) & ~moves  # Most tables never need a surrogate.
        fall_back = partial(self._by_fallback, routes, rows, word, is_stuck)
        freed = lax.cond(is_stuck.any(), fall_back, lambda node: node, node)
        return freed, moves | (freed != node)

    def _step(self, rows: jax.Array, node: jax.Array, word: jax.Array) -> jax.Array:
        links = self.links
        value = self._values(rows, links.feature(word))
        return links.child(node, word, links.side(node, word, value))

    def _values(self, rows: jax.Array, feature: jax.Array) -> jax.Array:
        if self.X.ndim == 1:
            return take(self.X, rows * self.n_features + feature.astype(jnp.int32))
        return take(self.X, rows, feature.astype(jnp.int32))

    def _by_fallback(
        self, routes: Routes, rows: jax.Array, word: jax.Array, is_stuck: jax.Array, node: jax.Array
    ) -> jax.Array:
        def read_values(index: tuple, feature: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            value = self._values(rows, feature)
            is_below = value < take(routes.surrogates.threshold, *index)
            return is_below, value.astype(jnp.int32), jnp.isnan(value)

        rules = routes.surrogates, routes.majority
        chosen = fallback_side(*rules, node, read_values, node, self.links.spilled)
        return self.links.child(node, word, chosen * is_stuck)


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
