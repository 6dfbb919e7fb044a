"""The side to which a rule sends each level of a factor: two bits a level, in 32-bit words.

A rule holds its words. With hundreds of levels most of a deep node's words are 0, so the others
are spilled instead: they go into one array for all rules, each under its number, and a rule holds
only where its own start, and their count.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import AnyArray
from jaxcart.core.backend import Backend
from jaxcart.core.trees.indexing import NOWHERE, count_before, put_each, take

LEVELS_PER_WORD = 16
MOST_HELD_WORDS = 16


def pack_levels(sides: jax.Array, n_words: int, levels: jax.Array | None = None) -> jax.Array:
    """[levels, ...] sides to [..., words]; or the sides of just some `levels`."""
    sides = sides.astype(jnp.uint32)
    if levels is not None:
        is_own = (levels >> 4)[..., None] == lax.iota(jnp.int32, n_words)
        bits = (sides << _shift(levels))[..., None]
        return jnp.where(is_own, bits, 0).sum(0, dtype=jnp.uint32)
    spare = [(0, n_words * LEVELS_PER_WORD - len(sides))] + [(0, 0)] * (sides.ndim - 1)
    sides = jnp.moveaxis(jnp.pad(sides, spare), 0, -1)
    sides = sides.reshape(*sides.shape[:-1], n_words, LEVELS_PER_WORD)
    return (sides << 2 * lax.iota(jnp.uint32, LEVELS_PER_WORD)).sum(-1, dtype=jnp.uint32)


def side_of_level(held: AnyArray, spilled: Any, index: tuple, level: jax.Array) -> jax.Array:
    """Under the rules at `index`."""
    if spilled is None:
        return take(held, *index, jnp.clip(level >> 4, 0, held.shape[-1] - 1)) >> _shift(level) & 3
    start, count = (take(held, *index, field).astype(jnp.int32) for field in (0, 1))
    last, n_steps = start + jnp.maximum(count - 1, 0), 32 - lax.clz(count.max())

    def halve(step: jax.Array, place: jax.Array) -> jax.Array:
        probe = jnp.minimum(place + (1 << n_steps - 1 - step), last)
        return jnp.where(take(spilled, probe) >> 32 <= level >> 4, probe, place)

    entry = take(spilled, lax.fori_loop(0, n_steps, halve, jnp.broadcast_to(start, level.shape)))
    is_there = (count > 0) & (entry >> 32 == level >> 4)
    return jnp.where(is_there, entry.astype(jnp.uint32), 0) >> _shift(level) & 3


def sides_of_rule(held: Any, spilled: Any, n_levels: int) -> np.ndarray:
    """The side of each level under one rule, on the host."""
    levels, words = np.arange(n_levels), held
    if spilled is not None:
        own, words = spilled[held[0] : held.sum()], np.zeros(n_levels, np.uint32)
        words[own >> 32] = own.astype(np.uint32)
    return words[levels >> 4] >> _shift(levels) & 3


def spill(
    words: jax.Array, spilled: jax.Array, n_used: jax.Array, backend: Backend
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """What each rule then holds, the array with their words after its used ones, and that count."""
    is_kept = words != 0
    places = (n_used + count_before(is_kept.ravel(), backend)).reshape(words.shape)
    entries = lax.iota(jnp.int64, words.shape[-1]) << 32 | words.astype(jnp.int64)
    index = jnp.where(is_kept & (places < len(spilled)), places, NOWHERE).ravel()
    counts = is_kept.sum(-1, dtype=jnp.int32)
    held = jnp.stack([places[..., 0], counts], -1).astype(jnp.uint32)
    return held, put_each(spilled, index, entries.ravel(), backend), n_used + counts.sum(dtype="i4")


def own_words(spilled: Any, *held: np.ndarray) -> tuple[np.ndarray, ...]:
    """Only the spilled words of some arrays of rules, and then what each of those holds."""
    start, count = np.concatenate([part.reshape(-1, 2) for part in held]).astype(np.int64).T
    first = np.cumsum(count) - count
    moved = np.split(np.c_[first, count].astype(np.uint32), np.cumsum([a.size // 2 for a in held]))
    kept = spilled[np.repeat(start - first, count) + np.arange(count.sum())]
    return kept, *(own.reshape(part.shape) for own, part in zip(moved, held, strict=False))


def _shift(level: Any) -> Any:
    return (2 * (level & (LEVELS_PER_WORD - 1))).astype(np.uint32)
