"""A search never leaks and never inverts."""

import io
import pickle
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import AdaBoostRegressor, StackingRegressor, VotingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, TargetEncoder

import jaxcart as jc
from tests.cases import SHARED, first_present

i = np.arange(120)
GROUPS = i // 4
NOISE = np.random.default_rng(0).normal(size=(120, 2))


class Witness(RegressorMixin, BaseEstimator):
    """Its first column is the group. It notes each score on a group that it was fitted on."""

    straddled: ClassVar[list[bool]] = []

    def __init__(self, shift=0):
        self.shift = shift

    def fit(self, X, y):
        self.groups_ = np.unique(np.asarray(X)[:, 0])
        return self

    def predict(self, X):
        return np.full(len(X), float(self.shift))

    def score(self, X, y, sample_weight=None):
        self.straddled.append(np.isin(np.asarray(X)[:, 0], self.groups_).any())
        return -self.shift


def search(estimator=None, library=jc, **options):
    grid = {"shift": [0, 1]} if estimator is None else {}
    return library.GridSearchCV(estimator or Witness(), grid, **{"cv": 3} | options)


def piped(model):
    return make_pipeline(FunctionTransformer(), model)


NESTED = {
    "search": search(),
    "pipeline": piped(piped(search())),
    "three deep": piped(search(piped(search()))),
    "splitter": piped(search(cv=ms.GroupKFold(3))),
    "theirs": piped(search(library=ms)),
    "theirs in ours": search(search(library=ms, cv=ms.GroupKFold(2))),
    "wrapped": TransformedTargetRegressor(search()),
    "voting": VotingRegressor([("a", piped(search()))]),
    "selector": make_pipeline(
        SequentialFeatureSelector(Witness(), n_features_to_select=1), Ridge()
    ),
}


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", NESTED)
def test_groups_stay_whole_at_any_depth(name, routing):
    model, X = NESTED[name], np.c_[GROUPS, GROUPS]
    Witness.straddled.clear()
    with config_context(enable_metadata_routing=routing):
        report = jc.compare({"s": model}, X, NOISE[:, 0], groups=GROUPS, cv=2)
        search(model, cv=2, scoring="rmse").fit(X, NOISE[:, 0], groups=GROUPS)
    assert Witness.straddled and not any(Witness.straddled)
    assert repr(report.models["s"]) == repr(model)
    assert b"Grouped" not in pickle.dumps(report.models["s"])


def test_an_inner_search_on_noise_scores_as_noise():
    X, y = NOISE[GROUPS], np.sin(GROUPS * 100.0)
    inner = jc.GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 20]}, scoring="rmse")
    report = jc.compare({"s": make_pipeline(StandardScaler(), inner)}, X, y, groups=GROUPS, cv=2)
    assert report.models["s"][-1].cv_results_["mean_test_score"].min() > 0.6


def test_a_trees_own_folds_keep_groups_whole():
    X, y = NOISE[GROUPS], np.sin(GROUPS * 100.0)
    tree = jc.CARTRegressor(xval=5, min_samples_leaf=1)
    best = jc.GridSearchCV(tree, {"cp": [0.0]}, cv=2).fit(X, y, groups=GROUPS).best_estimator_
    assert best.xval == 5
    assert (
        best.cp_table_["xerror"].min() > 0.9 > 0.3 > clone(best).fit(X, y).cp_table_["xerror"].min()
    )


def test_a_wrapper_that_cannot_keep_groups_whole_is_refused_unless_they_are_routed():
    X = np.c_[GROUPS]
    for model in StackingRegressor([("a", search())]), AdaBoostRegressor(search()):
        with pytest.raises(ValueError, match=f"inside {type(model).__name__}"):
            jc.cross_validate(model, X, NOISE[:, 0], groups=GROUPS, cv=2)
    Witness.straddled.clear()
    with config_context(enable_metadata_routing=True):
        jc.cross_validate(search(search(), ms, cv=ms.GroupKFold(2)), X, NOISE[:, 0], groups=GROUPS)
    assert Witness.straddled and not any(Witness.straddled)


@pytest.mark.parametrize("scoring", ["rmse", "mae", "bias", "neg_mean_squared_error"])
def test_a_greater_score_is_better(scoring):
    inner = jc.GridSearchCV(Witness(), {}, scoring=scoring, cv=2)
    for outer in jc, ms:
        found = outer.GridSearchCV(inner, {"estimator__shift": [-9, 0, 9]}, cv=2)
        assert found.fit(NOISE, NOISE[:, 0]).best_params_ == {"estimator__shift": 0}


