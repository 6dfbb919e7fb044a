import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxcart.datasets import load_titanic
from jaxcart.estimators.base import check_choice, check_number
from jaxcart.runtime.devices import resolve_device
from tests.estimators.toy import Centroids, Ridge

X = np.arange(12.0).reshape(6, 2)
Y = np.array([3, 3, 3, 8, 8, 8])


@parametrize_with_checks([Centroids(), Ridge()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_a_failed_fit_changes_nothing_and_a_refit_drops_stale_attributes():
    model = Ridge().fit(pd.DataFrame(X, columns=["a", "b"]), Y)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="row 2"):
        model.fit(X, [1, 2, np.nan, 4, 5, 6])
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


def test_predict_needs_a_fit():
    with pytest.raises(NotFittedError, match="Centroids"):
        Centroids().predict(X)


def test_a_formula_model_scores_one_table_and_works_in_scikit_learn():
    table = load_titanic("train")
    features, y = table.drop(columns="survived"), table["survived"]
    model = Centroids(formula="survived ~ .")
    assert model.fit(table).score(table) == Centroids().fit(features, y).score(features, y)
    expected = cross_val_score(Centroids(), features, y, cv=3)
    np.testing.assert_array_equal(cross_val_score(model, table, y, cv=3), expected)
    np.testing.assert_array_equal(cross_val_score(model, features, y, cv=3), expected)


def test_score_ignores_rows_of_weight_zero():
    model = Centroids().fit(X, Y)
    assert model.score(X, [None, 3, 8, 8, 8, 8], sample_weight=[0, 3, 1, 0, 0, 0]) == 0.75


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(("offset", "dtype"), [(0, np.int32), (2**40, np.int64)])
def test_jax_input_gives_jax_labels_in_either_mode(x64, offset, dtype):
    with jax.enable_x64(x64):
        predicted = Centroids().fit(X, Y + offset).predict(jnp.asarray(X))
    assert isinstance(predicted, jax.Array)
    assert predicted.dtype == dtype
    np.testing.assert_array_equal(np.asarray(predicted), Y + offset)


def test_jax_input_keeps_text_labels_on_the_host():
    rows = jnp.asarray(X)
    assert list(Centroids().fit(rows, list("aaabbb")).predict(rows)) == list("aaabbb")


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_numbers_for_jax_input_have_its_precision_in_either_mode(x64, dtype):
    model = Ridge().fit(X, Y)
    with jax.enable_x64(True):
        rows = jnp.asarray(X, dtype)
    with jax.enable_x64(x64):
        predicted = model.predict(rows)
    assert isinstance(predicted, jax.Array)
    np.testing.assert_array_equal(
        np.asarray(predicted), model.predict(X).astype(dtype), strict=True
    )


@pytest.mark.parametrize(
    "options",
    [
        {"device": "cuda:0"},
        {"formula": 3},
        {"downsample": 0.5},
        {"downsample": True},
        {"random_state": -1},
        {"class_weight": "balance"},
        {"class_weight": {3: -1.0}},
        {"class_weight": [1, 2, 3]},
        {"categorical_features": [2]},
        {"categorical_features": ["a"]},
        {"categorical_features": [True]},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Centroids(**options).fit(X, Y)


def test_option_errors_say_what_is_allowed():
    check_choice("mode", np.int64(1), [0, 1])
    with pytest.raises(ValueError, match="mode must be one of 0, 1, but got True"):
        check_choice("mode", True, [0, 1])
    for value in 0, 31, 2.5, np.nan, "3":
        with pytest.raises(ValueError, match="None or an integer of at least 1 and at most 30"):
            check_number("depth", value, 1, 30, integer=True, also=[None])


def test_a_device_object_survives_clone_and_pickle():
    device = jax.devices("cpu")[0]
    model = Centroids(device=device).fit(X, Y)
    assert clone(model).device is device
    restored = pickle.loads(pickle.dumps(model))
    assert restored.device == "cpu"
    assert model.device is device
    np.testing.assert_array_equal(restored.predict(X), Y)


def test_device_choice():
    cpu = jax.devices("cpu")[0]
    assert resolve_device(None, X) == resolve_device("cpu", X) == resolve_device(cpu, X) == cpu
    assert resolve_device(None, np.empty((10**6, 1))) == jax.devices()[0]
    assert resolve_device(None, jnp.asarray(X)) == jax.devices()[0]
    assert resolve_device(jax.sharding.Mesh([cpu], "rows"), X) == cpu


def test_an_absent_platform_is_an_error_to_fit_but_not_to_predict():
    absent = "gpu" if jax.default_backend() == "tpu" else "tpu"
    with pytest.raises(RuntimeError, match=f"finds no {absent.upper()}"):
        resolve_device(absent, X)
    assert Centroids(device=absent)._prediction_device(X).platform == "cpu"


FORK = """
import multiprocessing, signal
import jax.numpy as jnp
from tests.estimators.toy import Centroids

def fit():
    signal.alarm(60)
    try:
        print(Centroids().fit([[0], [1]], [0, 1]).predict([[1]]), flush=True)
    except RuntimeError as error:
        print(error, flush=True)

for _ in range(2):
    child = multiprocessing.get_context("fork").Process(target=fit)
    child.start()
    child.join()
    jnp.zeros(1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_works_until_jax_has_started_and_then_says_why_not(request):
    run = subprocess.run(
        [sys.executable, "-c", FORK],
        cwd=request.config.rootpath,
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    before, after = run.stdout.splitlines()
    assert before == "[1]"
    assert "forked after JAX had started" in after
