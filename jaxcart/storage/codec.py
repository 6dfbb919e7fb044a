"""Values to JSON and tensors, and back.

JSON's own scalars and lists stand for themselves. Anything else is an object with one key, which
names its type: ``{"tuple": [1, 2]}``. Only the types here and in the registry can be built.
"""

import dataclasses
import inspect
import re
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from typing import Any

import jax
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from jaxcart.data import check_formula
from jaxcart.data.identity import as_level
from jaxcart.data.targets import cell_values, read_column
from jaxcart.runtime.devices import portable
from jaxcart.storage.registry import TYPES
from jaxcart.training.folds import are_fold_ids, number_folds

_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_FOREIGN_STATE = ("_metadata_request", "_skl")  # Set on an estimator by scikit-learn's tools.
# The path to such an option, also behind a pipeline's prefix, in a grid or in its results.
_FOLD_OPTION = re.compile(r"[._'](cv|xval)('\])?(\[\d+\])*$")


class Encoder:
    """Describes values as JSON, and collects their arrays in ``tensors``."""

    def __init__(self) -> None:
        self.tensors: dict[str, np.ndarray] = {}
        self._names = {cls: name for name, cls in (_COLLECTIONS | TYPES).items()}

    def encode(self, value: Any, where: str) -> Any:
        """``where`` is the path to the value, for messages."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if _FOLD_OPTION.search(where):
            value = _only_numbers(value)
        if type(value) is list:
            return [self.encode(item, f"{where}[{index}]") for index, item in enumerate(value)]
        if type(value) in _COLLECTIONS.values():
            return {self._names[type(value)]: self.encode(list(value), where)}
        if type(value) in self._names:
            return {self._names[type(value)]: self._object(value, where)}
        if isinstance(value, Mapping):
            pairs = [
                [self.encode(key, where), self.encode(item, f"{where}[{key!r}]")]
                for key, item in value.items()
            ]
            return {"dict": pairs}
        if isinstance(value, date | time | timedelta | pd.Interval | pd.Period):  # A class's label.
            return as_level(value)
        if isinstance(value, jax.Device | jax.sharding.Mesh):
            return portable(value)
        if isinstance(value, np.ndarray | jax.Array) and not np.ma.isMaskedArray(value):
            return self._array(np.asarray(value), where)
        tag, parts = _take_apart(value, where)
        return {tag: [self.encode(part, where) for part in parts]}

    def _array(self, array: np.ndarray, where: str) -> Any:
        if array.dtype.kind in "biuf":
            name = str(len(self.tensors))
            self.tensors[name] = np.asarray(array, order="C")
            return {"tensor": name}
        if array.dtype.kind in "Mm":
            return {"times": [self._array(array.astype(np.int64), where), array.dtype.str]}
        items = self.encode(array.ravel().tolist(), where)
        return {"text" if array.dtype.kind == "U" else "objects": [items, array.shape]}

    def _object(self, value: Any, where: str) -> Any:
        arguments, attributes = _arguments(value), {}
        if isinstance(value, BaseEstimator):
            _check_options(arguments)
            attributes = {
                name: item
                for name, item in vars(value).items()
                if name not in arguments and not name.startswith(_FOREIGN_STATE)
            }
        return [
            {name: self.encode(item, f"{where}.{name}") for name, item in fields.items()}
            for fields in (arguments, attributes)
        ]


def _arguments(value: Any) -> dict[str, Any]:
    """What to call a registered type with."""
    if isinstance(value, BaseEstimator):
        return value.get_params(deep=False)
    if dataclasses.is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
    known = vars(value) | getattr(value, "cvargs", {})  # Where repeated splitters keep n_splits.
    return {name: known[name] for name in inspect.signature(type(value)).parameters}


def _only_numbers(folds: Any) -> Any:
    """Fold ids or row numbers without their index and their text, which may identify people."""
    is_plain = isinstance(folds, list | tuple | np.ndarray)
    if not are_fold_ids(folds) or (
        is_plain and not all(isinstance(id_, str | date) for id_ in folds)
    ):
        return folds
    values = cell_values(read_column(folds, "cv"))
    return values if values.dtype.kind in "biuf" else number_folds(folds, "cv")


def _check_options(options: dict[str, Any]) -> None:
    if isinstance(options.get("formula"), str):
        check_formula(options["formula"])


def _take_apart(value: Any, where: str) -> tuple[str, list[Any]]:
    """A tag in `_BUILDERS`, and the arguments for that builder."""
    match value:
        case np.generic():
            return "scalar", [np.asarray(value)]
        case np.ma.MaskedArray():
            return "masked", [value.filled(0), np.ma.getmaskarray(value)]
        case pd.api.typing.NAType():
            return "NA", []
        case range():
            return "range", [value.start, value.stop, value.step]
        case np.random.RandomState():
            return "random_state", [value.get_state()]
        case pd.DataFrame():
            columns = [_pandas_values(column) for _, column in value.items()]
            return "frame", [columns, value.index, value.columns]
        case pd.Series():
            return "series", [_pandas_values(value), value.index, value.name]
        case pd.MultiIndex():
            return "multi_index", [[value.get_level_values(n) for n in range(value.nlevels)]]
        case pd.Index():
            return "index", [_pandas_values(value), value.name]
        case pd.Categorical():
            return "categorical", [value.codes, value.categories, value.ordered]
        case pd.api.extensions.ExtensionArray():
            return "nullable", [value.to_numpy(object, na_value=None), value.dtype.name]
    kind = "a function" if inspect.isroutine(value) else f"a {type(value).__name__}"
    raise TypeError(
        f"Cannot save {where}: it is {kind}, which only code could restore. A file may hold "
        "jaxcart's estimators, metrics by name, scikit-learn's splitters and plain data. Save a "
        "search's best_estimator_ if that is jaxcart's, or use pickle for files that you trust."
    )


def _pandas_values(column: Any) -> Any:
    if isinstance(column.dtype, pd.IntervalDtype | pd.PeriodDtype | pd.DatetimeTZDtype):
        return column.to_numpy(object)
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _objects(items: list[Any], shape: list[int]) -> np.ndarray:
    return np.fromiter(items, object).reshape(shape)  # np.array would unpack nested items.


def _random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _frame(columns: list[Any], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    series = {n: pd.Series(values, dtype=values.dtype) for n, values in enumerate(columns)}
    return pd.DataFrame(series, range(len(index))).set_axis(index).set_axis(names, axis="columns")


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda *pairs: dict(pairs),
    "times": lambda ticks, dtype: ticks.astype(dtype),
    "text": lambda items, shape: np.array(items, str).reshape(shape),
    "objects": _objects,
    "scalar": lambda array: array[()],
    "masked": np.ma.MaskedArray,
    "NA": lambda: pd.NA,
    "range": range,
    "random_state": _random_state,
    "frame": _frame,
    "series": lambda values, index, name: pd.Series(values, index, values.dtype, name),
    "multi_index": pd.MultiIndex.from_arrays,
    "index": lambda values, name: pd.Index(values, values.dtype, name=name, tupleize_cols=False),
    "categorical": pd.Categorical.from_codes,
    "nullable": lambda values, dtype: pd.Series(values, dtype=dtype).array,
}


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Rebuilds what an `Encoder` described."""

    tensor: Callable[[str], np.ndarray]

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        [(tag, content)] = node.items()
        if tag == "tensor":
            return self.tensor(content)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.decode(content))
        if tag in _BUILDERS:
            return _BUILDERS[tag](*self.decode(content))
        if tag not in TYPES:
            raise ValueError(f"the type {tag!r} is unknown. It may come from a newer jaxcart.")
        arguments, attributes = (
            {name: self.decode(item) for name, item in fields.items()} for fields in content
        )
        value = TYPES[tag](**arguments)
        if isinstance(value, BaseEstimator):
            vars(value).update(attributes)
            _check_options(vars(value))
        return value
