"""A table whose rows several ``jax.distributed`` processes hold, each its own.

Every function that exchanges anything must be called by all processes, in the same order.
"""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather

from jaxcart.core.arrays import bucket
from jaxcart.runtime.modes import own_modes

Value = TypeVar("Value")


def exchange(value: Value) -> list[Value]:
    """Every process's value, in the order of the processes."""
    own = np.frombuffer(pickle.dumps(value), np.uint8)
    with own_modes():
        sizes = process_allgather(np.array(len(own), np.int64))
        rows = process_allgather(np.pad(own, (0, bucket(sizes.max(), 2**12) - len(own))))
    return [pickle.loads(row[:size]) for row, size in zip(rows, sizes, strict=True)]


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails in one process it fails in all, so that none is left waiting."""
    try:
        yield
    except Exception as error:
        exchange(f"{type(error).__name__}: {error}")
        raise
    for process, problem in enumerate(exchange("")):
        if problem:
            raise ValueError(f"Process {process} could not take part in the fit. {problem}")


def refuse_across_processes(what: str, remedy: str) -> NoReturn:
    raise ValueError(f"{what} does not work on a mesh of several processes. {remedy}")


@dataclass(frozen=True, eq=False)
class SpreadMatrix:
    """The rows of all processes, one after another. Indexing brings some of them to all."""

    own: np.ndarray
    bounds: np.ndarray  # Process i has the rows from bounds[i] to bounds[i + 1].

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.own.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.own.dtype

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __getitem__(self, index: Any) -> np.ndarray:
        rows, columns = index if isinstance(index, tuple) else (index, slice(None))
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        parts = np.concatenate(exchange(self.own[:, columns][self._own_rows(rows)]))
        gathered = np.empty_like(parts)
        gathered[np.argsort(np.searchsorted(self.bounds, rows, "right"), kind="stable")] = parts
        return gathered

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        refuse_across_processes("Reading all rows at once", "Fit on the devices of one process.")

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        return self[rows]

    def keep(self, rows: np.ndarray) -> "SpreadMatrix":
        """Only these ascending rows, which stay where they are."""
        return SpreadMatrix(self.own[self._own_rows(rows)], np.searchsorted(rows, self.bounds))

    def _own_rows(self, rows: np.ndarray) -> np.ndarray:
        start, stop = self.bounds[jax.process_index() :][:2]
        return rows[(start <= rows) & (rows < stop)] - start


def of_each_share(function: Callable[[Any], Value], X: Any) -> list[Value]:
    """The function of each process's rows. An ordinary matrix is one share."""
    return exchange(function(X.own)) if isinstance(X, SpreadMatrix) else [function(X)]
