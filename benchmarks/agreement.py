"""Fit each kind of model on the CPU and on the accelerator, and compare the public results.

Text, labels and counts must be equal. Floats may differ by a share of the largest in their column:
for trees only by the order of a sum, and for linear models by where a solver stops.
"""

import os
import warnings
from unittest import mock

import numpy as np

from benchmarks import linear_jobs, tree_jobs
from benchmarks.workload import make_classification

TREE_TOLERANCE, LINEAR_TOLERANCE = 1e-10, 1e-6
EXACT_ROWS = 5000  # Few enough that every value has a bin.
N_LEVELS = 320  # More than a byte can number.


def mixed_table(rows, seed=0):
    """Numbers and factors with gaps, a numeric target and weights, of which a few are 0."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(rows, 4)) + rng.normal(size=(rows, 1))  # Related, for surrogates.
    few, many = np.digitize(numbers[:, 3], [-1, 0, 1]), rng.permutation(rows) % N_LEVELS
    y = numbers[:, 0] - numbers[:, 1] * (few > 1) + np.sin(many) + rng.logistic(size=rows) / 2
    X = pd.DataFrame(numbers[:, :3], columns=["a", "b", "c"])
    X = X.assign(few=pd.Categorical(few), many=pd.Categorical(many))
    X = X.mask(rng.random(X.shape) < [0.1, 0.05, 0, 0.05, 0.02])
    return X, y, rng.lognormal(0, 0.5, rows) * (rng.random(rows) > 0.02)


def three_classes(y):
    return np.digitize(y, [-1, 1])


def on_device(arrays, device):
    import jax

    with jax.enable_x64(True):
        return jax.device_put(arrays, jax.devices(device)[0])


def predictions(model, X):
    methods = [method for method in ("predict", "predict_proba") if hasattr(model, method)]
    return {method: getattr(model, method)(X) for method in methods}


def attributes(owner, *names):
    return {name: getattr(owner, name) for name in names}


def columns(name, table):
    return {f"{name}[{column}]": table[column] for column in table}


def tree_results(tree, X):
    summary = tree.summary()
    return (
        {"to_text": tree.to_text().splitlines(), "apply": tree.apply(X)}
        | columns("cp_table_", tree.cp_table_)
        | columns("nodes", summary.nodes)
        | columns("splits", summary.splits)
        | attributes(tree, "feature_importances_")
        | predictions(tree, X)
    )


def search_scores(search):
    scores = {name: values for name, values in search.cv_results_.items() if "split" in name}
    return columns("cv_results_", scores) | attributes(search, "best_index_", "best_score_")


def fit_tree(X, y, weight, device):
    tree = tree_jobs.cart(y, cp=1e-4, max_depth=8, xval=3, device=device).fit(X, y, weight)
    return tree_results(tree, mixed_table(len(y), seed=1)[0])


def classification_tree(rows, device):
    X, y, weight = mixed_table(rows)
    return fit_tree(X, three_classes(y), weight, device)


def regression_tree(rows, device):
    return fit_tree(*mixed_table(min(rows, EXACT_ROWS)), device)


def fit_forest(X, y, new_rows, out_of_bag, device):
    with warnings.catch_warnings():  # With so few trees, some rows are never out of bag.
        warnings.filterwarnings("ignore", ".*in every tree's sample")
        forest = tree_jobs.forest_jaxcart(X, y, n_estimators=8, oob_score=True, device=device)
    fitted = attributes(forest, "feature_importances_", "oob_score_", out_of_bag)
    return fitted | predictions(forest, new_rows)


def classification_forest(rows, device):
    X, y = make_classification(rows)
    return fit_forest(X, y, make_classification(rows, seed=1)[0], "oob_decision_function_", device)


def regression_forest(rows, device):
    X, y, _ = mixed_table(rows)
    return fit_forest(X, y, mixed_table(rows, seed=1)[0], "oob_prediction_", device)


def tree_search(rows, device):
    X, y = on_device(make_classification(rows), device)
    search = tree_jobs.search_jaxcart(X, y)
    return search_scores(search) | tree_results(search.best_estimator_, X)


def linear_results(model, X):
    return attributes(model, "coef_", "intercept_") | predictions(model, X)


def logistic_regression(rows, device):
    X, y = on_device(make_classification(rows), device)
    model = linear_jobs.logit_jaxcart(X, y)
    return linear_results(model, X) | {"std_error": model.summary().coefficients["std_error"]}


def linear_regression(rows, device):
    import jaxcart as jc

    X, y, weight = mixed_table(rows)
    X = X.drop(columns="many")
    model = jc.LinearRegression(missing="impute", device=device).fit(X, y, weight)
    return linear_results(model, X) | {"std_error": model.summary().coefficients["std_error"]}


def lasso_search(rows, device):
    X, y = on_device(make_classification(rows), device)
    search = linear_jobs.search_jaxcart(X, y)
    return search_scores(search) | linear_results(search.best_estimator_, X)


CHECKS = {
    "classification-tree": (classification_tree, TREE_TOLERANCE),
    "regression-tree": (regression_tree, TREE_TOLERANCE),
    "tree-search": (tree_search, TREE_TOLERANCE),
    "classification-forest": (classification_forest, TREE_TOLERANCE),
    "regression-forest": (regression_forest, TREE_TOLERANCE),
    "logistic-regression": (logistic_regression, LINEAR_TOLERANCE),
    "linear-regression": (linear_regression, LINEAR_TOLERANCE),
    "lasso-search": (lasso_search, LINEAR_TOLERANCE),
}


def relative_errors(expected, actual):
    """For each value: 0 if equal, a share of the largest for finite floats, else infinite."""
    is_equal = (expected == actual) | ((expected != expected) & (actual != actual))
    if expected.dtype.kind != "f" or actual.dtype.kind != "f":
        return np.where(is_equal, 0, np.inf)
    with np.errstate(all="ignore"):
        errors = abs(actual - expected) / abs(expected).max(initial=0, where=np.isfinite(expected))
    return np.where(is_equal, 0, np.where(np.isnan(errors), np.inf, errors))


def compare(expected, actual, tolerance):
    """A line for each result that differs, and the largest error of the others."""
    differences, largest = [], 0.0
    for name in expected:
        wanted, found = np.asarray(expected[name]), np.asarray(actual[name])
        if wanted.shape != found.shape:
            differences.append(f"{name} has shape {found.shape}, but {wanted.shape} on the CPU")
            continue
        errors = relative_errors(wanted, found).ravel()
        if (wrong := np.flatnonzero(errors > tolerance)).size:
            differences.append(
                f"{name} differs in {wrong.size:,} of {errors.size:,} values, first at "
                f"{wrong[0]}: {found.item(wrong[0])!r}, but {wanted.item(wrong[0])!r} on the CPU"
            )
        else:
            largest = max(largest, float(errors.max(initial=0)))
    return {"differences": differences, "largest": largest}


def check(name, rows, device):
    results, tolerance = CHECKS[name]
    with mock.patch.dict(os.environ):
        os.environ.pop("JAXCART_BACKEND", None)
        expected = results(rows, "cpu")
    yield compare(expected, results(rows, device), tolerance)
