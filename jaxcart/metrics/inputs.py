"""Labels and scores as users have them, to checked NumPy arrays."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Labels:
    """A column of labels, as codes into its distinct values."""

    codes: np.ndarray
    values: list[Any]

    def among(self, classes: list[Any]) -> np.ndarray:
        """Each label's position in ``classes``, or -1."""
        position = {label: code for code, label in enumerate(classes)}
        return np.array([position.get(value, -1) for value in self.values], np.int32)[self.codes]


def as_column(values: Any, name: str, n_rows: int | None = None) -> pd.Series:
    """One value for each row, matched by position."""
    if not isinstance(values, pd.Series | pd.Categorical | pd.Index):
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


def _refuse_missing(is_missing: np.ndarray, name: str, rows: pd.Index) -> None:
    """Name the first row that has no value."""
    if is_missing.any():
        raise ValueError(
            f"{name} is missing in {is_missing.sum()} of {len(is_missing)} rows, first at row "
            f"{rows[np.argmax(is_missing)]}. Drop those rows or fill them in."
        )


def code_labels(column: pd.Series, name: str) -> Labels:
    """The labels of a column from `as_column`."""
    codes, values = pd.factorize(column)
    _refuse_missing(codes < 0, name, column.index)
    return Labels(codes, values.tolist())


def read_scores(column: pd.Series, name: str) -> np.ndarray:
    """The numbers of a column from `as_column`. They may be infinite."""
    _refuse_missing(column.isna().to_numpy(), name, column.index)
    if not pd.api.types.is_numeric_dtype(column):
        raise ValueError(f"{name} must be numbers, but holds values such as {column.iloc[0]!r}.")
    return column.to_numpy(float)


def sorted_classes(*groups: Iterable[Any]) -> list[Any]:
    """The distinct labels of all groups, in order."""
    distinct = dict.fromkeys(label for group in groups for label in group)
    try:
        return sorted(distinct)
    except TypeError:
        examples = list({type(label): label for label in distinct}.values())
        raise ValueError(
            f"The labels mix types, as in {examples}. Convert them all to one type."
        ) from None


def positive_code(classes: list[Any], pos_label: Any) -> int:
    """The position of ``pos_label``; by default the last."""
    if pos_label is None:
        return len(classes) - 1
    if pos_label not in classes:
        raise ValueError(f"pos_label={pos_label!r} is not one of the classes {classes[:20]}.")
    return classes.index(pos_label)
