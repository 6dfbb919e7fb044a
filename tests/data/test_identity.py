"""The same value is the same level, whatever holds it."""

import datetime as dt
import io
import unicodedata
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.dummy import DummyClassifier

import jaxcart as jc
from jaxcart.data import read_training
from jaxcart.training.folds import resolve_folds

pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
i = np.arange(120)


def through_csv(table, **options):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)), **options)


def to_arrow(table):
    arrow = pa.Table.from_pandas(table)
    return pa.concat_tables([arrow[:50], arrow[50:]])


CONTAINERS = {
    "pandas": lambda table: table,
    "objects": lambda table: table.assign(v=table["v"].astype(object)),
    "categorical": lambda table: table.astype({"v": "category"}),
    "arrow": to_arrow,
    "dictionary": lambda table: to_arrow(table.astype({"v": "category"})),
    "arrow-backed": lambda table: to_arrow(table).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "lists": lambda table: {name: list(column) for name, column in table.items()},
}
FILES = {
    "csv": through_csv,
    "csv as text": lambda table: through_csv(table, dtype={"v": str}),
    "csv by polars": lambda table: pl.read_csv(io.StringIO(table.to_csv(index=False))),
}


def spellings(kind, rng):
    """Four distinct values, in each of their spellings."""
    k = np.sort(rng.choice(np.arange(1, 29), 4, replace=False))
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(k, "D")
    moments, spans = days + pd.to_timedelta(k * 1250, "ms"), pd.to_timedelta(k * 18_000.5, "s")
    words = [f"Größe é {letter}" for letter in rng.choice(list("abcdefg"), 4, replace=False)]
    fractions, months = k + rng.random(4), pd.period_range("2020-01", periods=29, freq="M")[k]
    breaks = np.r_[0, k]
    zones = "UTC", "Asia/Tokyo", "America/St_Johns"
    return {
        "text": [
            words,
            [word.upper() for word in words],
            [f" {word}\xa0" for word in words],
            [unicodedata.normalize("NFD", word) for word in words],
        ],
        "codes": [
            [f"{n:03}" for n in k],
            k,
            k * 1.0,
            k.astype(np.uint8),
            [Decimal(int(n)) for n in k],
        ],
        "fractions": [fractions, fractions.astype(np.float32)],
        "tenths": [k / 10, (k / 10).astype(np.float32), [f"{n / 10:.2f}" for n in k]],
        "days": [days, days.as_unit("s"), list(days.date), days.to_period("D"), days.astype(str)],
        "moments": [moments.as_unit(unit) for unit in ("ms", "us", "ns")],
        "zoned": [moments.tz_localize("UTC").tz_convert(zone) for zone in zones],
        "durations": [spans.as_unit(unit) for unit in ("ms", "ns")],
        "clocks": [[dt.time(n % 24, n) for n in k]],
        "months": [months, months.to_timestamp(), months.astype(str)],
        "quarters": [pd.period_range("2020Q1", periods=29, freq="Q-MAR")[k]],
        "intervals": [pd.IntervalIndex.from_breaks(breaks * one) for one in (1, 1.0)],
    }[kind]


KINDS = "text codes fractions tenths days moments zoned durations clocks months quarters intervals"


def table_of(values, picks):
    """The pick -1 is a gap."""
    return pd.DataFrame({"v": pd.Series(values).reindex(picks).array, "x": i * 0.5})


def schema_of(table):
    return read_training(table, i, classify=False, categorical_features=["v"])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS.split())
def test_every_spelling_in_every_container_is_the_same_level(kind, seed):
    rng = np.random.default_rng(seed)
    picks = rng.integers(-seed, 4, 120)  # One seed has gaps.
    tables = [table_of(values, picks) for values in spellings(kind, rng)]
    for fitted in tables:
        data = schema_of(fitted)
        assert len(data.schema.columns[0].levels) == 4
        for hold in CONTAINERS.values():
            other = schema_of(hold(fitted))
            assert set(other.schema.columns[0].levels) == set(data.schema.columns[0].levels)
            assert other.schema == data.schema
            assert_array_equal(other.X, data.X)
        for new in tables:
            for name, hold in (CONTAINERS | FILES).items():
                if name in FILES and kind == "fractions" and new is not fitted:
                    continue  # float32's few digits, printed, are another number.
                assert_array_equal(data.schema.encode(hold(new)), data.X, err_msg=name)


