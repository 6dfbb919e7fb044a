"""The engine against a CART that tries every split on the raw rows."""

from itertools import combinations

import numpy as np
import pytest
from scipy.special import xlogy

from jaxcart import CARTClassifier, CARTRegressor

FACTOR, MIN_SPLIT = 2, 6


def impurity(y, weight, criterion):
    if criterion == "squared_error":
        return weight @ (y - np.average(y, weights=weight)) ** 2
    shares = np.bincount(y, weight) / weight.sum()
    by_name = {
        "gini": 1 - shares @ shares,
        "entropy": -xlogy(shares, shares).sum(),
        "misclassification": 1 - shares.max(),
    }
    return weight.sum() * by_name[criterion]


def divisions(X):
    for feature, column in enumerate(X.T):
        values = np.unique(column)
        if feature == FACTOR:
            for size in range(1, len(values)):
                yield from (np.isin(column, subset) for subset in combinations(values, size))
        else:
            yield from (column <= value for value in values[:-1])


def gain(first, y, weight, criterion):
    parts = (impurity(y[rows], weight[rows], criterion) for rows in (first, ~first))
    return impurity(y, weight, criterion) - sum(parts)


def check_node(model, node, below, X, y, weight):
    """Assert that the node has a best split, or none exists. Return its (risk, leaves) options."""
    criterion, rows = model.criterion, below[node]
    own = X[rows], y[rows], weight[rows]
    gains = [gain(first, *own[1:], criterion) for first in divisions(own[0])]
    best = max(gains, default=0) if rows.sum() >= MIN_SPLIT else 0
    loss = "squared_error" if criterion == "squared_error" else "misclassification"
    options = {1: impurity(*own[1:], loss)}
    if (split := model.tree_.nodes.split[node]) < 0:
        assert not gains or rows.sum() < MIN_SPLIT or options[1] < 1e-9
        return options
    assert gain(below[1 + 2 * split][rows], *own[1:], criterion) == pytest.approx(best, rel=1e-9)
    left, right = (check_node(model, 1 + 2 * split + side, below, X, y, weight) for side in (0, 1))
    for a in left if best > 1e-9 else ():  # At any cp, a tree ends where nothing is gained.
        for b in right:
            options[a + b] = min(options.get(a + b, np.inf), left[a] + right[b])
    return options


def rows_below(model, X):
    tree = model.tree_
    below = model.apply(X) == np.arange(tree.n_nodes)[:, None]
    for split in reversed(range(tree.n_splits)):
        below[tree.splits.node[split]] = below[1 + 2 * split] | below[2 + 2 * split]
    return below


@pytest.mark.parametrize(
    ("criterion", "n_classes"),
    [("gini", 2), ("gini", 4), ("entropy", 3), ("misclassification", 3), ("squared_error", 0)],
)
def test_every_split_is_the_best_and_exact_pruning_is_optimal(criterion, n_classes):
    rng = np.random.default_rng(n_classes)
    for _ in range(8):
        n_rows = rng.integers(40, 90)
        X = np.c_[rng.normal(size=n_rows), rng.integers(6, size=n_rows), np.arange(n_rows) % 5]
        y = X[:, 0] + X[:, 2] % 2 + rng.normal(size=n_rows)
        y = y.argsort().argsort() * n_classes // n_rows if n_classes else y
        weight = rng.uniform(0.2, 3, n_rows)
        model = (CARTClassifier if n_classes else CARTRegressor)(
            criterion=criterion,
            cp=None,
            min_samples_split=MIN_SPLIT,
            min_samples_leaf=1,
            pruning="exact",
            categorical_features=[FACTOR],
        ).fit(X, y, weight)
        risks = check_node(model, 0, rows_below(model, X), X, y, weight)

        for cp in rng.uniform(0, 0.12, 6):
            tree = model.prune(cp).tree_
            price, leaves = cp * risks[1], tree.nodes.split < 0
            least = min(risk + price * n_leaves for n_leaves, risk in risks.items())
            assert tree.nodes.risk[leaves].sum() + price * leaves.sum() == pytest.approx(least)
