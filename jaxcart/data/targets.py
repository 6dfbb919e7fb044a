"""Targets and weights. A row of weight 0 is absent, so nothing in it is checked or counted."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from narwhals.dependencies import is_polars_series
from scipy.sparse import issparse
from sklearn.exceptions import DataConversionWarning

from jaxcart.core.arrays import AnyArray
from jaxcart.data.cells import Cells
from jaxcart.data.identity import Level, LevelIndex, as_levels, warn_of_spellings
from jaxcart.data.messages import preview, warn
from jaxcart.data.readers import as_array, is_arrow_column, read_cells
from jaxcart.data.tables import is_frame, open_table
from jaxcart.runtime.modes import own_modes

_HOST_ROWS = 1 << 15  # Fewer device values than this are read on the host, which compiles nothing.
_COUNTED_RANGE = 1 << 16  # Integer labels this close together are counted rather than sorted.


def _as_vector(values: Any, what: str, n_rows: int | None) -> Any:
    """Check the shape, and leave the values in their own library."""
    if isinstance(values, str):
        raise TypeError(
            f"{what} must hold a value for each row, but got the text {values!r}. Pass the column "
            f"itself, table[{values!r}]."
        )
    if issparse(values):
        raise TypeError(f"{what} is sparse, which is not supported. Pass a dense array.")
    native = isinstance(values, jax.Array | pd.Series | pd.Index | pd.api.extensions.ExtensionArray)
    if not (native or is_frame(values) or is_polars_series(values) or is_arrow_column(values)):
        values = as_array(values, what)
    shape = tuple(values.shape) if hasattr(values, "shape") else (len(values),)
    if shape[1:] == (1,):
        warn(
            f"A column-vector {what} was passed when a 1d array was expected. Its shape is "
            f"{shape}; pass the column itself.",
            DataConversionWarning,
        )
        with own_modes():
            values = open_table(values).column(0) if is_frame(values) else values[:, 0]
    elif len(shape) != 1:
        raise ValueError(
            f"{what} should be a 1d array with one value for each row, but has shape {shape}."
        )
    if n_rows is not None:
        check_length(what, len(values), n_rows)
    return values


def check_length(what: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"X has {n_rows:,} rows but {what} has {length:,}: found input variables with "
            "inconsistent numbers of samples. Pass one value for each row."
        )


def read_column(values: Any, what: str, n_rows: int | None = None) -> Cells:
    vector = _as_vector(values, what, n_rows)
    return read_cells(np.asarray(vector) if isinstance(vector, jax.Array) else vector, what)


def cell_values(cells: Cells) -> np.ndarray:
    """The values themselves, as an array that reads back as the same labels."""
    cells = cells.for_numpy()
    if not cells.coded:
        masked = cells.mask is not None and cells.mask.any()
        return np.where(cells.missing(), np.array(None), cells.values) if masked else cells.values
    if cells.missing().any():
        return cells.recode(cells.levels, None, object)
    return _level_array(cells.levels)[cells.values]


def _level_array(levels: Sequence[Level]) -> np.ndarray:
    return np.array(levels, object if any(isinstance(level, str) for level in levels) else None)


def _refuse_rows(bad: np.ndarray, live: np.ndarray | None, problem: str, remedy: str) -> None:
    rows = np.flatnonzero(bad if live is None else bad & live)
    if len(rows):
        where = f"{'row' if len(rows) == 1 else 'rows'} {preview(rows.tolist(), 5)}"
        raise ValueError(f"{problem} in {where} (counting from 0). {remedy}")


def _refuse_missing(cells: Cells, what: str, live: np.ndarray | None) -> None:
    if cells.coded or cells.mask is not None or cells.values.dtype.kind not in "biu":
        remedy = "Drop those rows or fill them in."
        _refuse_rows(cells.missing(), live, f"{what} is missing (NaN)", remedy)


def same_cells(first: Cells, second: Cells) -> bool:
    """Whether two columns hold the same values, whatever their types and widths."""
    if len(first.values) != len(second.values):
        return False
    if first.coded or second.coded:
        first, second = first.categories(), second.categories()
        exact = LevelIndex(first.levels).exact
        codes = [exact.get(level, -2) for level in second.levels]
        return np.array_equal(first.values, second.recode(codes, -1, np.intp))
    numbers = first.numbers(), second.numbers()
    if np.float32 in (first.values.dtype, second.values.dtype):
        numbers = numbers[0].astype(np.float32), numbers[1].astype(np.float32)
    return np.array_equal(*numbers, equal_nan=True)


def read_numbers(
    values: Any, what: str = "y", n_rows: int | None = None, live: np.ndarray | None = None
) -> np.ndarray:
    """A column of any library as finite float64 values."""
    cells = read_column(values, what, n_rows)
    if cells.kind in ("datetime", "duration") or any(isinstance(x, str) for x in cells.levels):
        found = f"text such as {preview(cells.levels[:2])}" if cells.coded else f"{cells.kind}s"
        advice = ", or use a classifier if they are classes" if what == "y" else ""
        raise ValueError(f"{what} must be numbers, but holds {found}. Convert them{advice}.")
    numbers = cells.recode(cells.levels, np.nan, float) if cells.coded else cells.numbers()
    numbers = numbers.astype(np.float64, copy=False)
    if (finite := np.isfinite(numbers)).all():
        return numbers
    _refuse_missing(cells, what, live)
    _refuse_rows(~finite, live, f"{what} contains infinity", "Drop those rows or replace it.")
    return np.where(finite, numbers, 0.0)


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """Finite, non-negative float64 weights on the host, at least one of them positive."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, int | float | np.number):
        sample_weight = np.full(n_rows, sample_weight)
    weight = read_numbers(sample_weight, "sample_weight", n_rows)
    _refuse_rows(weight < 0, None, "sample_weight is negative", "Weights must be 0 or more.")
    if not weight.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return weight


