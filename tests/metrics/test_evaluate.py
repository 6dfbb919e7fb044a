import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from jaxcart.metrics import evaluate
from tests.cases import load_case

YARDSTICK = {"sens": "sensitivity", "spec": "specificity", "npv": "npv", "recall": "recall"}


def labels_of(inputs):
    if "confusion" not in inputs:
        return inputs["truth"], inputs["estimate"]
    levels, counts = np.array(inputs["levels"]), np.ravel(inputs["confusion"])
    return levels[[0, 0, 1, 1]].repeat(counts), levels[[0, 1, 0, 1]].repeat(counts)


@pytest.mark.parametrize(
    "name",
    ["titanic_binary", "notes_stevens", "notes_donation_threshold", "notes_donation_downsampled"],
)
def test_two_classes_match_yardstick(name):
    case = load_case("metrics", name)
    expected, first = case["results"], case["inputs"]["levels"][0]
    names = YARDSTICK | {"ppv": "ppv", "precision": "precision", "f_meas": "f1"}
    names["bal_accuracy"] = "balanced_accuracy"
    for event, pos_label in ("event_first", first), ("event_second", None):
        report = evaluate(*labels_of(case["inputs"]), pos_label=pos_label)
        assert report.confusion.to_numpy().tolist() == expected["confusion"]
        assert [report.accuracy, report.kappa, report.mcc] == approx(
            [expected[key] for key in ("accuracy", "kap", "mcc")], rel=1e-10
        )
        for theirs, ours in names.items():
            assert report[ours] == approx(expected[event][theirs], rel=1e-10)


def test_probabilities_of_two_classes_match_yardstick():
    case = load_case("metrics", "titanic_binary")
    truth, chance = case["inputs"]["truth"], np.array(case["inputs"]["score"])
    expected = case["results"]["score_event_second"]
    for proba in chance, np.c_[1 - chance, chance]:
        report = evaluate(truth, proba=proba)
        assert report.confusion.to_numpy().tolist() == case["results"]["confusion"]
        assert [report.auc, report.average_precision, report.log_loss] == approx(
            [expected[key] for key in ("roc_auc", "average_precision", "mn_log_loss")], rel=1e-10
        )
    assert report.brier == approx(np.mean((chance - np.equal(truth, "survived")) ** 2))
    # yardstick's Brier score has no event option: it took the score for the first level's.
    as_first = evaluate(truth, proba=chance, pos_label="died")
    assert as_first.brier == approx(expected["brier_class"], rel=1e-10)


@pytest.mark.parametrize("name", ["penguins_multiclass", "titanic_class_never_predicted"])
def test_many_classes_match_yardstick(name):
    case = load_case("metrics", name)
    expected, macro = case["results"], case["results"]["macro"]
    report = evaluate(case["inputs"]["truth"], proba=case["inputs"]["probabilities"])

    assert report.confusion.to_numpy().tolist() == expected["confusion"]
    pairs = {"accuracy": "accuracy", "kap": "kappa", "mcc": "mcc"}
    for theirs, ours in (pairs | {"mn_log_loss": "log_loss", "brier_class": "brier"}).items():
        assert report[ours] == approx(expected[theirs], rel=1e-10)
    assert report.auc == approx(expected["roc_auc"]["hand_till"], rel=1e-10)
    for theirs, ours in YARDSTICK.items():
        assert report[ours] == approx(macro[theirs], rel=1e-10)
    assert report.ppv == approx(macro["ppv"] or np.nan, nan_ok=True)
    # Where yardstick and scikit-learn share a name but not its meaning, we follow scikit-learn.
    predicted = report.per_class.dropna(subset="ppv")
    assert predicted[["ppv", "f1"]].mean().tolist() == approx([macro["precision"], macro["f_meas"]])
    assert (report.balanced_accuracy + report.specificity) / 2 == approx(macro["bal_accuracy"])


def test_numbers_match_yardstick():
    case = load_case("metrics", "penguins_regression")
    truth, estimate = labels_of(case["inputs"])
    report, expected = evaluate(truth, estimate), case["results"]
    assert [report.rmse, report.mae, report.r2] == approx(
        [expected["rmse"], expected["mae"], expected["rsq_trad"]], rel=1e-10
    )
    assert report.bias == approx(np.mean(estimate) - np.mean(truth))
    assert report.confusion is None


@pytest.mark.parametrize("labels", [(0, 1), ("no", "yes"), (False, True), (0.0, 1.0)])
def test_the_positive_class_is_the_last_is_named_and_can_be_changed(labels):
    truth, predicted = np.array(labels)[[[0, 0, 0, 0, 1, 1], [0, 0, 1, 1, 1, 1]]]
    report = evaluate(truth, predicted)
    assert (report.sensitivity, report.specificity, report.precision) == (1, 0.5, 0.5)
    assert f"Positive class: {labels[1]}" in str(report)
    flipped = evaluate(truth, predicted, pos_label=labels[0])
    assert (flipped.sensitivity, flipped.specificity, flipped.precision) == (0.5, 1, 1)
    assert f"Positive class: {labels[0]}" in flipped._repr_html_()


