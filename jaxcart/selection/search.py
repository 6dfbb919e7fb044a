"""`GridSearchCV`: scikit-learn's grid search, with all folds and candidates in batches."""

import time
from dataclasses import replace
from functools import partial, wraps
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from jaxcart.core.folds import Folds
from jaxcart.data.identity import as_classes
from jaxcart.data.messages import warn
from jaxcart.estimators.base import check_choice, replace_fit
from jaxcart.progress import progress_bar
from jaxcart.runtime.modes import downloading
from jaxcart.selection.choice import choose, warn_if_all_tie
from jaxcart.selection.grid import Grid, RunOptions
from jaxcart.selection.leaks import target_columns
from jaxcart.selection.nesting import Grouped
from jaxcart.selection.results import cv_results
from jaxcart.selection.routing import Routed, route, router_of
from jaxcart.selection.sample import (
    Sample,
    as_read_by,
    grid_formulas,
    loss_matrix_of,
    read_sample,
    read_scored,
    without_columns,
)
from jaxcart.selection.scores import Scores, summarize
from jaxcart.selection.scoring import Scorer, Scoring, own_score, resolve_scoring
from jaxcart.selection.targets import columns_to_drop
from jaxcart.training.request import Options

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TASKS: dict[Any, Any] = {"classifier": "classification", "regressor": "regression"}
_TIDY_COLUMNS = "metric", "mean", "std_error", "n"


def _without_target(name: str) -> Any:
    """scikit-learn's method of this name, on the columns that the search was fitted on."""

    def inherited(search: "GridSearchCV") -> Any:
        return getattr(super(GridSearchCV, search), name)

    @wraps(getattr(model_selection.GridSearchCV, name))
    def method(self: "GridSearchCV", X: Any) -> Any:
        return inherited(self)(self._features(X))

    return available_if(inherited)(method)


