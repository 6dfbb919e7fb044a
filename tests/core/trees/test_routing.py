"""The packed links send rows where the trees' own rules do."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jaxcart import CARTRegressor
from jaxcart.core.backend import Backend
from jaxcart.core.trees.links import links_of, routes_of
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.rules import LEFT

SINGLE = np.finfo(np.float32)


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    return CARTRegressor(cp=None, min_samples_leaf=1).fit(X, X.sum(1) + rng.normal(size=len(X)))


def walk(tree, row):
    node, rules = 0, tree.splits.primary
    while (split := tree.nodes.split[node]) >= 0:
        is_below = float(row[rules.feature[split]]) < rules.threshold[split]
        node = tree.left_child(split) + (is_below != (rules.below[split] == LEFT))
    return node


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_floats_around_each_threshold_fall_on_its_sides(model, dtype):
    near = model.tree_.splits.primary.threshold.astype(dtype)
    values = np.concatenate([np.nextafter(near, -np.inf), near, np.nextafter(near, np.inf)])
    X = values[:, None].repeat(3, 1)
    assert_array_equal(model.apply(X), [walk(model.tree_, row) for row in X])


@pytest.mark.parametrize("threshold", [0.0, 0.1, 0.5, 1e-60, 1e-40, 1e300, np.inf])
@pytest.mark.parametrize("sign", [1, -1])
def test_float32_rows_meet_thresholds_that_float32_cannot_hold(threshold, sign):
    model = CARTRegressor().fit(np.arange(40.0)[:, None], np.arange(40) >= 20)
    splits = model.tree_.splits
    primary = replace(splits.primary, threshold=np.array([sign * threshold]))
    model.tree_ = replace(model.tree_, splits=replace(splits, primary=primary))
    sizes = np.array([0, SINGLE.tiny, 0.1, 0.5, SINGLE.max, np.inf], np.float32)
    X = np.append(sizes, -sizes)[:, None]
    assert_array_equal(model.predict(X), X[:, 0].astype(float) >= sign * threshold)


@pytest.mark.parametrize("backend", [Backend.CPU, Backend.GPU])
def test_steps_too_long_for_a_word_are_kept_apart(model, backend, x64):
    X = np.random.default_rng(1).normal(size=(256, 3)).astype(np.float32)
    links = links_of(routes_of(model.tree_), n_features=2**22, spilled=None)
    assert links.step is not None
    nodes = route(links, X, np.zeros((1, 1), np.int32), backend=backend)[0]
    assert_array_equal(nodes, [walk(model.tree_, row) for row in X])
