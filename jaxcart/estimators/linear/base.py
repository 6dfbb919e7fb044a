"""What logistic and linear regression share: fitting, paths, searches and summaries."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags

from jaxcart.core.arrays import AnyArray
from jaxcart.core.linear.descent import Solution
from jaxcart.data import Dataset
from jaxcart.display.linear import LinearPath, LinearSummary
from jaxcart.estimators.base import Estimator, check_choice, check_number
from jaxcart.estimators.linear.prediction import Recipe, predict_links, recipe_for
from jaxcart.estimators.linear.search import PenaltySearch
from jaxcart.estimators.linear.summary import INTERCEPT, Statistics, gather, summarise
from jaxcart.runtime.devices import fitting_on, spans_processes
from jaxcart.runtime.modes import own_modes
from jaxcart.runtime.processes import refuse_across_processes
from jaxcart.training.linear import programs
from jaxcart.training.linear.diagnostics import (
    count_failures,
    warn_of_failures,
    warn_of_weightless_levels,
)
from jaxcart.training.linear.response import Response, classes_present
from jaxcart.training.linear.solving import Models, SolverOptions, set_up
from jaxcart.training.linear.staging import stage
from jaxcart.training.linear.terms import lay_out
from jaxcart.training.linear.weighting import Balance, without_absent_rows
from jaxcart.training.linear.wide import Stopping
from jaxcart.training.request import FoldResult, Request


@dataclass(kw_only=True, eq=False, repr=False)
class LinearOptions(Estimator):
    """The options of both estimators, apart from `LinearModel`'s fitted attributes."""

    alpha: float = 0.0
    l1_ratio: float = 1.0
    standardize: bool = True
    fit_intercept: bool = True
    missing: str = "error"
    max_iter: int = 1000
    tol: float = 1e-8
    formula: str | None = None
    categorical_features: Any = None
    device: Any = None


