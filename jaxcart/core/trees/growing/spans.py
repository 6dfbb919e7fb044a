"""Each node's rows are one span of a list of row numbers, so work follows the rows still active."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxcart.core.arrays import pytree, static
from jaxcart.core.backend import Backend
from jaxcart.core.native import loop, read, touching, write
from jaxcart.core.trees.criteria.sums import RowStats, Sums
from jaxcart.core.trees.growing.schedule import PAGE, Schedule
from jaxcart.core.trees.indexing import DROP, NOWHERE, count_before, count_up_to, put_each, take

Carried = TypeVar("Carried")
SideOf = Callable[[jax.Array, jax.Array], jax.Array]  # Of rows and their slots.


@pytree
class Spans:
    start: Int32[Array, " slots"]
    size: Int32[Array, " slots"]

    def only(self, wanted: jax.Array) -> "Spans":
        return Spans(self.start, jnp.where(wanted, self.size, 0))


def join(*spans: Spans) -> Spans:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *spans)


def halves(sums: Sums) -> tuple[Sums, Sums]:
    """The sums of two sets of spans that were joined."""
    first, second = zip(*(jnp.split(channel, 2) for channel in sums), strict=True)
    return first, second


@pytree
class Tile:
    """A fixed number of pages, each with up to `PAGE` consecutive entries of one span."""

    page: Int32[Array, "pages 1"]  # Counted from the start of its span.
    slot: Int32[Array, "pages 1"]
    start: Int32[Array, " pages"]
    valid: Bool[Array, "pages entries"]
    bounds: Int32[Array, " slots+1"]  # Slot i has the pages from bounds[i] to bounds[i + 1].
    schedule: Schedule = static()

    def rows(self, listed: jax.Array) -> jax.Array:
        return rows_of_pages(listed, self.start, self.valid, self.schedule.backend)

    def stats(self, stats: RowStats, rows: jax.Array) -> tuple[Any, tuple[Any, ...]]:
        return stats.at(rows, self.schedule.tree_at(self.start)[:, None])

    def unfused(self, compute: Callable[[], jax.Array]) -> jax.Array:
        """On a CPU, XLA stops vectorising what it fuses into the indices of a scatter or gather,
        and a branch is the only boundary that it respects. Every tile has a first entry."""
        if self.schedule.backend is not Backend.CPU_BLOCKS:
            return compute()
        return lax.cond(self.valid[0, 0], compute, lambda: jnp.zeros(self.valid.shape, jnp.int32))

    def totals(self, by_page: jax.Array) -> tuple[jax.Array, jax.Array]:
        """What precedes each page in its slot, and each slot's total, with no atomic additions."""
        if len(by_page) == 1:
            is_own = self.bounds[1:] > self.bounds[:-1]
            return jnp.zeros_like(by_page), jnp.where(is_own[:, None], by_page, 0)
        running = jnp.cumsum(by_page, 0, by_page.dtype)
        running = jnp.concatenate([jnp.zeros_like(running[:1]), running])
        at_bounds = take(running, self.bounds)
        return running[:-1] - take(at_bounds, self.slot[:, 0]), at_bounds[1:] - at_bounds[:-1]


def rows_of_pages(listed: jax.Array, start: jax.Array, valid: Any, backend: Backend) -> jax.Array:
    """The list must have a spare page at its end. Padding gets some row that exists."""
    pages = lax.GatherDimensionNumbers((1,), (), (0,))
    rows = touching(lax.gather)(listed, start[:, None], pages, (PAGE,), mode="promise_in_bounds")
    return jnp.where(valid, rows, 0) if backend.is_gpu else rows  # Its list is not cleared.


