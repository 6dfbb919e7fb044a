"""Dividing the rows of a block of nodes between their children.

The list of rows has two halves. A node's span lies in one, and its children take the same places
in the other: left rows from the front and right rows from the back. Rows that the primary split
cannot route wait at the same places in a third part, and then close the gap.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32

from jaxcart.core.arrays import pytree
from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.growing.schedule import PAGE
from jaxcart.core.trees.growing.spans import SideOf, Spans, distribute
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Reader, Rules, fallback_side, side


@pytree
class Division:
    listed: Int32[Array, " entries"]
    left: Spans
    right: Spans
    unrouted: Spans
    late: tuple[Spans, Spans] | None = None  # The parts of both sides that were unrouted.


def spare_entries(source: Source) -> int:
    """What the list needs beyond the samples."""
    return source.schedule.all_entries * (1 + source.binned.layout.has_missing) + PAGE


@dataclass(frozen=True)
class Divider:
    source: Source

    def by_primary(self, listed: jax.Array, spans: Spans, rules: Rules, missing: Any) -> Division:
        """`missing` has each node's side for missing values. If it is None, they stay unrouted."""

        def side_of(rows: jax.Array, slot: jax.Array) -> jax.Array:
            own = side(rules, (slot,), self._reader(rules, rows))
            return own if missing is None else jnp.where(own == NO_SIDE, take(missing, slot), own)

        half, nothing = self.source.schedule.all_entries, jnp.zeros_like(spans.size)
        start, waiting = (spans.start + half) % (2 * half), spans.start % half + 2 * half
        left, right, unrouted = (Spans(at, nothing) for at in (start, start + spans.size, waiting))
        empty = Division(listed, left, right, unrouted)
        keeps = self.source.binned.layout.has_missing and missing is None
        return self._extend(empty, spans, side_of, keep_unrouted=keeps)

    def by_fallback(self, division: Division, surrogates: Rules, majority: jax.Array) -> Division:
        def side_of(rows: jax.Array, slot: jax.Array) -> jax.Array:
            read = self._reader(surrogates, rows)
            return fallback_side(surrogates, majority, slot, read, rows, None)

        whole = self._extend(division, division.unrouted, side_of, keep_unrouted=False)
        left, right = division.left, division.right
        late = (
            Spans(left.start + left.size, whole.left.size - left.size),
            Spans(whole.right.start, whole.right.size - right.size),
        )
        return replace(whole, late=late)

    def _extend(
        self, division: Division, spans: Spans, side_of: SideOf, *, keep_unrouted: bool
    ) -> Division:
        left, right, unrouted = division.left, division.right, division.unrouted
        cursors = {LEFT: (left.start + left.size, 1), RIGHT: (right.start - 1, -1)}
        if keep_unrouted:
            cursors[NO_SIDE] = unrouted.start, 1
        listed, moved = distribute(division.listed, spans, side_of, cursors, self.source.schedule)
        return Division(
            listed,
            Spans(left.start, left.size + moved[LEFT]),
            Spans(right.start - moved[RIGHT], right.size + moved[RIGHT]),
            Spans(unrouted.start, moved.get(NO_SIDE, unrouted.size)),
        )

    def _reader(self, rules: Rules, rows: jax.Array) -> Reader:
        binned, layout = self.source.binned, self.source.binned.layout

        def read(index: tuple, feature: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            bins = binned.codes(rows, take(layout.columns, feature)) - layout.has_missing
            return bins <= take(rules.cut, *index), bins, bins < 0

        return read
