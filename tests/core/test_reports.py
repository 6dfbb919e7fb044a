"""What the core says about capacity and bad input."""

import jax
import numpy as np
import pytest

from jaxcart import core
from tests.core.tables import CLASSES, N_ROWS, NUMBERS, WEIGHT, X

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


@pytest.mark.parametrize(
    "bad",
    [
        {"y": np.where(FIRST, np.nan, NUMBERS)},
        {"sample_weight": np.where(FIRST, -1, WEIGHT)},
        {"sample_weight": np.where(FIRST, np.inf, WEIGHT)},
        {"sample_weight": 0 * WEIGHT},
        {"cp": np.nan},
        {"counts": np.where(FIRST, -1, 1).astype(np.int32)},
        {"counts": np.full(N_ROWS, 2, np.int32)},
    ],
)
def test_bad_values_give_an_invalid_tree_that_predicts_nan(bins, bad):
    tree = core.grow_tree(bins, **{"y": NUMBERS, "sample_weight": WEIGHT, **bad})
    assert not tree.is_valid
    assert np.isnan(core.predict(tree, X)).all()


def test_a_label_that_is_no_class_gives_an_invalid_tree(bins):
    tree = core.grow_tree(bins, CLASSES + 1, n_classes=3)
    assert not tree.is_valid
    assert (core.predict(tree, X) == -1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": WEIGHT[1:]}, "sample_weight must have one value for each of the 301"),
        ({"y": CLASSES}, "there is no n_classes"),
        ({"cp": np.zeros(2)}, "cp must be one number"),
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
