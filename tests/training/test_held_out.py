"""Pooling held-out rows by the node at which they end."""

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, r2_score

from jaxcart.core import Predictions, metrics
from jaxcart.training.trees.held_out import Entries

RNG = np.random.default_rng(0)
ENDS, WEIGHT = RNG.integers(7, size=5000), RNG.integers(4, size=5000) / 3


def score_pools(metric, truth, by_node):
    ends, truth, weight, variance = Entries(ENDS, truth, WEIGHT).pooled(3)
    assert len(ends) <= 21
    return metric(Predictions(truth, weight, by_node[ends], variance=variance))


def test_pools_score_as_their_rows_do():
    labels, classes = np.arange(7) % 3, RNG.integers(3, size=5000)
    expected = accuracy_score(classes, labels[ENDS], sample_weight=WEIGHT)
    assert score_pools(metrics.accuracy, classes, labels) == pytest.approx(expected)
    means, numbers = 1e6 + np.arange(7), 1e6 + ENDS + RNG.normal(size=5000)
    expected = r2_score(numbers, means[ENDS], sample_weight=WEIGHT)
    with_absent_rows = np.where(WEIGHT > 0, numbers, np.nan)
    assert score_pools(metrics.r2, with_absent_rows, means) == pytest.approx(expected)


def test_a_constant_target_has_no_r2():
    assert np.isnan(score_pools(metrics.r2, np.full(5000, 0.1), np.zeros(7)))
