"""Two processes with uneven shares of a table give what one device gives with all of it."""

import socket
import sys

import jax
import numpy as np
import pytest
from sklearn.base import clone

import jaxcart as jc
from jaxcart.runtime.processes import exchange
from tests.runtime import support
from tests.runtime.support import assert_identical, assert_same_linear_model, assert_same_tree

X, y, labels, weight = support.make_table()


def on_both(model, mesh, own, *data):
    shares = (values[own] for values in data)
    found = clone(model).set_params(device=mesh).fit(*shares)
    return found, exchange(None if jax.process_index() else model.fit(*data))[0]  # Compiled once.


def in_second(value, otherwise):
    return value if jax.process_index() else otherwise


def check_bad_input_in_one_process_fails_in_both(mesh, own):
    target = in_second(np.where(np.arange(len(y)) == 1200, np.nan, y), y)
    with pytest.raises(ValueError, match=in_second("^y is missing", "Process 1 .* y is missing")):
        jc.CARTRegressor(device=mesh).fit(X[own], target[own])
    with pytest.raises(ValueError, match="cp must be"):
        jc.CARTRegressor(cp=in_second(-1, 0), device=mesh).fit(X[own], y[own])
    with pytest.raises(ValueError, match="no rows"):
        jc.CARTRegressor(device=mesh).fit(X[: in_second(0, 9)], y[: in_second(0, 9)])


def check_disagreements_fail_in_both(mesh, own):
    model = jc.CARTClassifier(device=mesh)
    with pytest.raises(ValueError, match="differ in max_depth"):
        clone(model).set_params(max_depth=in_second(3, 4)).fit(X[own], labels[own])
    with pytest.raises(ValueError, match="same columns"):
        model.fit(in_second(X.drop(columns="age"), X)[own], labels[own])
    with pytest.raises(ValueError, match=r"'colour' differs .* factor, numeric"):
        model.fit(in_second(X.assign(colour=1), X)[own], labels[own])
    with pytest.raises(ValueError, match="text in some processes"):
        model.fit(X[own], in_second(y > 0, labels)[own])


def check_refusals(mesh, own):
    fits = [
        jc.GridSearchCV(jc.CARTClassifier(device=mesh), {"cp": [0.1]}).fit,
        jc.GridSearchCV(jc.CARTClassifier(), {"device": [mesh]}).fit,
        jc.CARTClassifier(xval=3, random_state=None, device=mesh).fit,
        jc.CARTClassifier(xval=np.arange(len(y))[own] % 3, device=mesh).fit,
        jc.RandomForestClassifier(oob_score=True, device=mesh).fit,
        jc.LogisticRegression(device=mesh).path,
    ]
    for fit in fits:
        with pytest.raises(ValueError, match="mesh of several processes"):
            fit(X[own], labels[own])


def check_tree_with_xval(mesh, own):
    model = jc.CARTClassifier(cp=0.002, xval=5, class_weight="balanced", max_bins=64)
    found, expected = on_both(model, mesh, own, X, labels, weight)
    assert_same_tree(found, expected)
    assert found.schema_.columns[2].levels == ("amber", "blue", "green", "red")
    np.testing.assert_array_equal(found.predict(X[own]), expected.predict(X[own]))


def check_forest(mesh, own):
    model = jc.RandomForestRegressor(n_estimators=3)
    found, expected = on_both(model, mesh, own, X[["size"]], y)
    assert_identical(found.forest_.trees, expected.forest_.trees)


def check_logistic_regression(mesh, own):
    model = jc.LogisticRegression(missing="impute")
    assert_same_linear_model(*on_both(model, mesh, own, X, y > 1, weight))


def check_infinity_in_one_process_fails_in_both(mesh, own):
    table = X.assign(size=X["size"].where(X.index != 1200, np.inf))
    with pytest.raises(ValueError, match="infinity in 1 of 1,501 rows, in 'size'"):
        jc.LogisticRegression(missing="impute", device=mesh).fit(
            table[own], y[own] > 1, weight[own] + 1
        )


@pytest.fixture(scope="module")
def failures():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    return support.launch(__name__, n_devices=2, arguments=[(port, 0), (port, 1)])


@pytest.mark.parametrize("name", support.checks_in(globals()))
def test_in_two_processes(name, failures):
    for own in failures:
        assert own[name] is None, own[name]


if __name__ == "__main__":
    address, process = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, process, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    share = slice(support.FIRST_SHARE, None) if process else slice(support.FIRST_SHARE)
    support.run_checks(globals(), jax.sharding.Mesh(jax.devices(), "rows"), share)
