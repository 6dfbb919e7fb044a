"""The best split of every feature of every node in a block."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.trees.binning.layout import max_enumerated_levels
from jaxcart.core.trees.criteria.criterion import TIE, Criterion
from jaxcart.core.trees.criteria.sums import Encoding, Stats, Sums, sum_classes
from jaxcart.core.trees.growing.frontier import NO_COLUMN
from jaxcart.core.trees.growing.histograms import Cut, Histograms, Source, subset
from jaxcart.core.trees.growing.lanes import Features, Lanes, count_rows, decode_bins, side_by_side
from jaxcart.core.trees.indexing import select, subtract
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules, empty_rules

_POWER_ITERATIONS = 16
_ROUNDING = 1e-14
_BEFORE_ALL = -1  # The place of a cut that divides the missing values from all others.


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
    can_split: jax.Array  # The best may have a score of 0.
    last_drawn: jax.Array  # If not, the column after which the node should draw again.

    @staticmethod
    def none(n_nodes: int, source: Source, n_competitors: int) -> "Choice":
        n_words = source.binned.layout.level_words
        sums = source.stats.zeros(n_nodes, source.stats.encoding.n_classes)
        best = Candidates(empty_rules((n_nodes,), n_words), sums, sums)
        no = jnp.zeros(n_nodes, bool)
        competitors = empty_rules((n_nodes, n_competitors), n_words)
        return Choice(best, competitors, no, no.astype(jnp.int32))


@dataclass(frozen=True)
class SplitSearch:
    criterion: Criterion  # Of each node's tree, as [nodes, 1].
    source: Source
    min_leaf: AnyArray
    # [nodes, 1]. A node that must be split scores the cuts that gain nothing below this, and the
    # evenest highest, so that it is not peeled row by row. For other nodes it is 0.
    floor: jax.Array
    rows: jax.Array  # [nodes, 1]
    whole: Sums | None  # The [classes, nodes, 1] sums of all rows, if missing values learn a side.

    @property
    def encoding(self) -> Encoding:
        return self.source.stats.encoding

    def run(self, features: Features, histograms: Histograms, n_competitors: int) -> Choice:
        found = side_by_side([self._search(lanes, histograms) for lanes in features])
        best = features.best(found, jnp.asarray(found.rules.score))
        can_split, floor = jnp.greater(best.rules.score, 0), self.floor[:, 0]
        others = _without_ties(found.rules, self.floor)
        return Choice(
            replace(best, rules=_without_ties(best.rules, floor)),
            features.best_rules(others, best.rules.feature, n_competitors),
            can_split,
            jnp.where(~can_split & (floor > 0), features.last_drawn, NO_COLUMN),
        )

    def _search(self, lanes: Lanes, histograms: Histograms) -> Candidates:
        if lanes.group.is_factor:
            occupied = count_rows(histograms.of(lanes)) > 0
            cut, in_first = self._cut_levels(lanes, histograms, occupied)
        else:
            cut = histograms.best_threshold(lanes, self._gain)

        parts, total = (cut.first, subtract(cut.total, cut.first)), self.encoding.decode(cut.total)
        least_gain, goes_first = self.criterion.least_gain(total), None
        if self.whole is not None:
            cut, parts, goes_first = self._place_missing(cut, lanes.features)
            least_gain = self.criterion.least_gain(self.encoding.decode(self.whole))
        first, rest = map(self.encoding.decode, parts)
        means = self.criterion.mean_response(first), self.criterion.mean_response(rest)
        first_is_left = means[0] < means[1] - _ROUNDING * abs(means[1])
        side = jnp.where(first_is_left, LEFT, RIGHT)
        gain = jnp.where((cut.score > least_gain) | (cut.score < self.floor), cut.score, 0)
        learnt = jnp.zeros_like(gain)
        if goes_first is not None:
            learnt += jnp.where(goes_first, side, LEFT + RIGHT - side) * (total.rows < self.rows)
        scores = {"score": gain, "adjusted": learnt, "rows": total.rows}
        if lanes.group.is_factor:
            in_first &= cut.place != _BEFORE_ALL
            sides = jnp.where(occupied, jnp.where(in_first, side, LEFT + RIGHT - side), NO_SIDE)
            rules = lanes.level_rules(sides, histograms.levels(lanes), **scores)
        else:
            rules = lanes.threshold_rules(cut.place, cut.above, side, **scores)
        parts = jax.tree.map(lambda channel: jnp.moveaxis(channel, 0, -1), parts)
        return Candidates(rules, *select(first_is_left, parts, parts[::-1]))

    def _gain(self, firsts: Sums, total: Sums, feature: Any) -> jax.Array:
        if self.whole is None:
            return self._score(firsts, total, feature)
        rows = count_rows(firsts)
        divides = (rows > 0) & (rows < sum_classes(total[0]))
        return jnp.where(divides, jnp.maximum(*self._either_way(firsts, total, feature)), 0)

    def _either_way(self, firsts: Sums, total: Sums, feature: Any) -> tuple[jax.Array, jax.Array]:
        """The scores with the missing values in the first part, and in the rest."""
        assert self.whole is not None
        with_missing = jax.tree.map(jnp.add, firsts, subtract(self.whole, total))
        first, rest = (self._score(own, self.whole, feature) for own in (with_missing, firsts))
        return first, rest

    def _score(self, firsts: Sums, total: Sums, feature: Any) -> jax.Array:
        parts = firsts, subtract(total, firsts)
        first, rest = (decode_bins(self.encoding, part) for part in parts)
        gain, fewest = self.criterion.gain(first, rest, feature), jnp.minimum(first.rows, rest.rows)
        gain = jnp.where(abs(gain) <= self.floor, self.floor / self.rows * fewest, gain)
        return jnp.where(fewest >= self.min_leaf, gain, 0)

    def _place_missing(self, cut: Cut, feature: Any) -> tuple[Cut, tuple[Sums, Sums], jax.Array]:
        """The missing values join either part of a cut, or are the first part by themselves.

        Gives the better cut, its parts, and whether they are in the first.
        """
        assert self.whole is not None
        firsts = jax.tree.map(lambda part: jnp.stack([part, jnp.zeros_like(part)]), cut.first)
        (in_first, alone), (in_rest, _) = self._either_way(firsts, cut.total, feature)
        is_real = feature < self.source.binned.layout.n_features  # A spare column has gaps too.
        are_alone = is_real & (alone > cut.score * (1 + TIE))
        goes_first = are_alone | (in_first > in_rest * (1 + TIE))
        first = tuple(
            jnp.where(are_alone, 0, own) + jnp.where(goes_first, missing, 0)
            for own, missing in zip(cut.first, subtract(self.whole, cut.total), strict=True)
        )
        score = jnp.where(are_alone, alone, cut.score)
        cut = replace(cut, score=score, place=jnp.where(are_alone, _BEFORE_ALL, cut.place))
        return cut, (first, subtract(self.whole, first)), goes_first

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


def _without_ties(rules: Rules, floor: jax.Array) -> Rules:
    """With a score of 0 for those that gain nothing."""
    return replace(rules, score=jnp.where(rules.score > floor, rules.score, 0))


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
