"""A CART estimator's options, resolved to numbers."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from jaxcart.core.trees.growing.controls import NO_LIMIT, least_sizes
from jaxcart.data.identity import as_levels
from jaxcart.data.labels import by_class


@dataclass(frozen=True)
class Limits:
    """The options that only cut a grown tree back, so that one tree serves many of their values."""

    cp: float  # -inf keeps every split.
    max_depth: int
    min_split: int

    @staticmethod
    def loosest(limits: "list[Limits]") -> "Limits":
        return Limits(
            min(each.cp for each in limits),
            max(each.max_depth for each in limits),
            min(each.min_split for each in limits),
        )


def size_limits(options: Mapping[str, Any]) -> tuple[Limits, int]:
    """The limits and the least rows in a leaf. Either size sets the other's default."""
    min_split, min_leaf = least_sizes(options["min_samples_split"], options["min_samples_leaf"])
    cp = -math.inf if options["cp"] is None else float(options["cp"])
    depth = NO_LIMIT if options["max_depth"] is None else options["max_depth"]
    return Limits(cp, int(min(depth, NO_LIMIT)), int(min(min_split, NO_LIMIT))), min_leaf


def group_candidates(
    candidates: Sequence[Mapping[str, Any]], may_differ: Collection[str], keys: Sequence[Any] = ()
) -> list[list[int]]:
    """The numbers of the candidates that agree in their other options, and in their `keys`."""
    groups: dict[Any, list[int]] = {}
    for number, candidate in enumerate(candidates):
        others = frozenset(
            (name, repr(value) if isinstance(value, str | Real) else id(value))
            for name, value in candidate.items()
            if name not in may_differ
        )
        groups.setdefault((others, keys[number] if keys else None), []).append(number)
    return list(groups.values())


def wants_xval(xval: Any) -> bool:
    return not (xval is None or (isinstance(xval, Integral) and xval == 0))


def read_priors(priors: Any, classes: np.ndarray) -> np.ndarray | None:
    if priors is None:
        return None
    labels = list(as_levels(classes))
    if hasattr(priors, "items"):
        by_code, _ = by_class(priors, labels, "priors")
        priors = [by_code.get(code, np.nan) for code in range(len(labels))]
    values = _numbers(priors)
    if values.shape != (len(labels),) or not (values > 0).all() or abs(values.sum() - 1) > 1e-6:
        raise ValueError(
            f"priors must be positive, sum to 1 and have one value for each of the classes "
            f"{labels}, in that order or as a dict by label, but got {priors!r}."
        )
    return values


def read_loss_matrix(loss: Any, classes: Any) -> np.ndarray | None:
    if loss is None:
        return None
    labels, values = list(as_levels(classes)), _numbers(loss)
    if isinstance(loss, pd.DataFrame) and values.shape == (len(labels),) * 2:
        values = values[np.ix_(*(_class_order(axis, labels) for axis in loss.axes))]
    if values.shape != (len(labels),) * 2:
        problem = f"have a row and a column for each of the classes {labels}, in that order"
    elif not (np.isfinite(values) & (values >= 0)).all() or values.diagonal().any():
        problem = "be 0 on its diagonal, and finite and not negative elsewhere"
    elif len(labels) > 1 and not values.any(1).all():
        problem = "have a positive loss in every row (rows are the true classes)"
    else:
        return values
    raise ValueError(f"loss_matrix must {problem}, but got {loss!r}.")


def _class_order(axis: pd.Index, classes: list[Any]) -> list[int]:
    """Where each class is along an axis of a loss matrix. Default numbers name nothing."""
    if isinstance(axis, pd.RangeIndex) and axis.equals(pd.RangeIndex(len(axis))):
        return list(axis)
    places, _ = by_class(dict(zip(axis, range(len(axis)), strict=True)), classes, "loss_matrix")
    if len(places) < len(classes):
        raise ValueError(
            f"loss_matrix has the labels {axis.tolist()}, but the classes are {classes}. Name its "
            "rows and columns after them, or pass an array in that order."
        )
    return [places[code] for code in range(len(classes))]


def _numbers(values: Any) -> np.ndarray:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        return np.array(np.nan)