class LinearModel(LinearOptions):
    """A generalised linear model with an elastic-net penalty."""

    _interactions = True
    _batch_options: ClassVar[frozenset[str]] = frozenset({"alpha", "l1_ratio"})

    coef_: np.ndarray
    intercept_: Any
    coef_names_: np.ndarray
    n_iter_: int
    _recipe_: Recipe
    _statistics_: Statistics

    def summary(self, cov_type: str = "model", *, level: float = 0.95) -> LinearSummary:
        """The coefficient table and the measures of fit, as R's ``summary`` gives them.

        Parameters
        ----------
        cov_type : {"model", "HC0", "HC1", "HC2", "HC3"}, default="model"
            The model's own standard errors, or those of R's ``sandwich::vcovHC``, which are
            robust to a variance that the model gets wrong.
        level : float, default=0.95
            The coverage of the Wald confidence intervals.

        Returns
        -------
        LinearSummary
        """
        self._check_fitted()
        check_choice("cov_type", cov_type, ["model", "HC0", "HC1", "HC2", "HC3"])
        check_number("level", level, 0, 1, exclusive=True)
        return summarise(self._statistics_, cov_type, level)

    def path(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, alphas: Any = 100
    ) -> LinearPath:
        """The coefficients over a grid of ``alpha``, each warm-started from the one before.

        All other options are this estimator's, which is left as it is.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`.
        alphas : int or array-like, default=100
            The penalties, or how many to take on glmnet's grid: from the smallest that leaves the
            model empty down to 1e-4 of that (1e-2 with more columns than rows).

        Returns
        -------
        LinearPath
            In the order of ``alphas``.
        """
        if spans_processes(self.device):
            refuse_across_processes("path", "Call fit for each alpha.")
        with fitting_on(self.device):
            data = self._read_to_fit(X, y, sample_weight)
            models = self._set_up(data)
            grid = self._grid(alphas, models)
            solutions = dict(models.solutions([(alpha, float(self._l1_ratio)) for alpha in grid]))
            coefficients, explained = [], []
            for alpha in grid:
                solution = solutions[alpha, self._l1_ratio]
                coefficients.append(_own_coefficients(models, solution, alpha))
                found = programs.assess(models.problem, solution, None, covariances="none")
                explained.append(1 - float(found.deviance) / (float(found.null_deviance) or np.nan))
        failures = count_failures(list(solutions.values()))
        warn_of_failures(failures, self.max_iter, n_fits=len(solutions))
        stacked = np.stack(coefficients)
        stacked = stacked[:, 0] if stacked.shape[1] == 1 else stacked
        return LinearPath(
            alphas=np.array(grid),
            coef=stacked[..., 1:],
            intercept=stacked[..., 0],
            deviance_ratio=np.array(explained),
            coef_names=tuple(models.staged.layout.names(data.schema, models.included)),
            classes=() if data.classes is None else tuple(data.classes.tolist()),
        )

    @property
    def _l1_ratio(self) -> float:
        """The option as it was set; see `LogisticRegression.l1_ratio`."""
        return vars(self)["l1_ratio"]

    def _target(self, data: Dataset) -> Response:
        raise NotImplementedError

    def _balance(self) -> Balance:
        return Balance()

    def _check_options(self) -> None:
        _check_penalty(self.alpha, self._l1_ratio)
        check_choice("standardize", self.standardize, [True, False])
        check_choice("fit_intercept", self.fit_intercept, [True, False])
        check_choice("missing", self.missing, ["error", "impute"])
        check_number("max_iter", self.max_iter, 1, 2**31, integer=True)
        check_number("tol", self.tol, 0, exclusive=True)

    def _check_values(self, options: Mapping[str, Any]) -> None:
        _check_penalty(options.get("alpha", self.alpha), options.get("l1_ratio", self._l1_ratio))

    def _options(self, data: Dataset) -> SolverOptions:
        return SolverOptions(
            target=self._target(data),
            fit_intercept=bool(self.fit_intercept and data.schema.intercept),
            standardize=bool(self.standardize),
            impute=self.missing == "impute",
            limits=Stopping(float(self.tol), int(self.max_iter)),
        )

    def _set_up(self, data: Dataset) -> Models:
        """The one model of all rows."""
        options = self._options(data)
        layout = lay_out(data.schema, options.fit_intercept)
        balance = self._balance()
        weight = None if balance.changes_nothing(data) else balance.weights(data)
        present = classes_present(data, None if weight is None or weight.all() else weight)
        data = without_absent_rows(data, weight)
        n_outputs = options.target.family_of(present).n_outputs
        staged = stage(data, layout, self.device, n_models=n_outputs)
        return set_up(staged, data.weight, present, options)

    def _fit(self, data: Dataset) -> dict[str, Any]:
        models = self._set_up(data)
        ((setting, solution),) = models.solutions([(float(self.alpha), float(self._l1_ratio))])
        coefficients = _own_coefficients(models, solution, self.alpha)
        statistics = gather(models, solution, setting, coefficients)

        pairs = zip(statistics.terms, statistics.separating, strict=True)
        separating = [term for term, separates in pairs if separates and term != INTERCEPT]
        warn_of_failures(count_failures([solution]), self.max_iter, separating=separating)
        regression, layout = data.classes is None, models.staged.layout
        columns = np.flatnonzero(models.included)
        order = layout.order_of_inputs(data.schema, columns)
        slopes = coefficients[:, 1:][:, order]
        return {
            "coef_": slopes[0] if regression else slopes,
            "intercept_": float(coefficients[0, 0]) if regression else coefficients[:, 0],
            "coef_names_": np.array(statistics.terms[statistics.intercept :], object)[order],
            "n_iter_": statistics.n_iter,
            "_recipe_": recipe_for(layout, models.means, columns[order]),
            "_statistics_": statistics,
        }

    def _fit_batch(
        self, data: Dataset, request: Request, report: Callable[[FoldResult], None]
    ) -> Callable[[Mapping[str, Any]], Self]:
        settings = [
            _check_penalty(given.get("alpha", self.alpha), given.get("l1_ratio", self._l1_ratio))
            for given in request.candidates
        ]
        search = PenaltySearch(data, request, settings, self._options(data), self._balance())
        with own_modes():
            search.run(self.device, report)

        def refit(chosen: Mapping[str, Any]) -> Any:
            model = clone(self).set_params(**chosen)
            with own_modes():
                return model._adopt(data, model._fit(data))

        return refit

    def _grid(self, alphas: Any, models: Models) -> list[float]:
        if not isinstance(alphas, Integral):
            grid = np.ravel(alphas).tolist()
            if not grid:
                raise ValueError("alphas is empty. Give at least one penalty, or how many to take.")
            return [_check_penalty(alpha, self._l1_ratio)[0] for alpha in grid]
        check_number("alphas", alphas, 1, integer=True)
        largest = models.emptying_alpha() / max(self._l1_ratio, 1e-3) or 1.0
        span = 1e-4 if models.staged.data.n_rows > models.included.sum() else 1e-2
        return np.geomspace(largest, largest * span, int(alphas)).tolist()

    def _links(self, X: Any) -> tuple[AnyArray, AnyArray]:
        """The linear predictors of new rows, as ``[rows, outputs]``, and the encoded rows."""
        matrix = self._encode(X, unseen=-1)
        coefficients = np.column_stack([np.ravel(self.intercept_), np.atleast_2d(self.coef_)])
        impute = self.missing == "impute" and self._recipe_.means is not None
        links, weightless = predict_links(
            self._recipe_, coefficients, matrix, self.schema_, allow_missing=impute
        )
        warn_of_weightless_levels(self.schema_, weightless)
        return links, matrix

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        return tags


def _own_coefficients(models: Models, solution: Solution, alpha: float) -> np.ndarray:
    """The intercept and a single model's own columns, for all classes."""
    return models.coefficients(solution, alpha)[:, np.append(True, models.included)]


def _check_penalty(alpha: Any, l1_ratio: Any) -> tuple[float, float]:
    check_number("alpha", alpha, 0)
    check_number("l1_ratio", l1_ratio, 0, 1)
    return float(alpha), float(l1_ratio)
