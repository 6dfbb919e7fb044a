import json
import os
import pickle
import stat

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from sklearn import model_selection
from sklearn.pipeline import make_pipeline

from jaxcart import CARTRegressor, GridSearchCV, LogisticRegression
from jaxcart.datasets import load_titanic
from jaxcart.storage import load, save
from jaxcart.storage.registry import TYPES
from tests.estimators.toy import Centroids


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jaxcart"


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(TYPES, "Centroids", Centroids)
    return Centroids(formula="survived ~ sex + np.log(age)").fit(load_titanic("train"))


def carried(value, model, path):
    model.extra_ = value
    save(model, path)
    return load(path).extra_


def rewrite(path, change):
    """Into format version 1, which has no checksum to stop it sooner."""
    tensors = safetensors.numpy.load(path.read_bytes())
    metadata = {"format": "jaxcart", "version": "1", "model": bytes(tensors.pop("model")).decode()}
    safetensors.numpy.save_file(tensors, path, change(metadata))


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 2**70, float("nan"), -float("inf"), 0.1, "größe \ud800"],
        {"tensor": "0", 1: (2, {3}), (4, None): range(1, 9, 2)},
        [np.float64(0.1), np.float32(0.1), np.int8(3), np.bool_(True), np.str_("a")],
        np.arange(6, dtype=np.uint16).reshape(2, 3).T,
        np.arange(6.0)[::-2],
        np.empty((0, 3), bool),
        np.array(1.5),
        np.array([["a", "bc"]]),
        np.array(["a", 1, None, [2]], object),
        np.array(["2020-01-01", "NaT"], "M8[D]"),
        np.ma.array([1.5, 2], mask=[False, True]),
        np.ma.array(["a", None], mask=[True, False]),
    ],
    ids=ascii,
)
def test_values_come_back_as_they_were(value, model, path):
    restored = carried(value, model, path)
    assert type(restored) is type(value)
    assert repr(restored) == repr(value)


def test_tables_come_back_as_they_were(model, path):
    table = load_titanic("test").head(3)
    table = table.assign(
        text=["a", None, "c"], count=pd.array([1, None, 3]), mixed=[None, {"a": 1}, "b"]
    )
    for value in table, table.set_index(["sex", "age"]), table.head(0), table[[]], table.T:
        pd.testing.assert_frame_equal(carried(value, model, path), value)
    pd.testing.assert_series_equal(carried(table["sex"], model, path), table["sex"])


@pytest.mark.parametrize("name", [name for name in TYPES if name.startswith("sklearn.")])
def test_splitters_give_the_same_splits(name, model, path):
    cls = TYPES[name]
    options = {
        model_selection.PredefinedSplit: {"test_fold": np.arange(24) % 4 - 1},
        model_selection.LeavePOut: {"p": 2},
        model_selection.LeavePGroupsOut: {"n_groups": 2},
        model_selection.KFold: {"shuffle": True, "random_state": np.random.RandomState(1)},
        model_selection.TimeSeriesSplit: {"n_splits": 3, "gap": 1},
    }.get(cls, {})
    if "Repeated" in name or "ShuffleSplit" in name:
        options = {"n_splits": 3, "random_state": 5}
    splitter = cls(**options)
    restored = carried(splitter, model, path)
    rows = np.arange(24)
    data = rows, rows % 2, rows // 4 if "Group" in name else None
    np.testing.assert_equal(list(restored.split(*data)), list(splitter.split(*data)))


def test_a_loaded_model_is_independent_of_its_file_and_device(model, path):
    model.set_params(device=jax.devices("cpu")[0])
    save(model, str(path))
    restored = load(str(path))
    path.write_bytes(bytes(path.stat().st_size))
    assert restored.device == "cpu"
    assert restored.schema_ == model.schema_
    np.testing.assert_array_equal(restored.centres_, model.centres_)


@pytest.mark.parametrize("value", [lambda y: 0, make_pipeline(Centroids()), iter([])])
def test_code_is_refused_and_the_earlier_file_stays(value, model, path):
    save(model, path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"Cannot save model.extra_\['a'\]\[0\]"):
        carried({"a": [value]}, model, path)
    assert path.read_bytes() == before


