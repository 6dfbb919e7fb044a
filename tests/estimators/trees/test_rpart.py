"""Every reference tree. Each way in which a case differs from rpart is named here."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.metrics import confusion_matrix

from jaxcart import CARTClassifier
from tests.cases import case_names, case_tables, load_case
from tests.estimators.trees.rpart import close, compare_nodes, estimator_for, fit, node_numbers

# Nodes where rounding made rpart take a later one of several equally good features.
TIED_NODES = {"soybean_default": [41, 739, 6], "soybean_surrogatestyle1": [27, 14]}

STAYING_ROW = "rpart charges a held-out row that stays at an inner node with another row's error"
TIED_MAJORITY = "in fold 3, rpart leaves rows at a node whose majority is tied"
XERROR_DIFFERS = {
    "cu_price_anova": TIED_MAJORITY,
    "airquality_usesurrogate0": STAYING_ROW,
    "titanic_full_usesurrogate0": STAYING_ROW,
    "titanic_full_usesurrogate1": STAYING_ROW,
    "titanic_full_usesurrogate2": TIED_MAJORITY,
    "scat_species": "folds 0, 1, 4 and 8 have tied splits",
    "soybean_surrogatestyle1": "every fold has tied splits",
}

TESTED_APART = {"titanic_root_only", "titanic_weights_zero", "titanic_full_no_surrogates"}


def fit_case(name, **options):
    case = load_case("tree", name)
    tables = case_tables(case)
    is_lossless = max(feature["n_distinct"] for feature in case["data"]["features"]) <= 1024
    max_bins = "auto" if is_lossless else None
    model = estimator_for(case["params"], xval=case["folds"], max_bins=max_bins)
    return case, tables, fit(model.set_params(**options), tables.X, tables.y, tables.weights)


def assert_same_cp_table(model, table, *, xerror=True):
    assert list(model.cp_table_["cp"]) == close(table["cp"])
    assert list(model.cp_table_["n_splits"]) == table["nsplit"]
    assert list(model.cp_table_["rel_error"]) == close(table["rel_error"])
    for column in ("xerror", "xstd") if xerror else ():
        # rpart reads the loss matrix transposed here.
        expected = table.get(f"{column}_untransposed", table[column])
        assert list(model.cp_table_[column]) == close(expected)


def assert_same_predictions(model, X, expected, levels, ties=()):
    def is_comparable(number):
        return not any(number >> shift in ties for shift in range(1, number.bit_length()))

    rows = np.flatnonzero([is_comparable(number) for number in expected["node"]])
    numbers, predictions = node_numbers(model)[model.apply(X)], model.predict(X)
    np.testing.assert_array_equal(numbers[rows], np.array(expected["node"])[rows])
    values = list(np.array(expected["value"])[rows])
    if levels is None:
        assert list(predictions[rows]) == close(values)
    else:
        assert [levels[code] for code in predictions[rows]] == values


@pytest.mark.parametrize("name", sorted(set(case_names("tree")) - TESTED_APART))
def test_tree_is_rparts(name):
    case, tables, model = fit_case(name)
    results, ties = case["results"], TIED_NODES.get(name, [])
    assert compare_nodes(model, results["nodes"]) == ties
    assert set(ties) <= set(case["ties"]["between_features"])
    assert_same_cp_table(model, results["cptable"], xerror=name not in XERROR_DIFFERS)
    if not ties:
        assert model.summary().importance.to_dict() == close(results["variable_importance"])
        ends = node_numbers(model)[model.apply(tables.X)]
        np.testing.assert_array_equal(ends, results["fitted_node"])
    levels = case["data"]["target"].get("levels")
    for X, rows in ((tables.X, "train"), (tables.X_test, "test")):
        if len(X):
            assert_same_predictions(model, X, results[rows], levels, ties)


@pytest.mark.parametrize("name", XERROR_DIFFERS)
def test_where_rparts_xerror_differs_ours_is_that_of_separate_fits(name):
    case, tables, model = fit_case(name)
    X, folds, root_risk = tables.X, np.array(case["folds"]), model.tree_.nodes.risk[0]
    is_anova = case["params"]["method"] == "anova"
    truth = np.asarray(tables.y if is_anova else tables.y.cat.codes, float)
    # As numbers, ordered levels on a midpoint go where rpart's cross-validation sends them.
    ordered = [column for column in X if getattr(X[column].dtype, "ordered", False)]
    X = X.assign(**{column: X[column].cat.codes.replace(-1, np.nan) for column in ordered})
    cps = model.cp_table_["cp"].to_numpy()
    errors = np.zeros((len(cps), len(X)))
    for fold in np.unique(folds):
        train = folds != fold
        grown = fit(clone(model).set_params(cp=0, xval=0), X[train], tables.y[train], None)
        scale = root_risk * train.mean() / grown.tree_.nodes.risk[0]
        for row, cp in enumerate([10 * cps[0], *np.sqrt(cps[1:] * cps[:-1])]):
            misses = grown.prune(cp * scale).predict(X[~train]) - truth[~train]
            errors[row, ~train] = misses**2 if is_anova else misses != 0
    assert list(model.cp_table_["xerror"]) == close(list(errors.sum(1) / root_risk))
    assert list(model.cp_table_["xstd"]) == close(list(errors.std(1) * len(X) ** 0.5 / root_risk))


def test_a_bare_root_is_cross_validated_and_keeps_the_cp_of_the_fit():
    """rpart reports a by-product of its search as the cp, and an xerror of 0."""
    case, tables, model = fit_case("titanic_root_only")
    assert compare_nodes(model, case["results"]["nodes"]) == []
    assert model.cp_table_.iloc[0, :4].tolist() == [case["params"]["cp"], 0, 1, 1]
    assert_same_predictions(model, tables.X_test, case["results"]["test"], ["died", "survived"])


def test_rows_of_weight_zero_are_absent():
    """rpart counts them in a node's rows and lets them place surrogate thresholds."""
    case, tables, model = fit_case("titanic_weights_zero")
    assert_same_cp_table(model, case["results"]["cptable"])
    assert_same_predictions(model, tables.X_test, case["results"]["test"], ["died", "survived"])
    kept = tables.weights > 0
    without = fit(
        clone(model).set_params(xval=0), tables.X[kept], tables.y[kept], tables.weights[kept]
    )
    assert without.summary().splits.equals(model.summary().splits)
    assert without.to_text() == model.to_text()


