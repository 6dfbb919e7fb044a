"""Where the work runs."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized  # No public call avoids starting one.
from jax.sharding import Mesh

from jaxcart.core.backend import Backend
from jaxcart.runtime.modes import own_modes

PLATFORMS = ("cpu", "gpu", "tpu")

_SMALL_TABLE = 50_000  # Cells. Below this an accelerator's launches cost more than the work.
_forked_after_start = False
_collectives = threading.RLock()


def _note_fork() -> None:
    global _forked_after_start
    _forked_after_start = backends_are_initialized()


if hasattr(os, "register_at_fork"):  # Not on Windows.
    os.register_at_fork(after_in_child=_note_fork)


def refuse_forked_process() -> None:
    """JAX's threads do not survive a fork, so in the child any computation would hang."""
    if _forked_after_start:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX would hang in it. Start "
            "workers with multiprocessing.get_context('spawn'), or with joblib's default backend."
        )


def check_device(device: Any) -> None:
    """Check the ``device`` option without starting a backend."""
    named = isinstance(device, str) and device in PLATFORMS
    if not (device is None or named or isinstance(device, jax.Device | Mesh)):
        raise ValueError(
            "device must be None, 'cpu', 'gpu', 'tpu', a jax.Device or a jax.sharding.Mesh, but "
            f"got {device!r}."
        )
    if not isinstance(device, Mesh):
        return
    if device.empty:
        raise ValueError("device is a Mesh of no devices. Pass Mesh(jax.devices(), 'rows').")
    members = {member.process_index for member in device.devices.flat}
    if spans_processes(device) and len(members) < jax.process_count():
        raise ValueError(
            f"device is a Mesh over the processes {sorted(members)}, but it needs devices of all "
            f"{jax.process_count()} processes, or of this one alone. Make it of jax.devices() or "
            "of jax.local_devices()."
        )


def backend_for(device: Any, *, in_mesh: bool = False) -> Backend:
    """``JAXCART_BACKEND=gpu`` makes a CPU take every branch that a GPU takes, to prove them."""
    if device.platform == "cpu":
        backend = Backend(os.environ.get("JAXCART_BACKEND") or "cpu")
        return backend.portable if in_mesh and backend.is_scalar else backend
    if str(device).startswith("cuda") and float(device.compute_capability) >= 9:
        return Backend.HOPPER
    return Backend.TPU if device.platform == "tpu" else Backend.GPU


def on_accelerator(array: Any) -> bool:
    return isinstance(array, jax.Array) and not backend_for(next(iter(array.devices()))).is_host


def spans_processes(device: Any) -> bool:
    """Whether the option is a mesh with devices of other processes."""
    return isinstance(device, Mesh) and not device.empty and device.is_multi_process


def portable(device: Any) -> Any:
    """Devices belong to their process, so a pickle or a file holds only their platform."""
    if isinstance(device, Mesh):
        device = None if device.empty else device.devices.flat[0]
    return device.platform if isinstance(device, jax.Device) else device


@contextlib.contextmanager
def fitting_on(device: Any) -> Iterator[None]:
    """64-bit mode, outside any mesh that the caller has set for programs of their own.

    Fits on meshes take turns: devices wait forever if threads launch collectives in any order.
    """
    refuse_forked_process()  # The lock may have been held at the fork.
    turn = _collectives if isinstance(device, Mesh) else contextlib.nullcontext()
    with turn, jax.set_mesh(None), own_modes():
        yield


def _first_device(platform: str | None) -> Any:
    try:
        return jax.local_devices(backend=platform)[0]
    except RuntimeError:
        if platform is None:
            raise
        return None


def resolve_device(device: Any, X: Any, *, required: bool = True) -> Any:
    """The ``jax.Device`` on which to work with the encoded matrix ``X``.

    Parameters
    ----------
    device : None, "cpu", "gpu", "tpu", jax.Device or Mesh
        A mesh gives its first device in this process, for the work that is not spread over it.
        None is the device of a JAX array, else JAX's default; unless that default was set by
        the user, a small host table runs on the CPU.
    X : array
    required : bool, default=True
        If False, a platform that this machine lacks counts as None, so that a model fitted on a
        GPU predicts anywhere.
    """
    check_device(device)
    refuse_forked_process()
    if isinstance(device, jax.Device):
        return device
    if isinstance(device, Mesh):
        return device.local_devices[0]
    home = min(X.devices(), key=lambda found: found.id) if isinstance(X, jax.Array) else None
    if device is not None:
        if home is not None and home.platform == device:
            return home
        if (found := _first_device(device)) is not None:
            return found
        if required:
            extra = "cuda13" if device == "gpu" else device
            raise RuntimeError(
                f"device={device!r}, but JAX finds no {device.upper()} here; its default is "
                f"{jax.default_backend()!r}. Use device=None"
                + ("." if device == "cpu" else f", or install jaxcart[{extra}] where there is one.")
            )
    if home is not None:
        return home
    if (default := jax.config.values["jax_default_device"]) is not None:
        return _first_device(default) if isinstance(default, str) else default
    return (_first_device("cpu") if X.size < _SMALL_TABLE else None) or _first_device(None)
