import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier

from jaxcart import GridSearchCV, LogisticRegression, compare, evaluate, roc

pytestmark = pytest.mark.usefixtures("pyplot")


@pytest.fixture(scope="module")
def sample():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(120, 2)), columns=["$\\a$", "_b"])
    return X, np.where(X.sum(axis=1) + rng.normal(size=120) > 0, "$\\up$", "$\\down$")


@pytest.fixture(scope="module")
def search(sample):
    grid = {"ccp_alpha": [0.1, 0.001, 0.01], "max_depth": [1, None]}
    return GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=4).fit(*sample)


@pytest.fixture(scope="module")
def comparison(sample):
    return compare({"$\\m$": DummyClassifier()}, *sample, cv=4, test=sample)


@pytest.fixture(scope="module")
def summary(sample):
    return LogisticRegression().fit(*sample).summary()


@pytest.fixture(scope="module")
def path(sample):
    return LogisticRegression().path(*sample, alphas=[0.1, 0.0, 0.01])


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def has_line(ax, x, y):
    points = np.column_stack([x, y])
    lines = [line.get_xydata() for line in ax.lines]
    return any(line.shape == points.shape and np.allclose(line, points) for line in lines)


def test_every_plot_draws_marked_up_names_on_the_given_axes(
    pyplot, sample, marked_up_tree, search, comparison, summary, path
):
    X, y = sample
    reports = search, comparison, summary, path, roc(y, X["_b"]), evaluate(y, y[::-1])
    tree = marked_up_tree
    methods = [tree.plot, tree.plot_cp, tree.plot_importances, evaluate(X["_b"], -X["_b"]).plot]
    for plot in methods + [report.plot for report in reports]:
        figure, ax = pyplot.subplots()
        assert plot(ax=ax) is ax
        assert ax.has_data()
        assert pyplot.get_fignums() == [figure.number]
        figure.canvas.draw()  # Fails if a name is read as mathematics.
        pyplot.close(figure)


def test_cp_plot_marks_what_prune_chooses(bushy):
    ax, table = bushy.plot_cp(), bushy.cp_table_
    x = ax.lines[0].get_xdata()
    assert (np.diff(x) > 0).all()
    assert has_line(ax, x, table["rel_error"])
    assert has_line(ax, x, table["xerror"])
    assert has_line(ax, [x[table["xerror"].argmin()]], [table["xerror"].min()])
    for rule in ("min", "one_se"):
        assert f"{rule}: cp = {bushy.prune(rule).cp:.3g}" in legend(ax)


def test_importances_are_the_largest_in_order(bushy, table):
    ax = bushy.plot_importances(max_features=3)
    expected = pd.Series(bushy.feature_importances_, table.columns).nlargest(3)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(expected.index)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected)
    assert "top 3 of 10" in ax.get_xlabel()
    with pytest.raises(ValueError, match="max_features"):
        bushy.plot_importances(max_features=-1)


def test_search_shows_folds_mean_band_and_choice(search):
    ax, results, best = search.plot(), search.cv_results_, search.best_params_
    rows = [results["params"].index(best | {"ccp_alpha": alpha}) for alpha in (0.001, 0.01, 0.1)]
    x, mean = results["param_ccp_alpha"][rows], results["mean_test_score"][rows]
    assert ax.get_xscale() == "log"
    assert has_line(ax, x, mean)
    assert all(has_line(ax, x, results[f"split{fold}_test_score"][rows]) for fold in range(4))
    assert has_line(ax, [best["ccp_alpha"]], [search.best_score_])
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((mean + search.results_["std_error"].iloc[rows]).max())


def test_search_over_values_that_are_not_numbers(search):
    ax = search.plot(param="max_depth")
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "None"]
    for option in ("param", "metric"):
        with pytest.raises(ValueError, match=option):
            search.plot(**{option: "absent"})


def test_roc_curves_share_axes_and_mark_their_best_points(sample):
    X, y = sample
    first, second = (roc(y, X[name]) for name in X)
    ax = second.plot(first.plot(label="one"), label="two")
    assert [text[:3] for text in legend(ax)] == ["one", "two"]
    lines = ax.lines[1:]
    assert lines[0].get_color() != lines[1].get_color()
    for line, curve in zip(lines, (first, second), strict=True):
        best = curve.best().iloc[0]
        marked = line.get_xydata()[line.get_markevery()]
        np.testing.assert_allclose(marked, [[1 - best["specificity"], best["sensitivity"]]])


def test_confusion_has_the_truth_in_rows():
    ax = evaluate(list("aaab"), list("abbb")).plot()
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert cells == {(0, 0): "1", (1, 0): "2", (0, 1): "0", (1, 1): "1"}
    assert ax.get_ylabel() == "Truth"


def test_coefficients_have_their_intervals(summary):
    ax, slopes = summary.plot(), summary.coefficients.iloc[1:]
    assert has_line(ax, slopes["estimate"], [0, 1])
    ends = np.array(ax.collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(ends, slopes[["ci_low", "ci_high"]])


def test_a_path_is_sorted_and_may_reach_zero(path):
    ax = path.plot()
    assert has_line(ax, [0, 0.01, 0.1], path.coef[[1, 2, 0], 1])
    assert "_b" in legend(ax)
    assert ax.get_xscale() == "symlog"


def test_comparison_shows_each_kind_of_score(comparison):
    ax, table = comparison.plot(), comparison.table
    drawn = [list(line.get_xdata()) for line in ax.lines]
    assert all(list(table[f"{part}_accuracy"]) in drawn for part in ("train", "cv", "test"))
    with pytest.raises(ValueError, match="accuracy"):
        comparison.plot(metric="auc")


def test_without_matplotlib_only_plots_fail_and_name_the_extra():
    program = (
        "import sys; sys.modules['matplotlib'] = None; import jaxcart;"
        "print(jaxcart.CARTClassifier()); jaxcart.roc([0, 1], [0.2, 0.7]).plot()"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "CARTClassifier()" in result.stdout
    assert 'pip install ".[plot]"' in result.stderr.splitlines()[-1]
