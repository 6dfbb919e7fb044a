import datetime as dt
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from jaxcart.data import Column, count_rows, read_training, split_target, take_rows

NAN = np.nan


def read(X, weight=None, **options):
    return read_training(X, np.zeros(count_rows(X)), weight, classify=False, **options)


def one(values, **options):
    data = read(pd.DataFrame({"v": values}), **options)
    return data.schema.columns[0], data.X[:, 0]


@pytest.fixture(params=["pandas", "objects", "arrow", "arrow-backed", "chunked", "polars"])
def held(request):
    """Moves a pandas table into another container."""
    if request.param == "pandas":
        return lambda table: table.set_axis(np.arange(len(table))[::-1] // 2)
    if request.param == "objects":
        return lambda table: table.astype(
            {name: object for name in table if table[name].dtype != "category"}
        )
    pa = pytest.importorskip("pyarrow")

    def arrow(table):
        return pa.Table.from_pandas(table, preserve_index=False)

    if request.param == "arrow":
        return arrow
    if request.param == "chunked":
        return lambda table: pa.concat_tables([arrow(table)[:1], arrow(table)[1:]])
    if request.param == "arrow-backed":
        return lambda table: arrow(table).to_pandas(types_mapper=pd.ArrowDtype)
    pl = pytest.importorskip("polars")

    def polars(table):
        ordered = {
            name: pl.Enum(list(table[name].cat.categories))
            for name in table.select_dtypes("category")
            if table[name].cat.ordered
        }
        return pl.from_pandas(table).cast(ordered)

    return polars


def messy():
    when = pd.to_datetime(["1969-12-31 23:59:59.25", None, "2023-11-14 22:13:20.00"])
    return pd.DataFrame(
        {
            "größe": [1.5, NAN, np.inf],
            "count": pd.array([None, 2**40 + 1, 0], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "名前": ["b", None, "a"],
            "size": pd.Categorical(["low", "high", None], ["low", "mid", "high"], ordered=True),
            "kind": pd.Categorical(["y", None, "x"]),
            "when": when,
            "zoned": when.tz_localize("UTC").tz_convert("Asia/Tokyo"),
            "day": [dt.date(1970, 1, 2), dt.date(9999, 12, 31), None],
            "wait": pd.to_timedelta([None, "-1.5s", "1D"]),
            "clock": [dt.time(0, 1), None, dt.time(12)],
            "price": [Decimal("1.25"), None, Decimal("3.50")],
            "empty": [None, None, None],
        }
    )


MESSY = {
    Column("größe", "numeric"): [1.5, NAN, np.inf],
    Column("count", "numeric"): [NAN, 2**40 + 1, 0],
    Column("flag", "boolean"): [1, NAN, 0],
    Column("名前", "factor", ("a", "b")): [1, NAN, 0],
    Column("size", "ordered", ("low", "mid", "high")): [0, 2, NAN],
    Column("kind", "factor", ("x", "y")): [1, NAN, 0],
    Column("when", "datetime"): [-0.75, NAN, 1.7e9],
    Column("zoned", "datetime", utc=True): [-0.75, NAN, 1.7e9],
    Column("day", "datetime"): [86_400, 253_402_214_400, NAN],
    Column("wait", "duration"): [NAN, -1.5, 86_400],
    Column("clock", "duration"): [60, NAN, 43_200],
    Column("price", "numeric"): [1.25, NAN, 3.5],
    Column("empty", "numeric", empty=True): [NAN, NAN, NAN],
}
ENCODED = np.array(list(MESSY.values())).T


def test_every_library_gives_the_same_encoding(held):
    data = read(held(messy()))
    assert data.schema.columns == tuple(MESSY)
    np.testing.assert_array_equal(data.X, ENCODED)


@pytest.mark.parametrize("rows", [[2, 0, 0, 1], [0], [1], [2], []], ids=str)
def test_new_rows_are_matched_by_name_in_every_library(held, rows):
    new = take_rows(held(messy().assign(extra=1).iloc[:, ::-1]), np.array(rows, int))
    np.testing.assert_array_equal(read(messy()).schema.encode(new), ENCODED[rows])


def test_split_target_keeps_the_library(held):
    table = held(messy())
    X, y = split_target(table, "größe")
    assert type(X) is type(table)
    np.testing.assert_array_equal(read(X).X, ENCODED[:, 1:])
    assert len(take_rows(y, np.array([0, 0]))) == 2
    with pytest.raises(ValueError, match=r"no column 'cuont'\. Did you mean 'count'"):
        split_target(table, "cuont")


@pytest.mark.parametrize("dtype", [object, "str", "string[python]", "string[pyarrow]", "category"])
def test_text_dtypes_agree(dtype):
    if dtype == "string[pyarrow]":
        pytest.importorskip("pyarrow")
    column, codes = one(pd.Series(["é", "b", "", "b"], dtype=dtype))
    assert column.levels == ("", "b", "é")
    assert list(codes) == [2, 1, 0, 1]


def test_categories_are_matched_by_name_and_unseen_ones_can_be_told_from_missing():
    schema = read(pd.DataFrame({"g": pd.Categorical(["a", "b"], ["b", "a"])})).schema
    new = pd.DataFrame({"g": pd.Categorical(["a", "z", None])})
    np.testing.assert_array_equal(schema.encode(new)[:, 0], [1, NAN, NAN])
    np.testing.assert_array_equal(schema.encode(new, unseen=-1)[:, 0], [1, -1, NAN])


def test_a_category_matches_the_number_that_spells_it():
    schema = read(pd.DataFrame({"g": ["1", "2"]})).schema
    np.testing.assert_array_equal(schema.encode({"g": [2.0, NAN, 1.0]})[:, 0], [1, NAN, 0])


def test_a_column_that_was_empty_in_training_accepts_anything():
    schema = read(pd.DataFrame({"g": [None, "a"]}), [1, 0]).schema
    assert np.isnan(schema.encode({"g": ["a", "b"]})).all()


def test_interval_categories_keep_their_order():
    column, codes = one(pd.cut([15, 1, 7], [0, 5, 10, 20]))
    assert (column.kind, column.levels) == ("ordered", ("(0, 5]", "(5, 10]", "(10, 20]"))
    assert list(codes) == [2, 0, 1]


def test_hundreds_of_levels_stay_distinct():
    column, codes = one([f"k{k:03}" for k in range(300)] * 2)
    assert len(column.levels) == 300
    assert list(codes) == list(range(300)) * 2


def test_rows_of_weight_zero_make_no_levels_and_raise_nothing():
    table = pd.DataFrame({"text": ["1", "2", "?"], "code": [5, 7, 6], "big": [0, 2**60, 2**60 + 1]})
    data = read(table, [1, 1, 0], categorical_features=["code"])
    assert [column.levels for column in data.schema.columns] == [("1", "2"), (5, 7), ()]
    np.testing.assert_array_equal(data.X[:, :2], [[0, 0], [1, 1], [NAN, NAN]])


def test_float_arrays_are_not_copied(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (4, 2))
    for X in mapped, np.ones((4, 2)), np.ones((4, 2), order="F"), jnp.ones((4, 2)):
        data = read(X)
        assert np.shares_memory(data.X, X) if isinstance(X, np.ndarray) else data.X is X
        assert type(data.X) is type(data.schema.encode(X)) is type(X)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([1, 2**24], np.float32), ([1, 2**24 + 1], np.float64), ([True, False], np.float32)],
)
@pytest.mark.parametrize("container", [np.array, jnp.array, pd.DataFrame, list])
def test_float32_is_used_only_where_exact(values, dtype, container):
    X = read(container([[value] for value in values])).X
    assert X.dtype == dtype
    assert isinstance(X, jax.Array) == (container is jnp.array)
    assert np.asarray(X)[:, 0].tolist() == values


