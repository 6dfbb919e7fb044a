"""Training rows on the device, padded to one of a few shapes so that little is compiled."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.core.linear.design import ONE, Coding, Design
from jaxcart.data import Dataset
from jaxcart.runtime.devices import resolve_device
from jaxcart.runtime.memory import memory_of, require_memory
from jaxcart.runtime.runner import Runner
from jaxcart.runtime.shards import Shards, shards_for
from jaxcart.runtime.transfers import padded, shareable_copy
from jaxcart.training.linear.terms import Terms

_SMALL_CELLS = 2**18  # Tables up to this size share their programs: compiling is their main cost.
_SMALL_WIDTH = 64
_CPU_TILE_CELLS = 2**16  # A tile in float64 stays in the second-level cache.
_ACCELERATOR_TILE_CELLS = 2**25


@dataclass(frozen=True)
class Staged:
    """One copy of the features, which all models of these rows share."""

    data: Dataset
    layout: Terms
    design: Design
    run: Runner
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
        shape, dtype = (*values.shape[:-1], len(self.design.X)), float if self.small else None
        if self.shards:
            whole, block = np.asarray(values), (*shape[:-1], shape[-1] // self.shards.mesh.size)
            return self.shards.place(
                lambda rows: shareable_copy(whole[..., rows], block, dtype), whole.ndim - 1
            )
        if values.ndim == 1 and not self.small:
            return padded(values, shape[0], self.run)
        return jax.device_put(shareable_copy(values, shape, dtype), self.run.device)

    def ones(self) -> jax.Array:
        """A weight of 1 for each row, which an accelerator makes itself."""
        if self.small or self.shards or self.run.backend.is_host:
            return self.per_row(np.ones(self.data.n_rows, np.float32))
        return self.run(_ones, self.design)


def _ones(design: Design) -> jax.Array:
    return (jnp.arange(len(design.X)) < design.n_rows).astype(np.float32)


def stage(data: Dataset, layout: Terms, device: Any, *, n_models: int = 1) -> Staged:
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

    run = Runner.on(device)
    is_paged = run.backend.is_host  # There, padding takes no memory.
    require_memory(
        (n_rows if is_paged else capacity) * data.X.shape[1] * data.X.dtype.itemsize,
        memory_of(device, shards),
        "A linear model's copy of the features",
        "Use float32, fewer rows or features, or a Mesh of more devices.",
    )

    def upload(X: AnyArray, device: Any) -> jax.Array:
        if small:
            return jax.device_put(shareable_copy(X, (capacity, width), float), device)
        return padded(X, capacity, replace(run, device=device))

    if not run.backend.is_host:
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
    if small:
        design = replace(design, target=replace(run, effort="small").target)
    return Staged(data, layout, design, run, small, shards)


def _pad_coding(layout: Terms, width: int) -> Coding:
    def pad(values: np.ndarray, value: int) -> np.ndarray:
        spare = [(0, 0)] * (values.ndim - 1) + [(0, width - values.shape[-1])]
        return np.pad(values, spare, constant_values=value)

    coding = layout.coding()
    products = None if coding is None or coding.products is None else pad(layout.products, 0)
    return Coding(pad(layout.feature, 0), pad(layout.level, ONE), products)
