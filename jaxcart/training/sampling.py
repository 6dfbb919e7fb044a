"""Rebalancing classes: by weight, or by leaving rows out."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from jaxcart.core.trees.criteria.classification import balancing_weights
from jaxcart.data import Dataset
from jaxcart.data.identity import as_levels
from jaxcart.data.labels import by_class


def check_class_weight(class_weight: Any) -> None:
    """Check what can be checked before the classes are known."""
    if class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced"):
        return
    values = list(class_weight.values()) if isinstance(class_weight, Mapping) else class_weight
    weights = np.asarray(values)
    numeric = weights.ndim == 1 and weights.dtype.kind in "iuf"
    if not (numeric and np.isfinite(weights).all() and (weights >= 0).all()):
        raise ValueError(
            "class_weight must be None, 'balanced', or finite weights of 0 or more as a dict by "
            f"label or a sequence in class order, but got {class_weight!r}."
        )


def class_multipliers(class_weight: Any, classes: np.ndarray, totals: Any) -> np.ndarray:
    """The factor on each class's row weights, in the shape of ``totals``.

    ``totals[..., k]`` is the weight of class ``k`` in some training rows. ``"balanced"`` gives the
    classes that have rows equal shares of an unchanged total, and the others the factor 1.
    """
    check_class_weight(class_weight)
    totals = np.asarray(totals, np.float64)
    if class_weight is None:
        return np.ones_like(totals)
    if isinstance(class_weight, str):
        return np.asarray(balancing_weights(totals))
    labels = list(as_levels(classes))
    if hasattr(class_weight, "items"):  # A dict, or a pandas Series by label.
        by_code, unknown = by_class(class_weight, labels, "class_weight")
        # A fold may lack a class, so a spare label is only suspect if some class goes without.
        if unknown and len(by_code) < len(labels):
            raise ValueError(
                f"class_weight has the label {unknown[0]!r}, but the classes are {labels}."
            )
        class_weight = [by_code.get(code, 1.0) for code in range(len(labels))]
    if len(class_weight) != len(labels):
        raise ValueError(
            f"class_weight has {len(class_weight)} weights, but there are {len(labels)} classes: "
            f"{labels}. Give one for each, in that order."
        )
    if not np.any(class_weight):
        raise ValueError("class_weight is 0 for every class. Make at least one weight positive.")
    return np.ones_like(totals) * np.asarray(class_weight, np.float64)


def training_rows(
    data: Dataset, rows: np.ndarray | None, *, downsample: float | None, random_state: Any
) -> np.ndarray | None:
    """Those of ``rows`` (None: all) that a fit uses, in their order; ``rows`` itself if all.

    Rows of weight 0 go first. The draw then depends only on the remaining labels in their order,
    so a fold inside a search keeps the same rows as a separate fit on that fold.
    """
    if data.weight is not None:
        rows = _keep(rows, (data.weight if rows is None else data.weight[rows]) > 0)
    if downsample is None:
        return rows
    labels = np.asarray(data.y) if rows is None else np.asarray(data.y)[rows]
    counts = np.bincount(labels)
    if not len(counts):
        return rows
    limit = math.floor(downsample * counts[counts > 0].min() + 1e-9)  # 1.15 * 100 is 114.99...
    keys = check_random_state(random_state).random_sample(len(labels))
    kept = np.ones(len(labels), bool)
    for label in np.flatnonzero(counts > limit):
        members = np.flatnonzero(labels == label)
        kept[members[keys[members] > np.partition(keys[members], limit - 1)[limit - 1]]] = False
    return _keep(rows, kept)


def _keep(rows: np.ndarray | None, kept: np.ndarray) -> np.ndarray | None:
    if kept.all():
        return rows
    return np.flatnonzero(kept) if rows is None else rows[kept]
