"""The core's functions give the estimators' answers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcart as jc
from jaxcart import core
from tests.functional.tables import BOOTSTRAPS, CLASSES, N_ROWS, NUMBERS, TABLE, WEIGHT, X

pytestmark = pytest.mark.usefixtures("x64")


def assert_same(tree, model):
    assert tree.is_valid and not tree.reached_capacity
    assert tree.n_leaves == model.get_n_leaves() > 2
    assert_allclose(core.predict(tree, X), model.predict(TABLE), rtol=1e-12)
    assert_allclose(tree.feature_importances, model.feature_importances_, rtol=1e-9)
    if tree.is_classifier:
        assert_allclose(core.predict_proba(tree, X), model.predict_proba(TABLE), rtol=1e-12)


@pytest.mark.parametrize(
    "options", [{}, {"cp": None}, {"cp": 0.0, "min_samples_split": 23}, {"min_samples_leaf": 8}]
)
def test_a_classification_tree(bins, options):
    tree = core.grow_tree(bins, CLASSES, n_classes=3, **options)
    assert_same(tree, jc.CARTClassifier(**options).fit(TABLE, CLASSES))


def test_class_weights_priors_losses_and_exact_pruning(bins):
    options = {
        "class_weight": "balanced",
        "priors": [0.3, 0.3, 0.4],
        "loss_matrix": [[0, 1, 2], [1, 0, 1], [3, 1, 0]],
        "pruning": "exact",
    }
    tree = core.grow_tree(bins, CLASSES, n_classes=3, **options)
    assert_same(tree, jc.CARTClassifier(**options).fit(TABLE, CLASSES))
    for bad in ({"priors": [0.5, 0.5, 0.5]}, {"loss_matrix": np.ones((3, 3))}):
        with pytest.raises(ValueError, match=f"{next(iter(bad))} must be"):
            core.grow_tree(bins, CLASSES, n_classes=3, **options | bad)

    @jax.jit
    def is_valid(given):
        return core.grow_tree(bins, CLASSES, n_classes=3, **options | given).is_valid

    good = {name: np.array(options[name], float) for name in ("priors", "loss_matrix")}
    assert is_valid(good)
    assert not is_valid(good | {"priors": np.full(3, 0.5)})
    assert not is_valid(good | {"loss_matrix": np.ones((3, 3))})


@pytest.mark.parametrize("outlier", [1000.0, 1e15])
def test_a_weighted_regression_tree_also_beside_an_outlier(bins, outlier):
    y = np.where(np.arange(N_ROWS) == np.argmax(WEIGHT), outlier, NUMBERS)
    y[WEIGHT == 0] = -1e300
    tree = core.grow_tree(bins, y, sample_weight=WEIGHT, cp=None)
    assert_same(tree, jc.CARTRegressor(cp=None).fit(TABLE, y, WEIGHT))


def test_counts_are_repeated_rows(bins):
    rows = np.repeat(np.arange(N_ROWS), BOOTSTRAPS[0])
    tree = core.grow_tree(bins, CLASSES, n_classes=3, counts=BOOTSTRAPS[0].astype(np.int32))
    assert_same(tree, jc.CARTClassifier().fit(TABLE.iloc[rows], CLASSES[rows]))


@pytest.mark.parametrize("cp", [0.0, 0.02])
def test_pruning_equals_a_fit_at_that_cp(bins, cp):
    tree = core.prune(core.grow_tree(bins, CLASSES, n_classes=3, cp=None), cp)
    assert_same(tree, jc.CARTClassifier(cp=cp).fit(TABLE, CLASSES))


def test_an_unknown_level_is_a_missing_value(bins):
    tree = core.grow_tree(bins, CLASSES, n_classes=3)
    unknown, missing = X.copy(), X.copy()
    unknown[:, 2], missing[:, 2] = np.resize([-1, 5, 17, 1.5], N_ROWS), np.nan
    assert_array_equal(core.apply(tree, unknown), core.apply(tree, missing))
    assert (core.apply(tree, X) != core.apply(tree, missing)).any()


@pytest.mark.parametrize(
    ("model", "y", "weight", "options"),
    [
        (jc.CARTClassifier(), CLASSES, None, {"n_classes": 3}),
        (jc.CARTRegressor(), NUMBERS, WEIGHT, {}),
    ],
    ids=["classes", "numbers"],
)
def test_cross_validation_equals_the_search(bins, model, y, weight, options):
    cps = np.array([0.0, 0.01, 0.05, 1.0])
    found = core.cross_validate(
        bins, y, cv=4, cp=cps, sample_weight=weight, random_state=3, **options
    )
    search = jc.GridSearchCV(model, {"cp": cps}, cv=4, random_state=3)
    search.fit(TABLE, y, sample_weight=weight)
    assert found.is_valid and not found.reached_capacity
    assert_array_equal(found.folds, search.folds_.assignment)
    expected = [search.cv_results_[f"split{fold}_test_score"] for fold in range(4)]
    assert_allclose(found.scores.T, expected, rtol=1e-9, atol=1e-12)
