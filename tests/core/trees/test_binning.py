import jax
import numpy as np
import pytest

from jaxcart import CARTClassifier
from jaxcart.core.backend import Backend
from jaxcart.core.trees.backends import assign_bins
from jaxcart.core.trees.binning.edges import choose_edges, flatten_edges
from jaxcart.core.trees.binning.layout import make_layout
from jaxcart.runtime.runner import Runner
from jaxcart.training.trees.prepared import prepare

RNG = np.random.default_rng(0)
SKEWED = {
    "normal": RNG.normal(size=50_000),
    "mostly zero": np.where(RNG.random(50_000) < 0.98, 0, RNG.normal(size=50_000)),
    "heavy tail": RNG.pareto(0.5, 50_000),
    "counts": RNG.zipf(1.5, 50_000).astype(float),
}


def edges_of(values, max_bins):
    edges, _ = choose_edges(values, max_bins)
    return edges[~np.isnan(edges)]


def test_every_distinct_value_gets_a_bin_while_there_are_enough():
    for n_distinct in (1, 2, 17, 255, 256):
        values = np.r_[RNG.normal(size=n_distinct).repeat(RNG.integers(1, 99, n_distinct)), np.nan]
        np.testing.assert_array_equal(edges_of(values, 256), np.unique(values[:-1]))


@pytest.mark.parametrize("name", SKEWED)
def test_skewed_columns_get_useful_bins(name):
    values = np.sort(SKEWED[name])
    edges = edges_of(values, 256)
    assert len(edges) > 170
    bins = np.split(values, np.searchsorted(values, edges[1:]))
    assert max(len(rows) for rows in bins if rows[0] < rows[-1]) < len(values) / 100
    assert len(bins[-1]) < len(values) / 256 / 5


def test_a_frequent_value_has_a_bin_to_itself():
    values = SKEWED["mostly zero"]
    assert {0, values[values > 0].min()} <= set(edges_of(values, 256))


@pytest.mark.parametrize("rare", [-1.0, 0.5, np.nan])
def test_values_that_the_sample_of_rows_misses_are_still_found(rare):
    X = np.c_[np.arange(300_000) % 2, np.zeros(300_000)].astype(np.float32)
    y = np.zeros(len(X), int)
    X[1, 0], y[1] = rare, 1
    model = CARTClassifier(min_samples_leaf=1).fit(X, y)
    assert model.score(X, y) == (1 - 1 / len(X) if np.isnan(rare) else 1)


def test_a_threshold_lies_between_the_extremes_of_merged_bins():
    x = np.random.default_rng(1).normal(size=2000)
    model = CARTClassifier(max_bins=16, max_depth=1).fit(x[:, None], x > 0.3)
    (threshold,) = model.tree_.splits.primary.threshold
    assert threshold == pytest.approx((x[x < threshold].max() + x[x >= threshold].min()) / 2)
    assert model.tree_.nodes.rows[1] == (x < threshold).sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_value_gets_the_bin_that_a_search_of_the_edges_finds(dtype, x64):
    largest = np.finfo(dtype).max
    awkward = [
        RNG.choice([-np.inf, -1, 0, 2, np.inf, np.nan], 50_000),
        RNG.choice([-largest, -largest / 2, 1, largest], 50_000),
        1 + np.finfo(dtype).eps * RNG.integers(40, size=50_000),
        np.full(50_000, 7),
    ]
    X = np.column_stack([*SKEWED.values(), *awkward])[:8192].astype(dtype)
    edges = np.stack([choose_edges(column[:3000], 256)[0] for column in X.T])
    layout = make_layout([256] * 8, [False] * 8, has_missing=True, multiclass=False)
    inputs = X, np.ones(len(X), bool), flatten_edges(edges, layout), layout
    run = Runner(jax.devices("cpu")[0], Backend.CPU, effort="small")
    (words, by_column), seen = run.natively(assign_bins, *inputs, backend=Backend.CPU)

    for values, own, codes in zip(X.T, edges, np.asarray(by_column), strict=True):
        expected = np.maximum(np.searchsorted(own[~np.isnan(own)], values, side="right"), 1)
        np.testing.assert_array_equal(codes, np.where(np.isnan(values), 0, expected))
    for backend in (Backend.CPU_BLOCKS, Backend.GPU):
        found = run(assign_bins, *inputs, backend=backend)
        jax.tree.map(np.testing.assert_array_equal, ((words, None), seen), found)


@pytest.mark.parametrize(
    ("n_bins", "n_bytes"), [(129, 1), (255, 1), (256, 2), (65535, 2), (65536, 4)]
)
@pytest.mark.parametrize("is_factor", [False, True])
def test_padding_never_widens_the_codes_of_a_table_with_gaps(n_bins, n_bytes, is_factor):
    layout = make_layout([n_bins, 3], [is_factor, False], has_missing=True, multiclass=False)
    assert layout.bits == 8 * n_bytes
    assert layout.widths[layout.columns[0]] > n_bins


def test_255_bins_and_a_gap_take_one_byte_a_value(x64):
    X = RNG.normal(size=(5000, 28))
    X[0, 0] = np.nan
    data = CARTClassifier()._read(X, X[:, 1] > 0)
    assert prepare(data, 255, "cpu").binned.words[0].nbytes == 32  # Padded for vector loads.
