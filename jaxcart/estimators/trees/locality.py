"""Bringing together the rows that share their nodes, in a table far larger than a CPU's cache.

Reading a deep node's scattered rows takes half the time of growing a tree. The folds' trees are
much like one grown on a sample, so rows sorted by its leaves come in runs. No result depends on
their order, since all sums are of integers.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcart.core.folds import Folds
from jaxcart.estimators.memory import shareable_zeros
from jaxcart.estimators.trees.batches import grow_all
from jaxcart.estimators.trees.bins import sample_rows
from jaxcart.estimators.trees.plans import CartPlan, usable_rows
from jaxcart.estimators.trees.prediction import final_nodes
from jaxcart.estimators.trees.row_order import RowOrder
from jaxcart.estimators.trees.settings import Limits
from jaxcart.estimators.trees.table import Table

_LEAST_ROWS = 2**21
_LEAST_FOLDS = 3
_PILOT_ROWS = 2**17
_PILOT_LIMITS = Limits(cp=-np.inf, max_depth=10, min_split=20)  # Node numbers fit in 16 bits.


def sorted_for_folds(table: Table, options: Mapping[str, Any], folds: Folds | None) -> Table:
    """Where that pays. The given table must not be used again."""
    is_large = table.binned.by_column is None and table.data.n_rows >= _LEAST_ROWS
    if not (table.run.is_native and is_large and folds and len(folds) >= _LEAST_FOLDS):
        return table
    order = RowOrder.by(_pilot_leaves(table, options))

    def arranged(values: jax.Array) -> jax.Array:
        copy = shareable_zeros(values.shape, values.dtype)
        copy[:] = values
        return jax.device_put(order.arrange(copy), table.device)

    # In place: a native table keeps its words on the host.
    order.arrange(np.asarray(table.binned.words))
    label, limbs = jax.tree.map(arranged, (table.target.label, table.target.limbs))
    target = replace(table.target, label=label, limbs=limbs)
    return replace(table, target=target, summed=target, order=order)


def _pilot_leaves(table: Table, options: Mapping[str, Any]) -> np.ndarray:
    in_sample = np.zeros(table.data.n_rows, bool)
    in_sample[sample_rows(len(in_sample), usable_rows(table, options), _PILOT_ROWS)] = True
    plan = CartPlan(
        replace(table, usable=in_sample), {**options, "downsample": None}, _PILOT_LIMITS
    )
    (tree,) = grow_all(plan, lambda batch: batch.tree(0, np.ones(batch.pool.n_splits, bool))[0])
    return np.asarray(final_nodes(tree, table.raw.X, table.device))
