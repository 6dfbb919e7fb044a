"""When two values are the same level or class.

A value of any library first becomes a `Level`, a plain Python value. Equal levels are the same.
Failing that, so are levels of one `meaning`, which differ only in how they are written.
"""

import contextlib
import datetime as dt
import math
import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxcart.data.messages import preview, warn
from jaxcart.data.times import parse_time, spell_time

Level: TypeAlias = str | int | float | bool

_WORDS = {"true": 1, "false": 0, "inf": math.inf}
_NUMBER = re.compile(r"[-+]?(\d{1,300}|(\d+\.?\d*|\.\d+)(e[-+]?\d\d?\d?)?|(inf))", re.ASCII)
_INTERVAL = re.compile(r"([(\[]) ?([^,]+?) ?, ?([^,]+?) ?([)\]])")
_NOT_A_WORD = re.compile(r"\0([-+.0-9(\[][^\0]*)")
_INVISIBLE = re.compile("[\u200b\ufeff]")

_expecting_new_levels = ContextVar("expecting_new_levels", default=False)


class UnseenLevelWarning(UserWarning):
    """A factor has a level that no training row had."""


@contextlib.contextmanager
def held_out_rows() -> Iterator[None]:
    """For predictions on rows of the very table that a fit took its own from.

    A level that the fit lacked is then no surprise, nor a doubtful spelling of another.
    """
    token = _expecting_new_levels.set(True)
    try:
        yield
    finally:
        _expecting_new_levels.reset(token)


def warn_of_levels(message: str) -> None:
    if not _expecting_new_levels.get():
        warn(message, UnseenLevelWarning)


def as_levels(values: Iterable[Any]) -> tuple[Level, ...]:
    """Plain Python values, which compare across libraries and can be saved."""
    if isinstance(values, np.ndarray | pd.Index) and not (
        values.dtype.kind in "Mm" or values.dtype == np.float16  # These would lose their type.
    ):
        values = values.tolist()
    if isinstance(values, list) and set(map(type, values)) <= {str, int}:
        return tuple(values)
    return tuple([value if type(value) in (str, int) else as_level(value) for value in values])


def as_classes(classes: Any) -> list[Level]:
    """The same, but whole floats stay floats, as ``classes_`` shows them."""
    array = np.asarray(classes)
    return array.tolist() if array.dtype.kind == "f" else list(as_levels(array))


def as_level(value: Any) -> Level:
    if type(value) is float:
        return int(value) if value.is_integer() else value
    if isinstance(value, Enum):
        return as_level(value.value)
    if isinstance(value, dt.date | dt.time | dt.timedelta | np.datetime64 | np.timedelta64):
        return spell_time(_as_numpy_time(value), utc=getattr(value, "tzinfo", None) is not None)
    if isinstance(value, np.float16):  # Too coarse to be recognised once it is widened.
        return as_level(float(str(value)))
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return int(value)
    if isinstance(value, float | np.floating | Decimal):
        return as_level(float(value))
    if isinstance(value, np.integer | np.bool_):
        return value.item()
    return value if type(value) in (int, bool) else str(value)


def _as_numpy_time(value: Any) -> np.datetime64 | np.timedelta64:
    if isinstance(value, dt.time):
        value = pd.Timedelta(str(value.replace(tzinfo=None)))
    if isinstance(value, np.generic):
        return value  # type: ignore[return-value]
    return (pd.Timestamp if isinstance(value, dt.date) else pd.Timedelta)(value).to_numpy()


def in_order(levels: Iterable[Level]) -> tuple[Level, ...]:
    """The one order of levels and classes: numbers, then text as NumPy sorts it."""
    levels = list(levels)
    try:
        return tuple(sorted(levels))
    except TypeError:
        return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def meaning(level: Level) -> Any:
    """What a level stands for: a number, a date, a duration, an interval or bare text."""
    if not isinstance(level, str):
        return level
    return _parse(_fold(level))


