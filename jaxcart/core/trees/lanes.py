"""The features that each node of a block searches, group by group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.native import loop, write
from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.indexing import select, take, take_each
from jaxcart.core.trees.layout import Group
from jaxcart.core.trees.objective import TIE
from jaxcart.core.trees.rules import NO_SIDE, Rules, pack_levels
from jaxcart.core.trees.schedule import Schedule
from jaxcart.core.trees.target import Encoding, Stats, Sums, sum_classes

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

    def first_cell(self, lane: Any) -> Any:
        return self.cells.start + lane * (self.group.bins + self.binned.layout.has_missing)

    def threshold_rules(
        self, cut: jax.Array, above: jax.Array, below: jax.Array, **scores: Any
    ) -> Rules:
        """Rules that cut halfway between the bins `cut` and `above`."""
        levels = jnp.zeros((*cut.shape, self.binned.layout.level_words), jnp.uint32)
        threshold = self.binned.threshold(self.columns, cut, above)
        return self._rules(cut, threshold, below.astype(jnp.int8), levels, **scores)

    def level_rules(self, sides: jax.Array, **scores: Any) -> Rules:
        shape, levels = sides.shape[1:], pack_levels(sides, self.binned.layout.level_words)
        below = jnp.full(shape, NO_SIDE, jnp.int8)
        return self._rules(jnp.zeros(shape, jnp.int32), jnp.zeros(shape), below, levels, **scores)

    def _rules(
        self, *where: jax.Array, score: jax.Array, adjusted: jax.Array, rows: jax.Array
    ) -> Rules:
        cut, threshold, below, levels = where
        feature = take(self.binned.layout.features, self.columns)
        score = jnp.where(self.allowed, score, 0)
        return Rules(feature, cut, threshold, below, levels, score, adjusted, rows)


@dataclass(frozen=True)
class Features:
    """All lanes of a block."""

    groups: Sequence[Lanes]
    drawn: jax.Array | None  # [nodes, draws] columns; None if all are searched.

    def __iter__(self) -> Iterator[Lanes]:
        return iter(self.groups)

    @property
    def draws(self) -> int | None:
        return None if self.drawn is None else self.drawn.shape[1]

    @property
    def count(self) -> int:
        """Of the features that a node searches."""
        return self.draws or len(self.first_cells)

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
            start += len(lanes.group.features)
        return first_cells

    def join(self, by_group: Sequence[Pytree]) -> Pytree:
        """[nodes, lanes] results side by side; in the features' order, by which ties are broken."""
        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *by_group)
        columns = self.groups[0].binned.layout.columns
        if self.draws or np.array_equal(columns, np.arange(len(columns))):
            return joined
        return take_each(joined, slice(None), columns)


def choose_features(binned: Binned, draws: int | None, keys: Any, schedule: Schedule) -> Features:
    """All features for every node, or the `draws` that hash highest under each node's key."""
    layout, drawn = binned.layout, None
    if draws:
        luck = mix(keys[:, None] + mix(layout.features.astype(np.uint32)))
        drawn = _highest((luck >> 8).astype(jnp.float32), draws, schedule)
    groups, start, first_lane, first_cell = [], 0, 0, 0
    for group, n_lanes in zip(layout.groups, layout.lanes(draws), strict=True):
        stop = start + len(group.features)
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
    return Features(groups, drawn)


def _highest(values: jax.Array, count: int, schedule: Schedule) -> jax.Array:
    """The places of each row's highest values, the first of equal ones first. At least `count` of
    them must not be negative."""
    if not schedule.is_serial or not count:
        return lax.top_k(values, count)[1] if count else jnp.zeros((len(values), 0), jnp.int32)
    places = lax.iota(jnp.int32, values.shape[1])

    def pick(rank: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        keys, chosen = state
        place = jnp.where(keys == keys.max(), places, len(places)).min()
        return jnp.where(places == place, -1, keys), write(chosen, rank, place)

    keys = abs(values[0]).view(f"int{8 * values.dtype.itemsize}")  # Integer maxima vectorise.
    keys = jnp.where(values[0] < 0, -1, keys)
    return loop(count, pick, (keys, jnp.zeros(count, jnp.int32)))[1][None]


def mix(bits: Any) -> Any:
    """A 32-bit hash."""
    for odd in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * np.uint32(odd)
    return bits ^ (bits >> 16)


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


def best_rules(rules: Rules, excluded: jax.Array, count: int, schedule: Schedule) -> Rules:
    """Each node's `count` best rules, other than that of its `excluded` lane."""
    lanes = lax.broadcasted_iota(jnp.int32, rules.score.shape, 1)
    chosen = _highest(jnp.where(lanes == excluded[:, None], -1, rules.score), count, schedule)
    best = take_each(rules, lax.iota(jnp.int32, len(chosen))[:, None], chosen)
    # What a search leaves in a useless rule differs between devices.
    return select(jnp.greater(best.score, 0), best, jax.tree.map(jnp.zeros_like, best))
