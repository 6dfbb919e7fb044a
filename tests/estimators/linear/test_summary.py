import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxcart.datasets import load_titanic
from jaxcart.estimators.linear import LinearRegression, LogisticRegression
from jaxcart.training.linear import programs
from jaxcart.training.linear.quartiles import quartiles
from tests.estimators.linear.helpers import model_of, simulate

COV_TYPES = ["model", "HC0", "HC1", "HC2", "HC3"]


@pytest.fixture
def sm():
    return pytest.importorskip("statsmodels.api")


def assert_same_table(table, result):
    ours = table[["estimate", "std_error", "statistic", "p_value", "ci_low", "ci_high"]]
    theirs = np.c_[result.params, result.bse, result.tvalues, result.pvalues, result.conf_int(0.1)]
    assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize("intercept", [True, False])
def test_least_squares_matches_statsmodels(sm, cov_type, intercept):
    X, y, weight = simulate("gaussian")
    reference = sm.WLS(y, sm.add_constant(X) if intercept else X, weight)
    result = reference.fit(cov_type=cov_type.replace("model", "nonrobust"), use_t=True)
    model = LinearRegression(fit_intercept=intercept).fit(X, y, weight)
    summary = model.summary(cov_type, level=0.9)
    assert_same_table(summary.coefficients, result)
    assert_allclose(summary.covariance, result.cov_params(), rtol=1e-6)
    assert_allclose(
        [
            summary.r_squared,
            summary.adj_r_squared,
            summary.f_test.statistic,
            summary.f_test.p_value,
        ],
        [result.rsquared, result.rsquared_adj, result.fvalue, result.f_pvalue],
        rtol=1e-6,
    )


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_robust_binomial_errors_match_statsmodels(sm, link):
    X, y, weight = simulate(link)
    family = sm.families.Binomial(getattr(sm.families.links, link.title())())
    reference = sm.GLM(y, sm.add_constant(X), family, var_weights=weight)
    model = LogisticRegression(link=link).fit(X, y, weight)
    result = reference.fit(cov_type="HC0", tol=1e-14)
    assert_same_table(model.summary("HC0", level=0.9).coefficients, result)

    # statsmodels' GLM applies no correction, so these are built from its scores and leverages.
    bread = np.linalg.inv(reference.hessian(result.params))
    kept = 1 - result.get_hat_matrix_diag(observed=False)[:, None]
    for cov_type, factor in {"HC1": (300 / 295) ** 0.5, "HC2": kept**-0.5, "HC3": 1 / kept}.items():
        influence = (reference.score_obs(result.params) * factor) @ bread
        assert_allclose(model.summary(cov_type).covariance, influence.T @ influence, rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["model", "HC0"])
def test_multinomial_matches_statsmodels(sm, cov_type):
    X, y, _ = simulate("multinomial")
    reference = sm.MNLogit(y, sm.add_constant(X))
    result = reference.fit(disp=False, cov_type=cov_type.replace("model", "nonrobust"))
    model = LogisticRegression().fit(X, y)
    summary = model.summary(cov_type)
    assert summary.coefficients.index[0] == (1, "(Intercept)")
    assert_allclose(summary.coefficients.estimate, result.params.T.ravel(), rtol=1e-6)
    assert_allclose(summary.coefficients.std_error, result.bse.T.ravel(), rtol=1e-6)
    assert_allclose([summary.aic, summary.null_deviance], [result.aic, -2 * result.llnull])
    assert_allclose(model.predict_proba(X), result.predict(), rtol=1e-6)
    assert_allclose(model.coef_.sum(axis=0), 0, atol=1e-12)
    with pytest.raises(ValueError, match="Use 'HC0' or 'HC1'"):
        model.summary("HC3")


@pytest.mark.parametrize(("outlier", "passes"), [(0, ["quick"]), (300, ["quick", "exact"])])
def test_large_tables_skip_the_leverages_only_where_they_are_negligible(
    sm, monkeypatch, outlier, passes
):
    X, y, _ = simulate("gaussian", 300_000)
    X[17, 3] += outlier
    seen, assess = [], programs.assess

    def watch(*arguments, covariances):
        seen.append(covariances)
        return assess(*arguments, covariances=covariances)

    monkeypatch.setattr(programs, "assess", watch)
    model = LinearRegression().fit(X, y)
    result = sm.OLS(y, sm.add_constant(X)).fit()
    assert seen == passes
    assert_allclose(model.coef_, result.params[1:], rtol=1e-6)
    quartiles = np.quantile(result.resid, [0, 0.25, 0.5, 0.75, 1])
    assert_allclose(model.summary().residual_quantiles, quartiles, atol=1e-7)
    for cov_type in COV_TYPES:
        errors = result.bse if cov_type == "model" else getattr(result, f"{cov_type}_se")
        assert_allclose(model.summary(cov_type).coefficients.std_error, errors, rtol=1e-5)


def test_printed_logit_has_the_figures_that_r_prints():
    model = LogisticRegression(formula="survived ~ .").fit(load_titanic("train"))
    summary = model.summary()
    lines = [" ".join(line.split()) for line in str(summary).splitlines()]
    assert "792 rows; class 'survived' against 'died'" in lines
    assert any(line.startswith("age -0.03522 0.007434 -4.738 2.16e-06 ***") for line in lines)
    assert "Null deviance: 1061.17 on 791 degrees of freedom" in lines
    assert "Residual deviance: 730.49 on 787 degrees of freedom" in lines
    assert "AIC: 740.49" in lines
    assert summary.odds_ratios.loc["sexmale", "odds_ratio"] == pytest.approx(0.0801, abs=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "logit", "multinomial"])
def test_a_penalised_fit_has_no_p_values(family):
    model = model_of(family, alpha=0.05).fit(*simulate(family))
    summary = model.summary()
    assert summary.coefficients.estimate.notna().all()
    assert summary.coefficients.drop(columns="estimate").isna().all(axis=None)
    assert "Pr(>" not in str(summary) and "alpha=0.05 (lasso)" in str(summary)
    with pytest.raises(ValueError, match="penalised fit has no standard errors"):
        model.summary("HC0")


def test_a_saturated_fit_has_no_errors_and_still_prints():
    summary = LinearRegression().fit([[0.0], [1.0]], [1, 3]).summary("HC3")
    assert_allclose(summary.coefficients.estimate, [1, 2])
    assert summary.df_residual == 0 and summary.coefficients.std_error.isna().all()
    assert "Residual standard error: NA" in str(summary)


def test_names_stay_text_in_html():
    X, y, _ = simulate("gaussian")
    table = pd.DataFrame(X, columns=["<script>", "b", "c", "d"])
    html = LinearRegression().fit(table, y).summary()._repr_html_()
    assert "&lt;script&gt;" in html and "<script>" not in html


@pytest.mark.parametrize("n_rows", [1, 2, 7, 500, 65_537, 200_000])
@pytest.mark.parametrize("pattern", ["random", "sorted", "tied", "periodic"])
def test_quartiles_are_exact_however_the_sample_misleads(n_rows, pattern):
    values = np.random.default_rng(0).normal(size=n_rows)
    values = {
        "random": values,
        "sorted": np.sort(values),
        "tied": values.round(),
        "periodic": values + 10 * (np.arange(n_rows) % 4 == 0),
    }[pattern]
    found = quartiles(np.append(values, np.nan), n_rows)
    assert_allclose(found, np.quantile(values, np.linspace(0, 1, 5)), rtol=1e-13)
