"""Using all of a CPU's cores."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import joblib

from jaxcart.runtime.modes import own_modes

Item = TypeVar("Item")
Result = TypeVar("Result")

_cores = functools.cache(joblib.cpu_count)
_WORKER = "jaxcart worker"


def in_parallel(
    work: Callable[[Item], Result], items: Iterable[Item], *, threads: int | None = None
) -> Iterator[Result]:
    """Like ``map``. One XLA program hardly spreads over a CPU's cores, but several calls do."""
    items = list(items)
    threads = min(threads or _cores(), _cores(), len(items))
    if threads <= 1 or threading.current_thread().name.startswith(_WORKER):  # No core is idle.
        yield from map(work, items)
        return

    def in_own_modes(item: Item) -> Result:
        with own_modes():  # They belong to the thread.
            return work(item)

    pool = ThreadPoolExecutor(threads, _WORKER)
    try:
        running: deque[Future[Result]] = deque()
        for item in items:  # Only a little ahead of the consumer, which bounds memory.
            running.append(pool.submit(in_own_modes, item))
            if len(running) > threads + 1:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
