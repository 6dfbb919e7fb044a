import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection as ms

from jaxcart.core.folds import assign_rows
from jaxcart.training.folds import resolve_folds


def spread(counts):
    return np.ptp(counts, axis=0).max()


@pytest.mark.parametrize("seed", range(20))
def test_an_integer_balances_every_class_and_the_sizes(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_folds = rng.integers(20, 2000), rng.integers(2, 20)
    y = np.sort(rng.choice(4, n_rows, p=[0.7, 0.2, 0.09, 0.01]))
    assignment = resolve_folds(n_folds, y, stratify=True, random_state=seed).assignment
    counts = pd.crosstab(assignment, y).to_numpy()
    assert len(counts) == n_folds
    assert spread(counts) <= 1
    assert spread(counts.sum(1)) <= 1


def test_an_integer_truly_shuffles():
    y = np.zeros(12, int)
    draws = np.array(
        [resolve_folds(3, y, stratify=False, random_state=s).assignment for s in range(2000)]
    )
    together = (draws[:, :, None] == draws[:, None, :]).mean(0)[np.triu_indices(12, 1)]
    np.testing.assert_allclose(together, 3 / 11, atol=0.045)  # 4.5 standard errors.
    assert_array_equal(resolve_folds(3, y, stratify=False).assignment, draws[0])


@pytest.mark.parametrize("weighted", [False, True])
def test_the_compiled_assignment_equals_numpys(weighted, x64):
    rng = np.random.default_rng(0)
    inputs = (
        rng.integers(3, size=40_000, dtype=np.int32),
        rng.random(40_000) < 0.9 if weighted else None,
        np.array([7], np.uint64),
    )
    compiled = jax.jit(assign_rows, static_argnums=3)(*inputs, 10)
    assert_array_equal(compiled, assign_rows(*inputs, 10))
    resolved = resolve_folds(
        10, inputs[0], stratify=True, weight=inputs[1], random_state=7, device=jax.devices()[0]
    )
    assert_array_equal(resolved.assignment, compiled)


@pytest.mark.parametrize("grouped", [False, True])
def test_rows_of_weight_zero_do_not_move_the_others(grouped):
    rng = np.random.default_rng(0)
    y, weight, groups = (rng.integers(n, size=300) for n in (2, 3, 90))
    kept = weight > 0
    everyone, present = (groups, groups[kept]) if grouped else (None, None)
    assert_array_equal(
        resolve_folds(5, y, stratify=True, weight=weight, groups=everyone).assignment[kept],
        resolve_folds(5, y[kept], stratify=True, groups=present).assignment,
    )


def test_groups_stay_whole_and_a_rare_class_is_spread():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(100), rng.integers(1, 12, 100))
    y = (groups < 10).astype(int)
    names = [f"site {group}" for group in groups]
    assignment = resolve_folds(5, y, stratify=True, groups=names).assignment
    assert (pd.Series(assignment).groupby(groups).nunique() == 1).all()
    assert np.bincount(assignment[y == 1], minlength=5).min() > 0
    assert spread(np.bincount(assignment[y == 0])) <= 2
    other = resolve_folds(5, y, stratify=True, groups=names, random_state=1).assignment
    assert (other != assignment).any()


@pytest.mark.parametrize(
    ("splitter", "is_partition"),
    [
        (ms.KFold(4, shuffle=True, random_state=0), True),
        (ms.LeaveOneOut(), True),
        (ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), False),
        (ms.PredefinedSplit(np.arange(300) % 4 - 1), False),
        (ms.TimeSeriesSplit(3), False),
        (ms.ShuffleSplit(3, random_state=0), False),
    ],
)
def test_a_splitters_folds_are_kept_as_they_are(splitter, is_partition):
    y = np.zeros(300)
    folds = resolve_folds(splitter, y, stratify=False)
    assert (folds.assignment is not None) == is_partition
    assert not (is_partition and folds.pairs)
    for ours, theirs in zip(folds, splitter.split(y), strict=True):
        assert_array_equal(ours[0], theirs[0])
        assert_array_equal(ours[1], theirs[1])


def test_fold_ids_are_accepted():
    assert resolve_folds([5, 7, 5, 7], np.zeros(4), stratify=False).test(1).tolist() == [1, 3]


@pytest.mark.parametrize(
    ("cv", "groups", "message"),
    [
        (1, None, "at least 2"),
        (5, None, "cannot split n_samples=4"),
        (3, list("aabb"), "cannot split n_groups=2"),
        (2, ["a", None, "b", "b"], "missing at row 1"),
        (2, list("ab"), "2 values for 4 rows"),
        ("ten", None, "number of folds"),
        ([([0, 1], [4])], None, "below 4"),
        ([([0, 1], [])], None, "held-out rows"),
        (iter([]), None, "no splits"),
        ([0, 1], None, "assigns 2 rows"),
    ],
)
def test_bad_folds_name_their_cause(cv, groups, message):
    with pytest.raises(ValueError, match=message):
        resolve_folds(cv, np.zeros(4), stratify=False, groups=groups)
