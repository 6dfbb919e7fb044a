import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, model_selection
from sklearn.base import clone

from jaxcart import (
    CARTClassifier,
    GridSearchCV,
    RandomForestClassifier,
    RandomForestRegressor,
    compare,
    datasets,
)
from jaxcart.training.trees import forests
from tests.cases import case_names, case_tables, load_case


@pytest.fixture(scope="module")
def penguins():
    table = datasets.load_penguins("train")
    return table.drop(columns="species"), table["species"]


def errors(model, tables):
    """Out of bag, on the test rows, and there as ranger predicts: by the trees' votes."""
    model.fit(tables.X, tables.y)
    if not hasattr(model, "classes_"):
        misses = model.oob_prediction_ - tables.y, model.predict(tables.X_test) - tables.y_test
        return [np.mean(misses[i] ** 2) for i in (0, 1, 1)]
    rows, cpu = model.schema_.encode(tables.X_test), jax.devices("cpu")[0]
    values = (model.forest_.total(rows, cpu, tree, tree + 1) for tree in range(model.n_estimators))
    votes = sum(np.eye(len(model.classes_))[own.argmax(1)] for own in values)
    by_votes = np.mean(model.classes_[votes.argmax(1)] != tables.y_test)
    return 1 - model.oob_score_, 1 - model.score(tables.X_test, tables.y_test), by_votes


@pytest.mark.parametrize("name", case_names("ranger"))
def test_errors_lie_within_rangers_spread(name, monkeypatch):
    # In ranger, a node that draws in vain is a leaf. With a cp of 0 it is one here too.
    monkeypatch.setattr(forests, "make_controls", functools.partial(forests.make_controls, cp=0))
    case = load_case("ranger", name)
    tables, params = case_tables(case), case["params"]
    # ranger makes every factor ordered before it grows any tree.
    for column in tables.X.select_dtypes("category"):
        levels = tables.X[column].cat.categories
        if params["respect_unordered_factors"] == "order":
            levels = (
                tables.y.cat.codes.groupby(tables.X[column], observed=False)
                .mean()
                .sort_values()
                .index
            )
        for X in (tables.X, tables.X_test):
            X[column] = X[column].cat.set_categories(list(levels), ordered=True)
    kind = RandomForestRegressor if params["error"] == "mse" else RandomForestClassifier
    ours = np.mean(
        [errors(kind(oob_score=True, random_state=seed), tables) for seed in range(3)], 0
    )
    out_of_bag, test = case["results"]["oob_error"], case["results"]["test_error"]
    assert ours[0] == pytest.approx(out_of_bag["mean"], abs=2.5 * out_of_bag["sd"])
    assert ours[1] <= test["mean"] + 2.5 * test["sd"]
    assert ours[2] == pytest.approx(test["mean"], abs=2.5 * test["sd"])


@pytest.mark.parametrize("name", ["adult_cp001", "bank_information", "diamonds_price"])
def test_accuracy_is_at_least_scikit_learns_within_noise(name):
    tables = case_tables(load_case("tree", name))
    if name.startswith("diamonds"):
        ours, theirs = RandomForestRegressor, ensemble.RandomForestRegressor
        X, y = tables.X[::5], tables.y[::5]  # The table is sorted.
    else:
        ours, theirs = RandomForestClassifier, ensemble.RandomForestClassifier
        X, y = tables.X[::4], tables.y[::4]

    def coded(X):
        return X.assign(**{column: X[column].cat.codes for column in X.select_dtypes("category")})

    score = ours(n_estimators=50).fit(X, y).score(tables.X_test, tables.y_test)
    peer = theirs(n_estimators=50, max_features="sqrt", random_state=0).fit(coded(X), y)
    assert score > peer.score(coded(tables.X_test), tables.y_test) - 0.004


def test_on_few_features_of_few_values_the_errors_are_scikit_learns():
    """Here many nodes draw again."""
    table = datasets.load_titanic("train")
    X = np.c_[table["pclass"].cat.codes, table["sex"].cat.codes, table["age"]]
    y, options = table["survived"].cat.codes, {"oob_score": True, "random_state": 0}
    ours, theirs = (
        np.mean((kind(n_estimators=500, **options).fit(X, y).oob_decision_function_[:, 1] - y) ** 2)
        for kind in (RandomForestClassifier, ensemble.RandomForestClassifier)
    )
    assert ours == pytest.approx(theirs, abs=0.003)


