"""How much memory a fit may use, and refusing one that needs more."""

import functools
import math
import os
from pathlib import Path
from typing import Any

from jaxcart.runtime.shards import Shards

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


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
    # A CPU reports no limit, and nor does a GPU under most of JAX's optional allocators.
    own = (device.memory_stats() or {}).get("bytes_limit") or host_memory()
    return min(shards.from_each_process(own)) if shards else own


def require_memory(needed: float, available: float, what: str, remedy: str) -> None:
    if needed > available:
        raise MemoryError(
            f"{what} would take about {needed / 1e9:.3g} GB, but there are {available / 1e9:.3g} "
            f"GB of memory. {remedy}"
        )
