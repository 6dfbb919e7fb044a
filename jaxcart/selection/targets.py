"""Keeping the target out of the features, when both come in one table."""

import contextlib
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from jaxcart.data import drop_columns, formula_response, response_columns, split_target, take_rows
from jaxcart.data.cells import Cells
from jaxcart.data.messages import warn
from jaxcart.data.tables import Table, is_frame, open_table
from jaxcart.data.targets import read_column, same_cells
from jaxcart.selection.sample import Sample, formulas_of, read_sample, shared_response

_FIRST_ROWS = 64  # Nearly every column differs from the target within these.


@dataclass(frozen=True)
class SharedRows:
    """Rows for several models, and the columns that hold their target or are part of it."""

    sample: Sample
    withheld: frozenset[str]

    def for_model(self, model: Any) -> Sample:
        """The rows without the target."""
        names = columns_to_drop(model, formulas_of(model), self.sample.X, self.withheld)
        return replace(self.sample, X=without(self.sample.X, names))


def share_rows(
    models: Mapping[Any, Any], X: Any, y: Any, sample_weight: Any = None, groups: Any = None
) -> SharedRows:
    """Find the target: ``y`` is its values, a column's name, or None for the formulas' response."""
    distinct = dict.fromkeys(formula for model in models.values() for formula in formulas_of(model))
    formulas = [formula for formula in distinct if formula and response_columns(formula)]
    if y is None and not formulas:
        raise ValueError(
            "The target is missing. Pass y as values or as a column's name, or give a model a "
            "formula such as 'y ~ .'."
        )
    withheld = target_columns(X, y, formulas)
    if isinstance(y, str):
        y = shared_response(formulas, X, split_target(X, y)[1])
    elif y is None:
        y = shared_response(formulas, X)
    return SharedRows(read_sample(X, y, sample_weight, groups), withheld)


def share_test_rows(models: Mapping[Any, Any], test: Any, y: Any, train: SharedRows) -> SharedRows:
    """The test rows: a pair ``(X, y)``, or a table if ``y`` was a name or came from formulas."""
    if isinstance(test, tuple | list) and len(test) == 2:
        return SharedRows(read_sample(*test), train.withheld)
    if not (is_frame(test) and (y is None or isinstance(y, str))):
        raise ValueError(
            "test must be a pair (X_test, y_test), or a table that holds the target's column when "
            "y is that column's name."
        )
    return share_rows(models, test, y)


def target_columns(X: Any, y: Any, formulas: Sequence[str | None]) -> frozenset[str]:
    """The columns of the formulas' responses, and that which ``y`` names or was taken from."""
    names = {name for formula in filter(None, formulas) for name in response_columns(formula)}
    if isinstance(y, str):
        return frozenset({y, *names})
    if y is None or not _is_table(X):
        return frozenset(names)
    table = open_table(X)
    for formula in filter(None, formulas):
        if any(name in table for name in response_columns(formula)):
            formula_response(formula, X, y)  # Refuses y = price beside np.log(price) ~ .
    labelled: list[tuple[str | None, Any]]
    if is_frame(y):
        targets = open_table(y)
        labelled = [(name, targets.column(number)) for number, name in enumerate(targets.names)]
    else:
        name = getattr(y, "name", None)
        labelled = [(None if name in (None, "") else str(name), y)]
    for name, values in labelled:
        names.update(_columns_holding(table, name, values, known=names))
    return frozenset(names)


def _columns_holding(table: Table, name: str | None, y: Any, known: Collection[str]) -> list[str]:
    if len(table.names) == 1 or name in known or (name is not None and name not in table):
        return []
    if (target := _cells(y)) is None:
        return []
    if name is not None:
        if (column := _cells(table.column(table.position(name)))) is None:
            return []
        if same_cells(column, target):
            return [name]
        if _is_recoding(column, target):
            warn(
                f"y is a recoding of the column {name!r}, which is still among the features. Drop "
                "it from X, unless that is meant.",
            )
        return []
    rows = np.arange(min(table.n_rows, len(target.values), _FIRST_ROWS))
    head, start = open_table(take_rows(table.native, rows)), _cells(take_rows(y, rows))
    copies = [
        name
        for position, name in enumerate(table.names)
        if name not in known
        and _holds(head.column(position), start)
        and _holds(table.column(position), target)
    ]
    if copies:
        warn(
            f"The column {copies[0]!r} equals y, so it is taken for the target and is no feature.",
        )
    return copies


def _cells(column: Any) -> Cells | None:
    """None for what only another library's estimator can read, such as lists of words."""
    with contextlib.suppress(TypeError, ValueError), warnings.catch_warnings(action="ignore"):
        return read_column(column, "y")
    return None


def _holds(column: Any, target: Cells | None) -> bool:
    cells = _cells(column)
    return cells is not None and target is not None and same_cells(cells, target)


def _is_recoding(column: Cells, target: Cells) -> bool:
    """Whether the values of the two pair off, one to one."""
    if len(column.values) != len(target.values):
        return False
    first, second = (cells.categories().values.astype(np.int64) + 1 for cells in (column, target))
    counts = {len(np.unique(codes)) for codes in (first, second, first << 32 | second)}
    return len(counts) == 1


def columns_to_drop(
    model: Any, formulas: Sequence[str | None], X: Any, withheld: frozenset[str]
) -> tuple[str, ...]:
    """Those of ``withheld`` that the model would see. A formula leaves out its own response."""
    if not (withheld and _is_table(X)):
        return ()
    parts, names = list(_parts(model)), open_table(X).names
    responses = [set(response_columns(formula) if formula else ()) for formula in formulas]
    # A response such as I(cost / area) leaves `area` to its formula, which may use it.
    if min(map(len, responses)) > 1 or not any(isinstance(part, Pipeline) for part in parts):
        withheld -= set.intersection(*responses)
    dropped = tuple(name for name in names if name in withheld)
    if dropped != names[len(names) - len(dropped) :] and any(map(_picks_by_position, parts)):
        raise ValueError(
            f"X holds the target {dropped[0]!r}, and a ColumnTransformer picks columns by "
            "position, which leaving it out would shift. Drop it from X, or pick columns by name."
        )
    return dropped


def without(X: Any, names: Collection[str]) -> Any:
    """``X`` less those of the columns that it has."""
    return drop_columns(X, names) if names and _is_table(X) else X


def _is_table(X: Any) -> bool:
    return is_frame(X) or isinstance(X, Mapping)


def _parts(model: Any) -> Iterator[Any]:
    yield model
    yield from model.get_params().values() if hasattr(model, "get_params") else ()


def _picks_by_position(part: Any) -> bool:
    return isinstance(part, ColumnTransformer) and any(
        isinstance(pick.stop or pick.start, int)
        if isinstance(pick, slice)
        else np.asarray(pick).dtype.kind in "biu"
        for *_, pick in part.transformers
    )
