"""One saved model of each kind, which every later release must load.

``python -m tests.saved.models`` writes those that are missing, each with its predictions. It never
replaces a file: for a new format, add an entry under a new name.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import RepeatedStratifiedKFold

from jaxcart import (
    CARTClassifier,
    CARTRegressor,
    GridSearchCV,
    LinearRegression,
    LogisticRegression,
    RandomForestClassifier,
    RandomForestRegressor,
    save,
)
from jaxcart.datasets import load_penguins

FOLDER = Path(__file__).parent

MODELS = {
    "tree_classifier": CARTClassifier(formula="species ~ .", xval=5, priors=[0.3, 0.3, 0.4]),
    "tree_regressor": CARTRegressor(formula="body_mass ~ .", pruning="exact"),
    "tree_search": GridSearchCV(CARTClassifier(formula="species ~ ."), {"cp": [0.01, 0.1]}, cv=3),
    "forest_classifier": RandomForestClassifier(
        formula="species ~ .", n_estimators=3, downsample=1
    ),
    "forest_regressor": RandomForestRegressor(formula="body_mass ~ .", n_estimators=3, max_depth=4),
    "logistic": LogisticRegression(
        formula="species ~ island + np.log(body_mass)", alpha=0.01, missing="impute"
    ),
    "linear": LinearRegression(formula="body_mass ~ species * sex + C(year)", missing="impute"),
    "logistic_search": GridSearchCV(
        LogisticRegression(formula="species ~ island + np.log(body_mass)", missing="impute"),
        [{"alpha": np.array([0.01, 0.1])}, {"alpha": [0.1], "class_weight": ["balanced"]}],
        cv=RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
        scoring=["log_loss", "accuracy"],
    ),
}


def fitted(name):
    return clone(MODELS[name]).fit(load_penguins("train").dropna(subset="body_mass"))


def predictions(model):
    rows = load_penguins("test").iloc[::4]
    methods = [method for method in ("predict", "predict_proba") if hasattr(model, method)]
    return {method: getattr(model, method)(rows).tolist() for method in methods}


if __name__ == "__main__":
    for name in MODELS:
        if not (path := FOLDER / f"{name}.jaxcart").exists():
            model = fitted(name)
            save(model, path)
            path.with_suffix(".json").write_text(json.dumps(predictions(model)) + "\n")
