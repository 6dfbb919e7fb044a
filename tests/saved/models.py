"""One saved model of each kind, which every later release must load.

``python -m tests.saved.models`` writes those that are missing, each with its predictions. It never
replaces a file: for a new format, add an entry under a new name.
"""

import json
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import RepeatedStratifiedKFold

from jaxcart.datasets import load_penguins
from jaxcart.estimators.linear import LinearRegression, LogisticRegression
from jaxcart.selection import GridSearchCV
from jaxcart.storage import save

FOLDER = Path(__file__).parent

MODELS = {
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
