"""Keeping the target out of the features, when both come in one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from jaxcart.data import Column, response_columns, split_target
from jaxcart.data.formulas.response import response_expression
from jaxcart.data.formulas.sources import read_sources
from jaxcart.data.tables import is_frame, is_table, open_columns, open_table
from jaxcart.estimators.base import Estimator
from jaxcart.selection.leaks import target_columns
from jaxcart.selection.sample import (
    Sample,
    as_read_by,
    formulas_of,
    read_sample,
    shared_response,
    unwrapped,
)


@dataclass(frozen=True)
class SharedRows:
    """Rows for several models, and the columns that hold their target or are part of it."""

    sample: Sample
    withheld: frozenset[str]

    def for_model(self, model: Any) -> Sample:
        """The rows without the target."""
        names = columns_to_drop(model, formulas_of(model), self.sample.X, self.withheld)
        sample = self.sample.without(names)
        return replace(sample, X=as_read_by(model, sample.X))


def share_rows(
    models: Mapping[Any, Any],
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    sources: Sequence[Column] = (),
) -> SharedRows:
    """Find the target: ``y`` is its values, a column's name, or None for the formulas' response."""
    formulas = _formulas(models)
    if y is None and not formulas:
        raise ValueError(
            "The target is missing. Pass y as values or as a column's name, or give a model a "
            "formula such as 'y ~ .'."
        )
    withheld = target_columns(X, y, formulas)
    if isinstance(y, str):
        y = shared_response(formulas, X, split_target(X, y)[1], sources)
    elif y is None:
        y = shared_response(formulas, X, None, sources)
    return SharedRows(read_sample(X, y, sample_weight, groups, formulas=formulas), withheld)


def share_test_rows(models: Mapping[Any, Any], test: Any, y: Any, train: SharedRows) -> SharedRows:
    """The test rows: a pair ``(X, y)``, or a table if ``y`` was a name or came from formulas."""
    if isinstance(test, tuple | list) and len(test) == 2:
        return SharedRows(read_sample(*test, formulas=_formulas(models)), train.withheld)
    if not (is_frame(test) and (y is None or isinstance(y, str))):
        raise ValueError(
            "test must be a pair (X_test, y_test), or a table that holds the target's column when "
            "y is that column's name."
        )
    expressions = [own for formula in _formulas(models) for own in response_expression(formula)]
    sources = read_sources(expressions, open_table(train.sample.X)) if expressions else ()
    return share_rows(models, test, y, sources=sources)


def _formulas(models: Mapping[Any, Any]) -> list[str]:
    """Those that have a response."""
    distinct = dict.fromkeys(formula for model in models.values() for formula in formulas_of(model))
    return [formula for formula in distinct if formula and response_columns(formula)]


def columns_to_drop(
    model: Any, formulas: Sequence[str | None], X: Any, withheld: frozenset[str]
) -> tuple[str, ...]:
    """Those of ``withheld``, and of a former index, that the model would take for features."""
    if not is_table(X):
        return ()
    table, parts = open_columns(X), [model, *model.get_params().values()]
    is_ours = isinstance(unwrapped(model), Estimator)
    responses = [set(response_columns(formula) if formula else ()) for formula in formulas]
    # A formula leaves out its own response. One such as I(cost / area) may use `area`.
    if min(map(len, responses)) > 1 or not any(isinstance(part, Pipeline) for part in parts):
        withheld -= set.intersection(*responses)
    by_position = any(_are_positions(columns) for part in parts for *_, columns in _picks(part))
    if not (is_ours or by_position):
        withheld |= set(table.names) - set(table.variables)
    for _, step, columns in _picks(_first_step(model)):
        if step == "drop" and not isinstance(columns, slice):  # It must find what it drops.
            withheld -= set(np.ravel(columns).tolist())
    dropped = tuple(name for name in table.names if name in withheld)
    if by_position and dropped != table.names[len(table.names) - len(dropped) :]:
        raise ValueError(
            f"X holds the target {dropped[0]!r}, and a ColumnTransformer picks columns by "
            "position, which leaving it out would shift. Drop it from X, or pick columns by name."
        )
    return () if dropped == table.names else dropped  # As for an autoencoder.


def _first_step(model: Any) -> Any:
    model = unwrapped(model)
    return _first_step(model[0]) if isinstance(model, Pipeline) else model


def _picks(part: Any) -> Sequence[tuple[str, Any, Any]]:
    return part.transformers if isinstance(part, ColumnTransformer) else ()


def _are_positions(columns: Any) -> bool:
    if isinstance(columns, slice):
        return isinstance(columns.stop or columns.start, int)
    return np.asarray(columns).dtype.kind in "biu"