def test_the_positive_class_is_predicted_at_or_above_the_threshold():
    truth, chance = ["a", "a", "b", "b"], [0.1, 0.3, 0.29, 0.9]
    assert evaluate(truth, proba=chance, threshold=0.3).confusion.values.tolist() == [[1, 1]] * 2
    report = evaluate(truth, proba=chance, threshold=0.3, pos_label="a")
    assert report.confusion.values.tolist() == [[1, 1], [1, 1]]
    assert report.auc == 0.25


def test_one_of_many_classes_is_set_against_the_rest():
    truth, predicted = list("aabbcc"), list("abbcbc")
    report = evaluate(truth, predicted, pos_label="b")
    assert report.classes == ["not b", "b"]
    assert report.confusion.values.tolist() == [[2, 2], [1, 1]]
    assert report.ppv == evaluate(truth, predicted).per_class.loc["b", "ppv"]


def test_weights_equal_repeated_rows_and_groups_equal_their_own_rows():
    rng = np.random.default_rng(0)
    truth, chance, repeats = rng.integers(2, size=80), rng.random(80), rng.integers(3, size=80)
    by = pd.Series(rng.choice(["x", "y", None], 80), index=np.arange(80)[::-1], name="site")
    report = evaluate(truth, proba=chance, sample_weight=repeats, by=by)

    repeated = evaluate(truth.repeat(repeats), proba=chance.repeat(repeats))
    pd.testing.assert_series_equal(report.metrics, repeated.metrics)
    rows = (by == "y").to_numpy()
    alone = evaluate(truth[rows], proba=chance[rows], sample_weight=repeats[rows])
    assert report.by_group.loc["y"].to_dict() == approx({"n": alone.n, **alone.metrics})
    assert report.by_group["n"].sum() == (repeats > 0).sum()  # Rows with no group are kept.
    assert "site" in str(pickle.loads(pickle.dumps(report)))


def test_groups_of_several_columns():
    by = pd.DataFrame({"sex": list("ffmm"), "old": [0, 1, 0, 0]})
    table = evaluate([1.5, 2, 3, 4], [1.5, 3, 3, 6], by=by).by_group
    assert table["bias"].to_dict() == {("f", 0): 0, ("f", 1): 1, ("m", 0): 1}
    assert table.index.names == ["sex", "old"]


def test_any_kind_of_column_gives_the_same_report():
    pl = pytest.importorskip("polars")
    truth, chance = [0, 1, 1, 0, 1], [0.25, 0.75, 0.25, 0.5, 1.0]
    expected = evaluate(truth, proba=chance).metrics
    for column in jnp.array, pl.Series, pd.array, lambda values: np.array(values)[:, None]:
        pd.testing.assert_series_equal(
            evaluate(column(truth), proba=column(chance)).metrics, expected
        )


def test_a_class_absent_from_the_truth_needs_named_columns():
    proba = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3]])
    with pytest.raises(ValueError, match="Name the columns"):
        evaluate([1, 2], proba=proba)
    report = evaluate([1, 2], proba=pd.DataFrame(proba, columns=[3, 2, 1]))
    assert report.confusion.values.tolist() == [[0, 0, 1], [0, 1, 0], [0, 0, 0]]
    assert evaluate([0, 0], proba=[0.2, 0.7]).specificity == 0.5


def test_whole_numbers_are_classes_only_if_they_look_it():
    counts = np.arange(100)
    assert evaluate(counts, counts[::-1]).classes is not None
    assert evaluate(counts, counts + 1).rmse == 1
    assert evaluate(counts, counts[::-1], task="regression").bias == 0
    assert evaluate(counts, counts + 1, task="classification").accuracy == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one"),
        ({"prediction": [0, 1, 1], "proba": [0, 1, 1]}, "exactly one"),
        ({"prediction": [0, 1]}, "2 values, but y has 3"),
        ({"prediction": ["no", "yes", "yes"]}, "mix types"),
        ({"prediction": [0, None, 1]}, "first at row 1"),
        ({"prediction": [0.2, 0.7, 0.9]}, "pass them as proba"),
        ({"prediction": [0, 1, 1], "threshold": 0.2}, "give proba"),
        ({"prediction": [0, 1, 1], "pos_label": "yes"}, "not one of the classes"),
        ({"prediction": [0, 1, 1], "sample_weight": [1, -1, 1]}, "negative in row 1"),
        ({"proba": [0.2, 1.5, 0.3]}, "at row 1"),
        ({"proba": [0.2, 0.5, 0.3], "threshold": 50}, "between 0 and 1"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate([0, 1, 1], **arguments)
