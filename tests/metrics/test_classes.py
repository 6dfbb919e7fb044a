"""Metrics know classes by identity, and in the order of the estimators."""

import numpy as np
import pandas as pd
import pytest

import jaxcart as jc

i = np.arange(120)


def test_interval_classes_have_one_order_everywhere():
    X = pd.DataFrame({"x": 5.1 + i / 8.1})
    y = pd.cut(X["x"].rename("band"), [5, 10, 20])
    model = jc.CARTClassifier().fit(X, y)
    assert jc.roc(y, model.predict_proba(X)).auc == 1
    assert jc.roc(y, model.predict_proba(X), pos_label=pd.Interval(10, 20)).auc == 1
    assert jc.evaluate(y, proba=model.predict_proba(X)[:, 1]).classes == model.classes_.tolist()
    report = jc.compare({"tree": model}, X, y, cv=3, scoring=["auc", "accuracy"])
    assert report.table.loc["tree", ["train_auc", "train_accuracy"]].tolist() == [1, 1]
    weighted = jc.CARTClassifier(class_weight={pd.Interval(5.0, 10.0): 2}).fit(X, y)
    assert weighted.tree_.nodes.value[0, 1] == pytest.approx(80 / 160)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
@pytest.mark.parametrize("names", [("yes", "no"), ("Yes ", "NO"), ("proba_yes", "proba_no")])
def test_columns_of_probabilities_are_matched_by_name(library, names):
    module = pytest.importorskip(library)
    y, chance = np.where(i % 2, "yes", "no"), np.where(i % 2, 0.9, 0.2)
    make = module.table if library == "pyarrow" else module.DataFrame
    proba = make(dict(zip(names, (chance, 1 - chance), strict=True)))
    assert jc.roc(y, proba).auc == jc.evaluate(y, proba=proba).auc == 1


def test_names_that_miss_a_class_are_refused_and_default_numbers_are_positions():
    proba = np.eye(3)[[0, 1, 0, 1, 2]]
    for names in list("abc"), ["p0", "p1", "p2"]:
        table = pd.DataFrame(proba, columns=names)
        with pytest.raises(ValueError, match="none for the class"):
            jc.evaluate(list("bcbcd"), proba=table)
        with pytest.raises(ValueError, match="none for the class"):
            jc.roc(list("bcbcd"), table, pos_label="b")
    assert jc.evaluate([1, 2, 1, 2, 3], proba=pd.DataFrame(proba)).accuracy == 1
    with pytest.raises(ValueError, match="Name the columns"):
        jc.evaluate([1, 2, 1, 2], proba=pd.DataFrame(proba[:4]))
    spare = pd.DataFrame(proba[:4], columns=["1", "2", "10"])
    assert jc.evaluate([1, 2, 1, 2], proba=spare).classes == [1, 2, 10]
    assert jc.roc([1, 2, 1, 2], spare).auc == 1


def test_classes_that_a_column_tells_apart_are_not_merged():
    with pytest.warns(UserWarning, match="differ only in spelling"):
        assert jc.evaluate(["AA", "Aa", "aa"], ["AA"] * 3).accuracy == pytest.approx(1 / 3)
        assert jc.evaluate(["AA"] * 3, ["AA", "Aa", "aa"]).accuracy == pytest.approx(1 / 3)


NAMES = [
    ["d", "B", "a", "C"],
    [10, 9, -1, 100],
    ["10", "9", "1", "100"],
    list(pd.IntervalIndex.from_breaks([0, 5, 10, 20, 100])),
    list(pd.to_timedelta([2, 10, 1, 100], "D")),
    list(pd.date_range("2020-01-01", periods=4, tz="Asia/Tokyo")),
]


@pytest.mark.parametrize("seed", range(18))
def test_renaming_or_reordering_classes_changes_no_metric(seed):
    rng = np.random.default_rng(seed)
    n_classes = 2 + seed // 6
    codes, weight = rng.integers(n_classes, size=120), rng.integers(3, size=120)
    proba = (
        rng.dirichlet(np.ones(n_classes), 120) / 2
        + np.eye(n_classes)[codes] / 8
        + 0.375 / n_classes
    )
    names = pd.Series(NAMES[seed % 6]).iloc[rng.permutation(n_classes)].array
    order = rng.permutation(n_classes)
    y = pd.Categorical(names[codes], names[order]) if seed % 2 else names[codes]
    table = pd.DataFrame(proba[:, order], columns=names[order])
    for code in [0, 1, None] if n_classes > 2 else [0, 1]:
        label = None if code is None else names[code]
        for ours, plain in (
            ({"proba": table}, {"proba": proba}),
            ({"prediction": names[proba.argmax(1)]}, {"prediction": proba.argmax(1)}),
        ):
            pd.testing.assert_series_equal(
                jc.evaluate(y, **ours, pos_label=label, sample_weight=weight).metrics,
                jc.evaluate(codes, **plain, pos_label=code, sample_weight=weight).metrics,
            )
        if code is not None:
            assert (
                jc.roc(y, table, pos_label=label).auc == jc.roc(codes == code, proba[:, code]).auc
            )


def test_a_labelled_loss_matrix_is_matched_by_name():
    X, y = i[:, None] % 2 * 1.0, np.where(i % 3, "no", "yes")
    loss = pd.DataFrame([[0, 4], [1, 0]], ["Yes", "No"], ["Yes", "No"])
    assert set(jc.CARTClassifier(loss_matrix=loss).fit(X, y).predict(X)) == {"yes"}
    with pytest.raises(ValueError, match="has the labels"):
        jc.CARTClassifier(loss_matrix=loss.rename(index={"No": "nope"})).fit(X, y)


def test_a_lone_column_of_the_other_class_is_refused():
    y, proba = ["no", "yes"] * 5, pd.DataFrame({"proba_no": [0.9, 0.1] * 5})
    for report in jc.roc, lambda y, proba, **label: jc.evaluate(y, proba=proba, **label):
        with pytest.raises(ValueError, match="pos_label='no'"):
            report(y, proba)
        assert report(y, proba, pos_label="no").auc == 1


def test_default_numbers_that_became_text_are_positions_too():
    proba = pd.DataFrame(np.eye(3)[[0, 1, 0, 1]], columns=list("012"))
    assert jc.evaluate([1, 2, 1, 2], proba=proba[["0", "1"]]).accuracy == 1
    with pytest.raises(ValueError, match="Name the columns"):
        jc.evaluate([1, 2, 1, 2], proba=proba)
