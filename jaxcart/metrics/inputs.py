"""Labels and scores as users have them, to checked NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from narwhals.dependencies import is_polars_series

from jaxcart.data.identity import Level, as_level, as_levels, meaning, warn_of_spellings
from jaxcart.data.labels import Labels, read_labels
from jaxcart.data.messages import preview
from jaxcart.data.readers import is_arrow_column, read_cells
from jaxcart.data.tables import are_numbered, is_frame, open_table
from jaxcart.data.targets import cell_values, find_classes

_PROBA_PREFIX = "proba_"  # As in the held-out predictions of `cross_validate`.


def as_column(values: Any, name: str, n_rows: int | None = None) -> pd.Series:
    """One value for each row, matched by position."""
    if is_frame(values) and values.shape[1] == 1:
        values = open_table(values).column(0)
    if is_polars_series(values) or is_arrow_column(values):
        values = _in_pandas(values, name)
    elif not isinstance(values, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        # As objects, a list's NaN and numbers are not turned into text beside its strings.
        values = np.asarray(values, object if isinstance(values, list | tuple) else None)
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if values.ndim != 1:
            raise ValueError(f"{name} must have one value per row, but has shape {values.shape}.")
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(f"{name} has {len(values)} values, but y has {n_rows}. They must match.")
    if not len(values):
        raise ValueError(f"{name} is empty. At least one row is needed.")
    return pd.Series(values, copy=False).reset_index(drop=True).infer_objects()


def _in_pandas(column: Any, name: str) -> Any:
    cells = read_cells(column, name)
    if cells.declared and cells.times is None:
        return pd.Categorical.from_codes(cells.values, list(cells.levels))
    return cell_values(cells)


def _refuse_missing(column: pd.Series, name: str) -> None:
    """Name the first row that has no value."""
    if (is_missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"{name} is missing in {is_missing.sum()} of {len(is_missing)} rows, first at row "
            f"{column.index[np.argmax(is_missing)]}. Drop those rows or fill them in."
        )


def code_labels(column: pd.Series, name: str) -> Labels:
    """The labels of a column from `as_column`."""
    _refuse_missing(column, name)
    labels = read_labels(column, name)
    warn_of_spellings(labels.values, name)
    return labels


def declared_classes(column: pd.Series) -> Sequence[Level]:
    """The categories that a column's dtype lists, with rows or without."""
    is_declared = isinstance(column.dtype, pd.CategoricalDtype)
    return read_labels(column.dtype.categories).values if is_declared else ()


def read_scores(column: pd.Series, name: str) -> np.ndarray:
    """The numbers of a column from `as_column`. They may be infinite."""
    _refuse_missing(column, name)
    if not pd.api.types.is_numeric_dtype(column):
        raise ValueError(f"{name} must be numbers, but holds values such as {column.iloc[0]!r}.")
    return column.to_numpy(float)


def positive_code(classes: Sequence[Level], pos_label: Any) -> int:
    """The position of ``pos_label``; by default the last."""
    if pos_label is None:
        return len(classes) - 1
    [code] = find_classes([pos_label], classes, "pos_label")
    if code < 0:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {classes[:20]}.")
    return code


def as_columns(scores: Any, name: str, n_rows: int) -> list[pd.Series]:
    """A vector, or each column of a matrix or a table."""
    if is_frame(scores):
        table = open_table(scores)
        columns = [table.column(table.position(own)) for own in table.variables]
    else:
        columns = list(np.asarray(scores).T) if np.ndim(scores) == 2 else [scores]
    return [as_column(column, name, n_rows) for column in columns]


def name_columns(scores: Any, truth: Labels, what: str) -> tuple[Labels, list[Level]] | None:
    """The truth, and the class of each column of a table in its spelling; None without names."""
    if not is_frame(scores) or len(names := open_table(scores).variables) < 2:
        return None
    labels: Sequence[Level] = names
    if isinstance(scores, pd.DataFrame) and len(names) == scores.shape[1]:
        labels = as_levels(scores.columns)
    # Only integers that were given as a pandas frame's labels can be told from default numbers.
    is_default = isinstance(labels[0], str) or isinstance(scores.columns, pd.RangeIndex)
    if is_default and are_numbered(names):
        return None
    if all(name.startswith(_PROBA_PREFIX) and name not in truth.values for name in names):
        labels = [name.removeprefix(_PROBA_PREFIX) for name in names]
    codes = find_classes(truth.values, labels, "y")
    if max(codes) < 0 and are_numbered(names):
        return None
    if min(codes) < 0:
        raise ValueError(
            f"{what} has the columns {preview(names)}, but none for the class "
            f"{truth.values[codes.index(-1)]!r} of y. Name them after the classes, with zeros for "
            "one that the model lacks, or pass an array whose columns are in the classes' order."
        )
    are_numbers = not isinstance(truth.values[0], str)
    classes = [_as_number(label) if are_numbers else str(label) for label in labels]
    for label, code in zip(truth.values, codes, strict=True):
        classes[code] = label
    return Labels(truth.codes, [classes[code] for code in codes]), classes


def check_lone_column(scores: Any, classes: Sequence[Level], positive: Level, what: str) -> None:
    """A table of one column may say that it belongs to another class than the positive one."""
    names = open_table(scores).variables if is_frame(scores) else ()
    if len(names) == 1 and not names[0].isdigit():
        [code] = find_classes([names[0].removeprefix(_PROBA_PREFIX)], classes, what)
        if code >= 0 and classes[code] != positive:
            raise ValueError(
                f"{what} is the column {names[0]!r}, but the positive class is {positive!r}. Pass "
                f"that class's column, or pos_label={classes[code]!r}."
            )


def _as_number(label: Level) -> Level:
    return as_level(number) if isinstance(number := meaning(label), int | float) else label
