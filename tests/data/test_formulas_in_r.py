"""A formula is the model that R fits, or it is refused with the cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxcart as jc
from tests.data.random_formulas import SHOWN, read_answers, table

UNSUPPORTED = "leaves no features|crosses the ordered factor"  # As docs/formulas.md lists them.
i = np.arange(120)


def fit(formula, rows, *y):
    return jc.LinearRegression(formula=formula).fit(rows, *y)


def test_random_formulas_give_rs_fitted_values_and_degrees_of_freedom():
    rows, answers, refused = table(), read_answers(), []
    assert len(answers) > 400
    for answer in answers:
        try:
            model = fit(formula := answer["formula"], rows)
        except ValueError:
            with pytest.raises(ValueError, match=UNSUPPORTED):
                fit(formula, rows)
            refused.append(formula)
            continue
        summary = model.summary()
        assert summary.df_residual == answer["df"], formula
        assert_allclose(summary.deviance, answer["rss"], 1e-7, err_msg=formula)
        assert_allclose(model.predict(rows[SHOWN]), answer["fitted"], 1e-6, 1e-7, err_msg=formula)
    assert len(refused) <= 2


def test_brackets_stay_under_a_power():
    model = jc.LogisticRegression(formula="survived ~ I((age-30)^2)").fit(
        jc.datasets.load_titanic()
    )
    assert model.coef_names_.tolist() == ["I((age - 30) ^ 2)"]
    assert_allclose([model.intercept_[0], model.coef_[0, 0]], [-0.4474, 0.000362], 2e-3)


def test_the_dot_takes_columns_that_are_named_like_constants():
    X = np.random.default_rng(0).normal(size=(120, 3))
    y = X @ [1, 2, 3]
    for model in fit("y ~ .", pd.DataFrame(X), y), fit("y ~ .", pd.DataFrame(X).assign(y=y)):
        assert_allclose(model.coef_, [1, 2, 3])


@pytest.mark.parametrize(
    "name", [".", "1", "0", "a`b", "a\\b", "TRUE", "x y", "a~b", "'", "%", ")"]
)
def test_odd_names(name):
    rows = pd.DataFrame({name: np.sin(i) + 2, "y": 3 * (np.sin(i) + 2)})
    quoted = "`{}`".format(name.replace("`", "\\`"))
    for right in ".", quoted, f"I(1 * {quoted})", f"exp(log({quoted}))":
        assert_allclose(fit(f"y ~ {right}", rows).coef_, [3])


def test_a_boolean_is_a_factor_of_two_levels():
    flag, x = i % 2 == 1, np.cos(i)
    means = fit("y ~ flag - 1", pd.DataFrame({"flag": flag, "y": np.where(flag, 5, 2)}))
    assert dict(zip(means.coef_names_, means.coef_.round(9), strict=True)) == {
        "flagFalse": 2,
        "flagTrue": 5,
    }
    rows = pd.DataFrame({"flag": flag, "x": x, "y": 1 + x * np.where(flag, 5, 2)})
    assert_allclose(fit("y ~ x:flag", rows).coef_, [2, 5])
    assert fit("y ~ x * flag", rows).coef_names_.tolist() == ["x", "flag", "x:flag"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("a & b", [1, 0, None, 0, None]),
        ("a | b", [1, 1, 1, None, None]),
        ("!a", [0, 0, 0, 1, None]),
        ("is.na(b)", [0, 0, 1, 1, 1]),
        ("g %in% c('u', 'w')", [1, 0, 0, 1, 0]),
        ("g == h", [1, 0, None, 0, 1]),
        ("ifelse(a, b, TRUE)", [1, 0, None, 1, None]),
        ("day >= '2020-01-03'", [0, 0, 1, 1, None]),
        ("day - start > '2 days'", [0, 0, 0, 1, None]),
        ("abs(start - day) == '1 day'", [0, 1, 0, 0, None]),
        ("narrow <= 0.1", [1, 0, 1, 1, 0]),
    ],
)
def test_conditions_are_missing_where_r_says_so(condition, expected):
    rows = pd.DataFrame(
        {
            "a": pd.array([True, True, True, False, None]),
            "b": pd.array([True, False, None, None, None]),
            "g": ["u", "v", None, "w", "v"],
            "h": ["u", "u", "u", "x", "v"],
            "day": pd.to_datetime(["2020-01-01", "2020-01-02", "2020-01-03", "2020-01-04", None]),
            "narrow": np.float32([0.1, 0.2, 0.1, 0.1, 0.3]),
            "start": pd.Timestamp("2020-01-01"),
        }
    )
    data = jc.CARTRegressor(formula=f"~ I({condition})")._read(rows, np.zeros(5))
    for found in data.X, data.schema.encode(rows):
        np.testing.assert_array_equal(found[:, 0], np.array(expected, float))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + (1 | g)", "no random effects"),
        ("y ~ x + offset(z)", "cannot compute 'offset"),
        ("y ~ x + z > 2", "needs brackets"),
        ("y ~ 1 * x", "with a constant"),
        ("y ~ x^0.5", "whole number"),
        ("y ~ I(x %% 2)", "cannot compute"),
        ("y ~ I(1 < x < 2)", "cannot compute"),
        ("y ~ I(g > 'a')", "ordered factor"),
        ("y ~ I(size > 'huge')", "'huge' is not one of"),
        ("y ~ I(wait > 30)", "date or a duration with something else"),
        ("y ~ I(abs(wait) > 30)", "date or a duration with something else"),
        ("y ~ I(as.numeric(wait) > 30)", "unit of time"),
        pytest.param(f"y ~ I(x{' + x' * 2000})", "too long", id="long"),
        ("y ~ x:z + x:size", "crosses the ordered factor 'size' with 'x'"),
        ("y ~ x ~ z", "Cannot read"),
        ("y ~ x z", "Cannot read"),
        ("y ~ " + " * ".join(f"I(x + {k})" for k in range(30)), "more than 100,000"),
    ],
)
def test_what_is_not_rs_model_is_refused(formula, message):
    rows = table().assign(wait=pd.Timedelta("1D"))
    with pytest.raises(ValueError, match=message):
        fit(formula, rows)


@pytest.mark.parametrize("term", ["wait", "log(wait)", "I(wait > 9)", "C(floor(wait / 50))"])
def test_a_column_inside_a_transform_is_checked_like_a_bare_one(term, tmp_path):
    rows = pd.DataFrame({"wait": i + 1.0, "y": np.sin(i)})
    jc.save(fit(f"y ~ {term}", rows), tmp_path / "model")
    with pytest.raises(ValueError, match=r"'wait' held numbers.*now holds durations"):
        jc.load(tmp_path / "model").predict(rows.assign(wait=pd.to_timedelta(i + 1, "min")))


def test_a_level_inside_a_transform_is_matched_like_a_bare_one():
    size = pd.Categorical.from_codes(i % 3, ["small", "mid", "large"], ordered=True)
    rows = pd.DataFrame({"g": np.where(i % 2, "01", "02"), "size": size})
    rows["y"] = (rows["g"] == "01") + 2.0 * (size > "small")
    model = fit("y ~ I(g == '01') + I(size > 'small')", rows)
    new = pd.DataFrame({"g": [1, 2, 1], "size": ["Large", "small ", "small"]})
    assert_allclose(model.predict(new), [3, 0, 1], atol=1e-9)
    with pytest.warns(jc.UnseenLevelWarning, match="'g'.*3"):
        assert_allclose(model.predict(new.assign(g=3)), [2, 0, 0], atol=1e-9)


def test_a_y_that_may_not_be_transformed_is_refused():
    rows = pd.DataFrame({"x": i / 50, "price": np.exp(i / 50 + np.sin(i) / 10)})
    X, price, model = rows[["x"]], rows["price"], fit("log(price) ~ x", rows)
    search = jc.GridSearchCV(model, {}, cv=2).fit(rows)
    calls = [model.score, search.score, jc.LinearRegression(formula=model.formula).fit]
    calls += [lambda *test: jc.compare({"model": model}, rows, test=test)]
    for y in price, price.to_numpy():
        for call in calls:
            with pytest.raises(ValueError, match="may or may not be transformed"):
                call(X, y)
    for y in price.astype("float32"), price.round(1):
        with pytest.raises(ValueError, match="y holds the column 'price'"):
            model.score(rows, y)
    assert model.score(X, np.log(price).rename("log(price)")) == model.score(rows) > 0.9
    dear = jc.LogisticRegression(formula="I(price > 3) ~ x", alpha=0.01)
    assert dear.fit(X, price > 3).score(X, price > 3) == dear.fit(rows).score(rows)
    with pytest.raises(ValueError, match="may or may not be transformed"):
        dear.set_params(formula="!price ~ x").fit(X, price > 3)


@pytest.mark.parametrize("term", ["factor(z - floor(z))", "factor(rest)"])
def test_levels_that_rounding_made_are_found_again_row_by_row(term):
    rows = pd.DataFrame({"z": i / 10, "rest": i / 10 % 1, "y": np.sin(i)})
    model = fit(f"y ~ {term}", rows)
    assert_allclose([model.predict(rows[row : row + 1])[0] for row in i], model.predict(rows))


@pytest.mark.parametrize(
    ("right", "names", "intercept"),
    [
        ("x + -1", ["x"], False),
        ("x - -1 +\n + z", ["x", "z"], True),
        ("x + I(z^2) + I(x^2) - I(z**2) - I(x^2.0)", ["x"], True),
        ("factor(k * 0.1 + flag * 0.1 - flag / 10 + 1.2)", 2, True),
    ],
)
def test_other_spellings_of_the_same_terms(right, names, intercept):
    model = fit(f"y ~ {right}", table())
    assert (len(model.coef_) if names == 2 else model.coef_names_.tolist()) == names
    assert model.schema_.intercept == intercept


def test_a_label_that_is_no_level_is_named():
    for condition in "g == 'z'", "g %in% c('a', 'z')":
        with pytest.warns(jc.UnseenLevelWarning, match="'z' is none of the levels"):
            fit(f"y ~ x + I({condition})", table())


@pytest.mark.filterwarnings("ignore:Column 'gene' has values that differ")
def test_the_responses_columns_are_checked_too():
    rows = pd.DataFrame({"gene": np.array(["AA", "Aa", "aa"])[i % 3], "x": i % 3, "wait": i + 1.0})
    model = jc.LogisticRegression(formula="gene == 'AA' ~ x", alpha=0.01)
    test = rows[i % 3 == 2]
    assert (
        model.fit(rows).score(test) == jc.GridSearchCV(model, {}, cv=2).fit(rows).score(test) == 1
    )
    assert jc.compare({"m": model}, rows, test=test, cv=2).table.loc["m", "test_accuracy"] == 1
    with pytest.raises(ValueError, match="'wait' held numbers"):
        fit("log(wait) ~ x", rows).score(rows.assign(wait=pd.to_timedelta(i + 1, "min")))
