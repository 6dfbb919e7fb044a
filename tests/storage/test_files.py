import json
import os
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from sklearn import model_selection
from sklearn.pipeline import make_pipeline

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
    with safetensors.safe_open(path, "numpy") as file:
        metadata = change(file.metadata())
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path, metadata)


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
        ({"version": "2"}, "newer format version 2.*Upgrade"),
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