def live_rows(weight: np.ndarray | None) -> np.ndarray | None:
    """A mask of the rows of positive weight, or None if that is all of them."""
    return None if weight is None or weight.all() else weight > 0


def read_target(y: Any, n_rows: int, live: np.ndarray | None) -> AnyArray:
    """A regression target as float64, on the device if it came from there."""
    y = _as_vector(y, "y", n_rows)
    if _stays_on_device(y):
        numbers, finite = _convert_on_device(y)
        if finite:
            return numbers
    return _placed_like(y, read_numbers(y, live=live))


def read_classes(y: Any, n_rows: int, live: np.ndarray | None) -> tuple[AnyArray, np.ndarray]:
    """Int32 codes, on the device if the labels came from there, and the sorted classes."""
    y = _as_vector(y, "y", n_rows)
    if _stays_on_device(y):
        device_codes, summary = _code_on_device(y, live)
        lowest, seen, complete = jax.device_get(summary)
        if complete:
            offsets = [offset for offset in range(64) if int(seen) >> offset & 1]
            return device_codes, (lowest + np.array(offsets)).astype(y.dtype)
    cells = read_column(y, "y")
    codes, classes = code_labels(cells, "y", live)
    if classes.dtype.kind == "f" and not (whole := classes == np.floor(classes)).all():
        raise ValueError(
            f"Unknown label type: y is continuous, with values such as {classes[~whole][0]}, but "
            "a classifier needs classes. Use a regressor, or convert the labels to text."
        )
    if classes.dtype.kind == "f" and np.isinf(classes).any():
        _refuse_rows(np.isinf(cells.values), live, "y contains infinity", "Drop those rows.")
    if classes.dtype == object:
        warn_of_spellings(classes.tolist(), "y")
    if isinstance(y, np.ndarray) and y.dtype.kind == "U":
        classes = classes.astype(y.dtype)
    return _placed_like(y, codes), classes


