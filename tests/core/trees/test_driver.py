"""The driver takes a criterion that it has never seen, and tables that share its program."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxcart import CARTClassifier, core
from jaxcart.core.arrays import pytree
from jaxcart.core.backend import Backend
from jaxcart.core.trees.criteria.criterion import Criterion
from jaxcart.core.trees.criteria.sums import Encoding, RowStats
from jaxcart.core.trees.growing.controls import make_controls
from jaxcart.core.trees.growing.driver import Capacity, grow_trees
from jaxcart.core.trees.growing.samples import Members
from jaxcart.runtime.runner import Runner

N_ROWS, DEPTH, MIN_LEAF, RIDGE = 400, 4, 3, 2.0
RISES = np.array([False, True, False])  # Leaves may not fall along the second feature.


@pytree
class Newton(Criterion):
    """A booster's: the weights are Hessians, and the moments gradients."""

    rises: jax.Array

    def gain(self, first, second, feature):
        whole = (first.moment + second.moment) ** 2 / (first.weight[0] + second.weight[0] + RIDGE)
        falls = self.mean_response(first) > self.mean_response(second)
        return jnp.where(
            self.rises[feature] & falls, 0, -self.risk(first) - self.risk(second) - whole
        )

    def least_gain(self, stats):
        return 1e-9

    def mean_response(self, stats):
        return -stats.moment / (stats.weight[0] + RIDGE)

    def value(self, stats):
        return self.mean_response(stats)[None]

    def risk(self, stats):
        return stats.moment * self.mean_response(stats)

    def most_to_gain(self, stats):
        return jnp.inf

    def risk_drop(self, parent, left, right):
        return self.risk(parent) - self.risk(left) - self.risk(right)


def by_brute_force(X, gradient, hessian, depth=0):
    """The value of each row's leaf."""

    def step(rows):
        return -gradient[rows].sum() / (hessian[rows].sum() + RIDGE)

    def saving(rows):
        return -gradient[rows].sum() * step(rows)

    best, below = 1e-9, None
    for feature, values in enumerate(X.T if depth < DEPTH else ()):
        for low in (values <= value for value in np.unique(values)):
            is_allowed = min(low.sum(), (~low).sum()) >= MIN_LEAF
            is_allowed &= not (RISES[feature] and step(low) > step(~low))
            gain = saving(low) + saving(~low) - saving(...)
            if is_allowed and gain > best * (1 + 1e-10):
                best, below = gain, low
    found = np.full(len(X), step(...))
    for side in () if below is None else (below, ~below):
        found[side] = by_brute_force(X[side], gradient[side], hessian[side], depth + 1)
    return found


@pytest.mark.parametrize("backend", [Backend.CPU, Backend.CPU_BLOCKS, Backend.GPU])
def test_a_new_criterion_with_statistics_by_tree_and_each_rows_leaf(backend, x64):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 3))
    gradient = np.round(8 * (rng.normal(size=(2, N_ROWS)) + np.sin(3 * X[:, 1]) + X[:, 0])) / 8
    hessian, is_member = rng.integers(1, 9, (2, N_ROWS)) / 8, rng.random((2, N_ROWS)) < 0.8
    encoding = Encoding(np.zeros(()), np.full(2, 1 / 8), (1, 1, 0), n_classes=1)
    stats = RowStats(None, encoding.encode(0, hessian) + encoding.encode(1, gradient), encoding)
    limits = {"max_depth": DEPTH, "min_samples_leaf": MIN_LEAF, "min_samples_split": 2}
    binned, controls = (
        core.bin_features(X, platform="cpu").binned,
        make_controls(2, 3, stats, **limits),
    )
    inputs = binned, stats, Members(is_member), Newton(RISES), controls
    run = Runner(jax.devices("cpu")[0], backend, effort="small")
    grown = run.natively(
        grow_trees, *inputs, backend=backend, capacity=Capacity(64), with_leaves=True
    )

    assert grown.is_complete and grown.trees.n_splits > 20
    assert (np.asarray(grown.trees.splits.primary.feature) == 1).any()
    for tree, rows in enumerate(is_member):
        leaves = np.asarray(grown.leaves)[tree, :N_ROWS]
        expected = by_brute_force(X[rows], gradient[tree, rows], hessian[tree, rows])
        np.testing.assert_allclose(grown.trees.nodes.value[leaves[rows], 0], expected, rtol=1e-12)
        assert (leaves[~rows] == tree).all()


def test_tables_with_other_orders_and_numbers_of_each_kind_share_the_grower(compilations):
    rng = np.random.default_rng(0)

    def fit(n_numbers, n_factors):
        numbers = [rng.integers(40, size=300) for _ in range(n_numbers)]
        factors = [pd.Categorical(rng.integers(7, size=300)) for _ in range(n_factors)]
        columns = [(numbers + factors)[i] for i in rng.permutation(n_numbers + n_factors)]
        X = pd.DataFrame(dict(enumerate(columns))).add_prefix("x")
        decisive = X.select_dtypes("number").columns[-1]
        assert decisive in CARTClassifier(max_depth=1).fit(X, X[decisive] > 9).rules().to_string()

    with compilations() as first:
        fit(5, 3)
    with compilations() as later:
        fit(5, 3), fit(7, 1), fit(6, 2)
    assert any("grow_trees" in name for name in first)
    assert not any("grow_trees" in name for name in later)
