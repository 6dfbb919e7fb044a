"""The tree jobs: one function for each contender.

Calling a contender does the timed work. It returns a function that computes the quality figure:
accuracy or R², on the training rows unless the job says otherwise.

The boosters' version of tuning is generous to them: they bin once and grow 11 trees of depth 10
with a negligible learning rate, and are charged for no folds, pruning or scoring.
"""

import os

import numpy as np

from benchmarks.tables import with_categories, with_codes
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


def search_jaxcart(X, y, weight=None):
    import jaxcart as jc

    search = jc.GridSearchCV(cart(y, max_depth=DEPTH), {"cp": CPS}, cv=N_FOLDS)
    return search.fit(X, y, sample_weight=weight)


def tune_jaxcart(X, y, weight=None):
    return fitted_quality(search_jaxcart(X, y, weight), X, y)


def fit_jaxcart(X, y, max_depth=DEPTH, **options):
    return fitted_quality(cart(y, max_depth=max_depth, cp=None, **options).fit(X, y), X, y)


def fit_sklearn(X, y, max_depth=DEPTH):
    X = with_codes(X)
    return fitted_quality(sklearn_tree(y, max_depth=max_depth).fit(X, y), X, y)


def folds_sklearn(X, y):
    """Only the 11 fits, on all cores."""
    from joblib import Parallel, delayed

    X = with_codes(X)

    def fit(fold):
        rows = np.arange(len(y)) % N_FOLDS != fold
        return sklearn_tree(y, max_depth=DEPTH).fit(X[rows], y[rows])

    models = Parallel(-1, prefer="threads")(map(delayed(fit), range(N_FOLDS + 1)))
    return fitted_quality(models[-1], X, y)


def xval_jaxcart(X, y):
    return fitted_quality(cart(y, max_depth=DEPTH, cp=0, xval=N_FOLDS).fit(X, y), X, y)


def leave_one_out_jaxcart(X, y):
    from sklearn.model_selection import LeaveOneOut

    import jaxcart as jc

    return jc.cross_validate(cart(y, cp=None), X, y, cv=LeaveOneOut())["test_score"].mean


def leave_one_out_sklearn(X, y):
    from sklearn.model_selection import LeaveOneOut, cross_val_score

    return cross_val_score(sklearn_tree(y), X, y, cv=LeaveOneOut(), n_jobs=-1).mean


def boost_xgboost(X, y, weight=None, *, rounds):
    import xgboost

    settings = {
        "max_depth": DEPTH,
        "min_child_weight": MIN_LEAF,
        "reg_lambda": 0,
        "base_score": 0,
        "eta": RATE,
    }
    X = with_categories(X)
    if on_gpu():
        import cupy

        X, settings["device"] = X if hasattr(X, "columns") else cupy.asarray(X), "cuda"
    table = xgboost.QuantileDMatrix(X, y, weight=weight, enable_categorical=True)
    booster = xgboost.train(settings, table, rounds)
    return lambda: quality(booster[:1].inplace_predict(X) / RATE, y)


def boost_lightgbm(X, y, weight=None, *, rounds, layout):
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
    X = with_categories(X)
    booster = lightgbm.train(settings, lightgbm.Dataset(X, y, weight=weight), rounds)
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


def forest_jaxcart(X, y, n_estimators=100, **options):
    import jaxcart as jc

    kind = jc.RandomForestClassifier if is_classification(y) else jc.RandomForestRegressor
    return kind(n_estimators=n_estimators, **options).fit(X, y)


def forest_sklearn(X, y, n_estimators=100, **options):
    from sklearn import ensemble, pipeline, preprocessing

    options |= {"max_features": "sqrt", "n_jobs": -1, "random_state": 0}
    if is_classification(y):
        forest = ensemble.RandomForestClassifier(n_estimators, **options)
    else:
        forest = ensemble.RandomForestRegressor(n_estimators, min_samples_split=6, **options)
    if hasattr(X, "columns"):
        forest = pipeline.make_pipeline(preprocessing.FunctionTransformer(with_codes), forest)
    return forest.fit(X, y)


def grow_forest(X, y, fit, **options):
    """Scored on new rows of the synthetic table."""
    model = fit(X, y, **options)
    make = make_classification if is_classification(y) else make_regression
    return lambda: fitted_quality(model, *make(20_000, X.shape[1], seed=1))()


def grow_forest_out_of_bag(X, y, fit, **options):
    model = fit(X, y, oob_score=True, **options)
    return lambda: getattr(model, "steps", [("", model)])[-1][1].oob_score_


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


def predict_one_row(model, X, y):
    predict(model, X[:1], y[:1])
    return fitted_quality(model, X, y)
