"""The trivial model that every other should beat."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from jaxcart.data import count_rows, read_numbers
from jaxcart.data.targets import live_rows
from jaxcart.selection.sample import Sample


class MostFrequentClass(ClassifierMixin, BaseEstimator):
    """Unlike scikit-learn's dummy, it reads labels as our estimators do, and sorts no text."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        codes, self.classes_ = Sample(X, y, sample_weight).code_classes()
        totals = np.bincount(np.asarray(codes), sample_weight)
        self.shares_ = totals / totals.sum()
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[np.full(count_rows(X), self.shares_.argmax())]

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.tile(self.shares_, (count_rows(X), 1))


class Mean(RegressorMixin, BaseEstimator):
    """Predicts the weighted mean of the training rows."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.mean_ = np.average(
            read_numbers(y, live=live_rows(sample_weight)), weights=sample_weight
        )
        return self

    def predict(self, X: Any) -> np.ndarray:
        return np.full(count_rows(X), self.mean_)
