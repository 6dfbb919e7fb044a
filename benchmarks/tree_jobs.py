"""The tree jobs: one function for each contender.

Calling a contender does the timed work. It returns a function that computes the quality figure:
accuracy or R², on the training rows unless the job says otherwise.

The boosters' version of tuning is generous to them: they bin once and grow 11 trees of depth 10
with a negligible learning rate, and are charged for no folds, pruning or scoring.
"""

import os

import numpy as np

from benchmarks.workload import make_classification, make_regression

DEPTH, N_FOLDS, MIN_LEAF, RATE = 10, 10, 7, 1e-6
PREDICTOR_ROWS = 100_000
CPS = np.geomspace(1e-6, 1e-1, 50)


def on_gpu():
    return os.environ["BENCHMARK_DEVICE"] == "gpu"


def is_classification(y):
    return np.dtype(y.dtype).kind != "f"


def host(array):
    return (
        array.get()
        if hasattr(array, "__cuda_array_interface__") and hasattr(array, "get")
        else np.asarray(array)
    )


def quality(prediction, y):
    prediction, y = host(prediction), host(y)
    if is_classification(y):
        return float(np.mean(np.rint(prediction) == y))
    return float(1 - np.mean((prediction - y) ** 2) / y.var())


def fitted_quality(model, X, y):
    return lambda: quality(model.predict(X), y)


def cart(y, **options):
    import jaxcart as jc

    return (jc.CARTClassifier if is_classification(y) else jc.CARTRegressor)(**options)


def sklearn_tree(y, **options):
    from sklearn import tree

    kind = tree.DecisionTreeClassifier if is_classification(y) else tree.DecisionTreeRegressor
    return kind(min_samples_split=20, min_samples_leaf=MIN_LEAF, random_state=0, **options)


def tune_jaxcart(X, y):
    import jaxcart as jc

    search = jc.GridSearchCV(cart(y, max_depth=DEPTH), {"cp": CPS}, cv=N_FOLDS)
    return fitted_quality(search.fit(X, y), X, y)


def fit_jaxcart(X, y, depth=DEPTH, **options):
    return fitted_quality(cart(y, max_depth=depth, cp=None, **options).fit(X, y), X, y)


def fit_sklearn(X, y, depth=DEPTH):
    return fitted_quality(sklearn_tree(y, max_depth=depth).fit(X, y), X, y)


def folds_sklearn(X, y):
    """Only the 11 fits, on all cores."""
    from joblib import Parallel, delayed

    def fit(fold):
        rows = np.arange(len(y)) % N_FOLDS != fold
        return sklearn_tree(y, max_depth=DEPTH).fit(X[rows], y[rows])

    models = Parallel(-1, prefer="threads")(map(delayed(fit), range(N_FOLDS + 1)))
    return fitted_quality(models[-1], X, y)


def boost_xgboost(X, y, rounds):
    import xgboost

    settings = {
        "max_depth": DEPTH,
        "min_child_weight": MIN_LEAF,
        "reg_lambda": 0,
        "base_score": 0,
        "eta": RATE,
    }
    if on_gpu():
        import cupy

        X, y, settings["device"] = cupy.asarray(X), cupy.asarray(y), "cuda"
    booster = xgboost.train(settings, xgboost.QuantileDMatrix(X, y), rounds)
    return lambda: quality(booster[:1].inplace_predict(X) / RATE, y)


def boost_lightgbm(X, y, rounds, layout):
    import lightgbm

    settings = {
        "max_depth": DEPTH,
        "num_leaves": 2**DEPTH,
        "min_data_in_leaf": MIN_LEAF,
        "learning_rate": RATE,
        "boost_from_average": False,
        "verbose": -1,
        f"force_{layout}_wise": True,
    }
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y), rounds)
    return lambda: quality(booster.predict(X, num_iteration=1) / RATE, y)


def titanic_jaxcart(X, y):
    import jaxcart as jc

    search = jc.GridSearchCV(jc.CARTClassifier(), {"cp": np.arange(1, 51) / 100}, cv=N_FOLDS)
    return fitted_quality(search.fit(X, y), X, y)


def titanic_sklearn(X, y):
    from sklearn.model_selection import GridSearchCV, StratifiedKFold

    folds = StratifiedKFold(N_FOLDS, shuffle=True, random_state=0)
    search = GridSearchCV(sklearn_tree(y), {"ccp_alpha": np.arange(1, 51) / 250}, cv=folds)
    return fitted_quality(search.fit(X, y), X, y)


def forest_jaxcart(X, y, n_estimators=100):
    import jaxcart as jc

    kind = jc.RandomForestClassifier if is_classification(y) else jc.RandomForestRegressor
    return kind(n_estimators=n_estimators).fit(X, y)


def forest_sklearn(X, y, n_estimators=100):
    from sklearn import ensemble

    options = {"max_features": "sqrt", "n_jobs": -1, "random_state": 0}
    if is_classification(y):
        return ensemble.RandomForestClassifier(n_estimators, **options).fit(X, y)
    return ensemble.RandomForestRegressor(n_estimators, min_samples_split=6, **options).fit(X, y)


def grow_forest(X, y, fit, n_estimators=100):
    model = fit(X, y, n_estimators)
    make = make_classification if is_classification(y) else make_regression
    return lambda: fitted_quality(model, *make(20_000, X.shape[1], seed=1))()


def tree_to_predict(X, y, make):
    return make(y, max_depth=DEPTH, **({"cp": None} if make is cart else {})).fit(
        X[:PREDICTOR_ROWS], y[:PREDICTOR_ROWS]
    )


def forest_to_predict(X, y, fit):
    return fit(X[:PREDICTOR_ROWS], y[:PREDICTOR_ROWS])


def predict(model, X, y):
    prediction = model.predict(X)
    getattr(prediction, "block_until_ready", bool)()
    return lambda: quality(prediction, y)
