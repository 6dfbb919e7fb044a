"""XLA's real GPU compiler, for cards that are not there. It runs nothing."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import jax
from jax.experimental import topologies


class Card(NamedTuple):
    major: int
    minor: int
    cores: int
    shared_memory: int
    gibibytes: int
    backend: str

    def device(self):
        description = f"""
            gpu_device_info {{
              cuda_compute_capability {{ major: {self.major} minor: {self.minor} }}
              core_count: {self.cores} device_memory_size: {self.gibibytes << 30}
              shared_memory_per_block: 49152 shared_memory_per_block_optin: {self.shared_memory}
              shared_memory_per_core: {self.shared_memory + 1024}
              threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
              thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
              block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
              registers_per_core_limit: 65536 registers_per_block_limit: 65536 fpus_per_core: 128
              memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
            }}
            platform_name: "CUDA" device_description_str: "sm_{self.major}{self.minor}"
            dnn_version_info {{ major: 9 minor: 10 }} runtime_version {{ major: 12 minor: 8 }}
        """
        options = {"platform": "cuda", "target_config": description, "topology": "1x1x1"}
        return topologies.get_topology_desc(**options).devices[0]


CARDS = {
    "T4": Card(7, 5, 40, 65536, 15, "gpu"),
    "A100": Card(8, 0, 108, 166912, 40, "gpu"),
    "H100": Card(9, 0, 132, 232448, 79, "hopper"),
}


@dataclass(frozen=True)
class Compiled:
    name: str
    text: str
    seconds: float  # Of processor time, with tracing and lowering.


def compile_for(card, program):
    """Compile a `rehearsal.Program` as a fit on the card would."""
    sharding = jax.sharding.SingleDeviceSharding(card.device())

    def on_card(value):
        if isinstance(value, jax.ShapeDtypeStruct):
            return jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=sharding)
        return value

    arguments, named = jax.tree.map(on_card, (program.arguments, program.named))
    options = program.options | {"compiler_options": {"xla_gpu_autotune_level": 0}}
    jax.clear_caches()
    start = time.process_time()
    with jax.enable_x64(True):
        traced = jax.jit(program.function, **options).trace(*arguments, **named)
        compiled = traced.lower(lowering_platforms=("cuda",)).compile()
    return Compiled(program.function.__name__, compiled.as_text(), time.process_time() - start)
