"""One column's values in a form that no longer depends on the library that held them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxcart.data.columns import Kind
from jaxcart.data.identity import Level, as_levels
from jaxcart.data.times import spell_time, to_seconds

_FIRST_ROWS = 1 << 14
_FEW_LEVELS = 8  # A search for each is quicker than one pass that marks all.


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
    period: str | None = None  # The dates are the first moments of periods of this frequency.
    times: np.ndarray | None = None  # What the levels spell, if dates with no zone or durations.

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
        if self.values.dtype.kind in "Mm":
            return to_seconds(self.values)
        narrow = np.can_cast(self.values.dtype, np.float32)
        numbers = self.values.astype(np.float32 if narrow else np.float64, copy=False)
        return numbers if self.mask is None else np.where(self.mask, np.nan, numbers)

    def categories(self) -> "Cells":
        """The same cells as codes, with a level for each distinct value."""
        if self.coded:
            return self
        present = ~self.missing()
        codes = np.full(len(present), -1)
        codes[present], distinct = pd.factorize(self.values[present])
        if self.period:
            return Cells("factor", codes, as_levels(pd.PeriodIndex(distinct, freq=self.period)))
        if distinct.dtype.kind in "Mm":
            levels = tuple(spell_time(time, utc=self.utc) for time in distinct)
            return Cells("factor", codes, levels, times=None if self.utc else distinct)
        return Cells("factor", codes, as_levels(distinct.astype(self.values.dtype)))

    def for_numpy(self) -> "Cells":
        """Plain dates and durations; but text for those with a zone or a period, which it lacks."""
        if self.times is not None:
            return self.at_times(self.times)
        return self.categories() if self.utc or self.period else self

    def used_levels(self, live: np.ndarray | None = None) -> np.ndarray:
        """Whether each level occurs in the ``live`` rows (None: all)."""
        codes = self.values if live is None else self.values[live]
        used = np.zeros(len(self.levels) + 1, bool)
        used[codes[:_FIRST_ROWS]] = True  # Mostly these have all.
        if len(open_codes := np.flatnonzero(~used[:-1])) > _FEW_LEVELS:
            used[codes] = True
        else:
            used[open_codes] = [(codes == code).any() for code in open_codes.tolist()]
        return used[:-1]

    def recode(self, by_level: Iterable[Any], missing: Any, dtype: Any) -> np.ndarray:
        """Replace each code with its level's entry."""
        return np.array([*by_level, missing], dtype)[self.values]

    def at_times(self, times: np.ndarray, *, utc: bool = False) -> "Cells":
        """Plain cells, with a date or a duration for each level."""
        values = np.append(times, np.array("NaT", times.dtype))[self.values]
        return Cells("datetime" if times.dtype.kind == "M" else "duration", values, utc=utc)
