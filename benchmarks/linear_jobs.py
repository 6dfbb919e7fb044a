"""The linear jobs, on `workload.make_classification`: one function for each contender.

Calling a contender does the timed work. It returns a function that computes the quality figure.
"""

import functools
from collections.abc import Callable

import numpy as np
from scipy.special import expit

Quality = Callable[[], float]
Contender = Callable[[np.ndarray, np.ndarray], Quality]

# The peers stop at this gradient. jaxcart keeps its default, which is stricter.
PEER_TOL = 1e-6
N_FOLDS = 10
ALPHAS = np.geomspace(0.2, 2e-5, 30)  # From the empty model down, as far as glmnet's grid goes.


def largest_gradient(model, X: np.ndarray, y: np.ndarray) -> float:
    """Of the mean log loss, which is 0 at the optimum: the precision that a fit reached."""
    X, y = np.asarray(X, np.float64), np.asarray(y)
    residual = expit(X @ np.ravel(model.coef_) + model.intercept_) - y
    return float(np.abs(np.append(residual @ X, residual.sum())).max() / len(y))


def fit_jaxcart(X: np.ndarray, y: np.ndarray) -> Quality:
    import jaxcart as jc

    return functools.partial(largest_gradient, jc.LogisticRegression().fit(X, y), X, y)


def fit_sklearn(X: np.ndarray, y: np.ndarray, *, solver: str) -> Quality:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=np.inf, solver=solver, tol=PEER_TOL, max_iter=1000)
    return functools.partial(largest_gradient, model.fit(X, y), X, y)


def fit_glum(X: np.ndarray, y: np.ndarray) -> Quality:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=PEER_TOL)
    return functools.partial(largest_gradient, model.fit(X, y), X, y)


def shared_folds(n_rows: int):
    from sklearn.model_selection import PredefinedSplit

    return PredefinedSplit(np.arange(n_rows) % N_FOLDS)


def lasso_jaxcart(X: np.ndarray, y: np.ndarray) -> Quality:
    import jaxcart as jc

    model = jc.LogisticRegression(standardize=False)  # As the peers; the columns are standard.
    search = jc.GridSearchCV(
        model, {"alpha": ALPHAS}, cv=shared_folds(len(y)), scoring="neg_log_loss"
    ).fit(X, y)
    return lambda: -search.best_score_


def lasso_sklearn(X: np.ndarray, y: np.ndarray, *, solver: str) -> Quality:
    """At its default tolerance: these solvers do not stop by the gradient."""
    from sklearn.linear_model import LogisticRegressionCV

    search = LogisticRegressionCV(
        Cs=1 / (ALPHAS * len(y) * (1 - 1 / N_FOLDS)),
        l1_ratios=[1.0],
        cv=shared_folds(len(y)),
        solver=solver,
        scoring="neg_log_loss",
        n_jobs=-1,
        random_state=0,
        use_legacy_attributes=False,
    ).fit(X, y)
    return lambda: float(-search.scores_.mean(axis=0).max())


def lasso_glum(X: np.ndarray, y: np.ndarray) -> Quality:
    from glum import GeneralizedLinearRegressorCV

    search = GeneralizedLinearRegressorCV(
        family="binomial",
        alphas=ALPHAS,
        l1_ratio=1,
        cv=shared_folds(len(y)),
        gradient_tol=PEER_TOL,
        n_jobs=-1,
    ).fit(X, y)
    return lambda: float(search.deviance_path_.mean(axis=0).min() / 2)


# An unpenalised logistic fit, stated on 1,000,000 rows. Quality: the largest gradient left.
LOGISTIC_FIT: dict[str, Contender] = {
    "jaxcart": fit_jaxcart,
    **{
        f"scikit-learn {solver}": functools.partial(fit_sklearn, solver=solver)
        for solver in ("lbfgs", "newton-cholesky", "newton-cg")
    },
    "glum": fit_glum,
}

# The lasso over 10 folds and 30 penalties, then a refit, stated on 100,000 rows. Quality: the
# lowest mean held-out log loss.
LASSO_SEARCH: dict[str, Contender] = {
    "jaxcart": lasso_jaxcart,
    **{
        f"scikit-learn {solver}": functools.partial(lasso_sklearn, solver=solver)
        for solver in ("liblinear", "saga")
    },
    "glum": lasso_glum,
}
