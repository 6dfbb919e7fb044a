"""Scoring every cp from one pass of each row down its fold's tree."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import bucket
from jaxcart.core.native import Style, add, loop, read
from jaxcart.core.predictions import Predictions
from jaxcart.core.trees.indexing import DROP, take
from jaxcart.core.trees.links import links_of, routes_of
from jaxcart.core.trees.pruning import survives
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.spans import zero_sums
from jaxcart.core.trees.target import Stats, Sums, Target
from jaxcart.core.trees.tree import LEAF, Trees, levels
from jaxcart.estimators.trees.batches import Batch
from jaxcart.estimators.trees.chunks import pad_rows
from jaxcart.estimators.trees.plans import CartPlan


@dataclass(frozen=True)
class Routed:
    """Where some rows ended in a batch of grown trees."""

    plan: CartPlan
    batch: Batch
    sums: Sums  # [nodes, classes], of the rows that ended at each node.
    ends: list[tuple[np.ndarray, np.ndarray]] | None  # For each root, its rows and their nodes.

    @functools.cached_property
    def own(self) -> Stats:
        return self._decode(self.sums)

    @functools.cached_property
    def passing(self) -> Stats:
        """Of the rows that ended at each node or below it."""
        pool, sums = self.batch.pool, tuple(channel.copy() for channel in self.sums)
        for splits in reversed(levels(pool)):
            children = slice(pool.left_child(splits[0]), pool.left_child(splits[-1] + 1))
            for channel in sums:
                channel[pool.splits.node[splits]] += (
                    channel[children][::2] + channel[children][1::2]
                )
        return self._decode(sums)

    def _decode(self, sums: Sums) -> Stats:
        return self.plan.table.target.encoding.decode(tuple(channel.T for channel in sums))


def route_rows(
    plan: CartPlan, batch: Batch, lists: Sequence[np.ndarray] | None, *, per_row: bool
) -> Routed:
    """Send each root its list of rows; by default, those that its fold holds out."""
    table, folds = plan.table, plan.folds
    assert folds is not None
    numbers = batch.numbers[(batch.numbers >= 0) & (batch.numbers < len(folds))]
    raw = table.raw
    if (
        lists is None
        and not per_row
        and plan.assignment is not None
        and 4 * len(numbers) > len(folds)
    ):
        span = table.data.n_rows, numbers[0], len(numbers)
        parts = (
            _route_assigned(
                batch.on_device, table.target, raw.chunk(start), start, plan.assignment, *span
            )
            for start in raw.starts
        )
        sums = jax.device_get(functools.reduce(_add, parts))
        return Routed(plan, batch, tuple(channel[: batch.pool.n_nodes] for channel in sums), None)

    lists = [folds.test(number) for number in numbers] if lists is None else lists
    sizes = [len(rows) for rows in lists]
    rows, roots = np.concatenate(lists), np.repeat(np.arange(len(lists), dtype=np.int32), sizes)
    size = min(raw.size, bucket(table.length // 8, 2048))
    sums, ends = (), []
    for start in range(0, len(rows), size):
        some, their_roots = (
            rows[start : start + size],
            pad_rows(roots[start : start + size], size, -1),
        )
        places = table.order.places(some) if table.order else some
        listed = pad_rows(places.astype(np.int32), size)
        nodes, part = batch.run.natively(
            _route,
            batch.on_device,
            table.target,
            raw.borrow(some)[:size] if table.run.is_native else raw.take(some, size),
            listed,
            their_roots,
            style=table.run.style,
        )
        part = tuple(np.asarray(channel)[: batch.pool.n_nodes] for channel in part)
        sums = jax.tree.map(np.add, sums, part) if sums else part
        ends += [np.asarray(nodes)[: len(some)]] if per_row else []
    by_root = (
        list(zip(lists, np.split(np.concatenate(ends), np.cumsum(sizes)[:-1]), strict=True))
        if per_row
        else None
    )
    return Routed(plan, batch, sums, by_root)


def _route(
    trees: Trees, target: Target, X: jax.Array, rows: jax.Array, roots: jax.Array, style: Style
) -> tuple[jax.Array, Sums]:
    """A row whose root is negative is padding."""
    links = links_of(routes_of(trees), X.shape[1])
    nodes = route(links, X, jnp.maximum(roots, 0)[None], style=style)[0]
    n_nodes, n_classes = len(trees.nodes.split), target.encoding.n_classes
    label = 0 if target.label is None else take(target.label, rows)
    cells = jnp.where(roots >= 0, nodes, n_nodes).astype(jnp.int64) * n_classes + label
    # A scalar for the count: JAX 0.12 would rebuild an array of ones for every row.
    addends = [jnp.int32(1), *(take(limb, rows) for limb in target.limbs)]

    def add_all(total: jax.Array, addends: jax.Array) -> jax.Array:
        if style != "serial":
            return total.at[jnp.where(roots >= 0, cells, len(total))].add(addends, **DROP)

        def add_row(i: jax.Array, total: jax.Array) -> jax.Array:
            return add(total, read(cells, i), read(addends, i) if addends.ndim else addends)

        return loop(len(rows), add_row, total)

    sums = map(add_all, zero_sums(target, (n_nodes + 1) * n_classes), addends)
    return nodes, tuple(channel.reshape(-1, n_classes) for channel in sums)


@jax.jit
def _route_assigned(
    trees: Trees,
    target: Target,
    X: jax.Array,
    start: int,
    assignment: jax.Array,
    n_rows: int,
    first: int,
    count: int,
) -> Sums:
    rows = start + jnp.arange(len(X))
    roots = take(assignment, rows).astype(jnp.int32) - first
    roots = jnp.where((rows < n_rows) & (roots < count), roots, -1).astype(jnp.int32)
    return _route(trees, target, X, rows, roots, "wide")[1]


_add = jax.jit(lambda first, second: jax.tree.map(jnp.add, first, second))


class Prunings:
    """A batch's trees pruned at any cp: a node is reached if its parent's split survives."""

    def __init__(self, pool: Trees, complexity: np.ndarray) -> None:
        self.pool = pool
        self.own = np.append(complexity, -np.inf)[pool.nodes.split]
        self.above = np.append(np.full(pool.n_roots, np.inf), complexity.repeat(2))
        order = np.argsort(pool.nodes.root.astype(np.int16), kind="stable")
        self.members = np.split(order, np.cumsum(np.bincount(pool.nodes.root))[:-1])

    def predict(self, routed: Routed, root: int, cps: np.ndarray, *, proba: bool) -> Predictions:
        """[cps, rows] predictions of one tree; pooled by node unless `routed` has `ends`."""
        nodes, data = self.members[root], routed.plan.table.data
        weight: np.ndarray
        variance = None
        if routed.ends is not None:
            rows, ends = routed.ends[root]
            truth = np.asarray(data.y)[rows]
            weight = np.ones(len(rows)) if data.weight is None else np.asarray(data.weight)[rows]
            ends = self._cut_back(nodes, cps)[:, np.searchsorted(nodes, ends)]
        else:
            ends, truth, weight, variance = self._pool(routed, nodes, cps)
        value = self.pool.nodes.value
        if data.classes is None:
            return Predictions(truth, weight, value[ends, 0], None, variance)
        return Predictions(
            truth, weight, self.pool.nodes.label[ends], value[ends] if proba else None
        )

    def size(self, routed: Routed, root: int) -> int:
        """About how many numbers `predict` returns for each cp."""
        rows = 0 if routed.ends is None else len(routed.ends[root][0])
        return max(rows, len(self.members[root])) * self.pool.nodes.value.shape[1]

    def _cut_back(self, nodes: np.ndarray, cps: np.ndarray) -> np.ndarray:
        """[cps, nodes]: the ancestor at which a row that ended at each node ends instead."""
        pool, ends = self.pool, np.tile(nodes, (len(cps), 1))
        depth = pool.nodes.depth[nodes]
        for level in np.split(np.arange(len(nodes)), np.flatnonzero(np.diff(depth)) + 1)[1:]:
            parents = np.searchsorted(nodes, pool.splits.node[pool.parent_split(nodes[level])])
            is_reached = survives(self.above[nodes[level]], cps[:, None])
            ends[:, level] = np.where(is_reached, nodes[level], ends[:, parents])
        return ends

    def _pool(self, routed: Routed, nodes: np.ndarray, cps: np.ndarray) -> tuple[np.ndarray, ...]:
        """Entries for the rows that pass through each node, which count where it is a leaf, and
        for those that stay at a split, which count where it survives."""
        nodes, cps = nodes[survives(self.above[nodes], cps.min())], cps[:, None]
        can_be_leaf = nodes[self.above[nodes] > self.own[nodes]]
        ends, truth, weight, variance = _entries(routed, routed.passing, can_be_leaf)
        is_leaf = survives(self.above[ends], cps) & ~survives(self.own[ends], cps)
        at_leaves = ends, truth, is_leaf * weight, variance

        inner = nodes[self.pool.nodes.split[nodes] != LEAF]
        ends, truth, weight, variance = _entries(routed, routed.own, inner)
        if not len(ends):
            return at_leaves
        at_splits = ends, truth, survives(self.own[ends], cps) * weight, variance
        return tuple(np.concatenate(pair, -1) for pair in zip(at_leaves, at_splits, strict=True))


def _entries(routed: Routed, stats: Stats, nodes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The node, truth, weight and variance of each class with weight at these nodes."""
    classes, places = np.nonzero(stats.weight[:, nodes])
    ends = nodes[places]
    weight = np.asarray(stats.weight[classes, ends])
    if stats.moment is None or stats.squares is None:
        return ends, classes, weight, np.zeros_like(weight)
    mean = stats.moment[ends] / weight
    variance = np.maximum(stats.squares[ends] / weight - mean**2, 0)
    return ends, routed.plan.table.target.encoding.centre + mean, weight, variance


def in_pieces(items: Sequence[int], entries_each: int) -> Iterator[Sequence[int]]:
    """Few enough candidates at a time that their predictions stay small."""
    size = max(1, 2**23 // max(entries_each, 1))
    return (items[start : start + size] for start in range(0, len(items), size))