def _fold(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
    return " ".join(text.casefold().split())


def _parse(text: str) -> Any:
    if text[:1].isalpha():
        return _WORDS.get(text, text)
    if number := _NUMBER.fullmatch(text):
        return as_level(float(text)) if number[2] or number[4] else int(text)
    if interval := _INTERVAL.fullmatch(text):
        opening, low, high, closing = interval.groups()
        return opening, _bucket(meaning(low)), _bucket(meaning(high)), closing
    time = parse_time(text)
    return text if time is None else time


def _bucket(meant: Any) -> Hashable:
    """Equal for all that may be the same. A fraction may have been through float32."""
    return float(np.float32(meant)) if isinstance(meant, float) else meant


def _agree(first: Any, second: Any) -> bool:
    """Two meanings of one bucket. CSV readers can be off in a float's last digit."""
    if not (isinstance(first, float) or isinstance(second, float)):
        return True
    return math.isclose(first, second, rel_tol=1e-14) or _bucket(first) in (first, second)


def _twins(number: Any) -> tuple[float, ...]:
    """A fraction in the 15 digits of a formula's factor, and a float16 printed or widened."""
    if not isinstance(number, float):
        return ()
    narrow = np.float16(number if abs(number) < 1024 else 0)
    readings = float(narrow), float(str(narrow))
    is_narrow = number in readings and len(repr(readings[0])) > 9
    return float(f"{number:.15g}"), *(readings if is_narrow else ())


class LevelIndex:
    """Finds values among some levels: by equality, else by meaning."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.levels = levels

    @cached_property
    def exact(self) -> dict[Level, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _buckets(self) -> dict[Hashable, list[int]]:
        buckets: dict[Hashable, list[int]] = {}
        for code, level in enumerate(self.levels):
            buckets.setdefault(_bucket(meaning(level)), []).append(code)
        return buckets

    @cached_property
    def _zones(self) -> set[bool]:
        return {key.tzinfo is not None for key in self._buckets if isinstance(key, dt.datetime)}

    def alike(self, level: Level) -> list[int]:
        """The positions of all levels with this one's meaning."""
        meant = meaning(level)
        codes = self._buckets.get(_bucket(meant), [])
        return [code for code in codes if _agree(meant, meaning(self.levels[code]))]

    def find(self, levels: Iterable[Level], what: str) -> list[int]:
        """Each one's position, or -1. ``what`` holds them, for the error if one is ambiguous."""
        exact = self.exact
        return [exact[level] if level in exact else self._guess(level, what) for level in levels]

    def _guess(self, level: Level, what: str) -> int:
        codes = self.alike(level)
        if len(codes) == 1:
            return codes[0]
        for twin in _twins(meaning(level)):
            if twin in self.exact:
                return self.exact[twin]
        if _expecting_new_levels.get():
            return -1
        if codes:
            raise ValueError(
                f"{what} holds {level!r}, which could be any of "
                f"{preview([self.levels[code] for code in codes])}. Spell it as one of them; "
                "a CSV reader keeps the spelling of a column that it reads as text."
            )
        date = meaning(level)
        if isinstance(date, dt.datetime) and self._zones == {date.tzinfo is None}:
            raise ValueError(
                f"{what} holds the date {level!r}, which cannot be compared with dates such as "
                f"{self.levels[0]!r}: only one side has a time zone. Give both a zone, or neither."
            )
        return -1


def _are_plainly_distinct(levels: Sequence[Any]) -> bool:
    """Quick for many levels, as it folds all their text at once."""
    if (types := set(map(type, levels))) != {str}:
        return str not in types
    joined = _fold("\0".join(levels)).replace(" \0", "\0").replace("\0 ", "\0")
    texts = set(joined.split("\0"))
    if joined.replace("\0", "").isdigit():  # Such as postal codes.
        return len({text.lstrip("0") for text in texts}) == len(levels)
    others = _NOT_A_WORD.findall(f"\0{joined}") + list(texts.intersection(_WORDS))
    buckets = {_bucket(_parse(text)) for text in others}
    return len(texts) == len(levels) and len(buckets) == len(others)


def warn_of_spellings(levels: Sequence[Level], what: str) -> None:
    """Levels that differ only in spelling stay distinct, as ``AA`` and ``Aa`` must."""
    if _are_plainly_distinct(levels):
        return
    index = LevelIndex(levels)
    for level in levels:
        if isinstance(level, str) and len(codes := index.alike(level)) > 1:
            warn(
                f"{what} has values that differ only in spelling, such as "
                f"{preview([levels[code] for code in codes])}. They are kept apart; if they mean "
                "the same, spell them alike.",
            )
            return
