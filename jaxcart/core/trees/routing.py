"""Sending rows of raw values down trees."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int8, Int32

from jaxcart.core.arrays import AnyArray, namespace, pytree, require_x64
from jaxcart.core.trees.indexing import IN_BOUNDS, take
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
        return Descent(routes, X, lax.iota(jnp.int32, len(X))).finish(roots)

    def of_tile(part: tuple[jax.Array, jax.Array]) -> jax.Array:
        descent = Descent(routes, part[0], lax.iota(jnp.int32, tile))
        return lax.map(descent.finish_in_stages if len(roots) > 1 else descent.finish, part[1])

    tile = int(np.gcd(len(X), _CPU_TILE))
    tiles = X.reshape(-1, tile, X.shape[1]), roots.reshape(len(roots), -1, tile).swapaxes(0, 1)
    return lax.map(of_tile, tiles).swapaxes(0, 1).reshape(roots.shape)


@dataclass(frozen=True)
class Descent:
    """Moves `rows` of `X` down together, a level at a time."""

    routes: Routes
    X: jax.Array
    rows: jax.Array

    @property
    def _has_surrogates(self) -> bool:
        return self.routes.surrogates.score.shape[1] > 0

    def finish(self, node: jax.Array) -> jax.Array:
        # Most tables never need a surrogate, so rows first go as far as primary splits take them.
        def advance(node: jax.Array) -> tuple[jax.Array, jax.Array]:
            stuck = _while_moving(self._two_levels, node)
            is_inside = take(self.routes.step, stuck).any()
            return stuck, lax.cond(is_inside, self._by_fallback, lambda node: node, stuck)

        return _while_moving(advance if self._has_surrogates else self._two_levels, node)

    def finish_in_stages(self, node: jax.Array) -> jax.Array:
        """A full tree's deepest rows go twice as far as most, so the last few go on alone."""
        few = len(node) // 4

        def finish_few(node: jax.Array) -> jax.Array:
            inside = jnp.flatnonzero(take(self.routes.step, node), size=few).astype(jnp.int32)
            ends = replace(self, rows=take(self.rows, inside)).finish(take(node, inside))
            return node.at[inside].set(ends, **IN_BOUNDS)

        node = _while_moving(self._two_levels, node, few)
        return lax.cond(
            jnp.count_nonzero(take(self.routes.step, node)) > few, self.finish, finish_few, node
        )

    def _two_levels(self, node: jax.Array) -> tuple[jax.Array, jax.Array]:
        node = self._move(node, self._primary_side(node))
        return node, self._move(node, self._primary_side(node))

    def _primary_side(self, node: jax.Array) -> jax.Array:
        rules = self.routes.primary
        chosen = side(rules, (node,), self._reader(rules))
        if self._has_surrogates:
            return chosen
        return jnp.where(chosen == NO_SIDE, take(self.routes.majority, node), chosen)

    def _by_fallback(self, node: jax.Array) -> jax.Array:
        rules, majority = self.routes.surrogates, self.routes.majority
        return self._move(node, fallback_side(rules, majority, node, self._reader(rules), node))

    def _move(self, node: jax.Array, chosen: jax.Array) -> jax.Array:
        step = take(self.routes.step, node)
        return jnp.where((step == 0) | (chosen == NO_SIDE), node, node + step + chosen - 1)

    def _reader(self, rules: Rules) -> Reader:
        def read(index: tuple, feature: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            value = take(self.X, self.rows, feature)
            return value < take(rules.threshold, *index), value.astype(jnp.int32), jnp.isnan(value)

        return read


def _while_moving(advance: Any, node: jax.Array, most: int = 0) -> jax.Array:
    """Until `most` rows or fewer move. `advance` gives the nodes before and after its last move."""

    def is_busy(state: tuple[jax.Array, jax.Array]) -> jax.Array:
        return (state[0] != state[1]).sum(dtype=jnp.int32) > most

    return lax.while_loop(is_busy, lambda state: advance(state[1]), (node - 1, node))[1]
