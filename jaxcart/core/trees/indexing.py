"""Array access without the bounds checks that would otherwise sit in every inner loop."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from jaxcart.core.native import loop, read, touching, write

Pytree = TypeVar("Pytree")

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
DROP: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
NOWHERE = 2**31 - 1  # An index at which a write is dropped.


@touching
def take(array: Any, *index: Any) -> jax.Array:
    return jnp.asarray(array).at[index].get(**IN_BOUNDS)


def take_each(arrays: Pytree, *index: Any) -> Pytree:
    return jax.tree.map(lambda array: take(array, *index), arrays)


def put_each(arrays: Pytree, index: jax.Array, values: Any, *, serial: bool = False) -> Pytree:
    """Write the rows of `values`, except those whose index is `NOWHERE`."""
    if not serial:
        return jax.tree.map(
            lambda array, rows: array.at[index].set(rows.astype(array.dtype), **DROP),
            arrays,
            values,
        )

    def put(number: Any, arrays: Pytree) -> Pytree:
        place = read(index, number)

        def write_all(_: jax.Array, arrays: Pytree) -> Pytree:
            return jax.tree.map(lambda a, rows: write(a, place, read(rows, number)), arrays, values)

        return loop(place != NOWHERE, write_all, arrays)

    return put(0, arrays) if len(index) == 1 else loop(len(index), put, arrays)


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
