"""Recognising a forest's training rows, which it does not keep."""

import zlib
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import namespace
from jaxcart.data import Dataset
from jaxcart.runtime.devices import on_accelerator
from jaxcart.runtime.processes import SpreadMatrix

_HOST_CELLS = 2**16  # At a time.
_ODD = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(data: Dataset) -> int:
    """Of a few rows, so that any process can tell it."""
    rows = slice(None, None, -(-data.n_rows // 256))
    parts = [data.n_rows, *(own[rows] for own in (data.X, data.y, data.weight) if own is not None)]
    values = np.concatenate([np.asarray(part, np.float64).ravel() for part in parts])
    return zlib.crc32(np.nan_to_num(values).tobytes())


def checksum(data: Dataset) -> int | None:
    """Of every value in its place, whatever its dtype. None if other processes have some."""
    if isinstance(data.X, SpreadMatrix):
        return None
    total = 0
    for array in (own for own in (data.X, data.y, data.weight) if own is not None):
        if on_accelerator(array):
            parts = [_sum_on_device(array, 0)]
        else:
            rows, width = np.asarray(array), array.size // len(array)
            step = max(_HOST_CELLS // width, 1)
            parts = [_sum(rows[row : row + step], row * width) for row in range(0, len(rows), step)]
        total = (total * int(_ODD) + sum(map(int, parts))) % 2**64
    return total


def _sum(values: Any, first_place: Any) -> Any:
    xp = namespace(values)
    values = values.astype(np.float64).ravel()
    bits = xp.where(values == 0, 0.0, values).view(np.uint64)
    bits = xp.where(xp.isnan(values), np.uint64(1), bits)
    bits = (bits ^ (bits >> 32) ^ (xp.arange(len(bits), dtype=np.uint64) + first_place)) * _ODD
    return ((bits ^ (bits >> 29)) * _ODD).sum()


_sum_on_device = jax.jit(_sum, static_argnums=1)
