import json

import pandas as pd
import pytest
from sklearn.base import BaseEstimator

from jaxcart.storage import load, save
from jaxcart.storage.registry import TYPES
from tests.saved.models import FOLDER, MODELS, fitted, predictions


def summary(model):
    model = getattr(model, "best_estimator_", model)
    return str(model.summary() if hasattr(model, "summary") else model.feature_importances_)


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


@pytest.mark.parametrize("name", MODELS)
def test_files_from_earlier_releases_load(name):
    model = load(FOLDER / f"{name}.jaxcart")
    assert summary(model)
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    for method, values in predictions(model).items():
        pd.testing.assert_frame_equal(
            pd.DataFrame(values), pd.DataFrame(expected[method]), rtol=1e-9, atol=1e-12
        )
