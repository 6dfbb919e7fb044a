"""Checks of the functions' inputs. A bad value raises if it is concrete, and else sets a flag."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, namespace


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def as_array(values: Any, dtype: Any = None) -> Any:
    """NumPy unless it is traced, so that it can be checked also inside a caller's ``jit``."""
    if values is None:
        return None
    array = (jax.numpy if is_traced(values) else np).asarray(values)
    if array.dtype.kind in "USMm" or isinstance(values, Mapping):
        raise ValueError(
            f"jaxcart.core takes arrays of numbers, with classes as codes, but got {values!r:.60}."
        )
    return array.astype(dtype or (float if array.dtype == object else array.dtype), copy=False)


def check_rows(name: str, values: Any, n_rows: int, *, max_ndim: int = 1) -> None:
    if values is not None and not (1 <= values.ndim <= max_ndim and values.shape[-1] == n_rows):
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows, but has shape "
            f"{values.shape}. To try many, use jax.vmap."
        )


def check_scalars(**options: Any) -> None:
    for name, value in options.items():
        if np.ndim(value):
            raise ValueError(
                f"{name} must be one number, but has shape {np.shape(value)}. To try many, use "
                "jax.vmap."
            )


def require(conditions: Mapping[str, Any]) -> Any:
    """Whether all hold, by tree where they differ. A concrete one that fails raises its message."""
    for message, holds in conditions.items():
        if not is_traced(holds) and not np.all(holds):
            raise ValueError(message)
    return functools.reduce(operator.and_, conditions.values(), np.True_)


def check_limits(cp: Any, **sizes: Any) -> Any:
    conditions = {"cp must be a number or None, but is NaN.": cp == cp}
    for name, size in sizes.items():
        is_whole = (size >= 0) & (size == namespace(size).floor(size))
        conditions[f"{name} must be a whole number from 0, or None."] = is_whole
    return require(conditions)


def check_values(class_weight: Any, priors: Any, loss_matrix: Any) -> Any:
    """What the estimators check of these options."""
    conditions = {}
    for name, values in {"class_weight": class_weight, "loss_matrix": loss_matrix}.items():
        if values is not None:
            conditions[f"{name} must be finite and not negative."] = _is_weight(values).all()
    if loss_matrix is not None:
        message = "loss_matrix must be 0 on its diagonal, and have a positive loss in every row."
        conditions[message] = ~loss_matrix.diagonal().any() & loss_matrix.any(1).all()
    if priors is not None:
        is_sound = (priors > 0).all() & (abs(priors.sum() - 1) <= 1e-6)
        conditions["priors must be positive and sum to 1."] = is_sound
    return require(conditions)


def check_counts(counts: AnyArray, max_samples: int) -> Any:
    too_many = f"The counts of a tree sum to more than max_samples={max_samples}. Raise that."
    if counts.dtype == bool:
        return require({too_many: counts.sum(1) <= max_samples})
    is_whole, total = (counts >= 0) & (counts % 1 == 0), counts.sum(1, dtype=float)
    fractions = "counts must be whole numbers from 0."
    return require({fractions: is_whole.all(1), too_many: total <= max_samples})


def screen(
    y: Any, weight: Any, counts: Any, usable: Any, n_classes: int | None, is_valid: Any
) -> tuple[Any, ...]:
    """Without the rows that count for nothing: the target, weights and counts; and whether each
    tree is valid. One that is not keeps no rows."""
    xp = namespace(y, weight, counts, usable, is_valid)
    if weight is not None:
        usable = usable & (weight != 0)
    is_counted = (counts != 0) & usable
    wanted, is_sound = "finite", xp.isfinite(y)
    if n_classes is not None:
        wanted = f"class codes from 0 to {n_classes - 1}"
        is_sound = (y >= 0) & (y < np.int64(n_classes)) & (y == xp.floor(y))  # Or it would wrap.
    no_rows = "A tree has no rows: each has count 0, weight 0, or only missing values."
    conditions = {
        f"y must be {wanted} in every row that a tree trains on.": ~(is_counted & ~is_sound).any(1),
        no_rows: is_counted.any(1),
    }
    if weight is not None:
        is_bad = (is_counted & ~_is_weight(weight)).any(1)
        conditions["sample_weight must be finite and not negative."] = ~is_bad
    is_valid = is_valid & require(conditions)
    is_counted &= is_valid[:, None]
    is_used = is_counted.any(0)
    counts = is_counted if counts.dtype == bool else counts.astype(np.int32) * is_counted
    y = xp.where(is_used, y, 0).astype(np.float64 if n_classes is None else np.int32)
    return y, None if weight is None else xp.where(is_used, weight, 0), counts, is_valid


def _is_weight(values: Any) -> Any:
    return (values >= 0) & (values < np.inf)
