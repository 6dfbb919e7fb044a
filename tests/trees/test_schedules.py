"""No choice of batch sizes, kernel or device changes a model."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from jaxcart import (
    CARTClassifier,
    CARTRegressor,
    GridSearchCV,
    RandomForestClassifier,
    RandomForestRegressor,
)
from jaxcart.estimators.runner import Runner
from jaxcart.estimators.trees import batches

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


@pytest.mark.parametrize(
    "model",
    [CARTRegressor(cp=1e-4, xval=4), RandomForestClassifier(n_estimators=5)],
    ids=["tree", "forest"],
)
def test_odd_batches_a_small_pool_and_the_gpus_kernel_give_the_same_model(model, monkeypatch):
    expected, usual = fit(model, 1500, "cpu"), batches.make_schedule

    def odd_schedule(kernel, *arguments, **options):
        schedule = usual("scatter", *arguments, **options)
        kept = 0 if options["draws"] else 5
        return replace(
            schedule,
            block=5,
            tile=7,
            kept_tables=kept,
            rows_worth_keeping=30,
            max_splits=700 if options["draws"] else 100,
        )

    monkeypatch.setattr(batches, "make_schedule", odd_schedule)
    monkeypatch.setattr(Runner, "is_native", False)
    monkeypatch.setattr(batches, "_batch_size", lambda *_: 3)
    assert_same(fit(model, 1500, "cpu"), expected)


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
