"""Dense histograms of a whole block of nodes, in which every cut is scored at once."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import pytree, static
from jaxcart.core.trees.frontier import NO_TICKET, Tickets, Waiting
from jaxcart.core.trees.histogram import histogram
from jaxcart.core.trees.indexing import (
    IN_BOUNDS,
    NOWHERE,
    put_each,
    select,
    subtract,
    take,
    take_each,
)
from jaxcart.core.trees.lanes import Features, Lanes, count_rows, first_best
from jaxcart.core.trees.schedule import Schedule
from jaxcart.core.trees.spans import Spans, join, zero_sums
from jaxcart.core.trees.tables.cuts import Cut, Score, Source, subset
from jaxcart.core.trees.target import Sums

_MAX_COMPARED_LEVELS = 256  # Up to here, comparing all pairs is faster than sorting.


@pytree
class BlockTables:
    sums: Sums  # [nodes, classes, cells]
    schedule: Schedule = static()

    def of(self, lanes: Lanes) -> Sums:
        """[bins, classes, nodes, lanes], less the missing values."""
        shape = *self.sums[0].shape[:2], lanes.columns.shape[1], -1
        parts = (table[..., lanes.cells].reshape(shape) for table in self.sums)
        return tuple(part[..., -lanes.group.bins :].transpose(3, 1, 0, 2) for part in parts)

    def best_threshold(self, lanes: Lanes, score: Score) -> Cut:
        return _best_prefix(self.schedule.prefix_sum(self.of(lanes)), score)

    def best_in_order(self, lanes: Lanes, score: Score, keys: jax.Array, wanted: Any) -> Cut:
        """Cut the levels in the order of their keys. Only the `wanted` lanes need a result."""
        ranks = _ranks(keys)
        _, nodes, places = jnp.indices(ranks.shape, jnp.int32, sparse=True)
        levels = lax.broadcasted_iota(jnp.int32, ranks.shape, 0)
        order = jnp.zeros_like(ranks).at[ranks, nodes, places].set(levels, **IN_BOUNDS)
        in_order = tuple(_along(part, order[:, None]) for part in self.of(lanes))
        cut = _best_prefix(self.schedule.prefix_sum(in_order), score)
        return replace(cut, place=_along(order, cut.place[None])[0])

    def best_subset(self, lanes: Lanes, score: Score, n_bits: int, wanted: Any) -> Cut:
        """Where a node has fewer levels than there are bits, the later subsets repeat earlier
        divisions, and so lose the tie."""
        sums = self.of(lanes)
        occupied = count_rows(sums) > 0
        subsets = subset(np.arange(2**n_bits - 1, dtype=np.int32))
        bit = jnp.where(occupied, jnp.cumsum(occupied, 0, jnp.int32) - 1, n_bits)
        has_bit = (bit == lax.iota(jnp.int32, n_bits)[:, None, None, None])[:, :, None]

        def sum_subsets(channel: jax.Array) -> Any:
            by_bit = jnp.where(has_bit, channel, 0).sum(1, dtype=channel.dtype)
            members = ((subsets >> k & 1)[:, None, None, None] for k in range(n_bits))
            return sum(member * by_bit[k] for k, member in enumerate(members))

        total = tuple(channel.sum(0, dtype=channel.dtype) for channel in sums)
        return _best_of(tuple(map(sum_subsets, sums)), total, score)


@pytree
class BlockStore:
    """What lasts from one block to the next: a ring of parents' histograms, if any are kept."""

    ring: Sums | None
    tickets: Tickets

    @staticmethod
    def empty(source: Source, n_parts: int) -> "BlockStore":
        """Only a `NodeStore` sets room aside for the parts that `count_parts` counts."""
        size, n_cells = source.schedule.kept_tables, int(source.binned.layout.offsets[-1])
        shape = size, source.target.encoding.n_classes, n_cells
        return BlockStore(zero_sums(source.target, *shape) if size else None, Tickets.none(size))

    def count(
        self, source: Source, listed: jax.Array, block: Waiting, real: jax.Array, features: Features
    ) -> tuple["BlockStore", BlockTables]:
        def count(spans: Spans) -> Sums:
            inputs = source.binned, source.target, listed, spans, source.schedule
            return histogram(*inputs, features.columns if features.draws else None, features.draws)

        if self.ring is None:
            return self, BlockTables(count(block.spans), source.schedule)
        # A larger child counts its sibling's rows, unless the sibling does so in this block.
        slot = lax.iota(jnp.int32, len(block.node))
        subtracts = (block.ticket != NO_TICKET) & block.is_larger
        beside = jnp.clip(slot + block.sibling - block.node, 0, len(slot) - 1)
        shares = subtracts & (take(block.node, beside) == block.sibling) & take(real, beside)
        spans = select(subtracts, block.sibling_spans, block.spans).only(~shares)
        counted = take_each(count(spans), jnp.where(shares, beside, slot))
        parents = take_each(self.ring, self.tickets.place(block.ticket))
        tables = BlockTables(
            select(subtracts, subtract(parents, counted), counted), source.schedule
        )
        return replace(self, tickets=self.tickets.redeem(block.ticket)), tables

    def keep(self, tables: Any, wanted: jax.Array) -> tuple["BlockStore", jax.Array]:
        """Keep as many of the `wanted` tables as fit, and return their tickets."""
        tickets, ticket = self.tickets.issue(wanted)
        places = jnp.where(ticket == NO_TICKET, NOWHERE, tickets.place(ticket))
        return BlockStore(put_each(self.ring, places, tables.sums), tickets), ticket

    def count_parts(
        self, source: Source, listed: jax.Array, whole: Any, parts: list[tuple[Spans, Sums]]
    ) -> tuple["BlockStore", BlockTables]:
        """The first channels of `whole`, then those of some parts of its nodes' rows."""
        spans = join(*(spans for spans, _ in parts))
        counted = histogram(source.binned, source.target, listed, spans, source.schedule)
        by_part = zip(*(jnp.split(channel, len(parts)) for channel in counted), strict=True)
        return self, BlockTables(sum(by_part, whole.sums[: len(counted)]), source.schedule)


def _best_prefix(running: Sums, score: Score) -> Cut:
    cut = _best_of(running, tuple(channel[-1] for channel in running), score)
    rows = count_rows(running)
    above = (rows <= _along(rows, cut.place[None])).sum(0, dtype=jnp.int32)
    return replace(cut, above=jnp.minimum(above, len(rows) - 1))


def _best_of(firsts: Sums, total: Sums, score: Score) -> Cut:
    best, place = first_best(score(firsts, total))
    first = tuple(_along(channel, place[None, None])[0] for channel in firsts)
    return Cut(best, place, place, first, total)


def _along(values: jax.Array, places: jax.Array) -> jax.Array:
    return jnp.take_along_axis(values, places, 0, mode="promise_in_bounds")


def _ranks(keys: jax.Array) -> jax.Array:
    """Each key's place in a stable sort along the first axis."""
    if len(keys) > _MAX_COMPARED_LEVELS:
        return jnp.argsort(jnp.argsort(keys, 0), 0).astype(jnp.int32)
    places = lax.broadcasted_iota(jnp.int32, keys.shape, 0)

    def count(place: jax.Array, ranks: jax.Array) -> jax.Array:
        key = take(keys, place)
        return ranks + ((key < keys) | ((key == keys) & (place < places)))

    return lax.fori_loop(0, len(keys), count, jnp.zeros_like(places))
