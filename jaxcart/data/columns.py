"""What a model remembers about one feature, and how its values read in the user's terms."""

import math
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from jaxcart.data.identity import Level, LevelIndex
from jaxcart.data.times import format_date, format_duration

Kind: TypeAlias = Literal["numeric", "boolean", "datetime", "duration", "ordered", "factor"]


@dataclass(frozen=True)
class Column:
    """One feature of a model.

    Attributes
    ----------
    name : str
        The table's name for it, a formula's expression, or ``x0``, ``x1``, ... for an array.
    kind : {"numeric", "boolean", "datetime", "duration", "ordered", "factor"}
        Dates are encoded as seconds since 1970, durations as seconds, booleans as 0 and 1.
    levels : tuple
        Encoded values are positions in it. ``"ordered"`` and ``"factor"`` have levels, and so has
        ``"boolean"`` in a linear model's formula.
    utc : bool
        Whether the dates had a time zone. They are then shown in UTC.
    empty : bool
        Whether a table's column had no value in training. It then reads as missing in new tables
        too, whatever its type there.
    gap_like : str or None
        A level such as ``"None"``, which CSV readers turn into a gap, if training had no gaps.
    """

    name: str
    kind: Kind
    levels: tuple[Level, ...] = ()
    utc: bool = False
    empty: bool = False
    gap_like: str | None = field(default=None, compare=False)

    @property
    def categorical(self) -> bool:
        return bool(self.levels)

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "index"}

    def format(self, value: float) -> str:
        """Show an encoded value or threshold, so that ``x < shown`` means ``x < value``.

        A number gets the fewest digits that identify it in its own precision. A threshold between
        two levels is shown as the upper one.
        """
        if self.kind == "numeric" or not math.isfinite(value):
            return str(value if isinstance(value, np.float32) else float(value)).removesuffix(".0")
        if self.kind == "datetime":
            return format_date(Decimal(repr(float(value))), utc=self.utc)
        if self.kind == "duration":
            return format_duration(Decimal(repr(float(value))))
        levels = (False, True) if self.kind == "boolean" else self.levels
        return str(levels[math.ceil(value)])
