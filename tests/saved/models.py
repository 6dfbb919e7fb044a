"""One saved model of each kind, which every later release must load.

``python -m tests.saved.models`` writes the files and pickles that the current format's folder
lacks, each with its results. It never replaces a file.
"""

import json
import lzma
import pickle
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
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
    compare,
    core,
    save,
)
from jaxcart.datasets import load_penguins
from jaxcart.storage.files import FORMAT_VERSION

FOLDER = Path(__file__).parent
VERSIONS = range(1, FORMAT_VERSION + 1)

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

N_LEVELS = 400  # More than a byte can number.


def penguins():
    return load_penguins("train").dropna(subset="body_mass")


def fitted(name):
    return clone(MODELS[name]).fit(penguins())


def predictions(model, rows=None):
    rows = load_penguins("test").iloc[::4] if rows is None else rows
    methods = [method for method in ("predict", "predict_proba") if hasattr(model, method)]
    return {method: getattr(model, method)(rows).tolist() for method in methods}


def many_levels(start, stop):
    """Made by arithmetic, since NumPy's generators may give other numbers in later releases."""
    row = np.arange(start, stop)
    level, size = row * 7 % N_LEVELS, row * 37 % 101 / 100
    return pd.DataFrame(
        {
            "town": pd.Series([f"town {code}" for code in level]).mask(row % 13 == 0),
            "size": np.where(row % 11 == 0, np.nan, size),
            "area": level * level % 17 + row % 5,  # A surrogate for the town.
            "kind": np.digitize(level * level % 17 / 17 + size, [0.7, 1.2]),
        }
    )


def fitted_on_many_levels(model):
    return clone(model).set_params(formula="kind ~ .").fit(many_levels(0, 3 * N_LEVELS))


def many_level_results(model):
    rows = many_levels(5000, 5100)
    rows.loc[1, "town"] = "unseen"
    return predictions(model, rows) | {"feature_importances_": model.feature_importances_.tolist()}


def fitted_out_of_bag(forest, target):
    X = penguins()
    y = X.pop(target)
    return forest(n_estimators=20, max_depth=3, oob_score=True).fit(X, y)


def out_of_bag_results(forest, target):
    X = penguins()
    y = X.pop(target)
    votes = "oob_decision_function_" if hasattr(forest, "classes_") else "oob_prediction_"
    return predictions(forest) | {
        "oob_score_": [forest.oob_score_],
        votes: getattr(forest, votes).tolist(),
        "oob_importances": forest.oob_importances(X, y).tolist(),
    }


def odd_values():
    row = np.arange(60)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(row % 7, "D")
    return pd.DataFrame(
        {
            "x": row % 11,
            "gene": np.array(["AA", "Aa", "aa"])[row % 3],
            "flag": row % 4 == 0,
            "day": day,
            "end": day + pd.to_timedelta(row % 5, "h"),
            "batch": pd.Categorical(day[row // 20]),
            "quarter": pd.period_range("2020Q1", periods=8, freq="Q-MAR")[row % 8],
            "y": row * row % 17,
        }
    )


def fitted_on_odd_values():
    """Releases have read and spelt each of these terms differently."""
    terms = "I((x-3)^2) + I(gene == 'AA') + x:flag + I(end - day) + batch + C(quarter)"
    return LinearRegression(formula=f"y ~ {terms}").fit(odd_values())


def odd_value_results(model):
    return predictions(model, odd_values().query("gene != 'AA'"))


def comparison():
    models = {
        "tree": CARTClassifier(),
        "logistic": LogisticRegression(alpha=0.01, missing="impute"),
    }
    return compare(models, penguins(), "species", cv=3)


def comparison_results(report):
    tables = {"table": report.table, "differences": report.differences} | report.fold_scores
    results = {name: table.reset_index().to_numpy().tolist() for name, table in tables.items()}
    results |= {"best": [report.best], "folds": [test[:10].tolist() for _, test in report.folds]}
    return results | predictions(report.models["tree"]) | {"notes": report.notes}


def penguin_arrays(split):
    """A factor's codes and three numbers, with gaps, and the codes of the species."""
    table = load_penguins(split)
    numbers = table[["bill_len", "bill_dep", "flipper_len"]].to_numpy(float)
    X = np.column_stack([table["island"].cat.codes, numbers])
    X[::7, 3] = np.nan
    return X, table["species"].cat.codes.to_numpy()


def core_tree():
    X, y = penguin_arrays("train")
    with jax.enable_x64(True):
        bins = core.bin_features(X, n_levels={0: 3})
        return core.grow_tree(bins, y, n_classes=3, cp=0.0, min_samples_leaf=2)


def core_tree_results(tree):
    X, _ = penguin_arrays("test")
    with jax.enable_x64(True):
        pruned = core.prune(tree, 0.1)
        return {
            "predict_proba": core.predict_proba(tree, X).tolist(),
            "pruned_predict_proba": core.predict_proba(pruned, X).tolist(),
            "n_leaves": [int(tree.n_leaves), int(pruned.n_leaves)],
            "feature_importances": tree.feature_importances.tolist(),
        }


def core_linear_fit():
    X, y = penguin_arrays("train")
    known = np.isfinite(X).all(axis=1)
    with jax.enable_x64(True):
        return core.fit_linear(X[known, 1:], y[known], family=core.Multinomial(3), alpha=0.01)


def core_linear_results(fit):
    fields = "coef", "intercept", "estimable", "n_iter", "converged", "separated"
    return {name: np.atleast_1d(getattr(fit, name)).tolist() for name in fields}


class Case(NamedTuple):
    make: Callable
    results: Callable  # Of what was made or loaded: lists by name, for JSON.


def on_many_levels(model):
    return Case(partial(fitted_on_many_levels, model), many_level_results)


def out_of_bag(forest, target):
    make = partial(fitted_out_of_bag, forest, target)
    return Case(make, partial(out_of_bag_results, target=target))


FILES = {name: Case(partial(fitted, name), predictions) for name in MODELS} | {
    "tree_many_levels": on_many_levels(CARTClassifier(cp=0.005)),
    "forest_many_levels": on_many_levels(RandomForestClassifier(n_estimators=3, max_depth=4)),
    "odd_values": Case(fitted_on_odd_values, odd_value_results),
    "forest_classifier_oob": out_of_bag(RandomForestClassifier, "species"),
    "forest_regressor_oob": out_of_bag(RandomForestRegressor, "body_mass"),
}

PICKLES = FILES | {
    "comparison": Case(comparison, comparison_results),
    "core_tree": Case(core_tree, core_tree_results),
    "core_linear_fit": Case(core_linear_fit, core_linear_results),
}


def file_path(name, version=FORMAT_VERSION):
    return FOLDER / f"version_{version}" / f"{name}.jaxcart"


def pickle_path(name, version=FORMAT_VERSION):
    return FOLDER / f"version_{version}" / "pickles" / f"{name}.xz"


def write_pickle(value, path):
    path.write_bytes(lzma.compress(pickle.dumps(value, protocol=5)))


def read_pickle(path):
    return pickle.loads(lzma.decompress(path.read_bytes()))


def write_missing(cases, path_of, write):
    for name, case in cases.items():
        if not (path := path_of(name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            value = case.make()
            results = json.dumps(case.results(value))
            write(value, path)
            path.with_suffix(".json").write_text(results + "\n")


if __name__ == "__main__":
    write_missing(FILES, file_path, save)
    write_missing(PICKLES, pickle_path, write_pickle)
