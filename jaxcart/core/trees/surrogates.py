"""For every feature, the rule that best imitates a node's primary split."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.arrays import pytree
from jaxcart.core.native import loop
from jaxcart.core.trees.indexing import NOWHERE, put_each, select, subtract, take_each
from jaxcart.core.trees.lanes import Features, Lanes, best_rules, choose_features, decode_bins
from jaxcart.core.trees.objective import TIE, Objective
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules
from jaxcart.core.trees.spans import Spans
from jaxcart.core.trees.splits import Candidates
from jaxcart.core.trees.tables import Source, Store, Tables
from jaxcart.core.trees.target import Encoding, Sums, sum_classes

_LEAST_ROWS = 2


@pytree
class Divided:
    """Nodes whose rows their primary splits have divided."""

    root: jax.Array
    sums: Sums
    primary: Candidates
    weights: tuple[jax.Array, jax.Array]  # What the primary split sends left and right.
    lane: jax.Array  # Of the primary split's feature.
    left: Spans
    right: Spans
    unrouted: Spans
    tables: Tables


@dataclass(frozen=True)
class SurrogateFinder:
    source: Source  # Of counts and weights only.
    objective: Objective
    ignores_missing: Any

    def find(
        self, nodes: Divided, wanted: jax.Array, listed: jax.Array, store: Store, found: Rules
    ) -> tuple[Store, Rules]:
        """Fill in the best surrogates of the `wanted` nodes, which are often few of the block."""
        n_rules, size = found.score.shape[1], self.source.schedule.surrogate_block
        count, ranks = wanted.sum(dtype=jnp.int32), jnp.cumsum(wanted, dtype=jnp.int32)

        def search(number: jax.Array, state: tuple[Store, Rules]) -> tuple[Store, Rules]:
            if len(wanted) == 1:
                return self._best(nodes, wanted, listed, state[0], n_rules)
            rank = number * size + lax.iota(jnp.int32, size)
            slots = jnp.searchsorted(ranks, rank + 1, method="compare_all")
            some = take_each(nodes, jnp.minimum(slots, len(wanted) - 1))
            store, rules = self._best(some, rank < count, listed, state[0], n_rules)
            return store, put_each(state[1], jnp.where(rank < count, slots, NOWHERE), rules)

        return loop((count + size - 1) // size, search, (store, found))

    def _best(
        self, nodes: Divided, real: jax.Array, listed: jax.Array, store: Store, n_rules: int
    ) -> tuple[Store, Rules]:
        source, primary = self.source, nodes.primary
        sides = (nodes.left.only(real), primary.left), (nodes.right.only(real), primary.right)
        parts = [select(primary.left_is_smaller, *sides)]
        if source.binned.layout.has_missing:
            others = subtract(nodes.sums[: len(primary.left)], primary.left)
            parts.append((nodes.unrouted.only(real), subtract(others, primary.right)))
        store, tables = store.count_parts(source, listed, nodes.tables, parts)
        search = SurrogateSearch(
            self.objective.of(nodes.root[:, None]),
            source.target.encoding,
            primary.left_is_smaller[:, None],
            (nodes.weights[0][:, None], nodes.weights[1][:, None]),
            jnp.asarray(self.ignores_missing),
        )
        features = choose_features(source.binned, None, nodes.root, source.schedule)
        return store, best_rules(search.run(features, tables), nodes.lane, n_rules, source.schedule)


@dataclass(frozen=True)
class SurrogateSearch:
    objective: Objective  # Of each node's tree, as [nodes, 1].
    encoding: Encoding
    left_is_smaller: jax.Array  # [nodes, 1]
    routed_weights: tuple[jax.Array, jax.Array]  # [nodes, 1]: what the primary sends each way.
    ignores_missing: jax.Array  # Whether agreement is a share of only the rows with both values.

    def run(self, features: Features, tables: Tables) -> Rules:
        """The tables have channels for all rows, for the smaller side and for any with no side."""
        return features.join(
            [
                self._by_level(lanes, *self._sides(tables.of(lanes)))
                if lanes.group.is_factor
                else self._by_threshold(lanes, tables)
                for lanes in features
            ]
        )

    def _sides(self, sums: Sums) -> tuple[Sums, Sums]:
        """The sums of the rows that the primary split sends left, and of those it sends right."""
        size = 1 + self.encoding.limbs[0]
        whole, smaller, unrouted = (sums[start : start + size] for start in (0, size, 2 * size))
        larger = subtract(subtract(whole, unrouted) if unrouted else whole, smaller)
        sides = (smaller, larger), (larger, smaller)
        return jax.tree.map(lambda *pair: jnp.where(self.left_is_smaller, *pair), *sides)

    def _by_threshold(self, lanes: Lanes, tables: Tables) -> Rules:
        def agreements(firsts: Sums, total: Sums) -> tuple[jax.Array, jax.Array]:
            """Rows agree if they are left and below or right and above, or the other way round."""
            below, above = self._sides(firsts), self._sides(subtract(total, firsts))
            pairs = (below[0], above[1]), (below[1], above[0])
            straight, crossed = (self._measure(jax.tree.map(jnp.add, *p))[1] for p in pairs)
            rows = (self._measure(jax.tree.map(jnp.add, *part))[0] for part in (below, above))
            allowed = jnp.minimum(*rows) >= _LEAST_ROWS
            return jnp.where(allowed, jnp.maximum(straight, crossed), 0), straight >= crossed

        cut = tables.best_threshold(lanes, lambda *sums: agreements(*sums)[0])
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
