"""Routing the folds' rows down a batch's trees, for an accelerator or the host to score."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxcart.core.arrays import bucket, namespace, pad_rows, take_rows
from jaxcart.core.predictions import Predictions
from jaxcart.core.trees.growing.samples import Lists
from jaxcart.core.trees.held_out import route_held_out, score_prunings
from jaxcart.core.trees.tree import Trees
from jaxcart.runtime.transfers import padded
from jaxcart.training.trees.batches import Batch
from jaxcart.training.trees.prepared import Prepared

_MOST_SCORED = 2**24  # Predictions at once, on an accelerator.


def _route(table: Prepared, batch: Batch, lists: Lists) -> Iterator[jax.Array]:
    """Send each root its list, a piece of all lists at a time."""
    raw, run = table.raw, batch.run
    size = min(raw.most_rows, bucket(lists.rows.size, 2048))
    size = min(raw.size, bucket(table.length // 8, 2048)) if run.backend.is_host else size
    for rows, roots in zip(*run.anywhere(_in_pieces, lists, size=size), strict=True):
        inputs = batch.trees, raw.take(rows, size), roots
        yield run.natively(route_held_out, *inputs, backend=run.backend)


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
    ends = list(_route(table, batch, lists))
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


class Entries(NamedTuple):
    """A root's rows, or pools of those that share a node and a class: see `Predictions`."""

    ends: np.ndarray
    truth: np.ndarray
    weight: np.ndarray
    variance: np.ndarray | None = None

    def pooled(self, n_classes: int) -> "Entries":
        """A cp then costs a tree's nodes instead of its rows."""
        ends, truth, weight, _ = self if self.weight.all() else take_rows(self, self.weight > 0)
        is_numeric = truth.dtype.kind == "f"
        place, cells = pd.factorize(ends if is_numeric else ends * np.int64(n_classes) + truth)
        total = np.bincount(place, weight)
        if not is_numeric:
            return Entries(cells // n_classes, cells % n_classes, total)
        member = np.empty(len(cells))  # Measured from one of its rows, a constant pool is exact.
        member[place] = truth
        offset, share = truth - member[place], weight / total[place]
        mean = np.bincount(place, share * offset)
        variance = np.bincount(place, share * (offset - mean[place]) ** 2)
        return Entries(cells, member + mean, total, variance)


def route_rows(table: Prepared, batch: Batch, lists: Lists, *, pools: bool) -> list[Entries]:
    """Each root's rows, on the host."""
    ends = np.concatenate(list(map(batch.fetch, _route(table, batch, lists))))
    y, weight, by_root = np.asarray(table.data.y), table.data.weight, []
    for rows, own in zip(lists.apart(), ends[: lists.rows.size].reshape(lists.shape), strict=True):
        weights = np.ones(len(rows)) if weight is None else weight[rows]
        entries = Entries(own[: len(rows)], y[rows], weights)
        by_root.append(entries.pooled(table.stats.encoding.n_classes) if pools else entries)
    return by_root
