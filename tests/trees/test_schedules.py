"""No choice of batch sizes, kernel or device changes a model."""

import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import ShuffleSplit

from jaxcart import (
    CARTClassifier,
    CARTRegressor,
    GridSearchCV,
    RandomForestClassifier,
    RandomForestRegressor,
)
from jaxcart.core import native
from jaxcart.estimators.runner import Runner
from jaxcart.estimators.trees import batches, bins, locality, row_order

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
    ("model", "table"),
    [
        (CARTClassifier(cp=None, max_depth=9), (9000, 37, [300], 2, 0)),
        (CARTClassifier(cp=None, criterion="entropy"), (600, 2, [5, 19], 11, 0.1)),
        (CARTRegressor(cp=None, max_bins=None, use_surrogate=1), (5000, 3, [40], 0, 0.1)),
        (RandomForestClassifier(n_estimators=2, max_features=11), (1500, 12, [3, 12], 3, 0.05)),
    ],
    ids=["wide", "classes", "exact", "forest"],
)
@pytest.mark.filterwarnings("ignore:With use_surrogate")
def test_nodes_one_at_a_time_give_the_model_that_blocks_do(model, table, monkeypatch):
    X, y = awkward_table(*table)
    monkeypatch.setattr(bins, "_MOST_COPIED_BYTES", 0)  # Other tests read the copy by column.
    serial = clone(model).set_params(device="cpu").fit(X, y)
    predicted = serial.predict(X)
    monkeypatch.setattr(Runner, "is_native", False)
    in_blocks = clone(serial).fit(X, y)
    assert_same(serial, in_blocks)
    np.testing.assert_allclose(predicted, in_blocks.predict(X), rtol=1e-12)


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


def test_the_cpus_kernel_copies_no_list_or_pool_at_each_step(monkeypatch):
    """A copy changes no result, but makes a fit's time quadratic."""
    texts, natively = [], Runner.natively

    def watch(run, function, *arguments, **static):
        if function.__name__ == "grow":
            kernel = partial(native.as_one_kernel(function), **static)
            program = jax.jit(kernel, compiler_options=native.OPTIONS)
            texts.append(program.lower(*arguments).compile().as_text())
        return natively(run, function, *arguments, **static)

    monkeypatch.setattr(Runner, "natively", watch)
    fit(CARTRegressor(max_bins=16), 9000, "cpu")
    bodies = set(re.findall(r"body=(%[\w.-]+)", texts[0]))
    loops = [part for part in texts[0].split("\n\n") if part.strip().split(" ")[0] in bodies]
    copied = re.findall(r"\[(\d+)[\d,]*\]\S* copy\(", "".join(loops))
    assert len(loops) > 20
    assert max(map(int, copied), default=0) < 4096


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
