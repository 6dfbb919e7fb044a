"""Batched searches against separate fits."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.tree import DecisionTreeClassifier

from jaxcart.estimators.forests import RandomForestClassifier
from jaxcart.estimators.linear import LinearRegression, LogisticRegression
from jaxcart.estimators.trees.cart import CARTClassifier, CARTRegressor
from jaxcart.selection import GridSearchCV, compare, cross_validate, grid, search
from tests.selection.conftest import messy_table

ROWS = np.arange(150)
BOOTSTRAPS = [
    (drawn, np.setdiff1d(ROWS, drawn)) for drawn in np.random.default_rng(0).choice(ROWS, (3, 150))
]
SPLITTERS = {
    "stratified": ms.StratifiedKFold(3, shuffle=True, random_state=0),
    "repeated": ms.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0),
    "grouped": ms.GroupKFold(3),
    "time series": ms.TimeSeriesSplit(3),
    "predefined": ms.PredefinedSplit(ROWS % 4 - 1),
    "shuffled": ms.ShuffleSplit(2, train_size=0.5, test_size=0.3, random_state=0),
    "repeated training rows": BOOTSTRAPS,
    "repeated held-out rows": [(test, train) for train, test in BOOTSTRAPS],
}
FOLDS = ms.KFold(3, shuffle=True, random_state=0)
CP = {"cp": [0.0, 0.02, 0.1]}


def assert_equals_separate_fits(estimator, param_grid, X, y, *, fit=None, atol=1e-10, **options):
    """Compare the batch with scikit-learn's search, which fits each fold and candidate alone."""
    options = {"cv": FOLDS, "error_score": "raise"} | options
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(grid.Grid, "_run_loop")
        ours = GridSearchCV(estimator, param_grid, **options).fit(X, y, **fit or {})
    options |= {
        "refit": False,
        "cv": ours.folds_ if isinstance(options["cv"], int) else options["cv"],
    }
    theirs = ms.GridSearchCV(estimator, param_grid, **options).fit(X, y, **fit or {})

    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        if ("_test_" in key or "_train_" in key) and not key.startswith("rank"):
            assert_allclose(ours.cv_results_[key], expected, 1e-10, atol, err_msg=key)
    alone = clone(estimator).set_params(**ours.best_params_)
    alone.fit(X, y, (fit or {}).get("sample_weight"))
    assert ours.best_estimator_.get_params() == alone.get_params()
    method = "predict_proba" if hasattr(alone, "classes_") else "predict"
    assert_allclose(getattr(ours, method)(X), getattr(alone, method)(X), 1e-10, atol)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("target", "missing", "weighted"),  # Each kind of table compiles its own programs.
    [("two", False, False), ("two", False, True), ("three", True, False), ("number", True, True)],
)
def test_the_batched_grid_equals_a_fit_for_each_fold_and_cp(seed, target, missing, weighted):
    rng = np.random.default_rng(seed)
    X, targets = messy_table(seed, n_rows=rng.integers(100, 200), missing=missing)
    kind = CARTRegressor if target == "number" else CARTClassifier
    tree = kind(min_samples_leaf=int(rng.integers(1, 8)), max_depth=int(rng.integers(2, 9)))
    weight = rng.choice([0, 0.5, 1, 2.25], len(X)) if weighted else None
    assert_equals_separate_fits(
        tree,
        {"cp": [None, 0, *10 ** rng.uniform(-3, -0.3, 4)]},
        X,
        targets[target],
        cv=3,
        fit={} if weight is None else {"sample_weight": weight},
    )


