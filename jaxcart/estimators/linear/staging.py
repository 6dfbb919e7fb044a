"""Training rows on the device, padded to one of a few shapes so that little is compiled."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.core.linear.design import ONE, Coding, Design
from jaxcart.data import Dataset
from jaxcart.devices import resolve_device
from jaxcart.estimators.linear.terms import Layout
from jaxcart.estimators.memory import memory_of, require_memory, shareable_zeros
from jaxcart.estimators.shards import Shards, shards_for
from jaxcart.estimators.threads import in_parallel

_SMALL_CELLS = 2**18  # Tables up to this size share their programs: compiling is their main cost.
_SMALL_WIDTH = 64
_CPU_TILE_CELLS = 2**16  # A tile in float64 stays in the second-level cache.
_ACCELERATOR_TILE_CELLS = 2**25
_UPLOAD_CHUNKS = 32
_COPIED_BYTES = 2**24  # By one thread: fresh memory is slow to get.


@dataclass(frozen=True)
class Staged:
    """One copy of the features, which all models of these rows share."""

    data: Dataset
    layout: Layout
    design: Design
    device: Any
    small: bool
    shards: Shards | None

    @property
    def n_columns(self) -> int:
        """Including those that pad a small table."""
        coding = self.design.coding
        if coding is None:
            return self.design.X.shape[1]
        return len(coding.level) if coding.products is None else coding.products.shape[1]

    def per_row(self, values: AnyArray) -> jax.Array:
        """Values whose last axis is the rows, padded and placed like the features."""
        shape = (*values.shape[:-1], len(self.design.X))
        if self.shards:
            whole, block = np.asarray(values), (*shape[:-1], shape[-1] // self.shards.mesh.size)
            dtype = float if self.small else whole.dtype
            return self.shards.place(
                lambda rows: _pad(whole[..., rows], block, dtype), whole.ndim - 1
            )
        if on_accelerator(values) and not self.small:
            return _pad_on_device(jax.device_put(values, self.device), shape)
        return jax.device_put(
            _pad(values, shape, float if self.small else values.dtype), self.device
        )


def stage(data: Dataset, layout: Layout, device: Any, *, n_models: int = 1) -> Staged:
    """``n_models`` is the number of models, times their outputs, that will share each tile."""
    shards, device = shards_for(device, data.X), resolve_device(device, data.X)
    n_rows, coding = int(shards.sizes.max()) if shards else data.n_rows, layout.coding()
    width = max(layout.n_columns, len(layout.level), 1)
    small = n_rows * width <= _SMALL_CELLS and width <= _SMALL_WIDTH
    # On a mesh, `fold_tiles` tells rows from classes by their number.
    least = max(n_rows, n_models + 1) if shards else n_rows
    if small:
        width = bucket(width, 8)
        capacity = bucket(least, 4096, factor=4)
        coding = _pad_coding(layout, width)
    else:
        capacity = bucket(least, 64)

    is_paged = device.platform == "cpu"  # There, padding takes no memory.
    require_memory(
        (n_rows if is_paged else capacity) * data.X.shape[1] * data.X.dtype.itemsize,
        memory_of(device, shards),
        "A linear model's copy of the features",
        "Use float32, fewer rows or features, or a Mesh of more devices.",
    )

    def upload(X: AnyArray, device: Any) -> jax.Array:
        if small:
            return jax.device_put(_pad(X, (capacity, width), float), device)
        return _upload(X, capacity, device)

    if device.platform != "cpu":
        tile = _ACCELERATOR_TILE_CELLS // bucket(width * n_models, 1)
    else:
        tile = 256 if small else _CPU_TILE_CELLS // bucket(width, 1)
    tile = min(max(tile, 256 if width <= 4096 else 32), capacity)
    if shards:
        X = shards.join([upload(shards.values(data.X, rows), to) for to, rows in shards.own()])
        design = Design(X, np.array(data.n_rows), coding, None, tile, shards.mesh, shards.sizes)
    else:
        rows, coding = jax.device_put((np.int64(n_rows), coding), device)
        design = Design(upload(data.X, device), rows, coding, tile=tile)
    return Staged(data, layout, design, device, small, shards)


def on_accelerator(array: AnyArray) -> bool:
    return isinstance(array, jax.Array) and next(iter(array.devices())).platform != "cpu"


def _pad_coding(layout: Layout, width: int) -> Coding:
    def pad(values: np.ndarray, value: int) -> np.ndarray:
        spare = [(0, 0)] * (values.ndim - 1) + [(0, width - values.shape[-1])]
        return np.pad(values, spare, constant_values=value)

    coding = layout.coding()
    products = None if coding is None or coding.products is None else pad(layout.products, 0)
    return Coding(pad(layout.feature, 0), pad(layout.level, ONE), products)


def _upload(X: AnyArray, capacity: int, device: Any) -> jax.Array:
    shape = capacity, X.shape[1]
    if on_accelerator(X):
        return _pad_on_device(jax.device_put(X, device), shape)
    if device.platform == "cpu" or not X.size:
        return jax.device_put(_pad(X, shape, X.dtype), device)
    return upload_in_chunks(np.asarray(X), capacity, device)


def upload_in_chunks(X: np.ndarray, capacity: int, device: Any) -> jax.Array:
    """Chunks travel faster than one array, and only the last is copied on the host to pad it."""
    size = capacity // _UPLOAD_CHUNKS
    chunks = [X[start : start + size] for start in range(0, len(X), size)]
    chunks[-1] = _pad(chunks[-1], (size, X.shape[1]), X.dtype)
    placed = jax.device_put(chunks, device)
    return _join(placed + placed[-1:] * (_UPLOAD_CHUNKS - len(placed)))


def _pad(values: AnyArray, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    padded, values = shareable_zeros(shape, dtype), np.asarray(values)
    own = padded[tuple(map(slice, values.shape))]
    n_parts = 1 + values.nbytes // _COPIED_BYTES
    parts = zip(np.array_split(own, n_parts), np.array_split(values, n_parts), strict=True)
    list(in_parallel(lambda part: np.copyto(*part, casting="unsafe"), parts))
    return padded


@functools.partial(jax.jit, static_argnames="shape")
def _pad_on_device(values: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jnp.pad(values, [(0, new - old) for new, old in zip(shape, values.shape, strict=True)])


_join = jax.jit(jnp.concatenate)
