"""Each split's complexity: the price per split at which pruning removes it.

One number for each split serves every cp: a tree pruned at ``cp`` keeps the splits whose
complexity, as a share of the root's risk, is above it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int32

from jaxcart.core.arrays import AnyArray, namespace, require_x64
from jaxcart.core.trees.criteria.criterion import TIE
from jaxcart.core.trees.indexing import DROP, NOWHERE, select, take, take_each
from jaxcart.core.trees.tree import LEAF, Trees

_BLOCK = 1024
_ROUNDING = 1e-12


def complexities(
    trees: Trees, max_depth: Int32[AnyArray, ""], min_split: Int32[AnyArray, ""], *, exact: bool
) -> Float[Array, " splits"]:
    """The relative complexities in the trees as if grown within these limits; -inf outside them.

    They never increase from a parent to its child. If `exact`, they give Breiman's optimal
    subtrees; otherwise rpart's, which are found in one pass and can be slightly smaller. A fit at
    any cp stops at a split of no gain, so that has complexity 0 whatever lies below it.
    """
    require_x64()
    nodes, owner = trees.nodes, trees.splits.node
    exists = lax.iota(jnp.int32, len(owner)) < trees.n_splits
    exists &= (take(nodes.depth, owner) < max_depth) & (take(nodes.rows, owner) >= min_split)
    sweeps, gains = Sweeps(trees, exists), exists & (trees.splits.primary.score > 0)
    own = jnp.where(gains, (_exact if exact else _like_rpart)(sweeps, gains), 0)
    absolute = sweeps.down(lambda split, parent: jnp.minimum(take(own, split), parent), jnp.inf)
    root_risk = take(nodes.risk, take(nodes.root, owner))
    return jnp.where(exists, absolute / jnp.where(root_risk > 0, root_risk, 1), -jnp.inf)


def survives(complexity: Any, cp: Any) -> Any:
    """With room for rounding, so that a cp read from the table selects that row's tree."""
    return complexity > cp * (1 + TIE)


def count_surviving(descending: Any, cps: Any) -> Any:
    """How many of these complexities survive each cp."""
    return namespace(descending, cps).searchsorted(-descending, -cps * (1 + TIE))


@dataclass(frozen=True)
class Sweeps:
    """Passes over the splits, level by level, that fill arrays with an entry for each split."""

    trees: Trees
    exists: Bool[Array, " splits"]

    def up(self, combine: Callable[..., Any], at_leaf: Any, joined: jax.Array | None = None) -> Any:
        """``combine(split, left, right)``. A child that is not `joined` counts as a leaf."""
        trees, joined = self.trees, self.exists if joined is None else joined

        def update(split: jax.Array, values: Any) -> Any:
            children = (take(trees.nodes.split, trees.left_child(split) + side) for side in (0, 1))
            return combine(
                split, *(self._read(values, child, joined, at_leaf) for child in children)
            )

        return self._sweep(update, at_leaf, -1)

    def down(self, combine: Callable[..., Any], above_root: Any) -> Any:
        """``combine(split, parent)``."""

        def update(split: jax.Array, values: Any) -> Any:
            parent = self.trees.parent_split(take(self.trees.splits.node, split))
            return combine(split, self._read(values, parent, self.exists, above_root))

        return self._sweep(update, above_root, 1)

    def _read(self, values: Any, split: jax.Array, joined: jax.Array, default: Any) -> Any:
        place = jnp.maximum(split, 0)
        is_there = (split > LEAF) & take(joined, place)
        return jax.tree.map(partial(jnp.where, is_there), take_each(values, place), default)

    def _sweep(self, update: Callable[..., Any], example: Any, direction: int) -> Any:
        trees, size = self.trees, len(self.exists)

        def step(state: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
            done, values = state
            count = done + lax.iota(jnp.int32, min(size, _BLOCK))
            split = jnp.clip(count if direction > 0 else trees.n_splits - 1 - count, 0, size - 1)
            depth = take(trees.nodes.depth, take(trees.splits.node, split))
            is_ready = (count < trees.n_splits) & (depth == depth[0])
            places, found = jnp.where(is_ready, split, NOWHERE), update(split, values)
            values = jax.tree.map(lambda a, new: a.at[places].set(new, **DROP), values, found)
            return done + is_ready.sum(dtype=jnp.int32), values

        empty = jax.tree.map(lambda value: jnp.full(size, value, jnp.result_type(value)), example)
        return lax.while_loop(lambda s: s[0] < trees.n_splits, step, (jnp.int32(0), empty))[1]


def _like_rpart(sweeps: Sweeps, gains: jax.Array) -> jax.Array:
    drops = sweeps.trees.splits.risk_drop

    def combine(split: jax.Array, left: Any, right: Any) -> Any:
        """A subtree is (complexity, risk saved, splits). Children that save too little collapse."""
        saved, count = take(drops, split) + (left[1] + right[1]), 1 + left[2] + right[2]
        left_first = left[0] < right[0]
        weaker, stronger = select(left_first, (left, right), (right, left))
        for child in (weaker, stronger):
            collapses = saved / count > child[0] * (1 + _ROUNDING)
            saved = jnp.where(collapses, saved - child[1], saved)
            count = jnp.where(collapses, count - child[2], count)
        return saved / count, saved, count

    return sweeps.up(combine, (-jnp.inf, 0.0, 0.0), gains)[0]


def _exact(sweeps: Sweeps, gains: jax.Array) -> jax.Array:
    """Divide the splits into connected blocks that are pruned together.

    Pruning a block at its mean saving cuts off the parts that save less than the rest. When no
    block divides any more, that mean is the complexity of all its splits.
    """
    trees, drops = sweeps.trees, sweeps.trees.splits.risk_drop

    def refine(state: Any) -> Any:
        joined = state[0]  # Whether a split is in its parent's block.

        def add(split: jax.Array, left: Any, right: Any) -> Any:
            return take(drops, split) + (left[0] + right[0]), 1 + left[1] + right[1]

        def inherit(split: jax.Array, parent: jax.Array) -> jax.Array:
            return jnp.where(take(joined, split), parent, take(saved / count, split))

        def surplus(split: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
            price = take(mean, split) * (1 - _ROUNDING)
            return take(drops, split) - price + (jnp.maximum(left, 0) + jnp.maximum(right, 0))

        def divide(split: jax.Array, parent_pays: jax.Array) -> jax.Array:
            return (take(pays, split) & parent_pays) | ~take(joined, split)

        saved, count = sweeps.up(add, (0.0, 0.0), joined)
        mean = sweeps.down(inherit, 0.0)
        pays = sweeps.up(surplus, 0.0, joined) >= 0
        is_kept = sweeps.down(divide, True)
        is_cut = joined & ~is_kept & take(is_kept, jnp.maximum(parent, 0))
        return joined & ~is_cut, mean, is_cut.any()

    parent = trees.parent_split(trees.splits.node)
    start = gains & (parent >= 0), jnp.zeros_like(drops), jnp.array(True)
    return lax.while_loop(lambda state: state[2], refine, start)[1]
