"""Errors and warnings about users' values."""

import sys
import traceback
import warnings
from collections.abc import Collection
from itertools import islice, takewhile
from typing import Any


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into jaxcart, however deep this is."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = len(list(takewhile(lambda name: name.startswith(("jaxcart.", "contextlib")), modules)))
    warnings.warn(message, category, stacklevel=depth + 1)


def preview(values: Collection[Any], limit: int = 8) -> str:
    """The first few of some values."""
    shown = ", ".join(f"{value!r:.40}" for value in islice(values, limit))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"
