"""From a user's ``cv`` or ``xval`` to folds."""

from collections.abc import Iterable, Iterator, Sized
from numbers import Integral
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.model_selection import PredefinedSplit
from sklearn.utils import check_random_state

from jaxcart.core.folds import Folds, Pair, assign_groups, assign_rows, folds_from_pairs
from jaxcart.data import count_rows
from jaxcart.data.cells import Cells
from jaxcart.data.identity import as_levels, in_order, meaning, warn_of_spellings
from jaxcart.data.messages import warn
from jaxcart.data.readers import is_arrow_column
from jaxcart.data.targets import read_column
from jaxcart.runtime.devices import backend_for
from jaxcart.runtime.modes import own_modes

_HOST_ROWS = 2**15  # Up to here NumPy is about as quick as a GPU, and compiles nothing.

_assign_rows_on_device = jax.jit(assign_rows, static_argnames="n_folds")


def resolve_folds(
    cv: Any,
    y: Any,
    *,
    stratify: bool,
    groups: Any = None,
    weight: Any = None,
    random_state: Any = 0,
    device: Any = None,
    X: Any = None,
    name: str = "cv",
) -> Folds:
    """The folds that ``cv`` asks for.

    Parameters
    ----------
    cv : int, splitter, iterable of (train, test) pairs, array of fold ids, or Folds
    y : array of shape (n_rows,)
        The target. To stratify an integer ``cv``, it must be class codes from 0.
    stratify : bool
        Whether an integer ``cv`` spreads each class evenly over the folds.
    groups, weight : arrays of shape (n_rows,), optional
        An integer ``cv`` keeps groups whole, and ignores rows of weight 0.
    random_state : int, RandomState or None
        Seeds an integer ``cv``.
    device : optional
        Where the fits will run. A GPU makes and keeps the assignment of a large table.
    X : optional
        Shown to a splitter.
    name : str
        The option's name, for error messages.
    """
    n_rows = count_rows(y)
    if groups is not None and len(groups) != n_rows:
        raise ValueError(f"groups has {len(groups)} values for {n_rows} rows. Give one per row.")
    if isinstance(cv, Integral):
        strata = y if stratify else np.zeros(n_rows, np.uint8)
        present = None if weight is None else weight > 0
        seed = _seed(random_state)
        if groups is not None:
            return _split_groups(int(cv), groups, strata, present, seed, name)
        return _split_rows(int(cv), strata, present, seed, device, name)
    if groups is not None and not hasattr(cv, "split"):
        folds = resolve_folds(cv, y, stratify=stratify, name=name)
        _warn_of_divided_groups(folds, _code_groups(groups), name)
        return folds
    if isinstance(cv, Folds):
        _check_length(cv.n_rows, n_rows, name)
        return cv
    if are_fold_ids(cv):
        _check_length(len(cv), n_rows, name)
        cv = PredefinedSplit(number_folds(cv, name))
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"{name} must be a number of folds, a scikit-learn splitter or a list of "
            f"(train, test) row numbers, not {cv!r}."
        )
    if hasattr(cv, "split"):
        y = y if issparse(y) or isinstance(y, list) else np.asarray(y)
        cv = cv.split(np.empty((n_rows, 0)) if X is None else X, y, groups)
    return folds_from_pairs(_checked_pairs(cv, n_rows, name), n_rows)


def are_fold_ids(cv: Any) -> bool:
    """Whether ``cv`` has a value for each row, rather than a pair for each fold."""
    if isinstance(cv, str | Folds) or not (isinstance(cv, Sized) and len(cv)):
        return False
    if is_arrow_column(cv) or str(getattr(cv, "dtype", "object")) != "object":
        return len(getattr(cv, "shape", ())) < 2
    return isinstance(cv, Iterable) and pd.api.types.is_scalar(next(iter(cv)))


def number_folds(ids: Any, name: str) -> np.ndarray:
    """Each row's fold from 0, in the order of the ids; -1 for the rows that always train."""
    cells = _read_sets(ids, name, "fold")
    meant = [meaning(level) for level in cells.levels]
    keys: Any = cells.levels
    if all(isinstance(value, int | float) for value in meant):  # So that "9" is before "10".
        keys = list(zip(meant, map(str, cells.levels), strict=True))
    held_out = in_order(key for key, value in zip(keys, meant, strict=True) if value != -1)
    numbers = {key: number for number, key in enumerate(held_out)}
    return cells.recode((numbers.get(key, -1) for key in keys), -1, np.intp)