@pytest.mark.parametrize("kind", ["days", "moments", "zoned", "durations", "clocks", "months"])
def test_times_as_quantities_are_read_back_from_text_and_categories(kind):
    table = table_of(
        spellings(kind, np.random.default_rng(0))[-1 if kind == "zoned" else 0], i % 5 - 1
    )
    data = read_training(table, i, classify=False)
    assert not data.schema.columns[0].levels
    for name, hold in (CONTAINERS | FILES).items():
        assert_array_equal(data.schema.encode(hold(table)), data.X, err_msg=name)


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS.split() if kind not in ("fractions", "tenths")]
)
def test_targets_groups_and_fold_ids_are_the_same_in_every_container(kind):
    rng = np.random.default_rng(0)
    picks = rng.integers(4, size=120)
    first, *others = (table_of(values, picks) for values in spellings(kind, rng))
    X = picks[:, None] * 1.0
    model = jc.CARTClassifier().fit(X, first["v"])
    by_id, by_group = (
        resolve_folds(cv, i, stratify=False, groups=groups).assignment
        for cv, groups in ((first["v"], None), (3, first["v"]))
    )
    assert len(set(zip(by_id, picks, strict=True))) == len(set(by_id)) == 4
    assert len(set(zip(by_group, picks, strict=True))) == 4
    for hold in CONTAINERS.values():
        column = hold(first)["v"]
        assert_array_equal(jc.CARTClassifier().fit(X, column).classes_, model.classes_)
        assert_array_equal(resolve_folds(column, i, stratify=False).assignment, by_id)
        assert_array_equal(resolve_folds(3, i, stratify=False, groups=column).assignment, by_group)
        assert jc.evaluate(column, proba=model.predict_proba(X)).accuracy == 1
    named = pd.DataFrame(model.predict_proba(X), columns=model.classes_)
    for table in first, *others:
        for hold in (CONTAINERS | FILES).values():
            column = hold(table)["v"]
            assert model.score(X, column) == 1
            assert jc.evaluate(column, model.predict(X), task="classification").accuracy == 1
            assert jc.evaluate(column, proba=named).accuracy == 1


MODELS = [
    jc.CARTRegressor(),
    jc.RandomForestRegressor(n_estimators=2),
    jc.LinearRegression(missing="impute"),
]


@pytest.mark.parametrize("model", MODELS, ids=["tree", "forest", "linear"])
@pytest.mark.parametrize(
    ("values", "change"),
    [
        (["01", "02"], through_csv),
        (
            pd.Categorical(pd.to_datetime(["2020-01-01", "2020-02-01"])),
            lambda t: t.astype({"v": "M8[s]"}),
        ),
        (["success", "failure"], lambda table: table.assign(v=table["v"].str.title())),
    ],
)
def test_a_model_predicts_the_same_from_another_spelling(model, values, change):
    table = table_of(values, i % 2)[["v"]]
    assert_allclose(model.fit(table, i % 2).predict(change(table)), i % 2, atol=1e-9)
    with pytest.warns(jc.UnseenLevelWarning, match="'v'.*'other'") as caught:
        model.predict({"v": "other"})
    assert [warning.filename for warning in caught] == [__file__]


def test_levels_that_differ_only_in_spelling_stay_distinct():
    table = table_of(["AA", "Aa", "aa"], i % 3)
    with pytest.warns(UserWarning, match="'v' has values that differ only in spelling.*'Aa'"):
        model = jc.CARTRegressor().fit(table, i % 3)
    assert_array_equal(model.predict(table), i % 3)
    with pytest.raises(ValueError, match="'aA', which could be any of 'AA', 'Aa', 'aa'"):
        model.predict(table.assign(v="aA"))
    for values in {"y": table["v"]}, {"y": i % 2, "groups": table["v"]}:
        with pytest.warns(UserWarning, match="differ only in spelling"):
            jc.cross_validate(DummyClassifier(), table[["x"]], **values, cv=3)


@pytest.mark.parametrize(
    ("fitted", "new", "message"),
    [
        (["1", "01"], 1, "could be any of"),
        (
            pd.to_datetime(["2020-01-01", "2020-01-02"]),
            pd.Timestamp("2020-01-01", tz="UTC"),
            "zone",
        ),
    ],
)
def test_what_is_ambiguous_is_an_error(fitted, new, message):
    with warnings.catch_warnings(action="ignore"):
        schema = schema_of(table_of(fitted, i % 2)).schema
    with pytest.raises(ValueError, match=message):
        schema.encode({"v": new, "x": 0})


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (0.123456789, 0.123456788),
        (2**60, 2**60 + 1),
        ("1", "1a"),
        (100.125, 100.1),
        (123456792, 123456790),
    ],
)
def test_near_values_are_other_levels(fitted, new):
    with pytest.warns(jc.UnseenLevelWarning):
        assert np.isnan(
            schema_of(table_of([fitted], i * 0)).schema.encode({"v": new, "x": 0})[0, 0]
        )


