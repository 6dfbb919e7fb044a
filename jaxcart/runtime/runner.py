"""Compiling the core's functions for one device, or for a mesh."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar, get_args

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcart.core import native
from jaxcart.core.backend import Backend
from jaxcart.runtime.compiling import bounded_jit
from jaxcart.runtime.devices import backend_for

Result = TypeVar("Result")

# On a CPU, optimising a small table's programs takes longer than all their runs.
Effort: TypeAlias = Literal["tiny", "small", "large"]

_OPTIONS: dict[str, dict[str, Any]] = {
    "tiny": {"xla_backend_optimization_level": 0},
    "small": {"xla_backend_optimization_level": 1},
    "large": {},
    "gpu": {
        "xla_gpu_autotune_level": 0,  # Trying variants of each kernel doubles the first fit.
        # Whole loops become CUDA graphs, so the host neither launches their kernels nor ends them.
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL",
        "xla_gpu_graph_min_graph_size": 1,
    },
}
if jax.__version_info__ < (0, 11):  # Its older code generator is twice as quick.
    for _size in ("tiny", "small"):
        _OPTIONS[_size]["xla_cpu_use_fusion_emitters"] = False
_OPTIONS |= {f"native {size}": _OPTIONS[size] | native.OPTIONS for size in get_args(Effort)}


@dataclass(frozen=True)
class Runner:
    """Calls functions under ``jit``. Keyword arguments are static.

    If some arguments are spread over `mesh`, each of its devices calls the function on its own
    blocks of them. All must reach the same result, which is returned on `device`.
    """

    device: Any
    backend: Backend
    mesh: Mesh | None = None
    effort: Effort = "large"

    @staticmethod
    def on(device: Any, mesh: Mesh | None = None) -> "Runner":
        return Runner(device, backend_for(device, in_mesh=mesh is not None), mesh)

    @property
    def target(self) -> str:
        """Names the compiler's options."""
        return self.effort if self.device.platform == "cpu" else self.device.platform

    def anywhere(self, function: Callable[..., Result], *arguments: Any, **static: Any) -> Result:
        """On a host in NumPy, which compiles nothing."""
        if self.backend.is_host:
            return function(*jax.device_get(arguments), **static)
        leaves, structure = jax.tree.flatten(arguments)
        if not any(isinstance(leaf, jax.Array) for leaf in leaves):  # One decides the device.
            leaves[0] = jax.device_put(leaves[0], self.device)
        return self(function, *jax.tree.unflatten(structure, leaves), **static)

    def natively(self, function: Callable[..., Result], *arguments: Any, **static: Any) -> Result:
        """If the backend is scalar, as one kernel."""
        if not self.backend.is_scalar:
            return self(function, *arguments, **static)
        program = jit_for(native.as_one_kernel(function), tuple(static), f"native {self.target}")
        return program(*arguments, **static)[0]

    def __call__(self, function: Callable[..., Result], *arguments: Any, **static: Any) -> Result:
        target = self.target
        if self.mesh is None or not any(map(self._spec, jax.tree.leaves(arguments))):
            return jit_for(function, tuple(static), target)(*arguments, **static)
        leaves, structure = jax.tree.flatten(arguments)
        specs = tuple(map(self._spec, leaves))
        program = _jit_shards(function, tuple(static.items()), target, self.mesh, structure, specs)
        result = program(*(a if s else np.asarray(a) for a, s in zip(leaves, specs, strict=True)))
        return jax.tree.map(lambda a: jax.device_put(a.addressable_data(0), self.device), result)

    def _spec(self, value: Any) -> PartitionSpec:
        """Empty unless the value is spread."""
        sharding = getattr(value, "sharding", None)
        return sharding.spec if isinstance(sharding, NamedSharding) else PartitionSpec()


@functools.cache
def jit_for(function: Callable[..., Any], static: tuple[str, ...], target: str) -> Any:
    return bounded_jit(function, static_argnames=static, compiler_options=_OPTIONS.get(target))


@functools.lru_cache(maxsize=16)
def _jit_shards(
    function: Callable[..., Any],
    static: tuple[tuple[str, Any], ...],
    target: str,
    mesh: Mesh,
    structure: Any,
    specs: tuple[PartitionSpec, ...],
) -> Any:
    def on_one_device(*leaves: Any) -> Any:
        return function(*structure.unflatten(leaves), **dict(static))

    mapped = jax.shard_map(
        on_one_device, mesh=mesh, in_specs=specs, out_specs=PartitionSpec(), check_vma=False
    )
    return bounded_jit(mapped, compiler_options=_OPTIONS.get(target))
