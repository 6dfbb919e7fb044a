"""The batch of folds and penalties against separate fits."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection
from sklearn.base import clone

from jaxcart.core.folds import folds_from_pairs
from jaxcart.estimators.linear import (
    LinearRegression,
    LogisticRegression,
    SeparationWarning,
    search,
)
from jaxcart.selection import GridSearchCV
from jaxcart.training.request import Request
from tests.estimators.linear.helpers import messy_table, model_of, simulate

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have unseen levels")

CANDIDATES = list(
    model_selection.ParameterGrid({"alpha": [0.01, 0.3, 1e-3], "l1_ratio": [0, 0.5, 1]})
)


def held_out(model, X, y, weight, pairs, candidates=CANDIDATES):
    """The batch's predictions by (fold, candidate): probabilities for a classifier."""
    found = {}

    def report(result):
        values = result.test.prediction if result.test.proba is None else result.test.proba
        for candidate, value in zip(result.candidates, values, strict=True):
            assert (result.fold, candidate) not in found
            found[result.fold, candidate] = value

    request = Request(candidates, folds_from_pairs(pairs, len(y)), per_row=True, proba=True)
    model._fit_batch(model._read(X, y, weight), request, report)
    assert len(found) == len(pairs) * len(candidates)
    return found


def four_folds(n_rows):
    return list(model_selection.PredefinedSplit(np.arange(n_rows) % 4).split())


def resamples(n_rows):
    rng = np.random.default_rng(0)
    return [(rng.integers(n_rows, size=90), rng.integers(n_rows, size=25)) for _ in range(4)]


@pytest.mark.parametrize("split", [four_folds, resamples])
@pytest.mark.parametrize("family", ["gaussian", "logit"])
def test_each_fold_equals_a_separate_fit(family, split):
    table, y = messy_table()
    weight = np.arange(120.0) % 7
    model = model_of(family, missing="impute", formula="~ year + x * group")
    if family == "logit":
        model, y = model.set_params(class_weight="balanced", downsample=1.2), y > 1
    pairs = split(120)
    for (fold, candidate), found in held_out(model, table, y, weight, pairs).items():
        train, test = pairs[fold]
        alone = clone(model).set_params(**CANDIDATES[candidate])
        alone.fit(table.iloc[train], y[train], weight[train])
        expected = getattr(alone, "predict_proba", alone.predict)(table.iloc[test])
        assert_allclose(found[weight[test] > 0], expected[weight[test] > 0], atol=1e-7)


def test_held_out_labels_change_nothing():
    table, latent = messy_table()
    y, pairs = latent > 1, four_folds(120)
    model = LogisticRegression(
        missing="impute", formula="~ year + x * group", class_weight="balanced", downsample=1.2
    )
    before = held_out(model, table, y, None, pairs)
    y[pairs[1][1]] ^= True
    after = held_out(model, table, y, None, pairs)
    for candidate in range(len(CANDIDATES)):
        assert_array_equal(after[1, candidate], before[1, candidate])
        assert not np.array_equal(after[0, 0], before[0, 0])


def test_a_class_that_a_fold_lacks_gets_probability_zero():
    X, y = np.arange(1.0, 22)[:, None], np.array(list("a" * 10 + "b" + "c" * 10))
    pairs = list(model_selection.PredefinedSplit(np.arange(1, 22) % 3).split())
    model = LogisticRegression(alpha=0.01, l1_ratio=0)
    found = held_out(model, X, y, None, pairs, [{}])
    for proba in found.values():
        assert_allclose(proba.sum(axis=1), 1)
    train, test = pairs[2]
    assert not found[2, 0][:, 1].any()
    assert_allclose(found[2, 0][:, ::2], model.fit(X[train], y[train]).predict_proba(X[test]))


def test_leave_one_out_runs_in_groups_and_matches_the_closed_form(monkeypatch):
    monkeypatch.setattr(search, "CPU_GROUP_BYTES", 2**23)
    X, y, _ = simulate("gaussian", 2001)
    pairs = list(model_selection.LeaveOneOut().split(X))
    found = held_out(LinearRegression(device="cpu"), X, y, None, pairs, [{}])
    basis = np.linalg.qr(np.c_[np.ones(2001), X])[0]
    errors = (y - basis @ (basis.T @ y)) / (1 - (basis**2).sum(axis=1))
    assert_allclose([found[row, 0][0] for row in range(2001)], y - errors, atol=1e-9)


def test_the_search_equals_scikit_learns_and_holds_no_copy_for_each_fold():
    X, y, _ = simulate("logit", 16_000, 50)
    options = {
        "cv": model_selection.KFold(10),
        "scoring": "neg_log_loss",
        "return_train_score": True,
    }
    grid = {"alpha": [0, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 1]}
    ours = GridSearchCV(LogisticRegression(), grid, **options).fit(X, y)
    theirs = model_selection.GridSearchCV(LogisticRegression(), grid, **options).fit(X, y)
    for name in (name for name in theirs.cv_results_ if name.startswith("split")):
        assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], rtol=1e-7)
    assert_array_equal(ours.best_estimator_.coef_, theirs.best_estimator_.coef_)

    tracemalloc.start()
    ours.set_params(return_train_score=False).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * X.nbytes


def test_separated_folds_give_one_warning():
    X = np.arange(40.0)[:, None]
    with pytest.warns(SeparationWarning, match="in 4 of 8 fits") as caught:
        held_out(LogisticRegression(), X, X[:, 0] > 19, None, four_folds(40), [{}, {"alpha": 0.1}])
    assert len(caught) == 1
