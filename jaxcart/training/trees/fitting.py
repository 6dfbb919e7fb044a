"""Fitting one CART, or a whole grid of them on folds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcart.core.arrays import bucket, namespace
from jaxcart.core.folds import Folds
from jaxcart.core.trees.growing.controls import SIZE_OPTIONS, as_limit
from jaxcart.core.trees.held_out import cut_back, predictions_at
from jaxcart.core.trees.pruning import complexities, survives
from jaxcart.core.trees.tree import Trees, as_shares, importances, subtree, unpadded, with_own_words
from jaxcart.runtime.bundles import Bundle
from jaxcart.training.request import FoldResult, Options, Request
from jaxcart.training.trees.batches import Batch, grow_all
from jaxcart.training.trees.cp_table import add_xerror, held_out_errors, make_cp_table
from jaxcart.training.trees.held_out import device_scorer, route_rows
from jaxcart.training.trees.plans import CartPlan
from jaxcart.training.trees.prepared import Prepared
from jaxcart.training.trees.settings import Limits, group_candidates, size_limits, wants_xval

Attributes = dict[str, Any]

_USUAL_SPLITS = 2048  # An accelerator sends so many of a tree before their number is known.
_MOST_PREDICTED = 2**23  # At once, on the host.


def prune_tree(tree: Trees, complexity: np.ndarray, cp: float, n_features: int) -> Attributes:
    """The fitted attributes of a tree on the host, cut back."""
    kept = np.flatnonzero(survives(complexity, cp))
    tree, complexity = with_own_words(subtree(tree, 0, kept)), complexity[kept]
    return {
        "tree_": tree,
        "complexity_": complexity,
        "cp_table_": make_cp_table(tree, complexity, cp),
        "feature_importances_": as_shares(importances(tree, n_features)[0]),
    }


def fit_tree(table: Prepared, options: Options, xval: Folds | None) -> Attributes:
    """The tree on all rows, with those of the `xval` folds in the same batch."""
    limits = size_limits(options)[0]
    plan = CartPlan(table, options, limits, xval, is_xval=xval is not None)

    def use(batch: Batch) -> tuple[Any, Any]:
        (complexity,) = _complexities(plan, batch, [limits])
        has_folds = len(plan.folds_in(batch.numbers))
        errors = held_out_errors(plan, batch, complexity) if has_folds else None
        return errors, fetch_final(plan, batch, [complexity])[0]

    errors, ((tree, (complexity,)), *_) = zip(*grow_all(plan, use), strict=True)
    attributes = prune_tree(tree, complexity, limits.cp, len(table.data.schema.columns))
    if xval is not None:
        parts = [part for part in errors if part is not None]
        attributes["cp_table_"] = add_xerror(attributes["cp_table_"], attributes["tree_"], parts)
    return attributes


def fetch_final(plan: CartPlan, batch: Batch, by_split: Any, also: Any = None) -> tuple[Any, Any]:
    """The tree on all rows with its parts of some arrays `by_split`, if the batch has it."""
    if plan.n_folds not in batch.numbers:
        return None, batch.fetch(also)
    root = np.int32(plan.n_folds - batch.numbers[0])
    size = None if batch.run.backend.is_host else _USUAL_SPLITS
    while True:
        found = batch.run.anywhere(_one_tree, batch.trees, root, by_split, size=size)
        found, also = batch.fetch((found, also))
        tree, own, count = found.open()
        if count == tree.n_splits:
            return (unpadded(tree), [array[:count] for array in own]), also
        size = bucket(int(count), _USUAL_SPLITS, 8)


def _one_tree(trees: Trees, root: Any, by_split: Any, size: int | None) -> Bundle:
    xp, owners = namespace(root), trees.splits.node
    is_own = (trees.nodes.root[owners] == root) & (xp.arange(len(owners)) < trees.n_splits)
    numbers = xp.flatnonzero(is_own, **({"size": size, "fill_value": len(owners)} if size else {}))
    own = [xp.take(array, numbers, mode="clip") for array in by_split]
    return Bundle.of((subtree(trees, root, numbers), own, is_own.sum()))


def _complexities(plan: CartPlan, batch: Batch, shapes: Iterable[Limits]) -> list[Any]:
    exact = plan.options["pruning"] != "rpart"
    limits = (map(as_limit, (own.max_depth, own.min_split)) for own in shapes)
    return [batch.run(complexities, batch.trees, *own, exact=exact) for own in limits]


def fit_grid(
    table: Prepared, options: Options, request: Request, report: Callable[[FoldResult], None]
) -> Callable[[Options], Attributes | None]:
    """Report every candidate on every fold. Return what gives a candidate's fit to all rows, if
    its tree was in the batch."""
    settings = [{**options, **candidate} for candidate in request.candidates]
    limits, min_leaves = zip(*map(size_limits, settings), strict=True)
    groups = group_candidates(request.candidates, ("cp", *SIZE_OPTIONS), min_leaves)
    has_final = request.refit and len(groups) == 1 and not wants_xval(settings[0]["xval"])
    final = None
    for members in groups:
        by_shape: dict[Limits, dict[int, float]] = {}
        for number in members:
            by_shape.setdefault(replace(limits[number], cp=0), {})[number] = limits[number].cp
        loosest = Limits.loosest([limits[number] for number in members])
        plan = CartPlan(table, settings[members[0]], loosest, request.folds, has_final)
        for own_final, results in grow_all(plan, SharedTrees(plan, by_shape, request).score):
            final = final or own_final
            for result in results:
                report(result)

    def refit(candidate: Options) -> Attributes | None:
        if final is None:
            return None
        chosen = size_limits({**options, **candidate})[0]
        complexity = final[1][list(by_shape).index(replace(chosen, cp=0))]
        return prune_tree(final[0], complexity, chosen.cp, len(table.data.schema.columns))

    return refit


@dataclass(frozen=True)
class SharedTrees:
    """Candidates that only cut the same grown trees back."""

    plan: CartPlan
    by_shape: Mapping[Limits, Mapping[int, float]]  # The cp of each that has these other limits.
    request: Request

    def score(self, batch: Batch) -> tuple[Any, Iterable[FoldResult]]:
        """What `fetch_final` gives, and the results of the batch's folds."""
        plan, request, folds = self.plan, self.request, self.plan.folds_in(batch.numbers)
        by_split = _complexities(plan, batch, self.by_shape)
        if not len(folds):
            return fetch_final(plan, batch, by_split)[0], ()
        sides = (True, False)[: 1 + request.train_scores]
        lists = [plan.scored_rows(folds, held_out=side) for side in sides]
        if request.score and not batch.run.backend.is_host:
            scorers = [device_scorer(plan.table, batch, own, request.score) for own in lists]
            scores = [
                [score(complexity, np.array([*cps.values()])) for score in scorers]
                for complexity, cps in zip(by_split, self.by_shape.values(), strict=True)
            ]
            final, scores = fetch_final(plan, batch, by_split, scores)
            return final, self._scored(folds, scores)
        routed = [route_rows(plan.table, batch, own, pools=not request.per_row) for own in lists]
        final, by_split = fetch_final(plan, batch, by_split, by_split)
        return final, self._predicted(folds, batch.pool, routed, by_split)

    def _scored(self, folds: np.ndarray, scores: Sequence[Any]) -> Iterator[FoldResult]:
        for sides, cps in zip(scores, self.by_shape.values(), strict=True):
            for root, fold in enumerate(folds.tolist()):
                yield FoldResult(fold, list(cps), *(side[: len(cps), root].T for side in sides))

    def _predicted(
        self, folds: np.ndarray, pool: Trees, routed: Any, by_split: Any
    ) -> Iterator[FoldResult]:
        """Few enough candidates at a time that their predictions stay small."""
        longest = max(len(pool.nodes.split), *(len(entries.ends) for entries in routed[-1]))
        size = max(1, _MOST_PREDICTED // (longest * pool.nodes.value.shape[1]))
        for complexity, by_member in zip(by_split, self.by_shape.values(), strict=True):
            members, cps = list(by_member), np.array([*by_member.values()])
            for some in (slice(start, start + size) for start in range(0, len(cps), size)):
                cut = cut_back(pool, complexity[: pool.n_splits], cps[some])
                for fold, *sides in zip(folds.tolist(), *routed, strict=True):
                    found = (
                        predictions_at(pool.nodes, cut[:, ends], *rest, proba=self.request.proba)
                        for ends, *rest in sides
                    )
                    yield FoldResult(fold, members[some], *found)
