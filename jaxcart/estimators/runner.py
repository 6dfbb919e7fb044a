"""Compiling the core's functions for one device."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")

_OPTIONS: dict[str, dict[str, Any]] = {
    "small": {"xla_backend_optimization_level": 1},
    "gpu": {"xla_gpu_autotune_level": 0},  # Trying variants of each kernel doubles the first fit.
}
if jax.__version_info__ < (0, 11):  # Its older code generator is twice as quick.
    _OPTIONS["small"]["xla_cpu_use_fusion_emitters"] = False


@dataclass(frozen=True)
class Runner:
    """Calls functions under ``jit``. Keyword arguments are static.

    On a CPU, fully optimising the programs of a small table takes seconds and saves nothing.
    """

    device: Any
    is_small: bool = False

    @property
    def on_cpu(self) -> bool:
        return self.device.platform == "cpu"

    def __call__(self, function: Callable[..., Result], *arguments: Any, **static: Any) -> Result:
        target = "small" if self.is_small and self.on_cpu else self.device.platform
        return _jit(function, tuple(static), target)(*arguments, **static)


@functools.cache
def _jit(function: Callable[..., Any], static: tuple[str, ...], target: str) -> Any:
    return jax.jit(function, static_argnames=static, compiler_options=_OPTIONS.get(target))
