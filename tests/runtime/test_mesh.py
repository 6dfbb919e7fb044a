"""Four simulated devices give what one gives. The checks run in a process that has them."""

import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from sklearn.base import clone

import jaxcart as jc
from jaxcart.runtime import runner
from jaxcart.training.trees.prepared import prepare
from tests.runtime import support
from tests.runtime.support import assert_identical, assert_same_linear_model, assert_same_tree

X, y, labels, weight = support.make_table()


def on_both(model, mesh, *data):
    return [clone(model).set_params(device=device).fit(*data) for device in (mesh, "cpu")]


def check_each_device_holds_its_share_of_the_bins(mesh):
    with jax.enable_x64(True):
        data = jc.CARTRegressor()._read(X, y, weight)
        words, whole = (prepare(data, "auto", device).binned.words for device in (mesh, "cpu"))
    assert len(words.addressable_shards) == 4
    last = np.asarray(words.addressable_shards[-1].data)
    np.testing.assert_array_equal(last[:376], np.asarray(whole)[1125:1501])


def check_weighted_regression_tree_with_xval(mesh):
    assert_same_tree(*on_both(jc.CARTRegressor(cp=0.001, xval=5), mesh, X, y, weight))


def check_search_of_trees(mesh):
    found, expected = (
        jc.GridSearchCV(jc.CARTRegressor(device=device), {"cp": [0.001, 0.002]}).fit(
            X, y, sample_weight=weight
        )
        for device in (mesh, "cpu")
    )
    assert_identical(*(search.cv_results_["mean_test_score"] for search in (found, expected)))
    assert_same_tree(found.best_estimator_, expected.best_estimator_)
    assert found.best_estimator_.device == mesh


def check_fewer_rows_than_devices(mesh):
    model = jc.CARTRegressor(cp=0, min_samples_split=2, max_surrogates=0, max_competitors=0)
    rows = np.array([[1.0], [2.0], [3.0]])
    tree = model.set_params(device=mesh).fit(rows, [5, 7, 6])
    np.testing.assert_array_equal(tree.predict(rows), [5, 7, 6])


def check_forest(mesh):
    model = jc.RandomForestClassifier(n_estimators=20, oob_score=True)
    found, expected = on_both(model, mesh, X[["size"]], labels)
    assert_identical(found.forest_.trees, expected.forest_.trees)
    assert found.oob_score_ == expected.oob_score_


def devices_used_by(work):
    used, jit_for = set(), runner.jit_for

    def noting(*how):
        def call(*arguments, **named):
            found = jit_for(*how)(*arguments, **named)
            used.update(*(leaf.devices() for leaf in jax.tree.leaves(found)))
            return found

        return call

    with mock.patch.object(runner, "jit_for", noting):
        work()
    return used


def check_no_program_strays_to_the_default_device(mesh):
    """On a machine with a GPU, that is not where a small table is fitted."""
    last = mesh.devices.flat[-1]
    model = jc.CARTRegressor(max_surrogates=0, max_competitors=0, device=last)
    assert devices_used_by(lambda: model.fit(X[["size"]], y)) == {last}


def check_least_squares(mesh):
    assert_same_linear_model(*on_both(jc.LinearRegression(missing="impute"), mesh, X, y, weight))


def check_as_many_columns_as_padded_rows(mesh):
    wide = np.random.default_rng(0).normal(size=(200, 256))
    model = jc.LinearRegression(alpha=0.5, l1_ratio=0)
    assert_same_linear_model(*on_both(model, mesh, wide, wide[:, :3].sum(1)))


def check_search_of_logistic_regressions(mesh):
    grid = {"alpha": np.geomspace(1e-3, 0.1, 8)}
    found, expected = (
        jc.GridSearchCV(
            jc.LogisticRegression(missing="impute", device=device),
            grid,
            scoring="neg_log_loss",
            refit=False,
        ).fit(X, y > 1)
        for device in (mesh, "cpu")
    )
    scores = (search.cv_results_["mean_test_score"] for search in (found, expected))
    np.testing.assert_allclose(*scores, rtol=1e-7, equal_nan=False)


def check_threads_share_a_mesh(mesh):
    def fit(shift, device=mesh):
        return jc.CARTRegressor(cp=0.001, device=device).fit(X, np.roll(y, shift), weight)

    with ThreadPoolExecutor(4) as threads:
        for shift, tree in enumerate(threads.map(fit, range(4))):
            assert_same_tree(tree, fit(shift, "cpu"))


def check_inside_the_callers_own_mesh(mesh):
    with jax.set_mesh(mesh):
        found, expected = on_both(jc.CARTRegressor(cp=0.001), mesh, X, y, weight)
        assert_identical(found.predict(X), expected.predict(X))
        check_least_squares(mesh)


def check_copies_of_a_model(mesh):
    model = jc.CARTRegressor(cp=0.001, device=mesh).fit(X, y, weight)
    assert clone(model).device == model.prune(0.01).device == mesh
    with tempfile.TemporaryDirectory() as folder:
        jc.save(model, path := Path(folder, "tree"))
        for copy in (pickle.loads(pickle.dumps(model)), jc.load(path)):
            assert copy.device == "cpu"
            np.testing.assert_array_equal(copy.predict(X), model.predict(X))


@pytest.fixture(scope="module")
def failures():
    return support.launch(__name__, n_devices=4)[0]


@pytest.mark.parametrize("name", support.checks_in(globals()))
def test_on_four_devices(name, failures):
    assert failures[name] is None, failures[name]


if __name__ == "__main__":
    support.run_checks(globals(), jax.make_mesh((2, 2), ("a", "b")))
