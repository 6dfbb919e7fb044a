"""Comparisons and logic in formulas. As in R, what a missing value leaves open is missing."""

import ast
import functools
from collections.abc import Sequence

import numpy as np

from jaxcart.data.cells import Cells
from jaxcart.data.encoding import decode
from jaxcart.data.identity import Level, LevelIndex, as_levels, warn_of_levels
from jaxcart.data.messages import preview

COMPARISONS: dict[type, np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_TIMES = {"datetime", "duration"}


def from_truth(truth: np.ndarray) -> Cells:
    """From 1 for true, 0 for false and NaN."""
    return Cells("boolean", truth == 1, mask=np.isnan(truth))


def combine(truths: Sequence[np.ndarray], *, deciding: bool) -> Cells:
    """One true decides an ``|``, and one false an ``&``."""
    is_decided = functools.reduce(np.logical_or, (truth == deciding for truth in truths))
    is_open = functools.reduce(np.logical_or, map(np.isnan, truths))
    return Cells("boolean", is_decided == deciding, mask=is_open & ~is_decided)


def as_numbers(cells: Cells, expression: str) -> np.ndarray:
    if not cells.coded:
        return cells.numbers().astype(np.float64, copy=False)
    if cells.missing().all():
        return np.full(len(cells.values), np.nan)
    raise ValueError(
        f"{expression!r} needs numbers, but got text or categories such as {cells.levels[0]!r}. "
        "Convert that column to numbers, dates or, to compare it with a level, an ordered factor."
    )


def is_among(cells: Cells, labels: Sequence[Level], expression: str) -> np.ndarray:
    """False for a missing value, as R's ``%in%`` is."""
    had_levels, cells = cells.coded, cells.categories()
    codes = LevelIndex(cells.levels).find(as_levels(labels), repr(expression))
    if had_levels and -1 in codes:
        _warn_of_label(labels[codes.index(-1)], cells, expression)
    return np.isin(cells.values, [code for code in codes if code >= 0])


def _warn_of_label(label: Level, cells: Cells, expression: str) -> None:
    warn_of_levels(f"In {expression!r}, {label!r} is none of the levels {preview(cells.levels)}.")


def compare(
    left: Cells | str, op: ast.cmpop, right: Cells | str, expression: str, *, literal: bool
) -> Cells:
    """Text is a label in quotes. For ``literal``, see `Expression.compute`."""
    function = COMPARISONS[type(op)]
    is_swapped = isinstance(left, str) or (isinstance(right, Cells) and right.coded > left.coded)
    cells, other = (right, left) if is_swapped else (left, right)
    if isinstance(cells, str):
        raise ValueError(f"{expression!r} compares two texts. Put `backticks` around a name.")
    is_label = isinstance(other, str) and (literal or cells.kind not in _TIMES)
    if isinstance(op, ast.Eq | ast.NotEq) and (cells.coded or is_label):
        equal = _equal_levels(cells, other, expression, literal)
        return from_truth(equal if isinstance(op, ast.Eq) else 1 - equal)
    first, second = _on_one_scale(cells, other, expression, literal)
    values = function(second, first) if is_swapped else function(first, second)
    return Cells("boolean", values, mask=np.isnan(first) | np.isnan(second))


def _equal_levels(cells: Cells, other: Cells | str, expression: str, literal: bool) -> np.ndarray:
    had_levels, cells = cells.coded, cells.categories()
    index = LevelIndex(tuple(map(str, cells.levels)) if literal else cells.levels)
    other = _as_cells(other).categories()
    if literal:
        codes = [index.exact.get(level, -1) for level in other.levels]
    else:
        codes = index.find(other.levels, repr(expression))
        if had_levels and codes == [-1] and len(other.values) < len(cells.values):
            _warn_of_label(other.levels[0], cells, expression)
    is_equal = other.recode(codes, -1, np.intp) == cells.values
    return np.where(cells.missing() | other.missing(), np.nan, is_equal)


def _as_cells(side: Cells | str) -> Cells:
    return Cells("text", np.zeros(1, np.intp), (side,)) if isinstance(side, str) else side


def _on_one_scale(
    cells: Cells, other: Cells | str, expression: str, literal: bool
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(other, str) and cells.missing().all():
        return np.full(len(cells.values), np.nan), np.zeros(1)
    if cells.kind == "ordered":
        other = _as_cells(other).categories()
        ranks = LevelIndex(cells.levels).find(other.levels, repr(expression))
        if -1 in ranks:
            stray = other.levels[ranks.index(-1)]
            raise ValueError(f"In {expression!r}, {stray!r} is not one of {list(cells.levels)}.")
        return np.where(cells.missing(), np.nan, cells.values), other.recode(ranks, np.nan, float)
    numbers = as_numbers(cells, expression)
    other = decode(_as_cells(other), cells.kind) if isinstance(other, str) else other
    differ = (cells.kind, cells.utc) != (other.kind, other.utc)
    is_time = not _TIMES.isdisjoint([cells.kind, other.kind])
    if differ and is_time and not (literal or cells.missing().all() or other.missing().all()):
        raise ValueError(
            f"{expression!r} compares a date or a duration with something else. Write a label as "
            "in wait > '30 days 12:00', day > '2020-01-31' or, with a zone, '2020-01-31 UTC'."
        )
    is_narrow = np.float32 in (cells.values.dtype, other.values.dtype) and not literal
    width = np.float32 if is_narrow else np.float64  # So that a float32 0.1 equals 0.1.
    return np.asarray(numbers, width), np.asarray(as_numbers(other, expression), width)