def test_one_tree_on_all_rows_and_features_is_a_cart(penguins):
    forest = RandomForestClassifier(n_estimators=1, bootstrap=False, max_features=None).fit(
        *penguins
    )
    tree = CARTClassifier(cp=None, min_samples_split=2, missing="learn").fit(*penguins)
    new = datasets.load_penguins("test")
    np.testing.assert_array_equal(forest.predict_proba(new), tree.predict_proba(new))
    np.testing.assert_allclose(forest.feature_importances_, tree.feature_importances_)


def test_class_weights_act_once_and_also_where_leaves_are_pure(penguins):
    options, new = {"class_weight": [1, 50, 2]}, datasets.load_penguins("test")
    forest = RandomForestClassifier(
        n_estimators=1, bootstrap=False, max_features=None, max_depth=1, **options
    )
    tree = CARTClassifier(cp=None, max_depth=1, min_samples_split=2, missing="learn", **options)
    np.testing.assert_allclose(
        *(model.fit(*penguins).predict_proba(new) for model in (forest, tree))
    )
    plain, weighted = (
        RandomForestClassifier(n_estimators=30, **own).fit(*penguins) for own in ({}, options)
    )
    assert (weighted.predict(new) == "Chinstrap").sum() > (
        plain.predict(new) == "Chinstrap"
    ).sum() + 5


def test_a_larger_forest_begins_with_the_smaller_one_and_seeds_differ(penguins):
    small, large, other = (
        RandomForestClassifier(n_estimators=size, random_state=seed).fit(*penguins)
        for size, seed in [(7, 1), (40, 1), (7, 2)]
    )
    jax.tree.map(np.testing.assert_array_equal, small.forest_.trees, large.forest_.trees[:7])
    assert (small.predict_proba(penguins[0]) != other.predict_proba(penguins[0])).any()


def test_bootstraps_leave_out_every_row_equally_often(penguins):
    bags = RandomForestClassifier(n_estimators=1).fit(*penguins).bags_
    counts = np.bincount(np.concatenate([bags.outside(tree) for tree in range(2000)]))
    assert len(counts) == bags.n_rows
    np.testing.assert_allclose(counts / 2000, np.exp(-1), atol=0.045)


def test_out_of_bag_figures_tell_signal_from_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    y = 3 * X[:, 0] + X[:, 1] + rng.normal(size=600)
    model = RandomForestRegressor(n_estimators=60, max_features=None, oob_score=True).fit(X, y)
    # Shuffling a unit normal feature with slope b adds 2 b² to the squared error.
    np.testing.assert_allclose(model.oob_importances(), [18, 2, 0, 0], rtol=0.2, atol=0.15)
    assert model.oob_score_ == pytest.approx(10 / 11, abs=0.03)
    assert clone(model).fit(X, rng.permutation(y)).oob_score_ < 0

    copy = pickle.loads(pickle.dumps(model))
    assert copy.oob_importances(X, y).equals(model.oob_importances())
    for arguments in [(), (X[::-1], y[::-1])]:
        with pytest.raises(ValueError, match="the very rows"):
            copy.oob_importances(*arguments)


def test_labels_changed_after_the_fit_do_not_reach_the_importances():
    X = np.random.default_rng(0).normal(size=(600, 4))
    y = (X[:, 0] > 0).astype(np.int32)
    model = RandomForestClassifier(n_estimators=30).fit(X, y)
    before = model.oob_importances()
    y[:] = 1 - y
    assert model.oob_importances().equals(before)


def test_a_grid_over_sizes_grows_one_forest_a_fold_and_equals_separate_fits(penguins, monkeypatch):
    from jaxcart.estimators.forests import models

    sizes, grow = [], models.grow_forest
    monkeypatch.setattr(
        models,
        "grow_forest",
        lambda plan, advance: sizes.append(plan.n_trees) or grow(plan, advance),
    )
    model, grid = RandomForestClassifier(downsample=1.5), {"n_estimators": [30, 2, 9]}
    options = {
        "cv": model_selection.KFold(3, shuffle=True, random_state=0),
        "scoring": "neg_brier_score",
        "refit": False,
    }
    ours = GridSearchCV(model, grid, **options).fit(*penguins)
    assert sizes == [30, 30, 30]
    theirs = model_selection.GridSearchCV(model, grid, **options).fit(*penguins)
    for fold in range(3):
        key = f"split{fold}_test_score"
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], rtol=1e-12)