class GridSearchCV(model_selection.GridSearchCV):
    """Try every combination of options by cross-validation, and refit the best (caret's ``train``).

    jaxcart's estimators fit all folds and candidates in batches. Any other estimator, and any
    custom scorer, is fitted one fold at a time, with the same results.

    Parameters
    ----------
    estimator : estimator
    param_grid : dict, or list of dicts
        The values to try for each option.
    cv : int, splitter or list of (train, test) row numbers, default=10
        An integer gives shuffled folds, stratified for classifiers, that keep ``groups`` whole.
    scoring : str, list of str, callable or dict, optional
        By default the estimator's ``score``, or ``"loss"`` if it has a ``loss_matrix``. Plain
        names such as ``"rmse"`` keep their natural sign in the results, and the search knows which
        way is better.
    select : {"best", "one_se"}, default="best"
        The best mean score, with ties going to the simplest model; or the simplest model within
        one standard error of the best.
    refit : bool, str or callable, default=True
        Whether to fit the chosen candidate to all rows. Of several metrics the first decides,
        unless this names another. A callable picks an index from ``cv_results_``.
    random_state : int, RandomState or None, default=0
        Shuffles an integer ``cv``.
    n_jobs, pre_dispatch : optional
        As in scikit-learn, for fits that are not batched.
    verbose : int, default=0
        Above 0, print the size of the search.
    error_score : float or "raise", default=nan
        The score of a fit that fails. Such a candidate is never chosen.
    return_train_score : bool, default=False
    progress : bool, default=True
        Show a bar after two seconds, in a terminal or a notebook.

    Attributes
    ----------
    results_ : DataFrame
        For each candidate and ``metric``: its options, ``mean``, ``std_error``, and ``n``, the
        number of folds on which the score is defined.
    cv_results_ : dict
        As in scikit-learn. The fits of a batch share its time equally.
    best_estimator_, best_params_, best_score_, best_index_
        The chosen candidate.
    folds_ : Folds
        The folds, which can be passed as another ``cv``.
    metrics_ : dict
        The name of each metric, by its key in ``cv_results_``.
    refit_metric_ : str
        The key of the metric that decides.
    n_splits_, multimetric_, refit_time_, scorer_
        As in scikit-learn.
    """

    cv_results_: dict[str, Any]
    folds_: Folds
    metrics_: dict[str, str]
    refit_metric_: str

    _passes_groups_on = True

    predict = _without_target("predict")
    predict_proba = _without_target("predict_proba")
    predict_log_proba = _without_target("predict_log_proba")
    decision_function = _without_target("decision_function")
    score_samples = _without_target("score_samples")
    transform = _without_target("transform")

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        cv: Any = 10,
        scoring: Any = None,
        select: str = "best",
        refit: Any = True,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
        pre_dispatch: Any = "2*n_jobs",
        error_score: Any = np.nan,
        return_train_score: bool = False,
        progress: bool = True,
    ) -> None:
        super().__init__(
            estimator,
            param_grid,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.select = select
        self.random_state = random_state
        self.progress = progress

    @downloading()
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Run the search. If it fails or is interrupted, an earlier fit stays as it was.

        Parameters
        ----------
        X : table or array of shape (n_rows, n_features)
        y : array-like of shape (n_rows,), optional
            Read from ``X`` if the estimator has a formula. A column of ``X`` that holds it is no
            feature.
        groups : array-like of shape (n_rows,), optional
            Rows that must be held out together, also by a search inside this one.
        sample_weight : array-like of shape (n_rows,), optional
            Weights the fits (of a pipeline, its last step) and the scores.
        **fit_params
            Passed to the estimator's ``fit``, by fold if they have a value for each row.

        Returns
        -------
        self
        """
        candidates = self._candidates()
        X, formulas = as_read_by(self.estimator, X), grid_formulas(self.estimator, candidates)
        sample = read_sample(X, y, sample_weight, groups, formulas=formulas, fit_params=fit_params)
        dropped = columns_to_drop(self.estimator, formulas, X, target_columns(X, y, formulas))
        metadata = {"groups": groups, "sample_weight": sample_weight, **fit_params}
        grid = self._grid(candidates, sample.without(dropped), metadata)
        n_candidates, n_folds = len(grid.candidates), len(grid.folds)
        if not callable(self.scoring):  # Else its keys are known only once it has been called.
            self._deciding_key(list(grid.scoring.scorers))
        if self.verbose:
            print(
                f"Fitting {n_folds} folds for each of {n_candidates} candidates, totalling "
                f"{n_folds * n_candidates} fits"
            )
        with progress_bar(n_candidates * n_folds, "Searching", enabled=self.progress) as advance:
            fitted = self._conclude(grid, grid.run(advance))
        replace_fit(self, {**fitted, "_target_columns_": dropped})
        return self

    @downloading()
    def score(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> float:
        """The deciding metric of ``best_estimator_`` on some rows, turned so that more is better.

        An error such as the RMSE is thus negative. ``params`` is for metadata routing.
        """
        check_is_fitted(self)
        if not hasattr(self, "best_estimator_"):
            raise AttributeError("score needs best_estimator_. Search with refit=True.")
        model = self.best_estimator_
        rows = read_scored(model, X, y, sample_weight)
        routed = route(self, "score", {"sample_weight": sample_weight, **params})
        if params and routed is None:
            raise TypeError(f"score takes {list(params)} only with enable_metadata_routing=True.")
        rows = replace(rows, X=self._features(rows.X))
        rows = replace(rows, score_params=routed.by_scorer) if routed else rows
        task = rows.task(model)
        classes = as_classes(model.classes_) if task == "classification" else []
        scoring, key = self._scoring(task), self.refit_metric_
        return scoring.goodness(key, scoring.of_model(model, rows, classes)[key])

    def get_metadata_routing(self) -> MetadataRouter:
        """As in scikit-learn. An integer ``cv`` asks for groups, and named metrics for weights."""
        scorers = self._scoring(_TASKS.get(self.__sklearn_tags__().estimator_type)).scorers
        asked = {key: self.estimator if own is own_score else own for key, own in scorers.items()}
        return router_of(self, asked)

    @property
    def scorer_(self) -> Any:
        """The scorer, or a dict of several. As in `score`, greater is better."""
        check_is_fitted(self)
        scoring = self._scoring(_TASKS.get(self.__sklearn_tags__().estimator_type))
        named = {key: Scorer(name, scoring.loss_matrix) for key, name in scoring.names.items()}
        scorers = {**scoring.scorers, **named}
        return scorers if scoring.several else scorers["score"]

    @property
    def results_(self) -> pd.DataFrame:
        """One row for each metric and candidate."""
        check_is_fitted(self)
        results, parts = self.cv_results_, []
        options = pd.DataFrame(results["params"], dtype=object).infer_objects()
        options = options.rename(columns={name: f"param_{name}" for name in _TIDY_COLUMNS})
        for key, name in self.metrics_.items():
            parts.append(options.assign(metric=name, **summarize(self._fold_scores(key))))
        return pd.concat(parts, ignore_index=True)

    def plot(
        self, ax: "Axes | None" = None, *, param: str | None = None, metric: str | None = None
    ) -> "Axes":
        """Draw the score against one option: each fold, the mean, its error band and the choice.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        param : str, optional
            By default the option with the most values. The others are held as chosen; if they
            have at most six more settings, the means of those are drawn too.
        metric : str, optional
            A key of ``metrics_``; by default the one that decides.
        """
        from jaxcart.display import plots

        check_is_fitted(self)
        key = self.refit_metric_ if metric is None else metric
        check_choice("metric", key, list(self.metrics_))
        scores, chosen = self._fold_scores(key), getattr(self, "best_index_", None)
        candidates, name = self.cv_results_["params"], self.metrics_[key]
        return plots.plot_search(candidates, scores, summarize(scores), chosen, name, param, ax)

    def _fold_scores(self, key: str) -> np.ndarray:
        folds = range(self.n_splits_)
        return np.column_stack([self.cv_results_[f"split{fold}_test_{key}"] for fold in folds])

    def _features(self, X: Any) -> Any:
        return without_columns(X, vars(self).get("_target_columns_", ()))

    def _given_scoring(self) -> Any:
        has_costs = self.scoring is None and loss_matrix_of(self.estimator) is not None
        return "loss" if has_costs else self.scoring

    def _scoring(self, task: Any) -> Scoring:
        """A search in a file of format version 1 chose by ``score``, whatever its losses."""
        by_score = vars(self).get("metrics_") == {"score": "score"}
        scoring = self.scoring if by_score else self._given_scoring()
        return resolve_scoring(scoring, task, loss_matrix_of(self.estimator))

    def _candidates(self) -> list[Options]:
        check_choice("select", self.select, ("best", "one_se"))
        if not hasattr(self.estimator, "fit") or isinstance(self.estimator, type):
            raise TypeError(
                f"estimator must be an instance such as CARTClassifier(), not {self.estimator!r}."
            )
        candidates = list(model_selection.ParameterGrid(self.param_grid))
        if not candidates:
            raise ValueError("param_grid has no candidates. Give a dict such as {'cp': [0.01]}.")
        return candidates

    def _grid(self, candidates: list[Options], sample: Sample, metadata: Options) -> Grid:
        cv = self.cv
        if isinstance(cv, Grouped):  # Lent by a search or a comparison around this one.
            cv, sample = cv.cv, replace(sample, groups=cv.groups_of(sample.X))
        if routed := route(self, "fit", metadata):
            sample, cv = _as_routed(sample, cv, routed, metadata["sample_weight"])
        settings = RunOptions(
            train_scores=self.return_train_score,
            refit=bool(self.refit),
            error_score=self.error_score,
            n_jobs=self.n_jobs,
            pre_dispatch=self.pre_dispatch,
        )
        scoring, seed = self._given_scoring(), self.random_state
        loss_matrix = loss_matrix_of(self.estimator)
        return Grid(self.estimator, candidates, sample, cv, scoring, seed, settings, loss_matrix)

    def _deciding_key(self, keys: list[str]) -> str:
        if not isinstance(self.refit, str) or keys == ["score"]:
            return keys[0]
        if self.refit not in keys:
            raise ValueError(f"refit={self.refit!r} must be True, False or one of {keys}.")
        return self.refit

    def _conclude(self, grid: Grid, scores: Scores) -> dict[str, Any]:
        """The fitted attributes."""
        several = list(scores.test) != ["score"] or grid.scoring.several
        metrics = {key: grid.scoring.label(key) for key in scores.test}
        key, results = self._deciding_key(list(scores.test)), cv_results(grid, scores)
        fitted = {
            "cv_results_": results,
            "folds_": grid.folds,
            "n_splits_": len(grid.folds),
            "multimetric_": several,
            "metrics_": metrics,
            "refit_metric_": key,
        }
        warn_if_all_tie(scores.test[key], self.estimator, grid.candidates)
        best: int | None
        if callable(self.refit):
            best = _checked_index(self.refit(results), len(grid.candidates))
        elif (best := self._choose(grid, scores, key, metrics[key])) is None:
            return fitted
        fitted["best_index_"], fitted["best_params_"] = best, grid.candidates[best]
        fitted["best_score_"] = float(summarize(scores.test[key][best])["mean"])
        if self.refit:
            start = time.perf_counter()
            model = fitted["best_estimator_"] = grid.refit(best)
            fitted["refit_time_"] = time.perf_counter() - start
            if hasattr(model, "feature_names_in_"):
                fitted["feature_names_in_"] = model.feature_names_in_
        return fitted

    def _choose(self, grid: Grid, scores: Scores, key: str, name: str) -> int | None:
        table = np.where(scores.failed, np.nan, scores.test[key])
        goodness, one_se = partial(grid.scoring.goodness, key), self.select == "one_se"
        best = choose(table, goodness, self.estimator, grid.candidates, one_se=one_se)
        undefined = ~np.isfinite(table) & ~scores.failed
        cause = f"{name} is undefined in {undefined.sum()} of {undefined.size} fits"
        if best is None and self.refit:
            raise ValueError(
                f"No candidate can be chosen, since each has an undefined or failed fold: {cause}, "
                f"and {scores.failed.sum()} failed. Use larger folds or another scoring."
            )
        if undefined.any():
            warn(
                f"{cause}. Folds where it is undefined for all are left out; a candidate with any "
                "other undefined fold is not chosen.",
                UndefinedMetricWarning,
            )
        return best


def _as_routed(sample: Sample, cv: Any, routed: Routed, weight: Any) -> tuple[Sample, Any]:
    if hasattr(cv, "split"):
        if routed.split.keys() - {"groups"}:
            cv = list(cv.split(sample.X, sample.y, **routed.split))
        sample = replace(sample, groups=routed.split.get("groups", sample.groups))
    if routed.is_usual(weight):
        return replace(sample, fit_params={}), cv
    return replace(sample, fit_params=routed.fit, score_params=routed.by_scorer), cv


def _checked_index(index: Any, n_candidates: int) -> int:
    if not (isinstance(index, Integral) and 0 <= int(index) < n_candidates):
        raise ValueError(f"refit must return an index below {n_candidates}, but gave {index!r}.")
    return int(index)
