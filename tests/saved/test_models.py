import json

import jax
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

from jaxcart.storage import load, save
from jaxcart.storage.registry import TYPES
from tests.saved.models import (
    FILES,
    MODELS,
    PICKLES,
    VERSIONS,
    file_path,
    fitted,
    penguins,
    pickle_path,
    predictions,
    read_pickle,
)


def summary(model):
    model = getattr(model, "best_estimator_", model)
    return str(model.summary() if hasattr(model, "summary") else model.feature_importances_)


def assert_as_recorded(results, path):
    expected = json.loads(path.with_suffix(".json").read_text())
    assert results.keys() == expected.keys()
    for name, values in results.items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(values), pd.DataFrame(expected[name]), rtol=1e-9, atol=1e-12, obj=name
        )


def test_every_kind_of_estimator_has_a_saved_file():
    estimators = {cls for cls in TYPES.values() if issubclass(cls, BaseEstimator)}
    assert {type(model) for model in MODELS.values()} == estimators


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_the_same_after_saving(name, tmp_path):
    model = fitted(name)
    save(model, tmp_path / name)
    restored = load(tmp_path / name)
    assert repr(restored) == repr(model)
    assert vars(restored).keys() == vars(model).keys()
    assert predictions(restored) == predictions(model)
    assert summary(restored) == summary(model)
    if hasattr(model, "results_"):
        pd.testing.assert_frame_equal(restored.results_, model.results_)
        pd.testing.assert_frame_equal(
            pd.DataFrame(restored.cv_results_), pd.DataFrame(model.cv_results_)
        )


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("version", VERSIONS)
def test_files_from_earlier_releases_load(name, version):
    model = load(file_path(name, version))
    assert summary(model)
    assert_as_recorded(FILES[name].results(model), file_path(name, version))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", PICKLES)
@pytest.mark.parametrize("version", VERSIONS)
def test_pickles_from_earlier_releases_load(name, version):
    # The core's results are JAX arrays, which are rounded to 32 bits if unpickled without this.
    with jax.enable_x64(name.startswith("core")):
        value = read_pickle(pickle_path(name, version))
    assert summary(value) if name in FILES else repr(value)
    assert_as_recorded(PICKLES[name].results(value), pickle_path(name, version))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("version", VERSIONS)
def test_a_pickled_estimator_from_an_earlier_release_can_be_saved(name, version, tmp_path):
    save(read_pickle(pickle_path(name, version)), tmp_path / name)
    assert_as_recorded(FILES[name].results(load(tmp_path / name)), pickle_path(name, version))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["tree_classifier", "tree_regressor"])
def test_a_pickle_from_before_an_option_existed_fits_again(name):
    old = read_pickle(pickle_path(name, 1))
    assert summary(old.fit(penguins())) == summary(fitted(name))