@pytest.mark.parametrize("name", SPLITTERS)
@pytest.mark.parametrize(
    ("estimator", "param_grid", "atol"),
    [(CARTClassifier(), CP, 1e-10), (LogisticRegression(tol=1e-12), {"alpha": [0.01, 0.1]}, 1e-6)],
    ids=["tree", "logistic"],
)
def test_every_splitter_gives_scikit_learns_scores(table, estimator, param_grid, atol, name):
    fit = {"sample_weight": 1 + ROWS % 3 / 2} | ({"groups": ROWS // 7} if name == "grouped" else {})
    options = {"scoring": ["accuracy", "neg_log_loss"], "return_train_score": True, "atol": atol}
    assert_equals_separate_fits(
        estimator, param_grid, table[0], table[1]["two"], cv=SPLITTERS[name], fit=fit, **options
    )


@pytest.mark.parametrize("estimator", [CARTRegressor(min_samples_leaf=3), LinearRegression()])
def test_leave_one_out_gives_scikit_learns_scores(table, estimator):
    X, y = table[0][:40], table[1]["number"][:40]
    assert_equals_separate_fits(
        estimator, {}, X, y, cv=ms.LeaveOneOut(), scoring="neg_mean_squared_error", atol=1e-8
    )


@pytest.mark.parametrize(
    "param_grid",
    [
        {"cp": [0, 0.03], "max_depth": [1, 3, None], "min_samples_split": [10, 40]},
        {
            "min_samples_leaf": [2, 9],
            "min_samples_split": [4, 30],
            "criterion": ["gini", "entropy"],
        },
        {"class_weight": [None, "balanced", {0: 3, 1: 1, 2: 1}], "downsample": [None, 1]},
        {"pruning": ["rpart", "exact", "impurity"], "cp": [0.01, 0.04]},
        [{"priors": [[0.2, 0.3, 0.5]]}, {"max_surrogates": [0, 2], "use_surrogate": [0, 2]}],
    ],
)
def test_grids_over_several_options_give_scikit_learns_scores(param_grid):
    X, targets = messy_table(1, missing=True)
    assert_equals_separate_fits(CARTClassifier(), param_grid, X, targets["three"])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize(
    ("estimator", "target", "scoring"),
    [
        (
            CARTClassifier(),
            2,
            ["balanced_accuracy", "precision", "f1", "roc_auc", "neg_brier_score"],
        ),
        (CARTClassifier(), 3, ["f1_macro", "matthews_corrcoef", "roc_auc_ovr", "roc_auc_ovo"]),
        (CARTRegressor(), 0, ["r2", "neg_root_mean_squared_error"]),
        (CARTRegressor(), 0, ["r2", "neg_mean_absolute_error"]),
    ],
)
def test_the_metrics_of_a_batch_are_scikit_learns(estimator, target, scoring):
    X, targets = messy_table(1, missing=target == 3)
    y = {2: (targets["two"] == "yes").astype(int), 3: targets["three"], 0: targets["number"]}[
        target
    ]
    assert_equals_separate_fits(
        estimator, {"cp": [0, 0.02, 1]}, X, y, scoring=scoring, return_train_score=True
    )


@pytest.mark.parametrize(
    "estimator",
    [
        CARTClassifier(downsample=1.2, class_weight="balanced"),
        LogisticRegression(downsample=1.2, class_weight="balanced", missing="impute", alpha=0.01),
    ],
)
def test_a_folds_labels_cannot_reach_its_own_predictions(estimator):
    X, targets = messy_table(2, missing=True)
    y, fold = targets["three"], ROWS % 3
    before, after = (
        cross_validate(estimator, X, labels, cv=fold, return_predictions=True).predictions
        for labels in (y, np.where(fold == 0, 2, y))
    )
    assert_array_equal(before["prediction"][fold == 0], after["prediction"][fold == 0])
    assert_allclose(before["proba_2"][fold == 0], after["proba_2"][fold == 0], 1e-9)
    assert not np.allclose(before["proba_2"][fold == 1], after["proba_2"][fold == 1])


class Unbatched(CARTClassifier):
    fitted_rows = []  # noqa: RUF012

    def fit(self, X, y=None, sample_weight=None):
        self.fitted_rows.append(len(X))
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("kind", [CARTClassifier, DecisionTreeClassifier])
def test_a_class_missing_from_a_training_fold_keeps_its_column(kind):
    x, y = np.arange(1, 22), np.repeat(["a", "b", "c"], [10, 1, 10])
    tree = kind(min_samples_split=2, min_samples_leaf=1)
    result = cross_validate(
        tree,
        x[:, None],
        y,
        cv=ms.PredefinedSplit(x % 3),
        scoring="log_loss",
        return_predictions=True,
    )
    proba = result.predictions[["proba_a", "proba_b", "proba_c"]]
    assert_allclose(proba.sum(axis=1), 1)
    assert (proba["proba_b"][x % 3 == 11 % 3] == 0).all()
    assert np.isfinite(result["test_score"]).all()


def test_held_out_predictions_are_those_of_separate_fits(table, monkeypatch):
    X, y = table[0], table[1]["two"]
    monkeypatch.setattr(Unbatched, "fitted_rows", [])
    options = {"cv": SPLITTERS["repeated"], "sample_weight": ROWS % 4, "return_predictions": True}
    batched, looped = (cross_validate(m, X, y, **options) for m in (CARTClassifier(), Unbatched()))
    assert Unbatched.fitted_rows == [75] * 4  # A subclass's own fit is not bypassed.
    pd.testing.assert_frame_equal(batched.predictions, looped.predictions)
    assert_array_equal(batched.predictions["row"], ROWS[ROWS % 4 > 0].repeat(2))
    assert "accuracy" in str(batched)

    numbers = cross_validate(CARTRegressor(), X, table[1]["number"], cv=3, return_predictions=True)
    expected = ms.cross_val_predict(CARTRegressor(), X, table[1]["number"], cv=numbers.folds)
    assert_allclose(numbers.predictions["prediction"], expected, 1e-10)


@pytest.mark.parametrize("estimator", [CARTClassifier(), LogisticRegression()])
def test_jax_arrays_give_the_scores_of_numpy_arrays(table, estimator):
    X = table[0].assign(kind=table[0]["kind"].cat.codes).to_numpy(np.float32)
    y = (table[1]["two"] == "yes").astype(np.int32)
    host, device = (
        cross_validate(estimator, *rows, cv=3, scoring=["kappa", "auc"], return_predictions=True)
        for rows in [(X, y), jax.device_put((X, y))]
    )
    pd.testing.assert_frame_equal(host.scores, device.scores)
    pd.testing.assert_frame_equal(host.predictions, device.predictions)


def test_rows_of_weight_zero_are_absent_from_a_search(table):
    X, y, kept = table[0], table[1]["two"], ROWS % 5 > 0
    tuned = GridSearchCV(CARTClassifier(), CP, cv=3)
    weighted = clone(tuned).fit(X, np.where(kept, y, None), sample_weight=kept.astype(float))
    pd.testing.assert_frame_equal(weighted.results_, tuned.fit(X[kept], y[kept]).results_)


def test_a_bad_candidate_or_fold_fails_alone(table):
    X, y = table[0], table[1]["two"]
    with pytest.warns(FitFailedWarning, match="3 of 6 fits failed"):
        tuned = GridSearchCV(CARTClassifier(), {"cp": [-1, 0.01]}, cv=3).fit(X, y)
    assert tuned.best_params_ == {"cp": 0.01}
    with pytest.raises(ValueError, match="Invalid parameter 'depth'"):
        tuned.set_params(param_grid=[CP, {"depth": [1]}]).fit(X, y)

    one_class = [(np.flatnonzero(y == "no"), ROWS), *FOLDS.split(X)]
    with pytest.warns(FitFailedWarning, match="1 of 4 fits failed"):
        tuned = GridSearchCV(LogisticRegression(), {}, cv=one_class).fit(X, y)
    assert tuned.best_score_ == pytest.approx(
        ms.cross_val_score(LogisticRegression(), X, y, cv=FOLDS).mean()
    )


def test_ctrl_c_stops_a_batch_and_keeps_the_earlier_fit(table, monkeypatch):
    X, y = table[0], table[1]["two"]
    tuned = GridSearchCV(CARTClassifier(), CP, cv=3).fit(X, y)
    earlier = tuned.best_estimator_

    def interrupt(self, fits):
        raise KeyboardInterrupt

    monkeypatch.setattr(search.Scores, "add", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tuned.fit(X, y)
    assert tuned.best_estimator_ is earlier


def test_two_processes_give_the_scores_of_one(table):
    x, y = table[0][:40], table[1]["two"][:40]
    CARTClassifier().fit(x, y)
    one, two = (
        ms.GridSearchCV(CARTClassifier(min_samples_leaf=2), CP, cv=FOLDS, n_jobs=n).fit(x, y)
        for n in (1, 2)
    )
    assert_array_equal(one.cv_results_["mean_test_score"], two.cv_results_["mean_test_score"])


def test_a_formula_supplies_the_target_of_a_search(table):
    X, y = table[0], table[1]["two"]
    rows = X.assign(label=y)
    formulas = {"formula": ["label ~ . - size", "label ~ ."]}
    tuned = GridSearchCV(CARTClassifier(), formulas, cv=3).fit(rows)
    expected = [
        cross_validate(CARTClassifier(), part, y, cv=3)["test_score"].mean()
        for part in (X.drop(columns="size"), X)
    ]
    assert_allclose(tuned.cv_results_["mean_test_score"], expected)
    assert tuned.score(rows) == np.mean(tuned.predict(rows) == y)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("target", ["name", "values", None])
def test_formula_and_plain_models_never_see_the_target(table, library, target):
    columns = table[0].assign(label=table[1]["two"]).to_dict("list")
    module = pytest.importorskip(library)
    rows = module.table(columns) if library == "pyarrow" else module.DataFrame(columns)
    y = {"name": "label", "values": columns["label"], None: None}[target]
    models = {
        "plain": CARTClassifier(),
        "formula": CARTClassifier(formula="label ~ ."),
        "search": GridSearchCV(CARTClassifier(formula="~ ."), {}, cv=2),
    }
    report = compare(models, rows, y, cv=3, test=(rows, y) if target == "values" else rows)
    scores = report.table.drop(index="baseline", columns="fit_seconds")
    assert (scores.nunique() == 1).all()
    assert (scores < 0.95).all(axis=None)
    for model in report.models.values():
        assert list(model.feature_names_in_) == list(table[0])
        assert np.mean(model.predict(rows) == table[1]["two"]) == scores["test_accuracy"].iloc[0]


def test_models_of_different_targets_are_not_compared(table):
    rows = table[0].assign(price=np.exp(table[1]["number"]))
    logged = {"log": LinearRegression(formula="np.log(price) ~ .")}
    with pytest.raises(ValueError, match="same target"):
        compare(logged, rows, "price")
    report = compare(logged | {"tree": CARTRegressor()}, rows, cv=3)
    assert list(report.models["tree"].feature_names_in_) == list(table[0])
    assert (report.table["cv_rmse"] < 2).all()


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (CARTClassifier(), {"cp": [0.01, -1]}),
        (CARTClassifier(), {"class_weight": [None, "even"]}),
        (CARTClassifier(cp=-1), [{"cp": [0.01]}, {"max_depth": [2]}]),
        (RandomForestClassifier(), {"n_estimators": [2, 0]}),
        (LogisticRegression(), {"alpha": [0.1, -1]}),
    ],
    ids=str,
)
def test_a_bad_candidate_after_a_good_one_fails_alone(model, grid):
    X = np.random.default_rng(0).normal(size=(60, 2))
    with pytest.warns(FitFailedWarning, match="2 of 4 fits failed"):
        search = GridSearchCV(model, grid, cv=2).fit(X, X[:, 0] > 0)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
