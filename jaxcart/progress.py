"""A progress bar for long work."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_DELAY_SECONDS = 2.0

_inside_bar = ContextVar("inside_bar", default=False)


@contextlib.contextmanager
def progress_bar(
    total: int, description: str, *, unit: str = "fit", enabled: bool = True
) -> Iterator[Callable[[int], object]]:
    """Give a function that advances a bar by some steps.

    The bar appears after two seconds, in a terminal or a notebook, unless ``TQDM_DISABLE`` is set.
    Work nested inside shows no bar of its own.
    """
    watched = getattr(sys.stderr, "isatty", bool)() or "ipykernel" in type(sys.stderr).__module__
    shown = enabled and watched and not _inside_bar.get() and not os.environ.get("TQDM_DISABLE")
    token = _inside_bar.set(True)
    try:
        if shown:
            from tqdm import tqdm

            with tqdm(
                total=total, desc=description, unit=unit, delay=_DELAY_SECONDS, leave=False
            ) as bar:
                yield bar.update
        else:
            yield lambda steps: None
    finally:
        _inside_bar.reset(token)
