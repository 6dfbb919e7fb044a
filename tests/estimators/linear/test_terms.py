"""Factors, interactions, missing values and unseen levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from jaxcart import LinearRegression, LogisticRegression, UnseenLevelWarning
from tests.estimators.linear.helpers import messy_table, simulate

# The columns of R's model.matrix for each formula.
R_COLUMNS = {
    "f * x": "(Intercept) fb fc x fb:x fc:x",
    "f:x": "(Intercept) fa:x fb:x fc:x",
    "f + f:g": "(Intercept) fb fc fa:gv fb:gv fc:gv",
    "f * g": "(Intercept) fb fc gv fb:gv fc:gv",
    "0 + x + f + g": "x fa fb fc gv",
    "0 + f:g": "fa:gu fb:gu fc:gu fa:gv fb:gv fc:gv",
    "1": "(Intercept)",
}


@pytest.mark.parametrize("formula", R_COLUMNS)
def test_columns_are_those_of_r(formula):
    rng = np.random.default_rng(0)
    f, g, (x, y) = rng.choice(list("abc"), 80), rng.choice(list("uv"), 80), rng.normal(size=(2, 80))
    parts = {"(Intercept)": np.ones(80), "x": x}
    parts |= {f"f{level}": f == level for level in "abc"} | {
        f"g{level}": g == level for level in "uv"
    }
    names = R_COLUMNS[formula].split()
    matrix = np.array(
        [np.prod([parts[part] for part in name.split(":")], axis=0) for name in names]
    ).T
    expected = np.linalg.lstsq(matrix.astype(float), y)[0]

    table = pd.DataFrame({"f": f, "g": g, "x": x, "y": y})
    model = LinearRegression(formula=f"y ~ {formula}").fit(table)
    assert list(model.summary().coefficients.index) == names
    assert_allclose(model.summary().coefficients.estimate, expected)
    assert_allclose(model.predict(table), matrix @ expected)


def test_the_reference_is_the_first_level_with_rows():
    table, y = messy_table()
    table["group"] = table.group.cat.as_ordered()
    model = LinearRegression(missing="impute").fit(table, y, sample_weight=table.group != "a")
    assert list(model.coef_names_) == ["x", "year", "groupc", "groupd"]


def test_imputation_is_by_the_weighted_training_means():
    table, y = messy_table()
    weight = np.arange(1.0, 121)
    dummies = pd.get_dummies(table.group, dtype=float).mask(table.group.isna(), axis=0)
    matrix = np.ma.masked_invalid(np.c_[table.x, dummies[["b", "c", "d"]]])
    filled = np.where(matrix.mask, np.ma.average(matrix, axis=0, weights=weight), matrix)
    filled = np.c_[filled, filled[:, :1] * filled[:, 1:]]
    options = {"alpha": 0.01, "l1_ratio": 0.5}
    expected = LinearRegression(**options).fit(filled, y, weight)
    model = LinearRegression(formula="~ x * group", missing="impute", **options).fit(
        table, y, weight
    )
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    assert_allclose(model.predict(table[:20]), expected.predict(filled[:20]), atol=1e-9)


def test_a_value_that_is_missing_only_in_new_rows_is_imputed():
    X, y, _ = simulate("gaussian")
    model = LinearRegression(missing="impute").fit(X, y)
    assert_allclose(model.predict(np.full((1, 4), np.nan)), y.mean())


@pytest.mark.parametrize("level", ["never", "brand new"])
def test_an_unseen_level_gets_the_mean_effect(level):
    table, y = messy_table()
    complete = table.notna().all(axis=1)
    table, y = table[complete], y[complete] > 0
    model = LogisticRegression(alpha=0.001).fit(table, y)
    new = pd.DataFrame({"x": [0.3], "year": [2010], "group": [level]})
    with pytest.warns(UnseenLevelWarning, match="'group'"):
        link = model.decision_function(new)
    assert_allclose(link, model.decision_function(table.assign(x=0.3, year=2010)).mean())
    with pytest.raises(ValueError, match=r"missing values.*'group'"):
        model.predict(new.assign(group=None))


def test_too_many_levels_are_refused():
    codes = np.arange(20_000.0)[:, None]
    with pytest.raises(ValueError, match=r"20,000 of them for 'x0'.*Merge rare levels"):
        LinearRegression(categorical_features=[0]).fit(codes, codes[:, 0])
