"""Trees fit tables of any shape within the limits."""

import numpy as np

from jaxcart import CARTClassifier


def test_thousands_of_features():
    X = np.random.default_rng(0).normal(size=(300, 2500))
    model = CARTClassifier().fit(X, X[:, -1] > 0)
    assert model.tree_.splits.primary.feature.tolist() == [2499]


def test_over_a_thousand_classes():
    y = np.r_[np.arange(1251), np.zeros(100, int), np.ones(100, int)]
    X = (y == 0)[:, None] * 1.0
    model = CARTClassifier().fit(X, y)
    assert model.predict([[1.0], [0.0]]).tolist() == [0, 1]
