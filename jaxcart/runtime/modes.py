"""JAX's modes, as jaxcart's own programs need them. They hold for one thread and one block."""

import contextlib
from collections.abc import Iterator

import jax

from jaxcart.core.arrays import without_callers_checks


@contextlib.contextmanager
def own_modes() -> Iterator[None]:
    with jax.enable_x64(True), without_callers_checks():
        yield


@contextlib.contextmanager
def downloading() -> Iterator[None]:
    """For work on the host that may call the user's code, whose other checks should stay on."""
    with jax.transfer_guard_device_to_host("allow"):
        yield
