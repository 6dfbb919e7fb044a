"""One node's histogram on a CPU, swept over only the cells that may hold rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxcart.core.arrays import pytree
from jaxcart.core.native import groups_of, loop, read, read_many, write
from jaxcart.core.trees.criteria.criterion import TIE
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.histograms import Cut, Histograms, Score, subset
from jaxcart.core.trees.growing.lanes import Lanes

_CHUNK = 32  # Cuts that are scored together, in vector registers.
_UNROLLED = 4

# Given a lane: its number of cuts, what each adds to the first part, and the `place` and `above`
# of the cut with some number.
Walk: TypeAlias = Callable[[jax.Array], tuple[Any, Callable[..., Sums], Callable[..., Any]]]


@pytree
class Occupied:
    """The cells that may hold rows. Lane ``i`` has entries `start[i]` to `stop[i]` of them."""

    cells: Int32[Array, " cells"]  # Ascending. If `is_dense` they are all cells, and not counted.
    count: Int32[Array, ""]
    start: Int32[Array, " lanes"]
    stop: Int32[Array, " lanes"]
    is_dense: Bool[Array, ""]


@pytree
class NodeHistogram(Histograms):
    sums: Sums  # Flat [cells + 1, classes].
    total: Sums  # [classes]
    occupied: Occupied

    def of(self, lanes: Lanes) -> Sums:
        n_classes = len(self.total[0])
        own = slice(lanes.cells.start * n_classes, lanes.cells.stop * n_classes)
        parts = (part[own].reshape(1, lanes.columns.shape[1], -1, n_classes) for part in self.sums)
        return tuple(part[:, :, -lanes.group.bins :].transpose(2, 3, 0, 1) for part in parts)

    def best_threshold(self, lanes: Lanes, score: Score) -> Cut:
        def walk(lane: jax.Array) -> Any:
            start, stop, first_bin = self._entries(lanes, lane)

            def is_empty(entry: jax.Array) -> jax.Array:
                return (entry < stop - 1) & ~self._at(self._cell(entry))[0].any()

            def locate(number: jax.Array) -> Any:
                above = lax.while_loop(is_empty, lambda entry: entry + 1, start + number + 1)
                return (self._cell(at) - first_bin for at in (start + number, above))

            return stop - start - 1, lambda i: self._at(self._cell(start + i)), locate

        return self._best(lanes, score, walk, lanes.group.bins)

    def best_in_order(self, lanes: Lanes, score: Score, keys: jax.Array, wanted: Any) -> Cut:
        def walk(lane: jax.Array) -> Any:
            levels, count, first_bin = self._levels(lanes, lane, wanted)
            levels = _sort(levels, count, read(keys[:, 0], lane, 1))
            return (
                count - 1,
                lambda number: self._at(first_bin + read(levels, number)),
                lambda number: [read(levels, number)] * 2,
            )

        return self._best(lanes, score, walk, lanes.group.bins)

    def best_subset(self, lanes: Lanes, score: Score, n_bits: int, wanted: Any) -> Cut:
        def walk(lane: jax.Array) -> Any:
            levels, count, first_bin = self._levels(lanes, lane, wanted)

            def toggle(number: jax.Array) -> Sums:
                bit = lax.population_count(number & ~(number + 1))
                sign = 2 * (subset(number) >> bit & 1) - 1
                return tuple(sign * part for part in self._at(first_bin + read(levels, bit)))

            return (1 << jnp.clip(count - 1, 0, n_bits)) - 1, toggle, lambda number: [number] * 2

        return self._best(lanes, score, walk, 2**n_bits)

    def _cell(self, entry: jax.Array) -> jax.Array:
        return read(self.occupied.cells, entry)

    def _at(self, cell: jax.Array) -> Sums:
        size = len(self.total[0])
        return tuple(read_many(part, cell * size, size) for part in self.sums)

    def _entries(self, lanes: Lanes, lane: jax.Array) -> tuple[jax.Array, ...]:
        """Where a lane's occupied cells start and stop, and the cell of its first bin."""
        occupied, number = self.occupied, lanes.first_lane + lane
        first_bin = lanes.first_cell(lane) + lanes.binned.layout.has_missing
        return read(occupied.start, number), read(occupied.stop, number), first_bin

    def _levels(self, lanes: Lanes, lane: jax.Array, wanted: Any) -> tuple[Any, ...]:
        """A lane's levels that hold rows, their number, and the cell of its first bin."""
        start, stop, first_bin = self._entries(lanes, lane)

        def append(entry: jax.Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
            levels, count = state
            cell = self._cell(start + entry)
            return write(levels, count, cell - first_bin), count + self._at(cell)[0].any()

        is_wanted = read(jnp.broadcast_to(wanted, lanes.columns.shape)[0], lane)
        empty = jnp.zeros(lanes.group.bins, jnp.int32), np.int32(0)
        return *loop((stop - start) * is_wanted, append, empty), first_bin

    def _best(self, lanes: Lanes, score: Score, walk: Walk, most_cuts: int) -> Cut:
        def of_lane(lane: jax.Array, state: tuple[Cut, Sums]) -> tuple[Cut, Sums]:
            total = self.total
            if lanes.binned.layout.has_missing:
                total = tuple(map(lax.sub, total, self._at(lanes.first_cell(lane))))
            count, step, locate = walk(lane)
            firsts = _accumulate(count, step, state[1])
            best, number = _first_best(count, firsts, total, score, read(features, lane))
            place, above = locate(number)
            cut = Cut(best, place, above, tuple(read(part, number) for part in firsts), total)
            return jax.tree.map(lambda field, own: write(field, lane, own), state[0], cut), firsts

        def zeros(size: int) -> Sums:
            return tuple(jnp.zeros((size, *part.shape), part.dtype) for part in self.total)

        n_lanes, features = lanes.columns.shape[1], lanes.features[0]
        places = jnp.zeros(n_lanes, jnp.int32)
        cuts = Cut(jnp.zeros(n_lanes), places, places, zeros(n_lanes), zeros(n_lanes))
        cuts, _ = loop(n_lanes, of_lane, (cuts, zeros(-(-most_cuts // _CHUNK) * _CHUNK)))
        cuts = jax.tree.map(lambda field: jnp.expand_dims(field.T, -2), cuts)
        place, above = (jnp.clip(at, 0, None) * (cuts.score > 0) for at in (cuts.place, cuts.above))
        return replace(cuts, place=place, above=above)


def _accumulate(count: jax.Array, step: Callable[..., Sums], firsts: Sums) -> Sums:
    """Write the running sums of `count` steps, and of a few arbitrary ones after them."""

    def add_steps(group: jax.Array, state: tuple[Sums, Sums]) -> tuple[Sums, Sums]:
        running, firsts = state
        for number in (_UNROLLED * group + k for k in range(_UNROLLED)):
            running = tuple(map(lax.add, running, step(number)))
            firsts = tuple(map(write, firsts, [number] * len(firsts), running))
        return running, firsts

    nothing = tuple(jnp.zeros_like(part[0]) for part in firsts)
    return loop(groups_of(count, _UNROLLED), add_steps, (nothing, firsts))[1]


def _first_best(count: jax.Array, firsts: Sums, total: Sums, score: Score, feature: Any) -> Any:
    """The best score of `count` cuts, and the number of the first that ties with it."""

    def of_chunk(chunk: jax.Array, best: tuple[jax.Array, jax.Array]) -> Any:
        own = tuple(read_many(part, chunk * _CHUNK, _CHUNK) for part in firsts)
        given = jax.tree.map(lambda part: part[..., None, None], (own, total, feature))
        scores = score(*given)[:, 0, 0]
        numbers = chunk * _CHUNK + lax.iota(jnp.int64, _CHUNK)
        is_better = (numbers < count) & (scores * (1 - TIE) > best[0])
        return jnp.where(is_better, scores, best[0]), jnp.where(is_better, numbers, best[1])

    nothing = jnp.zeros(_CHUNK), jnp.zeros(_CHUNK, jnp.int64)
    scores, numbers = loop(groups_of(count, _CHUNK), of_chunk, nothing)
    top = scores.view(jnp.int64).max().view(jnp.float64)  # Integer maxima need no test for NaN.
    return top, jnp.where(scores >= top * (1 - TIE), numbers, count).min().astype(jnp.int32)


def _sort(levels: jax.Array, count: jax.Array, keys: jax.Array) -> jax.Array:
    """The first `count` levels by key, then by level: Shell's sort, with gaps of 3 g + 1."""

    def with_gap(state: Any) -> Any:
        gap, levels = state

        def insert(offset: jax.Array, levels: jax.Array) -> jax.Array:
            level = read(levels, gap + offset)
            key = read(keys, level)

            def moves_up(state: Any) -> jax.Array:
                place, other, _ = state
                other_key = read(keys, other)
                return (place >= gap) & ((other_key > key) | ((other_key == key) & (other > level)))

            def move_up(state: Any) -> Any:
                place, other, levels = state
                levels = write(levels, place, other)
                return place - gap, read(levels, place - 2 * gap), levels

            start = gap + offset, read(levels, offset), levels
            place, _, levels = lax.while_loop(moves_up, move_up, start)
            return write(levels, place, level)

        return gap // 3, loop(count - gap, insert, levels)

    widest = lax.while_loop(lambda gap: 9 * gap < count, lambda gap: 3 * gap + 1, np.int32(1))
    return lax.while_loop(lambda state: state[0] > 0, with_gap, (widest, levels))[1]
