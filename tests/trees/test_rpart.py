"""Every reference tree. Each way in which a case may differ from rpart is listed here."""

import numpy as np
import pytest

from tests.cases import case_names, case_tables, load_case
from tests.trees.rpart import close, compare_nodes, estimator_for, fit, node_numbers


@pytest.mark.parametrize("name", case_names("tree"))
def test_tree_is_rparts(name):
    case = load_case("tree", name)
    tables, results = case_tables(case), case["results"]
    is_lossless = max(feature["n_distinct"] for feature in case["data"]["features"]) <= 1024
    model = estimator_for(
        case["params"], xval=case["folds"], max_bins="auto" if is_lossless else None
    )
    fit(model, tables.X, tables.y, tables.weights)

    assert compare_nodes(model, results["nodes"]) == []
    table = results["cptable"]
    assert list(model.cp_table_["cp"]) == close(table["cp"])
    assert list(model.cp_table_["n_splits"]) == table["nsplit"]
    assert list(model.cp_table_["rel_error"]) == close(table["rel_error"])
    assert model.summary().importance.to_dict() == close(results["variable_importance"] or {})
    numbers = node_numbers(model)
    np.testing.assert_array_equal(numbers[model.apply(tables.X)], results["fitted_node"])
    np.testing.assert_array_equal(numbers[model.apply(tables.X_test)], results["test"]["node"])
    for column in ("xerror", "xstd"):
        assert list(model.cp_table_[column]) == close(
            table.get(f"{column}_untransposed", table[column])
        ), case["ties"]
