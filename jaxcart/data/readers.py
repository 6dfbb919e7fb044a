"""Read a NumPy, pandas, polars or Arrow column, with that library's own factorizer."""

import datetime
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from narwhals import dependencies as libraries

from jaxcart.data.cells import Cells
from jaxcart.data.columns import Kind
from jaxcart.data.identity import as_levels

_KINDS: dict[str, Kind] = {
    **dict.fromkeys("iuf", "numeric"),
    "b": "boolean",
    "M": "datetime",
    "m": "duration",
}
_NUMBER = Real | Decimal | np.bool_


def read_cells(column: Any, what: str) -> Cells:
    """Read a one-dimensional container. ``what`` names it in errors."""
    if isinstance(column, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return _read_pandas(column, what)
    if libraries.is_polars_series(column):
        return _read_polars(column, what)
    if is_arrow_column(column):
        return _read_arrow(column, what)
    return _read_numpy(column, what)


def is_arrow_column(column: Any) -> bool:
    arrow = libraries.get_pyarrow()
    return arrow is not None and isinstance(column, arrow.Array | arrow.ChunkedArray)


def as_array(values: Any, what: str) -> np.ndarray:
    """Like ``np.asarray``, but numbers beside text stay numbers and masked cells are missing."""
    if isinstance(values, np.memmap):
        return values
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        if values.dtype.kind in "fMm":
            return np.where(values.mask, np.array(None, values.dtype), values.data)  # NaN or NaT.
        return np.where(values.mask, np.array(None), values.data.astype(object))
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {what} must all have the same length.") from error
    if isinstance(values, list | tuple) and (array.dtype.kind in "US" or _may_round(array)):
        return np.array(values, dtype=object)
    return array


def _may_round(array: np.ndarray) -> bool:
    """Whether Python integers may have lost digits on their way into this array."""
    return array.dtype == np.float64 and bool((np.abs(array[np.isfinite(array)]) >= 2**53).any())


def _unusable(what: str, found: str) -> TypeError:
    return TypeError(
        f"{what} holds {found}, but each cell of this argument must be a string, a number, a "
        "boolean, a date or a duration, of one kind in a column. Convert it or leave it out."
    )


def _read_numpy(values: np.ndarray, what: str) -> Cells:
    kind = values.dtype.kind
    if kind in _KINDS:
        return Cells(_KINDS[kind], values.astype(values.dtype.newbyteorder("="), copy=False))
    if kind in "OUT":
        return _read_objects(values.astype(object, copy=False), what)
    if kind == "c":
        raise ValueError(
            f"Complex data not supported: {what} has dtype {values.dtype}. Pass its real and "
            "imaginary parts as two columns."
        )
    if np.can_cast(values.dtype, np.float32):  # Such as bfloat16.
        return Cells("numeric", values.astype(np.float32))
    raise _unusable(what, f"values of dtype {values.dtype}")


def _read_text(values: Any) -> Cells:
    codes, distinct = pd.factorize(values)
    return Cells("text", codes, as_levels(distinct.tolist()))


def _read_categories(codes: np.ndarray, categories: pd.Index, what: str, *, ordered: bool) -> Cells:
    values = categories.infer_objects()
    if values.inferred_type in ("date", "time"):
        values = pd.Index(_read_objects(values.to_numpy(), what).values)
    has_times = isinstance(values.dtype, np.dtype) and values.dtype.kind in "Mm"
    levels, times = as_levels(values), values.to_numpy() if has_times else None
    if values.dtype == object and len(set(levels)) < len(levels):  # A date beside its text, say.
        merged, distinct = pd.factorize(np.array(levels, object))
        codes, levels = np.append(merged, -1)[codes], tuple(distinct)
    return Cells("ordered" if ordered else "factor", codes, levels, declared=True, times=times)


def _read_objects(values: np.ndarray, what: str) -> Cells:
    """Python objects, read as the typed column that they would make."""
    if pd.api.types.infer_dtype(values, skipna=True) == "string":
        return _read_text(values)
    missing = pd.isna(values)
    present = values[~missing]
    types = set(map(type, present))

    def all_are(allowed: Any) -> bool:
        return all(issubclass(found, allowed) for found in types)

    if not types:
        return Cells("numeric", np.full(len(values), np.nan, np.float32))
    if all_are(datetime.timedelta | np.timedelta64):
        return _read_pandas(pd.to_timedelta(np.where(missing, pd.NaT, values)), what)
    if all_are(datetime.date | np.datetime64):
        zoned = {getattr(value, "tzinfo", None) is not None for value in present}
        if len(zoned) > 1:
            raise _unusable(what, "dates both with and without a time zone")
        return _read_pandas(pd.to_datetime(np.where(missing, pd.NaT, values), utc=any(zoned)), what)
    if all_are(datetime.time):
        clock = np.full(len(values), np.timedelta64("NaT", "us"))
        clock[~missing] = pd.to_timedelta([str(time.replace(tzinfo=None)) for time in present])
        return Cells("duration", clock)
    if all_are(pd.Period) and len({period.freq for period in present}) == 1:
        return _read_pandas(pd.PeriodIndex(np.where(missing, pd.NaT, values)), what)
    if all_are(pd.Interval):
        return _read_pandas(pd.Categorical(values), what)
    if all_are(Enum):
        return _read_text(values)
    if all_are(_NUMBER):
        filled = np.where(missing, present[:1], values)
        typed = np.array(filled.tolist())
        typed = typed.astype(np.float64) if typed.dtype == object else typed
        if _may_round(typed) and any(issubclass(found, Integral) for found in types):
            return Cells("numeric", filled, mask=missing)
        return replace(_read_numpy(typed, what), mask=missing)
    if all_are(_NUMBER | str):
        return _read_text(values)
    row = next(
        row for row in np.flatnonzero(~missing) if not isinstance(values[row], _NUMBER | str)
    )
    raise _unusable(what, f"a {type(values[row]).__name__} in row {row} ({values[row]!r:.60})")


def _read_pandas(column: Any, what: str) -> Cells:
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return _read_numpy(column.to_numpy(), what)
    array = getattr(column, "array", column)
    if isinstance(dtype, pd.CategoricalDtype):
        return _read_categories(array.codes, dtype.categories, what, ordered=bool(dtype.ordered))
    if isinstance(dtype, pd.IntervalDtype):
        return _read_pandas(pd.Categorical(array), what)
    if isinstance(dtype, pd.StringDtype):
        return _read_text(array)
    if isinstance(dtype, pd.ArrowDtype):
        return _read_arrow(array.__arrow_array__(), what)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return Cells("datetime", array.tz_convert(None).to_numpy(), utc=True)
    if isinstance(dtype, pd.PeriodDtype):
        return Cells("datetime", array.to_timestamp().to_numpy(), period=array.freqstr)
    if isinstance(dtype, pd.SparseDtype):
        raise TypeError(f"{what} is sparse, which is not supported. Call .sparse.to_dense() on it.")
    if dtype.kind in "biuf":  # The nullable dtypes.
        filled = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return replace(_read_numpy(filled, what), mask=array.isna())
    raise _unusable(what, f"values of dtype {dtype}")


def _read_polars(column: Any, what: str) -> Cells:
    pl, dtype = libraries.get_polars(), column.dtype
    if dtype == pl.Enum:
        codes = column.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Cells("ordered", codes, tuple(dtype.categories.to_list()), declared=True)
    if dtype in (pl.String, pl.Categorical):  # A polars Categorical declares no order.
        levels = column.unique().drop_nulls().cast(pl.String)
        cells = _read_polars(column.cast(pl.Enum(levels)), what)
        return Cells("text" if dtype == pl.String else "factor", cells.values, cells.levels)
    if str(dtype).startswith("Extension"):  # Such as pandas' periods.
        return _read_arrow(column.to_arrow(), what)
    if dtype.is_nested():
        raise _unusable(what, f"values of dtype {dtype}")
    if str(dtype) in ("Int128", "UInt128"):  # NumPy has no such types.
        return _read_objects(np.array(column.to_list(), object), what)
    if column.null_count() and (dtype.is_integer() or dtype == pl.Boolean):
        filled = column.fill_null(strategy="zero").to_numpy()
        return replace(_read_numpy(filled, what), mask=column.is_null().to_numpy())
    zoned = getattr(dtype, "time_zone", None) is not None
    return replace(_read_numpy(column.to_numpy(), what), utc=zoned)


def _read_arrow(column: Any, what: str) -> Cells:
    pa, dtype = libraries.get_pyarrow(), column.type
    if pa.types.is_dictionary(dtype):
        return _read_dictionary(column, what)
    if getattr(dtype, "extension_name", "").startswith("pandas."):  # Periods and intervals.
        return _read_pandas(dtype.to_pandas_dtype().__from_arrow__(column), what)
    if pa.types.is_time(dtype):
        ticks = column.cast(pa.time64("ns")).cast(pa.int64())
        return _read_arrow(ticks.cast(pa.duration("ns")), what)
    if dtype in (pa.string(), pa.large_string(), pa.string_view()):
        return _read_text(pd.arrays.ArrowExtensionArray(column.cast(pa.large_string())))
    if pa.types.is_nested(dtype):
        raise _unusable(what, f"values of type {dtype}")
    if column.null_count and (pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)):
        filled = column.fill_null(pa.scalar(0).cast(dtype)).to_numpy(zero_copy_only=False)
        mask = column.is_null().to_numpy(zero_copy_only=False)
        return replace(_read_numpy(filled, what), mask=mask)
    zoned = getattr(dtype, "tz", None) is not None
    return replace(_read_numpy(column.to_numpy(zero_copy_only=False), what), utc=zoned)


def _read_dictionary(column: Any, what: str) -> Cells:
    """Each chunk has its own entries, which may repeat or hold a null."""
    pa, dtype = libraries.get_pyarrow(), column.type
    chunks = getattr(column, "chunks", [column]) or [pa.array([], dtype)]
    dictionaries = pa.chunked_array([chunk.dictionary for chunk in chunks])
    entries = _read_arrow(dictionaries, what).categories()
    codes, start = [], 0
    for chunk in chunks:
        own = entries.values[start : start + len(chunk.dictionary)]
        codes.append(np.append(own, -1)[chunk.indices.cast(pa.int32()).fill_null(-1).to_numpy()])
        start += len(own)
    kind: Kind = "ordered" if dtype.ordered else "factor"
    values = codes[0] if len(codes) == 1 else np.concatenate(codes)
    return replace(entries, kind=kind, values=values, declared=True)
