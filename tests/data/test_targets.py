import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jaxcart.data import read_training
from jaxcart.training.sampling import class_multipliers, training_rows

DEVICE_ROWS = 40_000  # Enough to be coded on the device.


def read(y, weight=None, classify=True):
    return read_training(np.zeros((len(y), 1)), y, weight, classify=classify)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([0, 1]),
        np.array([-1, 1]),
        np.array([7]),
        np.array([False, True]),
        np.array([-128, 0, 127], np.int8),
        np.array([3, 9, 66], np.uint8),
        np.array([0, 64], np.int32),
        np.array([2.0, 5.0], np.float32),
        np.array([-(2**40), 2**40]),
        np.array([1, 2**32 + 1]),
    ],
    ids=repr,
)
@pytest.mark.parametrize("on_device", [False, True])
def test_codes_are_those_of_a_sort(labels, on_device):
    y = np.random.default_rng(0).choice(labels, DEVICE_ROWS)
    with jax.enable_x64(True):
        given = jnp.asarray(y) if on_device else y
    data = read(given)
    assert isinstance(data.y, jax.Array) == on_device
    assert (data.y.dtype, data.classes.dtype) == (np.int32, labels.dtype)
    np.testing.assert_array_equal(data.classes, labels)
    np.testing.assert_array_equal(data.y, np.unique(y, return_inverse=True)[1])


def test_text_labels_are_sorted_whatever_holds_them():
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    y = ["yes", "no", "yes"]
    declared = pd.Categorical(y, ["yes", "maybe", "no"])
    for given in y, np.array(y), declared, pd.Series(y), pa.array(y), pl.Series(y):
        data = read(given)
        assert (list(data.classes), list(data.y)) == (["no", "yes"], [1, 0, 1])


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        ([9, 0, 5, 7], [5, 9]),
        ([9, None, 5, 7], [5, 9]),
        ([9.0, np.nan, 5.0, 0.5], [5, 9]),
        (["c", "a", "b", None], ["b", "c"]),
        (jnp.tile(jnp.array([9, 0, 5, 7]), DEVICE_ROWS // 4), [5, 9]),
    ],
)
def test_rows_of_weight_zero_make_no_class(y, classes):
    data = read(y, np.resize([1, 0, 2, 0], len(y)))
    assert list(data.classes) == classes
    np.testing.assert_array_equal(data.y, np.resize([1, 0, 0, 0], len(y)))


@pytest.mark.parametrize("n_rows", [4, DEVICE_ROWS])
def test_a_device_target_stays_there_in_float64(n_rows):
    data = read(jnp.arange(n_rows) + 2**30, classify=False).take(np.array([3, 1]))
    assert isinstance(data.y, jax.Array)
    assert data.y.dtype == np.float64
    assert data.y.tolist() == [2**30 + 3, 2**30 + 1]


@pytest.mark.parametrize("classify", [False, True])
@pytest.mark.parametrize(
    ("y", "weight", "message"),
    [
        ([1, None, 0], None, "y is missing.*row 1 "),
        (pd.array([1, 0, None], "Int64"), None, "y is missing.*row 2 "),
        (pd.Categorical([None, 1, None]), None, "y is missing.*rows 0, 2 "),
        (jnp.zeros(DEVICE_ROWS).at[77].set(jnp.nan), None, "y is missing.*row 77 "),
        ([1, np.inf, 0], None, "infinity in row 1 "),
        ([1, 0, 0], [1, 1, -2], "negative in row 2 "),
        ([1, 0, 0], [1, np.nan, 1], "sample_weight is missing.*row 1 "),
        ([1, 0, 0], [1, 1], "X has 3 rows but sample_weight has 2"),
        ([1, 0, 0], [0, 0, 0], "zero"),
        (np.ones((3, 2)), None, r"shape \(3, 2\)"),
    ],
)
def test_errors_say_where(y, weight, message, classify):
    with pytest.raises(ValueError, match=message):
        read(y, weight, classify)


@pytest.mark.parametrize(
    ("y", "classify", "message"),
    [
        ([1.0, 0.5], True, "continuous.*0.5.*regressor"),
        (jnp.full(DEVICE_ROWS, 0.5), True, "continuous"),
        ([1, "a"], True, "mixes numbers and text"),
        (["a", "b"], False, "text such as 'a'.*classifier"),
    ],
)
def test_the_wrong_kind_of_target(y, classify, message):
    with pytest.raises(ValueError, match=message):
        read(y, classify=classify)


def test_class_multipliers():
    classes, totals = np.array(["a", "b", "c"]), np.array([[1.0, 3, 8], [2, 0, 6]])
    balanced = class_multipliers("balanced", classes, totals) * totals
    np.testing.assert_allclose(balanced, [[4, 4, 4], [4, 0, 4]])
    for given in {"b": 2}, {"B ": 2}, [1, 2, 1], pd.Series({"b": 2, "c": 1, "a": 1, "spare": 5}):
        assert class_multipliers(given, classes, totals).tolist() == [[1, 2, 1]] * 2
    with pytest.raises(ValueError, match="label 'd'"):
        class_multipliers({"d": 2}, classes, totals)


@pytest.mark.parametrize("seed", range(5))
def test_a_downsampled_fold_equals_a_separate_fit(seed):
    rng = np.random.default_rng(seed)
    y, weight = rng.choice(4, 400, p=[0.1, 0.1, 0.2, 0.6]), rng.integers(4, size=400)
    fold = rng.choice(np.flatnonzero(y > 0), 300)  # Repeats rows, and lacks a class.
    options = {"downsample": 1.5, "random_state": seed}
    kept = training_rows(read(y, weight), fold, **options)
    separate = training_rows(read(y[fold], weight[fold]), None, **options)
    np.testing.assert_array_equal(kept, fold[separate])
    counts = np.bincount(y[fold][weight[fold] > 0])[1:]
    assert list(np.bincount(y[kept])[1:]) == list(np.minimum(counts, int(1.5 * counts.min())))
    assert weight[kept].all()


def test_rows_come_back_untouched_when_none_is_dropped():
    data, rows = read([0, 1, 1, 0], [1, 2, 3, 0]), np.array([2, 0, 1])
    assert training_rows(data, rows, downsample=2, random_state=0) is rows
    assert training_rows(read([0, 1]), None, downsample=1, random_state=0) is None
