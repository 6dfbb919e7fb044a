"""Scalar loops that run as machine code on a CPU.

XLA's CPU runtime calls one kernel for each operation, at about 100 ns each, except inside a call
that is marked as small: all of that becomes one function, loops included. It may hold no scatter,
sort, matrix product or collective.

An array is updated in place only if every read of the old array comes before the write by data
flow. Otherwise XLA silently copies it, at every step.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

Value = TypeVar("Value")

_SKIPPED_PASSES = (
    "cpu-parallel-task-assigner",  # One kernel cannot call other threads.
    "while-loop-invariant-code-motion",  # It would run parts of the branches that are not taken.
    "while-loop-constant-sinking",  # It only lengthens the compilation.
)
OPTIONS = {
    "xla_cpu_experimental_ynn_fusion_type": "",  # Nor can one kernel call a library.
    "xla_disable_hlo_passes": ",".join(_SKIPPED_PASSES),
}

_LARGE_BYTES = 2**17
_LARGEST_CONSTANT_BYTES = 2**13

_in_kernel = ContextVar("in_kernel", default=False)


@functools.cache
def as_one_kernel(function: Callable[..., Value]) -> Callable[..., tuple[Value, jax.Array]]:
    """For an outermost ``jit`` with `OPTIONS`. Discard the second result outside it.

    XLA aborts the process if such a kernel has an input that it can do without: one that is unused,
    empty, constant or equal to another. Only a program's own arguments are never the last two, and
    the second result depends on them all.
    """

    @functools.wraps(function)
    def run(*arguments: Any, **static: Any) -> tuple[Value, jax.Array]:
        def kernel() -> tuple[Value, jax.Array]:
            _in_kernel.set(True)
            arrays = (array for array in jax.tree.leaves(arguments) if array.size)
            firsts = (lax.reshape(lax.slice(a, [0] * a.ndim, [1] * a.ndim), ()) for a in arrays)
            parity = functools.reduce(lax.bitwise_xor, (first.astype(bool) for first in firsts))
            own = jax.tree.map(lambda a: a if a.size else jnp.zeros(a.shape, a.dtype), arguments)
            return function(*own, **static), parity

        result, parity = _with_large_constants_outside(
            functools.partial(copy_context().run, kernel)
        )
        return result, set_xla_metadata(parity, inlineable="false", xla_cpu_small_call="true")

    return run


def _with_large_constants_outside(kernel: Callable[[], Value]) -> Value:
    """XLA also aborts if the kernel itself holds a constant of over 10,000 bytes."""
    traced, shapes = jax.make_jaxpr(kernel, return_shape=True)()
    inputs = [
        lax.optimization_barrier(jnp.asarray(value))
        if not isinstance(value, jax.core.Tracer) and value.nbytes > _LARGEST_CONSTANT_BYTES
        else value
        for value in traced.consts
    ]
    results = jax.jit(lambda: jax.core.eval_jaxpr(traced.jaxpr, inputs))()
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def apart(compute: Callable[[], Value]) -> Value:
    """Keep XLA from fusing a computation with its neighbours."""
    mark = functools.partial(set_xla_metadata, inlineable="false")
    return jax.tree.map(mark, jax.jit(compute)())


def touching(access: Callable[..., Value]) -> Callable[..., Value]:
    """For functions that read or write their first argument, which may be a large array.

    From JAX 0.12, XLA declines to make one kernel of a loop in which independent operations touch
    large arrays, since threads could share them. It does not count those inside calls.
    """

    @functools.wraps(access)
    def run(array: Any, *others: Any, **options: Any) -> Value:
        compute = functools.partial(access, array, *others, **options)
        is_large = array.size * array.dtype.itemsize >= _LARGE_BYTES
        return apart(compute) if is_large and _in_kernel.get() else compute()

    return run if jax.__version_info__ >= (0, 12) else access


def loop(count: Any, step: Callable[[jax.Array, Value], Value], state: Value) -> Value:
    """`step` for each 32-bit number below `count`. A flag as the count makes a branch in place."""
    return lax.fori_loop(np.int32(0), lax.convert_element_type(count, np.int32), step, state)


def groups_of(count: jax.Array, size: int) -> jax.Array:
    """How many groups of this size hold `count` items. Floor division would take more steps."""
    return lax.div(count + size - 1, np.int32(size))


@touching
def read(array: Any, place: Any, axis: int = 0) -> jax.Array:
    """One entry along an axis. Here and below, a place out of range means the last one."""
    return lax.dynamic_index_in_dim(array, _unsigned(place), axis, keepdims=False)


@touching
def read_cell(array: Any, *places: Any) -> jax.Array:
    """The scalar at a place on each axis."""
    return lax.reshape(
        lax.dynamic_slice(array, list(map(_unsigned, places)), [1] * len(places)), ()
    )


@touching
def read_many(array: Any, start: Any, count: int) -> jax.Array:
    return lax.dynamic_slice_in_dim(array, _unsigned(start), count)


@touching
def write(array: jax.Array, place: Any, value: Any) -> jax.Array:
    """One entry, or as many as `value` has if it has the array's rank."""
    value = lax.convert_element_type(value, array.dtype)
    return lax.dynamic_update_index_in_dim(array, value, _unsigned(place), 0)


@touching
def add(array: jax.Array, place: Any, value: Any) -> jax.Array:
    place = _unsigned(place)
    total = lax.add(lax.dynamic_index_in_dim(array, place, keepdims=False), value)
    return lax.dynamic_update_index_in_dim(array, total, place, 0)


def _unsigned(place: Any) -> jax.Array:
    """XLA clips every index, and an unsigned one in fewer instructions."""
    return lax.convert_element_type(place, np.uint32)