def test_a_late_inexact_value_keeps_a_frame_in_float64():
    values = np.r_[np.ones(70_000), 0.1, 1e300]
    np.testing.assert_array_equal(one(values)[1], values)


@pytest.mark.parametrize("chosen", [[1], [-1], [False, True], ["x1"], np.array([1]), 1], ids=repr)
@pytest.mark.parametrize("container", [np.array, jnp.array])
def test_categorical_features_marks_coded_columns(chosen, container):
    X = container([[0.5, 30], [1.5, -2], [2.5, NAN]])
    data = read(X, categorical_features=chosen)
    assert data.schema.columns[1] == Column("x1", "factor", (-2, 30))
    np.testing.assert_array_equal(data.X, [[0.5, 1], [1.5, 0], [2.5, NAN]])
    assert X[0, 1] == 30
    encoded = data.schema.encode(container([[9, -2], [9, 1]]))
    assert type(encoded) is type(X)
    np.testing.assert_array_equal(encoded, [[9, 0], [9, NAN]])


@pytest.mark.parametrize(
    "X",
    [
        [[1, "b"], [None, "a"]],
        np.array([[1, "b"], [NAN, "a"]], object),
        {"n": [1, None], "g": ["b", "a"]},
        [{"n": 1, "g": "b"}, {"g": "a"}],
        np.array([(1, "b"), (NAN, "a")], [("n", float), ("g", "U1")]),
        np.ma.array([[1, 1], [7, 0]], mask=[[0, 0], [1, 0]]),
        np.ma.array([[1, 1], [7, 0]], float, mask=[[0, 0], [1, 0]]),
        np.ma.array(np.array([[1, 1], [7, 0]], "M8[s]").astype("M8[ns]"), mask=[[0, 0], [1, 0]]),
    ],
)
def test_plain_containers(X):
    np.testing.assert_array_equal(read(X).X, [[1, 1], [NAN, 0]])
    np.testing.assert_array_equal(read(take_rows(X, np.array([1, 0]))).X, [[NAN, 0], [1, 1]])


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_times_are_the_same_floats_in_any_unit(unit):
    ticks = np.random.default_rng(0).integers(-2 * 10**12, 2 * 10**12, 500)
    seconds = one(ticks.astype("M8[ms]").astype(f"M8[{unit}]"))[1]
    np.testing.assert_array_equal(seconds, ticks // 1000 + ticks % 1000 / 1000)


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**53, 2**53 + 1]),
        np.array([2**64 - 2, 2**64 - 1], np.uint64),
        pd.array([None, -(2**60), -(2**60) - 1], "Int64"),
        np.array([17 * 10**17, 17 * 10**17 + 1], "M8[ns]"),
    ],
)
def test_values_that_float64_would_merge_are_refused(values, held):
    with pytest.raises(ValueError, match=r"'v'.*equal in float64"):
        read(held(pd.DataFrame({"v": values})))


