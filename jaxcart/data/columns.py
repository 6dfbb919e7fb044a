"""What a model remembers about one feature, and how its values read in the user's terms."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["numeric", "boolean", "datetime", "duration", "ordered", "factor"]
Level: TypeAlias = str | int | float | bool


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
        For ``"ordered"`` and ``"factor"``: encoded values are positions in it.
    utc : bool
        Whether the dates had a time zone. They are then shown in UTC.
    empty : bool
        Whether a table's column had no value in training. It then reads as missing in new tables
        too, whatever its type there.
    """

    name: str
    kind: Kind
    levels: tuple[Level, ...] = ()
    utc: bool = False
    empty: bool = False

    @property
    def categorical(self) -> bool:
        return self.kind in ("ordered", "factor")

    @cached_property
    def codes(self) -> tuple[dict[Level, int], dict[str, int]]:
        """Each level's position, by its value and by its spelling."""
        by_value = {level: code for code, level in enumerate(self.levels)}
        return by_value, {str(level): code for level, code in by_value.items()}

    def format(self, value: float) -> str:
        """Show an encoded value or threshold, so that ``x < shown`` means ``x < value``.

        A number gets the fewest digits that identify it in its own precision. A threshold between
        two levels is shown as the upper one.
        """
        if self.kind == "numeric" or not math.isfinite(value):
            return str(value if isinstance(value, np.float32) else float(value)).removesuffix(".0")
        if self.kind == "datetime":
            return _format_datetime(float(value)) + (" UTC" if self.utc else "")
        if self.kind == "duration":
            return _format_duration(float(value))
        levels = (False, True) if self.kind == "boolean" else self.levels
        return str(levels[math.ceil(value)])


def _split_seconds(seconds: float) -> tuple[int, str]:
    """Whole seconds, and the digits of the rest with their point."""
    whole = math.floor(seconds)
    rest = Decimal(repr(seconds)) - whole
    return whole, f"{rest:f}"[1:] if rest else ""


def _format_datetime(seconds: float) -> str:
    whole, rest = _split_seconds(seconds)
    return f"{np.datetime64(whole, 's')}{rest}".removesuffix("T00:00:00").replace("T", " ")


def _format_duration(seconds: float) -> str:
    if seconds < 0:
        return f"-({_format_duration(-seconds)})"
    whole, rest = _split_seconds(seconds)
    days, whole = divmod(whole, 86_400)
    clock = f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{rest}"
    if not days:
        return clock
    return f"{days} {'day' if days == 1 else 'days'} {clock}".removesuffix(" 00:00:00")
