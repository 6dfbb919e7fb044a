"""scikit-learn's trees, pruning path and estimator checks."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxcart import CARTClassifier, CARTRegressor, RandomForestClassifier, RandomForestRegressor


@pytest.mark.parametrize("criterion", ["gini", "entropy", "squared_error"])
def test_tree_and_pruning_path_are_scikit_learns(criterion):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 4)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=len(X))
    weight = rng.uniform(0.5, 2, len(X))  # Unequal weights leave no ties.
    is_regression = criterion == "squared_error"
    y = y if is_regression else np.digitize(y, [-0.7, 0.7])
    options = {
        "criterion": criterion,
        "min_samples_split": 40,
        "min_samples_leaf": 12,
        "max_depth": 7,
    }
    theirs = (DecisionTreeRegressor if is_regression else DecisionTreeClassifier)(**options)
    ours = (CARTRegressor if is_regression else CARTClassifier)(
        cp=None, max_bins=None, pruning="impurity", **options
    )
    for model in (ours, theirs):
        model.fit(X, y, weight)

    method, new = "predict" if is_regression else "predict_proba", rng.normal(size=(1000, 4))
    new = new.astype(np.float32)
    assert (ours.get_n_leaves(), ours.get_depth()) == (theirs.get_n_leaves(), theirs.get_depth())
    np.testing.assert_allclose(getattr(ours, method)(new), getattr(theirs, method)(new), atol=1e-10)

    path, table = theirs.cost_complexity_pruning_path(X, y, weight), ours.cp_table_[::-1]
    root = path.impurities[-1]
    np.testing.assert_allclose(table["cp"] * root, path.ccp_alphas, rtol=1e-7)
    np.testing.assert_allclose(table["rel_error"] * root, path.impurities, rtol=1e-7)


@parametrize_with_checks(
    [
        CARTClassifier(),
        CARTRegressor(),
        RandomForestClassifier(n_estimators=10),
        RandomForestRegressor(n_estimators=10),
    ],
)
def test_estimator_checks(estimator, check):
    if check.func.__name__ == "check_sample_weight_equivalence_on_dense_data":
        pytest.xfail("size limits and bootstraps count rows, so a weight is not a repeated row")
    if check.func.__name__ == "check_class_weight_classifiers" and hasattr(estimator, "bootstrap"):
        estimator = RandomForestClassifier()  # Ten pure leaves may all lack the heavy class.
    check(estimator)
