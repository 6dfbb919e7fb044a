"""Counting and searching a block's nodes in chunks, whose histograms exist one at a time."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.arrays import pytree
from jaxcart.core.trees.backends.batched import kernels
from jaxcart.core.trees.backends.batched.chunks import in_chunks
from jaxcart.core.trees.backends.batched.kernels.job import Job
from jaxcart.core.trees.backends.batched.search import DenseHistograms
from jaxcart.core.trees.backends.batched.small import count_small
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.frontier import NO_TICKET, Tickets, Waiting
from jaxcart.core.trees.growing.histograms import Divided, Source, Store
from jaxcart.core.trees.growing.records import Records
from jaxcart.core.trees.growing.schedule import PAGE
from jaxcart.core.trees.growing.spans import join
from jaxcart.core.trees.indexing import (
    NOWHERE,
    put_each,
    select,
    subtract,
    take,
    take_each,
    uncleared,
)


@pytree
class ChunkStore(Store):
    ring: Sums | None  # Parents' histograms, if any are kept.
    tickets: Tickets

    @staticmethod
    def empty(source: Source) -> "ChunkStore":
        size, stats = source.schedule.n_kept, source.stats
        shape = size, stats.encoding.n_classes, int(source.binned.layout.offsets[-1])
        ring = stats.zeros(*shape, make=uncleared(source.schedule.backend)) if size else None
        return ChunkStore(ring, Tickets.none(size))

    def search(
        self, source: Source, listed: Any, block: Waiting, real: Any, choose: Any, found: Any
    ) -> tuple["ChunkStore", Any, jax.Array]:
        schedule, is_large = source.schedule, real
        found = Records.unwritten((found, block.ticket), len(real), schedule.backend)

        def of_small(_: None, nodes: Waiting) -> Any:
            features = source.features(nodes.key, nodes.last_drawn)
            choice, _ = choose(nodes, features, count_small(source, listed, nodes, features))
            return None, (choice, jnp.full_like(nodes.ticket, NO_TICKET))

        def of_large(store: ChunkStore, nodes: Waiting) -> Any:
            return store._search_chunk(source, listed, nodes, choose)

        if size := schedule.small_chunk:
            is_small, is_large = real & (block.rows <= PAGE), real & (block.rows > PAGE)
            with jax.named_scope("small"):
                _, found = in_chunks(of_small, block, is_small, size, None, found)
        with jax.named_scope("search"):
            store, found = in_chunks(of_large, block, is_large, schedule.chunk, self, found)
        return store, *found.rows(real)

    def search_parts(
        self, source: Source, listed: Any, nodes: Divided, wanted: Any, choose: Any, found: Any
    ) -> tuple["ChunkStore", Any]:
        """The histogram of all of a node's rows is the one that was kept, or else its parts'."""
        schedule, backend = source.schedule, source.schedule.backend

        def of_chunk(_: None, nodes: Divided) -> Any:
            spans = *nodes.parts, nodes.larger.only(nodes.ticket == NO_TICKET)
            counted = kernels.count(Job(source, listed, join(*spans)))
            by_part = [jnp.split(channel, len(spans)) for channel in counted]
            whole = tuple(map(sum, by_part))
            if self.ring is not None:
                kept = self._kept(nodes.ticket)[: len(whole)]
                whole = select(nodes.ticket == NO_TICKET, whole, kept)
            parts = list(zip(*by_part, strict=True))[:-1]
            return None, choose(nodes, DenseHistograms(backend, sum(parts, whole)))

        size, found = max(schedule.chunk // 4, 1), Records.unwritten(found, len(wanted), backend)
        with jax.named_scope("surrogates"):
            return self, in_chunks(of_chunk, nodes, wanted, size, None, found)[1].rows(wanted)

    def _search_chunk(self, source: Source, listed: Any, nodes: Waiting, choose: Any) -> Any:
        backend, features = source.schedule.backend, source.features(nodes.key, nodes.last_drawn)
        job = Job(source, listed, nodes.spans, features.columns if source.draws else None)
        if self.ring is None:
            choice, _ = choose(nodes, features, DenseHistograms(backend, kernels.count(job)))
            return self, (choice, nodes.ticket)
        # A larger child counts its sibling's rows, unless the sibling does so in this chunk.
        slots = lax.iota(jnp.int32, len(nodes.node))
        subtracts = (nodes.ticket != NO_TICKET) & nodes.is_larger
        beside = jnp.clip(slots + nodes.sibling - nodes.node, 0, len(slots) - 1)
        shares = subtracts & (take(nodes.node, beside) == nodes.sibling)
        spans = select(subtracts, nodes.sibling_spans, nodes.spans).only(~shares)
        sums = take_each(kernels.count(replace(job, spans=spans)), jnp.where(shares, beside, slots))
        sums = select(subtracts, subtract(self._kept(nodes.ticket), sums), sums)
        choice, is_worth_keeping = choose(nodes, features, DenseHistograms(backend, sums))
        tickets, ticket = self.tickets.redeem(nodes.ticket).issue(is_worth_keeping, backend)
        places = jnp.where(ticket == NO_TICKET, NOWHERE, tickets.place(ticket))
        return ChunkStore(put_each(self.ring, places, sums, backend), tickets), (choice, ticket)

    def _kept(self, tickets: jax.Array) -> Any:
        return take_each(self.ring, self.tickets.place(tickets))
