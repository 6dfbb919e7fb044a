import numpy as np
import pandas as pd
import pytest

from jaxcart.data import formula_response, read_training

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "y": [1.0, 2.0, 4.0],
        "a": [1.0, NAN, 9.0],
        "g": ["u", "v", None],
        "Sepal.Width": [3, 1, 3],
        "net µ (€)": [2.0, 4.0, 8.0],
    }
)


def read(formula, table=TABLE, y=None, interactions=True):
    return read_training(table, y, classify=False, formula=formula, interactions=interactions)


@pytest.mark.parametrize(
    ("formula", "terms", "intercept"),
    [
        ("y ~ .", ["a", "g", "Sepal.Width", "net µ (€)"], True),
        ("np.log(Sepal.Width) ~ . - y - `net µ (€)`", ["a", "g"], True),
        ("Sepal.Width ~ . - a - g", ["y", "net µ (€)"], True),
        ("`net µ (€)` ~ .", ["y", "a", "g", "Sepal.Width"], True),
        ("y ~ g + a - 1", ["g", "a"], False),
        ("y ~ 0 + a", ["a"], False),
        ("y ~ a * g + Sepal.Width", ["a", "g", "Sepal.Width", "a:g"], True),
        ("y ~ (a + g)**2", ["a", "g", "a:g"], True),
        ("y ~ 1", [], True),
    ],
)
def test_terms(formula, terms, intercept):
    schema = read(formula).schema
    assert [":".join(schema.names[column] for column in term) for term in schema.terms] == terms
    assert schema.intercept == intercept


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("np.log(a)", np.log([1, NAN, 9])),
        ("sqrt(a - 5)", [NAN, NAN, 2]),
        ("I(a**2 + 1e1)", [11, NAN, 91]),
        ("I(a^2 + 1)", [2, NAN, 82]),
        ("{a / Sepal.Width}", [1 / 3, NAN, 3]),
        ("np.log2(`net µ (€)`)", [1, 2, 3]),
        ("np.clip(a, -2, 5)", [1, NAN, 5]),
        ("I(a > 5)", [0, NAN, 1]),
        ("I(g != 'u')", [0, 1, NAN]),
        ("C(Sepal.Width)", [1, 0, 1]),
    ],
)
def test_transforms_keep_every_row_and_apply_to_new_ones(term, expected):
    data = read(f"y ~ {term}")
    np.testing.assert_array_equal(data.X[:, 0], expected)
    new = TABLE.drop(columns="y").iloc[::-1, ::-1]
    np.testing.assert_array_equal(data.schema.encode(new)[::-1, 0], expected)


def test_names_in_any_script():
    table = pd.DataFrame({"y": [1], "µm": [4], "a b": [9], "a_b": [16], "class": [25], "आयु": [36]})
    data = read("y ~ sqrt(µm) + sqrt(`a b`) + sqrt(a_b) + sqrt(`class`) + sqrt(आयु) + आयु", table)
    assert data.X.tolist() == [[2, 3, 4, 5, 6, 36]]
    assert data.schema.names[:2] == ("sqrt(µm)", "sqrt(`a b`)")


def test_an_unseen_level_is_not_the_baseline():
    schema = read("y ~ C(Sepal.Width) + g").schema
    assert [column.kind for column in schema.columns] == ["factor", "factor"]
    assert np.isnan(schema.encode({"Sepal.Width": [2], "g": ["z"]})).all()


def test_columns_that_the_formula_leaves_out_are_not_read():
    assert read("y ~ . - junk", TABLE[["y", "a"]].assign(junk=[[], [], []])).X.shape == (3, 1)


def test_the_response_may_be_passed_as_y():
    assert list(formula_response("np.log2(y) ~ a", TABLE)) == [0, 1, 2]
    for table in TABLE, TABLE.drop(columns="y"):
        data = read("y ~ .", table, y=[7, 8, 9])
        assert list(data.y) == [7, 8, 9]
        assert "y" not in data.schema.names
    assert list(read("np.log2(y) ~ a", y=[0, 1, 2]).y) == [0, 1, 2]
    with pytest.raises(ValueError, match="transformed"):
        read("np.log2(y) ~ a", y=TABLE["y"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ b", "no column 'b'"),
        ("z ~ a", "no column 'z'"),
        ("y ~ . - Sepal.Widht", "Did you mean 'Sepal.Width'"),
        ("y ~ np.log(b)", "no column 'b'"),
        ("y ~ a + np.log(y)", "from itself"),
        ("y + a ~ g", "several responses"),
        ("a + g", "no response"),
        ("y ~ a +", "Cannot read"),
        ("y ~ (a", "Cannot read"),
        ("y ~ a | g", "Cannot read"),
        ("y ~ np.log(a +)", "Cannot read"),
        ("y ~ 2:a", "constant"),
        ("y ~ 0", "no features"),
        ("y ~ np.log(g)", "needs numbers.*'u'"),
        ("y ~ poly(a, 2)", "cannot compute"),
        ("y ~ scale(a)", "cannot compute"),
        ("y ~ np.log(a, out=a)", "cannot compute"),
    ],
)
def test_bad_formulas(formula, message):
    with pytest.raises(ValueError, match=message):
        read(formula)


@pytest.mark.parametrize("formula", ["y ~ np.save({!r}, a)", "np.save({!r}, y) ~ ."])
def test_a_formula_never_runs_as_python(formula, tmp_path):
    with pytest.raises(ValueError, match="cannot compute"):
        read(formula.format(str(tmp_path / "written")))
    assert not list(tmp_path.iterdir())


def test_trees_refuse_interactions_and_arrays_have_no_names():
    with pytest.raises(ValueError, match=r"'a:g'.*'a \+ g'"):
        read("y ~ a * g", interactions=False)
    with pytest.raises(TypeError, match="named columns"):
        read("y ~ .", np.ones((3, 2)))
