"""Fitting one CART, or a whole grid of them on folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxcart.core.folds import Folds
from jaxcart.core.trees.pruning import survives
from jaxcart.core.trees.tree import Trees, importances
from jaxcart.estimators.batch import FoldResult, Options, Request
from jaxcart.estimators.trees.batches import Batch, grow_all, root_stats
from jaxcart.estimators.trees.cp_table import add_xerror, held_out_errors, make_cp_table
from jaxcart.estimators.trees.held_out import Prunings, in_pieces, route_rows
from jaxcart.estimators.trees.plans import CartPlan
from jaxcart.estimators.trees.settings import Limits, group_candidates, size_limits, wants_xval
from jaxcart.estimators.trees.table import Table

Attributes = dict[str, Any]

_LIMITS = "cp", "max_depth", "min_samples_split", "min_samples_leaf"


def describe(tree: Trees, complexity: np.ndarray, cp: float, n_features: int) -> Attributes:
    credit = importances(tree, n_features)
    return {
        "tree_": tree,
        "complexity_": complexity,
        "cp_table_": make_cp_table(tree, complexity, cp),
        "feature_importances_": credit / (credit.sum() or 1),
    }


def fit_tree(table: Table, options: Options, xval: Folds | None) -> Attributes:
    """The tree on all rows, with those of the `xval` folds in the same batch."""
    limits = size_limits(options)[0]
    plan = CartPlan(table, options, limits)
    if xval is not None:
        plan = replace(plan, folds=xval, reference=root_stats(plan))

    def use(batch: Batch) -> tuple[Any, Any]:
        complexity = _complexities(plan, batch, limits)
        has_folds = batch.numbers[0] < plan.n_folds
        errors = held_out_errors(plan, batch, complexity) if has_folds else None
        return errors, _final_tree(
            plan, batch, limits, complexity
        ) if plan.n_folds in batch.numbers else None

    errors, fitted = zip(*grow_all(plan, use), strict=True)
    attributes = fitted[0]
    if plan.reference is not None:
        parts = [part for part in errors if part is not None]
        attributes["cp_table_"] = add_xerror(attributes["cp_table_"], attributes["tree_"], parts)
    return attributes


def _complexities(plan: CartPlan, batch: Batch, limits: Limits) -> np.ndarray:
    return batch.complexities(
        limits.max_depth, limits.min_split, exact=plan.options["pruning"] != "rpart"
    )


def _final_tree(plan: CartPlan, batch: Batch, limits: Limits, complexity: np.ndarray) -> Attributes:
    tree, splits = batch.tree(plan.n_folds - int(batch.numbers[0]), survives(complexity, limits.cp))
    return describe(tree, complexity[splits], limits.cp, len(plan.table.data.schema.columns))


def fit_grid(
    table: Table, options: Options, request: Request, report: Callable[[FoldResult], None]
) -> Callable[[Options], Attributes | None]:
    """Report every candidate on every fold. Return what gives a candidate's fit to all rows, if
    its tree was in the batch."""
    settings = [{**options, **candidate} for candidate in request.candidates]
    limits, min_leaves = zip(*map(size_limits, settings), strict=True)
    groups = group_candidates(request.candidates, _LIMITS, min_leaves)
    final = request.refit and len(groups) == 1 and not wants_xval(settings[0]["xval"])
    for members in groups:
        own_limits = {number: limits[number] for number in members}
        plan = CartPlan(
            table,
            settings[members[0]],
            Limits.loosest([*own_limits.values()]),
            request.folds,
            final,
        )
        with_final = _score_group(plan, own_limits, request, report)

    def refit(candidate: Options) -> Attributes | None:
        chosen = size_limits({**options, **candidate})[0]
        return (
            _final_tree(plan, with_final, chosen, _complexities(plan, with_final, chosen))
            if final
            else None
        )

    return refit


def _score_group(
    plan: CartPlan,
    limits: Mapping[int, Limits],
    request: Request,
    report: Callable[[FoldResult], None],
) -> Batch:
    """Score candidates that share their grown trees, and return the final tree's batch."""
    by_shape: dict[Limits, list[int]] = {}
    for number, own in limits.items():
        by_shape.setdefault(replace(own, cp=0), []).append(number)

    def route(batch: Batch) -> tuple[Batch, Sequence[Any], list[np.ndarray]]:
        folds = batch.numbers[(batch.numbers >= 0) & (batch.numbers < plan.n_folds)]
        if not len(folds):
            return batch, (), []
        lists = [None, *([list(map(request.folds.train, folds))] if request.train_scores else [])]
        routed = [route_rows(plan, batch, rows, per_row=request.per_row) for rows in lists]
        return batch, routed, [_complexities(plan, batch, shape) for shape in by_shape]

    first = None
    for batch, routed, complexities in grow_all(plan, route):
        first = first or batch
        for complexity, members in zip(complexities, by_shape.values(), strict=False):
            prunings = Prunings(batch.pool, complexity)
            for root, fold in enumerate(batch.numbers.tolist()):
                if not 0 <= fold < plan.n_folds:
                    continue
                for some in in_pieces(members, prunings.size(routed[-1], root)):
                    cps = np.array([limits[number].cp for number in some])
                    found = (
                        prunings.predict(rows, root, cps, proba=request.proba) for rows in routed
                    )
                    report(FoldResult(fold, some, *found))
    assert first is not None
    return first
