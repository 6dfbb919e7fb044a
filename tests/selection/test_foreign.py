"""The ordinary loop, and all that a search does whatever its estimator."""

import io
import pickle
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, fbeta_score, make_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import estimator_checks_generator

from jaxcart import progress
from jaxcart.selection import GridSearchCV, cross_validate
from jaxcart.selection.choice import choose

FOLDS = ms.KFold(3, shuffle=True, random_state=0)
TREE = DecisionTreeClassifier(random_state=0)


def assert_same_results(ours, theirs):
    assert list(ours) == list(theirs)
    for key, expected in theirs.items():
        if key.startswith("param_"):
            assert ours[key].tolist() == expected.tolist()
            assert ours[key].dtype == expected.dtype
        elif key == "params":
            assert ours[key] == expected
        elif not key.endswith("_time"):
            assert_allclose(ours[key], expected, 1e-10, 1e-12, err_msg=key)


def two_scores(model, X, y):
    return {"right": model.score(X, y), "rows": len(y)}


@pytest.mark.parametrize(
    ("estimator", "grid", "target", "options"),
    [
        (TREE, [{"max_depth": [1, None]}, {"criterion": ["entropy"]}], "three", {}),
        (SVC(), {"C": [0.1, 3.0]}, "two", {"scoring": "roc_auc", "return_train_score": True}),
        (
            Ridge(),
            {"alpha": [1, 90]},
            "number",
            {"scoring": ["neg_max_error", "r2"], "refit": "r2"},
        ),
        (TREE, {"max_depth": [1, 3]}, "three", {"scoring": two_scores, "refit": "right"}),
        (TREE, {"max_depth": [1, 3]}, "three", {"scoring": "neg_mean_squared_error"}),
        (TREE, {"max_depth": [1, 3]}, "two", {"refit": lambda results: 1, "n_jobs": 2}),
        (
            make_pipeline(StandardScaler(), TREE),
            {"decisiontreeclassifier": [LogisticRegression(), KNeighborsClassifier()]},
            "three",
            {"scoring": {"f": make_scorer(fbeta_score, beta=2, average="macro")}, "refit": "f"},
        ),
        (KMeans(random_state=0), {"n_clusters": [2, 3]}, None, {}),
    ],
)
def test_any_estimator_and_scorer_gives_scikit_learns_results(
    numbers, estimator, grid, target, options
):
    X, y = numbers[0], numbers[1].get(target)
    ours = GridSearchCV(estimator, grid, cv=FOLDS, **options).fit(X, y)
    theirs = ms.GridSearchCV(estimator, grid, cv=FOLDS, **options).fit(X, y)
    assert_same_results(ours.cv_results_, theirs.cv_results_)
    assert ours.best_index_ == theirs.best_index_
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_a_precomputed_kernel_is_cut_both_ways(numbers):
    X, y = numbers[0].to_numpy(), numbers[1]["two"]
    arguments = SVC(kernel="precomputed"), X @ X.T, y
    assert_allclose(
        cross_validate(*arguments, cv=FOLDS)["test_score"], ms.cross_val_score(*arguments, cv=FOLDS)
    )


def test_weights_reach_a_pipelines_last_step_and_the_scores(numbers):
    X, y = numbers[0], numbers[1]["number"]
    weight = np.random.default_rng(0).integers(3, size=len(y)).astype(float)
    options = {"param_grid": {}, "cv": FOLDS}
    ours = GridSearchCV(make_pipeline("passthrough", Ridge(50)), scoring="r2", **options)
    theirs = ms.GridSearchCV(Ridge(50), **options).fit(X, y, sample_weight=weight)
    assert ours.fit(X, y, sample_weight=weight).best_score_ == pytest.approx(theirs.best_score_)


def test_scikit_learns_names_keep_its_positive_class(numbers):
    X, y = numbers[0], 1 + (numbers[1]["two"] == "yes")
    ours = cross_validate(TREE, X, y, cv=FOLDS, scoring=["recall", "specificity"])
    assert_allclose(ours["test_recall"], ms.cross_val_score(TREE, X, y, cv=FOLDS, scoring="recall"))
    assert_allclose(ours["test_recall"], ours["test_specificity"])


def test_plain_names_keep_their_sign_and_the_first_metric_decides(numbers):
    X, y = numbers[0], numbers[1]["number"]
    scoring = ["rmse", "neg_root_mean_squared_error"]
    search = GridSearchCV(Ridge(), {"alpha": [1e4, 1, 300]}, scoring=scoring).fit(X, y)
    results = search.cv_results_
    assert search.best_params_ == {"alpha": 1}
    assert search.best_score_ == pytest.approx(-results[f"mean_test_{scoring[1]}"].max())
    assert results["rank_test_rmse"].tolist() == [3, 1, 2]
    assert search.score(X, y) == search.scorer_["rmse"](search.best_estimator_, X, y) < 0

    tidy = search.results_
    assert list(tidy) == ["alpha", "metric", "mean", "std_error", "n"]
    assert tidy["metric"].tolist() == np.repeat(scoring, 3).tolist()
    assert_allclose(tidy["std_error"][:3], results["std_test_rmse"] / 3)
    again = clone(search).set_params(cv=search.folds_, random_state=1).fit(X, y)
    assert pickle.loads(pickle.dumps(again)).results_.equals(tidy)


