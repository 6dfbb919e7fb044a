import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from jaxcart.estimators.linear import LinearRegression, LogisticRegression, SeparationWarning
from tests.estimators.linear.helpers import FAMILIES, model_of, optimality_gap, simulate


def as_column(values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_complete_separation(link):
    X, y = as_column(range(1, 7)), [0, 0, 0, 1, 1, 1]
    with pytest.warns(SeparationWarning, match="'x0'"):
        model = LogisticRegression(link=link).fit(X, y)
    assert_allclose(model.predict_proba(X)[:, 1], y, atol=1e-8)
    assert np.isfinite(model.predict_log_proba(1e3 * X)).all()
    assert "Separation" in str(model.summary()) and not model.summary().converged


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize("n_separated", [4, 40])
def test_partial_separation_spares_the_other_terms(link, n_separated):
    X, y = as_column([0] * 6 + [1] * n_separated), [0, 1] * 3 + [1] * n_separated
    with pytest.warns(SeparationWarning, match="'x0'"):
        model = LogisticRegression(link=link).fit(X, y)
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.5, 1], atol=1e-8)
    summary = model.summary()
    assert summary.separated == ("x0",)
    error = np.sqrt((4 if link == "logit" else np.pi / 2) / 6)  # Of six rows, half positive.
    assert_allclose(summary.coefficients.std_error, [error, np.nan], rtol=1e-2)


def test_a_steep_fit_and_an_outlier_are_not_separation():
    X = as_column([*np.linspace(-1, 1, 200), 1e5])
    y = (X[:, 0] > 0).astype(int)
    y[[99, 100]] = 1, 0
    model = LogisticRegression().fit(X, y)
    assert model.summary().converged and optimality_gap(model, X, y) < 1e-10


def test_collinear_and_constant_columns():
    a = np.arange(1.0, 7)
    table = pd.DataFrame({"a": a, "b": 2 * a, "c": 5.0})
    model = LinearRegression().fit(table, [1, 3, 2, 5, 4, 6])
    summary = model.summary()
    assert_allclose([model.intercept_, *model.coef_], [0.4, 0.885714, 0, 0], rtol=1e-6)
    row = summary.coefficients.loc["a", ["std_error", "p_value"]]
    assert_allclose(row, [0.232115, 0.018845], atol=1e-6)
    assert summary.coefficients.loc[["b", "c"]].isna().all(axis=None)
    assert summary.df_residual == 4 and "2 not estimable" in str(summary)


def test_more_columns_than_rows_keeps_the_first():
    X, y, _ = simulate("gaussian", 5, 8)
    model = LinearRegression().fit(X, y)
    assert_array_equal(model.coef_ != 0, [True] * 4 + [False] * 4)
    assert_allclose(model.predict(X), y)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_years_need_no_centring(dtype):
    year = np.tile(np.arange(2041, 2061, dtype=dtype), 500)[:, None]
    y = np.tile([0, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1, 1, 0, 1, 1], 500)
    table = LogisticRegression().fit(year, y).summary().coefficients
    assert_allclose([*table.estimate, table.std_error["x0"]], [-408.64, 0.19929, 0.0044751], 3e-5)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("alpha", [0, 0.02])
def test_scale_offset_and_constant_columns_do_no_harm(family, alpha):
    X, y, weight = simulate(family)
    X = np.round(X * 64) / 64  # So that adding the offset is exact.
    scale = np.array([1e-60, 1e60, 1, 1])
    awkward = np.c_[X * scale + [0, 0, 1.7e9, 0], np.full(300, 0.1), np.zeros(300)]
    plain = model_of(family, alpha=alpha).fit(X, y, weight)
    model = model_of(family, alpha=alpha).fit(awkward, y, weight * 1e-30)
    assert_allclose(model.coef_[..., :4] * scale, plain.coef_, rtol=1e-7)
    assert not model.coef_[..., 4:].any()


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-9), (0, 1e100)])
def test_offset_and_scale_of_the_target(offset, scale):
    X, y, _ = simulate("gaussian")
    y = np.round(y * 64) / 64
    plain, model = (LinearRegression().fit(X, target) for target in (y, offset + scale * y))
    assert_allclose(model.coef_ / scale, plain.coef_, rtol=1e-9)
    assert model.summary().r_squared == pytest.approx(plain.summary().r_squared)


def test_a_constant_target_has_no_effects():
    model = LinearRegression().fit(simulate("gaussian")[0], np.full(300, 0.1))
    assert model.intercept_ == 0.1 and not model.coef_.any()
    assert model.summary().coefficients.p_value[1:].isna().all()


def test_nearly_collinear_columns_are_estimated_accurately():
    x = np.linspace(1, 2, 50)
    X, coef = x[:, None] ** np.arange(1, 6), np.array([1.0, -2, 3, -4, 5])
    assert_allclose(LinearRegression().fit(X, X @ coef).coef_, coef, rtol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "logit"])
def test_a_row_of_weight_zero_is_absent(family):
    X, y, weight = simulate(family)
    X[:3, 0], weight[:3] = [np.nan, np.inf, 1e300], 0
    model, expected = (
        model_of(family).fit(X, y, weight),
        model_of(family).fit(X[3:], y[3:], weight[3:]),
    )
    assert str(model.summary("HC3")) == str(expected.summary("HC3"))


def test_stopping_early_warns_and_shows_in_the_summary():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = LogisticRegression(max_iter=1).fit(*simulate("logit"))
    assert model.n_iter_ == 1 and model.coef_.all()
    assert "did not converge" in str(model.summary())


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, r"missing values.*'x2'.*missing='impute'"),
        (np.inf, "infinity.*'x2'"),
        (1e200, "Rescale"),
    ],
)
def test_unusable_values_are_named_and_leave_the_fit_as_it_was(value, message):
    X, y, _ = simulate("logit")
    model = LogisticRegression().fit(X, y)
    before, X[9, 2] = pickle.dumps(model), value
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert pickle.dumps(model) == before
    if not np.isfinite(value):
        with pytest.raises(ValueError, match=message):
            model.predict(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be"),
        ({"l1_ratio": 2}, "l1_ratio must be"),
        ({"link": "cloglog"}, "link must be one of"),
        ({"missing": "drop"}, "missing must be one of"),
        ({"link": "probit"}, "Use link='logit'"),
        ({"class_weight": [1, 0, 0]}, "needs two"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(**options).fit(*simulate("multinomial"))


def test_results_and_settings_do_not_depend_on_64_bit_mode():
    X, y, _ = simulate("logit")
    narrow = LogisticRegression().fit(X, y)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        assert_array_equal(LogisticRegression().fit(X, y).coef_, narrow.coef_)


def test_other_penalties_and_a_few_more_rows_compile_nothing(compilations):
    X, y, weight = simulate("logit")
    LogisticRegression().fit(X, y)
    LogisticRegression(alpha=0.1).fit(X, y)
    with compilations() as seen:
        for n_rows in range(250, 260):
            model = LogisticRegression(alpha=1 / n_rows, l1_ratio=0.5, tol=1e-6, standardize=False)
            model.fit(X[:n_rows, :3], y[:n_rows], weight[:n_rows]).predict(X[: n_rows - 249, :3])
        model.path(X, y, alphas=[0.3, 0.2, 0.1])
    assert seen == []
