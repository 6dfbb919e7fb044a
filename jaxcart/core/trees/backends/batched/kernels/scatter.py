"""Any GPU: pages add into separate copies of their node's histogram, so atomics rarely collide."""

from dataclasses import replace

import jax
import jax.numpy as jnp

from jaxcart.core.trees.backends.batched.kernels.job import Copies, Job
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.schedule import PAGE
from jaxcart.core.trees.growing.spans import Tile, for_each_tile
from jaxcart.core.trees.indexing import DROP, NOWHERE, take

_MAX_ADDITIONS = 2**26  # In one scatter, whose indices may be held in memory.
_PAGES_PER_SLOT = 64  # A tile launches all its threads, however few rows deep nodes have.


def count(job: Job) -> Sums:
    (n_slots, n_classes, n_cells), schedule = job.shape, job.source.schedule
    copies = Copies.share(job, least_rows=8 * PAGE)

    def add_tile(tile: Tile, sums: Sums) -> Sums:
        copy = copies.histogram(tile.slot, tile.page % take(copies.count, tile.slot))
        rows, first_cell, limbs = job.read(tile, copy)
        cells = first_cell[..., None] + job.offsets[:-1] + job.codes(tile, rows)
        cells = jnp.where(tile.valid[..., None], cells, NOWHERE)
        addends = [jnp.int32(1), *(limb[..., None] for limb in limbs)]
        return tuple(a.at[cells].add(b, **DROP) for a, b in zip(sums, addends, strict=True))

    most_pages = max(_MAX_ADDITIONS // PAGE // len(job.widths), 1)
    schedule = replace(schedule, tile=min(schedule.tile, _PAGES_PER_SLOT * n_slots, most_pages))
    empty = job.source.stats.zeros((n_slots + len(copies.owner)) * n_classes * n_cells)
    with jax.named_scope("scatter"):
        sums = for_each_tile(job.spans, schedule, add_tile, empty)
    return tuple(copies.merge(channel.reshape(-1, n_classes, n_cells)) for channel in sums)
