"""The features that each node of a block searches, and their histograms, group by group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.indexing import take, take_each
from jaxcart.core.trees.layout import Group
from jaxcart.core.trees.objective import TIE
from jaxcart.core.trees.rules import NO_SIDE, Rules, pack_levels
from jaxcart.core.trees.target import Encoding, Stats, Sums, sum_classes

Pytree = TypeVar("Pytree")


@dataclass(frozen=True)
class Lanes:
    """The features of one group that are searched. Its sums are [bins, classes, nodes, lanes]."""

    binned: Binned
    group: Group
    cells: slice
    columns: jax.Array  # [nodes, lanes]
    allowed: jax.Array  # A node may draw fewer of a group's features than it has lanes.

    def sums(self, tables: Sums) -> Sums:
        """The group's part of [nodes, classes, cells] histograms, less the missing values."""
        shape = *tables[0].shape[:2], self.columns.shape[1], -1
        parts = (table[..., self.cells].reshape(shape) for table in tables)
        return tuple(part[..., -self.group.bins :].transpose(3, 1, 0, 2) for part in parts)

    def threshold_rules(
        self, cut: jax.Array, running_rows: jax.Array, below: jax.Array, **scores: Any
    ) -> Rules:
        """Rules that cut halfway between bin `cut` and the next one that holds rows."""
        rows_below = jnp.take_along_axis(running_rows, cut[None], 0, mode="promise_in_bounds")
        upper = (running_rows <= rows_below).sum(0, dtype=jnp.int32)
        upper = jnp.minimum(upper, self.group.bins - 1)
        levels = jnp.zeros((*cut.shape, self.binned.layout.level_words), jnp.uint32)
        threshold = self.binned.threshold(self.columns, cut, upper)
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
    draws: int | None

    def __iter__(self) -> Iterator[Lanes]:
        return iter(self.groups)

    @property
    def drawn(self) -> jax.Array | None:
        return jnp.concatenate([lanes.columns for lanes in self], 1) if self.draws else None

    def join(self, by_group: Sequence[Pytree]) -> Pytree:
        """[nodes, lanes] results side by side; in the features' order, by which ties are broken."""
        joined = jax.tree.map(lambda *parts: jnp.concatenate(parts, 1), *by_group)
        columns = self.groups[0].binned.layout.columns
        if self.draws or np.array_equal(columns, np.arange(len(columns))):
            return joined
        return take_each(joined, slice(None), columns)


def choose_features(binned: Binned, draws: int | None, keys: Any) -> Features:
    """All features for every node, or the `draws` that hash highest under each node's key."""
    layout, drawn = binned.layout, None
    if draws:
        luck = mix(keys[:, None] + mix(layout.features.astype(np.uint32)))
        drawn = lax.top_k((luck >> 8).astype(jnp.float32), draws)[1]
    groups, start, first_cell = [], 0, 0
    for group, n_lanes in zip(layout.groups, layout.lanes(draws), strict=True):
        stop = start + len(group.features)
        cells = slice(first_cell, first_cell + n_lanes * (group.bins + layout.has_missing))
        if drawn is not None and n_lanes == draws:
            columns, allowed = jnp.clip(drawn, start, stop - 1), (start <= drawn) & (drawn < stop)
        else:
            columns = jnp.broadcast_to(
                jnp.arange(start, stop, dtype=jnp.int32), (len(keys), n_lanes)
            )
            allowed = (
                jnp.array(True) if drawn is None else (columns[..., None] == drawn[:, None]).any(-1)
            )
        groups.append(Lanes(binned, group, cells, columns, allowed))
        start, first_cell = stop, cells.stop
    return Features(groups, draws)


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


def at_bin(sums: Sums, place: jax.Array) -> Sums:
    """[classes, nodes, lanes], from one bin of each lane."""
    index = place[None, None]
    return tuple(jnp.take_along_axis(part, index, 0, mode="promise_in_bounds")[0] for part in sums)


def best_rules(rules: Rules, excluded: jax.Array, count: int) -> Rules:
    """Each node's `count` best rules, other than that of its `excluded` lane."""
    lanes = lax.broadcasted_iota(jnp.int32, rules.score.shape, 1)
    _, chosen = lax.top_k(jnp.where(lanes == excluded[:, None], -1, rules.score), count)
    return take_each(rules, lax.iota(jnp.int32, len(chosen))[:, None], chosen)