def _read_sets(values: Any, name: str, noun: str) -> Cells:
    cells = read_column(values, name).categories()
    if (is_missing := cells.missing()).any():
        raise ValueError(
            f"{name} is missing at row {np.argmax(is_missing)}. Give every row a {noun}, or drop "
            "it."
        )
    warn_of_spellings(cells.levels, name)
    return cells


def _split_rows(
    n_folds: int, strata: Any, present: Any, seed: np.ndarray, device: Any, name: str
) -> Folds:
    n_rows = len(strata)
    _check_count(n_folds, n_rows if present is None else int(present.sum()), "samples", name)
    inputs = strata, present, seed
    if n_rows > _HOST_ROWS and device is not None and backend_for(device).is_gpu:
        with own_modes():
            assignment = _assign_rows_on_device(*jax.device_put(inputs, device), n_folds)
    else:
        strata, present, seed = jax.device_get(inputs)
        assignment = assign_rows(strata, present, seed, n_folds)
    return Folds(n_rows, n_folds, assignment)


def _code_groups(groups: Any) -> np.ndarray:
    if not isinstance(groups, jax.Array) and isinstance(next(iter(groups)), tuple):
        groups = [repr(as_levels(keys)) for keys in groups]  # Several keys for each row.
    return _read_sets(groups, "groups", "group").values


def _warn_of_divided_groups(folds: Folds, codes: np.ndarray, name: str) -> None:
    if folds.assignment is None:
        are_divided = any(np.isin(codes[test], codes[train]).any() for train, test in folds)
    else:
        fold_of = np.zeros(int(codes.max()) + 1, int)
        fold_of[codes] = assignment = np.asarray(folds.assignment)
        are_divided = bool((fold_of[codes] != assignment).any())
    if are_divided:
        warn(
            f"The splits in {name} put rows of one group on both sides, which flatters the scores. "
            f"Give {name} as a number of folds to keep groups whole."
        )


def _split_groups(
    n_folds: int, groups: Any, strata: Any, present: Any, seed: np.ndarray, name: str
) -> Folds:
    codes = _code_groups(groups)
    kept = slice(None) if present is None else np.asarray(present)
    kept_codes, kept_groups = pd.factorize(codes[kept])
    _check_count(n_folds, len(kept_groups), "groups", name)
    dealt = assign_groups(kept_codes, np.asarray(strata)[kept], seed, n_folds)
    fold_of = np.zeros(int(codes.max()) + 1, dealt.dtype)
    fold_of[kept_groups] = dealt
    return Folds(len(codes), n_folds, fold_of[codes])


def _checked_pairs(pairs: Iterable[Any], n_rows: int, name: str) -> Iterator[Pair]:
    rows, fold = np.arange(n_rows), -1
    for fold, (train, test) in enumerate(pairs):
        if not (len(train) and len(test)):
            raise ValueError(f"Split {fold} of {name} needs both training and held-out rows.")
        try:
            yield rows[np.asarray(train)], rows[np.asarray(test)]
        except IndexError as error:
            raise ValueError(
                f"Split {fold} of {name} must hold row numbers below {n_rows}: {error}."
            ) from None
    if fold < 0:
        raise ValueError(f"{name} gave no splits. If it is a generator, pass a list instead.")


def _seed(random_state: Any) -> np.ndarray:
    if not isinstance(random_state, Integral):
        random_state = check_random_state(random_state).randint(2**31)
    return np.array([int(random_state) % 2**64], np.uint64)


def _check_count(n_folds: int, n_units: int, units: str, name: str) -> None:
    if not 2 <= n_folds <= n_units:
        raise ValueError(
            f"{name}={n_folds} cannot split n_{units}={n_units}: the number of folds must be at "
            f"least 2 and at most the number of {units}."
        )


def _check_length(length: int, n_rows: int, name: str) -> None:
    if length != n_rows:
        raise ValueError(f"{name} assigns {length} rows to folds, but the data has {n_rows}.")
