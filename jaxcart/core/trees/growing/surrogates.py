"""For every feature, the rule that best imitates a node's primary split."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from jaxcart.core.trees.criteria.criterion import TIE, Criterion
from jaxcart.core.trees.criteria.sums import Sums, sum_classes
from jaxcart.core.trees.growing.controls import Controls
from jaxcart.core.trees.growing.division import Division
from jaxcart.core.trees.growing.frontier import Waiting
from jaxcart.core.trees.growing.histograms import Divided, Histograms, Source
from jaxcart.core.trees.growing.lanes import Lanes, decode_bins, side_by_side
from jaxcart.core.trees.growing.splits import Candidates
from jaxcart.core.trees.indexing import select, subtract
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules

_LEAST_ROWS = 2


def divided_nodes(
    source: Source, block: Waiting, best: Candidates, weights: Any, division: Division, ticket: Any
) -> Divided:
    """With the channels of the `source`: counts and weights."""
    n_channels, is_left = 1 + len(source.stats.limbs), best.left_is_smaller
    whole, left, right = (sums[:n_channels] for sums in (block.sums, best.left, best.right))
    sides = division.left, division.right
    smaller, larger = select(is_left, sides, sides[::-1])
    parts: tuple[Any, ...] = (smaller,)
    sums = whole + select(is_left, left, right)
    if source.binned.layout.has_missing:
        parts, sums = (smaller, division.unrouted), sums + subtract(subtract(whole, left), right)
    feature = jnp.asarray(best.rules.feature)
    return Divided(block.root, ticket, feature, is_left, weights, parts, larger, sums)


@dataclass(frozen=True)
class SurrogateSearch:
    source: Source
    criterion: Criterion
    controls: Controls
    nodes: Divided

    def run(self, histograms: Histograms) -> Rules:
        features = self.source.features(self.nodes.root)
        by_group = [
            self._by_level(lanes, *self._sides(histograms.of(lanes)))
            if lanes.group.is_factor
            else self._by_threshold(lanes, histograms)
            for lanes in features
        ]
        rules, count = side_by_side(by_group), self.controls.max_surrogates
        return features.best_rules(rules, self.nodes.feature, count)

    def _sides(self, sums: Sums) -> tuple[Sums, Sums]:
        """The sums of the rows that the primary split sends left, and of those it sends right."""
        size, is_left = 1 + len(self.source.stats.limbs), self.nodes.left_is_smaller[:, None]
        whole, smaller, unrouted = (sums[start : start + size] for start in (0, size, 2 * size))
        larger = subtract(subtract(whole, unrouted) if unrouted else whole, smaller)
        sides = (smaller, larger), (larger, smaller)
        return jax.tree.map(lambda *pair: jnp.where(is_left, *pair), *sides)

    def _by_threshold(self, lanes: Lanes, histograms: Histograms) -> Rules:
        def agreements(firsts: Sums, total: Sums) -> tuple[jax.Array, jax.Array]:
            """Rows agree if they are left and below or right and above, or the other way round."""
            below, above = self._sides(firsts), self._sides(subtract(total, firsts))
            pairs = (below[0], above[1]), (below[1], above[0])
            straight, crossed = (self._measure(jax.tree.map(jnp.add, *p))[1] for p in pairs)
            rows = (self._measure(jax.tree.map(jnp.add, *part))[0] for part in (below, above))
            allowed = jnp.minimum(*rows) >= _LEAST_ROWS
            return jnp.where(allowed, jnp.maximum(straight, crossed), 0), straight >= crossed

        cut = histograms.best_threshold(lanes, lambda *given: agreements(*given[:2])[0])
        first, total = jax.tree.map(lambda channel: channel[None], (cut.first, cut.total))
        (left_rows, left), (right_rows, right) = map(self._measure, self._sides(total))
        agreement = jnp.where(cut.score > jnp.maximum(left, right)[0] * (1 + TIE), cut.score, 0)
        return lanes.threshold_rules(
            cut.place,
            cut.above,
            jnp.where(agreements(first, total)[1][0], LEFT, RIGHT),
            rows=(left_rows + right_rows)[0],
            **self._scores(agreement, (left[0], right[0])),
        )

    def _by_level(self, lanes: Lanes, left: Sums, right: Sums) -> Rules:
        (left_rows, left_weight), (right_rows, right_weight) = map(self._measure, (left, right))
        totals = left_weight.sum(0), right_weight.sum(0)
        is_tied = abs(left_weight - right_weight) <= TIE * left_weight
        most_go_left = totals[0] > totals[1] * (1 + TIE)
        goes_left = jnp.where(is_tied, most_go_left, left_weight > right_weight)
        sides = jnp.where(left_rows + right_rows > 0, jnp.where(goes_left, LEFT, RIGHT), NO_SIDE)

        rows = (left_rows + right_rows).sum(0, dtype=jnp.int32)
        agreeing = jnp.where(goes_left, left_rows, right_rows).sum(0, dtype=jnp.int32)
        # As in rpart, a factor must also disagree twice: a perfect one is no surrogate.
        allowed = jnp.minimum(agreeing, rows - agreeing) >= _LEAST_ROWS
        # Summed as integers, so that features that agree on the same rows tie exactly.
        agreed = (jnp.where(goes_left[:, None], *pair) for pair in zip(left, right, strict=True))
        _, agreement = self._measure(tuple(part.sum(0, dtype=part.dtype)[None] for part in agreed))
        scores = self._scores(jnp.where(allowed, agreement[0], 0), totals)
        return lanes.level_rules(sides, None, rows=rows, **scores)

    def _measure(self, sums: Sums) -> tuple[Any, Any]:
        stats = decode_bins(self.source.stats.encoding, sums)
        return stats.rows, sum_classes(self.criterion.of(self.nodes.root[:, None]).weights(stats))

    def _scores(self, agreement: jax.Array, totals: tuple[Any, Any]) -> dict[str, jax.Array]:
        left, right = (
            jnp.where(self.controls.surrogates_ignore_missing, own, routed[:, None])
            for own, routed in zip(totals, self.nodes.weights, strict=True)
        )
        adjusted = (agreement - jnp.maximum(left, right)) / jnp.minimum(left, right)
        is_useful = (adjusted > TIE) & (jnp.minimum(left, right) > 0)
        return {
            "score": jnp.where(is_useful, agreement / (left + right), 0),
            "adjusted": jnp.where(is_useful, adjusted, 0),
        }
