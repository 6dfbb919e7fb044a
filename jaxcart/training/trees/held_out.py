"""Routing the folds' rows down a batch's trees, and predicting them at every cp."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import bucket, namespace, pad_rows
from jaxcart.core.predictions import Predictions
from jaxcart.core.trees.criteria.sums import Encoding, RowStats, Stats, Sums
from jaxcart.core.trees.growing.samples import Lists
from jaxcart.core.trees.held_out import cut_back, predictions_at, route_and_sum, score_prunings
from jaxcart.core.trees.pruning import survives
from jaxcart.core.trees.tree import LEAF, Trees, levels
from jaxcart.runtime.transfers import padded
from jaxcart.training.trees.batches import Batch
from jaxcart.training.trees.prepared import Prepared

_MOST_SCORED = 2**24  # Predictions at once, on an accelerator.


def _route(
    table: Prepared, batch: Batch, lists: Lists, stats: RowStats | None
) -> Iterator[tuple[jax.Array, Sums]]:
    """Send each root its list, a piece of all lists at a time."""
    raw, run = table.raw, batch.run
    size = min(raw.most_rows, bucket(lists.rows.size, 2048))
    size = min(raw.size, bucket(table.length // 8, 2048)) if run.backend.is_host else size
    for rows, roots in zip(*run.anywhere(_in_pieces, lists, size=size), strict=True):
        inputs = batch.trees, raw.take(rows, size), roots, stats, table.places(rows)
        yield run.natively(route_and_sum, *inputs, backend=run.backend)


def _in_pieces(lists: Lists, size: int) -> tuple[Any, Any]:
    xp, length = namespace(lists.rows), -(-lists.rows.size // size) * size
    roots = xp.where(lists.is_listed, xp.arange(len(lists.size), dtype=np.int32)[:, None], -1)
    parts = pad_rows(lists.rows.ravel(), length), pad_rows(roots.ravel(), length, -1)
    return parts[0].reshape(-1, size), parts[1].reshape(-1, size)


def device_scorer(
    table: Prepared, batch: Batch, lists: Lists, score: Callable[[Predictions], Any]
) -> Callable[[jax.Array, np.ndarray], jax.Array]:
    """From complexities and cps, the [cps, folds, metrics] scores, and some spare ones."""
    lists = jax.device_put(lists, table.run.device)
    ends = [nodes for nodes, _ in _route(table, batch, lists, None)]
    data, n_classes = table.data, table.stats.encoding.n_classes
    y, weight = jax.tree.map(lambda a: padded(a, table.length, table.run), (data.y, data.weight))
    each = max(lists.rows.size * n_classes, len(batch.trees.nodes.split))

    def of_cps(complexity: jax.Array, cps: np.ndarray) -> jax.Array:
        at_once = min(bucket(_MOST_SCORED // each + 1, 2) // 2, bucket(len(cps), 1, 8))
        cps = pad_rows(cps, -(-len(cps) // at_once) * at_once)
        inputs = batch.trees, complexity, cps, (ends, lists, y, weight)
        return batch.run(_score, *inputs, score=score, at_once=at_once)

    return of_cps


def _score(trees: Trees, complexity: Any, cps: Any, routed: Any, **how: Any) -> jax.Array:
    ends, lists, y, weight = routed
    ends = jnp.concatenate(ends)[: lists.rows.size].reshape(lists.shape)
    weight = jnp.where(lists.is_listed, 1.0 if weight is None else weight[lists.rows], 0)
    return score_prunings(trees, complexity, cps, (ends, y[lists.rows], weight), **how)


@dataclass(frozen=True)
class RowEnds:
    """For each root, its rows' truths and weights and the nodes at which they ended."""

    pool: Trees
    by_root: list[tuple[np.ndarray, np.ndarray, np.ndarray]]

    @staticmethod
    def route(table: Prepared, batch: Batch, lists: Lists) -> "RowEnds":
        parts = [batch.fetch(nodes) for nodes, _ in _route(table, batch, lists, None)]
        ends = np.concatenate(parts)[: lists.rows.size].reshape(lists.shape)
        y, weight = np.asarray(table.data.y), table.data.weight
        by_root = [
            (y[rows], np.ones(len(rows)) if weight is None else weight[rows], own[: len(rows)])
            for rows, own in zip(lists.apart(), ends, strict=True)
        ]
        return RowEnds(batch.pool, by_root)

    @property
    def size(self) -> int:
        """About how many predictions each cp takes."""
        return max(len(self.pool.nodes.split), *(len(ends) for *_, ends in self.by_root))

    def predict(
        self, complexity: np.ndarray, cps: np.ndarray, proba: bool
    ) -> Iterator[Predictions]:
        """For each root, [cps, rows] predictions."""
        cut = cut_back(self.pool, complexity, cps)
        for truth, weight, ends in self.by_root:
            yield predictions_at(self.pool.nodes, cut[:, ends], truth, weight, proba)


