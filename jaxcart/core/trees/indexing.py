"""Array access without the bounds checks that would otherwise sit in every inner loop."""

from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.backend import Backend
from jaxcart.core.native import loop, read, touching, write

Pytree = TypeVar("Pytree")

IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
DROP: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}
NOWHERE = 2**31 - 1  # An index at which a write is dropped.

_MOST_COMPARED = 2**12 + 1


@touching
def take(array: Any, *index: Any) -> jax.Array:
    return jnp.asarray(array).at[index].get(**IN_BOUNDS)


def take_each(arrays: Pytree, *index: Any) -> Pytree:
    return jax.tree.map(lambda array: take(array, *index), arrays)


def put_each(arrays: Pytree, index: jax.Array, values: Any, backend: Backend) -> Pytree:
    """Write the rows of `values`, except those whose index is `NOWHERE`."""
    if not backend.is_scalar:
        return jax.tree.map(lambda array, rows: array.at[index].set(rows, **DROP), arrays, values)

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


def uncleared(backend: Backend) -> Any:
    """What makes an array that is written before it is read. Only a GPU can skip clearing it."""
    return lax.empty if backend.is_gpu else jnp.zeros


def count_before(counts: jax.Array, backend: Backend) -> jax.Array:
    """The exclusive running total along the last axis."""
    counts = counts.astype(jnp.int32)
    if backend.is_gpu and counts.shape[-1] <= _MOST_COMPARED:  # One kernel, where a scan is five.
        places = lax.iota(jnp.int32, counts.shape[-1])
        return jnp.where(places < places[:, None], counts[..., None, :], 0).sum(-1, dtype=jnp.int32)
    return jnp.cumsum(counts, -1, jnp.int32) - counts


def count_up_to(ascending: jax.Array, values: jax.Array, backend: Backend) -> jax.Array:
    """How many of some numbers are at most each value."""
    search = partial(jnp.searchsorted, ascending, values, "right")
    if len(ascending) <= 32 or (backend.is_gpu and ascending.size * values.size <= 2**22):
        return search(method="compare_all")
    unrolled = partial(search, method="scan_unrolled")
    # From JAX 0.11, the time to compile that for a CPU doubles with each unrolled step.
    on_cpu = search if len(ascending) > 2**9 else unrolled
    return lax.platform_dependent(cpu=on_cpu, default=unrolled)


def mix(bits: Any) -> Any:
    """A 32-bit hash."""
    for odd in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * np.uint32(odd)
    return bits ^ (bits >> 16)
