"""The best split of every feature of every node in a block."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.trees.binning.layout import max_enumerated_levels
from jaxcart.core.trees.criteria.criterion import Criterion
from jaxcart.core.trees.criteria.sums import Encoding, Stats, Sums, sum_classes
from jaxcart.core.trees.growing.histograms import Cut, Histograms, Source, subset
from jaxcart.core.trees.growing.lanes import Features, Lanes, count_rows, decode_bins, side_by_side
from jaxcart.core.trees.indexing import select, subtract
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules, empty_rules

_POWER_ITERATIONS = 16
_ROUNDING = 1e-14


@pytree
class Candidates:
    """Each lane's best rule, and what it sends to either side."""

    rules: Rules
    left: Sums  # [nodes, lanes, classes]
    right: Sums

    @property
    def rows(self) -> tuple[jax.Array, jax.Array]:
        return sum_classes(self.left[0].T), sum_classes(self.right[0].T)

    @property
    def left_is_smaller(self) -> jax.Array:
        return jnp.less_equal(*self.rows)


@pytree
class Choice:
    """Each node's best split, and the next best on other features."""

    best: Candidates
    competitors: Rules

    @staticmethod
    def none(n_nodes: int, source: Source, n_competitors: int) -> "Choice":
        n_words = source.binned.layout.level_words
        sums = source.stats.zeros(n_nodes, source.stats.encoding.n_classes)
        best = Candidates(empty_rules((n_nodes,), n_words), sums, sums)
        return Choice(best, empty_rules((n_nodes, n_competitors), n_words))


@dataclass(frozen=True)
class SplitSearch:
    criterion: Criterion  # Of each node's tree, as [nodes, 1].
    source: Source
    min_leaf: AnyArray

    @property
    def encoding(self) -> Encoding:
        return self.source.stats.encoding

    def run(self, features: Features, histograms: Histograms, n_competitors: int) -> Choice:
        found = side_by_side([self._search(lanes, histograms) for lanes in features])
        best = features.best(found, jnp.asarray(found.rules.score))
        return Choice(best, features.best_rules(found.rules, best.rules.feature, n_competitors))

    def _search(self, lanes: Lanes, histograms: Histograms) -> Candidates:
        if lanes.group.is_factor:
            occupied = count_rows(histograms.of(lanes)) > 0
            cut, in_first = self._cut_levels(lanes, histograms, occupied)
        else:
            cut = histograms.best_threshold(lanes, self._gain)

        parts = cut.first, subtract(cut.total, cut.first)
        first, rest, total = map(self.encoding.decode, (*parts, cut.total))
        means = self.criterion.mean_response(first), self.criterion.mean_response(rest)
        first_is_left = means[0] < means[1] - _ROUNDING * abs(means[1])
        side = jnp.where(first_is_left, LEFT, RIGHT)
        gain = jnp.where(cut.score > self.criterion.least_gain(total), cut.score, 0)
        scores = {"score": gain, "adjusted": jnp.zeros_like(gain), "rows": total.rows}
        if lanes.group.is_factor:
            sides = jnp.where(occupied, jnp.where(in_first, side, LEFT + RIGHT - side), NO_SIDE)
            rules = lanes.level_rules(sides, histograms.levels(lanes), **scores)
        else:
            rules = lanes.threshold_rules(cut.place, cut.above, side, **scores)
        parts = jax.tree.map(lambda channel: jnp.moveaxis(channel, 0, -1), parts)
        return Candidates(rules, *select(first_is_left, parts, parts[::-1]))

    def _gain(self, firsts: Sums, total: Sums, feature: Any) -> jax.Array:
        parts = firsts, subtract(total, firsts)
        first, rest = (decode_bins(self.encoding, part) for part in parts)
        allowed = jnp.minimum(first.rows, rest.rows) >= self.min_leaf
        return jnp.where(allowed, self.criterion.gain(first, rest, feature), 0)

    def _cut_levels(
        self, lanes: Lanes, histograms: Histograms, occupied: jax.Array
    ) -> tuple[Cut, Any]:
        """The best division of a factor's levels, and which of them are in its first part."""
        levels = decode_bins(self.encoding, histograms.of(lanes))

        def in_order(keys: jax.Array, wanted: Any) -> tuple[Cut, jax.Array]:
            keys, level = jnp.where(occupied, keys, jnp.inf), lax.iota(jnp.int32, len(keys))
            cut = histograms.best_in_order(lanes, self._gain, keys, wanted)
            last = jnp.take_along_axis(keys, cut.place[None], 0, mode="promise_in_bounds")
            return cut, (keys < last) | ((keys == last) & (level[:, None, None] <= cut.place))

        if self.encoding.n_classes <= 2:
            return in_order(self.criterion.level_key(levels), True)
        most = max_enumerated_levels(self.source.draws)
        n_bits = min(len(occupied), most) - 1
        count = jnp.cumsum(occupied, 0, jnp.int32)
        is_few = count[-1] <= most
        cut = histograms.best_subset(lanes, self._gain, n_bits, is_few)
        exact = cut, subset(cut.place) >> jnp.clip(count - 1, 0, n_bits) & 1 == 1
        if len(occupied) <= most:
            return exact

        def where_many() -> tuple[Cut, jax.Array]:
            ordered = in_order(_principal_scores(levels), ~is_few)
            return jax.tree.map(lambda few, many: jnp.where(is_few, few, many), exact, ordered)

        if self.source.schedule.backend.is_gpu:  # A branch would wait for the host.
            return where_many()
        return lax.cond(is_few.all(), lambda: exact, where_many)


def _principal_scores(levels: Stats) -> jax.Array:
    """Project each level's class shares on their first weighted principal component.

    This is the ordering of Coppersmith, Hong and Hosking (1999).
    """
    weight = jnp.asarray(levels.weight)  # [classes, levels, nodes, lanes]
    size = weight.sum(0)
    overall = weight.sum(1, keepdims=True) / size.sum(0)
    shares = jnp.where(size > 0, weight / size - overall, 0)

    def improve(_: jax.Array, scores: jax.Array) -> jax.Array:
        direction = (shares * (size * scores)).sum(1, keepdims=True)
        length = abs(direction).max(0)
        return (shares * direction / jnp.where(length > 0, length, 1)).sum(0)

    # Unequal entries, so that the start is not orthogonal to the answer in a symmetric table.
    start = (shares * np.sqrt(np.arange(2.0, len(weight) + 2))[:, None, None, None]).sum(0)
    # Rounded, so that levels that tie do so on every device.
    return lax.fori_loop(0, _POWER_ITERATIONS, improve, start).round(9)
