"""Getting rows to a device in pieces of a few fixed shapes."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.data.processes import SpreadMatrix
from jaxcart.estimators.memory import memory_of, shareable_zeros


def is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


def padded_length(n_rows: int, n_features: int) -> int:
    """A size bucket. Loops stop at the real rows, so padding costs only memory."""
    if n_rows <= 2**16:
        return bucket(n_rows, 2048 if n_features <= 128 else 256)
    step = max(2**16, bucket(n_rows, 1) // 16)
    return -(-n_rows // step) * step


def padded(array: AnyArray, length: int, device: Any, fill: Any = 0) -> jax.Array:
    """The array on the device, with `length` rows."""
    if isinstance(array, jax.Array) and not is_cpu(device):
        return _pad_on_device(jax.device_put(array, device), length, fill)
    return jax.device_put(pad_rows(np.asarray(array), length, fill), device)


def as_features(values: AnyArray, device: Any) -> AnyArray:
    """Some raw values as the floats that a device bins. A TPU cannot read a float64's bits."""
    is_double = values.dtype == np.float64 and device.platform != "tpu"
    return values if is_double else values.astype(np.float32, copy=False)


def borrower(X: np.ndarray, size: int, device: Any) -> Callable[[Any], np.ndarray]:
    """What copies some rows into the start of its thread's one buffer of `size` rows.

    On a CPU, fresh memory for each chunk would take longer than routing it.
    """
    own = threading.local()

    def borrow(rows: slice | np.ndarray) -> np.ndarray:
        if not hasattr(own, "buffer"):
            own.buffer = shareable_zeros((size, X.shape[1]), as_features(X[:0], device).dtype)
        if isinstance(rows, np.ndarray) and X.dtype == own.buffer.dtype and X.flags.c_contiguous:
            X.take(rows, 0, own.buffer[: len(rows)], "clip")
        else:
            values = X[rows]
            own.buffer[: len(values)] = values
        return own.buffer

    return borrow


def pad_rows(array: np.ndarray, length: int, fill: Any = 0) -> np.ndarray:
    if len(array) == length:
        return array
    longer = np.empty((length, *array.shape[1:]), array.dtype)
    longer[: len(array)], longer[len(array) :] = array, fill
    return longer


@functools.partial(jax.jit, static_argnames=("length", "fill"))
def _pad_on_device(array: jax.Array, length: int, fill: Any) -> jax.Array:
    widths = [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, widths, constant_values=fill)


@jax.jit
def gather(arrays: Any, rows: jax.Array) -> Any:
    return jax.tree.map(lambda array: array.at[rows].get(mode="clip"), arrays)


@functools.partial(jax.jit, static_argnames="size")
def _slice(array: jax.Array, start: jax.Array, size: int) -> jax.Array:
    return gather(array, start + jnp.arange(size, dtype=jnp.int32))


class RawRows:
    """A matrix of raw values, read in chunks of `size` rows. Rows past its end are arbitrary.

    A host matrix is never on the device as a whole, unless it is small beside an accelerator's
    memory; its chunks then stay there after their first use.
    """

    def __init__(self, X: AnyArray, length: int, device: Any) -> None:
        self.device = device
        self.on_device = isinstance(X, jax.Array) and not is_cpu(device)
        self.X: Any = X
        if not (is_spread := isinstance(X, SpreadMatrix)):
            self.X = (
                jax.device_put(as_features(X, device), device) if self.on_device else np.asarray(X)
            )
        values = 2**20 if is_cpu(device) else 2**26 if self.on_device else 2**23
        self.size = int(np.gcd(length, bucket(values // X.shape[1] + 1, 128) // 2))
        self.starts = range(0, max(len(X), 1), self.size)
        self.threads = 1 if self.on_device or is_spread else None
        may_keep = not (is_cpu(device) or self.on_device or is_spread)
        self._keeps = may_keep and X.size * max(X.itemsize, 4) < memory_of(device) / 8
        self.borrow = borrower(self.X, self.size, device)
        self._kept: dict[int, jax.Array] = {}

    def chunk(self, start: int) -> jax.Array:
        if self.on_device:
            return _slice(self.X, np.int32(start), self.size)
        if (chunk := self._kept.get(start)) is None:
            values = as_features(self.X[start : start + self.size], self.device)
            chunk = padded(values, self.size, self.device)
            if self._keeps:
                self._kept[start] = chunk
        return chunk

    def take(self, rows: np.ndarray, length: int) -> jax.Array:
        if self.on_device:
            return gather(self.X, pad_rows(rows.astype(np.int32), length))
        return padded(as_features(self.X.take(rows, 0), self.device), length, self.device)
