"""Dates and durations as text, and back from the unambiguous ways in which libraries write them."""

import datetime as dt
import math
import re
from decimal import Decimal

import numpy as np

# A day with an optional time, a month, a quarter, or a range of days, as pandas writes a week.
_DATE = re.compile(r"(\d{4})(?:q([1-4])|-(\d\d)(-\d\d(?:[ t][^/]+)?)?(?:/[\d-]{10})?)")
_DURATION = re.compile(
    r"(?:(-?\d{1,8}) days?,? ?)?(?:\+?(\d{1,4}):(\d\d)(?::(\d\d(?:\.\d+)?))?)?", re.ASCII
)


def to_seconds(times: np.ndarray) -> np.ndarray:
    """The whole seconds and the rest convert apart, so that every unit gives the same float."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    rest = (times - whole) / np.timedelta64(1, "s")  # NaN for NaT.
    return whole.astype(np.int64) + rest


def spell_time(time: np.datetime64 | np.timedelta64, *, utc: bool = False) -> str:
    """The same text in every unit, with all its digits."""
    whole = time.astype(f"{time.dtype.kind}8[s]")
    nanoseconds = int((time - whole) // np.timedelta64(1, "ns"))
    seconds = int(whole.astype(np.int64)) + Decimal(nanoseconds).scaleb(-9)
    return format_date(seconds, utc=utc) if time.dtype.kind == "M" else format_duration(seconds)


def format_date(seconds: Decimal, *, utc: bool) -> str:
    whole, rest = _split(seconds)
    text = f"{np.datetime64(whole, 's')}{rest}".removesuffix("T00:00:00").replace("T", " ")
    return f"{text} UTC" if utc else text


def format_duration(seconds: Decimal) -> str:
    if seconds < 0:
        return f"-({format_duration(-seconds)})"
    whole, rest = _split(seconds)
    days, whole = divmod(whole, 86_400)
    clock = f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{rest}"
    if not days:
        return clock
    return f"{days} {'day' if days == 1 else 'days'} {clock}".removesuffix(" 00:00:00")


def _split(seconds: Decimal) -> tuple[int, str]:
    """Whole seconds, and the digits of the rest with their point."""
    whole = math.floor(seconds)
    rest = seconds - whole
    return whole, f"{rest:f}"[1:].rstrip("0") if rest else ""


def parse_time(text: str) -> dt.datetime | dt.timedelta | None:
    """What lower-case text spells, if anything. A period is its first moment."""
    if found := _DATE.fullmatch(text.removesuffix(" utc")):
        year, quarter, month, rest = found.groups()
        month = month or f"{3 * int(quarter) - 2:02}"
        try:
            date = dt.datetime.fromisoformat(f"{year}-{month}{rest or '-01'}".upper())
        except ValueError:
            return None
        return date.replace(tzinfo=dt.UTC) if text.endswith(" utc") else date
    is_negative = text.startswith("-(") and text.endswith(")")
    found = _DURATION.fullmatch(text[2:-1] if is_negative else text)
    if not (found and found[0]):
        return None
    days, hours, minutes, seconds = map(float, found.groups("0"))
    duration = dt.timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    return -duration if is_negative else duration
