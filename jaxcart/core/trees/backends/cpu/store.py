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
from jaxcart.core.trees.backends.cpu.counting import Counter
from jaxcart.core.trees.backends.cpu.search import NodeHistogram, Occupied
from jaxcart.core.trees.binning.edges import count_bins
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.frontier import NO_TICKET, Tickets, Waiting
from jaxcart.core.trees.growing.histograms import Divided, Source, Store
from jaxcart.core.trees.growing.lanes import Features
from jaxcart.core.trees.indexing import select, take


@pytree
class NodeStore(Store):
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
        stats, widths = source.stats, source.binned.layout.lane_widths(source.draws)
        n_cells, n_kept = int(widths.sum()), source.schedule.n_kept
        size = (n_cells + 1) * stats.encoding.n_classes
        lanes, no = jnp.zeros(len(widths), jnp.int32), jnp.array(False)
        return NodeStore(
            jnp.int32(-2),
            stats.zeros(size),
            Occupied(jnp.zeros(n_cells + 64, jnp.int32), jnp.int32(0), lanes, lanes, no),
            stats.first(1).zeros(size) * n_parts,
            no,
            count_bins(source.binned.lowest, source.binned.layout),
            stats.zeros(n_kept, size) if n_kept else None,
            Tickets.none(n_kept),
        )

    def search(
        self, source: Source, listed: Any, block: Waiting, real: Any, choose: Any, found: Any
    ) -> tuple["NodeStore", Any, jax.Array]:
        features = source.features(block.key, block.last_drawn)
        node = jax.tree.map(lambda field: field[0], block)
        store = self._count(source, listed, node, features)
        histogram = NodeHistogram(store.sums, node.sums[: len(store.sums)], store.occupied)
        found, is_worth_keeping = choose(block, features, histogram)
        if self.ring is None:
            return store, found, block.ticket
        tickets, ticket = store.tickets.issue(is_worth_keeping, source.schedule.backend)

        def keep(_: jax.Array, ring: Any) -> Sums:
            return tuple(map(write, ring, [tickets.place(ticket[0])] * len(ring), store.sums))

        ring = loop(ticket[0] != NO_TICKET, keep, self.ring)
        return replace(store, ring=ring, tickets=tickets), found, ticket

    def search_parts(
        self, source: Source, listed: Any, nodes: Divided, wanted: Any, choose: Any, found: Any
    ) -> tuple["NodeStore", Any]:
        def search(_: jax.Array, state: tuple[NodeStore, Any]) -> tuple[NodeStore, Any]:
            store, n_channels = state[0], 1 + len(source.stats.limbs)
            parts: Sums = ()
            for spans in nodes.parts:
                span = spans.start[0], spans.size[0]
                counter = Counter(source.binned, source.stats, nodes.root[0], listed, *span)
                parts += counter.every_column((store.parts[len(parts) :][:n_channels], None))[0]
            totals = tuple(channel[0] for channel in nodes.sums)
            histogram = NodeHistogram(self.sums[:n_channels] + parts, totals, self.occupied)
            return replace(store, parts=parts, has_parts=jnp.array(True)), choose(nodes, histogram)

        return loop(wanted[0], search, (self, found))

    def _count(self, source: Source, listed: Any, node: Waiting, features: Features) -> "NodeStore":
        """Siblings come one after the other, and each is their parent less the other."""
        has_parent = node.ticket != NO_TICKET
        follows = has_parent & (node.sibling == self.node)
        subtracts = follows | (has_parent & node.is_larger)
        span = select(subtracts, node.sibling_spans, node.spans).only(~follows)

        sums, parts, zero = self._cleared(source.stats.encoding.n_classes, keep_sums=follows)
        n_bins = take(self.bins_used, features.columns[0]) * features.allowed[0]
        is_dense = has_parent | (span.size >= n_bins.sum() // (2 * features.count))
        rows = listed, span.start, span.size
        counter = Counter(source.binned, source.stats, node.root, *rows, ~is_dense)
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
        kept = self.bins_used, ring, self.tickets.redeem(node.ticket)
        return NodeStore(node.node, sums, occupied, parts, jnp.array(False), *kept)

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
    empty: Any, marks: jax.Array, first_bins: Any, n_bins: jax.Array, is_dense: jax.Array
) -> Occupied:
    def note_word(number: jax.Array, state: Any) -> Any:
        """Without a branch: in a histogram of many bins, most words are empty."""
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
