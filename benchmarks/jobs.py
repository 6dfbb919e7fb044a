"""Every job: its table, its size and its contenders."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import linear_jobs, tree_jobs
from benchmarks.workload import make_classification, make_regression


@dataclass(frozen=True)
class Job:
    title: str
    table: Callable
    rows: int
    contenders: dict[str, Callable]  # The first word of each name is its package.
    quality: str = "accuracy"
    # Untimed work for each contender, whose result it gets before the table.
    setup: dict[str, Callable] = field(default_factory=dict)


def titanic(rows):
    """Numbers only, read without importing any contender."""
    path = Path(__file__).parent.parent / "jaxcart" / "datasets" / "titanic.csv"
    survived, pclass, sex, age, split = np.loadtxt(
        path, str, delimiter=",", skiprows=1, unpack=True
    )
    X = np.c_[pclass.astype("U1").astype(float), sex == "male", age.astype(float)]
    return X[split == "train"], (survived == "survived")[split == "train"].astype(np.int32)


def boosters(rounds):
    lightgbm = partial(tree_jobs.boost_lightgbm, rounds=rounds)
    return {
        "xgboost": partial(tree_jobs.boost_xgboost, rounds=rounds),
        "lightgbm by row": partial(lightgbm, layout="row"),
        "lightgbm by column": partial(lightgbm, layout="col"),
    }


TUNE = {"jaxcart": tree_jobs.tune_jaxcart}
FORESTS = {"jaxcart": tree_jobs.forest_jaxcart, "scikit-learn": tree_jobs.forest_sklearn}
TREES = {"jaxcart": tree_jobs.cart, "scikit-learn": tree_jobs.sklearn_tree}
PREDICT = dict.fromkeys(TREES, tree_jobs.predict)


def forests(**options):
    return {
        name: partial(tree_jobs.grow_forest, fit=fit, **options) for name, fit in FORESTS.items()
    }


JOBS = {
    "tune": Job(
        "Tuning: 10 folds x 50 cp, depth 10", make_classification, 10**6, TUNE | boosters(11)
    ),
    "tune-sklearn": Job(
        "Tuning, beside only 11 fits of scikit-learn's tree",
        make_classification,
        10**5,
        TUNE | {"scikit-learn": tree_jobs.folds_sklearn},
    ),
    "tune-regression": Job(
        "Tuning a regression tree", make_regression, 10**6, TUNE | boosters(11), "R2"
    ),
    "tree": Job(
        "One tree of depth 10",
        make_classification,
        10**6,
        {"jaxcart": tree_jobs.fit_jaxcart} | boosters(1),
    ),
    "titanic": Job(
        "Titanic: 10 folds x 50 cp, beside scikit-learn's GridSearchCV",
        titanic,
        792,
        {"jaxcart": tree_jobs.titanic_jaxcart, "scikit-learn": tree_jobs.titanic_sklearn},
    ),
    "forest": Job("100 full trees, scored on new rows", make_classification, 10**5, forests()),
    "forest-regression": Job(
        "100 regression trees, scored on new rows", make_regression, 10**5, forests(), "R2"
    ),
    "forest-500": Job(
        "500 full trees, scored on new rows", make_classification, 10**5, forests(n_estimators=500)
    ),
    "predict-tree": Job(
        "Predict with a tree of depth 10",
        make_classification,
        10**6,
        PREDICT,
        setup={name: partial(tree_jobs.tree_to_predict, make=make) for name, make in TREES.items()},
    ),
    "predict-forest": Job(
        "Predict with 100 full trees",
        make_classification,
        10**6,
        PREDICT,
        setup={
            name: partial(tree_jobs.forest_to_predict, fit=fit) for name, fit in FORESTS.items()
        },
    ),
    "logistic": Job(
        "Logistic fit", make_classification, 10**6, linear_jobs.LOGISTIC_FIT, "gradient"
    ),
    "lasso": Job(
        "Lasso logistic: 10 folds x 30 penalties",
        make_classification,
        10**5,
        linear_jobs.LASSO_SEARCH,
        "log loss",
    ),
}