def test_large_integers_in_arrays_and_lists():
    for X in np.array([[2**53], [2**53 + 1]]), [[2**70], [2**70 + 1]], [[2**63 + 1], [2**63], [-1]]:
        with pytest.raises(ValueError, match="equal in float64"):
            read(X)
        assert len(set(read(X, categorical_features=[0]).X[:, 0])) == len(X)
    assert read(np.array([[2**60], [2**61]])).X.tolist() == [[2**60], [2**61]]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,5", "1,5"], "numbers, such as '1,5'"),
        (["11", "12 ", "11"], "numbers, such as '12 '"),
        (["1", "2", "?"], r"numbers.*beside '\?'"),
        ([1.5, 2, "n/a"], "numbers.*beside 'n/a'"),
        ([f"${k},000" for k in range(30)] * 3 + ["ask"], "numbers.*beside 'ask'"),
        ([str(k) for k in range(30)] * 3, "numbers"),
        ([f"2020-01-{k:02}" for k in range(1, 30)] * 3, "dates, such as '2020-01-01'"),
        ([f"id-{k}" for k in range(40)], "identifier.*40 different values.*'id-0'"),
    ],
)
def test_misleading_text_is_refused_unless_declared(values, message):
    with pytest.raises(ValueError, match=f"'v'.*{message}.*categorical_features"):
        one(values)
    assert len(one(values, categorical_features="v")[0].levels) == len(set(values))
    assert len(one(pd.Categorical(values))[0].levels) == len(set(values))


