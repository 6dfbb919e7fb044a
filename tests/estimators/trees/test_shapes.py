"""Trees fit tables of any shape within the limits, in memory that follows the job."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

from jaxcart import CARTClassifier, CARTRegressor, RandomForestRegressor, load, save
from jaxcart.core.trees.criteria.classification import make_classification
from jaxcart.core.trees.criteria.sums import Stats


@pytest.mark.parametrize("n_features", [1, 10, 100, 2500, 10**4, 10**5])
def test_any_number_of_features(n_features):
    X = np.random.default_rng(0).integers(4, size=(60, n_features), dtype=np.int8)
    model = CARTClassifier().fit(X, X[:, -1] > 1)
    assert model.tree_.splits.primary.feature.tolist() == [n_features - 1]
    assert model.score(X, X[:, -1] > 1) == 1


@pytest.mark.parametrize("n_classes", [10, 100, 1251, 10**4])
def test_any_number_of_classes(n_classes):
    y = np.r_[np.arange(n_classes), np.zeros(200, int), np.ones(200, int)]
    model = CARTClassifier().fit((y == 0)[:, None] * 1.0, y)
    assert model.predict([[1.0], [0.0]]).tolist() == [0, 1]
    assert model.predict_proba([[0.0]])[0, -1] == 1 / (n_classes + 199)


@pytest.mark.parametrize("n_levels", [10, 100, 1000, 10**4, 10**5, 10**6])
def test_any_number_of_levels(n_levels):
    codes = np.arange(max(n_levels, 60)) % n_levels
    X, y = pd.DataFrame({"g": pd.Categorical(codes)}), (codes % 3 == 1) * 1.0
    model = CARTRegressor().fit(X, y)
    assert model.get_n_leaves() == 2
    np.testing.assert_array_equal(model.predict(X), y)


def test_a_nodes_work_is_linear_in_the_classes(x64):
    def describe(weight):
        stats = Stats(weight.sum(0).astype(int), weight)
        own = make_classification(len(weight), "gini", prunes_impurity=False).for_trees(stats)
        return own.label(stats), own.risk(stats), own.value(stats), own.gain(stats, stats, 0)

    few, many = (
        jax.jit(describe).lower(np.ones((n_classes, 1))).cost_analysis()["flops"]
        for n_classes in (100, 1000)
    )
    assert many < 11 * few


def test_without_a_matrix_of_losses_many_classes_get_the_same_tree():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 2))
    y = np.digitize(X.sum(1) + rng.normal(size=600) / 9, np.linspace(-2, 2, 19))
    options = {"cp": 0.001, "xval": 3, "class_weight": "balanced"}
    plain, given = (
        CARTClassifier(loss_matrix=m, **options).fit(X, y) for m in (None, 1 - np.eye(20))
    )
    assert plain.get_n_leaves() > 20
    assert plain.to_text() == given.to_text()
    np.testing.assert_allclose(plain.cp_table_, given.cp_table_)


def test_a_forests_memory_follows_the_levels_in_each_node(tmp_path):
    rng = np.random.default_rng(0)
    codes = rng.integers(5000, size=5000)
    X = pd.DataFrame({"g": pd.Categorical(codes)})
    y = np.sin(codes)
    options = {"n_estimators": 2, "bootstrap": False, "min_samples_split": 2}
    model = RandomForestRegressor(**options).fit(X, y)
    n_nodes = sum(len(tree.leaf) for tree in model.forest_.trees)
    assert n_nodes == 2 * (2 * len(set(codes)) - 1)
    assert len(pickle.dumps(model.forest_)) < 80 * n_nodes  # A mask would take 1,024 bytes.
    save(model, tmp_path / "forest")
    np.testing.assert_allclose(load(tmp_path / "forest").predict(X), y, atol=1e-12)
