"""A node that can be split is split: after drawing again, and even at no gain."""

import numpy as np
import pytest
from sklearn import model_selection

from jaxcart import (
    CARTClassifier,
    CARTRegressor,
    GridSearchCV,
    RandomForestClassifier,
    RandomForestRegressor,
)

XOR = np.tile([[0.0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
PARITY = XOR.sum(1) % 2


def two_of_a_hundred(seed):
    return np.pad(np.random.default_rng(seed).normal(size=(300, 2)), ((0, 0), (49, 49)))


def test_a_forest_draws_past_constant_features():
    X, new = two_of_a_hundred(0), two_of_a_hundred(1)
    numbers = RandomForestRegressor(n_estimators=50).fit(X, X[:, 49])
    assert numbers.score(new, new[:, 49]) > 0.97
    classes = RandomForestClassifier(n_estimators=50).fit(X, X[:, 49] > 0.8)
    assert classes.score(new, new[:, 49] > 0.8) > 0.99


@pytest.mark.parametrize("max_features", [1, 7])
def test_every_tree_tells_all_distinct_rows_apart(max_features):
    """Each row differs from the others in one feature, which a node must come to draw."""
    X, y = np.eye(100), np.random.default_rng(0).integers(2, size=100)
    forest = RandomForestClassifier(n_estimators=5, bootstrap=False, max_features=max_features)
    np.testing.assert_array_equal(forest.fit(X, y).predict_proba(X)[:, 1], y)


def test_equal_rows_of_two_classes_stay_one_leaf():
    forest = RandomForestClassifier(n_estimators=3, bootstrap=False, max_features=1)
    forest.fit(XOR, np.arange(100) // 4 % 5 == 0)
    np.testing.assert_allclose(forest.predict_proba(XOR)[:, 1], 0.2)
    assert [len(tree.values) for tree in forest.forest_.trees] == [4] * 3


@pytest.mark.parametrize(
    "model",
    [
        CARTClassifier(cp=None),
        CARTClassifier(cp=None, criterion="entropy"),
        CARTRegressor(cp=None),
        RandomForestClassifier(n_estimators=3, bootstrap=False, max_features=1),
    ],
    ids=str,
)
def test_xor_is_learnt(model):
    np.testing.assert_array_equal(model.fit(XOR, PARITY).predict(XOR), PARITY)


@pytest.mark.parametrize("pruning", ["rpart", "exact"])
def test_any_cp_stops_at_a_split_of_no_gain(pruning):
    full = CARTClassifier(cp=None, pruning=pruning).fit(XOR, PARITY)
    assert full.get_n_leaves() == 4
    assert full.summary().splits.query("node == 1")["improve"].tolist() == [0]
    alone = CARTClassifier(cp=0, pruning=pruning).fit(XOR, PARITY)
    assert full.prune(0).get_n_leaves() == alone.get_n_leaves() == 1

    folds = model_selection.PredefinedSplit(np.arange(100) // 20)
    search = GridSearchCV(full, {"cp": [None, 0, 0.1]}, cv=folds).fit(XOR, PARITY)
    assert search.cv_results_["mean_test_score"].tolist() == [1, 0.5, 0.5]


def test_cuts_of_no_gain_halve_a_node_and_leave_a_pure_one_alone():
    X, y = np.arange(256.0).repeat(2)[:, None], np.arange(512) % 2
    tree = CARTRegressor(cp=None, min_samples_split=2, max_depth=None)
    assert (tree.fit(X, y).get_depth(), tree.get_n_leaves()) == (8, 256)
    assert tree.fit(X, np.full(512, 0.1)).get_n_leaves() == 1
