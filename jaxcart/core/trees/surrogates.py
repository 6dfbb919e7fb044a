"""For every feature, the rule that best imitates a node's primary split."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.arrays import pytree
from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.histogram import histogram
from jaxcart.core.trees.indexing import put_each, select, subtract, take_each
from jaxcart.core.trees.lanes import (
    Features,
    Lanes,
    best_rules,
    choose_features,
    count_rows,
    decode_bins,
    first_best,
)
from jaxcart.core.trees.objective import TIE, Objective
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules
from jaxcart.core.trees.schedule import Schedule
from jaxcart.core.trees.spans import Spans, halves, join
from jaxcart.core.trees.splits import Candidates
from jaxcart.core.trees.target import Encoding, Sums, Target, sum_classes

_LEAST_ROWS = 2


@pytree
class Divided:
    """Nodes whose rows their primary splits have divided."""

    root: jax.Array
    primary: Candidates
    lane: jax.Array  # Of the primary split's feature.
    left: Spans
    right: Spans
    unrouted: Spans
    tables: Sums


@dataclass(frozen=True)
class SurrogateFinder:
    binned: Binned
    target: Target  # Counts and weights only.
    objective: Objective
    ignores_missing: Any
    schedule: Schedule

    def find(self, nodes: Divided, wanted: jax.Array, listed: jax.Array, found: Rules) -> Rules:
        """Fill in the best surrogates of the `wanted` nodes, which are often few of the block."""
        size, count = self.schedule.surrogate_block, wanted.sum(dtype=jnp.int32)
        ranks = jnp.cumsum(wanted, dtype=jnp.int32)

        def search(number: jax.Array, found: Rules) -> Rules:
            rank = number * size + lax.iota(jnp.int32, size)
            slots = jnp.searchsorted(ranks, rank + 1, method="compare_all")
            some = take_each(nodes, jnp.minimum(slots, len(wanted) - 1))
            rules = self._of_every_feature(some, rank < count, listed)
            return put_each(found, slots, best_rules(rules, some.lane, found.score.shape[1]))

        return lax.fori_loop(jnp.int32(0), (count + size - 1) // size, search, found)

    def _of_every_feature(self, nodes: Divided, real: jax.Array, listed: jax.Array) -> Rules:
        count, primary = partial(histogram, self.binned, self.target, listed), nodes.primary
        whole = routed = nodes.tables[: 1 + len(self.target.limbs)]
        spans = select(primary.left_is_smaller, nodes.left, nodes.right).only(real)
        if self.binned.layout.has_missing:
            smaller, unrouted = halves(count(join(spans, nodes.unrouted.only(real)), self.schedule))
            routed = subtract(whole, unrouted)
        else:
            smaller = count(spans, self.schedule)
        left = select(primary.left_is_smaller, smaller, subtract(routed, smaller))
        search = SurrogateSearch(
            self.objective.of(nodes.root[:, None]),
            self.target.encoding,
            self.schedule,
            (primary.left_weight[:, None], primary.right_weight[:, None]),
            jnp.asarray(self.ignores_missing),
        )
        features = choose_features(self.binned, None, nodes.root)
        return search.run(features, left, subtract(routed, left), whole)


@dataclass(frozen=True)
class SurrogateSearch:
    objective: Objective  # Of each node's tree, as [nodes, 1].
    encoding: Encoding
    schedule: Schedule
    routed_weights: tuple[jax.Array, jax.Array]  # [nodes, 1]: what the primary sends each way.
    ignores_missing: jax.Array  # Whether agreement is a share of only the rows with both values.

    def run(self, features: Features, left: Sums, right: Sums, whole: Sums) -> Rules:
        """Take the histograms of the rows that the primary sends each way, and of all rows."""
        return features.join(
            [
                self._by_level(lanes, lanes.sums(left), lanes.sums(right))
                if lanes.group.is_factor
                else self._by_threshold(lanes, *map(lanes.sums, (left, right, whole[:1])))
                for lanes in features
            ]
        )

    def _by_threshold(self, lanes: Lanes, left: Sums, right: Sums, whole: Sums) -> Rules:
        n_channels, has_missing = len(left), lanes.binned.layout.has_missing
        running = self.schedule.prefix_sum(left + right + (whole if has_missing else ()))
        left, right = running[:n_channels], running[n_channels : 2 * n_channels]
        all_left, all_right = (tuple(channel[-1:] for channel in part) for part in (left, right))
        # Rows agree if they are left and below or right and above, or the other way round.
        rows_below, _ = self._measure(jax.tree.map(jnp.add, left, right))
        _, straight = self._measure(jax.tree.map(jnp.add, left, subtract(all_right, right)))
        _, crossed = self._measure(jax.tree.map(jnp.add, right, subtract(all_left, left)))

        allowed = jnp.minimum(rows_below, rows_below[-1] - rows_below) >= _LEAST_ROWS
        agreement, cut = first_best(jnp.where(allowed, jnp.maximum(straight, crossed), 0))
        is_straight = jnp.take_along_axis(straight >= crossed, cut[None], 0)[0]
        totals = self._measure(all_left)[1][0], self._measure(all_right)[1][0]
        agreement = jnp.where(agreement > jnp.maximum(*totals) * (1 + TIE), agreement, 0)
        return lanes.threshold_rules(
            cut,
            count_rows(running[-1:]) if has_missing else rows_below,
            jnp.where(is_straight, LEFT, RIGHT),
            rows=rows_below[-1],
            **self._scores(agreement, totals),
        )

    def _by_level(self, lanes: Lanes, left: Sums, right: Sums) -> Rules:
        (left_rows, left_weight), (right_rows, right_weight) = map(self._measure, (left, right))
        totals = left_weight.sum(0), right_weight.sum(0)
        is_tied = abs(left_weight - right_weight) <= TIE * left_weight
        goes_left = jnp.where(
            is_tied, totals[0] > totals[1] * (1 + TIE), left_weight > right_weight
        )
        sides = jnp.where(left_rows + right_rows > 0, jnp.where(goes_left, LEFT, RIGHT), NO_SIDE)

        rows = (left_rows + right_rows).sum(0, dtype=jnp.int32)
        agreeing = jnp.where(goes_left, left_rows, right_rows).sum(0, dtype=jnp.int32)
        # As in rpart, a factor must also disagree twice: a perfect one is no surrogate.
        allowed = jnp.minimum(agreeing, rows - agreeing) >= _LEAST_ROWS
        # Summed as integers, so that features that agree on the same rows tie exactly.
        agreed = (jnp.where(goes_left[:, None], *pair) for pair in zip(left, right, strict=True))
        _, agreement = self._measure(tuple(part.sum(0, dtype=part.dtype)[None] for part in agreed))
        scores = self._scores(jnp.where(allowed, agreement[0], 0), totals)
        return lanes.level_rules(sides, rows=rows, **scores)

    def _measure(self, sums: Sums) -> tuple[Any, Any]:
        stats = decode_bins(self.encoding, sums)
        return stats.rows, sum_classes(self.objective.weights(stats))

    def _scores(self, agreement: jax.Array, totals: tuple[Any, Any]) -> dict[str, jax.Array]:
        left, right = (
            jnp.where(self.ignores_missing, own, routed)
            for own, routed in zip(totals, self.routed_weights, strict=True)
        )
        adjusted = (agreement - jnp.maximum(left, right)) / jnp.minimum(left, right)
        is_useful = (adjusted > TIE) & (jnp.minimum(left, right) > 0)
        return {
            "score": jnp.where(is_useful, agreement / (left + right), 0),
            "adjusted": jnp.where(is_useful, adjusted, 0),
        }
