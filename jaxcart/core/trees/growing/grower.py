"""One step of growth, the same on every backend.

All trees of a batch share one queue of nodes. A step takes a block of them (on a CPU, one), has
the backend count and search their histograms, and divides their rows between their children.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int32

from jaxcart.core.arrays import pytree
from jaxcart.core.trees.criteria.criterion import TIE, Criterion
from jaxcart.core.trees.criteria.sums import RowStats, Stats, Sums, sum_classes
from jaxcart.core.trees.growing.controls import Controls
from jaxcart.core.trees.growing.division import Divider, Division
from jaxcart.core.trees.growing.frontier import NO_COLUMN, Queue, Waiting
from jaxcart.core.trees.growing.histograms import Divided, Histograms, Source, Store
from jaxcart.core.trees.growing.lanes import Features
from jaxcart.core.trees.growing.recording import Pool
from jaxcart.core.trees.growing.spans import Spans, halves, join, label_rows, sum_spans
from jaxcart.core.trees.growing.splits import Candidates, Choice, SplitSearch
from jaxcart.core.trees.growing.surrogates import SurrogateSearch, divided_nodes
from jaxcart.core.trees.indexing import mix, select, subtract, take
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules, empty_rules
from jaxcart.core.trees.tree import Nodes, Splits


@pytree
class Growth:
    pool: Pool
    queue: Queue
    store: Store
    listed: Int32[Array, " entries"]
    leaves: Int32[Array, "trees rows"] | None


@dataclass(frozen=True)
class Grower:
    source: Source
    stats: RowStats  # With the channels that no histogram holds.
    criterion: Criterion
    price: jax.Array  # [trees]: what a split must save in risk.
    controls: Controls

    def step(self, state: Growth) -> Growth:
        source = self.source
        queue, block, real = state.queue.pop(source.schedule.block)
        nothing = Choice.none(len(real), source, self.controls.max_competitors)
        store, choice, ticket = state.store.search(
            source, state.listed, block, real, self._choose, nothing
        )
        best = choice.best
        pool, number, is_split = state.pool.number(real & choice.can_split)

        state = replace(state, store=store)
        store, division, majority, surrogates = self._divide(state, block, best, ticket, is_split)
        left, right = self._children(block, best, ticket, division, pool.left_child(number))
        stats = (self._stats(nodes.sums) for nodes in (block, left, right))
        splits = Splits(
            block.node,
            self.criterion.of(block.root).risk_drop(*stats),
            majority,
            self._shifted(best.rules, block.root),
            self._shifted(surrogates, block.root[:, None]),
            self._shifted(choice.competitors, block.root[:, None]),
        )
        children, is_open = self.open(_interleave(left, right))
        is_open &= (is_real := jnp.repeat(is_split, 2))
        pool = pool.record(splits, self.describe(children), number, is_split)
        waiting, waits = children, is_open
        if source.draws:  # A node that drew in vain waits again, in the place of its left child.
            again = replace(block, last_drawn=choice.last_drawn)
            returns = _interleave(real & (again.last_drawn != NO_COLUMN), jnp.zeros_like(real))
            waiting, waits = select(returns, _interleave(again, again), children), is_open | returns

        if (leaves := state.leaves) is not None:  # Children overwrite the rows that do not stay.
            spans = select(is_split, division.unrouted, block.spans)
            ending = (spans, block.node), (children.spans.only(is_real & ~is_open), children.node)
            for spans, nodes in ending:
                leaves = label_rows(leaves, division.listed, spans, nodes, source.schedule)
        return Growth(pool, queue.push(waiting, waits), store, division.listed, leaves)

    def open(self, nodes: Waiting) -> tuple[Waiting, jax.Array]:
        """Which nodes to search: not those whose subtrees could never pay for their splits."""
        controls, stats = self.controls, self._stats(nodes.sums)
        budget = jnp.minimum(nodes.budget, self.criterion.of(nodes.root).most_to_gain(stats))
        is_open = self._may_split(stats.rows, nodes.depth) & (budget > take(self.price, nodes.root))
        return replace(nodes, budget=budget), is_open & (stats.rows >= 2 * controls.min_leaf)

    def describe(self, nodes: Waiting) -> Nodes:
        stats, criterion = self._stats(nodes.sums), self.criterion.of(nodes.root)
        return Nodes(
            split=None,  # type: ignore[arg-type]
            root=nodes.root,
            depth=nodes.depth,
            rows=jnp.asarray(stats.rows),
            weight=criterion.weights(stats).T,
            value=criterion.value(stats).T,
            label=criterion.label(stats).astype(jnp.int32),
            risk=criterion.risk(stats),
        )

    def _may_split(self, rows: Any, depth: jax.Array) -> jax.Array:
        return (depth < self.controls.max_depth) & (rows >= self.controls.min_split)

    def _choose(
        self, nodes: Waiting, features: Features, histograms: Histograms
    ) -> tuple[Choice, Any]:
        """Each node's best split, and whether a child should get its histogram by subtraction."""
        criterion, own = self.criterion.of(nodes.root[:, None]), self.criterion.of(nodes.root)
        stats, whole = self._stats(nodes.sums), None
        must_split = (self.controls.cp < 0) & (own.risk(stats) > 0)
        floor = jnp.where(must_split, own.least_gain(stats), 0)[:, None]
        if self._learns_missing:
            n_channels = 1 + len(self.source.stats.limbs)
            whole = tuple(channel.T[..., None] for channel in nodes.sums[:n_channels])
        least = self.controls.min_leaf
        search = SplitSearch(criterion, self.source, least, floor, nodes.rows[:, None], whole)
        choice = search.run(features, histograms, self.controls.max_competitors)
        rows = jnp.maximum(*choice.best.rows)
        is_large = self._may_split(rows, nodes.depth + 1) & (rows >= self.source.schedule.keep_from)
        return choice, choice.can_split & is_large & (not self._rows_may_stay)

    def _divide(
        self, state: Growth, block: Waiting, best: Candidates, ticket: Any, is_split: jax.Array
    ) -> tuple[Store, Division, jax.Array, Rules]:
        """Send each row to a child; also return the majority sides and the surrogates."""
        controls, store, binned = self.controls, state.store, self.source.binned
        criterion, divider = self.criterion.of(block.root), Divider(self.source)
        sides = map(self._stats, (best.left, best.right))
        left, right = (sum_classes(criterion.weights(stats)) for stats in sides)
        majority = jnp.where(left * (1 + TIE) >= right, LEFT, RIGHT)
        majority = jnp.where(controls.use_surrogate == 2, majority, NO_SIDE).astype(jnp.int8)
        if self._learns_missing:
            own = best.rules.adjusted.astype(jnp.int8)
            majority = jnp.where(own == NO_SIDE, majority, own)
        wanted = take(controls.all_surrogates, block.root) | binned.may_fail(best.rules)
        # Leaves need no lists of their rows, if the histogram says all that there is to record.
        lists_all = len(best.left) < len(block.sums) or state.leaves is not None
        is_needed = wanted | (block.depth + 1 < controls.max_depth) | lists_all
        spans = block.spans.only(is_split & is_needed)
        learnt = majority if self._learns_missing else None
        division = divider.by_primary(state.listed, spans, best.rules, learnt)
        surrogates = empty_rules((len(ticket), controls.max_surrogates), binned.layout.level_words)
        if controls.max_surrogates:
            source = replace(self.source, stats=self.stats.first(1), draws=None)
            nodes = divided_nodes(source, block, best, (left, right), division, ticket)

            def search(nodes: Divided, histograms: Histograms) -> Rules:
                return SurrogateSearch(source, self.criterion, controls, nodes).run(histograms)

            store, surrogates = store.search_parts(
                source, division.listed, nodes, wanted & is_split, search, surrogates
            )
        if binned.layout.has_missing and controls.use_surrogate and learnt is None:
            division = divider.by_fallback(division, surrogates, majority)
        return store, division, majority, surrogates

    def _children(
        self, block: Waiting, best: Candidates, ticket: Any, division: Division, left_node: Any
    ) -> tuple[Waiting, Waiting]:
        spans, sums = (division.left, division.right), self._sum_sides(block, best, division)
        right_is_larger = sum_classes(sums[1][0].T) >= sum_classes(sums[0][0].T)

        def child(side: int) -> Waiting:
            return Waiting(
                node=left_node + side,
                root=block.root,
                depth=block.depth + 1,
                key=mix(block.key + (side + 1) * 0x3C6EF372),
                last_drawn=jnp.full_like(block.last_drawn, NO_COLUMN),
                spans=spans[side],
                sums=sums[side],
                budget=block.budget - take(self.price, block.root),
                ticket=ticket,
                is_larger=right_is_larger == side,
                sibling=left_node + 1 - side,
                sibling_spans=spans[1 - side],
            )

        return child(0), child(1)

    def _sum_sides(self, block: Waiting, best: Candidates, division: Division) -> tuple[Sums, Sums]:
        """The search has found most of the children's sums. Only the rest is read from the rows."""

        def over(stats: RowStats, spans: Spans) -> Sums:
            return sum_spans(stats, division.listed, spans, self.source.schedule)

        sides, spans = (best.left, best.right), (division.left, division.right)
        if division.late is not None:
            late = halves(over(self.source.stats, join(*division.late)))
            sides = jax.tree.map(jnp.add, sides, late)
        squares, n_known = self.stats.squares(), len(best.left)
        if not squares.limbs:
            return sides
        if self._rows_may_stay:
            left, right = halves(over(squares, join(*spans))[1:])
        else:
            smaller = over(squares, select(best.left_is_smaller, *spans))[1:]
            larger = subtract(block.sums[n_known:], smaller)
            left, right = select(best.left_is_smaller, (smaller, larger), (larger, smaller))
        return sides[0] + left, sides[1] + right

    @property
    def _learns_missing(self) -> bool:
        return self.source.binned.layout.has_missing and self.controls.learns_missing

    @property
    def _rows_may_stay(self) -> bool:
        return self.source.binned.layout.has_missing and self.controls.use_surrogate < 2

    def _shifted(self, rules: Rules, root: jax.Array) -> Rules:
        is_ordered = take(self.source.binned.layout.is_ordered, rules.feature)
        shift = 0.25 * (take(self.controls.midpoint_goes_down, root) & is_ordered)
        return replace(rules, threshold=rules.threshold + shift)

    def _stats(self, sums: Sums) -> Stats:
        return self.stats.encoding.of_nodes(sums)


def _interleave(left: Any, right: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.stack([a, b], 1).reshape(-1, *a.shape[1:]), left, right)
