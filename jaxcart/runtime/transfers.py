"""Getting arrays onto a device, padded to one of a few shapes so that little is compiled."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import AnyArray, pad_rows
from jaxcart.runtime.devices import on_accelerator
from jaxcart.runtime.runner import Runner
from jaxcart.runtime.threads import in_parallel

_ALIGNMENT = 64
_COPIED_BYTES = 2**24  # By one thread: fresh memory is slow to get.
_UPLOAD_CHUNKS = 32


def shareable_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A host array that a CPU device uses in place. Pages that are never touched take no memory."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:n_bytes].view(dtype).reshape(shape)


def shareable_copy(values: AnyArray, shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
    """Padded with zeros at the end of each axis."""
    copy, values = shareable_zeros(shape, dtype or values.dtype), np.asarray(values)
    own = copy[tuple(map(slice, values.shape))]
    if values.nbytes < _COPIED_BYTES:
        own[...] = values
        return copy
    parts = (np.array_split(array, 1 + values.nbytes // _COPIED_BYTES) for array in (own, values))
    list(in_parallel(lambda part: np.copyto(part[0], part[1], "unsafe"), zip(*parts, strict=True)))
    return copy


def padded(values: AnyArray, length: int, run: Runner, dtype: Any = None) -> jax.Array:
    """On the device, with `length` rows. Those past its own are arbitrary."""
    dtype, shape = dtype or values.dtype, values.shape[1:]
    if on_accelerator(values):
        return run(_pad, jax.device_put(values, run.device), length=length, dtype=dtype)
    if run.backend.is_host or values.nbytes < _COPIED_BYTES or length % _UPLOAD_CHUNKS:
        return jax.device_put(shareable_copy(values, (length, *shape), dtype), run.device)
    # Chunks travel faster than one array. The last overlaps the one before, to need no padding.
    values, size = np.asarray(values), min(length // _UPLOAD_CHUNKS, len(values))
    starts = np.minimum(range(0, len(values), size), len(values) - size)
    chunks = [np.asarray(values[start : start + size], dtype) for start in starts]
    placed = jax.device_put(chunks, run.device)
    placed += placed[-1:] * (_UPLOAD_CHUNKS - len(placed))
    return run(_join, placed, starts[-1], length=length)


def row_flags(flags: np.ndarray | None, n_rows: int, length: int, run: Runner) -> AnyArray:
    """False past the first `n_rows`. Among those, None stands for all."""
    if flags is None and not run.backend.is_host:
        return run.anywhere(_first_rows, np.int32(n_rows), length=length)
    return pad_rows(np.ones(n_rows, bool) if flags is None else flags, length)


def _first_rows(n_rows: Any, length: int) -> jax.Array:
    return jnp.arange(length) < n_rows


def gather(arrays: Any, rows: AnyArray) -> Any:
    return jax.tree.map(lambda array: jnp.take(array, rows, 0, mode="clip"), arrays)


def _join(chunks: list[jax.Array], last_start: Any, length: int) -> jax.Array:
    joined = pad_rows(jnp.concatenate(chunks), length)
    return lax.dynamic_update_slice_in_dim(joined, chunks[-1], last_start, 0)


def _pad(values: jax.Array, length: int, dtype: Any) -> jax.Array:
    return pad_rows(values.astype(dtype), length)
