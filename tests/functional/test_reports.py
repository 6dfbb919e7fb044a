"""What the core says about capacity and bad input."""

import jax
import numpy as np
import pytest

from jaxcart import core
from tests.functional.tables import CLASSES, N_ROWS, NUMBERS, WEIGHT, X

pytestmark = pytest.mark.usefixtures("x64")

FIRST = np.arange(N_ROWS) == np.argmax(WEIGHT > 0)


def test_capacity_is_reported_only_when_a_split_did_not_fit(bins):
    exact, cut = (
        core.grow_tree(bins, CLASSES, n_classes=3, cp=None, max_depth=depth, max_splits=3)
        for depth in (2, 3)
    )
    assert not exact.reached_capacity and cut.reached_capacity
    assert exact.n_leaves == cut.n_leaves == 4
    np.testing.assert_array_equal(core.predict_proba(cut, X), core.predict_proba(exact, X))


BAD = [
    ({"y": np.where(FIRST, np.nan, NUMBERS)}, "y must be finite"),
    ({"sample_weight": np.where(FIRST, -1, WEIGHT)}, "sample_weight must be finite and not neg"),
    ({"sample_weight": np.where(FIRST, np.inf, WEIGHT)}, "sample_weight must be finite"),
    ({"sample_weight": 0 * WEIGHT}, "A tree has no rows"),
    ({"cp": np.nan}, "cp must be a number"),
    ({"max_depth": -1.0}, "max_depth must be a whole number"),
    ({"max_depth": np.nan}, "max_depth must be a whole number"),
    ({"max_depth": 0.5}, "max_depth must be a whole number"),
    ({"counts": np.where(FIRST, -1, 1).astype(np.int32)}, "counts must be whole numbers"),
    ({"counts": np.full(N_ROWS, 2, np.int32)}, "more than max_samples=301"),
]
GOOD = {"y": NUMBERS, "sample_weight": WEIGHT, "cp": 0.01, "counts": np.ones(N_ROWS, np.int32)}
GOOD["max_depth"] = np.inf
grow_traced = jax.jit(core.grow_tree, static_argnames="n_classes")


@pytest.mark.parametrize(("bad", "message"), BAD)
def test_bad_values_raise_or_if_traced_give_an_invalid_tree_that_predicts_nan(bins, bad, message):
    with pytest.raises(ValueError, match=message):
        core.grow_tree(bins, **GOOD | bad, max_samples=N_ROWS)
    tree = grow_traced(bins, **GOOD | bad)
    assert not tree.is_valid
    assert np.isnan(core.predict(tree, X)).all()


def test_a_label_that_is_no_class_raises_or_if_traced_gives_an_invalid_tree(bins):
    with pytest.raises(ValueError, match="class codes from 0 to 2"):
        core.grow_tree(bins, CLASSES + 1, n_classes=3)
    tree = grow_traced(bins, CLASSES + 1, n_classes=3)
    assert not tree.is_valid
    assert (core.predict(tree, X) == -1).all()


def test_narrow_integers_do_not_wrap_when_traced(bins):
    narrow = {"counts": np.ones(N_ROWS, np.uint8), "min_samples_leaf": np.int8(50)}
    tree = grow_traced(bins, CLASSES.astype(np.int8), n_classes=128, **narrow)
    expected = core.grow_tree(bins, CLASSES, n_classes=3, min_samples_leaf=50)
    assert tree.is_valid and tree.n_leaves == expected.n_leaves > 1
    np.testing.assert_array_equal(core.predict(tree, X), core.predict(expected, X))


def test_concrete_counts_size_the_call_also_beside_traced_input(bins):
    counts = np.random.default_rng(0).poisson(size=(20, N_ROWS))
    assert (counts.sum(1) > N_ROWS).any()

    def grow(y):
        return core.grow_tree(bins, y, n_classes=3, counts=counts)

    for trees in (grow(CLASSES), jax.jit(grow)(CLASSES)):
        assert trees.is_valid.all() and not trees.reached_capacity
        np.testing.assert_array_equal(trees.pool.nodes.rows[:20], counts.sum(1) - counts[:, 7])


def test_a_cp_that_is_no_number_is_refused(bins):
    with pytest.raises(ValueError, match="cp must be a number"):
        core.prune(core.grow_tree(bins, NUMBERS), np.nan)
    with pytest.raises(ValueError, match="cp is empty"):
        core.cross_validate(bins, NUMBERS, cp=[])


def test_a_fold_that_does_not_exist_is_refused(bins):
    with pytest.raises(ValueError, match="folds must be whole numbers from 0 to 2"):
        core.cross_validate(bins, NUMBERS, cv=3, folds=np.arange(N_ROWS) % 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": WEIGHT[1:]}, "sample_weight must have one value for each of the 301"),
        ({"y": CLASSES}, "there is no n_classes"),
        ({"cp": np.zeros(2)}, "cp must be one number"),
        ({"min_samples_leaf": 0.1}, "min_samples_leaf must be a whole number"),
        ({"y": CLASSES.astype(str), "n_classes": 3}, "with classes as codes"),
        ({"y": CLASSES, "n_classes": 3, "class_weight": {0: 2}}, "takes arrays of numbers"),
        ({"criterion": "gini"}, "n_classes=None, criterion must be"),
        ({"n_classes": 3, "priors": [0.5, 0.5]}, "priors has shape"),
        ({"max_splits": 0}, "max_splits must be a static positive integer"),
        ({"max_samples": 2**30}, "Grow fewer at a time"),
    ],
)
def test_bad_options_are_refused(bins, options, message):
    with pytest.raises(ValueError, match=message):
        core.grow_tree(bins, **{"y": NUMBERS, **options})


def test_every_function_says_when_64_bit_mode_is_off(bins):
    tree = core.grow_tree(bins, CLASSES, n_classes=3)
    calls = [
        lambda: core.bin_features(X),
        lambda: core.grow_tree(bins, CLASSES),
        lambda: core.prune(tree, 0.1),
        lambda: core.predict(tree, X),
        lambda: core.cross_validate(bins, CLASSES),
        lambda: core.fit_linear(X, NUMBERS, family=core.Gaussian()),
    ]
    for call in calls:
        with jax.enable_x64(False), pytest.raises(RuntimeError, match="needs 64-bit mode"):
            jax.jit(call)()
