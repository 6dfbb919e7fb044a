"""What routing needs of some trees, in forms that are quick to follow."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int8, Int32, Int64, UInt32, UInt64

from jaxcart.core.arrays import AnyArray, namespace, pytree, static
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.levels import side_of_level
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules
from jaxcart.core.trees.tree import LEAF, Trees

_SIDE_BITS = 6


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
    """`Routes` arranged so that a step down takes few reads. They cannot be cut or joined.

    A leaf's word has its number in the upper half, and nothing else. A split's has its threshold
    for float32 rows there. Then come the step to the left child, the feature, and a side (2 bits)
    for each of three outcomes: a factor's right, left and neither, or above a threshold, below it
    and missing.
    """

    word: UInt64[AnyArray, " nodes"]
    threshold: Float[AnyArray, " nodes"]  # For float64 rows. Both kinds are NaN for a factor.
    step: Int32[AnyArray, " nodes"] | None  # If the words have no room for it.
    levels: UInt32[AnyArray, "nodes words"]
    spilled: Int64[AnyArray, " words"] | None
    fallback: Routes | None  # For the rows that stop where there are surrogates.
    step_shift: int = static()

    def feature(self, word: jax.Array) -> jax.Array:
        return (word.astype(jnp.uint32) & np.uint32(2**self.step_shift - 1)) >> _SIDE_BITS

    def side(self, node: jax.Array, word: jax.Array, value: jax.Array) -> jax.Array:
        """Where the primary splits send these values of their features."""
        is_single = value.dtype == jnp.float32
        threshold = _upper(word).view(jnp.float32) if is_single else take(self.threshold, node)
        is_known = ~jnp.isnan(value)
        outcome = is_known.astype(jnp.uint32) + (value >= threshold).astype(jnp.uint32)
        if self.levels.shape[1]:
            by_level = side_of_level(self.levels, self.spilled, (node,), value.astype(jnp.int32))
            outcome += (by_level - outcome) * (jnp.isnan(threshold) & is_known)
        return (word.astype(jnp.uint32) >> 2 * outcome & 3).astype(jnp.int32)

    def child(self, node: jax.Array, word: jax.Array, side: jax.Array) -> jax.Array:
        """The node itself, for no side."""
        packed = (word.astype(jnp.uint32) >> self.step_shift).astype(jnp.int32)
        step = packed if self.step is None else take(self.step, node)
        return node + (step + side - 1) * (side != NO_SIDE)

    def leaf_number(self, node: jax.Array) -> jax.Array:
        return _upper(take(self.word, node))


def is_split(word: jax.Array) -> jax.Array:
    return word.astype(jnp.uint32) != 0


def links_of(routes: Routes, n_features: int, spilled: Any, leaf_numbers: Any = 0) -> Links:
    xp, rules = namespace(routes.step), routes.primary
    has_surrogates, is_factor = routes.surrogates.score.shape[1] > 0, rules.below == NO_SIDE
    first = xp.where(is_factor, LEFT, rules.below)
    sides = (LEFT + RIGHT - first) << 4 | first << 2 | routes.majority * (not has_surrogates)
    step_shift = _SIDE_BITS + (n_features - 1).bit_length()
    longest = int(routes.step.max()) if xp is np else len(routes.step) - 1
    has_room = longest.bit_length() + step_shift <= 32
    lower = (routes.step * has_room << step_shift | rules.feature << _SIDE_BITS | sides).view("u4")
    threshold, is_leaf = xp.where(is_factor, np.nan, rules.threshold), routes.step == 0
    upper = xp.where(is_leaf, xp.asarray(leaf_numbers, np.uint32), _round_up(threshold).view("u4"))
    return Links(
        upper.astype(np.uint64) << 32 | lower * ~is_leaf,
        threshold,
        None if has_room else routes.step,
        rules.levels,
        spilled,
        routes if has_surrogates else None,
        step_shift,
    )


def _upper(word: jax.Array) -> jax.Array:
    return (word >> 32).astype(jnp.uint32)


def _round_up(threshold: Any) -> Any:
    """The float32 that the same float32 values lie below. XLA takes subnormal ones for 0."""
    xp, least = namespace(threshold), np.finfo(np.float32).tiny
    with np.errstate(over="ignore", under="ignore"):
        near = threshold.astype(np.float32)
        above = xp.where(near < threshold, xp.nextafter(near, np.float32(np.inf)), near)
    return xp.where((threshold > 0) & (above < least), least, above)
