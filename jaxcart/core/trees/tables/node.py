"""A CPU's one histogram, which serves node after node.

A small node marks the cells that its rows touch. Only those are searched, and cleared afterwards,
so it costs its rows rather than its bins.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxcart.core.arrays import pytree
from jaxcart.core.native import loop, read, write
from jaxcart.core.trees.binning import count_bins
from jaxcart.core.trees.frontier import NO_TICKET, Tickets, Waiting
from jaxcart.core.trees.indexing import select, take
from jaxcart.core.trees.lanes import Features
from jaxcart.core.trees.spans import Spans, zero_sums
from jaxcart.core.trees.tables.counting import Counter
from jaxcart.core.trees.tables.cuts import Source
from jaxcart.core.trees.tables.sweep import NodeTable, Occupied
from jaxcart.core.trees.target import Sums


@pytree
class NodeStore:
    """Has the methods of `BlockStore`, for a block of one."""

    node: Int32[Array, ""]  # Whose rows are in `sums`.
    sums: Sums  # Flat [cells + 1, classes].
    occupied: Occupied
    parts: Sums  # Likewise, one after another; of no other cells than are occupied.
    has_parts: Bool[Array, ""]
    bins_used: Int32[Array, " columns"]
    ring: Sums | None
    tickets: Tickets

    @staticmethod
    def empty(source: Source, n_parts: int) -> "NodeStore":
        target, widths = source.target, source.binned.layout.lane_widths(source.draws)
        size, n_kept = (sum(widths) + 1) * target.encoding.n_classes, source.schedule.kept_tables
        lanes, no = jnp.zeros(len(widths), jnp.int32), jnp.array(False)
        return NodeStore(
            jnp.int32(-2),
            zero_sums(target, size),
            Occupied(jnp.zeros(sum(widths) + 64, jnp.int32), jnp.int32(0), lanes, lanes, no),
            zero_sums(target.first(1), size) * n_parts,
            no,
            count_bins(source.binned.lowest, source.binned.layout),
            zero_sums(target, n_kept, size) if n_kept else None,
            Tickets.none(n_kept),
        )

    def count(
        self, source: Source, listed: jax.Array, block: Waiting, real: jax.Array, features: Features
    ) -> tuple["NodeStore", NodeTable]:
        """Siblings come one after the other, and each is their parent less the other."""
        node: Waiting = jax.tree.map(lambda field: field[0], block)
        has_parent = node.ticket != NO_TICKET
        follows = has_parent & (node.sibling == self.node)
        subtracts = follows | (has_parent & node.is_larger)
        span = select(subtracts, node.sibling_spans, node.spans).only(~follows)

        sums, parts, zero = self._cleared(source.target.encoding.n_classes, keep_sums=follows)
        n_bins = take(self.bins_used, features.columns[0]) * features.allowed[0]
        is_dense = has_parent | (span.size >= n_bins.sum() // (2 * features.count))
        counter = Counter(source.binned, source.target, listed, span.start, span.size, ~is_dense)
        counts = sums, jnp.zeros(len(self.occupied.cells) // 64, jnp.uint64)
        if features.drawn is None:
            sums, marks = counter.every_column(counts)
        else:
            sums, marks = counter.some_columns(counts, features.drawn[0], features.drawn_cells())
        if (ring := self.ring) is not None:
            place = self.tickets.place(node.ticket)

            def complement(_: jax.Array, sums: Sums) -> Sums:
                return tuple(read(kept, place) - own for kept, own in zip(ring, sums, strict=True))

            sums = loop(subtracts, complement, sums)

        first_bins = features.first_cells + source.binned.layout.has_missing
        # The old list must have been read before the new one is written, or XLA copies it.
        occupied = _list_cells((self.occupied.cells, zero), marks, first_bins, n_bins, is_dense)
        tickets = self.tickets.redeem(block.ticket)
        store = NodeStore(
            node.node, sums, occupied, parts, jnp.array(False), self.bins_used, ring, tickets
        )
        return store, NodeTable(sums, node.sums[: len(sums)], occupied)

    def keep(self, tables: Any, wanted: jax.Array) -> tuple["NodeStore", jax.Array]:
        tickets, ticket = self.tickets.issue(wanted)

        def copy(_: jax.Array, ring: Any) -> Sums:
            return tuple(map(write, ring, [tickets.place(ticket[0])] * len(ring), tables.sums))

        ring = loop(ticket[0] != NO_TICKET, copy, self.ring)
        return replace(self, ring=ring, tickets=tickets), ticket

    def count_parts(
        self, source: Source, listed: jax.Array, whole: Any, parts: list[tuple[Spans, Sums]]
    ) -> tuple["NodeStore", NodeTable]:
        n_channels = 1 + len(source.target.limbs)
        sums: Sums = ()
        totals = whole.total[:n_channels]
        for spans, total in parts:
            own = self.parts[len(sums) :][:n_channels]
            counter = Counter(source.binned, source.target, listed, spans.start[0], spans.size[0])
            sums += counter.every_column((own, None))[0]
            totals += tuple(channel[0] for channel in total[:n_channels])
        table = NodeTable(whole.sums[:n_channels] + sums, totals, whole.occupied)
        return replace(self, parts=sums, has_parts=jnp.array(True)), table

    def _cleared(self, n_classes: int, *, keep_sums: jax.Array) -> tuple[Sums, Sums, jax.Array]:
        """The sums and the parts, and a 0 that waits for this. Only dense sums can be kept."""

        def clear_cell(entry: jax.Array, state: Any) -> Any:
            start, zeros = read(occupied.cells, entry) * n_classes, jnp.zeros(n_classes)
            return (
                tuple(write(channel, start, zeros) for channel in state[0]),
                tuple(write(channel, start * self.has_parts, zeros) for channel in state[1]),
                start,
            )

        def clear_all(sums: Sums, is_wanted: jax.Array) -> Sums:
            return loop(
                occupied.is_dense & is_wanted, lambda _, s: jax.tree.map(jnp.zeros_like, s), sums
            )

        occupied = self.occupied
        sums, parts, last = loop(occupied.count, clear_cell, (self.sums, self.parts, np.int32(0)))
        return clear_all(sums, ~keep_sums), clear_all(parts, self.has_parts), jnp.minimum(last, 0)


def _list_cells(
    empty: tuple[jax.Array, jax.Array],
    marks: jax.Array,
    first_bins: Any,
    n_bins: jax.Array,
    is_dense: jax.Array,
) -> Occupied:
    def note_word(number: jax.Array, state: Any) -> Any:
        """Without a branch: in a table of many bins, most words are empty."""
        count, before, n_used, used = state
        n_bits = lax.population_count(read(marks, number)).astype(jnp.int32)
        before, used = write(before, number, count), write(used, n_used, number)
        return count + n_bits, before, n_used + (n_bits > 0), used

    def list_word(entry: jax.Array, state: Any) -> Any:
        def of_bit(state: Any) -> Any:
            word, cells, count = state
            rest = word & (word - 1)
            bit = lax.population_count((word ^ rest) - 1).astype(jnp.int32)
            return rest, write(cells, count, 64 * number + bit), count + 1

        number = read(used, entry)
        return lax.while_loop(lambda s: s[0] != 0, of_bit, (read(marks, number), *state))[1:]

    nothing = np.int32(0), jnp.zeros(len(marks), jnp.int32)
    _, before, n_used, used = loop(len(marks) * ~is_dense, note_word, nothing * 2)
    cells, count = loop(n_used, list_word, empty)
    cells = loop(is_dense, lambda _, cells: lax.iota(jnp.int32, len(cells)), cells)

    def entry(cell: jax.Array) -> jax.Array:
        lower = take(marks, cell >> 6) & ((jnp.uint64(1) << (cell & 63).astype(jnp.uint64)) - 1)
        marked = take(before, cell >> 6) + lax.population_count(lower).astype(jnp.int32)
        return jnp.where(is_dense, cell, marked)

    return Occupied(
        cells, count, entry(jnp.asarray(first_bins)), entry(first_bins + n_bins), is_dense
    )
