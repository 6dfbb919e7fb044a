"""Decide what kind of feature a training column is, and refuse those that would mislead."""

import re
from collections.abc import Sequence
from itertools import compress
from typing import NoReturn

import numpy as np

from jaxcart.data.cells import Cells
from jaxcart.data.columns import Column
from jaxcart.data.identity import Level, in_order, warn_of_spellings
from jaxcart.data.messages import preview

_FEW_LEVELS = 15  # Text such as "1", "2", "3" is taken for codes up to this many.
_IDENTIFIER_SHARE = 0.9  # Distinct values per row.
_SAMPLED_LEVELS = 2000

_NUMBER = re.compile(
    r"\s*[-+\u2212]?[$€£¥]?\s?[.,]?\d+([.,'\s]\d+)*\.?([eE][-+]?\d+)?\s?[%$€£¥]?\s*"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR, _GAP = r"([0-2]?\d|3[01])(st|nd|rd|th)?", r"(\d\d){1,2}", r"([-/.,] ?| )"
_DATES = (
    rf"\d{{4}}[-/.]{_DAY}[-/.]{_DAY}",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?{_YEAR}",
    rf"{_DAY}{_GAP}?{_MONTH}{_GAP}?{_YEAR}",
    rf"{_MONTH}{_GAP}{_DAY}{_GAP}{_YEAR}",
    rf"\d{{4}}{_GAP}{_MONTH}{_GAP}{_DAY}",
)
_DATE = re.compile(rf"\s*([a-z]{{3,9}},? )?({'|'.join(_DATES)})([T\s,:].*)?", re.IGNORECASE)
_CODE = re.compile(r"-?\d+")
_PLACEHOLDER = re.compile(r"\W*(|na|n/a|nan|null|none|missing|inf)\W*", re.IGNORECASE)

_READ_AS_GAPS = frozenset(["", "#N/A", "N/A", "n/a", "NA", "NULL", "null", "NaN", "nan", "None"])


def infer_column(
    name: str,
    cells: Cells,
    live: np.ndarray | None,
    *,
    as_factor: bool,
    keep_ranks: bool = True,
) -> Column:
    """Describe a column from its ``live`` rows, those of positive weight (None: all).

    ``as_factor`` says that the user declared it categorical, so its text is not questioned. Only
    with ``keep_ranks`` does an ordered factor keep its levels that have no row.
    """
    if _is_empty(cells, live):  # Libraries disagree on the type of such a column.
        return Column(name, "numeric", empty=True)
    if not cells.coded:
        assert cells.kind != "text"
        _refuse_merged_values(name, cells, live)
        return Column(name, cells.kind, utc=cells.utc)
    is_ordered, levels = cells.kind == "ordered", cells.levels
    if not (is_ordered and keep_ranks):
        levels = tuple(compress(levels, cells.used_levels(live).tolist()))
    if cells.kind == "text" and not as_factor:
        _refuse_misread_text(name, levels, cells, live)
    warn_of_spellings(levels, f"Column {name!r}")
    gap_like = min(_READ_AS_GAPS.intersection(levels), default=None)
    if gap_like is not None and cells.missing(slice(None) if live is None else live).any():
        gap_like = None
    levels = levels if cells.declared else in_order(levels)
    return Column(name, "ordered" if is_ordered else "factor", levels, gap_like=gap_like)


def _is_empty(cells: Cells, live: np.ndarray | None) -> bool:
    first = 0 if live is None else int(live.argmax())
    if not cells.missing(slice(first, first + 1))[0]:
        return False
    return bool(cells.missing(slice(None) if live is None else live).all())


def _refuse_misread_text(
    name: str, levels: Sequence[Level], cells: Cells, live: np.ndarray | None
) -> None:
    def refuse(problem: str, remedy: str) -> NoReturn:
        raise ValueError(
            f"Column {name!r} {problem}. {remedy}, or, if its values really are categories, give "
            f"it a categorical dtype or list it in categorical_features."
        )

    texts = [str(level) for level in levels[:_SAMPLED_LEVELS]]
    many = len(levels) > _FEW_LEVELS
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    strays = [text for text in texts if not _NUMBER.fullmatch(text)]
    if many:
        numeric = len(numbers) >= 0.75 * len(texts)
    else:
        codes = all(map(_CODE.fullmatch, texts))
        numeric = len(numbers) > 1 and not codes and all(map(_PLACEHOLDER.fullmatch, strays))
    if (many or numeric) and sum(bool(_DATE.fullmatch(text)) for text in texts) >= 0.8 * len(texts):
        refuse(
            f"is text that looks like dates, such as {preview(texts[:2])}",
            "Convert it to dates (pandas.to_datetime, with its format)",
        )
    if numeric:
        numbers.sort(key=lambda text: bool(_CODE.fullmatch(text)))  # Odd spellings first.
        refuse(
            f"is text that looks like numbers, such as {preview(numbers[:2])}"
            + (f", beside {preview(strays, 3)}" if strays else ""),
            "Convert it to numbers (pandas.to_numeric with errors='coerce', after fixing any "
            "decimal commas or units)",
        )
    if not many:
        return
    n_rows = np.count_nonzero(~cells.missing(slice(None) if live is None else live))
    if len(levels) >= _IDENTIFIER_SHARE * n_rows:
        refuse(
            f"looks like an identifier: it has {len(levels):,} different values in {n_rows:,} "
            f"rows, such as {preview(texts[:2])}",
            "Leave it out",
        )


def _refuse_merged_values(name: str, cells: Cells, live: np.ndarray | None) -> None:
    """Distinct 64-bit integers and nanosecond times may have the same float64."""
    values = cells.values
    if values.dtype.kind not in "iuOMm" or values.itemsize < 8:
        return
    ticks = values.view(np.int64) if values.dtype.kind in "Mm" else values
    if ticks.min() >= -(2**52) and ticks.max() <= 2**52:
        return
    rows = ~cells.missing() if live is None else ~cells.missing() & live
    distinct = np.unique(values[rows])
    merged = np.flatnonzero(np.diff(Cells(cells.kind, distinct).numbers()) == 0)
    if len(merged):
        low, high = distinct[merged[0] : merged[0] + 2]
        raise ValueError(
            f"Column {name!r} has different values, such as {low} and {high}, that are equal in "
            "float64. Subtract its minimum or round it; if it is an identifier, leave it out or "
            "list it in categorical_features."
        )
