import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcart.metrics import evaluate, roc
from tests.cases import case_names, load_case


@pytest.mark.parametrize("name", case_names("roc"))
def test_curves_and_paired_tests_match_proc(name):
    case = load_case("roc", name)
    curves = {key: roc(case["inputs"]["truth"], s) for key, s in case["inputs"]["scores"].items()}
    for key, expected in case["results"]["scores"].items():
        ours = curves[key]
        assert ours.pos_label == case["params"]["positive"]
        assert_allclose(
            [ours.auc, ours.variance, *ours.ci],
            [expected["auc"], expected["delong_variance"], *expected["delong_ci95"]],
            1e-10,
        )
        points = {
            "curve": ours.curve.replace([-np.inf, np.inf], np.nan),
            "best_youden": ours.best(),
            "best_topleft": ours.best("closest_topleft"),
        }
        for kind, table in points.items():
            for column in table:
                assert_allclose(table[column], np.array(expected[kind][column], float), 1e-12)
    for expected in case["results"]["paired_tests"]:
        test = curves[expected["first"]].test(curves[expected["second"]])
        assert_allclose(
            [test.statistic, test.p_value, *test.ci],
            [expected["z"], expected["p_value"], *expected["difference_ci95"]],
            1e-9,
        )
        assert f"Positive class: {test.pos_label}" in str(test)


def test_auc_survives_many_tied_pairs_and_tiny_scores():
    truth = np.repeat([1, 1, 0, 0], [75_000, 25_000, 25_000, 75_000])
    score = np.repeat([0.8, 0.2, 0.8, 0.2], [75_000, 25_000, 25_000, 75_000])
    for order in slice(None), np.random.default_rng(0).permutation(len(truth)):
        assert roc(truth[order], score[order]).auc == 0.75
        assert evaluate(truth[order], proba=score[order]).auc == 0.75
    assert roc([0, 0, 1], [0, 0, 1e-12]).auc == 1
    assert evaluate([0, 0, 1], proba=[0, 0, 1e-12]).auc == 1


def test_the_curve_and_the_metrics_give_the_very_same_auc():
    truth = np.arange(1000) % 2
    for score in np.random.default_rng(0).random((20, 1000)).round(3):
        assert roc(truth, score).auc == evaluate(truth, proba=score).auc


def test_every_threshold_gives_its_point_also_between_neighbouring_floats():
    truth, score = [0, 1, 0, 1, 1], [0.25, np.nextafter(0.25, 1), 0.6, 0.6, 0.9]
    for threshold, *rates in roc(truth, score).curve.to_numpy():
        report = evaluate(truth, proba=score, threshold=threshold)
        assert_allclose([report.specificity, report.sensitivity], rates)


def test_the_score_belongs_to_the_named_positive_class():
    truth, score = ["no", "no", "yes", "yes"], np.array([0.1, 0.6, 0.5, 0.9])
    assert "Positive class: yes" in str(roc(truth, score))
    assert roc(truth, score, pos_label="no").auc == 0.25
    assert roc(truth, np.c_[1 - score, score], pos_label="no").auc == 0.75
    assert roc(truth, score).test(roc(truth, 2 * score)).p_value == 1


def test_bad_input_names_its_cause():
    with pytest.raises(ValueError, match="two classes"):
        roc([1, 1], [0.2, 0.3])
    with pytest.raises(ValueError, match="pos_label"):
        roc([0, 1, 2], [0.2, 0.3, 0.4])
    with pytest.raises(ValueError, match="first at row 1"):
        roc([0, 1], [0.2, np.nan])
    with pytest.raises(ValueError, match="same rows"):
        roc([0, 1], [0.2, 0.3]).test(roc([1, 0], [0.2, 0.3]))