TABLE = pd.DataFrame({"y": NOISE[:, 0], "x": NOISE[:, 1]})


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize(
    "model",
    [jc.LinearRegression(), make_pipeline(StandardScaler(), Ridge())],
    ids=["ours", "theirs"],
)
@pytest.mark.filterwarnings("ignore:The column 'y' equals y")
def test_the_target_is_never_a_feature(model, library):
    module = pytest.importorskip(library)
    table = (module.table if library == "pyarrow" else module.DataFrame)(TABLE)
    expected = jc.cross_validate(model, TABLE[["x"]], TABLE["y"])["test_score"]
    for y in table["y"], TABLE["y"].to_numpy():
        assert_allclose(jc.cross_validate(model, table, y)["test_score"], expected)
        found = jc.GridSearchCV(model, {}).fit(table, y)
        assert found.best_score_ == pytest.approx(expected.mean())
        assert_allclose(found.predict(table), found.predict(TABLE[["x"]]))
        assert found.score(table, y) < 0.1


def test_a_pipelines_earlier_steps_do_not_see_the_formulas_response():
    def total(table):
        return table.sum(axis=1).to_frame("total")

    model = make_pipeline(FunctionTransformer(total), jc.LinearRegression(formula="abs(y) ~ total"))
    table = TABLE.assign(y=100 * TABLE["y"].abs())
    assert jc.cross_validate(model, table)["test_score"].max() < 0.5
    assert jc.GridSearchCV(model, {}).fit(table).score(table) < 0.1


def test_doubtful_targets_among_the_features_are_named():
    table = TABLE.assign(y=np.where(TABLE["y"] > 0, "yes", "no"))
    is_yes = table["y"] == "yes"
    for X, y, message in [
        (table, is_yes, "named like the column 'y'"),
        (table, is_yes.to_numpy(), "recoding of the column 'y'"),
        (np.c_[NOISE, is_yes], is_yes, "equals column 2"),
    ]:
        with pytest.warns(UserWarning, match=f"{message}.*still a feature"):
            jc.cross_validate(jc.CARTClassifier(), X, y)
    with pytest.warns(UserWarning, match="'y' equals y"):
        jc.cross_validate(jc.CARTClassifier(), table, table["y"].to_numpy())
    dropping = make_pipeline(FunctionTransformer(lambda X: X.drop(columns="y")), Ridge())
    with pytest.raises(KeyError, match="'y' is the target or an index"):
        jc.cross_validate(dropping, TABLE, TABLE["y"])
    by_position = make_pipeline(ColumnTransformer([("x", "passthrough", [1])]), Ridge())
    with pytest.raises(ValueError, match="by position"):
        jc.cross_validate(by_position, TABLE, TABLE["y"])


@pytest.mark.parametrize(
    "ids", [[2020.1, 2020.2, 2021.1, 2021.2], list("abcd"), ["2", "9", "10", "11"], [-2, 0, 1, 7]]
)
def test_every_fold_id_is_a_fold(ids):
    folds = jc.cross_validate(Ridge(), NOISE, i, cv=np.array(ids)[i % 4]).folds
    assert_array_equal(folds.assignment, i % 4)
    with pytest.raises(ValueError, match="cv is missing at row 3"):
        jc.cross_validate(Ridge(), NOISE, i, cv=[*ids[:3], None] * 30)


LOSS = np.array([[0, 1], [4, 0]])


def mean_loss(model, X, y):
    return (confusion_matrix(y, model.predict(X)) * LOSS).sum() / len(y)


def shared_table(name, target):
    X = pd.read_csv(first_present(SHARED / "data" / f"{name}.csv.gz"))
    X = X.drop(columns="duration", errors="ignore")  # A call's length is known only afterwards.
    y, is_train = X.pop(target), X.pop("train_test") == "train"
    return (X[is_train], y[is_train]), (X[~is_train], y[~is_train])


def test_a_loss_matrix_decides_the_choice():
    X = jc.datasets.load_titanic("train")
    y, grid = X.pop("survived"), {"cp": [0.002, 0.02, 0.1, 1]}
    tree, cv = jc.CARTClassifier(loss_matrix=LOSS), ms.KFold(3, shuffle=True, random_state=0)
    expected = ms.GridSearchCV(tree, grid, cv=cv, scoring=lambda *rows: -mean_loss(*rows)).fit(X, y)
    for model, prefix in (tree, ""), (piped(tree), "cartclassifier__"):
        found = jc.GridSearchCV(model, {f"{prefix}cp": grid["cp"]}, cv=cv).fit(X, y)
        assert found.metrics_ == {"score": "loss"}
        assert_allclose(
            found.cv_results_["mean_test_score"], -expected.cv_results_["mean_test_score"]
        )
        assert found.best_index_ == expected.best_index_
        assert (
            found.score(X, y) == found.scorer_(found, X, y) == pytest.approx(expected.score(X, y))
        )
    report = jc.compare({"plain": jc.CARTClassifier(), "costs": tree}, X, y, cv=cv)
    assert report.best == "costs"
    assert report.table["cv_accuracy"].idxmax() == "plain"
    with pytest.raises(ValueError, match="needs an estimator that has a loss_matrix"):
        jc.cross_validate(jc.CARTClassifier(), X, y, scoring="loss")


