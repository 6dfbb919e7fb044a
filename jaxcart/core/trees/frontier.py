"""The queue of nodes that wait to be searched, and the tickets for their parents' histograms."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int32, UInt32

from jaxcart.core.arrays import AnyArray, pytree, static
from jaxcart.core.trees.indexing import (
    NOWHERE,
    count_before,
    put_each,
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
    # With a ticket for its parent's histogram, the larger child subtracts its sibling's from it.
    ticket: Int32[Array, " nodes"]
    is_larger: Bool[Array, " nodes"]
    sibling: Int32[Array, " nodes"]
    sibling_spans: Spans

    @staticmethod
    def roots(spans: Spans, sums: Sums, seeds: AnyArray) -> "Waiting":
        number = lax.iota(jnp.int32, len(seeds))
        return Waiting(
            node=number,
            root=number,
            depth=jnp.zeros_like(number),
            key=seeds,
            spans=spans,
            sums=sums,
            budget=jnp.full(len(seeds), jnp.inf),
            ticket=jnp.full_like(number, NO_TICKET),
            is_larger=jnp.zeros(len(seeds), bool),
            sibling=number,
            sibling_spans=spans,
        )


@pytree
class Queue:
    """First in, first out, in a ring. So trees grow level by level."""

    ring: Waiting
    head: Int32[Array, ""]
    tail: Int32[Array, ""]
    serial: bool = static()

    @staticmethod
    def empty(like: Waiting, size: int, *, serial: bool) -> "Queue":
        ring = jax.tree.map(lambda a: jnp.zeros((size, *a.shape[1:]), a.dtype), like)
        return Queue(ring, jnp.int32(0), jnp.int32(0), serial)

    def push(self, nodes: Waiting, wanted: Bool[Array, " nodes"]) -> "Queue":
        place = jnp.where(wanted, (self.tail + count_before(wanted)) % len(self.ring.node), NOWHERE)
        ring = put_each(self.ring, place, nodes, serial=self.serial)
        return replace(self, ring=ring, tail=self.tail + wanted.sum(dtype=jnp.int32))

    def pop(self, count: int) -> tuple["Queue", Waiting, Bool[Array, " nodes"]]:
        """The next `count` nodes, and which are real. The others have no rows."""
        place = self.head + lax.iota(jnp.int32, count)
        real, nodes = place < self.tail, take_each(self.ring, place % len(self.ring.node))
        nodes = replace(
            nodes, spans=nodes.spans.only(real), ticket=jnp.where(real, nodes.ticket, NO_TICKET)
        )
        return replace(self, head=jnp.minimum(self.head + count, self.tail)), nodes, real


@pytree
class Tickets:
    """For the places in a ring of parents' histograms. They are redeemed in the order of issue."""

    issued: Int32[Array, ""]
    redeemed: Int32[Array, ""]  # Those before this one; it may still have a second holder.
    size: int = static()

    @staticmethod
    def none(size: int) -> "Tickets":
        return Tickets(jnp.int32(0), jnp.int32(0), size)

    def place(self, ticket: jax.Array) -> jax.Array:
        return jnp.maximum(ticket, 0) % self.size

    def redeem(self, tickets: jax.Array) -> "Tickets":
        return replace(self, redeemed=jnp.maximum(self.redeemed, tickets.max()))

    def issue(self, wanted: jax.Array) -> tuple["Tickets", jax.Array]:
        """As many as there is room for."""
        ticket = self.issued + count_before(wanted)
        fits = wanted & (ticket - self.redeemed < self.size)
        issued = self.issued + fits.sum(dtype=jnp.int32)
        return replace(self, issued=issued), jnp.where(fits, ticket, NO_TICKET)
