"""Any GPU: pages add into separate copies of their node's table, so that atomics rarely collide."""

from dataclasses import replace

import jax.numpy as jnp
from jax import lax

from jaxcart.core.trees.histogram.job import Copies, Job
from jaxcart.core.trees.indexing import DROP, NOWHERE, take
from jaxcart.core.trees.schedule import PAGE, Schedule
from jaxcart.core.trees.spans import Tile, for_each_tile, zero_sums
from jaxcart.core.trees.target import Sums

_MAX_COPIES = 512
_MAX_ADDITIONS = 2**26  # In one scatter, whose indices may be held in memory.


def histogram(job: Job, schedule: Schedule) -> Sums:
    n_slots, n_classes, n_cells = job.shape
    n_extra = min(n_slots, _MAX_COPIES)
    copies = Copies.share(job.spans, n_extra, least_rows=8 * PAGE)
    lanes = lax.iota(jnp.int32, len(job.widths))

    def add_tile(tile: Tile, tables: Sums) -> Sums:
        rows = tile.rows(job.listed)
        table = copies.table(tile.slot, tile.page % take(copies.count, tile.slot))
        columns = lanes if job.drawn is None else take(job.drawn, tile.slot)
        cells = job.first_cell(table, rows)[..., None] + job.offsets[:-1]
        cells += job.binned.codes(rows[..., None], columns)
        cells = jnp.where(tile.valid[..., None], cells, NOWHERE)
        addends = [jnp.int32(1), *(take(limb, rows)[..., None] for limb in job.target.limbs)]
        return tuple(
            table.at[cells].add(addend, **DROP)
            for table, addend in zip(tables, addends, strict=True)
        )

    n_pages = max(1, min(schedule.tile, _MAX_ADDITIONS // (PAGE * len(lanes))))
    empty = zero_sums(job.target, (n_slots + n_extra) * n_classes * n_cells)
    tables = for_each_tile(job.spans, replace(schedule, tile=n_pages), add_tile, empty)
    tables = tuple(table.reshape(-1, n_classes, n_cells) for table in tables)
    return tuple(copies.merge(table[:n_slots], table[n_slots:]) for table in tables)
