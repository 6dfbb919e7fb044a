"""Small inputs of the kinds that break tree libraries."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

from jaxcart import CARTClassifier, CARTRegressor, GridSearchCV

STEP = np.arange(40) >= 20
TINY_LEAVES = {"min_samples_split": 2, "min_samples_leaf": 1}


def thresholds(model):
    return model.tree_.splits.primary.threshold.tolist()


@pytest.mark.parametrize("dtype", ["int64", "float64", "datetime64[s]"])
def test_values_that_float32_would_merge(dtype):
    X = pd.DataFrame({"x": (1_700_000_000 + np.arange(40)).astype(dtype)})
    model = CARTClassifier().fit(X, STEP)
    assert thresholds(model) == [1_700_000_019.5]
    assert model.score(X, STEP) == 1


@pytest.mark.parametrize(
    ("low", "high"),
    [(1.0, np.nextafter(1.0, 2)), (-np.inf, 0), (0, np.inf), (-np.inf, np.inf), (1e308, 1.7e308)],
)
def test_adjacent_and_extreme_values_are_split(low, high):
    X = np.where(STEP, high, low)[:, None]
    assert CARTClassifier().fit(X, STEP).score(X, STEP) == 1


def test_both_zeros_are_one_value():
    X = np.where(STEP, 0.0, -0.0)[:, None]
    assert CARTClassifier().fit(X, STEP).get_n_leaves() == 1


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-9), (-3e60, 1e60)])
def test_offset_and_scale_of_the_target(offset, scale):
    X = np.arange(1.0, 41)[:, None]
    model = CARTRegressor().fit(X, offset + scale * STEP)
    assert thresholds(model) == [20.5]
    np.testing.assert_allclose(model.cp_table_, [[1, 0, 1], [0.01, 1, 0]], atol=1e-12)
    np.testing.assert_allclose(model.predict(X), offset + scale * STEP, rtol=1e-14)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_constant_stretch_is_not_split_on_rounding_noise(weighted):
    rng = np.random.default_rng(0)
    X, weight = np.arange(100.0)[:, None], rng.uniform(0.1, 3, 100) if weighted else None
    constant = CARTRegressor(cp=None, **TINY_LEAVES).fit(X, np.full(100, 0.1), weight)
    assert constant.cp_table_.to_numpy().tolist() == [[0, 0, 1]]
    steps = np.array([0.1, 0.7, 1e3 / 3, -0.3])[np.arange(100) // 25]
    assert CARTRegressor(cp=None, **TINY_LEAVES).fit(X, steps, weight).get_n_leaves() == 4


@pytest.mark.parametrize("outlier", [1e12, 1e36])
@pytest.mark.parametrize("where", ["target", "weight"])
def test_a_wild_outlier_does_not_flatten_the_other_rows(where, outlier):
    rng = np.random.default_rng(0)
    X, y, weight = rng.normal(size=(200, 1)), rng.normal(size=200), rng.uniform(0.5, 2, 200)
    X[0], y[0] = 10, outlier if where == "target" else 1e3
    weight[0] = min(outlier, 1e20) if where == "weight" else 1
    model = CARTRegressor(cp=None, max_depth=5, **TINY_LEAVES).fit(X, y, weight)
    rest = CARTRegressor(cp=None, max_depth=4, **TINY_LEAVES).fit(X[1:], y[1:], weight[1:])
    np.testing.assert_allclose(model.predict(X[1:]), rest.predict(X[1:]), rtol=1e-7)


def test_categories_are_read_by_name_and_an_unseen_one_is_missing():
    X, y = pd.DataFrame({"g": ["a"] * 25 + ["b"] * 15}), np.arange(40) >= 25
    model = CARTClassifier().fit(X, y)
    assert model.predict(pd.DataFrame({"g": pd.Categorical(["b"])})).tolist() == [True]
    assert model.predict(pd.DataFrame({"g": ["z"]})).tolist() == [False]
    X.loc[0, "g"] = "z"
    held_out = [(np.arange(1, 40), np.array([0]))]
    assert GridSearchCV(CARTClassifier(), {"cp": [0.01]}, cv=held_out).fit(X, y).best_score_ == 1


def test_columns_are_matched_by_name():
    X = pd.DataFrame({"a": np.arange(40), "b": np.arange(40)[::-1]})
    model = CARTClassifier().fit(X, STEP)
    np.testing.assert_array_equal(model.predict(X[["b", "a"]]), STEP)
    with pytest.raises(ValueError, match="lacks 'a'"):
        model.predict(X[["b"]])


def test_a_row_of_weight_zero_is_absent():
    X, y = np.array([[1.0, 2, 3, 4, 8, 9, 10]]).T, [0, 0, 0, 100, 1, 1, 1]
    model = CARTRegressor(**TINY_LEAVES).fit(X, y, [1, 1, 1, 0, 1, 1, 1])
    assert thresholds(model) == [5.5]
    assert model.predict(X).tolist() == [0, 0, 0, 0, 1, 1, 1]


def test_a_row_with_no_value_is_absent():
    X = np.r_[np.arange(40.0), np.full(30, np.nan)][:, None]
    model = CARTClassifier().fit(X, np.r_[STEP, np.ones(30, bool)])
    assert model.tree_.nodes.rows.tolist() == [40, 20, 20]
    with pytest.raises(ValueError, match="no rows to train on"):
        model.fit(X[40:], np.arange(30) % 2)


def test_a_class_of_weight_zero_is_absent():
    X, y = np.arange(60.0)[:, None], np.arange(60) // 20
    model = CARTClassifier(class_weight=[1, 0, 1]).fit(X, y)
    assert thresholds(model) == [29.5]
    assert not model.predict_proba(X)[:, 1].any()


def test_leaves_with_equal_shares_of_weighted_classes_have_equal_probabilities():
    sizes = np.array([3, 5, 7, 9, 11, 13])
    X = np.repeat(np.arange(12.0), np.c_[3 * sizes, np.full(6, 30)].ravel())[:, None]
    y = np.concatenate([np.r_[np.arange(3 * size) % 3 > 0, np.full(30, 2)] for size in sizes])
    model = CARTClassifier(cp=None, min_samples_leaf=1, class_weight=[0.7, 0.1, 0.3]).fit(X, y)
    mixed = np.arange(0.0, 12, 2)[:, None]
    assert len(set(model.apply(mixed))) == 6
    (proba,) = np.unique(model.predict_proba(mixed), axis=0)
    np.testing.assert_allclose(proba, [7 / 9, 2 / 9, 0])


@pytest.mark.parametrize(
    ("n_levels", "rows_each", "n_classes"), [(60, 5, 3), (300, 2, 2), (3000, 4, 2)]
)
def test_factors_with_many_levels(n_levels, rows_each, n_classes):
    levels = np.arange(n_levels).repeat(rows_each)
    X = pd.DataFrame({"k": pd.Categorical(levels)})
    y = levels % 3 if n_classes == 3 else levels >= n_levels // 2
    model = CARTClassifier().fit(X, y)
    assert (model.get_n_leaves(), model.score(X, y)) == (n_classes, 1)


def test_nullable_dtypes_equal_floats_with_nan():
    n, f = [*range(1, 10), None, *range(11, 21)], [False] * 10 + [True] * 9 + [None]
    nullable = pd.DataFrame({"n": pd.array(n, "Int64"), "f": pd.array(f, "boolean")})
    y = np.arange(20) >= 10
    models = [CARTClassifier(**TINY_LEAVES).fit(X, y) for X in (nullable, nullable.astype(float))]
    jax.tree.map(np.testing.assert_array_equal, *(model.tree_ for model in models))
    assert (models[0].tree_.nodes.rows[0], models[0].score(nullable, y)) == (20, 1)


SIDE_EFFECTS = """
import json, jax, numpy as np
from jax._src.xla_bridge import backends_are_initialized
before = dict(jax.config.values)
import jaxcart
started = backends_are_initialized()
x = np.arange(40.0)[:, None]
text = jaxcart.CARTRegressor().fit(x, np.sin(x[:, 0] / 7)).to_text()
print(json.dumps([started, all(jax.config.values[k] == v for k, v in before.items()), text]))
"""


def test_import_and_fit_have_no_side_effects_in_either_precision():
    def run(x64):
        environment = os.environ | {"JAX_ENABLE_X64": x64}
        return json.loads(
            subprocess.check_output([sys.executable, "-c", SIDE_EFFECTS], env=environment)
        )

    started, unchanged, text = run("0")
    assert (started, unchanged) == (False, True)
    assert run("1") == [False, True, text]


def test_other_settings_and_a_few_more_rows_compile_nothing(compilations):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(220, 3)), rng.integers(2, size=220)

    def fit_and_search(rows, cp, **limits):
        GridSearchCV(CARTClassifier(**limits), {"cp": [0.1, cp]}, cv=5).fit(X[:rows], y[:rows])
        return CARTClassifier(cp=cp, **limits).fit(X[:rows], y[:rows])

    jax.clear_caches()
    with compilations() as seen:
        model = fit_and_search(100, 0.01)
    assert "jit(grow_trees)" in seen
    with compilations() as seen:
        for i, cp in enumerate([None, 0, *np.geomspace(1e-4, 0.5, 10)]):
            fit_and_search(100 + i, cp, min_samples_leaf=1 + i, max_depth=20 - i)
    assert seen == []
    with compilations() as seen:
        for rows in range(1, 201):
            model.predict(X[:rows])
    assert len(seen) <= 3


def test_refits_are_identical_and_ties_go_to_the_first_column():
    i = np.arange(100_000)
    X, y = np.c_[i % 200, i % 200].astype(float), np.sin(i % 200) + 0.1 * np.sin(i)
    first, *others = (CARTRegressor(cp=1e-4).fit(X, y) for _ in range(5))
    assert first.get_n_leaves() > 50
    assert not first.tree_.splits.primary.feature.any()
    for other in others:
        jax.tree.map(np.testing.assert_array_equal, first.tree_, other.tree_)
        assert first.cp_table_.equals(other.cp_table_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "information"}, "criterion must be one of 'gini', 'entropy'"),
        ({"cp": -1}, "cp must be None or a number of at least 0"),
        ({"min_samples_leaf": 0.1}, "min_samples_leaf must be None or an integer"),
        ({"pruning": "best"}, "pruning must be one of"),
        ({"max_bins": 1}, "max_bins must be"),
        ({"priors": [0.5, 0.6]}, "priors must be positive, sum to 1"),
        ({"loss_matrix": [[1, 1], [1, 0]]}, "loss_matrix must be 0 on its diagonal"),
        ({"loss_matrix": [[0, 0], [1, 0]]}, "positive loss in every row"),
        ({"xval": 41}, "xval=41 cannot split n_samples=40"),
    ],
)
def test_a_bad_option_is_named_and_leaves_the_fit_as_it_was(options, message):
    X = np.arange(40.0)[:, None]
    model = CARTClassifier().fit(X, STEP)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(X, ~STEP)
    np.testing.assert_array_equal(model.predict(X), STEP)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.zeros((0, 1)), [], "0 sample|no rows"),
        (np.zeros(40), STEP, "Reshape"),
        (np.zeros((39, 1)), STEP, "39"),
        (np.zeros((40, 1)), np.where(STEP, np.nan, 1), "missing .* in rows 20, 21"),
        (np.zeros((40, 1)), STEP * 1e200, "Rescale y"),
    ],
)
def test_bad_data_is_named_and_leaves_the_fit_as_it_was(X, y, message):
    good = np.arange(40.0)[:, None]
    model = CARTRegressor().fit(good, STEP)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    np.testing.assert_array_equal(model.predict(good), STEP)
