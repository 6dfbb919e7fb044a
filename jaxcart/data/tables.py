"""One view of every supported container, and row and column selection that keeps its type."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import takewhile
from typing import Any

import jax
import numpy as np
import pandas as pd
from narwhals import dependencies as libraries
from scipy.sparse import issparse

from jaxcart.data.cells import Cells
from jaxcart.data.messages import preview
from jaxcart.data.readers import as_array, is_arrow_column, read_cells
from jaxcart.runtime.modes import own_modes

_NO_HEADING = re.compile(r"(Unnamed: [\d.]+)?")  # As pandas and polars read that from a file.
_SAMPLED_LABELS = 1000


@dataclass(frozen=True)
class Table:
    """A data frame, whose columns are ``named``, or a two-dimensional NumPy or JAX array."""

    native: Any
    names: tuple[str, ...]
    named: bool
    # Columns that are read several times, such as those in a formula's expressions.
    reused: dict[str, Cells | None] = field(default_factory=dict)

    @property
    def n_rows(self) -> int:
        return len(self.native)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @cached_property
    def _labels(self) -> list[Any]:
        return self.native.columns.tolist()

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names, less those of a pandas index that became columns in Arrow or a CSV file."""
        if not self.named:
            return self.names
        index = list(takewhile(_NO_HEADING.fullmatch, self.names))
        index = index if index and self._are_labels(index) else []
        index += [name for name in self.names if name.startswith("__index_level_")]
        if _is_arrow_table(self.native):
            index += (self.native.schema.pandas_metadata or {}).get("index_columns", [])
        return tuple(name for name in self.names if name not in index) if index else self.names

    def _are_labels(self, names: list[str]) -> bool:
        """Whether columns tell most rows apart, and are no measurements."""
        head = open_table(take_rows(self.native, np.arange(min(self.n_rows, _SAMPLED_LABELS))))
        columns = [head.cells(name) for name in names]
        keys = set(zip(*(cells.categories().values.tolist() for cells in columns), strict=True))
        are_measures = any(cells.values.dtype.kind == "f" for cells in columns)
        return not are_measures and 2 * len(keys) >= head.n_rows

    def __contains__(self, name: str) -> bool:
        return name in self._positions

    def position(self, name: str) -> int:
        if name in self:
            return self._positions[name]
        close = get_close_matches(name, self.names, n=1)
        raise ValueError(
            f"The table has no column {name!r}. "
            + (f"Did you mean {close[0]!r}?" if close else f"It has {preview(self.names)}.")
        )

    def column(self, position: int) -> Any:
        """One column, in the table's own library; an array's is on the host."""
        if isinstance(self.native, pd.DataFrame):
            return self.native[self._labels[position]]  # Quicker than iloc.
        if self.named:
            return self.native[self.names[position]]
        return np.asarray(self.native[:, position])

    def cells(self, name: str) -> Cells:
        if (cells := self.reused.get(name)) is None:
            cells = read_cells(self.column(self.position(name)), f"Column {name!r}")
        if name in self.reused:
            self.reused[name] = cells
        return cells

    def reusing(self, names: Iterable[str]) -> "Table":
        return replace(self, reused=dict.fromkeys(names))


def are_numbered(names: tuple[str, ...]) -> bool:
    """Whether these are the names that pandas or polars give to the columns of an array."""
    return all(name.removeprefix("column_") == str(number) for number, name in enumerate(names))


def _is_arrow_table(X: Any) -> bool:
    arrow = libraries.get_pyarrow()
    return arrow is not None and isinstance(X, arrow.Table | arrow.RecordBatch)


def is_frame(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) or libraries.is_polars_dataframe(X) or _is_arrow_table(X)


def is_table(X: Any) -> bool:
    """Whether it has columns by name."""
    return is_frame(X) or _is_records(X)


def _is_records(X: Any) -> bool:
    """Columns by name in plain containers: a dict, a list of dicts or a structured array."""
    if isinstance(X, list):
        return bool(X) and isinstance(X[0], Mapping)
    return isinstance(X, Mapping) or (isinstance(X, np.ndarray) and X.dtype.names is not None)