@dataclass(frozen=True)
class NodeSums:
    """The same, pooled by node. On a CPU, a cp then costs a tree's nodes instead of its rows."""

    pool: Trees
    n_roots: int
    encoding: Encoding
    sums: Sums  # [nodes, classes], of the rows that ended at each node.

    @staticmethod
    def route(table: Prepared, batch: Batch, lists: Lists) -> "NodeSums":
        pool, sums = batch.pool, ()
        for _, part in _route(table, batch, lists, table.all_stats):
            part = tuple(np.asarray(channel)[: pool.n_nodes] for channel in part)
            sums = jax.tree.map(np.add, sums, part) if sums else part
        return NodeSums(pool, len(lists.size), table.stats.encoding, sums)

    @property
    def size(self) -> int:
        return len(self.pool.nodes.split)

    @functools.cached_property
    def own(self) -> Stats:
        return self.encoding.of_nodes(self.sums)

    @functools.cached_property
    def passing(self) -> Stats:
        """Of the rows that ended at each node or below it."""
        pool, sums = self.pool, tuple(channel.copy() for channel in self.sums)
        for splits in reversed(levels(pool)):
            parents, left = pool.splits.node[splits], pool.left_child(splits)
            for channel in sums:
                channel[parents] += channel[left] + channel[left + 1]
        return self.encoding.of_nodes(sums)

    def predict(
        self, complexity: np.ndarray, cps: np.ndarray, proba: bool
    ) -> Iterator[Predictions]:
        """Entries for the rows that pass through each node, which count where it is a leaf, and
        for those that stay at a split, which count where it survives."""
        nodes, cps = self.pool.nodes, cps[:, None]
        own = np.append(complexity, -np.inf)[nodes.split]
        above = np.append(np.full(self.pool.n_roots, np.inf), complexity.repeat(2))
        is_reached = survives(above, cps.min())
        for root in range(self.n_roots):
            is_own = is_reached & (nodes.root == root)
            at_leaves = self._entries(self.passing, is_own & (above > own))
            at_splits = self._entries(self.own, is_own & (nodes.split != LEAF))
            ends, truth, weight, variance = map(np.append, at_leaves, at_splits)
            stays = np.arange(len(ends)) >= len(at_leaves[0])
            counts = survives(above[ends], cps) & (survives(own[ends], cps) == stays)
            yield predictions_at(nodes, ends, truth, counts * weight, proba, variance)

    def _entries(self, stats: Stats, is_wanted: np.ndarray) -> tuple[np.ndarray, ...]:
        """The node, truth, weight and variance of each class with weight at these nodes."""
        nodes = np.flatnonzero(is_wanted)
        classes, places = np.nonzero(stats.weight[:, nodes])
        ends = nodes[places]
        weight = np.asarray(stats.weight[classes, ends])
        if stats.moment is None or stats.squares is None:
            return ends, classes, weight, np.zeros_like(weight)
        mean = stats.moment[ends] / weight
        variance = np.maximum(stats.squares[ends] / weight - mean**2, 0)
        return ends, self.encoding.centre + mean, weight, variance
