"""Turn cells into the floats that their `Column` prescribes, and those into a matrix."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.data.cells import Cells
from jaxcart.data.columns import Column
from jaxcart.data.tables import preview

_STACKED_CELLS = 1 << 16  # Filled at a time, so that strided writes stay in the cache.
_KIND_NAMES = {
    "numeric": "numbers",
    "boolean": "booleans",
    "datetime": "dates",
    "duration": "durations",
}


def encode_column(column: Column, cells: Cells, unseen: float = np.nan) -> np.ndarray:
    if column.empty:
        return np.full(len(cells.values), np.nan, np.float32)
    if column.categorical:
        return _match_levels(column, cells.categories(), unseen)
    quantity = column.kind in ("numeric", "boolean")
    if cells.kind == column.kind or (quantity and cells.kind in ("numeric", "boolean")):
        if cells.utc == column.utc:
            return cells.numbers()
        found = "dates with a time zone" if cells.utc else "dates without a time zone"
    elif not cells.coded:
        found = _KIND_NAMES[cells.kind]
    elif texts := [level for level in cells.levels if not quantity or isinstance(level, str)]:
        found = f"text or categories, such as {preview(texts[:2])}"
    else:
        return cells.recode(cells.levels, np.nan, np.float64)
    if cells.missing().all():
        return np.full(len(cells.values), np.nan, np.float32)
    expected = _KIND_NAMES[column.kind]
    if column.kind == "datetime":
        expected += " with a time zone" if column.utc else " without a time zone"
    raise ValueError(
        f"Column {column.name!r} held {expected} when the model was fitted, but now holds "
        f"{found}. Convert it to {expected}."
    )


def _match_levels(column: Column, cells: Cells, unseen: float) -> np.ndarray:
    """Match by value, else by spelling: a CSV reader turns the category "1" into the number 1."""
    codes, spellings = column.codes
    found = [codes.get(level, spellings.get(str(level), unseen)) for level in cells.levels]
    return cells.recode(found, np.nan, np.float32 if len(codes) <= 2**24 else np.float64)


def stack(columns: Sequence[np.ndarray], n_rows: int, *, narrow: bool) -> np.ndarray:
    """A row-major matrix. With ``narrow``, float64 columns become float32 if all survive that."""
    single = all(
        values.dtype == np.float32 or (narrow and _fits_float32(values)) for values in columns
    )
    matrix = np.empty((n_rows, len(columns)), np.float32 if single else np.float64)
    step = max(_STACKED_CELLS // max(len(columns), 1), 1024)
    for start in range(0, n_rows, step):
        for position, values in enumerate(columns):
            matrix[start : start + step, position] = values[start : start + step]
    return matrix


def _fits_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return all(
            bool(((part.astype(np.float32) == part) | np.isnan(part)).all())
            for part in (values[:256], values)  # Most columns that fail do so at once.
        )


def as_floats(array: AnyArray) -> AnyArray | None:
    """A whole numeric array as float32 or float64, uncopied if it is one; None for other arrays."""
    if array.dtype in (np.float32, np.float64):
        return array
    if array.dtype.kind in "OUSTMmc" or not np.can_cast(array.dtype, np.float64):
        return None
    with jax.enable_x64(True):
        if np.can_cast(array.dtype, np.float32) or not array.size:
            return array.astype(np.float32)
        largest = max(-int(array.min()), int(array.max())) if array.dtype.kind in "iu" else np.inf
        if largest > 2**53:
            return None
        return array.astype(np.float32 if largest <= 2**24 else np.float64)


def replace_columns(matrix: AnyArray, columns: dict[int, np.ndarray]) -> AnyArray:
    """A copy with some columns replaced, on the matrix's own device."""
    if not columns:
        return matrix
    positions = np.array(list(columns))
    values = np.column_stack(list(columns.values())).astype(matrix.dtype)
    if isinstance(matrix, jax.Array):
        with jax.enable_x64(True):
            return matrix.at[:, positions].set(values)
    matrix = np.array(matrix)
    matrix[:, positions] = values
    return matrix
