"""Compiling the core's functions for one device."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

_UNOPTIMIZED: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # Its older code generator takes half as long again.
    _UNOPTIMIZED["xla_cpu_use_fusion_emitters"] = False


@dataclass(frozen=True)
class Runner:
    """Calls functions under ``jit``. Keyword arguments are static.

    On a CPU, optimising the programs for a small table takes seconds and saves milliseconds.
    """

    device: Any
    is_small: bool = False

    @property
    def on_cpu(self) -> bool:
        return self.device.platform == "cpu"

    def __call__(self, function: Callable[..., Result], *arguments: Any, **static: Any) -> Result:
        return _jit(function, tuple(static), self.is_small and self.on_cpu)(*arguments, **static)


@functools.cache
def _jit(function: Callable[..., Any], static: tuple[str, ...], unoptimized: bool) -> Any:
    options = _UNOPTIMIZED if unoptimized else None
    return jax.jit(function, static_argnames=static, compiler_options=options)
