"""The one grower. A tree, the trees of all folds and a forest differ only in their lists of rows.

All trees of a batch share one queue of nodes. Each step takes a block of them (on a CPU, usually
one), builds their histograms, scores every candidate split, and divides their rows between their
children.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int32, UInt32

from jaxcart.core.arrays import AnyArray, pytree, require_x64, static
from jaxcart.core.native import apart
from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.division import Divider, Division
from jaxcart.core.trees.frontier import NO_TICKET, Queue, Waiting
from jaxcart.core.trees.indexing import (
    count_before,
    select,
    subtract,
    take,
    take_each,
)
from jaxcart.core.trees.lanes import best_rules, choose_features, first_best, mix
from jaxcart.core.trees.layout import max_enumerated_levels
from jaxcart.core.trees.objective import TIE, Objective
from jaxcart.core.trees.recording import describe, empty_splits, record, start_trees
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules, empty_rules
from jaxcart.core.trees.samples import AnySamples
from jaxcart.core.trees.schedule import PAGE, Schedule
from jaxcart.core.trees.spans import Spans, halves, join, sum_spans
from jaxcart.core.trees.splits import Candidates, SplitSearch
from jaxcart.core.trees.surrogates import Divided, SurrogateFinder
from jaxcart.core.trees.tables import BlockStore, NodeStore, Source, Store, Tables
from jaxcart.core.trees.target import Stats, Sums, Target, sum_classes
from jaxcart.core.trees.tree import Nodes, Splits, Trees


@pytree
class Controls:
    """When to stop, and what to record. Only the static fields change the compiled program."""

    min_split: Int32[AnyArray, ""]
    min_leaf: Int32[AnyArray, ""]
    max_depth: Int32[AnyArray, ""]
    alpha: Float[AnyArray, " trees"]  # What a split must save in risk; -inf to grow them all.
    seed: UInt32[AnyArray, " trees"]
    # Otherwise surrogates are found only where some row of the table could need them.
    all_surrogates: Bool[AnyArray, " trees"]
    surrogates_ignore_missing: Bool[AnyArray, ""]
    threshold_shift: Float[AnyArray, "trees features"]  # Decides where a value on a midpoint goes.
    max_surrogates: int = static()
    use_surrogate: int = static()
    max_competitors: int = static()
    draws: int | None = static()


def least_sizes(min_split: Any, min_leaf: Any) -> tuple[Any, Any]:
    """The least rows to split and in a leaf. As in rpart, either sets the other's default."""
    if min_split is None:
        min_split = 20 if min_leaf is None else 3 * min_leaf
    if min_leaf is None:
        min_leaf = (min_split + 1) // 3 + (min_split < 2)  # A third, rounded, and at least 1.
    return min_split, min_leaf


@pytree
class State:
    trees: Trees
    queue: Queue
    store: Store
    listed: Int32[Array, " entries"]
    is_complete: Bool[Array, ""]


def sum_roots(target: Target, samples: AnySamples, schedule: Schedule) -> Sums:
    """[trees, classes] for each channel."""
    require_x64()
    return sum_spans(target, samples.listed(PAGE), _spans(samples), schedule)


def grow(
    binned: Binned,
    target: Target,
    samples: AnySamples,
    root_sums: Sums,
    objective: Objective,
    controls: Controls,
    schedule: Schedule,
) -> tuple[Trees, Bool[Array, ""]]:
    """Grow a tree on each sample. Also return whether they all fit in `schedule.max_splits`."""
    require_x64()
    grower = Grower(
        binned, target, objective, controls, schedule, len(samples.size) * samples.n_entries
    )
    state = lax.while_loop(
        lambda s: s.is_complete & (s.queue.head < s.queue.tail),
        grower.step,
        grower.plant(samples, root_sums),
    )
    return state.trees, state.is_complete


