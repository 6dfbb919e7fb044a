"""The sequence of pruned trees, and rpart's cross-validation of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxcart.core.trees.criteria.classification import Classification
from jaxcart.core.trees.growing.samples import Lists
from jaxcart.core.trees.pruning import count_surviving, survives
from jaxcart.core.trees.tree import Trees
from jaxcart.training.trees.batches import Batch
from jaxcart.training.trees.held_out import route_rows
from jaxcart.training.trees.plans import CartPlan, usable_rows


def make_cp_table(tree: Trees, complexity: np.ndarray, cp: float) -> pd.DataFrame:
    """A row for each distinct complexity, for the tree pruned there, and a last one for `cp`."""
    order = np.argsort(-complexity, kind="stable")
    ranked = complexity[order]
    n_splits = np.flatnonzero(survives(np.append(np.inf, ranked), np.append(ranked, -np.inf)))
    if cp < 0 and (complexity > 0).all():
        cp = 0.0
    saved = np.append(0, np.cumsum(tree.splits.risk_drop[order]))[n_splits]
    return pd.DataFrame(
        {
            "cp": np.append(ranked, cp)[n_splits],
            "n_splits": n_splits,
            "rel_error": np.maximum(1 - saved / (tree.nodes.risk[0] or 1), 0),
        }
    )


def choose_cp(table: pd.DataFrame, rule: str) -> float:
    """The cp of the smallest tree with the least xerror, or within one standard error of it."""
    if "xerror" not in table:
        raise ValueError(f"prune({rule!r}) needs cross-validated errors. Fit with xval=10, say.")
    xerror = table["xerror"].to_numpy()
    margin = table["xstd"].iloc[xerror.argmin()] if rule == "one_se" else 0
    return float(table["cp"].iloc[np.argmin(survives(xerror, xerror.min() + margin))])


@dataclass(frozen=True)
class HeldOutErrors:
    """Weighted sums of the errors and their squares, as [2, classes, ...]: with every tree cut to
    its root, and the change that each split makes."""

    at_roots: np.ndarray
    changes: np.ndarray
    complexity: np.ndarray  # Of each split, on the scale of the final tree's cp.
    weight: np.ndarray  # Held out, by class.
    root_loss: float  # Of the final tree's root on its training rows, which errors are shares of.


def held_out_errors(plan: CartPlan, batch: Batch, complexity: Any) -> HeldOutErrors:
    pool, table, folds = batch.pool, plan.table, plan.folds
    assert folds is not None
    reference = table.stats.encoding.decode(tuple(a[:, None] for a in plan.controls.reference))
    criterion = plan.criterion.for_trees(reference)
    tests = list(map(folds.test, plan.folds_in(batch.numbers)))
    if (usable := usable_rows(table, plan.options)) is not None:
        tests = [rows[usable[rows]] for rows in tests]
    lists = Lists.stack(tests, len(tests), max(1, *map(len, tests)))

    by_root = route_rows(table, batch, lists, pools=isinstance(criterion, Classification))
    node, truth, weight = map(np.concatenate, zip(*(own[:3] for own in by_root), strict=True))
    if isinstance(criterion, Classification):
        class_weight = criterion.class_weight
        group, weight = truth, weight * class_weight[truth, 0]
        stakes = (criterion.risk_weight / np.where(class_weight, class_weight, 1))[:, 0]
        loss = criterion.loss

        def error(truth: np.ndarray, node: np.ndarray) -> Any:
            label = pool.nodes.label[node]
            return stakes[truth] * (truth != label if loss is None else loss[truth, label])
    else:
        group = np.zeros(len(node), int)

        def error(truth: np.ndarray, node: np.ndarray) -> Any:
            return (truth - pool.nodes.value[node, 0]) ** 2

    n_classes, n_places = len(reference.weight), pool.n_splits + 1  # The last place is the roots'.
    sums, held_out = np.zeros((2, n_classes * n_places)), np.bincount(group, weight, n_classes)
    own = error(truth, node)
    while len(node):  # Each row climbs to its root.
        split = pool.parent_split(node)
        has_parent = split >= 0
        node = np.append(pool.splits.node, np.int32(0))[np.where(has_parent, split, -1)]
        above = np.where(has_parent, error(truth, node), 0)
        place = group * n_places + np.where(has_parent, split, n_places - 1)
        for total, change in zip(sums, (own - above, own**2 - above**2), strict=True):
            total += np.bincount(place, weight * change, len(total))
        node, truth, group, weight, own = (
            np.asarray(a)[has_parent] for a in (node, truth, group, weight, above)
        )

    roots = pool.nodes.root[pool.splits.node]
    share = pool.nodes.weight[roots].sum(1) / criterion.weights(reference).sum()
    scale = pool.nodes.risk[roots] / (share * (criterion.risk(reference)[0] or 1))
    sums = sums.reshape(2, n_classes, n_places)
    if isinstance(criterion, Classification):
        criterion = replace(criterion, prunes_impurity=False)
    complexity = np.asarray(complexity)[: pool.n_splits] * np.where(scale > 0, scale, 1)
    return HeldOutErrors(
        sums[..., -1], sums[..., :-1], complexity, held_out, criterion.risk(reference)[0]
    )


def add_xerror(table: pd.DataFrame, tree: Trees, parts: Sequence[HeldOutErrors]) -> pd.DataFrame:
    """Each row is scored at the geometric mean of the cps between which it is the pruned tree."""
    cps = table["cp"].to_numpy()
    typical = np.where(cps[1:] < 0, -np.inf, np.sqrt(cps[:-1] * np.maximum(cps[1:], 0)))
    typical = np.append(10 * cps[0] if len(cps) > 1 and cps[0] > 0 else np.inf, typical)
    sums, held_out = np.zeros((2, 1, 1)), np.zeros(1)
    for part in parts:
        order = np.argsort(-part.complexity, kind="stable")
        running = np.cumsum(
            np.concatenate([part.at_roots[..., None], part.changes[..., order]], -1), -1
        )
        sums = sums + running[..., count_surviving(part.complexity[order], typical)]
        held_out = held_out + part.weight
    # Where rows are held out unevenly, or were downsampled, each class counts as it did in the fit.
    weight = tree.nodes.weight[0]
    errors, squares = np.einsum("k,ikc->ic", weight / np.where(held_out > 0, held_out, 1), sums)
    spread = np.sqrt(np.maximum(squares - errors**2 / weight.sum(), 0))
    scale = parts[0].root_loss or 1
    return table.assign(xerror=errors / scale, xstd=spread / scale)
