"""What scikit-learn's search and selectors accept, with its results."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectFromModel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import make_scorer, mean_absolute_error
from sklearn.neighbors import KernelDensity
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import jaxcart as jc
from tests.selection.test_foreign import FOLDS, assert_same_results

i = np.arange(120)
X = np.random.default_rng(0).normal(size=(120, 6))
Y, WEIGHT = X[:, 0] + X[:, 1] ** 2, 1.0 + i % 5
WORDS = [[f"w{n}" for n in range(row % 7 + 1)] for row in i]
ALPHAS = {"ridge__alpha": [0.1, 10]}


def ridge_after(step):
    return make_pipeline(step, Ridge())


@pytest.mark.parametrize(
    ("estimator", "grid", "data", "options"),
    [
        (ridge_after(DictVectorizer()), ALPHAS, ([dict.fromkeys(own, 1) for own in WORDS], Y), {}),
        (ridge_after(CountVectorizer(analyzer=list)), ALPHAS, (WORDS, list(Y)), {}),
        (ridge_after(CountVectorizer()), ALPHAS, (tuple(map(" ".join, WORDS)), Y), {}),
        (ridge_after(CountVectorizer()), ALPHAS, (pd.Series(map(" ".join, WORDS)), Y), {}),
        (
            ridge_after(FunctionTransformer(lambda table: table.map(len))),
            ALPHAS,
            (pd.DataFrame({"a": WORDS, "b": WORDS[::-1]}), Y),
            {},
        ),
        (
            ridge_after(FunctionTransformer(lambda x: x.sum(1))),
            ALPHAS,
            (X.reshape(-1, 2, 3), Y),
            {},
        ),
        (
            Ridge(),
            {"alpha": [1, 9]},
            (X, Y),
            {"scoring": lambda m, X, y: np.array([m.score(X, y)])},
        ),
        (Ridge(), {"alpha": [1, 9]}, (scipy.sparse.coo_matrix(X), X[:, :2].tolist()), {}),
        (Ridge(), {"alpha": [1, 9]}, (X, pd.DataFrame(X[:, :2])), {"scoring": "r2"}),
        (RidgeClassifier(), {"alpha": [1, 90]}, (X, X[:, :3] > 0), {"scoring": "f1_macro"}),
        (RidgeClassifier(), {"alpha": [1, 90]}, (X, (Y > 1) * 2.0 - 1), {"scoring": "roc_auc"}),
        (KernelRidge(kernel="precomputed"), {"alpha": [1, 9]}, (X @ X.T, Y), {}),
        (KernelDensity(), {"bandwidth": [0.5, 2]}, (X.tolist(),), {}),
    ],
)
def test_any_input_that_scikit_learn_takes(estimator, grid, data, options):
    ours, theirs = (
        library.GridSearchCV(estimator, grid, cv=FOLDS, **options).fit(*data)
        for library in (jc, ms)
    )
    assert_same_results(ours.cv_results_, theirs.cv_results_)
    assert_allclose(ours.score(*data), theirs.score(*data))
    assert hasattr(ours, "predict") == hasattr(theirs, "predict")
    assert_allclose(
        jc.cross_validate(estimator, *data, cv=FOLDS, **options)["test_score"],
        ms.cross_val_score(estimator, *data, cv=FOLDS, **options),
    )


def requesting(model, fit, score):
    return clone(model).set_fit_request(sample_weight=fit).set_score_request(sample_weight=score)


def mae(request):
    scorer = make_scorer(mean_absolute_error, greater_is_better=False)
    return scorer.set_score_request(sample_weight=request)


@pytest.mark.parametrize("model", [Ridge(), jc.LinearRegression()], ids=["theirs", "ours"])
@pytest.mark.parametrize(
    "case",
    [
        lambda model: (model, {}, {}),
        lambda model: (model, {"scoring": "r2", "cv": ms.GroupKFold(3)}, {"groups": i // 4}),
        lambda model: (requesting(model, True, True), {}, {"sample_weight": WEIGHT}),
        lambda model: (requesting(model, "w", True), {}, {"w": WEIGHT}),
        lambda model: (requesting(model, False, True), {}, {"sample_weight": WEIGHT}),
        lambda model: (requesting(model, "w", None), {"scoring": "r2"}, {"w": WEIGHT}),
        lambda model: (
            requesting(model, "w", None),
            {"scoring": {"a": mae("v"), "b": mae(False)}, "refit": "a"},
            {"w": WEIGHT, "v": WEIGHT[::-1]},
        ),
    ],
)
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_metadata_goes_where_it_is_requested(model, case, in_pipeline):
    with config_context(enable_metadata_routing=True):
        model, options, metadata = case(model)
        grid = {"alpha": [0.01, 0.3]}
        if in_pipeline:
            model = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
            grid = {f"{model.steps[-1][0]}__alpha": grid["alpha"]}
        ours, theirs = (
            library.GridSearchCV(model, grid, **{"cv": FOLDS} | options).fit(X, Y, **metadata)
            for library in (jc, ms)
        )
        for key in (key for key in theirs.cv_results_ if "_test_" in key):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], 1e-6)
        is_weighted = not (
            options or in_pipeline
        ) and "sample_weight" in model.get_metadata_routing().consumes("score", metadata)
        for_score = {"sample_weight": WEIGHT} if is_weighted else {}
        assert_allclose(ours.score(X, Y, **for_score), theirs.score(X, Y, **for_score), 1e-6)


def test_routing_keeps_our_own_options_and_scikit_learns_refusals():
    search = jc.GridSearchCV(jc.LinearRegression(), {"alpha": [0.01, 0.3]}, scoring="rmse", cv=3)
    expected = clone(search).fit(X, Y, groups=i // 4, sample_weight=WEIGHT).best_score_
    with config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            search.fit(X, Y, sample_weight=WEIGHT)
        search.estimator.set_fit_request(sample_weight=True)
        assert search.fit(X, Y, groups=i // 4, sample_weight=WEIGHT).best_score_ == expected


@pytest.mark.parametrize("others", [{}, {"own": lambda *rows: 0}], ids=["batch", "loop"])
def test_average_precision_of_many_classes_ranks_by_the_decision_function(others):
    model, y = jc.LogisticRegression(), np.digitize(Y, [0.3, 1.5])
    expected = ms.cross_val_score(model, X, y, cv=FOLDS, scoring="average_precision")
    scoring = {"ap": "average_precision", **others}
    assert_allclose(jc.cross_validate(model, X, y, cv=FOLDS, scoring=scoring)["test_ap"], expected)


def test_a_selector_does_not_take_an_unpenalised_model_for_a_lasso():
    y = X[:, 0] + np.sin(i) > 0
    selector = SelectFromModel(jc.LogisticRegression()).fit(X, y)
    assert selector.get_support(indices=True).tolist() == [0]
    assert clone(selector.estimator_).l1_ratio == selector.estimator_.get_params()["l1_ratio"] == 1
    assert SelectFromModel(jc.LogisticRegression(alpha=0.01)).fit(X, y).threshold_ == 1e-5


@pytest.mark.parametrize(
    ("model", "formula", "columns"),
    [
        (jc.CARTRegressor(), "y ~ x + g", "g x"),
        (jc.CARTRegressor(), "y ~ x + I(x^3)", "g x"),
        (jc.CARTRegressor(), "y ~ x + g", "g spare x"),
        (jc.RandomForestRegressor(n_estimators=2), "y ~ x + g", "g x"),
        (jc.LinearRegression(), "y ~ x + g", "g x"),
    ],
)
def test_a_selector_pairs_a_formulas_importances_with_the_right_columns(model, formula, columns):
    table = pd.DataFrame({"g": i % 2, "spare": X[:, 1], "x": X[:, 0]})[columns.split()]
    model = clone(model).set_params(formula=formula)
    selector = SelectFromModel(model).fit(table, table["x"].to_numpy())
    assert selector.get_feature_names_out().tolist() == ["x"]
    assert selector.estimator_.feature_names_in_.tolist() == columns.split()
    whole = model.fit(table.assign(y=table["x"]))
    assert_allclose(selector.estimator_.predict(table), whole.predict(table))


def test_separation_says_that_probabilities_are_overconfident():
    digits, y = load_digits(return_X_y=True)
    with pytest.warns(jc.SeparationWarning, match="overconfident.*alpha"):
        jc.LogisticRegression().fit(digits[y < 2], y[y < 2])