def _as_frame(records: Any) -> pd.DataFrame:
    is_one_row = isinstance(records, Mapping) and all(map(pd.api.types.is_scalar, records.values()))
    return pd.DataFrame([records] if is_one_row else records)


def open_table(X: Any) -> Table:
    """Check the container and its shape, without reading any cell of a frame or an array."""
    if issparse(X):
        raise TypeError("X is sparse, which is not supported. Pass dense data: X.toarray().")
    if libraries.is_polars_lazyframe(X):
        raise TypeError("X is a LazyFrame. Pass X.collect().")
    if _is_records(X):
        X = _as_frame(X)
    if is_frame(X):
        labels = X.column_names if _is_arrow_table(X) else X.columns
        names = tuple(map(str, labels.tolist() if isinstance(labels, pd.Index) else labels))
        if len(set(names)) < len(names):
            repeated = [name for name, count in Counter(names).items() if count > 1]
            raise ValueError(
                f"The table has more than one column named {preview(repeated)}. Rename or drop "
                "the duplicates, since columns are matched by name."
            )
        return Table(X, names, named=True)
    concrete = isinstance(X, jax.Array) and not isinstance(X, jax.core.Tracer)
    if concrete and not X.is_fully_addressable:
        raise TypeError("X has rows in other processes. Pass each process its own rows only.")
    array = X if isinstance(X, jax.Array) else as_array(X, "X")
    if array.ndim != 2:
        raise ValueError(
            f"X must be a table or a 2D array of rows by features, but got {type(X).__name__} "
            f"with shape {array.shape}. Reshape your data: X.reshape(-1, 1) for a single "
            "feature, or X.reshape(1, -1) for a single row."
        )
    return Table(array, tuple(f"x{position}" for position in range(array.shape[1])), named=False)


def open_columns(X: Any) -> Table:
    """Of a list of dicts only the first one's keys: others may be as many as there are words."""
    return open_table(pd.DataFrame(X, columns=list(X[0])) if isinstance(X, list) else X)


def count_rows(X: Any) -> int:
    """The number of rows in any supported table, or in one column."""
    if isinstance(X, Mapping):
        return len(_as_frame(X))
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """The rows at some positions of a table or a column, in the same library; None for None."""
    if X is None:
        return None
    rows = np.asarray(rows)
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
    if _is_records(X):
        X = _as_frame(X)
    if isinstance(X, pd.DataFrame | pd.Series) or _is_arrow_table(X) or is_arrow_column(X):
        return X.take(rows)
    if isinstance(X, jax.Array):
        with own_modes():  # Else a float64 array would be narrowed.
            return X[rows]
    if issparse(X):
        return X.tocsr()[rows]
    return X[rows] if hasattr(X, "shape") else as_array(X, "X")[rows]


def open_frame(table: Any, purpose: str) -> Table:
    opened = open_table(table)
    if not opened.named:
        raise TypeError(
            f"{purpose} needs a table with named columns (pandas, polars or Arrow), but got "
            f"{type(table).__name__}. Wrap it: pandas.DataFrame(X, columns=...)."
        )
    return opened


def drop_columns(table: Any, names: Collection[str]) -> Any:
    """A table without those of the named columns that it has."""
    if isinstance(table, list) and _is_records(table):
        return [{key: row[key] for key in row if str(key) not in names} for row in table]
    opened = open_frame(table, "Leaving out a column by name")
    kept = [position for position, name in enumerate(opened.names) if name not in names]
    if isinstance(opened.native, pd.DataFrame):
        return opened.native.iloc[:, kept]
    return opened.native[:, kept] if not _is_arrow_table(table) else opened.native.select(kept)


def split_target(table: Any, name: str) -> tuple[Any, Any]:
    """A table without the named column, and that column."""
    opened = open_frame(table, f"Naming the target {name!r}")
    return drop_columns(opened.native, [name]), opened.column(opened.position(name))
