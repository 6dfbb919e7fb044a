"""The checks that a caller has turned on for their own code do not break ours."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxcart as jc

STRICT = {
    "jax_debug_nans": True,
    "jax_debug_infs": True,
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_transfer_guard": "disallow",
}


@pytest.fixture
def be_strict():
    """For all threads, as ``jax.config.update`` is."""
    before = {name: jax.config.values[name] for name in STRICT}
    yield lambda: [jax.config.update(*setting) for setting in STRICT.items()]
    for setting in before.items():
        jax.config.update(*setting)


def searched(model, grid):
    def job(X, y):
        search = jc.GridSearchCV(model, grid, cv=3, scoring=["auc", "accuracy"]).fit(X, y)
        best = search.best_estimator_
        extras = [best.oob_importances()] if hasattr(best, "bags_") else []
        extras += [best.prune(0.2).apply(X)] if hasattr(best, "tree_") else []
        extras += [best.path(X, y, alphas=3).coef] if hasattr(best, "coef_") else []
        report = jc.evaluate(y, proba=best.predict_proba(X))
        return [search.best_score_, best.predict(X), best.score(X, y), report.metrics, *extras]

    return job


def in_the_core(X, y):
    with jax.enable_x64(True):
        tree = jc.core.grow_tree(jc.core.bin_features(X), y, n_classes=2)
        return [jc.core.predict(jc.core.prune(tree, 0.05), X), tree.feature_importances]


JOBS = {
    "tree": searched(jc.CARTClassifier(xval=3, categorical_features=[2]), {"cp": [0.01, 0.3]}),
    "forest": searched(jc.RandomForestClassifier(oob_score=True), {"n_estimators": [25, 30]}),
    "linear": searched(jc.LogisticRegression(missing="impute"), {"alpha": [0, 0.1]}),
    "core": in_the_core,
}


@pytest.mark.parametrize("place", [np.asarray, jnp.asarray], ids=["numpy", "jax"])
@pytest.mark.parametrize("name", JOBS)
def test_a_fit_works_under_the_callers_checks(name, place, be_strict):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(120, 2)), rng.integers(3, size=120)].astype(np.float32)
    y = (X[:, 0] + rng.normal(size=120) > 0).astype(np.int32)
    X[::9, 1] = np.nan
    X, y = place(X), place(y)
    be_strict()
    found = JOBS[name](X, y)
    assert {name: jax.config.values[name] for name in STRICT} == STRICT
    with jc.core.arrays.without_callers_checks():
        for ours, expected in zip(found, JOBS[name](X, y), strict=True):
            assert_array_equal(ours, expected)
