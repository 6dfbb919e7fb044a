"""The linear jobs: one function for each contender.

Calling a contender does the timed work. It returns a function that computes the quality figure.
"""

import functools
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.tables import with_dummies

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


def search_jaxcart(X: np.ndarray, y: np.ndarray):
    import jaxcart as jc

    model = jc.LogisticRegression(standardize=False)  # As the peers; the columns are standard.
    return jc.GridSearchCV(
        model, {"alpha": ALPHAS}, cv=shared_folds(len(y)), scoring="neg_log_loss"
    ).fit(X, y)


def lasso_jaxcart(X: np.ndarray, y: np.ndarray) -> Quality:
    search = search_jaxcart(X, y)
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


def start_glmnet(X: np.ndarray, y: np.ndarray) -> subprocess.Popen:
    """An R process that has read the table."""
    with tempfile.NamedTemporaryFile() as file:
        np.concatenate([ALPHAS, y, X.T.ravel()]).tofile(file.name)
        script = Path(__file__).with_name("glmnet.R")
        command = ["Rscript", script, file.name, *map(str, (len(ALPHAS), *X.shape))]
        r = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        r.stdout.readline()
    return r


def ask_glmnet(r: subprocess.Popen, X: np.ndarray, y: np.ndarray, *, job: str) -> Quality:
    print(job, file=r.stdin, flush=True)
    loss = float(r.stdout.readline())
    return lambda: loss


def path_jaxcart(X: np.ndarray, y: np.ndarray) -> Quality:
    import jaxcart as jc

    path = jc.LogisticRegression(standardize=False).path(X, y, alphas=ALPHAS)
    return lambda: log_loss(X @ path.coef[-1] + path.intercept[-1], y)


def path_glum(X: np.ndarray, y: np.ndarray) -> Quality:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=ALPHAS.tolist(),
        alpha_search=True,
        l1_ratio=1,
        gradient_tol=PEER_TOL,
    ).fit(X, y)
    return lambda: log_loss(X @ model.coef_path_[-1] + model.intercept_path_[-1], y)


def log_loss(link: np.ndarray, y: np.ndarray) -> float:
    return float(np.logaddexp(0, (1 - 2 * y) * link).mean())


def training_loss(model, X, y: np.ndarray) -> Quality:
    return lambda: float(-np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean())


def ridge_jaxcart(X, y: np.ndarray) -> Quality:
    """A slight penalty, since rare levels separate the classes of real tables."""
    import jaxcart as jc

    model = jc.LogisticRegression(alpha=1e-6, l1_ratio=0, missing="impute")
    return training_loss(model.fit(X, y), X, y)


def ridge_sklearn(X, y: np.ndarray, *, solver: str) -> Quality:
    from sklearn.linear_model import LogisticRegression

    X = with_dummies(X)
    model = LogisticRegression(C=1e6 / len(y), solver=solver, tol=PEER_TOL, max_iter=10_000)
    return training_loss(model.fit(X, y), X, y)


def least_squares_jaxcart(X: np.ndarray, y: np.ndarray) -> Quality:
    import jaxcart as jc

    return functools.partial(jc.LinearRegression().fit(X, y).score, X, y)


def least_squares_sklearn(X: np.ndarray, y: np.ndarray) -> Quality:
    from sklearn.linear_model import LinearRegression

    return functools.partial(LinearRegression().fit(X, y).score, X, y)


def logit_jaxcart(X: np.ndarray, y: np.ndarray):
    import jaxcart as jc

    return jc.LogisticRegression().fit(X, y)


def logit_sklearn(X: np.ndarray, y: np.ndarray):
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=np.inf).fit(X, y)


def by_solver(fit: Callable, *solvers: str) -> dict[str, Contender]:
    return {f"scikit-learn {name}": functools.partial(fit, solver=name) for name in solvers}


SMOOTH_SOLVERS = "lbfgs", "newton-cholesky", "newton-cg"
LOGISTIC_FIT = {"jaxcart": fit_jaxcart, **by_solver(fit_sklearn, *SMOOTH_SOLVERS), "glum": fit_glum}
RIDGE_FIT = {"jaxcart": ridge_jaxcart, **by_solver(ridge_sklearn, *SMOOTH_SOLVERS)}
LEAST_SQUARES = {"jaxcart": least_squares_jaxcart, "scikit-learn": least_squares_sklearn}
# liblinear is left out: it takes minutes.
LASSO_SEARCH = {
    "jaxcart": lasso_jaxcart,
    "glmnet": functools.partial(ask_glmnet, job="search"),
    "glum": lasso_glum,
    **by_solver(lasso_sklearn, "saga"),
}
LASSO_PATH = {
    "jaxcart": path_jaxcart,
    "glmnet": functools.partial(ask_glmnet, job="path"),
    "glum": path_glum,
}
