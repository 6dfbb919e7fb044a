"""R's glm, lm and glmnet, with default settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxcart.datasets import load_titanic
from jaxcart.estimators.linear import LinearRegression, LogisticRegression, SeparationWarning
from tests.cases import case_names, case_tables, load_case


def column(results, name):
    return np.array([row[name] for row in results["coefficients"]], float)


@pytest.mark.parametrize("name", sorted(set(case_names("glm")) - {"iris_separated"}))
def test_glm(name):
    case = load_case("glm", name)
    rows, expected = case_tables(case), case["results"]
    model = LogisticRegression(link=case["params"]["link"]).fit(rows.X, rows.y, rows.weights)
    summary = model.summary()
    table = summary.coefficients

    assert list(model.classes_) == case["data"]["target"]["levels"]
    assert list(table.index) == [row["term"] for row in expected["coefficients"]]
    assert_allclose(table.estimate, np.array(expected["tight_estimates"], float), rtol=1e-6)
    assert_allclose(table.std_error, column(expected, "std_error"), rtol=1e-4)
    assert_allclose(table.statistic, column(expected, "statistic"), rtol=1e-4)
    # A p-value magnifies the relative error of its z by about z².
    assert_allclose(
        np.log(table.p_value + 1e-300), np.log(column(expected, "p_value") + 1e-300), rtol=2e-4
    )
    assert not model.coef_[0, column(expected, "aliased")[1:] == 1].any()
    for figure in ("deviance", "null_deviance", "aic", "df_residual", "df_null"):
        assert getattr(summary, figure) == pytest.approx(expected[figure], rel=1e-6)
    # These are R's at its default stopping rule, which for probit is 1e-5 from the optimum.
    close = {"rtol": 1e-6, "atol": 1e-4 if model.link == "probit" else 1e-6}
    assert_allclose(summary.residual_quantiles, expected["residual_quantiles"], **close)
    for X, wanted in (rows.X, expected["train"]), (rows.X_test, expected["test"]):
        if wanted:
            assert_allclose(model.decision_function(X), wanted["link"], **close)
            assert_allclose(model.predict_proba(X)[:, 1], wanted["response"], **close)


def test_separated_glm():
    case = load_case("glm", "iris_separated")
    rows = case_tables(case)
    with pytest.warns(SeparationWarning, match="Petal.Length"):
        model = LogisticRegression().fit(rows.X, rows.y)
    positive = np.array(case["results"]["test"]["response"]) > 0.5
    assert_array_equal(model.predict(rows.X_test), model.classes_[positive.astype(int)])


@pytest.mark.parametrize("name", case_names("lm"))
def test_lm(name):
    case = load_case("lm", name)
    rows, expected = case_tables(case), case["results"]
    model = LinearRegression().fit(rows.X, rows.y, rows.weights)
    summary = model.summary()

    assert list(summary.coefficients.index) == [row["term"] for row in expected["coefficients"]]
    for figure in ("estimate", "std_error", "statistic", "p_value"):
        assert_allclose(summary.coefficients[figure], column(expected, figure), rtol=1e-6)
    for figure in ("deviance", "df_residual", "sigma", "r_squared", "adj_r_squared", "aic"):
        assert getattr(summary, figure) == pytest.approx(expected[figure], rel=1e-6)
    assert_allclose(summary.f_test[:3], list(expected["f_statistic"].values()), rtol=1e-6)
    assert_allclose(summary.residual_quantiles, expected["residual_quantiles"], rtol=1e-6)
    for X, wanted in (rows.X, expected["train"]), (rows.X_test, expected["test"]):
        if wanted:
            assert_allclose(model.predict(X), wanted["response"], rtol=1e-6)


def glmnet_model(case, rows, strength):
    """glmnet divides a Gaussian model's ridge term by the target's standard deviation."""
    params = case["params"]
    lasso, ridge = params["alpha"], 1 - params["alpha"]
    kind = LogisticRegression
    if params["family"] == "gaussian":
        kind, ridge = LinearRegression, ridge / rows.y.std(ddof=0)
    total = lasso + ridge
    return kind(alpha=strength * total, l1_ratio=lasso / total, standardize=params["standardize"])


@pytest.mark.parametrize("name", case_names("glmnet"))
def test_glmnet_path(name):
    case = load_case("glmnet", name)
    rows, expected = case_tables(case), case["results"]
    model = glmnet_model(case, rows, 1)
    alphas = model.alpha * np.array(case["params"]["lambda"])
    path = model.path(rows.X, rows.y, rows.weights, alphas=alphas)

    assert list(path.coef_names) == expected["columns"]
    assert_allclose(path.coef, expected["coefficients"], rtol=1e-5)  # So zeros are exact.
    assert_allclose(path.intercept, expected["intercept"], rtol=1e-5)
    assert_array_equal(path.n_nonzero, expected["df"])
    assert_allclose(path.deviance_ratio, expected["dev_ratio"], atol=1e-8)
    automatic = model.path(rows.X, rows.y, rows.weights, alphas=3)
    assert automatic.alphas[0] == pytest.approx(model.alpha * expected["lambda_max"], rel=1e-6)
    assert automatic.n_nonzero[0] == 0


@pytest.mark.parametrize("name", case_names("glmnet"))
def test_glmnet_single_fits(name):
    case = load_case("glmnet", name)
    rows, expected = case_tables(case), case["results"]
    for step, strength in list(enumerate(case["params"]["lambda"]))[::3]:
        model = glmnet_model(case, rows, strength).fit(rows.X, rows.y, rows.weights)
        assert_allclose(np.squeeze(model.coef_), expected["coefficients"][step], rtol=1e-5)
        if expected["test"]["rows"]:
            predict = getattr(model, "predict_proba", model.predict)
            response = predict(rows.X_test[:20])
            response = response[:, 1] if case["params"]["family"] == "binomial" else response
            assert_allclose(response, expected["test"]["response"][step], rtol=1e-5)


@pytest.mark.parametrize(
    ("link", "accuracies"), [("logit", [0.7866, 0.7677]), ("probit", [0.7904, 0.7638])]
)
def test_titanic_accuracy(link, accuracies):
    train, test = load_titanic("train"), load_titanic("test")
    model = LogisticRegression(link=link, formula="survived ~ .").fit(train)
    assert [round(model.score(table), 4) for table in (train, test)] == accuracies