def test_a_forest_is_compared_like_any_model(penguins):
    report = compare({"forest": RandomForestClassifier(n_estimators=20)}, *penguins, cv=3)
    assert report.table.loc["forest", "cv_accuracy"] > 0.95


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_features": 8}, "more than the 7 features"),
        ({"max_features": "all"}, "max_features must be 'sqrt' or 'log2'"),
        ({"max_samples": 1.5}, "max_samples must be"),
        ({"n_estimators": 0}, "n_estimators must be"),
        ({"bootstrap": False, "oob_score": True}, "none is out of bag"),
    ],
)
def test_bad_options_are_named(penguins, options, message):
    with pytest.raises(ValueError, match=message):
        RandomForestClassifier(**options).fit(*penguins)


@pytest.mark.parametrize("change", [np.nan_to_num, lambda X, copy: X.__setitem__((1, 1), 9)])
def test_out_of_bag_importances_refuse_rows_that_have_changed(change):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y, X[::5, 0] = X[:, 0] > 0, np.nan
    forest = RandomForestClassifier(n_estimators=3).fit(X, y)
    pd.testing.assert_series_equal(forest.oob_importances(), forest.oob_importances(X.copy(), y))
    change(X, copy=False)
    with pytest.raises(ValueError, match="very rows"):
        forest.oob_importances()


def test_row_weights_draw_the_bootstrap():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 300, 6))
    y = X[:, 0] + rng.normal(size=300) > 1.7
    weight = np.where(y, 10.0, 1.0) * (np.arange(300) > 5)
    forest = RandomForestClassifier(n_estimators=200)
    plain = forest.fit(X, y).predict_proba(new)[:, 1].mean()
    weighted = forest.fit(X, y, weight).predict_proba(new)[:, 1].mean()
    assert weighted > 1.3 * plain

    bags = forest.bags_.given(forest._read(X, y, weight))
    counts = np.bincount(np.concatenate([bags.inside(tree) for tree in range(3000)]))
    np.testing.assert_allclose(counts / 3000, 294 * weight / weight.sum(), rtol=0.15)
    # Drawn by weight, the rows count alike: a root's share is that of its sample.
    stump = clone(forest).set_params(n_estimators=1, max_depth=0).fit(X, y, weight)
    assert stump.predict_proba(new[:1])[0, 1] == pytest.approx(y[bags.inside(0)].mean())


def test_balancing_cancels_what_a_whole_class_weighs():
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(300, 6)), rng.uniform(0.5, 2, 300)
    y, forest = X[:, 0] > 0.5, RandomForestClassifier(n_estimators=9, class_weight="balanced")
    found = [forest.fit(X, y, weight * scale**y).predict_proba(X) for scale in (1, 1024)]
    np.testing.assert_allclose(*found)


def test_rows_too_heavy_to_be_left_out_are_named_with_their_weight():
    X, weight = np.random.default_rng(0).normal(size=(300, 6)), np.append(299, np.ones(299))
    with pytest.warns(UserWarning, match="1 training rows, with 50% of the weight"):
        RandomForestClassifier(n_estimators=50, oob_score=True).fit(X, X[:, 0] > 0, weight)


def test_a_weighted_forest_keeps_no_weights_and_finds_its_left_out_rows_again():
    rng = np.random.default_rng(0)
    X, weight = rng.normal(size=(600, 4)), rng.lognormal(size=600)
    forest = RandomForestRegressor(n_estimators=30).fit(X, y := rng.normal(size=600), weight)
    copy = pickle.loads(pickle.dumps(forest))
    assert not any(isinstance(field, np.ndarray) for field in vars(copy.bags_).values())
    importances = copy.oob_importances(X, y, weight)
    assert importances.equals(forest.oob_importances())
    assert (abs(importances) < 0.15).all()  # Rows that a tree had learnt would make noise matter.


@pytest.mark.parametrize("bootstrap", [True, False])
def test_equal_weights_change_no_forest(penguins, bootstrap):
    forest = RandomForestClassifier(n_estimators=5, bootstrap=bootstrap)
    expected = forest.fit(*penguins).predict_proba(penguins[0])
    found = forest.fit(*penguins, sample_weight=4).predict_proba(penguins[0])
    np.testing.assert_allclose(found, expected)
