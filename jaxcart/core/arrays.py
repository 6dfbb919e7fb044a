"""What all numerical code shares: array types, size buckets and the modes of JAX."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, dataclass_transform, no_type_check

import jax
import jax.numpy as jnp
import numpy as np

AnyArray: TypeAlias = jax.Array | np.ndarray

Class = TypeVar("Class", bound=type)


def namespace(*arrays: object) -> Any:
    """``jax.numpy`` if any argument is a JAX array, else NumPy.

    Code written against the result runs on the device, also under ``jit``, and on small host
    arrays without compiling anything.
    """
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def bucket(size: int, smallest: int, factor: int = 2) -> int:
    """The first of ``smallest * factor ** i`` that holds ``size``: few shapes, few compilations."""
    while smallest < size:
        smallest *= factor
    return smallest


def pad_rows(array: Any, length: int, fill: Any = 0) -> Any:
    if len(array) == length:
        return array
    if isinstance(array, jax.Array):
        widths = [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, widths, constant_values=fill)
    longer = np.empty((length, *array.shape[1:]), array.dtype)  # Far quicker than `np.pad`.
    longer[: len(array)], longer[len(array) :] = array, fill
    return longer


def take_rows(arrays: Any, index: Any) -> Any:
    """The same rows of each array of a pytree."""
    return jax.tree.map(lambda array: array[index], arrays)


def require_x64() -> None:
    """Refuse to trace in 32-bit mode, where JAX would silently narrow the exact sums."""
    if not jax.config.read("jax_enable_x64"):
        raise RuntimeError(
            "jaxcart.core needs 64-bit mode. Put `with jax.enable_x64(True):` around your "
            "outermost jit, vmap or scan; it has no effect from inside one."
        )


@contextlib.contextmanager
def without_callers_checks() -> Iterator[None]:
    """Our programs pad with NaN, broadcast and move data on purpose. Also a decorator."""
    with (
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
    ):
        yield


def static(**options: Any) -> Any:
    """A pytree field that is part of the compiled program: changing it recompiles."""
    return field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(field, static))
def pytree(cls: Class) -> Class:
    """Make a frozen dataclass that JAX can trace.

    Its fields are not checked at run time, since JAX rebuilds pytrees with abstract leaves.
    """
    frozen: Any = no_type_check(dataclass(frozen=True, eq=False)(cls))
    return jax.tree_util.register_dataclass(frozen)
