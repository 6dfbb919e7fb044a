"""The user's rows as they came, for fitting any estimator on any part of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags, indexable

from jaxcart.core.folds import Folds
from jaxcart.data import Column, count_rows, drop_columns, formula_response, read_weights, take_rows
from jaxcart.data.readers import is_arrow_column
from jaxcart.data.tables import is_table, open_table
from jaxcart.data.targets import check_length, live_rows, read_classes, read_column, same_cells
from jaxcart.estimators.base import Estimator
from jaxcart.runtime.modes import own_modes
from jaxcart.selection.nesting import keeping_groups
from jaxcart.selection.routing import is_routed, routing_enabled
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
    # What metadata routing gives each callable scorer. The weights then go only where it says.
    score_params: Mapping[str, Mapping[str, Any]] | None = None
    dropped: tuple[str, ...] = ()  # The columns that were left out of `X`.

    @property
    def n_rows(self) -> int:
        return count_rows(self.X)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """What ``fit`` and scorers take by position."""
        return (self.X,) if self.y is None else (self.X, self.y)

    def take(self, rows: np.ndarray) -> "Sample":
        """Some rows, by position."""

        def take_each(params: Mapping[str, Any]) -> dict[str, Any]:
            return {
                name: _take(value, rows) if _length(value) == self.n_rows else value
                for name, value in params.items()
            }

        score_params = self.score_params and {
            key: take_each(own) for key, own in self.score_params.items()
        }
        X, y, weight, groups = (
            _take(values, rows) for values in (self.X, self.y, self.weight, self.groups)
        )
        return Sample(X, y, weight, groups, take_each(self.fit_params), score_params, self.dropped)

    def without(self, names: tuple[str, ...]) -> "Sample":
        """Less those of the columns that ``X`` has."""
        return replace(self, X=without_columns(self.X, names), dropped=names)

    def present(self) -> "Sample":
        """Without the rows of weight 0."""
        live = live_rows(self.weight)
        return self if live is None else self.take(np.flatnonzero(live))

    def split(self, model: Any, folds: Folds, fold: int) -> tuple["Sample", "Sample"]:
        """A fold's training and held-out rows."""
        train = folds.train(fold)
        source = self
        if get_tags(model).input_tags.pairwise:  # The columns of a kernel matrix are rows too.
            kernel = np.asarray(self.X) if isinstance(self.X, list) else self.X
            source = replace(self, X=take_rows(kernel.T, train).T)
        return source.take(train), source.take(folds.test(fold))

    def fit(self, model: Any) -> Any:
        """Fit a model in place. A pipeline's last step gets the weights, and groups stay whole."""
        options = dict(self.fit_params)
        if self.weight is not None and self.score_params is None:
            prefix, step = "", model
            while isinstance(step, Pipeline) and not routing_enabled():
                prefix, step = f"{prefix}{step.steps[-1][0]}__", step[-1]
            options.setdefault(f"{prefix}sample_weight", self.weight)
        if self.groups is not None and is_routed(model, "groups"):
            options.setdefault("groups", self.groups)
        try:
            with keeping_groups(model, self.groups):
                model.fit(*self.arguments, **options)
        except Exception as error:
            for name in (name for name in self.dropped if repr(name) in str(error)):
                error.add_note(f"{name!r} is the target or an index, so it was left out of X.")
            raise
        return model

    def task(self, model: Any) -> Task:
        """None where the metrics of the catalog do not apply, as in clustering."""
        y = np.asarray(self.y[:1]) if isinstance(self.y, list | tuple) else self.y
        if y is None or issparse(y) or getattr(y, "shape", ())[1:] not in ((), (1,)):
            return None
        if is_classifier(model):
            return "classification"
        return "regression" if is_regressor(model) else None

    def code_classes(self) -> tuple[Any, np.ndarray]:
        """The class code of each row, and the sorted classes."""
        with own_modes():
            return read_classes(self.y, self.n_rows, live_rows(self.weight))

    def folds(
        self, cv: Any, codes: Any, classes: list[Any], random_state: Any, device: Any = None
    ) -> Folds:
        """An integer ``cv`` is stratified if there are ``codes`` into classes."""
        cv = 5 if cv is None else cv  # As in scikit-learn.
        stratify = codes is not None and isinstance(cv, Integral)
        y = codes if stratify else np.zeros(self.n_rows, bool) if self.y is None else self.y
        if codes is not None and hasattr(cv, "split"):  # It could not read intervals or dates.
            y = np.array(classes)[np.asarray(codes)]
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
    distinct = dict.fromkeys(formulas)
    if y is None and distinct and None not in distinct:
        y = shared_response(list(filter(None, distinct)), X)
    elif y is not None and is_table(X):  # Refuses y = price beside log(price) ~ .
        checked = [formula_response(formula, X, y) for formula in filter(None, distinct)]
        y = next((own for own in checked if own is not y), y)
    [X], [y] = indexable(X), indexable(y)
    n_rows = count_rows(X)
    if y is not None:
        check_length("y", count_rows(y), n_rows)
    return Sample(X, y, read_weights(sample_weight, n_rows), groups, fit_params or {})