def test_a_failed_write_leaves_only_the_earlier_file(model, path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        save(model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"earlier"]


def test_truncated_and_foreign_files(model, path):
    save(model, path)
    whole = path.read_bytes()
    foreign = safetensors.numpy.save({"w": np.ones(2)})
    for content in b"", whole[:5], whole[:100], whole[:-1], pickle.dumps(model), foreign:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"not written by jaxcart\.save"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))
    with pytest.raises(IsADirectoryError):
        load(path.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "3"}, "newer format version 3.*Upgrade"),
        ({"model": "{"}, "valid model"),
        ({"model": "[1]"}, "valid model"),
        ({"model": json.dumps({"tensor": "absent"})}, "valid model"),
        ({"model": json.dumps({"builtins.print": [{}, {}]})}, "'builtins.print' is unknown"),
    ],
)
def test_newer_and_damaged_files(change, message, model, path):
    save(model, path)
    rewrite(path, lambda metadata: metadata | change)
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize("stored", ["sex + np.log(age)", '"np.log(age)"'])
def test_a_stored_formula_must_keep_to_the_list(stored, model, path):
    save(model, path)
    changed = stored.replace("np.log", "np.load")
    rewrite(path, lambda fields: fields | {"model": fields["model"].replace(stored, changed)})
    with pytest.raises(ValueError, match=r"cannot compute 'np\.load"):
        load(path)
    with pytest.raises(ValueError, match="cannot compute"):
        save(Centroids(formula="y ~ np.load(x)"), path)


def test_any_changed_byte_is_refused(model, path):
    save(model, path)
    whole = path.read_bytes()
    for place in range(len(whole)):
        for bit in 1, 2 ** (place % 7 + 1):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            with pytest.raises(
                ValueError, match=r"damaged|not written by|valid model|newer format"
            ):
                load(path)


@pytest.mark.skipif(os.name != "posix", reason="Only there do files have modes.")
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(mode, model, path):
    path.touch()
    path.chmod(mode)
    (link := path.with_name("link")).symlink_to(path)
    for name in path, link:
        save(model, name)
        assert stat.S_IMODE(path.stat().st_mode) == mode
    assert link.is_symlink()


def test_level_names_of_any_size(path):
    names = [letter * 55_000_000 for letter in "ab"]
    save(CARTRegressor().fit(pd.DataFrame({"g": pd.Categorical(names)}), [0, 1]), path)
    assert load(path).schema_.columns[0].levels == tuple(names)


ADDRESSES = [f"user{row}@example.org" for row in range(60)]
IDS = pd.Series(np.arange(60) % 3, ADDRESSES)


@pytest.mark.parametrize(
    "folds",
    [
        IDS,
        IDS / 2,
        IDS.astype("category"),
        ADDRESSES[:3] * 20,
        pd.Categorical(ADDRESSES[:3] * 20, ADDRESSES),
        [(IDS.argsort()[:40], IDS.argsort()[40:])] * 2,
    ],
    ids=["numbers", "fractions", "categories", "text", "declared", "pairs"],
)
def test_a_file_holds_no_row_labels(folds, path):
    table = pd.DataFrame({"x": np.arange(60.0), "y": np.arange(60) // 20}, ADDRESSES)
    tree = CARTRegressor(formula="y ~ x", xval=folds)
    search = GridSearchCV(tree, {"xval": [0, folds], "cp": [0.01, 1]}, cv=folds).fit(table)
    save(search, path)
    assert b"example.org" not in path.read_bytes()
    again = load(path).fit(table)
    np.testing.assert_equal(list(again.folds_), list(search.folds_))
    assert again.best_score_ == search.best_score_


@pytest.mark.parametrize("hold", [dict, pd.Series])
def test_class_weights_by_interval(hold, path):
    X, y = np.arange(60.0)[:, None] % 7, pd.Series(pd.cut(np.arange(60), [-1, 9, 60]))
    model = LogisticRegression(class_weight=hold(1 / y.value_counts())).fit(X, y)
    save(model, path)
    np.testing.assert_array_equal(load(path).fit(X, y).coef_, model.coef_)
