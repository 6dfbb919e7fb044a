"""The smallest estimators that the base classes can carry."""

import numpy as np

from jaxcart.estimators.base import Classifier, Regressor, check_number
from jaxcart.training.sampling import class_multipliers, training_rows


def finite(matrix):
    return np.nan_to_num(np.asarray(matrix, float), posinf=0, neginf=0)


def weights(data):
    return np.ones(data.n_rows) if data.weight is None else data.weight


class Centroids(Classifier):
    def __init__(
        self,
        *,
        formula=None,
        categorical_features=None,
        device=None,
        class_weight=None,
        downsample=None,
        random_state=0,
    ):
        self.formula = formula
        self.categorical_features = categorical_features
        self.device = device
        self.class_weight = class_weight
        self.downsample = downsample
        self.random_state = random_state

    def _fit(self, data):
        rows = training_rows(data, None, downsample=self.downsample, random_state=self.random_state)
        data = data if rows is None else data.take(rows)
        members = (np.asarray(data.y) == np.arange(len(data.classes))[:, None]) * weights(data)
        totals = members.sum(1)
        return {
            "centres_": members @ finite(data.X) / totals[:, None],
            "pull_": class_multipliers(self.class_weight, data.classes, totals),
        }

    def predict(self, X):
        matrix = self._encode(X)
        distance = ((finite(matrix)[:, None] - self.centres_) ** 2).sum(-1)
        return self._labels((distance / self.pull_).argmin(1), matrix)


class Ridge(Regressor):
    _interactions = True

    def __init__(self, *, alpha=1e-3, formula=None, categorical_features=None, device=None):
        self.alpha = alpha
        self.formula = formula
        self.categorical_features = categorical_features
        self.device = device

    def _check_options(self):
        check_number("alpha", self.alpha, 0, exclusive=True)

    def _fit(self, data):
        design = np.c_[np.ones(data.n_rows), finite(data.X)]
        weighted = design.T * weights(data)
        gram = weighted @ design + self.alpha * np.eye(design.shape[1])
        return {"coef_": np.linalg.solve(gram, weighted @ np.asarray(data.y))}

    def predict(self, X):
        matrix = self._encode(X)
        return self._output(self.coef_[0] + finite(matrix) @ self.coef_[1:], matrix)
