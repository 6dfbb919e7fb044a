"""A model's training rows as weights: folds, repeats, class weights and downsampling alike."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxcart.data import Dataset
from jaxcart.training.sampling import class_multipliers, training_rows


@dataclass(frozen=True)
class Balance:
    """A classifier's options for uneven classes."""

    class_weight: Any = None
    downsample: float | None = None
    random_state: Any = None

    def changes_nothing(self, data: Dataset) -> bool:
        """Whether each row has weight 1 in a fit to all."""
        return data.weight is None and self.class_weight is None and self.downsample is None

    def weights(self, data: Dataset, rows: np.ndarray | None = None) -> np.ndarray:
        """The weight of every row in a fit to ``rows`` (None: all), which may repeat."""
        seed = copy.deepcopy(self.random_state)  # Each fold draws as a clone would.
        rows = training_rows(data, rows, downsample=self.downsample, random_state=seed)
        counts = np.ones(data.n_rows, np.float32)
        if rows is not None:
            counts = np.bincount(rows, minlength=data.n_rows).astype(np.float32)
        weight = counts if data.weight is None else counts * data.weight
        if self.class_weight is None or data.classes is None:
            return weight
        y = np.asarray(data.y)
        totals = np.bincount(y, weight, len(data.classes))
        return weight * class_multipliers(self.class_weight, data.classes, totals)[y]


def without_absent_rows(data: Dataset, weight: np.ndarray | None) -> Dataset:
    """The rows of positive weight, with that weight: the others may hold anything."""
    data = replace(data, weight=weight)
    return data if weight is None or weight.all() else data.take(np.flatnonzero(weight))
