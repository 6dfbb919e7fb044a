import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import model_selection as ms
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from jaxcart.display.advice import ONE_CLASS_ADVICE
from jaxcart.selection import GridSearchCV, compare

TREE = DecisionTreeClassifier(max_depth=3, random_state=0)


def test_the_table_holds_each_models_own_scores_on_the_same_folds(numbers):
    X, y = numbers[0], numbers[1]["two"]
    tuned = GridSearchCV(TREE, {"max_depth": [1, 2, 6]}, cv=3)
    models = {"logit": LogisticRegression(), "tuned": tuned}
    train, test = (X[:110], y[:110]), (X[110:], y[110:])
    report = compare(models, *train, cv=4, test=test, scoring=["kappa", "log_loss"])

    assert list(report.table.index) == ["logit", "tuned", "baseline"]
    assert list(report.table)[:4] == ["train_kappa", "cv_kappa", "cv_kappa_se", "test_kappa"]
    assert list(report.models) == list(models)
    assert not hasattr(tuned, "best_params_")
    scorers = {"kappa": (1, make_scorer(cohen_kappa_score)), "log_loss": (-1, "neg_log_loss")}
    for name, model in (models | {"baseline": DummyClassifier()}).items():
        for metric, (sign, scorer) in scorers.items():
            row = report.table.loc[name]
            scores = sign * ms.cross_val_score(model, *train, cv=report.folds, scoring=scorer)
            assert_allclose(row[f"cv_{metric}"], scores.mean(), atol=1e-12)
            assert_allclose(row[f"cv_{metric}_se"], stats.sem(scores), atol=1e-12)
        predicted = model.fit(*train).predict(test[0])
        assert_allclose(row["test_kappa"], cohen_kappa_score(test[1], predicted), atol=1e-12)
    assert report.best == report.table["cv_kappa"].idxmax()
    assert "logit" in str(report)
    assert "<table" in report._repr_html_()


@pytest.mark.parametrize("cv", [5, ms.RepeatedKFold(n_splits=5, n_repeats=2, random_state=0)])
def test_differences_use_the_corrected_t_test(numbers, cv):
    X, y = numbers[0], numbers[1]["number"]
    models = {"ridge": Ridge(), "tree": DecisionTreeRegressor(random_state=0)}
    report = compare(models, X, y, cv=cv)
    scores = report.fold_scores["rmse"]
    gaps = scores.loc["ridge"] - scores.loc["tree"]
    error = np.sqrt((1 / len(gaps) + 30 / 120) * gaps.var())
    reference = stats.t(len(gaps) - 1, gaps.mean(), error)

    row = report.differences.set_index(["metric", "first", "second"]).loc["rmse", "ridge", "tree"]
    assert_allclose(
        row[["difference", "ci_low", "ci_high", "p_value"]].astype(float),
        [gaps.mean(), *reference.interval(0.95), 2 * reference.sf(0)],
    )
    assert report.best == "ridge"
    assert_allclose(
        report.fold_scores["r2"].loc["baseline"],
        ms.cross_val_score(DummyRegressor(), X, y, cv=report.folds),
    )


def test_the_target_is_never_a_feature(numbers):
    table = numbers[0].assign(label=numbers[1]["three"])
    by_name = compare({"tree": TREE}, table, "label", cv=3, test=table[:40])
    by_value = compare(
        {"tree": TREE}, table, table["label"], cv=3, test=(table[:40], table.label[:40])
    )
    for report in by_name, by_value:
        assert list(report.models["tree"].feature_names_in_) == ["size", "count"]
    pd.testing.assert_frame_equal(by_name.table.iloc[:, :-1], by_value.table.iloc[:, :-1])


def test_weights_and_groups_reach_a_nested_search(numbers):
    X, y = numbers[0], numbers[1]["two"]
    weight, groups = np.arange(150) % 3, np.arange(150) // 5
    models = {"tuned": GridSearchCV(TREE, {"max_depth": [1, 4]}, cv=ms.GroupKFold(2))}
    options = {"cv": ms.GroupKFold(3), "scoring": "accuracy"}
    weighted = compare(models, X, y, sample_weight=weight, groups=groups, **options)
    for fold, (train, test) in enumerate(weighted.folds):
        model = models["tuned"].fit(
            X.iloc[train], y[train], sample_weight=weight[train], groups=groups[train]
        )
        expected = model.score(X.iloc[test], y[test], weight[test])
        assert weighted.fold_scores["accuracy"].loc["tuned", fold] == pytest.approx(expected)


def test_a_model_that_predicts_one_class_is_pointed_out(numbers):
    X, y = numbers[0], numbers[1]["two"]
    models = {"stump": DecisionTreeClassifier(ccp_alpha=1.0), "baseline": TREE}
    report = compare(models, X, y, cv=3, scoring=["accuracy", "ppv"])
    assert "stump predicts one class, no," in str(report)
    assert "Positive class for ppv: yes" in str(report)
    assert ONE_CLASS_ADVICE in str(report)
    assert list(report.table.index) == ["stump", "baseline", "trivial baseline"]
    assert ONE_CLASS_ADVICE not in str(compare({"tree": TREE}, X, y, cv=3))


def test_a_scorer_that_the_baseline_cannot_serve_leaves_it_out(numbers):
    scoring = {"leaves": lambda model, X, y: model.get_n_leaves()}
    report = compare({"tree": TREE}, numbers[0], numbers[1]["two"], cv=3, scoring=scoring)
    assert list(report.table.index) == ["tree"]
    assert "cv_leaves" in str(report)


def test_bad_input_names_its_cause(numbers):
    X, y = numbers[0], numbers[1]["three"]
    with pytest.raises(ValueError, match="all classifiers or all regressors"):
        compare({"tree": TREE, "ridge": Ridge()}, X, y)
    with pytest.raises(ValueError, match="target is missing"):
        compare({"tree": TREE}, X)
    with pytest.raises(ValueError, match="Did you mean 'count'"):
        compare({"tree": TREE}, X, "cuont")
    with pytest.raises(ValueError, match="test must be a pair"):
        compare({"tree": TREE}, X, y, test=X)
    with pytest.raises(ValueError, match="mix types"):
        compare({"tree": TREE}, X, y, test=(X, np.array(list("abc"))[y]))
    with pytest.raises(ValueError, match="model 'broken'"):
        compare({"tree": TREE, "broken": DecisionTreeClassifier(max_depth=-1)}, X, y, cv=2)