def test_without_surrogates_rows_still_follow_the_majority():
    """rpart leaves them at the node while fitting, as `use_surrogate=1` does here."""
    case, tables, model = fit_case("titanic_full_no_surrogates")
    assert (model.tree_.nodes.split[model.apply(tables.X)] < 0).all()
    leaves = model.tree_.nodes.split < 0
    assert model.tree_.nodes.rows[leaves].sum() == len(tables.X)

    case, tables, model = fit_case("titanic_full_no_surrogates", use_surrogate=1)
    assert compare_nodes(model, case["results"]["nodes"]) == []
    assert_same_cp_table(model, case["results"]["cptable"], xerror=False)
    ends = node_numbers(model)[model.apply(tables.X)]
    np.testing.assert_array_equal(ends, case["results"]["fitted_node"])


@pytest.mark.parametrize(
    ("name", "table", "accuracy"),
    [("stevens_minbucket25", None, 0.659), ("stevens_cp018", [59, 18, 29, 64], 0.724)],
)
def test_supreme_court_figures(name, table, accuracy):
    tables = case_tables(load_case("tree", name))
    options = {"cp": 0.18} if table else {"min_samples_leaf": 25}
    model = CARTClassifier(**options).fit(tables.X, tables.y)
    assert round(model.score(tables.X_test, tables.y_test), 3) == accuracy
    if table:
        assert (
            confusion_matrix(tables.y_test, model.predict(tables.X_test)).ravel().tolist() == table
        )


@pytest.mark.parametrize("name", ["adult_cp001", "bank_information", "diamonds_price"])
def test_default_bins_cost_almost_nothing(name):
    case, tables, model = fit_case(name, max_bins="auto", xval=0)
    ours, exact = model.predict(tables.X_test), np.array(case["results"]["test"]["value"])
    if case["params"]["method"] == "anova":
        rmse = [np.sqrt(np.mean((values - tables.y_test) ** 2)) for values in (ours, exact)]
        assert rmse[0] == pytest.approx(rmse[1], rel=0.005)
    else:
        accuracy = np.mean(ours == tables.y_test.cat.codes)
        assert accuracy == pytest.approx(np.mean(exact == tables.y_test), abs=0.002)
