"""Which device of a mesh holds which rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcart.runtime.devices import spans_processes
from jaxcart.runtime.processes import SpreadMatrix, exchange

Value = TypeVar("Value")

ROWS = "rows"


@dataclass(frozen=True, eq=False)
class Shards:
    """Device ``i`` of a mesh with the one axis `ROWS` has rows `bounds[i]` to `bounds[i + 1]`."""

    mesh: Mesh
    bounds: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.bounds)

    def own(self) -> Iterator[tuple[Any, slice]]:
        """The devices of this process, and their rows."""
        for number, device in enumerate(self.mesh.devices):
            if device.process_index == jax.process_index(device.client):
                yield device, slice(*self.bounds[number : number + 2].tolist())

    def values(self, X: Any, rows: slice) -> np.ndarray:
        """The features of one of this process's shards, uncopied."""
        if not isinstance(X, SpreadMatrix):
            return np.asarray(X)[rows]
        first = X.bounds[jax.process_index()]
        return X.own[rows.start - first : rows.stop - first]

    def place(self, block_of: Callable[[slice], Any], axis: int = 0) -> jax.Array:
        """One array from a block for each shard's rows. All blocks have the same shape."""
        return self.join([jax.device_put(block_of(rows), to) for to, rows in self.own()], axis)

    def join(self, blocks: list[jax.Array], axis: int = 0) -> jax.Array:
        shape = list(blocks[0].shape)
        shape[axis] *= self.mesh.size
        sharding = NamedSharding(self.mesh, PartitionSpec(*[None] * axis, ROWS))
        return jax.make_array_from_single_device_arrays(tuple(shape), sharding, blocks)

    def collect(self, values: jax.Array) -> np.ndarray:
        """One value for each row, on the host and without the shards' padding."""
        blocks = {shard.device: np.asarray(shard.data) for shard in values.addressable_shards}
        own = [blocks[device][: rows.stop - rows.start] for device, rows in self.own()]
        return np.concatenate(self.from_each_process(np.concatenate(own)))

    def from_each_process(self, value: Value) -> list[Value]:
        return exchange(value) if spans_processes(self.mesh) else [value]


def shards_for(device: Any, X: Any) -> Shards | None:
    """Each process divides its rows evenly among its devices. None unless `device` is a mesh."""
    if not isinstance(device, Mesh):
        return None
    devices = sorted(device.devices.flat, key=lambda member: member.process_index)
    _, counts = np.unique([member.process_index for member in devices], return_counts=True)
    shares = X.bounds if isinstance(X, SpreadMatrix) else np.array([0, len(X)])
    starts = [
        start + np.arange(count) * size // count
        for start, size, count in zip(shares[:-1], np.diff(shares), counts, strict=True)
    ]
    return Shards(Mesh(devices, (ROWS,)), np.append(np.concatenate(starts), len(X)))
