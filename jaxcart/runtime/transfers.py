"""Getting arrays onto a device, padded to one of a few shapes so that little is compiled."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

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
    # Chunks travel faster than one array, and only the last is copied on the host to pad it.
    values, size = np.asarray(values), length // _UPLOAD_CHUNKS
    chunks = [np.asarray(part, dtype) for part in np.split(values, range(size, len(values), size))]
    placed = jax.device_put([*chunks[:-1], pad_rows(chunks[-1], size)], run.device)
    return run(jnp.concatenate, placed + placed[-1:] * (_UPLOAD_CHUNKS - len(placed)))


def gather(arrays: Any, rows: AnyArray) -> Any:
    return jax.tree.map(lambda array: jnp.take(array, rows, 0, mode="clip"), arrays)


def _pad(values: jax.Array, length: int, dtype: Any) -> jax.Array:
    return pad_rows(values.astype(dtype), length)
