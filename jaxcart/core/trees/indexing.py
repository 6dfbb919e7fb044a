"""Array access without the bounds checks that would otherwise sit in every inner loop."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

Pytree = TypeVar("Pytree")

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
DROP: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
NOWHERE = 2**31 - 1  # An index at which a write is dropped.


def take(array: Any, *index: Any) -> jax.Array:
    return jnp.asarray(array).at[index].get(**IN_BOUNDS)


def take_each(arrays: Pytree, *index: Any) -> Pytree:
    return jax.tree.map(lambda array: take(array, *index), arrays)


def put_each(arrays: Pytree, index: jax.Array, values: Any) -> Pytree:
    """Write the rows of `values`, except those whose index is out of range."""
    return jax.tree.map(
        lambda array, value: array.at[index].set(value.astype(array.dtype), **DROP), arrays, values
    )


def subtract(whole: Pytree, part: Pytree) -> Pytree:
    return jax.tree.map(jnp.subtract, whole, part)


def select(condition: jax.Array, when_true: Pytree, when_false: Pytree) -> Pytree:
    """Choose along the leading axes of every leaf."""

    def choose(first: jax.Array, second: jax.Array) -> jax.Array:
        return jnp.where(condition[(...,) + (None,) * (first.ndim - condition.ndim)], first, second)

    return jax.tree.map(choose, when_true, when_false)


def count_before(flags: jax.Array) -> jax.Array:
    """The exclusive running total of a short vector."""
    counts = flags.astype(jnp.int32)
    return jnp.cumsum(counts, dtype=jnp.int32) - counts
