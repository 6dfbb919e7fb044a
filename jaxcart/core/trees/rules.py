"""Rules that send a row left or right, on bins while growing and on raw values afterwards."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Float, Int8, Int32, UInt32

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.layout import LEVELS_PER_WORD

NO_SIDE, LEFT, RIGHT = 0, 1, 2

# Given the index of some rules and their features: whether each row's value lies below the rule's
# cut, the value as a level, and whether it is missing.
Reader: TypeAlias = Callable[[tuple, jax.Array], tuple[jax.Array, jax.Array, jax.Array]]


@pytree
class Rules:
    """An array of primary splits, competitors or surrogates. One with score 0 is padding."""

    feature: Int32[AnyArray, "*rules"]
    cut: Int32[AnyArray, "*rules"]  # The last bin below the threshold.
    threshold: Float[AnyArray, "*rules"]
    below: Int8[AnyArray, "*rules"]  # The side of values under the threshold; none for a factor.
    levels: UInt32[AnyArray, "*rules words"]  # Two bits for each level of a factor: its side.
    score: Float[AnyArray, "*rules"]  # A split's gain, or a surrogate's agreement.
    adjusted: Float[AnyArray, "*rules"]  # A surrogate's share of what the majority rule misses.
    rows: Int32[AnyArray, "*rules"]  # The rows that it was chosen on.


def empty_rules(shape: tuple[int, ...], n_words: int) -> Rules:
    integers, floats = jnp.zeros(shape, jnp.int32), jnp.zeros(shape)
    below, levels = jnp.zeros(shape, jnp.int8), jnp.zeros((*shape, n_words), jnp.uint32)
    return Rules(integers, integers, floats, below, levels, floats, floats, integers)


def pack_levels(sides: jax.Array, n_words: int) -> jax.Array:
    """[levels, ...] sides to [..., words]."""
    spare = [(0, n_words * LEVELS_PER_WORD - len(sides))] + [(0, 0)] * (sides.ndim - 1)
    sides = jnp.moveaxis(jnp.pad(sides.astype(jnp.uint32), spare), 0, -1)
    sides = sides.reshape(*sides.shape[:-1], n_words, LEVELS_PER_WORD)
    return (sides << 2 * lax.iota(jnp.uint32, LEVELS_PER_WORD)).sum(-1, dtype=jnp.uint32)


def side_of_level(word: AnyArray, level: AnyArray) -> AnyArray:
    return word >> (2 * (level & (LEVELS_PER_WORD - 1))).astype(word.dtype) & 3


def side(rules: Rules, index: tuple, read: Reader) -> jax.Array:
    """Where the rules at `index` send their rows: nowhere, for a missing value or absent level."""
    is_below, level, is_missing = read(index, take(rules.feature, *index))
    below = take(rules.below, *index)
    chosen = jnp.where(is_below, below, LEFT + RIGHT - below)
    if n_words := rules.levels.shape[-1]:
        word = take(rules.levels, *index, jnp.clip(level >> 4, 0, n_words - 1))
        chosen = jnp.where(below == NO_SIDE, side_of_level(word, level).astype(jnp.int8), chosen)
    return jnp.where(is_missing, NO_SIDE, chosen)


def fallback_side(
    surrogates: Rules, majority: AnyArray, split: jax.Array, read: Reader, like: jax.Array
) -> jax.Array:
    """The side of the first surrogate that applies, or else the split's `majority` side."""
    n_surrogates = surrogates.score.shape[1]

    def try_next(step: jax.Array, chosen: jax.Array) -> jax.Array:
        index = split, n_surrogates - 1 - step  # Worst first, so that the best has the last word.
        own = side(surrogates, index, read)
        return jnp.where((own != NO_SIDE) & (take(surrogates.score, *index) > 0), own, chosen)

    chosen = jnp.broadcast_to(take(majority, split), like.shape)
    return lax.fori_loop(0, n_surrogates, try_next, chosen) if n_surrogates else chosen
