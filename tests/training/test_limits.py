"""Refusals past the limits, bounded memory, and fits from several threads."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import jaxcart as jc
from jaxcart.runtime import memory
from jaxcart.training.trees import bins, forests, limits
from tests.runtime.support import assert_identical

rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 3))
y = X[:, 0] + rng.logistic(size=1000) > 0


def tree(**options):
    return jc.CARTClassifier(max_surrogates=0, max_competitors=0, device="cpu", **options)


@pytest.mark.parametrize(
    "kind", [jc.CARTClassifier, jc.RandomForestClassifier, jc.LogisticRegression]
)
def test_too_many_classes(kind):
    with pytest.raises(ValueError, match=r"30,000 classes.*at most 10,000.*use a regressor"):
        kind().fit(np.zeros((30_000, 1)), np.arange(30_000))


def test_too_many_rows(monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 999)
    with pytest.raises(ValueError, match="at most 999 rows, but got 1,000"):
        tree().fit(X, y)


def test_a_feature_with_too_many_bins_is_refused_before_the_others_are_sorted(monkeypatch):
    choose_edges, calls = bins.choose_edges, []

    def counted(*arguments):
        calls.append(None)
        return choose_edges(*arguments)

    monkeypatch.setattr(bins, "choose_edges", counted)
    monkeypatch.setattr(limits, "MAX_BINS", 2**16)
    monkeypatch.setattr("jaxcart.runtime.threads._cores", lambda: 1)
    huge = np.broadcast_to(np.arange(2.0**19)[:, None], (2**19, 1000))
    with pytest.raises(ValueError, match=r"'x0' would have more than 65,536 bins.*Lower max_bins"):
        tree(max_bins=None).fit(huge, np.arange(2**19) % 2)
    assert len(calls) == 1


def test_a_histogram_too_large_to_index():
    wide = np.broadcast_to(np.arange(5000.0)[:, None], (5000, 100))
    with pytest.raises(ValueError, match=r"at most 268,435,456 .* Lower max_bins"):
        tree().fit(wide, np.arange(5000))


@pytest.mark.parametrize(
    ("model", "n_bytes", "message"),
    [
        (tree(), 10**5, "histograms of one node .* Lower max_bins"),
        (tree(max_bins=2), 10**4, "binned table .* more devices"),
        (jc.LogisticRegression(device="cpu"), 10**4, "copy of the features .* Use float32"),
    ],
)
def test_too_little_memory_is_refused_before_compiling(
    model, n_bytes, message, monkeypatch, compilations
):
    monkeypatch.setattr(memory, "host_memory", lambda: n_bytes)
    with compilations() as seen, pytest.raises(MemoryError, match=message):
        model.fit(X, y)
    assert not seen


def test_a_tree_too_large_for_memory(monkeypatch):
    monkeypatch.setattr(memory, "host_memory", lambda: 30_000)
    with pytest.raises(MemoryError, match=r"splits at once.*Raise min_samples_leaf"):
        tree(max_bins=16, cp=None, min_samples_split=2).fit(X, y)


def test_a_forest_too_large_for_memory_stops_after_its_first_trees(monkeypatch):
    monkeypatch.setattr(forests, "host_memory", lambda: 10**9)
    with pytest.raises(MemoryError, match=r"forest of 1,000,000 .* Lower n_estimators"):
        jc.RandomForestClassifier(n_estimators=10**6, max_features=None).fit(X, y)


def test_a_memory_mapped_table_is_never_copied_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxcart.runtime.threads._cores", lambda: 2)
    mapped = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float64, (300_000, 50))
    np.random.default_rng(0).random(out=mapped)
    labels, model = mapped[:, 7] > 0.5, tree(max_depth=1)
    table = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()  # It sees NumPy's arrays, and so any copy of the table.
    try:
        model.fit(table, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < table.nbytes / 2
    assert model.feature_importances_[7] == 1


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.float16])
def test_narrow_numbers_stay_narrow_and_give_what_floats_give(dtype):
    narrow = np.maximum(10 * X, 0).astype(dtype)
    assert np.shares_memory(tree()._read(narrow, y).X, narrow)
    found, expected = (
        tree(xval=3, max_bins=16).fit(table, y) for table in (narrow, narrow.astype(np.float32))
    )
    assert found.get_n_leaves() > 1
    assert_identical(*((model.tree_, model.cp_table_.to_numpy()) for model in (found, expected)))


def test_a_forest_scores_narrow_numbers_out_of_bag():
    narrow = np.maximum(3 * X, 0).astype(np.int8)
    found, expected = (
        jc.RandomForestClassifier(n_estimators=30, oob_score=True).fit(table, y)
        for table in (narrow, narrow.astype(np.float32))
    )
    assert found.oob_score_ == expected.oob_score_
    np.testing.assert_array_equal(found.oob_importances(), expected.oob_importances())


def test_fits_from_several_threads_equal_those_made_in_turn():
    def fit(seed):
        labels = np.random.default_rng(seed).permutation(y) if seed else y
        search = jc.GridSearchCV(tree(), {"cp": [0.001, 0.01]}, cv=3).fit(X, labels)
        return (
            tree(cp=0.001).fit(X, labels).tree_,
            search.cv_results_["mean_test_score"],
            search.predict_proba(X),
            jc.LogisticRegression().fit(X, labels).coef_,
        )

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(fit, range(8)))
    assert_identical(together, [fit(seed) for seed in range(8)])
    assert not np.array_equal(together[0][3], together[1][3])


@pytest.mark.parametrize("stats", [None, {}, {"bytes_in_use": 0}])
def test_a_device_that_reports_no_limit_is_taken_to_have_the_hosts_memory(stats):
    device = SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
    assert memory.memory_of(device) == memory.host_memory()
    device.memory_stats = lambda: {"bytes_limit": 10**9}
    assert memory.memory_of(device) == 10**9
