"""CPU: one tile of rows and one feature at a time, so that what is added to stays in cache."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.trees.histogram.job import Job
from jaxcart.core.trees.indexing import IN_BOUNDS, take
from jaxcart.core.trees.schedule import Schedule
from jaxcart.core.trees.spans import Tile, for_each_tile, zero_sums
from jaxcart.core.trees.target import Sums


def histogram(job: Job, schedule: Schedule) -> Sums:
    layout = job.binned.layout

    def add_tile(tile: Tile, tables: Sums) -> Sums:
        rows = tile.rows(job.listed)
        first_cell = job.first_cell(tile.slot, rows)
        addends = [tile.valid.astype(jnp.int32)]
        addends += [jnp.where(tile.valid, take(limb, rows), 0) for limb in job.target.limbs]
        if job.drawn is None:
            # Word by word, the first pass has many cache misses in flight and the others have none.
            used = -(-len(job.widths) // layout.codes_per_word)
            words = take(job.binned.words, rows, lax.iota(jnp.int32, used)[:, None, None])

        def add_lane(lane: jax.Array, tables: Sums) -> Sums:
            if job.drawn is None:
                codes = layout.unpack(take(words, layout.word_of(lane)), lane)
            else:
                codes = job.binned.codes(rows, take(job.drawn, tile.slot, lane))
            cells = (first_cell + take(job.offsets, lane) + codes).ravel()
            return tuple(
                table.at[cells].add(addend.ravel(), **IN_BOUNDS)
                for table, addend in zip(tables, addends, strict=True)
            )

        return lax.fori_loop(jnp.int32(0), jnp.int32(len(job.widths)), add_lane, tables)

    empty = zero_sums(job.target, math.prod(job.shape))
    tables = for_each_tile(job.spans, schedule, add_tile, empty)
    return tuple(table.reshape(job.shape) for table in tables)
