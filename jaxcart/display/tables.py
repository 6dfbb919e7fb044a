"""Reports as aligned text for terminals and as HTML for notebooks.

A report is a sequence of blocks: a `Title`, a paragraph (``str``, whose line breaks are kept) or a
DataFrame. Floats are formatted by column and NaN is shown as NA; for any other format, put strings
in the frame. An unnamed index that only counts the rows is not shown.
"""

import html
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

_LINE_WIDTH = 100
_GAP = "  "


@dataclass(frozen=True)
class Title:
    """A heading for the blocks that follow."""

    text: str


Block: TypeAlias = Title | str | pd.DataFrame


class Report:
    """A result that prints as text, and shows as HTML in a notebook. Subclasses give the blocks."""

    def _blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def as_text(blocks: Iterable[Block]) -> str:
    """Blocks with a blank line between them, except under a title."""
    parts = []
    for block in blocks:
        if isinstance(block, Title):
            parts.append(printable(block.text) + "\n")
        elif isinstance(block, str):
            parts.append("\n".join(map(printable, block.split("\n"))) + "\n\n")
        else:
            parts.append("\n".join(_table_lines(block)) + "\n\n")
    return "".join(parts).rstrip("\n")


def as_html(blocks: Iterable[Block]) -> str:
    """Blocks as HTML in which all text stays text."""
    parts = []
    for block in blocks:
        if isinstance(block, Title):
            parts.append(f"<h4>{html.escape(block.text)}</h4>")
        elif isinstance(block, str):
            parts.append(f'<p style="white-space: pre-wrap">{html.escape(block)}</p>')
        else:
            parts.append(_table_html(block))
    # These classes keep Jupyter's MathJax from typesetting what lies between two dollar signs.
    return '<div class="jaxcart tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>"


def format_numbers(values: Sequence[float] | np.ndarray, digits: int = 4) -> list[str]:
    """Floats with a common number of decimals: ``digits`` significant ones in the largest.

    A value that would keep fewer than two digits that way is written on its own scale.
    """
    values = np.asarray(values, float)
    finite = values[np.isfinite(values)]
    largest = np.abs(finite).max(initial=0)
    decimals = max(0, digits - 1 - int(np.floor(np.log10(largest)))) if largest else 0
    if 0.01 <= largest <= 1:  # Shares look alike, whether or not one of them is 1.
        decimals = digits
    elif (finite == finite.round()).all():
        decimals = 0

    def text(value: float) -> str:
        if np.isnan(value):
            return "NA"
        if decimals > 8 or abs(value) >= 1e12:
            return f"{value:.{digits}g}"
        if 0 < abs(value) < 10.0 ** (1 - decimals) and value != round(value):
            return f"{value:.2g}"
        return f"{value + 0.0:.{decimals}f}"

    return [text(value) for value in values]


def printable(text: object) -> str:
    """Text in which line breaks and terminal control codes are spelled out."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Zl", "Zp") else char
        for char in str(text)
    )


def text_width(text: str) -> int:
    """The terminal columns that text takes: two for a wide character, none for an accent."""
    return sum(
        1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
        if unicodedata.category(char) not in ("Mn", "Me", "Cf")
    )


def _cells(values: pd.Series | pd.Index) -> list[str]:
    if pd.api.types.is_float_dtype(values.dtype):
        return format_numbers(values.to_numpy(float, na_value=np.nan))
    return ["NA" if value is pd.NA else printable(value) for value in values]


def _columns(table: pd.DataFrame) -> tuple[list[list[str]], list[list[str]]]:
    """The columns of the index and those of the values, each with its heading first."""
    index = table.index
    hidden = index.name is None and index.equals(pd.RangeIndex(len(index)))
    levels = [] if hidden else [index.get_level_values(level) for level in range(index.nlevels)]
    labels = [
        ["" if level.name is None else printable(level.name), *map(printable, level)]
        for level in levels
    ]
    return labels, [[printable(name), *_cells(column)] for name, column in table.items()]


def _table_lines(table: pd.DataFrame) -> Iterator[str]:
    """Columns that do not fit on a line continue below, beside the index again."""
    labels, values = _columns(table)
    labels = [_pad(column, left=True) for column in labels]
    indent = sum(text_width(column[0] + _GAP) for column in labels)
    panels: list[list[list[str]]] = [[]]
    used = indent
    for column in (_pad(column, left=False) for column in values):
        if panels[-1] and used + text_width(column[0]) > _LINE_WIDTH:
            panels.append([])
            used = indent
        panels[-1].append(column)
        used += text_width(column[0] + _GAP)
    for number, panel in enumerate(panels):
        if number:
            yield ""
        if table.columns.name is not None:
            yield " " * indent + printable(table.columns.name)
        yield from (_GAP.join(row).rstrip() for row in zip(*labels, *panel, strict=True))


def _pad(column: list[str], *, left: bool) -> list[str]:
    widths = [text_width(cell) for cell in column]
    widest = max(widths)
    return [
        cell + " " * (widest - width) if left else " " * (widest - width) + cell
        for cell, width in zip(column, widths, strict=True)
    ]


def _table_html(table: pd.DataFrame) -> str:
    labels, values = _columns(table)

    def row(cells: Sequence[str], n_headings: int) -> str:
        tags = ["th"] * n_headings + ["td"] * (len(cells) - n_headings)
        pairs = zip(tags, map(html.escape, cells), strict=True)
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for tag, cell in pairs) + "</tr>"

    heading, *body = list(zip(*labels, *values, strict=True)) or [()]
    head = row(heading, len(heading))
    if (name := table.columns.name) is not None:
        spanning = f'<th colspan="{len(values)}">{html.escape(str(name))}</th>'
        head = f"<tr>{'<th></th>' * len(labels)}{spanning}</tr>{head}"
    rows = "\n".join(row(cells, len(labels)) for cells in body)
    return f'<table class="dataframe">\n<thead>{head}</thead>\n<tbody>\n{rows}\n</tbody>\n</table>'
