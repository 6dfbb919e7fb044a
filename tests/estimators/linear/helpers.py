import numpy as np
import pandas as pd
from scipy import stats

from jaxcart.estimators.linear import LinearRegression, LogisticRegression

FAMILIES = ["gaussian", "logit", "probit", "multinomial"]


def model_of(family, **options):
    if family == "gaussian":
        return LinearRegression(**options)
    return LogisticRegression(link="probit" if family == "probit" else "logit", **options)


def simulate(family, n_rows=300, n_features=4, seed=0):
    """Correlated features, a target that depends on the first three, and uneven weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features)) + 0.5 * rng.normal(size=(n_rows, 1))
    latent = X[:, :3] @ [1.0, -0.7, 0.4] + rng.logistic(size=n_rows)
    cuts = [-0.7, 1.0] if family == "multinomial" else [0.3]
    y = latent if family == "gaussian" else np.searchsorted(cuts, latent)
    return X, y, rng.uniform(0.2, 3, n_rows)


def messy_table(n_rows=120, seed=0):
    """Missing numbers and levels, a first level with one row, and a level with none."""
    rng = np.random.default_rng(seed)
    group = rng.choice(["b", "c", "d"], n_rows).astype(object)
    x = rng.normal(size=n_rows)
    latent = x + (group == "c") + rng.logistic(size=n_rows)
    group[5], group[[7, 30]], x[rng.random(n_rows) < 0.15] = "a", None, np.nan
    table = pd.DataFrame(
        {
            "x": x,
            "year": rng.integers(2000, 2020, n_rows),
            "group": pd.Categorical(group, ["a", "b", "never", "c", "d"]),
        }
    )
    return table, latent


def optimality_gap(model, X, y, weight=None):
    """The largest violation of the documented objective's optimality conditions, in NumPy."""
    X = np.asarray(X, float)
    weight = np.full(len(y), 1 / len(y)) if weight is None else weight / weight.sum()
    if isinstance(model, LinearRegression):
        residual = (model.predict(X) - y)[:, None]
    elif model.link == "probit":
        sign = 2 * y - 1
        margin = sign * model.decision_function(X)
        residual = (-sign * np.exp(stats.norm.logpdf(margin) - stats.norm.logcdf(margin)))[:, None]
    else:
        residual = (model.predict_proba(X) - (y[:, None] == model.classes_))[:, -len(model.coef_) :]
    spread = np.sqrt(weight @ (X - weight @ X) ** 2)
    scale = spread if model.standardize else np.ones(X.shape[1])
    coef = np.atleast_2d(model.coef_) * scale
    slope = (residual.T * weight) @ X / scale + model.alpha * (1 - model.l1_ratio) * coef
    l1 = model.alpha * model.l1_ratio
    gaps = np.where(coef == 0, np.abs(slope) - l1, np.abs(slope + l1 * np.sign(coef)))
    return max(gaps.max(), np.abs(weight @ residual).max() * model.fit_intercept)
