"""Decide what kind of feature a training column is, and refuse those that would mislead."""

import re
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from jaxcart.data.cells import Cells, level_order
from jaxcart.data.columns import Column, Level
from jaxcart.data.tables import preview

_FEW_LEVELS = 15  # Text such as "1", "2", "3" is taken for codes up to this many.
_IDENTIFIER_SHARE = 0.9  # Distinct values per row.
_SAMPLED_LEVELS = 2000

_NUMBER = re.compile(
    r"\s*[-+\u2212]?[$€£¥]?\s?[.,]?\d+([.,'\s]\d+)*\.?([eE][-+]?\d+)?\s?[%$€£¥]?\s*"
)
_DATE = re.compile(r"\s*(\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})([T\s].*)?")
_CODE = re.compile(r"-?\d+")
_PLACEHOLDER = re.compile(r"\W*(|na|n/a|nan|null|none|missing|inf)\W*", re.IGNORECASE)


def infer_column(name: str, cells: Cells, live: np.ndarray | None, *, as_factor: bool) -> Column:
    """Describe a column from its ``live`` rows, those of positive weight (None: all).

    ``as_factor`` says that the user declared it categorical, so its text is not questioned.
    """
    if _is_empty(cells, live):  # Libraries disagree on the type of such a column.
        return Column(name, "numeric", empty=True)
    if not cells.coded:
        assert cells.kind != "text"
        _refuse_merged_values(name, cells, live)
        return Column(name, cells.kind, utc=cells.utc)
    if cells.declared:
        return Column(name, "ordered" if cells.kind == "ordered" else "factor", cells.levels)
    codes = cells.values if live is None else cells.values[live]
    counts = np.bincount(codes + 1, minlength=len(cells.levels) + 1)[1:]
    levels = [cells.levels[code] for code in np.flatnonzero(counts)]
    if cells.kind == "text" and not as_factor:
        _refuse_misread_text(name, levels, int(counts.sum()))
    return Column(name, "factor", tuple(sorted(set(levels), key=level_order)))


def _is_empty(cells: Cells, live: np.ndarray | None) -> bool:
    first = 0 if live is None else int(live.argmax())
    if not cells.missing(slice(first, first + 1))[0]:
        return False
    return bool(cells.missing(slice(None) if live is None else live).all())


def _refuse_misread_text(name: str, levels: Sequence[Level], n_rows: int) -> None:
    def refuse(problem: str, remedy: str) -> NoReturn:
        raise ValueError(
            f"Column {name!r} {problem}. {remedy}, or, if its values really are categories, give "
            f"it a categorical dtype or list it in categorical_features."
        )

    texts = [str(level) for level in levels[:_SAMPLED_LEVELS]]
    many = len(levels) > _FEW_LEVELS
    if many and sum(bool(_DATE.fullmatch(text)) for text in texts) >= 0.8 * len(texts):
        refuse(
            f"is text that looks like dates, such as {preview(texts[:2])}",
            "Convert it to dates (pandas.to_datetime)",
        )
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    strays = [text for text in texts if not _NUMBER.fullmatch(text)]
    if many:
        numeric = len(numbers) >= 0.75 * len(texts)
    else:
        codes = all(map(_CODE.fullmatch, texts))
        numeric = len(numbers) > 1 and not codes and all(map(_PLACEHOLDER.fullmatch, strays))
    if numeric:
        numbers.sort(key=lambda text: bool(_CODE.fullmatch(text)))  # Odd spellings first.
        refuse(
            f"is text that looks like numbers, such as {preview(numbers[:2])}"
            + (f", beside {preview(strays, 3)}" if strays else ""),
            "Convert it to numbers (pandas.to_numeric with errors='coerce', after fixing any "
            "decimal commas or units)",
        )
    if many and len(levels) >= _IDENTIFIER_SHARE * n_rows:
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
