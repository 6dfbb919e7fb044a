import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxcart.datasets import load_titanic
from jaxcart.estimators.linear import LogisticRegression
from jaxcart.estimators.trees.cart import CARTClassifier, CARTRegressor
from jaxcart.selection import GridSearchCV, compare
from tests.cases import case_names, case_tables, load_case


@pytest.mark.parametrize("name", case_names("caret"))
def test_scores_and_the_chosen_cp_match_caret(name):
    case = load_case("caret", name)
    rows, expected = case_tables(case), case["results"]["xy"]
    classify = case["params"]["method"] == "class"
    metrics = ["accuracy", "kappa"] if classify else ["rmse", "mae"]
    search = GridSearchCV(
        CARTClassifier() if classify else CARTRegressor(),
        {"cp": case["params"]["cp_grid"]},
        cv=case["folds"],
        scoring=metrics,
        error_score="raise",
    ).fit(rows.X, rows.y)

    decided = np.ones((50, 10), bool)  # Elsewhere a complexity equals the cp, and rounding decides.
    for cp, fold in expected["boundary_cells"]:
        decided[cp, fold] = False
    for metric in metrics:
        ours = np.column_stack([search.cv_results_[f"split{i}_test_{metric}"] for i in range(10)])
        assert_allclose(ours[decided], np.array(expected["per_fold"][metric])[decided], 1e-9, 1e-12)
        tidy = search.results_.query("metric == @metric")[decided.all(1)]
        sd = np.array(expected["sd"][metric])[decided.all(1)]
        assert_allclose(tidy["std_error"] * 10**0.5, sd, 1e-9, 1e-12)
    assert search.best_params_ == {"cp": expected["best_cp"]}
    same = assert_array_equal if classify else assert_allclose
    same(search.predict(rows.X_test), expected["test"]["value"])


def test_the_main_job_gives_the_known_titanic_figures():
    models = {
        "CART": CARTClassifier(),
        "logit": LogisticRegression(),
        "probit": LogisticRegression(link="probit"),
        "CART, tuned": GridSearchCV(CARTClassifier(), {"cp": np.arange(1, 51) / 100}),
    }
    report = compare(models, load_titanic("train"), "survived", test=load_titanic("test"))
    figures = report.table[["train_accuracy", "test_accuracy"]].round(4).to_numpy()
    assert figures[:3].tolist() == [[0.8157, 0.7795], [0.7866, 0.7677], [0.7904, 0.7638]]
    assert report.table["cv_accuracy"].idxmin() == "baseline"