@dataclass(frozen=True)
class Grower:
    binned: Binned
    target: Target
    objective: Objective
    controls: Controls
    schedule: Schedule
    n_entries: int

    @property
    def divider(self) -> Divider:
        return Divider(self.binned, self.schedule, self.n_entries)

    def _source(self, quantities: int) -> Source:
        return Source(
            self.binned, self.target.first(quantities), self.schedule, self.controls.draws
        )

    def plant(self, samples: AnySamples, sums: Sums) -> State:
        controls, schedule, layout = self.controls, self.schedule, self.binned.layout
        roots, is_open = self._open(Waiting.roots(_spans(samples), sums, controls.seed))
        n_rules = controls.max_surrogates, controls.max_competitors
        room = empty_splits(schedule.max_splits, *n_rules, layout.level_words)
        trees = start_trees(self._describe(roots), room, uses_surrogates=controls.use_surrogate > 0)
        queue = Queue.empty(roots, len(is_open) + schedule.max_splits, serial=schedule.is_serial)
        n_parts = (1 + layout.has_missing) * (controls.max_surrogates > 0)
        store = (NodeStore if schedule.is_serial else BlockStore).empty(self._source(2), n_parts)
        listed = self.divider.make_room(samples)
        return State(trees, queue.push(roots, is_open), store, listed, jnp.array(True))

    def step(self, state: State) -> State:
        controls, schedule = self.controls, self.schedule
        # Apart, so that the queue is read before it is written, and so not copied.
        pop = partial(state.queue.pop, schedule.block)
        queue, block, real = apart(pop) if schedule.is_serial else pop()
        features = choose_features(self.binned, controls.draws, block.key, schedule)
        store, tables = state.store.count(self._source(2), state.listed, block, real, features)

        search = SplitSearch(
            self.objective.of(block.root[:, None]),
            self.target.encoding,
            controls.min_leaf,
            max_enumerated_levels(controls.draws),
        )
        candidates = search.run(features, tables)
        gain, lane = first_best(candidates.rules.score.T)
        best = take_each(candidates, lax.iota(jnp.int32, len(lane)), lane)
        has_gain = real & (gain > 0)
        number = state.trees.n_splits + count_before(has_gain)
        is_split = has_gain & (number < schedule.max_splits)

        store, division, majority, surrogates = self._divide(
            replace(state, store=store), block, best, lane, is_split, tables
        )
        left, right = self._children(block, best, division, state.trees.left_child(number))
        stats = (self._stats(nodes.sums) for nodes in (block, left, right))
        competitors = best_rules(candidates.rules, lane, controls.max_competitors, schedule)
        splits = Splits(
            block.node,
            self.objective.of(block.root).risk_drop(*stats),
            majority,
            self._shifted(best.rules, block.root),
            self._shifted(surrogates, block.root[:, None]),
            self._shifted(competitors, block.root[:, None]),
        )
        children, is_open = self._open(_interleave(left, right))
        is_open &= jnp.repeat(is_split, 2)
        if schedule.kept_tables:
            store, children = self._keep_tables(store, tables, children, is_open)

        leaves = self._describe(children)
        trees = record(state.trees, splits, leaves, number, is_split, serial=schedule.is_serial)
        all_fit = (is_split == has_gain).all()
        return State(trees, queue.push(children, is_open), store, division.listed, all_fit)

    def _divide(
        self,
        state: State,
        block: Waiting,
        best: Candidates,
        lane: jax.Array,
        is_split: jax.Array,
        tables: Tables,
    ) -> tuple[Store, Division, jax.Array, Rules]:
        """Send each row to a child; also return the majority sides and the surrogates."""
        controls, store, objective = self.controls, state.store, self.objective.of(block.root)
        left, right = (
            sum_classes(objective.weights(self._stats(sums))) for sums in (best.left, best.right)
        )
        majority = jnp.where(left * (1 + TIE) >= right, LEFT, RIGHT)
        majority = jnp.where(controls.use_surrogate == 2, majority, NO_SIDE).astype(jnp.int8)
        wanted = take(controls.all_surrogates, block.root) | self.binned.may_fail(best.rules)
        # Leaves need no lists of their rows, if the histogram says all that there is to record.
        is_needed = (
            wanted | (block.depth + 1 < controls.max_depth) | (len(best.left) < len(block.sums))
        )
        spans = block.spans.only(is_split & is_needed)
        division = self.divider.by_primary(state.listed, spans, best.rules)
        surrogates = empty_rules(
            (len(lane), controls.max_surrogates), self.binned.layout.level_words
        )
        if controls.max_surrogates:
            finder = SurrogateFinder(
                self._source(1), self.objective, controls.surrogates_ignore_missing
            )
            sides = division.left, division.right, division.unrouted
            nodes = Divided(block.root, block.sums, best, (left, right), lane, *sides, tables)
            store, surrogates = finder.find(
                nodes, wanted & is_split, division.listed, store, surrogates
            )
        if self.binned.layout.has_missing and controls.use_surrogate:
            division = self.divider.by_fallback(division, surrogates, majority)
        return store, division, majority, surrogates

    def _children(
        self, block: Waiting, best: Candidates, division: Division, left_node: jax.Array
    ) -> tuple[Waiting, Waiting]:
        spans, sums = (division.left, division.right), self._sum_sides(block, best, division)
        right_is_larger = sums[1][0].sum(-1) >= sums[0][0].sum(-1)

        def child(side: int) -> Waiting:
            return Waiting(
                node=left_node + side,
                root=block.root,
                depth=block.depth + 1,
                key=mix(block.key + (side + 1) * 0x3C6EF372),
                spans=spans[side],
                sums=sums[side],
                budget=block.budget - take(self.controls.alpha, block.root),
                ticket=jnp.full_like(left_node, NO_TICKET),
                is_larger=right_is_larger == side,
                sibling=left_node + 1 - side,
                sibling_spans=spans[1 - side],
            )

        return child(0), child(1)

    def _sum_sides(self, block: Waiting, best: Candidates, division: Division) -> tuple[Sums, Sums]:
        """The search has found most of the children's sums. Only the rest is read from the rows."""

        def over(target: Target, spans: Spans) -> Sums:
            return sum_spans(target, division.listed, spans, self.schedule)

        sides, spans = (best.left, best.right), (division.left, division.right)
        if division.late is not None:
            late = halves(over(self.target.first(2), join(*division.late)))
            sides = jax.tree.map(jnp.add, sides, late)
        squares, n_known = self.target.squares(), len(best.left)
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
    def _rows_may_stay(self) -> bool:
        return self.binned.layout.has_missing and self.controls.use_surrogate < 2

    def _open(self, nodes: Waiting) -> tuple[Waiting, jax.Array]:
        """Which nodes to search: not those whose subtrees could never pay for their splits."""
        controls, stats = self.controls, self._stats(nodes.sums)
        budget = jnp.minimum(nodes.budget, self.objective.of(nodes.root).most_to_gain(stats))
        is_large = stats.rows >= jnp.maximum(controls.min_split, 2 * controls.min_leaf)
        is_open = (
            is_large
            & (nodes.depth < controls.max_depth)
            & (budget > take(controls.alpha, nodes.root))
        )
        return replace(nodes, budget=budget), jnp.asarray(is_open)

    def _keep_tables(
        self, store: Store, tables: Tables, children: Waiting, is_open: jax.Array
    ) -> tuple[Store, Waiting]:
        is_large = self._stats(children.sums).rows >= self.schedule.rows_worth_keeping
        wanted = (is_open & children.is_larger & is_large).reshape(-1, 2).any(1)
        store, ticket = store.keep(tables, wanted & (not self._rows_may_stay))
        return store, replace(children, ticket=jnp.repeat(ticket, 2))

    def _shifted(self, rules: Rules, root: jax.Array) -> Rules:
        shift = take(self.controls.threshold_shift, root, rules.feature)
        return replace(rules, threshold=rules.threshold + shift)

    def _stats(self, sums: Sums) -> Stats:
        return self.target.encoding.decode(tuple(channel.T for channel in sums))

    def _describe(self, nodes: Waiting) -> Nodes:
        return describe(nodes, self._stats(nodes.sums), self.objective)


def _spans(samples: AnySamples) -> Spans:
    starts = lax.iota(jnp.int32, len(samples.size)) * samples.n_entries
    return Spans(starts, jnp.asarray(samples.size))


def _interleave(left: Waiting, right: Waiting) -> Waiting:
    return jax.tree.map(lambda a, b: jnp.stack([a, b], 1).reshape(-1, *a.shape[1:]), left, right)
