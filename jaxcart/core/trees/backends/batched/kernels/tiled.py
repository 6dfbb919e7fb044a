"""CPU: one tile of rows and one feature at a time, so that what is added to stays in cache."""

import math

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.trees.backends.batched.kernels.job import Job
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.spans import Tile, for_each_tile
from jaxcart.core.trees.indexing import IN_BOUNDS, take


def count(job: Job) -> Sums:
    binned, layout = job.source.binned, job.source.binned.layout

    def add_tile(tile: Tile, sums: Sums) -> Sums:
        rows, first_cell, limbs = job.read(tile, tile.slot)
        addends = tuple(jnp.where(tile.valid, addend, 0) for addend in (jnp.int32(1), *limbs))
        if job.drawn is None:
            # Word by word, the first pass has many cache misses in flight and the others have none.
            used = -(-len(job.widths) // layout.codes_per_word)
            words = take(binned.words, rows, lax.iota(jnp.int32, used)[:, None, None])

        def add_lane(lane: jax.Array, sums: Sums) -> Sums:
            if job.drawn is None:
                codes = layout.unpack(take(words, layout.word_of(lane)), lane)
            else:
                codes = binned.codes(rows, take(job.drawn, tile.slot, lane))
            cells = (first_cell + take(job.offsets, lane) + codes).ravel()
            return jax.tree.map(lambda a, b: a.at[cells].add(b.ravel(), **IN_BOUNDS), sums, addends)

        return lax.fori_loop(jnp.int32(0), jnp.int32(len(job.widths)), add_lane, sums)

    empty = job.source.stats.zeros(math.prod(job.shape))
    sums = for_each_tile(job.spans, job.source.schedule, add_tile, empty)
    return tuple(channel.reshape(job.shape) for channel in sums)
