"""Rules that send a row left or right, on bins while growing and on raw values afterwards."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int8, Int32, UInt32

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.levels import side_of_level

NO_SIDE, LEFT, RIGHT = 0, 1, 2

# Given the index of some rules and their features: whether each row's value lies below the rule's
# cut, the value as a level, and whether it is missing.
Reader: TypeAlias = Callable[[tuple, jax.Array], tuple[jax.Array, jax.Array, jax.Array]]


@pytree
class Rules:
    """Primary splits, competitors or surrogates. In the last two, a score of 0 is padding."""

    feature: Int32[AnyArray, "*rules"]
    cut: Int32[AnyArray, "*rules"]  # The last bin below the threshold.
    threshold: Float[AnyArray, "*rules"]
    below: Int8[AnyArray, "*rules"]  # The side of values under the threshold; none for a factor.
    levels: UInt32[AnyArray, "*rules words"]  # The sides of a factor's levels, see `trees.levels`.
    score: Float[AnyArray, "*rules"]  # A split's gain, or a surrogate's agreement.
    # A surrogate's share of what the majority rule misses; the side that a split learnt for gaps.
    adjusted: Float[AnyArray, "*rules"]
    rows: Int32[AnyArray, "*rules"]  # The rows that it was chosen on.


def empty_rules(shape: tuple[int, ...], n_words: int) -> Rules:
    integers, floats = jnp.zeros(shape, jnp.int32), jnp.zeros(shape)
    below, levels = jnp.zeros(shape, jnp.int8), jnp.zeros((*shape, n_words), jnp.uint32)
    return Rules(integers, integers, floats, below, levels, floats, floats, integers)


def side(rules: Rules, index: tuple, read: Reader, spilled: Any = None) -> jax.Array:
    """Where the rules at `index` send their rows: nowhere, for a missing value or absent level."""
    is_below, level, is_missing = read(index, take(rules.feature, *index))
    below = take(rules.below, *index)
    chosen = jnp.where(is_below, below, LEFT + RIGHT - below)
    if rules.levels.shape[-1]:
        by_level = side_of_level(rules.levels, spilled, index, level).astype(jnp.int8)
        chosen = jnp.where(below == NO_SIDE, by_level, chosen)
    return jnp.where(is_missing, NO_SIDE, chosen)


def fallback_side(
    surrogates: Rules, majority: Any, split: jax.Array, read: Reader, like: Any, spilled: Any
) -> jax.Array:
    """The side of the first surrogate that applies, or else the split's `majority` side."""
    n_surrogates = surrogates.score.shape[1]

    def try_next(step: jax.Array, chosen: jax.Array) -> jax.Array:
        index = split, n_surrogates - 1 - step  # Worst first, so that the best has the last word.
        own = side(surrogates, index, read, spilled)
        return jnp.where((own != NO_SIDE) & (take(surrogates.score, *index) > 0), own, chosen)

    chosen = jnp.broadcast_to(take(majority, split), like.shape)
    return lax.fori_loop(0, n_surrogates, try_next, chosen) if n_surrogates else chosen
