"""The queue of nodes that wait to be searched, and the tickets for their parents' histograms."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int32, Int64, UInt32

from jaxcart.core.arrays import AnyArray, pytree, static
from jaxcart.core.backend import Backend
from jaxcart.core.native import apart
from jaxcart.core.trees.criteria.sums import Sums, sum_classes
from jaxcart.core.trees.growing.records import Records
from jaxcart.core.trees.growing.schedule import Schedule
from jaxcart.core.trees.growing.spans import Spans
from jaxcart.core.trees.indexing import NOWHERE, count_before

NO_TICKET, NO_COLUMN = 0, -1


@pytree
class Waiting:
    """Nodes, with what their search needs."""

    node: Int32[Array, " nodes"]
    root: Int32[Array, " nodes"]
    depth: Int32[Array, " nodes"]
    key: UInt32[AnyArray, " nodes"]  # A hash of the path from the root, which decides the draws.
    last_drawn: Int32[Array, " nodes"]  # A column, if it has already drawn some in vain.
    spans: Spans
    sums: Sums  # [nodes, classes]
    budget: Float[Array, " nodes"]  # The most that all splits below could lower the risk by.
    # With a ticket for its parent's histogram, the larger child subtracts its sibling's from it.
    ticket: Int32[Array, " nodes"]
    is_larger: Bool[Array, " nodes"]
    sibling: Int32[Array, " nodes"]
    sibling_spans: Spans

    @property
    def rows(self) -> jax.Array:
        """On all devices of a mesh, where a span has only those of one."""
        return sum_classes(self.sums[0].T)

    @staticmethod
    def roots(spans: Spans, sums: Sums, seeds: Any) -> "Waiting":
        number, budget = lax.iota(jnp.int32, len(seeds)), jnp.full(len(seeds), jnp.inf)
        zero = jnp.zeros_like(number)
        no_sibling = zero + NO_TICKET, zero.astype(bool), number, spans
        return Waiting(
            number, number, zero, seeds, zero + NO_COLUMN, spans, sums, budget, *no_sibling
        )


@pytree
class Queue:
    """First in, first out, in a ring. So trees grow level by level, unless a node draws again."""

    ring: Records
    head: Int32[Array, ""]
    tail: Int32[Array, ""]
    load: Int64[Array, ""]  # Of the waiting nodes, see `Schedule.load`.
    schedule: Schedule = static()

    @staticmethod
    def empty(like: Waiting, size: int, schedule: Schedule) -> "Queue":
        ring = Records.unwritten(like, size, schedule.backend)
        return Queue(ring, jnp.int32(0), jnp.int32(0), jnp.int64(0), schedule)

    def push(self, nodes: Waiting, wanted: Bool[Array, " nodes"]) -> "Queue":
        places = self.tail + count_before(wanted, self.ring.backend)
        ring = self.ring.put(jnp.where(wanted, places % len(self.ring), NOWHERE), nodes)
        load = self.load + self.schedule.load(nodes.rows * wanted)
        return replace(self, ring=ring, tail=places[-1] + wanted[-1], load=load)

    def pop(self, count: int) -> tuple["Queue", Waiting, Bool[Array, " nodes"]]:
        """The next `count` nodes, and which are real. The others are zeros."""

        def read() -> tuple[jax.Array, Waiting, jax.Array]:
            places = self.head + lax.iota(jnp.int32, count)
            nodes = self.ring.take(places % len(self.ring)).rows(real := places < self.tail)
            return jnp.minimum(self.head + count, self.tail), nodes, real

        # Apart, so that the ring is read before it is written, and so not copied.
        is_scalar = self.ring.backend.is_scalar
        head, nodes, real = apart(read) if is_scalar else lax.optimization_barrier(read())
        load = self.load - self.schedule.load(nodes.rows)
        return replace(self, head=head, load=load), nodes, real


@pytree
class Tickets:
    """For the places in a ring of parents' histograms. They are redeemed in the order of issue."""

    issued: Int32[Array, ""]
    redeemed: Int32[Array, ""]  # Those before this one; it may still have a second holder.
    size: int = static()

    @staticmethod
    def none(size: int) -> "Tickets":
        return Tickets(jnp.int32(1), jnp.int32(1), size)

    def place(self, ticket: jax.Array) -> jax.Array:
        return ticket % self.size

    def redeem(self, tickets: jax.Array) -> "Tickets":
        return replace(self, redeemed=jnp.maximum(self.redeemed, tickets.max()))

    def issue(self, wanted: jax.Array, backend: Backend) -> tuple["Tickets", jax.Array]:
        """As many as there is room for."""
        ticket = self.issued + count_before(wanted, backend)
        fits = wanted & (ticket - self.redeemed < self.size)
        issued = jnp.minimum(ticket[-1] + wanted[-1], self.redeemed + self.size)
        return replace(self, issued=issued), jnp.where(fits, ticket, NO_TICKET)