@pytest.mark.parametrize(
    ("name", "values", "simplest"),
    [
        ("cp", [None, 0.2, 0.0], 0.2),
        ("model__alpha", [0.1, 1.0, 0.5], 1.0),
        ("max_depth", [None, 2, 5], 2),
        ("min_samples_leaf", [1, None, 3], None),
        ("n_estimators", [50, 10, 20], 10),
        ("criterion", ["gini", "entropy", "other"], "gini"),
    ],
)
def test_ties_up_to_rounding_go_to_the_simplest(name, values, simplest):
    scores = np.array([[0.1, 0.2, 0.3], [0.3, 0.2, 0.1], [0.1, 0.2, 0.3 + 1e-15]])
    best = choose(scores, np.positive, None, [{name: value} for value in values], one_se=False)
    assert values[best] == simplest


def test_one_se_takes_the_simplest_within_the_error_of_the_best():
    scores = np.array([[1.0, 3.0], [2.9, 3.0], [3.0, 3.2]])  # Errors; the best is 2 ± 1.
    pick = partial(choose, scores, np.negative, None, [{"cp": cp} for cp in (0.1, 0.2, 0.3)])
    assert (pick(one_se=False), pick(one_se=True)) == (0, 1)


def test_an_undefined_score_never_chooses(numbers):
    pick = partial(choose, goodness=np.positive, estimator=None, candidates=[{}] * 2, one_se=False)
    assert pick(np.array([[np.nan, 1, np.nan], [0.1, 0.2, np.nan]])) == 1
    assert pick(np.array([[np.nan, 1], [1, np.nan]])) is None

    X, y = numbers[0], numbers[1]["two"]
    search = GridSearchCV(TREE, {"ccp_alpha": [1.0, 0.0]}, scoring="ppv", cv=3)
    with pytest.warns(UndefinedMetricWarning, match="ppv is undefined in 3 of 6"):
        assert search.fit(X, y).best_params_ == {"ccp_alpha": 0.0}
    assert search.results_["n"].tolist() == [0, 3]
    with pytest.raises(ValueError, match="No candidate can be chosen"):
        search.set_params(param_grid={"ccp_alpha": [1.0]}).fit(X, y)
    assert search.best_params_ == {"ccp_alpha": 0.0}


def test_a_failed_candidate_gets_error_score_and_is_not_chosen(numbers):
    X, y = numbers[0], numbers[1]["number"]
    search = GridSearchCV(Ridge(), {"alpha": [-1, 1]}, scoring="rmse", cv=3, error_score=0)
    with pytest.warns(FitFailedWarning, match="3 of 6 fits failed"):
        search.fit(X, y)
    assert (search.cv_results_["mean_test_score"][0], search.best_index_) == (0, 1)
    for change in {"error_score": "raise"}, {"param_grid": {"alpha": [-1]}}:
        with pytest.raises(ValueError, match="alpha"):
            clone(search).set_params(**change).fit(X, y)


def test_a_new_fit_leaves_nothing_of_the_last(numbers):
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=3).fit(numbers[0], numbers[1]["number"])
    search.set_params(refit=False).fit(numbers[0], numbers[1]["number"])
    assert not hasattr(search, "best_estimator_")
    assert not hasattr(search, "predict")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "acuracy"}, "Did you mean.*accuracy"),
        ({"scoring": "rmse"}, "is for regression"),
        ({"scoring": accuracy_score}, "make_scorer"),
        ({"scoring": []}, "scoring must be"),
        ({"scoring": ["kappa", "auc"], "refit": "f1"}, "one of"),
        ({"select": "min"}, "one_se"),
        ({"error_score": "skip"}, "error_score"),
        ({"param_grid": {"depth": [1]}}, "Invalid parameter 'depth'"),
        ({"estimator": SVC(), "scoring": "log_loss"}, "no predict_proba"),
    ],
)
def test_bad_options_name_their_cause(numbers, options, message):
    with pytest.raises(ValueError, match=message):
        GridSearchCV(TREE, {}).set_params(**options).fit(numbers[0], numbers[1]["two"])


@pytest.mark.filterwarnings("ignore")
def test_the_search_passes_scikit_learns_estimator_checks():
    search = GridSearchCV(LogisticRegression(), {"C": [1.0]}, cv=2, error_score="raise")
    for estimator, check in estimator_checks_generator(search):
        if "array_api" not in check.func.__name__:
            check(estimator)


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "enabled", "delay", "shown"),
    [
        (Screen, True, 0, True),
        (Screen, False, 0, False),
        (Screen, True, 600, False),
        (io.StringIO, True, 0, False),
    ],
)
def test_the_bar_shows_only_on_a_screen_and_late(
    numbers, monkeypatch, stream, enabled, delay, shown
):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    nested = GridSearchCV(Ridge(), {"alpha": [1]}, cv=2)
    cross_validate(nested, numbers[0], numbers[1]["number"], cv=2, progress=enabled)
    assert ("Cross-validating" in sys.stderr.getvalue()) == shown
    assert "Searching" not in sys.stderr.getvalue()


def test_ctrl_c_is_not_taken_for_a_failed_fit(numbers):
    calls = []

    def interrupted(model, X, y):
        calls.append(model)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(TREE, {}, scoring=interrupted).fit(numbers[0], numbers[1]["two"])
    assert len(calls) == 1
