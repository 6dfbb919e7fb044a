"""How much memory a fit may use, and refusing one that needs more."""

import functools
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxcart.estimators.shards import Shards

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALIGNMENT = 64


@functools.cache
def host_memory() -> float:
    """What is installed or granted, not what is free: a fit must not fail on one run in ten."""
    if not hasattr(os, "sysconf"):  # Windows.
        return math.inf
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    granted = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return installed if granted == "max" else min(installed, int(granted))


def memory_of(device: Any, shards: Shards | None = None) -> float:
    """The bytes that JAX may use on a device. Processes take the least, and so decide alike."""
    own = host_memory() if device.platform == "cpu" else device.memory_stats()["bytes_limit"]
    return min(shards.from_each_process(own)) if shards else own


def require_memory(needed: float, available: float, what: str, remedy: str) -> None:
    if needed > available:
        raise MemoryError(
            f"{what} would take about {needed / 1e9:.3g} GB, but there are {available / 1e9:.3g} "
            f"GB of memory. {remedy}"
        )


def shareable_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """A host array that a CPU device uses in place. Pages that are never touched take no memory."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(n_bytes + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:n_bytes].view(dtype).reshape(shape)