def code_labels(
    cells: Cells, what: str, live: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Int32 codes, and the distinct labels in the one order of classes."""
    _refuse_missing(cells, what, live)
    cells = cells.for_numpy()
    values = cells.values if live is None else cells.values[live]
    codes, classes = _code_levels(values, cells, what) if cells.coded else _code_values(values)
    return codes if live is None else _code_all_rows(cells, classes), classes


def find_classes(labels: Any, classes: Any, what: str) -> list[int]:
    """The position of each label among a model's classes, or -1."""
    return LevelIndex(as_levels(classes)).find(as_levels(labels), what)


def _code_levels(codes: np.ndarray, cells: Cells, what: str) -> tuple[np.ndarray, np.ndarray]:
    seen = np.flatnonzero(np.bincount(codes))
    labels = [cells.levels[code] for code in seen]
    text = [isinstance(label, str) for label in labels]
    if any(text) and not all(text):
        raise ValueError(
            f"Unknown label type: {what} mixes numbers and text, such as "
            f"{labels[text.index(False)]!r} and {labels[text.index(True)]!r}. Convert the labels "
            "to one type."
        )
    classes, ranks = np.unique(_level_array(labels), return_inverse=True)
    lookup = np.zeros(len(cells.levels), np.int32)
    lookup[seen] = ranks
    return lookup[codes], classes


def _code_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers in a small range need no sort, and two neighbouring ones no count either."""
    if values.dtype.kind in "biuf":
        lowest, highest = values.min().item(), values.max().item()
        if -(2**31) < lowest <= highest < 2**31 and highest - lowest < _COUNTED_RANGE:
            codes = values.astype(np.int32, copy=bool(lowest))  # Only a shift writes to them.
            if values.dtype.kind != "f" or (codes == values).all():
                if lowest:
                    codes -= int(lowest)
                span = int(highest - lowest) + 1
                seen = np.ones(span, bool) if span <= 2 else np.bincount(codes) > 0
                if not seen.all():
                    codes = (np.cumsum(seen, dtype=np.int32) - 1)[codes]
                return codes, (np.flatnonzero(seen) + int(lowest)).astype(values.dtype)
    classes, inverse = np.unique(values, return_inverse=True)
    return inverse.astype(np.int32), classes


def _code_all_rows(cells: Cells, classes: np.ndarray) -> np.ndarray:
    """Codes for the absent rows too: 0 where their label is not a class."""
    if cells.coded:
        codes = {label: code for code, label in enumerate(classes.tolist())}
        return cells.recode((codes.get(level, 0) for level in cells.levels), 0, np.int32)
    nearest = np.searchsorted(classes[:-1], cells.values)
    known = (classes[nearest] == cells.values) & ~cells.missing()
    return np.where(known, nearest, 0).astype(np.int32)


def _stays_on_device(y: Any) -> bool:
    return isinstance(y, jax.Array) and y.size >= _HOST_ROWS and y.dtype.kind in "biuf"


def _placed_like(y: Any, values: np.ndarray) -> AnyArray:
    return jax.device_put(values, y.sharding) if isinstance(y, jax.Array) else values


@jax.jit
def _convert_on_device(y: jax.Array) -> tuple[jax.Array, jax.Array]:
    return y.astype(jnp.float64), jnp.isfinite(y).all()


@jax.jit
def _code_on_device(y: jax.Array, live: np.ndarray | None) -> tuple[jax.Array, Any]:
    """Code whole numbers that span fewer than 64 values, with one bit for each value seen.

    Also returns the lowest label, those bits, and whether they cover every live row.
    """
    present = True if live is None else live
    values = y.astype(jnp.int32)
    lowest = jnp.min(values, where=present, initial=jnp.iinfo(jnp.int32).max).astype(jnp.int64)
    offset = values - lowest
    usable = (values.astype(jnp.float64) == y.astype(jnp.float64)) & (offset >= 0) & (offset < 64)
    bit = jnp.where(usable, jnp.uint64(1) << offset.astype(jnp.uint64), 0)
    seen = jax.lax.reduce_or(jnp.where(present, bit, 0), (0,))
    codes = jnp.where(seen & bit, jax.lax.population_count(seen & (bit - 1)), 0)
    return codes.astype(jnp.int32), (lowest, seen, jnp.all(usable, where=present))