def test_a_level_that_a_csv_reader_took_for_a_gap_is_named():
    table = table_of(["None", "Brick"], i % 2)
    schema = schema_of(table).schema
    with pytest.warns(jc.UnseenLevelWarning, match="'None'.*keep_default_na"):
        schema.encode(through_csv(table))


def test_a_searchs_own_folds_do_not_warn_of_unseen_levels():
    table = table_of(["a", "b", "rare"], np.r_[2, i[1:] % 2])
    for model in MODELS:
        for scoring in "r2", "explained_variance":  # In a batch, and one fold at a time.
            jc.cross_validate(model, table, i % 2 * 1.0, cv=3, scoring=scoring)


def test_an_index_is_no_feature_in_arrow_or_in_a_csv_file():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=120), "y": i >= 60}).sample(frac=1, random_state=0)
    y = rows.pop("y")
    expected = jc.CARTClassifier().fit(rows, y)
    copies = [pa.Table.from_pandas(own) for own in (rows, rows.rename_axis("id"))]
    copies += [pl.from_arrow(copies[0]), pd.read_csv(io.StringIO(rows.to_csv()))]
    for table in copies:
        for formula in None, "~ .":
            model = jc.CARTClassifier(formula=formula).fit(table, y)
            assert model.to_text() == expected.to_text()
            assert model.score(table, y) == expected.score(rows, y) < 0.9


@pytest.mark.parametrize(
    "form", ["%m/%d/%y", "%d-%b-%Y", "%d.%m.%Y", "%B %d, %Y", "%a, %d %b %Y %H:%M"]
)
def test_text_dates_are_named_as_dates(form):
    days = pd.date_range("2020-01-27", periods=40).strftime(form)
    for n_days in [40, 4] if "." in form else [40]:
        with pytest.raises(ValueError, match="looks like dates"):
            read_training(table_of(days, i % n_days), i, classify=False)


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("n_declared", [3000, 20_000])
def test_unused_levels_cost_nothing(n_declared, ordered):
    codes = np.arange(500) % 5 * 7
    column = pd.Categorical.from_codes(codes, [f"k{n}" for n in range(n_declared)], ordered)
    y = codes + np.sin(np.arange(500))
    found, expected = (
        jc.LinearRegression().fit({"v": own}, y).summary().coefficients
        for own in (column, column.remove_unused_categories())
    )
    assert found["std_error"].notna().all()
    pd.testing.assert_frame_equal(found, expected)


def test_rarer_arrow_columns_and_one_row():
    clock = pa.array([60 * 10**9 + 1, None, 0], pa.time64("ns"))
    chunks = [pa.array(part).dictionary_encode("encode") for part in (["b", None], ["a"])]
    table = pa.table({"clock": clock, "g": pa.chunked_array(chunks)})
    data = read_training(table, np.zeros(3), classify=False)
    assert_array_equal(data.X, [[60 + 1e-9, 0], [np.nan, np.nan], [0, 1]])
    assert_array_equal(data.schema.encode({"g": "a", "clock": dt.time(0, 2)}), [[120, 1]])


def test_default_column_numbers_name_nothing():
    X = np.random.default_rng(0).normal(size=(120, 3))
    numbered, named = pd.DataFrame(X), pd.DataFrame(X, columns=list("abc"))
    model = jc.LinearRegression().fit(numbered, y := X @ [1, 2, 3])
    assert not hasattr(model, "feature_names_in_")
    for new in X, pl.DataFrame(X), through_csv(numbered), numbered[[2, 0, 1]]:
        assert_allclose(model.predict(new), y)
    with pytest.warns(UserWarning, match="X has feature names"):
        assert_allclose(model.predict(named), y)
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(pd.DataFrame(np.c_[i, X]))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_allclose(model.fit(named, y).predict(numbered), y)
    with pytest.raises(ValueError, match="default column numbers"):
        model.fit(numbered[[2, 0, 1]], y).predict(numbered)
    for fitted, new in ([0, 2], [0, 1]), ([0, 1], [1, 2]):
        with pytest.raises(ValueError, match="The table lacks"):
            model.fit(numbered[fitted], y).predict(numbered[new])


def test_a_float16_is_the_same_widened_or_printed():
    values = np.float16([0.1, 0.3])
    tables = [table_of(own, i % 2) for own in (values, values.astype(float))]
    tables.append(through_csv(tables[0]))
    for fitted in tables:
        for new in tables:
            assert_array_equal(schema_of(fitted).schema.encode(new)[:, 0], i % 2)
