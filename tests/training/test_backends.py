"""No choice of backend, batch sizes or device changes a model."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import ShuffleSplit

from benchmarks.rehearsal import as_a_gpu, count_downloads, note_steps
from jaxcart import (
    CARTClassifier,
    CARTRegressor,
    GridSearchCV,
    LinearRegression,
    LogisticRegression,
    RandomForestClassifier,
    RandomForestRegressor,
    cross_validate,
)
from jaxcart.core.trees.growing import driver
from jaxcart.estimators.linear.held_out import HeldOut
from jaxcart.runtime import transfers
from jaxcart.training import folds
from jaxcart.training.trees import batches, bins, fitting, locality, raw_rows, row_order

needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def messy_table(n_rows, task):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)), columns=["a", "b", "c"])
    X["c"] += X["a"]
    X["g"] = pd.Categorical(rng.integers(20, size=n_rows))
    y = X["a"] * X["b"] + X["g"].cat.codes % 3 + rng.normal(size=n_rows)
    X = X.mask(rng.random(X.shape) < [0.1, 0, 0.1, 0.05])
    return X, y if task == "regressor" else np.digitize(y, [0, 2]), rng.uniform(0.5, 2, n_rows)


def assert_same(first, second):
    def compare(a, b):
        if a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9)
        else:
            np.testing.assert_array_equal(a, b)

    if hasattr(first, "forest_"):
        jax.tree.map(compare, first.forest_.trees, second.forest_.trees)
        return
    assert first.to_text() == second.to_text()
    pd.testing.assert_frame_equal(first.summary().splits, second.summary().splits)
    pd.testing.assert_frame_equal(first.cp_table_, second.cp_table_)


def fit(model, n_rows, device):
    table = messy_table(n_rows, model.__sklearn_tags__().estimator_type)
    return clone(model).set_params(device=device).fit(*table)


@pytest.fixture(autouse=True)
def the_cpus_own_backend(monkeypatch):
    monkeypatch.delenv("JAXCART_BACKEND", raising=False)


@pytest.mark.parametrize(
    "model",
    [CARTRegressor(cp=1e-4, xval=4), RandomForestClassifier(n_estimators=5)],
    ids=["tree", "forest"],
)
def test_odd_steps_a_small_pool_and_uncleared_memory_give_the_same_model(model, monkeypatch):
    expected, usual = fit(model, 1500, "cpu"), driver.make_schedules

    def odd_schedules(backend, layout, encoding, controls, *others):
        (own,) = usual(backend, layout, encoding, controls, *others)
        own = replace(own, n_kept=0 if controls.draws else 5, keep_from=30, node_bytes=(1, 1))
        narrow = replace(own, block=5, chunk=3, small_chunk=min(own.small_chunk, 2), tile=7)
        return [narrow, replace(narrow, block=21, chunk=9, tile=30, least_load=6000)]

    monkeypatch.setattr(driver, "make_schedules", odd_schedules)
    monkeypatch.setattr(jax.lax, "empty", lambda shape, dtype: jnp.full(shape, 2**31 - 7, dtype))
    monkeypatch.setattr(batches, "_batch_size", lambda *_: 3)
    monkeypatch.setattr(batches, "_first_pool", lambda plan, _: 700 if plan.controls.draws else 100)
    monkeypatch.setattr(fitting, "_USUAL_SPLITS", 16)
    with as_a_gpu(), note_steps() as steps:
        found = fit(model, 1500, "cpu")
    assert {step.width for step in steps} == {"narrow", "wide"}
    assert_same(found, expected)


def awkward_table(n_rows, n_numbers, n_levels, n_classes, missing):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.normal(size=(n_rows, n_numbers)).round(3)).add_prefix("x")
    X["x1"] = (X["x0"] + X["x1"]).round()
    signal = X["x0"] * X.iloc[:, -1] + rng.normal(size=n_rows)
    for count in n_levels:
        codes = (count * rng.random(n_rows) ** 2).astype(int)
        X[f"g{count}"], signal = pd.Categorical(codes), signal + codes % 3
    cuts = np.quantile(signal, np.arange(1, n_classes) / n_classes) if n_classes else None
    y = np.digitize(signal, cuts) if n_classes else signal
    return X.mask(rng.random(X.shape) < missing), y


@pytest.mark.parametrize(
    ("model", "table", "backends"),
    [
        (CARTClassifier(cp=None, max_depth=9), (9000, 37, [300], 2, 0), ["cpu_blocks", "gpu"]),
        (CARTClassifier(cp=None, criterion="entropy"), (600, 2, [5, 19], 11, 0.1), ["hopper"]),
        (CARTRegressor(cp=None, max_bins=None, use_surrogate=1), (5000, 3, [40], 0, 0.1), ["gpu"]),
        (
            RandomForestClassifier(n_estimators=2, max_features=11),
            (1500, 12, [3, 12, 50], 3, 0.05),
            ["cpu_blocks", "hopper"],
        ),
        (CARTClassifier(cp=None, missing="learn"), (900, 3, [7], 2, 0.1), ["hopper"]),
        (RandomForestRegressor(n_estimators=2), (3000, 2, [900], 0, 0.05), ["gpu"]),
    ],
    ids=["wide", "classes", "exact", "forest", "learnt", "levels"],
)
@pytest.mark.filterwarnings("ignore:With use_surrogate")
def test_nodes_one_at_a_time_give_the_model_that_blocks_do(model, table, backends, monkeypatch):
    X, y = awkward_table(*table)
    monkeypatch.setattr(bins, "_MOST_COPIED_BYTES", 0)  # Other tests read the copy by column.
    monkeypatch.setattr(bins, "_LEAST_COPIED_BYTES", 0)  # And on a GPU, they do not.
    serial = clone(model).set_params(device="cpu").fit(X, y)
    predicted = serial.predict(X)
    for backend in backends:
        with as_a_gpu(backend):
            in_blocks = clone(serial).fit(X, y)
            np.testing.assert_allclose(predicted, in_blocks.predict(X), rtol=1e-12)
        assert_same(serial, in_blocks)


def assert_same_scores(found, expected):
    for name in (name for name in expected.cv_results_ if name.startswith("split")):
        np.testing.assert_allclose(found.cv_results_[name], expected.cv_results_[name], 0, 1e-12)
    assert found.best_index_ == expected.best_index_
    assert_same(found.best_estimator_, expected.best_estimator_)


@pytest.mark.parametrize(
    ("model", "scoring"),
    [(CARTClassifier(), ["accuracy", "auc", "log_loss"]), (CARTRegressor(), ["r2", "mae"])],
    ids=["classes", "numbers"],
)
def test_a_search_on_device_arrays_waits_four_times_and_gives_the_cpus_scores(model, scoring):
    X, y = awkward_table(70_000, 3, [], 2 * is_classifier(model), 0.01)  # Past the bins' sample.
    X, y = X.to_numpy(np.float32), np.asarray(y, np.float32)
    grid = {"cp": [1e-4, 1e-3, 1e-2], "max_depth": [2, 5]}
    options = {"cv": 2, "scoring": scoring, "refit": scoring[0], "return_train_score": True}
    search = GridSearchCV(model.set_params(device="cpu"), grid, **options)
    expected, on_device = clone(search).fit(X, y), jax.device_put((X, y), jax.devices("cpu")[0])
    with as_a_gpu():
        with count_downloads() as downloads:
            search.fit(*on_device)
        np.testing.assert_allclose(search.predict(on_device[0]), expected.predict(X), rtol=1e-6)
    assert downloads.waits == 4
    assert downloads.n_bytes < X.nbytes * 2  # A tree's room, but no array of all rows for each cp.
    assert_same_scores(search, expected)


def test_each_kind_of_read_counts_as_a_wait():
    reads = [np.asarray, float, bool, np.sqrt, jax.device_get, jax.block_until_ready]
    with count_downloads() as downloads:
        for read in reads:
            read(array := jnp.ones(()) + 1)
            read(array)
    assert downloads.waits == len(reads)


@pytest.mark.parametrize("memory", [10**10, 10**5], ids=["uploaded", "streamed"])
def test_a_host_table_reaches_an_accelerator_in_chunks(memory, monkeypatch):
    X, y, weight = messy_table(3000, "classifier")
    model = CARTClassifier(device="cpu", downsample=1.2, max_surrogates=1)
    search = GridSearchCV(model, {"cp": [1e-3, 1e-2]}, cv=ShuffleSplit(2, random_state=0))
    expected = clone(search).fit(X, y, sample_weight=weight)
    predictions = cross_validate(model, X, y, cv=3, return_predictions=True)["predictions"]
    monkeypatch.setattr(raw_rows, "memory_of", lambda device: memory)
    monkeypatch.setattr(raw_rows, "_CHUNK_VALUES", (2**12,) * 3)
    monkeypatch.setattr(transfers, "_COPIED_BYTES", 2**10)
    monkeypatch.setattr(folds, "_HOST_ROWS", 0)
    with as_a_gpu():
        assert_same_scores(search.fit(X, y, sample_weight=weight), expected)
        found = cross_validate(model, X, y, cv=3, return_predictions=True)["predictions"]
    pd.testing.assert_frame_equal(found, predictions)


def test_a_forests_search_and_out_of_bag_results_are_the_cpus():
    X, y = awkward_table(800, 5, [], 2, 0)
    forest = RandomForestClassifier(device="cpu", oob_score=True, max_depth=4)
    search = GridSearchCV(forest, {"n_estimators": [19, 20]}, cv=2, scoring="brier")
    expected = clone(search).fit(X, y)
    importances = expected.best_estimator_.oob_importances()
    with as_a_gpu():
        assert_same_scores(search.fit(X, y), expected)
        pd.testing.assert_series_equal(search.best_estimator_.oob_importances(), importances)
    assert search.best_estimator_.oob_score_ == expected.best_estimator_.oob_score_


@pytest.mark.parametrize("model", [LogisticRegression(), LinearRegression()], ids=type)
def test_linear_models_on_device_arrays_agree_with_the_cpus(model):
    X, y = awkward_table(40_000, 28, [], 2 * is_classifier(model), 0)
    X, y = X.to_numpy(np.float32), np.asarray(y, np.float32)
    search = GridSearchCV(model.set_params(device="cpu"), {"alpha": [0, 0.01]}, cv=2)
    expected, on_device = clone(search).fit(X, y), jax.device_put((X, y), jax.devices("cpu")[0])
    with as_a_gpu():
        found = search.fit(*on_device).predict(on_device[0])
    np.testing.assert_allclose(found, expected.predict(X), atol=1e-5)
    np.testing.assert_allclose(
        search.best_estimator_.coef_, expected.best_estimator_.coef_, atol=1e-8
    )
    np.testing.assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search, expected)))


def test_an_accelerator_scores_a_linear_search_of_a_host_table(monkeypatch):
    X, y, weight = messy_table(12_001, "classifier")
    model = LogisticRegression(device="cpu", missing="impute")
    options = {"cv": 2, "scoring": ["log_loss", "auc"], "refit": False, "return_train_score": True}
    search = GridSearchCV(model, {"alpha": [0.001, 0.1]}, **options)
    expected = clone(search).fit(X, y, sample_weight=weight).cv_results_
    monkeypatch.setattr(HeldOut, "_predictor", None)
    with as_a_gpu():
        found = search.fit(X, y, sample_weight=weight).cv_results_
    for name in (name for name in expected if name.startswith("split")):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "cv"),
    [
        (CARTRegressor(cp=1e-3, xval=4), 3),
        (CARTClassifier(cp=1e-3, downsample=1), ShuffleSplit(3, random_state=0)),
    ],
    ids=["folds", "lists"],
)
def test_rows_sorted_by_a_pilot_tree_give_the_same_search(model, cv, monkeypatch):
    X, y, weight = messy_table(3000, model.__sklearn_tags__().estimator_type)
    weight[::7] = 0
    search = GridSearchCV(model.set_params(device="cpu"), {"cp": [1e-3, 1e-2]}, cv=cv)
    monkeypatch.setattr(bins, "_MOST_COPIED_BYTES", 0)
    expected = clone(search).fit(X, y, sample_weight=weight)

    orders, by = [], row_order.RowOrder.by
    monkeypatch.setattr(row_order.RowOrder, "by", lambda keys: orders.append(by(keys)) or orders[0])
    monkeypatch.setattr(row_order, "_BLOCK", 256)
    monkeypatch.setattr(locality, "_LEAST_ROWS", 0)
    monkeypatch.setattr(locality, "_PILOT_ROWS", 500)
    search.fit(X, y, sample_weight=weight)

    (order,) = orders
    assert (order.places(np.arange(3000)) != np.arange(3000)).mean() > 0.9
    pd.testing.assert_frame_equal(search.results_, expected.results_, check_exact=True)
    assert_same(search.best_estimator_, expected.best_estimator_)


@needs_gpu
@pytest.mark.parametrize(
    "model",
    [
        CARTClassifier(cp=1e-4, xval=4, criterion="entropy"),
        CARTRegressor(cp=1e-4, xval=4),
        RandomForestClassifier(n_estimators=5),
        RandomForestRegressor(n_estimators=5),
    ],
    ids=type,
)
def test_a_gpu_grows_the_cpus_trees(model):
    on_gpu, on_cpu = (fit(model, 100_000, device) for device in ("gpu", "cpu"))
    assert_same(on_gpu, on_cpu)
    X = messy_table(5000, "regressor")[0]
    np.testing.assert_allclose(on_gpu.predict(X), on_cpu.predict(X), rtol=1e-12, atol=1e-12)


@needs_gpu
@pytest.mark.parametrize(
    "model", [CARTClassifier(max_depth=8), CARTRegressor(max_depth=8)], ids=type
)
def test_a_search_on_gpu_arrays_gives_the_cpus_scores(model):
    X, y, _ = messy_table(100_000, model.__sklearn_tags__().estimator_type)
    X, y = X.astype(float).fillna(0).to_numpy(np.float32), np.asarray(y, np.float32).round(2)
    grid = {"cp": np.geomspace(1e-5, 0.1, 9)}
    on_cpu = GridSearchCV(clone(model).set_params(device="cpu"), grid).fit(X, y)
    on_gpu = GridSearchCV(model, grid).fit(*jax.device_put((X, y)))
    pd.testing.assert_frame_equal(on_gpu.results_, on_cpu.results_, rtol=1e-12)
    prediction = on_gpu.predict(jax.device_put(X))
    assert prediction.device.platform == "gpu"
    np.testing.assert_allclose(prediction, on_cpu.predict(X), rtol=1e-6)
