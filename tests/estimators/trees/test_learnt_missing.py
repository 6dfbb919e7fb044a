"""Splits that learn a side for missing values."""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import tree
from sklearn.model_selection import KFold, cross_val_predict

from jaxcart import (
    CARTClassifier,
    CARTRegressor,
    RandomForestClassifier,
    core,
    cross_validate,
)


def with_gaps(seed, n_rows=300):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4)).astype(np.float32)
    is_missing = rng.random(X.shape) < [0.3, 0.1, 0.5, 0]
    y = X[:, 0] + X[:, 1] + 2 * is_missing[:, 2] - is_missing[:, 0] + rng.normal(size=n_rows)
    return np.where(is_missing, np.nan, X), y, rng.uniform(0.5, 2, n_rows)


@pytest.mark.parametrize("seed", range(5))
def test_a_tree_is_scikit_learns(seed):
    X, y, weight = with_gaps(seed)
    limits = {"max_depth": 4, "min_samples_leaf": 5, "min_samples_split": 10}
    ours = CARTRegressor(missing="learn", cp=None, **limits).fit(X, y, weight)
    theirs = tree.DecisionTreeRegressor(**limits).fit(X, y, weight)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-7)


@pytest.mark.filterwarnings("error")
def test_a_forest_reads_a_telling_gap():
    X, new = np.random.default_rng(0).normal(size=(2, 300, 6))
    y, truth = X[:, 0] > 0.8, new[:, 0] > 0.8
    X[y, 0], new[truth, 0] = np.nan, np.nan
    assert RandomForestClassifier(n_estimators=50).fit(X, y).score(new, truth) == 1


@pytest.mark.parametrize(
    ("values", "present"),
    [
        (pd.Series([-np.inf, 1, 2, np.inf]), "x is not missing"),
        (pd.Series([True, False] * 2, dtype="boolean"), "x is not missing"),
        (pd.Series(list("abab")), "x in {a, b}"),
        (pd.Series(pd.Categorical(list("abab"), ordered=True)), "x in {a, b}"),
    ],
    ids=["numbers", "booleans", "factor", "ordered"],
)
def test_a_split_divides_the_missing_from_all_values(values, present):
    X = values.reindex(np.arange(60) % 6).to_frame("x").reset_index(drop=True)
    model = CARTClassifier(missing="learn").fit(X, y := X["x"].isna().to_numpy())
    np.testing.assert_array_equal(model.predict(X), y)
    assert model.rules()[["rule", "rows"]].to_numpy().tolist() == [
        [present, 40],
        ["x is missing", 20],
    ]


def test_rules_say_where_the_missing_go():
    X = pd.DataFrame({"a": np.tile([1, 2, np.nan], 40), "b": np.arange(120) % 2})
    y = 4 * (X["a"] != 2) + X["b"]
    model = CARTRegressor(missing="learn").fit(X, y)
    assert model.rules()["rule"].tolist() == [
        "a >= 1.5 and b < 0.5",
        "a >= 1.5 and b >= 0.5",
        "(a < 1.5 or missing) and b < 0.5",
        "(a < 1.5 or missing) and b >= 0.5",
    ]
    assert "3) a < 1.5 or missing  80" in model.to_text()


def test_a_competitor_says_where_the_missing_would_go():
    X = pd.DataFrame({"a": [0] * 20 + [1] * 30, "b": [1] * 20 + [2] * 10 + [np.nan] * 20})
    splits = CARTClassifier(missing="learn").fit(X, X["a"] == 0).summary().splits
    assert splits["left"].tolist() == ["a >= 0.5", "b >= 1.5 or missing"]


def test_only_real_features_compete():
    """Small tables get spare columns, which repeat the gaps of the last feature."""
    X = np.c_[np.arange(60.0), np.where(np.arange(60) < 25, np.nan, 1)]
    splits = CARTClassifier(missing="learn").fit(X, X[:, 0] < 30).summary().splits
    assert splits["feature"].tolist() == ["x0", "x1"]


def test_a_gap_that_training_never_showed_follows_the_larger_side():
    X = np.c_[np.arange(90.0), np.where(np.arange(90) % 3, 0, np.nan)]
    for y in (X[:, 0] < 30, X[:, 0] >= 30):
        model = CARTClassifier(missing="learn").fit(X, y)
        assert model.predict([[np.nan, 0]]) == y[-1]


def test_folds_and_the_core_give_the_estimators_tree(x64):
    X, y, _ = with_gaps(0)
    X[:9] = np.nan
    model, folds = CARTRegressor(missing="learn"), KFold(3)
    found = cross_validate(model, X, y, cv=folds, return_predictions=True).predictions
    np.testing.assert_allclose(found["prediction"], cross_val_predict(model, X, y, cv=folds))
    grown = core.grow_tree(core.bin_features(X), y, missing="learn")
    assert model.fit(X, y).tree_.nodes.rows[0] == len(X)
    np.testing.assert_allclose(jax.device_get(core.predict(grown, X)), model.predict(X), 1e-6)
