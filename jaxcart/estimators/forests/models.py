"""The forest estimators."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score

from jaxcart.core.arrays import AnyArray, namespace
from jaxcart.core.predictions import Predictions
from jaxcart.core.trees.growing.controls import SIZE_OPTIONS
from jaxcart.data import Dataset
from jaxcart.data.identity import held_out_rows
from jaxcart.data.messages import warn
from jaxcart.estimators.base import Classifier, Regressor, check_choice, check_number
from jaxcart.estimators.forests.bags import Bags, make_bags
from jaxcart.estimators.forests.fingerprints import checksum, fingerprint
from jaxcart.estimators.forests.voting import (
    Forest,
    likeliest,
    out_of_bag_values,
    permutation_losses,
)
from jaxcart.estimators.trees.base import TreeModel
from jaxcart.progress import progress_bar
from jaxcart.runtime.devices import resolve_device, spans_processes
from jaxcart.runtime.modes import own_modes
from jaxcart.runtime.processes import refuse_across_processes
from jaxcart.training.request import FoldResult, Options, Request
from jaxcart.training.trees.forests import ForestPlan, grow_forest
from jaxcart.training.trees.plans import longest_sample, rows_to_train_on
from jaxcart.training.trees.prepared import Prepared, prepare
from jaxcart.training.trees.settings import group_candidates

_SHARED_OPTIONS = frozenset(
    {"n_estimators", "criterion", "max_features", "max_samples", "bootstrap", *SIZE_OPTIONS}
)

# Beside the models, so that no pickle or saved file holds training rows.
_training_data: weakref.WeakKeyDictionary[Forest, Dataset] = weakref.WeakKeyDictionary()


@dataclass(kw_only=True, eq=False, repr=False)
class ForestOptions:
    """Those of both kinds of forest."""

    n_estimators: int = 500
    max_features: str | float | None = "sqrt"
    min_samples_leaf: int = 1
    max_depth: int | None = None
    max_samples: float | None = None
    bootstrap: bool = True
    oob_score: bool = False
    max_bins: int | str | None = 256
    formula: str | None = None
    categorical_features: Any = None
    device: Any = None
    random_state: Any = 0


class RandomForest(ForestOptions, TreeModel):
    """What classification and regression forests share."""

    _batch_options: ClassVar[frozenset[str]] = _SHARED_OPTIONS

    forest_: Forest
    bags_: Bags
    fingerprint_: int
    checksum_: int | None

    def _check_across_processes(self) -> None:
        super()._check_across_processes()
        if self.oob_score:
            refuse_across_processes("oob_score=True", "Score the forest on held-out rows.")

    def _check_values(self, options: Options) -> None:
        super()._check_values(options := vars(self) | dict(options))
        check_number("n_estimators", options["n_estimators"], 1, integer=True)
        for name in ("min_samples_split", "min_samples_leaf"):
            check_number(name, options[name], 1, integer=True)
        for name in ("bootstrap", "oob_score"):
            check_choice(name, options[name], [True, False])
        for name, words in (("max_features", ["sqrt", "log2", None]), ("max_samples", [None])):
            if isinstance(options[name], Integral):
                check_number(name, options[name], 1, integer=True)
            else:
                check_number(name, options[name], 0, 1, exclusive=True, also=words)

    def _fit(self, data: Dataset, table: Prepared | None = None) -> dict[str, Any]:
        table = table or self._prepare(data, self.bootstrap)
        bags = make_bags(rows_to_train_on(table, vars(self), None), data, vars(self))
        if self.oob_score:
            _require_rows_left_out(bags)
        with progress_bar(self.n_estimators, "Growing", unit="tree") as advance:
            forest, importances = _grow(table, vars(self), bags, int(self.n_estimators), advance)
        _training_data[forest] = replace(data, y=data.y.copy())  # It may be the user's array.
        return {
            "forest_": forest,
            "bags_": replace(bags, ends=None),
            "feature_importances_": importances,
            "fingerprint_": fingerprint(data),
            "checksum_": checksum(data),
            **(_score_out_of_bag(forest, bags, data, table.run.device) if self.oob_score else {}),
        }

    def _prepare(self, data: Dataset, bootstrap: bool, longest: int = 0) -> Prepared:
        """Weights that draw the bootstrap must not count a second time."""
        how: dict[str, Any] = {"missing": "learn", "pads": False, "weighs": not bootstrap}
        return prepare(data, self.max_bins, self.device, longest, **how)

    def _fit_batch(
        self, data: Dataset, request: Request, report: Callable[[FoldResult], None]
    ) -> Callable[[Options], Self]:
        settings = [vars(self) | dict(candidate) for candidate in request.candidates]
        device = resolve_device(self.device, data.X)
        table_for = cache(partial(self._prepare, data, longest=longest_sample(request.folds)))
        for members in group_candidates(request.candidates, ["n_estimators"]):
            members.sort(key=lambda number: settings[number]["n_estimators"])
            options = settings[members[0]]
            table = table_for(options["bootstrap"])
            sizes = [int(settings[number]["n_estimators"]) for number in members]
            for fold, (train, test) in enumerate(request.folds):
                bags = make_bags(rows_to_train_on(table, options, train), data, options)
                forest, _ = _grow(table, options, bags, sizes[-1], int)
                scored = (test, train) if request.train_scores else (test,)
                found = (_staged(forest, sizes, data.take(rows), device) for rows in scored)
                report(FoldResult(fold, members, *found))

        def refit(candidate: Options) -> Any:
            model = self._with(**candidate)
            return model._adopt(data, model._fit(data, table_for(model.bootstrap)))

        return refit

    def _mean_values(self, matrix: AnyArray) -> AnyArray:
        total = self.forest_.total(matrix, self._prediction_device(matrix))
        return self.forest_.mean(total, len(self.forest_.trees))

    @own_modes()
    def oob_importances(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> pd.Series:
        """Permutation importance: how much shuffling a feature raises each tree's error on the
        rows that it left out, on average. The error is the share of wrong classes, or the MSE.

        Parameters
        ----------
        X, y, sample_weight : optional
            The training data again. Only a model that was pickled or loaded needs them.
        """
        self._check_fitted()
        _require_rows_left_out(self.bags_)
        if spans_processes(self.device):
            refuse_across_processes("oob_importances", "Use feature_importances_.")
        data = _training_data.get(self.forest_)
        if X is not None:
            with held_out_rows():  # Rows of weight 0 may have new levels.
                data = replace(self._read(X, y, sample_weight), X=self._encode(X))
        if data is None or not self._was_fitted_on(data):
            raise ValueError(
                "oob_importances needs the very rows that the forest was fitted on, unchanged and "
                "in their order, and a copied or loaded model keeps none. Pass them as to fit."
            )
        losses = []
        with progress_bar(len(self.forest_.trees), "Permuting", unit="tree") as advance:
            for loss in permutation_losses(
                self.forest_, self.bags_.given(data), data, self._prediction_device(data.X)
            ):
                losses.append(loss)
                advance(1)
        means = np.mean(losses, 0) if losses else np.nan
        return pd.Series(means, list(self.schema_.names), name="importance")

    def _was_fitted_on(self, data: Dataset) -> bool:
        known = vars(self).get("checksum_")  # Files of format version 1 have none.
        return fingerprint(data) == self.fingerprint_ and known in (None, checksum(data))


def _grow(
    table: Prepared, options: Options, bags: Bags, n_trees: int, advance: Callable[[int], object]
) -> tuple[Forest, np.ndarray]:
    plan = ForestPlan(table, options, bags, n_trees)
    trees, importances = grow_forest(plan, advance)
    return Forest(trees, plan.class_weight), importances


def _require_rows_left_out(bags: Bags) -> None:
    if not bags.with_replacement and bags.size == bags.n_rows:
        raise ValueError(
            "With bootstrap=False every tree sees every row, so none is out of bag. Use "
            "bootstrap=True, or a max_samples below 1."
        )


def _score_out_of_bag(forest: Forest, bags: Bags, data: Dataset, device: Any) -> dict[str, Any]:
    values = out_of_bag_values(forest, bags, data, device)
    rows = np.flatnonzero(~np.isnan(values[:, 0]))
    if len(rows) < bags.n_rows:
        share, remedy = "", "Raise n_estimators."
        if bags.by_weight and data.weight is not None:
            used = data.weight if bags.rows is None else data.weight[bags.rows]
            share = f", with {1 - data.weight[rows].sum() / used.sum():.0%} of the weight,"
            remedy += " To score heavy rows too, use bootstrap=False, max_samples=0.632."
        warn(
            f"{bags.n_rows - len(rows)} training rows{share} were in every tree's sample, so "
            f"oob_score_ leaves them out. {remedy}",
        )
    truth, weight = np.asarray(data.y)[rows], None if data.weight is None else data.weight[rows]
    if data.classes is None:
        metric, predicted, found = r2_score, values[:, 0], {"oob_prediction_": values[:, 0]}
    else:
        metric, predicted = accuracy_score, likeliest(values)
        found = {"oob_decision_function_": values}
    score = metric(truth, predicted[rows], sample_weight=weight) if len(rows) else np.nan
    return {"oob_score_": float(score), **found}


def _staged(forest: Forest, sizes: list[int], data: Dataset, device: Any) -> Predictions:
    """The predictions of the forest's first trees, for each of the ascending `sizes`."""
    total, means = np.zeros(1), []
    for start, stop in zip([0, *sizes], sizes, strict=False):
        if stop > start:
            total = total + forest.total(data.X, device, start, stop)
        means.append(forest.mean(total, stop))
    values, truth = namespace(total).stack(means), data.y
    weight = np.ones(data.n_rows) if data.weight is None else data.weight
    if data.classes is None:
        return Predictions(truth, weight, values[..., 0])
    return Predictions(truth, weight, likeliest(values), values)


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestClassifier(Classifier, RandomForest):
    """A forest of classification trees, whose probabilities are averaged.

    Parameters
    ----------
    n_estimators : int, default=500
        The number of trees (ranger's ``num.trees``).
    criterion : "gini", "entropy" or "misclassification", default="gini"
    max_features : "sqrt", "log2", int, float or None, default="sqrt"
        The features drawn at each node (``mtry``): a number, a share, or None for all. If
        none of them can split the node, it draws again.
    min_samples_split : int, default=2
        The fewest rows in a node that is split (``min.node.size`` + 1). A row drawn twice counts
        twice.
    min_samples_leaf : int, default=1
        The fewest rows in a leaf (``min.bucket``).
    max_depth : int, optional
    max_samples : int or float, optional
        The rows drawn for each tree, as a number or a share (``sample.fraction``).
    bootstrap : bool, default=True
        Whether they are drawn with replacement (``replace``), and then in proportion to their
        ``sample_weight`` (``case.weights``).
    oob_score : bool, default=False
        Whether to predict each training row with the trees that left it out.
    max_bins : int, "auto" or None, default=256
        As for `CARTClassifier`. Averaging hides the bins, and time grows with their number.
    class_weight, downsample, formula, categorical_features, device
        As for `CARTClassifier`.
    random_state : int, default=0
        One value gives one forest, on any device.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
    feature_importances_ : array of shape (n_features,)
        Each feature's share of a tree's fall in impurity, averaged over the trees.
    oob_score_ : float
        With ``oob_score``: the accuracy of ``oob_decision_function_``.
    oob_decision_function_ : array of shape (n_rows, n_classes)
        NaN for a row that was in every tree's sample, or that the fit did not use.
    """

    _criteria = "gini", "entropy", "misclassification"
    _batch_options = _SHARED_OPTIONS | {"class_weight"}

    criterion: str = "gini"
    min_samples_split: int = 2
    class_weight: Any = None
    downsample: float | None = None

    @own_modes()
    def predict(self, X: Any) -> AnyArray:
        """The likeliest class."""
        matrix = self._encode(X)
        return self._labels(likeliest(self._mean_values(matrix)), matrix)

    @own_modes()
    def predict_proba(self, X: Any) -> AnyArray:
        """The mean over the trees of the shares of ``classes_`` in each row's leaf."""
        matrix = self._encode(X)
        return self._output(self._mean_values(matrix), matrix)


@dataclass(kw_only=True, eq=False, repr=False)
class RandomForestRegressor(Regressor, RandomForest):
    """A forest of regression trees.

    The options are those of `RandomForestClassifier`, less the ones about classes. As in ranger,
    a node of 5 rows or fewer is not split. With ``oob_score``, ``oob_score_`` is the R² of
    ``oob_prediction_``.
    """

    _criteria = ("squared_error",)

    criterion: str = "squared_error"
    min_samples_split: int = 6

    @own_modes()
    def predict(self, X: Any) -> AnyArray:
        """The mean over the trees of the mean in each row's leaf."""
        matrix = self._encode(X)
        return self._output(self._mean_values(matrix)[:, 0], matrix)
