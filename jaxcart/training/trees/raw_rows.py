"""A table's raw values, read in pieces of a few fixed shapes."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket, pad_rows
from jaxcart.core.backend import Backend
from jaxcart.runtime.devices import on_accelerator
from jaxcart.runtime.memory import memory_of
from jaxcart.runtime.processes import SpreadMatrix
from jaxcart.runtime.runner import Runner
from jaxcart.runtime.transfers import gather, padded, shareable_zeros

_CHUNK_VALUES = 2**20, 2**23, 2**26  # On a CPU; on their way to an accelerator; already there.


def padded_length(n_rows: int, n_features: int) -> int:
    """A size bucket. Loops stop at the real rows, so padding costs only memory."""
    if n_rows <= 2**16:
        return bucket(n_rows, 2048 if n_features <= 128 else 256)
    step = max(2**16, bucket(n_rows, 1) // 16)
    return -(-n_rows // step) * step


def feature_type(dtype: Any, backend: Backend) -> Any:
    """The floats that raw values are binned and routed as."""
    return np.dtype(np.float64 if dtype == np.float64 and backend.has_float64 else np.float32)


def borrower(X: np.ndarray, size: int, backend: Backend) -> Callable[[Any], np.ndarray]:
    """What copies some rows into the start of its thread's one buffer of `size` rows.

    On a CPU, fresh memory for each chunk would take longer than routing it.
    """
    own = threading.local()

    def borrow(rows: slice | np.ndarray) -> np.ndarray:
        if not hasattr(own, "buffer"):
            own.buffer = shareable_zeros((size, X.shape[1]), feature_type(X.dtype, backend))
        if isinstance(rows, np.ndarray) and X.dtype == own.buffer.dtype and X.flags.c_contiguous:
            X.take(rows, 0, own.buffer[: len(rows)], "clip")
        else:
            values = X[rows]
            own.buffer[: len(values)] = values
        return own.buffer

    return borrow


class RawRows:
    """A matrix in chunks of `size` rows, a divisor of `length`. Rows past its end are arbitrary.

    A host matrix is never on the device as a whole, unless it is small beside an accelerator's
    memory. On a CPU, a thread's chunk is valid until it reads another.
    """

    def __init__(self, X: Any, length: int, run: Runner) -> None:
        self.run, self.length, self.n_rows = run, length, len(X)
        self.dtype, self.is_spread = feature_type(X.dtype, run.backend), isinstance(X, SpreadMatrix)
        is_small = length * X.shape[1] * self.dtype.itemsize < memory_of(run.device) / 8
        may_move = not (run.backend.is_host or run.mesh)
        self.on_device = may_move and (on_accelerator(X) or is_small)
        if not self.on_device:
            self.X = X if self.is_spread else np.asarray(X)
        elif on_accelerator(X) and X.dtype == self.dtype:
            self.X = jax.device_put(X, run.device)
        else:
            self.X = padded(X, length, run, self.dtype)
        values = _CHUNK_VALUES[0 if run.backend.is_host else 1 + self.on_device]
        self.most_rows = bucket(values // X.shape[1] + 1, 128) // 2
        is_whole = self.on_device and length <= self.most_rows
        self.size = length if is_whole else int(np.gcd(length, self.most_rows))
        self.starts = range(0, max(len(X), 1), self.size)
        self.threads = 1 if self.on_device or self.is_spread else None
        self._borrow = borrower(self.X, self.size, run.backend)

    def chunk(self, start: int) -> AnyArray:
        if self.on_device:
            return self.run(_slice, self.X, np.int32(start), size=self.size)
        if self.run.backend.is_scalar:
            return self._borrow(slice(start, start + self.size))
        return padded(self.X[start : start + self.size], self.size, self.run, self.dtype)

    def take(self, rows: AnyArray, length: int) -> AnyArray:
        if self.on_device:
            return self.run(gather, self.X, pad_rows(rows, length))
        if self.run.backend.is_scalar:
            return self._borrow(rows)[:length]
        return padded(self.X.take(np.asarray(rows), 0), length, self.run, self.dtype)


def _slice(array: jax.Array, start: jax.Array, size: int) -> jax.Array:
    return gather(array, start + jnp.arange(size, dtype=jnp.int32))