@pytest.mark.parametrize("values", [["0", "1"], ["0", "1", "2", "3+"], ["1st", "2nd"], list("abc")])
def test_ordinary_text_is_a_factor(values):
    assert one(values)[0].levels == tuple(values)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), ValueError, "more than one column named 'a'"),
        (pd.DataFrame({"v": [1, [2]]}), TypeError, "'v' holds a list in row 1"),
        (pd.DataFrame({"v": [b"x"]}), TypeError, "'v' holds a bytes"),
        (pd.DataFrame({"v": [dt.date(2020, 1, 1), "soon"]}), TypeError, "'v' holds a date"),
        (pd.DataFrame({"v": [1j]}), ValueError, "Complex.*'v'"),
        (pd.DataFrame({"v": pd.arrays.SparseArray([0, 1])}), TypeError, "'v' is sparse"),
        (scipy.sparse.eye(2), TypeError, "sparse.*toarray"),
        (np.ones(3), ValueError, "Reshape"),
        (np.ones((2, 2, 2)), ValueError, r"shape \(2, 2, 2\)"),
        ([[1, 2], [3]], ValueError, "same length"),
        (np.ones((0, 2)), ValueError, "no rows"),
        (pd.DataFrame(index=[0]), ValueError, "no columns"),
    ],
)
def test_unusable_tables(X, error, message):
    with pytest.raises(error, match=message):
        read(X)


@pytest.mark.parametrize("cell", [[1], {"a": 1}, b"x"], ids=repr)
def test_unusable_cells_are_named_in_every_library(held, cell):
    with pytest.raises(TypeError, match="'v' holds"):
        read(held(pd.DataFrame({"v": [cell, cell]})))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="flag"), "lacks 'flag'"),
        (lambda table: table.assign(count="3"), "'count' held numbers.*text.*'3'"),
        (lambda table: table.assign(when=1), "'when' held dates.*now holds numbers"),
        (lambda table: table.assign(when=table["zoned"]), "'when' held dates without a time zone"),
    ],
)
def test_new_rows_must_have_the_fitted_columns(change, message):
    with pytest.raises(ValueError, match=message):
        read(messy()).schema.encode(change(messy()))


def test_matching_by_position_warns():
    table = pd.DataFrame({"a": [1.0], "b": ["x"]})
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert read(table).schema.encode([[2, "x"]]).tolist() == [[2, 0]]
    with pytest.warns(UserWarning, match="X has feature names"):
        assert read([[1, "x"]]).schema.encode(table).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("column", "value", "text"),
    [
        (Column("", "numeric"), 1_700_000_019.5, "1700000019.5"),
        (Column("", "numeric"), 20.0, "20"),
        (Column("", "numeric"), np.float32(2.45), "2.45"),
        (Column("", "boolean"), 0.5, "True"),
        (Column("", "ordered", ("low", "mid", "high")), 0.5, "mid"),
        (Column("", "datetime"), 86_400, "1970-01-02"),
        (Column("", "datetime"), -0.75, "1969-12-31 23:59:59.25"),
        (Column("", "datetime", utc=True), 1_700_000_019.5, "2023-11-14 22:13:39.5 UTC"),
        (Column("", "duration"), 172_800, "2 days"),
        (Column("", "duration"), 90_000.001, "1 day 01:00:00.001"),
        (Column("", "duration"), -1.5, "-(00:00:01.5)"),
    ],
)
def test_thresholds_read_in_the_users_terms(column, value, text):
    assert column.format(value) == text


def test_a_printed_number_is_the_threshold_itself():
    rng = np.random.default_rng(0)
    values = rng.normal(size=200) * 10.0 ** rng.integers(-30, 30, 200)
    assert [float(Column("", "numeric").format(value)) for value in values] == list(values)
