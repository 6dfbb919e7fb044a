"""The user's rows as they came, for fitting any estimator on any part of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, TypeAlias

import jax
import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, ParameterGrid, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable

from jaxcart.core.folds import Folds
from jaxcart.data import count_rows, formula_response, read_weights, take_rows
from jaxcart.data.targets import check_length, live_rows, read_classes
from jaxcart.metrics.inputs import as_column
from jaxcart.training.folds import resolve_folds

Task: TypeAlias = Literal["classification", "regression"] | None


@dataclass(frozen=True, eq=False)
class Sample:
    """Features, with everything else that has one value for each row."""

    X: Any
    y: Any = None
    weight: np.ndarray | None = None
    groups: Any = None
    fit_params: Mapping[str, Any] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return count_rows(self.X)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """What ``fit`` and scorers take by position."""
        return (self.X,) if self.y is None else (self.X, self.y)

    def take(self, rows: np.ndarray) -> "Sample":
        """Some rows, by position."""
        fit_params = {
            name: take_rows(value, rows) if _length(value) == self.n_rows else value
            for name, value in self.fit_params.items()
        }
        X, y, weight, groups = (
            take_rows(values, rows) for values in (self.X, self.y, self.weight, self.groups)
        )
        return Sample(X, y, weight, groups, fit_params)

    def present(self) -> "Sample":
        """Without the rows of weight 0."""
        live = live_rows(self.weight)
        return self if live is None else self.take(np.flatnonzero(live))

    def split(self, model: Any, folds: Folds, fold: int) -> tuple["Sample", "Sample"]:
        """A fold's training and held-out rows."""
        train = folds.train(fold)
        source = self
        if get_tags(model).input_tags.pairwise:  # The columns of a kernel matrix are rows too.
            source = replace(self, X=take_rows(self.X.T, train).T)
        return source.take(train), source.take(folds.test(fold))

    def fit(self, model: Any) -> Any:
        """Fit a model in place. A pipeline's last step gets the weights, a search the groups."""
        options = dict(self.fit_params)
        if self.weight is not None:
            prefix, step = "", model
            while isinstance(step, Pipeline):
                prefix, step = f"{prefix}{step.steps[-1][0]}__", step[-1]
            options.setdefault(f"{prefix}sample_weight", self.weight)
        if self.groups is not None and isinstance(model, GridSearchCV | RandomizedSearchCV):
            options["groups"] = self.groups
        model.fit(*self.arguments, **options)
        return model

    def task(self, model: Any) -> Task:
        """None where the metrics of the catalog do not apply, as in clustering."""
        if self.y is None or getattr(self.y, "shape", ())[1:] not in ((), (1,)):
            return None
        if is_classifier(model):
            return "classification"
        return "regression" if is_regressor(model) else None

    def code_classes(self) -> tuple[Any, np.ndarray]:
        """The class code of each row, and the sorted classes."""
        with jax.enable_x64(True):
            return read_classes(self.y, self.n_rows, live_rows(self.weight))

    def folds(self, cv: Any, codes: Any, random_state: Any, device: Any = None) -> Folds:
        """An integer ``cv`` is stratified if there are class ``codes``."""
        cv = 5 if cv is None else cv  # As in scikit-learn.
        stratify = codes is not None and isinstance(cv, Integral)
        y = codes if stratify else np.zeros(self.n_rows, bool) if self.y is None else self.y
        return resolve_folds(
            cv,
            y,
            stratify=stratify,
            groups=self.groups,
            weight=self.weight,
            random_state=random_state,
            device=device,
            X=self.X,
        )


def read_sample(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    *,
    formulas: Iterable[str | None] = (),
    fit_params: Mapping[str, Any] | None = None,
) -> Sample:
    """Check the lengths. If all models have ``formulas``, ``y`` defaults to their response."""
    if isinstance(y, str):
        raise TypeError(f"y must hold a value for each row, not the text {y!r}. Pass X[{y!r}].")
    if y is None and (distinct := dict.fromkeys(formulas)) and None not in distinct:
        y = shared_response(list(filter(None, distinct)), X)
    [X], [y] = indexable(X), indexable(y)
    n_rows = count_rows(X)
    if y is not None:
        check_length("y", count_rows(y), n_rows)
    return Sample(X, y, read_weights(sample_weight, n_rows), groups, fit_params or {})


def formulas_of(model: Any) -> list[str | None]:
    """The formulas that a model may fit, also inside pipelines and searches; None for none."""
    if isinstance(model, Pipeline):
        return formulas_of(model[-1])
    if isinstance(model, GridSearchCV):
        return grid_formulas(model.estimator, ParameterGrid(model.param_grid))
    formula = getattr(model, "formula", None)
    return [formula if isinstance(formula, str) else None]


def grid_formulas(estimator: Any, candidates: Iterable[Mapping[str, Any]]) -> list[str | None]:
    """The distinct formulas of a grid's candidates."""
    own = formulas_of(estimator)
    found: list[str | None] = []
    for options in candidates:
        found += [value for name, value in options.items() if name.endswith("formula")] or own
    return list(dict.fromkeys(found))


def shared_response(formulas: list[str], table: Any, y: Any = None) -> Any:
    """The response of the formulas. They must agree with each other, and with ``y`` if given."""
    for formula in formulas:
        response = formula_response(formula, table)
        if y is None:
            y = response
        elif not same_values(response, y):
            raise ValueError(
                f"The response of {formula!r} is not the target of the other models, so their "
                "scores cannot be compared. Give all models the same target."
            )
    return y


def same_values(first: Any, second: Any) -> bool:
    """Whether two columns of any library are equal."""
    first, second = as_column(first, "y"), as_column(second, "y")
    return first.equals(second) or first.astype(object).equals(second.astype(object))


def _length(value: Any) -> int | None:
    has_rows = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
    return count_rows(value) if has_rows else None
