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
from jaxcart.core.trees.binning.edges import sample_rows
from jaxcart.core.trees.tree import with_own_words
from jaxcart.runtime.transfers import shareable_copy
from jaxcart.training.trees.batches import grow_all
from jaxcart.training.trees.fitting import fetch_final
from jaxcart.training.trees.plans import CartPlan, usable_rows
from jaxcart.training.trees.prediction import final_nodes
from jaxcart.training.trees.prepared import Prepared
from jaxcart.training.trees.row_order import RowOrder
from jaxcart.training.trees.settings import Limits

_LEAST_ROWS = 2**21
_LEAST_FOLDS = 3
_PILOT_ROWS = 2**17
_PILOT = Limits(cp=-np.inf, max_depth=10, min_split=20)  # Node numbers fit in 16 bits.


def sorted_for_folds(table: Prepared, options: Mapping[str, Any], folds: Folds | None) -> Prepared:
    """Where that pays. The given table must not be used again."""
    is_large = table.binned.by_column is None and table.data.n_rows >= _LEAST_ROWS
    if not (table.run.backend.is_scalar and is_large and folds and len(folds) >= _LEAST_FOLDS):
        return table
    order = RowOrder.by(_pilot_leaves(table, options))

    def arranged(values: jax.Array) -> jax.Array:
        return jax.device_put(order.arrange(shareable_copy(values, values.shape)), table.run.device)

    order.arrange(np.asarray(table.binned.words))  # In place: they are the host's own array.
    label, limbs = jax.tree.map(arranged, (table.stats.label, table.stats.limbs))
    stats = replace(table.stats, label=label, limbs=limbs)
    return replace(table, stats=stats, all_stats=stats, order=order)


def _pilot_leaves(table: Prepared, options: Mapping[str, Any]) -> np.ndarray:
    in_sample = np.zeros(table.data.n_rows, bool)
    in_sample[sample_rows(len(in_sample), usable_rows(table, options), _PILOT_ROWS)] = True
    plan = CartPlan(replace(table, usable=in_sample), {**options, "downsample": None}, _PILOT)
    ((tree, _),) = grow_all(plan, lambda batch: fetch_final(plan, batch, [])[0])
    return np.asarray(final_nodes(with_own_words(tree), table.raw.X, table.run.device))