def read_scored(model: Any, X: Any, y: Any, sample_weight: Any) -> Sample:
    """New rows for a fitted model, whose response's columns are checked as its features' are."""
    formulas, schema = (
        formulas_of(model),
        getattr(getattr(model, "best_estimator_", model), "schema_", None),
    )
    if y is None and schema is not None and None not in formulas:
        y = shared_response(list(filter(None, formulas)), X, None, schema.sources)
    return read_sample(X, y, sample_weight, formulas=formulas)


def formulas_of(model: Any) -> list[str | None]:
    """The formulas that a model may fit, also inside pipelines and searches; None for none."""
    if isinstance(model, Pipeline):
        return formulas_of(model[-1])
    if isinstance(model, GridSearchCV):
        return grid_formulas(model.estimator, ParameterGrid(model.param_grid))
    formula = getattr(model, "formula", None)
    return [formula if isinstance(formula, str) else None]


def loss_matrix_of(model: Any) -> Any:
    """That of the estimator which predicts, also inside pipelines and searches; else None."""
    if isinstance(model, Pipeline):
        return loss_matrix_of(model[-1])
    if isinstance(model, GridSearchCV):
        return loss_matrix_of(model.estimator)
    return getattr(model, "loss_matrix", None)


def grid_formulas(estimator: Any, candidates: Iterable[Mapping[str, Any]]) -> list[str | None]:
    """The distinct formulas of a grid's candidates."""
    own = formulas_of(estimator)
    found: list[str | None] = []
    for options in candidates:
        found += [value for name, value in options.items() if name.endswith("formula")] or own
    return list(dict.fromkeys(found))


def shared_response(
    formulas: list[str], table: Any, y: Any = None, sources: Sequence[Column] = ()
) -> Any:
    """The response of the formulas. They must agree with each other, and with ``y`` if given."""
    for formula in formulas:
        response = formula_response(formula, table, sources=sources)
        if y is None:
            y = response
        elif not same_cells(read_column(response, "y"), read_column(y, "y")):
            raise ValueError(
                f"The response of {formula!r} is not the target of the other models, so their "
                "scores cannot be compared. Give all models the same target."
            )
    return y


def without_columns(X: Any, names: tuple[str, ...]) -> Any:
    return drop_columns(X, names) if names and is_table(X) else X


def as_read_by(model: Any, X: Any) -> Any:
    """Our estimators read a list of dicts as one table. A pipeline may need the dicts."""
    has_dicts = isinstance(X, list) and bool(X) and isinstance(X[0], Mapping)
    return open_table(X).native if has_dicts and isinstance(unwrapped(model), Estimator) else X


def unwrapped(model: Any) -> Any:
    """The estimator inside any searches."""
    return unwrapped(model.estimator) if isinstance(model, GridSearchCV) else model


def _take(values: Any, rows: np.ndarray) -> Any:
    """A plain sequence gives a list: its items may be anything that a pipeline can read."""
    is_plain = not (hasattr(values, "shape") or isinstance(values, Mapping | None))
    if is_plain and not is_arrow_column(values):
        return [values[row] for row in rows.tolist()]
    return take_rows(values, rows)


def _length(value: Any) -> int | None:
    has_rows = isinstance(value, list | tuple) or len(getattr(value, "shape", ())) > 0
    return count_rows(value) if has_rows else None