def for_each_tile(
    spans: Spans, schedule: Schedule, visit: Callable[[Tile, Carried], Carried], state: Carried
) -> Carried:
    n_pages = schedule.tile
    first_page = count_before(jnp.append((spans.size + PAGE - 1) // PAGE, 0), schedule.backend)

    def step(number: jax.Array, state: Carried) -> Carried:
        page = number * n_pages + lax.iota(jnp.int32, n_pages)
        slot = count_up_to(first_page[1:-1], page, schedule.backend)[:, None]
        page = page[:, None] - take(first_page, slot)
        left = take(spans.size, slot) - page * PAGE
        start = jnp.where(left > 0, take(spans.start, slot) + page * PAGE, 0)[:, 0]
        valid = lax.iota(jnp.int32, PAGE) < left
        bounds = jnp.clip(first_page - number * n_pages, 0, n_pages)
        return visit(Tile(page, slot, start, valid, bounds, schedule), state)

    if n_pages >= schedule.all_entries // PAGE + len(spans.size):  # No spans can need more.
        return step(jnp.int32(0), state)
    return loop((first_page[-1] + n_pages - 1) // n_pages, step, state)


def sum_spans(stats: RowStats, listed: jax.Array, spans: Spans, schedule: Schedule) -> Sums:
    """[slots, classes] for each channel."""
    n_classes = stats.encoding.n_classes

    def add(tile: Tile, sums: Sums) -> Sums:
        (label, limbs), member = tile.stats(stats, tile.rows(listed)), tile.valid[:, None]
        if label is not None:
            member &= label[:, None] == lax.iota(jnp.int32, n_classes)[:, None]
        addends = [jnp.int32(1), *(limb[:, None] for limb in limbs)]
        return tuple(
            total + tile.totals(jnp.where(member, addend, 0).sum(-1, dtype=total.dtype))[1]
            for total, addend in zip(sums, addends, strict=True)
        )

    empty = stats.zeros(len(spans.size), n_classes)
    return schedule.across_devices(for_each_tile(spans, schedule, add, empty))


def label_rows(
    labels: jax.Array, listed: jax.Array, spans: Spans, by_slot: jax.Array, schedule: Schedule
) -> jax.Array:
    """Write each slot's number at its rows, in [trees, rows] `labels`."""

    def label(tile: Tile, flat: jax.Array) -> jax.Array:
        places = schedule.tree_at(tile.start)[:, None] * labels.shape[1] + tile.rows(listed)
        values = jnp.broadcast_to(take(by_slot, tile.slot), places.shape).ravel()
        places = jnp.where(tile.valid, places, NOWHERE).ravel()
        return put_each(flat, places, values, schedule.backend)

    return for_each_tile(spans, schedule, label, labels.ravel()).reshape(labels.shape)


def distribute(
    listed: jax.Array,
    spans: Spans,
    side_of: SideOf,
    cursors: dict[int, tuple[jax.Array, int]],
    schedule: Schedule,
) -> tuple[jax.Array, dict[int, jax.Array]]:
    """Copy the rows of each span to its cursor for their side; return how many went to each.

    A cursor is a position for each slot, and a direction. A side with no cursor is dropped.
    The places written must lie outside `spans`.
    """
    lane = lax.iota(jnp.uint32, PAGE)

    def move(tile: Tile, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        listed, moved = state
        rows = tile.rows(listed)
        sides = jnp.where(tile.valid, side_of(rows, tile.slot), -1)
        flags = sides[:, None] == jnp.array(list(cursors), sides.dtype)[:, None]
        masks = (flags.astype(jnp.uint32) << lane).sum(-1, dtype=jnp.uint32)
        before, counts = tile.totals(lax.population_count(masks).astype(jnp.int32))
        before += take(moved, tile.slot[:, 0])

        def destinations() -> jax.Array:
            places = jnp.full(rows.shape, NOWHERE, jnp.int32)
            for i, (origin, direction) in enumerate(cursors.values()):
                mask = masks[:, i, None]
                rank = lax.population_count(mask & ((jnp.uint32(1) << lane) - 1)).astype(jnp.int32)
                place = take(origin, tile.slot) + direction * (before[:, i, None] + rank)
                places = jnp.where((mask >> lane) & 1, place, places)
            return places

        places = tile.unfused(destinations).ravel()
        return _scatter(listed, places, rows.ravel(), schedule), moved + counts

    nothing = jnp.zeros((len(spans.size), len(cursors)), jnp.int32)
    with jax.named_scope("divide"):
        listed, moved = for_each_tile(spans, schedule, move, (listed, nothing))
    return listed, {side: moved[:, i] for i, side in enumerate(cursors)}


def _scatter(
    listed: jax.Array, places: jax.Array, rows: jax.Array, schedule: Schedule
) -> jax.Array:
    if not schedule.backend.is_scalar:
        return listed.at[places].set(rows, unique_indices=True, **DROP)

    def move(entry: jax.Array, listed: jax.Array) -> jax.Array:  # NOWHERE is in the spare page.
        return write(listed, read(places, entry), read(rows, entry))

    return lax.fori_loop(0, len(rows), move, listed, unroll=8)
