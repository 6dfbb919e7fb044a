"""The features that each node of a block searches, group by group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.backend import Backend
from jaxcart.core.native import loop, write
from jaxcart.core.trees.binning.codes import Binned
from jaxcart.core.trees.binning.layout import Group, Layout
from jaxcart.core.trees.criteria.criterion import TIE
from jaxcart.core.trees.criteria.sums import Encoding, Stats, Sums, sum_classes
from jaxcart.core.trees.growing.frontier import NO_COLUMN
from jaxcart.core.trees.indexing import mix, select, take, take_each
from jaxcart.core.trees.levels import pack_levels
from jaxcart.core.trees.rules import NO_SIDE, Rules

Pytree = TypeVar("Pytree")


@dataclass(frozen=True)
class Lanes:
    """The features of one group that are searched."""

    binned: Binned
    group: Group
    first_lane: int
    cells: slice
    columns: jax.Array  # [nodes, lanes]
    allowed: jax.Array  # A node may draw fewer of a group's features than it has lanes.

    @property
    def features(self) -> jax.Array:
        return take(self.binned.layout.features, self.columns)

    def first_cell(self, lane: Any) -> Any:
        return self.cells.start + lane * (self.group.bins + self.binned.layout.has_missing)

    def threshold_rules(
        self, cut: jax.Array, above: jax.Array, below: jax.Array, **scores: Any
    ) -> Rules:
        """Rules that cut halfway between the bins `cut` and `above`."""
        levels = jnp.zeros((*cut.shape, self.binned.layout.level_words), jnp.uint32)
        threshold = self.binned.threshold(self.columns, cut, above)
        return self._rules(cut, threshold, below.astype(jnp.int8), levels, **scores)

    def level_rules(self, sides: jax.Array, levels: Any, **scores: Any) -> Rules:
        shape, levels = sides.shape[1:], pack_levels(sides, self.binned.layout.level_words, levels)
        below = jnp.full(shape, NO_SIDE, jnp.int8)
        return self._rules(jnp.zeros(shape, jnp.int32), jnp.zeros(shape), below, levels, **scores)

    def _rules(
        self, *where: jax.Array, score: jax.Array, adjusted: jax.Array, rows: jax.Array
    ) -> Rules:
        cut, threshold, below, levels = where
        score = jnp.where(self.allowed, score, 0)
        return Rules(self.features, cut, threshold, below, levels, score, adjusted, rows)


@dataclass(frozen=True)
class Features:
    """All lanes of a block."""

    groups: Sequence[Lanes]
    drawn: jax.Array | None  # [nodes, draws] columns; None if all are searched.
    last_drawn: jax.Array  # [nodes]: the column to draw on from, if any are left.
    backend: Backend

    def __iter__(self) -> Iterator[Lanes]:
        return iter(self.groups)

    @property
    def count(self) -> int:
        """Of the features that a node searches."""
        return len(self.first_cells) if self.drawn is None else self.drawn.shape[1]

    @property
    def columns(self) -> jax.Array:
        return jnp.concatenate([lanes.columns for lanes in self], 1)

    @property
    def allowed(self) -> jax.Array:
        return jnp.concatenate([lanes.allowed for lanes in self], 1)

    @property
    def first_cells(self) -> np.ndarray:
        cells = [lanes.first_cell(np.arange(lanes.columns.shape[1])) for lanes in self]
        return np.concatenate(cells, dtype=np.int32)

    def drawn_cells(self) -> jax.Array:
        """The first cell of each of the first node's draws."""
        assert self.drawn is not None
        drawn, start = self.drawn[0], 0
        first_cells = jnp.zeros_like(drawn)
        for lanes in self:
            has_all = lanes.columns.shape[1] < len(drawn)
            lane = drawn - start if has_all else lax.iota(jnp.int32, len(drawn))
            first_cells = jnp.where(drawn >= start, lanes.first_cell(lane), first_cells)
            start += lanes.group.size
        return first_cells

    def best(self, by_lane: Pytree, scores: jax.Array) -> Pytree:
        """Each node's entry in its best lane."""
        lane = self._lane(first_best(self._in_order(scores).T)[1])
        return take_each(by_lane, lax.iota(jnp.int32, len(lane)), lane)

    def best_rules(self, rules: Rules, excluded: Any, count: int) -> Rules:
        """Each node's `count` best rules, other than that of its `excluded` feature."""
        scores = self._in_order(jnp.where(rules.feature == excluded[:, None], -1, rules.score))
        lanes = self._lane(_highest(scores, count, self.backend))
        best = take_each(rules, lax.iota(jnp.int32, len(lanes))[:, None], lanes)
        # What a search leaves in a useless rule differs between devices.
        return select(jnp.greater(best.score, 0), best, jax.tree.map(jnp.zeros_like, best))

    def _in_order(self, scores: jax.Array) -> jax.Array:
        """Ties go to the first feature, or to the first lane if they were drawn."""
        return take(scores, slice(None), self._lane(lax.iota(jnp.int32, scores.shape[1])))

    def _lane(self, rank: jax.Array) -> jax.Array:
        return take(self.groups[0].binned.layout.columns, rank) if self.drawn is None else rank


