"""One column's values in a form that no longer depends on the library that held them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxcart.data.columns import Column, Kind, Level


@dataclass(frozen=True)
class Cells:
    """Either plain values in their own NumPy dtype, or codes into ``levels``.

    Categories with no declared order (``"text"``, and ``"factor"`` unless ``declared``) have their
    levels in any order. A missing cell is a NaN, a NaT, the code -1, or marked in ``mask``.
    """

    kind: Kind | Literal["text"]
    values: np.ndarray
    levels: tuple[Level, ...] = ()
    mask: np.ndarray | None = None
    declared: bool = False
    utc: bool = False

    @property
    def coded(self) -> bool:
        return self.kind in ("text", "factor", "ordered")

    def missing(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        values = self.values[rows]
        if self.coded:
            return values < 0
        return pd.isna(values) if self.mask is None else pd.isna(values) | self.mask[rows]

    def numbers(self) -> np.ndarray:
        """Plain values as floats wide enough for their dtype, with NaN where missing."""
        if self.kind in ("datetime", "duration"):
            return _seconds(self.values)
        narrow = np.can_cast(self.values.dtype, np.float32)
        numbers = self.values.astype(np.float32 if narrow else np.float64, copy=False)
        return numbers if self.mask is None else np.where(self.mask, np.nan, numbers)

    def categories(self) -> "Cells":
        """The same cells as codes, with a level for each distinct value."""
        if self.coded:
            return self
        present = ~self.missing()
        codes = np.full(len(present), -1)
        if self.kind in ("datetime", "duration"):
            codes[present], seconds = pd.factorize(self.numbers()[present])
            levels = map(Column("", self.kind, utc=self.utc).format, seconds)
            return Cells("factor", codes, tuple(levels))
        codes[present], distinct = pd.factorize(self.values[present])
        return Cells("factor", codes, as_levels(distinct.tolist()))

    def recode(self, by_level: Iterable[Any], missing: Any, dtype: Any) -> np.ndarray:
        """Replace each code with its level's entry."""
        return np.array([*by_level, missing], dtype)[self.values]


def as_levels(values: Iterable[Any]) -> tuple[Level, ...]:
    """Plain Python values, which compare across libraries and can be saved."""
    return tuple(value if type(value) is str else _as_level(value) for value in values)


def _as_level(value: Any) -> Level:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.number | np.bool_):
        value = value.item()
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return value if type(value) in (int, bool) else str(value)


def level_order(level: Level) -> tuple[bool, Level]:
    """Sorts numbers before text."""
    return isinstance(level, str), level


def _seconds(times: np.ndarray) -> np.ndarray:
    """The whole seconds and the rest convert apart, so that every unit gives the same float."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    rest = (times - whole) / np.timedelta64(1, "s")  # NaN for NaT.
    return whole.astype(np.int64) + rest
