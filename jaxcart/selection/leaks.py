"""Finding the target among the columns of ``X``."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxcart.data import response_columns, take_rows
from jaxcart.data.cells import Cells
from jaxcart.data.messages import warn
from jaxcart.data.tables import Table, is_frame, is_table, open_columns, open_table
from jaxcart.data.targets import read_column, same_cells

_FIRST_ROWS = 64  # Nearly every column differs from the target within these.


def target_columns(X: Any, y: Any, formulas: Sequence[str | None]) -> frozenset[str]:
    """The columns of the formulas' responses, and that which ``y`` names or was taken from.

    A column that may or may not be the target stays, with a warning.
    """
    names = {name for formula in filter(None, formulas) for name in response_columns(formula)}
    if isinstance(y, str):
        names.add(y)
    elif y is not None and is_table(X):
        table = open_columns(X)
        if is_frame(y):
            targets = open_table(y)
            for position, name in enumerate(targets.names):
                names.update(_columns_holding(table, name, targets.column(position), names))
        else:
            name = str(own) if (own := getattr(y, "name", None)) not in (None, "") else ""
            y = y[:, 0] if isinstance(y, np.ndarray) and y.shape[1:] == (1,) else y
            names.update(_columns_holding(table, name, y, names))
    elif isinstance(X, np.ndarray) and y is not None:
        _warn_of_copies(X, y)
    return frozenset(names)


def _columns_holding(table: Table, name: str, y: Any, known: Collection[str]) -> list[str]:
    if len(table.names) == 1 or name in known or (name and name not in table):
        return []
    if (target := _cells(y)) is None or len(target.values) != table.n_rows:
        return []
    if name:
        if _holds(_cells(table.column(table.position(name))), target):
            return [name]
        _warn_of_doubt(f"y is named like the column {name!r}, but has other values")
        return []
    rows = np.arange(min(table.n_rows, _FIRST_ROWS))
    head, start = open_table(take_rows(table.native, rows)), _cells(take_rows(y, rows))
    copies = []
    for position, name in enumerate(table.names):
        first = None if name in known else _cells(head.column(position))
        if _holds(first, start) or _is_recoding(first, start):
            column = _cells(table.column(position))
            if _holds(column, target):
                warn(f"The column {name!r} equals y, so it is taken for the target, not a feature.")
                copies.append(name)
            elif _is_recoding(column, target):
                _warn_of_doubt(f"y is a recoding of the column {name!r}")
    return copies


def _warn_of_copies(X: np.ndarray, y: Any) -> None:
    """An array's column cannot be left out: the others would lose their positions."""
    if X.ndim != 2 or X.shape[1] < 2 or X.dtype.kind not in "biuf" or np.ndim(y[:1]) != 1:
        return
    start = _cells(take_rows(y, np.arange(min(len(X), _FIRST_ROWS))))
    if start is None or start.coded:
        return
    is_alike = np.isclose(X[: len(start.values)], start.numbers()[:, None], 1e-6, 0).all(0)
    for position in np.flatnonzero(is_alike):
        if _holds(_cells(X[:, position]), _cells(y)):
            return _warn_of_doubt(f"y equals column {position} of X")


def _warn_of_doubt(finding: str) -> None:
    warn(f"{finding}. That column is still a feature: if y was made from it, drop it from X.")


def _cells(column: Any) -> Cells | None:
    """None for what only another library's estimator can read, such as lists of words."""
    with contextlib.suppress(TypeError, ValueError):
        return read_column(column, "y")
    return None


def _holds(column: Cells | None, target: Cells | None) -> bool:
    return column is not None and target is not None and same_cells(column, target)


def _is_recoding(column: Cells | None, target: Cells | None) -> bool:
    """Whether the values of the two recur, and pair off one to one."""
    if column is None or target is None:
        return False
    first, second = (cells.categories().values.astype(np.int64) + 1 for cells in (column, target))
    counts = {len(np.unique(codes)) for codes in (first, second, first << 32 | second)}
    return len(counts) == 1 and 1 < counts.pop() <= len(first) / 2