def side_by_side(by_group: Sequence[Pytree]) -> Pytree:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *by_group)


def choose_features(
    binned: Binned, draws: int | None, keys: Any, after: Any, backend: Backend
) -> Features:
    """All features for every node, or its next `draws` after a column."""
    layout, drawn, last_drawn = binned.layout, None, jnp.full(len(keys), NO_COLUMN, jnp.int32)
    if draws:
        drawn, last_drawn = _draw(layout, draws, keys, after, backend)
    groups, start, first_lane, first_cell = [], 0, 0, 0
    for group, n_lanes in zip(layout.groups, layout.lanes(draws), strict=True):
        stop = start + group.size
        cells = slice(first_cell, first_cell + n_lanes * (group.bins + layout.has_missing))
        if drawn is not None and n_lanes == draws:
            columns, allowed = jnp.clip(drawn, start, stop - 1), (start <= drawn) & (drawn < stop)
        else:
            columns = start + lax.broadcasted_iota(jnp.int32, (len(keys), n_lanes), 1)
            allowed = jnp.ones(columns.shape, bool)
            if drawn is not None:
                allowed = (columns[..., None] == drawn[:, None]).any(-1)
        groups.append(Lanes(binned, group, first_lane, cells, columns, allowed))
        start, first_lane, first_cell = stop, first_lane + n_lanes, cells.stop
    return Features(groups, drawn, last_drawn, backend)


def _draw(layout: Layout, count: int, keys: Any, after: Any, backend: Backend) -> tuple[Any, Any]:
    """A node takes the columns in the order of their hashes under its key, the highest first.

    If too few are left, it takes some again.
    """

    def luck_of(features: Any) -> jax.Array:
        return (mix(keys[:, None] + mix(features.astype(np.uint32))) >> 8).astype(jnp.int32) + 1

    after, is_real = after[:, None], layout.features < layout.n_features
    luck, limit = luck_of(layout.features), luck_of(take(layout.features, jnp.maximum(after, 0)))
    is_later = (luck < limit) | ((luck == limit) & (lax.iota(jnp.int32, len(is_real)) > after))
    is_left = is_real & (is_later | (after == NO_COLUMN))
    drawn = _highest(jnp.where(is_real, luck * is_left, -1).astype(jnp.float32), count, backend)
    return drawn, jnp.where(is_left.sum(1, dtype=jnp.int32) > count, drawn[:, -1], NO_COLUMN)


def _highest(values: jax.Array, count: int, backend: Backend) -> jax.Array:
    """The places of each row's highest values, the first of equal ones first. At least `count` of
    them must not be negative."""
    if not backend.is_scalar or not count:
        return lax.top_k(values, count)[1] if count else jnp.zeros((len(values), 0), jnp.int32)
    places = lax.iota(jnp.int32, values.shape[1])

    def pick(rank: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        keys, chosen = state
        place = jnp.where(keys == keys.max(), places, len(places)).min()
        return jnp.where(places == place, -1, keys), write(chosen, rank, place)

    keys = abs(values[0]).view(f"int{8 * values.dtype.itemsize}")  # Integer maxima vectorise.
    keys = jnp.where(values[0] < 0, -1, keys)
    return loop(count, pick, (keys, jnp.zeros(count, jnp.int32)))[1][None]


def decode_bins(encoding: Encoding, sums: Sums) -> Stats:
    """Decode sums whose second axis is the classes."""
    return encoding.decode(tuple(jnp.moveaxis(channel, 1, 0) for channel in sums))


def count_rows(sums: Sums) -> jax.Array:
    """[bins, nodes, lanes]."""
    return sum_classes(jnp.moveaxis(sums[0], 1, 0))


def first_best(scores: Any) -> tuple[jax.Array, jax.Array]:
    """The best score along the first axis, and the first place that ties with it."""
    best = scores.max(0)
    places = lax.broadcasted_iota(jnp.int32, scores.shape, 0)
    return best, jnp.where(scores >= best * (1 - TIE), places, len(scores) - 1).min(0)