def test_tuning_by_loss_pays_on_the_bank_table():
    (X, y), test = shared_table("bank", "y")
    tree = jc.CARTClassifier(loss_matrix=LOSS)
    tuned = jc.GridSearchCV(tree, {"cp": np.geomspace(1e-4, 0.1, 13)}).fit(X, y)
    assert mean_loss(tuned, *test) < 0.312 < mean_loss(tree.fit(X, y), *test)


def test_the_default_cp_makes_a_grid_on_the_adult_table_pointless():
    train, _ = shared_table("adult", "income")
    grid = {"max_depth": [4, 6, 8, 10, 12], "min_samples_leaf": [1, 10, 50]}
    with pytest.warns(UserWarning, match=r"all 15 candidates tie.*cp=0.01"):
        jc.GridSearchCV(jc.CARTClassifier(), grid, scoring="auc").fit(*train)


def test_a_grid_that_changes_nothing_says_so(recwarn):
    X = jc.datasets.load_titanic("train")
    y, grid = X.pop("survived"), {"max_depth": [4, 8], "min_samples_leaf": [1, 5]}
    jc.GridSearchCV(jc.CARTClassifier(cp=None), grid, scoring="auc").fit(X, y)
    assert not recwarn
    with pytest.warns(UserWarning, match=r"grid changes nothing.*cp=0.2.*cp=None"):
        jc.GridSearchCV(jc.CARTClassifier(cp=0.2), grid, scoring="auc").fit(X, y)


def test_other_estimators_that_split_rows_work_beside_groups():
    frozen = FrozenEstimator(search().fit(NOISE, NOISE[:, 0]))
    for model in [
        make_pipeline(TargetEncoder(), Ridge()),
        RidgeCV(store_cv_results=True),
        AdaBoostRegressor(RidgeCV(), n_estimators=2),
        StackingRegressor([("a", frozen)]),
    ]:
        scores = jc.cross_validate(model, np.c_[GROUPS], NOISE[:, 0], groups=GROUPS, cv=2)
        assert scores["test_score"].max() < 0.1


@pytest.mark.parametrize("cv", [i % 3, [(i[::2], i[1::2])]], ids=["ids", "pairs"])
def test_given_splits_that_divide_groups_say_so(cv, recwarn):
    jc.cross_validate(Ridge(), NOISE, i, cv=GROUPS % 3, groups=GROUPS)
    assert not recwarn
    with pytest.warns(UserWarning, match="one group on both sides"):
        jc.cross_validate(Ridge(), NOISE, i, cv=cv, groups=GROUPS)


@pytest.mark.filterwarnings("ignore:The column 'y' equals y")
def test_the_target_is_no_feature_in_records_in_another_width_or_where_a_pipeline_drops_it():
    dropping = ColumnTransformer([("y", "drop", ["y"])], remainder="passthrough")
    for model, X, y in [
        (jc.LinearRegression(), TABLE.to_dict("records"), "y"),
        (jc.LinearRegression(), TABLE.to_records(index=False), TABLE["y"]),
        (make_pipeline(DictVectorizer(), Ridge()), TABLE.to_dict("records"), TABLE["y"].tolist()),
        (Ridge(), TABLE, TABLE["y"].to_numpy("float32")),
        (make_pipeline(dropping, Ridge()), TABLE, TABLE["y"]),
    ]:
        assert jc.compare({"m": model}, X, y, cv=3).table.loc["m", "cv_r2"] < 0.1
    assert jc.GridSearchCV(Ridge(), {}).fit(TABLE, TABLE).best_score_ > 0.99


@pytest.mark.parametrize("index", [i, [i // 60, i % 60]], ids=["one", "two"])
def test_an_index_that_became_columns_reaches_no_model(index):
    text = TABLE.sort_values("y").set_index(index).to_csv()
    models = {"ours": jc.LinearRegression(), "theirs": make_pipeline(StandardScaler(), Ridge())}
    assert jc.compare(models, pd.read_csv(io.StringIO(text)), "y").table["cv_r2"].max() < 0.1
