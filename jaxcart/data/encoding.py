"""Turn cells into the floats that their `Column` prescribes, and those into a matrix."""

import datetime as dt
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxcart.core.arrays import AnyArray
from jaxcart.data.cells import Cells
from jaxcart.data.columns import Column
from jaxcart.data.identity import meaning, warn_of_levels
from jaxcart.data.messages import preview
from jaxcart.runtime.modes import own_modes

_STACKED_CELLS = 1 << 16  # Filled at a time, so that strided writes stay in the cache.
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def encode_column(column: Column, cells: Cells, unseen: float = np.nan) -> np.ndarray:
    """Floats, with ``unseen`` for a category that is none of the column's levels."""
    if column.empty:
        return np.full(len(cells.values), np.nan, np.float32)
    if not column.categorical or column.kind == cells.kind == "boolean":
        return as_fitted(column, cells).numbers()
    cells, codes = find_levels(column, cells)
    return _as_codes(column, cells, (unseen if code < 0 else code for code in codes))


def encode_training(column: Column, cells: Cells) -> np.ndarray:
    """For the cells that the column describes. Only rows of weight 0 have other levels."""
    if not column.categorical:
        return encode_column(column, cells)
    if cells.levels == column.levels:
        return _as_codes(column, cells, range(len(cells.levels)))
    codes = column.index.exact
    return _as_codes(column, cells, (codes.get(level, np.nan) for level in cells.levels))


def _as_codes(column: Column, cells: Cells, by_level: Iterable[float]) -> np.ndarray:
    return cells.recode(by_level, np.nan, np.float32 if len(column.levels) <= 2**24 else np.float64)


def find_levels(column: Column, cells: Cells) -> tuple[Cells, list[int]]:
    """The cells as categories, and where each of their levels is among the column's, or -1."""
    if cells.period and _DAY.fullmatch(str(column.levels[0])):  # Dates meet a period at its start.
        cells = replace(cells, period=None)
    cells = cells.categories()
    codes = list(range(len(cells.levels)))
    if cells.levels != column.levels:
        # A dtype's unused categories are no values, so they are neither new nor ambiguous.
        used = cells.used_levels().tolist() if cells.declared else [True] * len(codes)
        found = iter(column.index.find(compress(cells.levels, used), f"Column {column.name!r}"))
        codes = [next(found) if is_used else 0 for is_used in used]
    if -1 in codes:
        unseen = [level for level, code in zip(cells.levels, codes, strict=True) if code < 0]
        warn_of_levels(
            f"Column {column.name!r} has unseen levels, which no training row had: "
            f"{preview(unseen)}. Trees treat them as missing, and linear models give them the "
            "factor's mean effect."
        )
    if column.gap_like is not None and cells.missing().any():
        warn_of_levels(
            f"Column {column.name!r} has missing values, where in training it had none but had the "
            f"level {column.gap_like!r}. If a CSV reader took that for a gap, read the file again "
            "with keep_default_na=False."
        )
    return cells, codes


def conform(column: Column, cells: Cells) -> Cells:
    """New cells as training held them: of that kind, with that spelling and order of levels."""
    if column.empty:
        return Cells("numeric", encode_column(column, cells))
    if not column.categorical:
        return as_fitted(column, cells)
    cells, codes = find_levels(column, cells)
    levels = list(column.levels)
    for number, code in enumerate(codes):
        if code < 0 and column.kind == "factor":  # In an ordered one it would have no rank.
            codes[number] = len(levels)
            levels.append(cells.levels[number])
    return Cells(column.kind, cells.recode(codes, -1, np.int32), tuple(levels))


def as_fitted(column: Column, cells: Cells) -> Cells:
    """Plain cells of the kind that a column had in training, or an error."""
    if cells.coded:
        cells = decode(cells, column.kind)
    quantities = {cells.kind, column.kind} <= {"numeric", "boolean"}
    if (cells.kind == column.kind or quantities) and cells.utc == column.utc:
        return cells
    if cells.missing().all():
        return Cells(column.kind, np.full(len(cells.values), np.nan, np.float32))
    expected = _describe(column.kind, column.utc)
    if cells.coded:
        texts = [level for level in cells.levels if isinstance(level, str)] or cells.levels
        found = f"text or categories, such as {preview(texts[:2])}"
    else:
        found = _describe(cells.kind, cells.utc)
    raise ValueError(
        f"Column {column.name!r} held {expected} when the model was fitted, but now holds "
        f"{found}. Convert it to {expected}."
    )


def _describe(kind: str, utc: bool) -> str:
    if kind == "datetime":
        return f"dates {'with' if utc else 'without'} a time zone"
    return {"numeric": "numbers", "boolean": "booleans", "duration": "durations"}[kind]


def decode(cells: Cells, kind: str) -> Cells:
    """Categories or text as plain values, if each level beyond doubt is one of that kind."""
    if cells.times is not None:
        return cells.at_times(cells.times)
    values: Sequence[Any] = cells.levels if kind == "numeric" else list(map(meaning, cells.levels))
    if all(isinstance(value, int | float) for value in values):
        return Cells("numeric", cells.recode(values, np.nan, np.float64))
    if all(isinstance(value, dt.timedelta) for value in values):
        return cells.at_times(np.array(values, "m8[us]"))
    if all(isinstance(value, dt.datetime) for value in values):
        zones = {value.tzinfo is not None for value in values}
        if len(zones) == 1:
            dates = pd.to_datetime(values, utc=True).tz_localize(None).to_numpy()
            return cells.at_times(dates, utc=any(zones))
    return cells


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
    with own_modes():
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
        with own_modes():
            return matrix.at[:, positions].set(values)
    matrix = np.array(matrix)
    matrix[:, positions] = values
    return matrix
