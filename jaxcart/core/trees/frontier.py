"""The queue of nodes that wait to be searched, and the histograms kept for them."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int32, UInt32

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.trees.indexing import (
    NOWHERE,
    count_before,
    put_each,
    select,
    subtract,
    take,
    take_each,
)
from jaxcart.core.trees.spans import Spans
from jaxcart.core.trees.target import Sums

NO_TICKET = -1


@pytree
class Waiting:
    """Nodes, with what their search needs."""

    node: Int32[Array, " nodes"]
    root: Int32[Array, " nodes"]
    depth: Int32[Array, " nodes"]
    key: UInt32[AnyArray, " nodes"]  # A hash of the path from the root, which decides the draws.
    spans: Spans
    sums: Sums  # [nodes, classes]
    budget: Float[Array, " nodes"]  # The most that all splits below could lower the risk by.
    # A node with a ticket for its parent's histogram subtracts that of its sibling from it.
    ticket: Int32[Array, " nodes"]
    sibling: Int32[Array, " nodes"]
    sibling_spans: Spans


@pytree
class Queue:
    """First in, first out, in a ring. So trees grow level by level."""

    ring: Waiting
    head: Int32[Array, ""]
    tail: Int32[Array, ""]

    def push(self, nodes: Waiting, wanted: Bool[Array, " nodes"]) -> "Queue":
        place = jnp.where(wanted, (self.tail + count_before(wanted)) % len(self.ring.node), NOWHERE)
        return Queue(
            put_each(self.ring, place, nodes), self.head, self.tail + wanted.sum(dtype=jnp.int32)
        )

    def pop(self, count: int) -> tuple["Queue", Waiting, Bool[Array, " nodes"]]:
        """The next `count` nodes, and which are real. The others have no rows."""
        place = self.head + lax.iota(jnp.int32, count)
        real, nodes = place < self.tail, take_each(self.ring, place % len(self.ring.node))
        nodes = replace(
            nodes, spans=nodes.spans.only(real), ticket=jnp.where(real, nodes.ticket, NO_TICKET)
        )
        return replace(self, head=jnp.minimum(self.head + count, self.tail)), nodes, real


@pytree
class KeptTables:
    """A ring of parents' histograms. Tickets are redeemed in the order they were issued."""

    ring: Sums
    issued: Int32[Array, ""]
    redeemed: Int32[Array, ""]

    def to_count(self, block: Waiting, real: jax.Array) -> tuple[Spans, jax.Array]:
        """The rows to count in each slot, and the slot whose count each node then uses."""
        slot = lax.iota(jnp.int32, len(block.node))
        subtracts = block.ticket != NO_TICKET
        beside = jnp.clip(slot + block.sibling - block.node, 0, len(slot) - 1)
        is_beside = (take(block.node, beside) == block.sibling) & take(real, beside)
        shares = subtracts & is_beside
        return select(subtracts, block.sibling_spans, block.spans).only(~shares), jnp.where(
            shares, beside, slot
        )

    def redeem(self, block: Waiting, counted: Sums) -> tuple["KeptTables", Sums]:
        parents = take_each(self.ring, jnp.maximum(block.ticket, 0) % len(self.ring[0]))
        tables = select(block.ticket != NO_TICKET, subtract(parents, counted), counted)
        return replace(self, redeemed=jnp.maximum(self.redeemed, block.ticket.max() + 1)), tables

    def keep(self, tables: Sums, wanted: jax.Array) -> tuple["KeptTables", jax.Array]:
        """Keep as many of the `wanted` tables as fit, and return their tickets."""
        size, ticket = len(self.ring[0]), self.issued + count_before(wanted)
        fits = wanted & (ticket - self.redeemed < size)
        ring = put_each(self.ring, jnp.where(fits, ticket % size, NOWHERE), tables)
        kept = KeptTables(ring, self.issued + fits.sum(dtype=jnp.int32), self.redeemed)
        return kept, jnp.where(fits, ticket, NO_TICKET)
