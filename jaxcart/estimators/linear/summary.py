"""What a fit keeps for its summary, and the tests and intervals that follow from it."""

from dataclasses import dataclass, replace

import jax
import numpy as np
import pandas as pd
from scipy import special

from jaxcart.core.arrays import AnyArray
from jaxcart.core.linear.descent import Solution
from jaxcart.core.linear.inference import NEGLIGIBLE_LEVERAGE, Assessment
from jaxcart.display.linear import FTest, LinearSummary
from jaxcart.training.linear import programs
from jaxcart.training.linear.quartiles import quartiles
from jaxcart.training.linear.solving import MAX_HESSIAN, Models, Setting, has_hessian

INTERCEPT = "(Intercept)"
_QUICK_FROM = 2**18  # Rows. With fewer, the exact covariances take little time.
_UNBOUNDED = 1e7  # Times the variance of a term that is independent of the others.


@dataclass(frozen=True)
class Statistics:
    """A fit's record. Its size depends on the number of terms, never on the rows."""

    link: str
    alpha: float
    l1_ratio: float
    intercept: bool
    terms: tuple[str, ...]
    classes: np.ndarray | None  # Those that had rows.
    estimates: np.ndarray  # [outputs, terms]; an unpenalised multinomial's lack the first class.
    estimable: np.ndarray  # [terms]
    separating: np.ndarray  # [terms]
    cov_types: tuple[str, ...]
    covariances: np.ndarray  # [cov_types, estimates, estimates]
    n_rows: int
    deviance: float
    null_deviance: float
    log_likelihood: float
    residual_quantiles: np.ndarray
    n_iter: int
    converged: bool


def gather(
    models: Models, solution: Solution, setting: Setting, estimates: np.ndarray
) -> Statistics:
    """``estimates`` are the published coefficients of the model's own columns."""
    staged, intercept = models.staged, models.options.fit_intercept
    classes = None if staged.data.classes is None else staged.data.classes[models.present]
    estimates = estimates[models.present] if len(estimates) > 1 else estimates
    found, residuals = _assess(models, solution, penalised=setting[0] > 0)
    kept = np.flatnonzero(np.append(intercept, models.included))
    n_outputs, n_terms = solution.coefficients.shape
    outputs = np.arange(n_outputs)
    if len(estimates) > 1 and (n_outputs == 1 or not setting[0]):
        estimates, outputs = estimates[1:] - estimates[0], outputs[-(len(estimates) - 1) :]
    flat = (outputs[:, None] * n_terms + kept).ravel()
    names = staged.layout.names(staged.data.schema, models.included)
    return Statistics(
        link=models.options.target.link,
        alpha=setting[0],
        l1_ratio=setting[1],
        intercept=intercept,
        terms=(INTERCEPT, *names) if intercept else tuple(names),
        classes=classes,
        estimates=estimates[:, int(not intercept) :],
        estimable=np.asarray(solution.estimable)[kept],
        separating=_separating(models, solution, found)[kept],
        cov_types=tuple(found.covariances),
        covariances=np.array([matrix[np.ix_(flat, flat)] for matrix in found.covariances.values()]),
        n_rows=int(found.n_rows),
        deviance=float(found.deviance),
        null_deviance=float(found.null_deviance),
        log_likelihood=float(found.log_likelihood),
        residual_quantiles=quartiles(residuals, int(found.n_rows)),
        n_iter=int(solution.n_iter),
        converged=bool(solution.converged),
    )


def _assess(models: Models, solution: Solution, penalised: bool) -> tuple[Assessment, AnyArray]:
    n_rows, n_parameters = models.staged.data.n_rows, solution.coefficients.size
    if penalised or not has_hessian(models.staged.n_columns, len(solution.coefficients)):
        kind = "none"
    elif n_rows >= _QUICK_FROM and 4 * n_parameters / n_rows < NEGLIGIBLE_LEVERAGE:
        kind = "quick"
    else:
        kind = "exact"

    def assess(kind: str) -> Assessment:
        known = models.pieces and models.pieces.first_pass(models.problem, solution, kind)
        return programs.assess(models.problem, solution, known, covariances=kind)

    if not (found := assess(kind)).reliable:
        found = assess("exact")
    shards = models.staged.shards
    residuals = shards.collect(found.residuals) if shards else found.residuals
    return jax.device_get(replace(found, residuals=found.n_rows)), residuals


def _separating(models: Models, solution: Solution, found: Assessment) -> np.ndarray:
    """The terms with no finite estimate: their variance has grown without bound."""
    estimable, units = np.asarray(solution.estimable), models.units
    if not solution.separated or not found.covariances:
        return estimable & bool(solution.separated)
    variance = np.diag(found.covariances["model"]).reshape(-1, len(estimable)).max(axis=0)
    data = models.staged.data
    total_weight = data.n_rows if data.weight is None else data.weight.sum(dtype=float)
    usual = np.array(1 / units.scale**2)
    usual[0] += (usual[1:] * units.shift**2)[estimable[1:]].sum()
    return estimable & ~(variance * total_weight < _UNBOUNDED * usual)


def summarise(fit: Statistics, cov_type: str, level: float) -> LinearSummary:
    least_squares = fit.link == "identity"
    estimates = np.where(fit.estimable, fit.estimates, np.nan).ravel()
    rank = int(np.count_nonzero(fit.estimates) if fit.alpha else np.isfinite(estimates).sum())
    n_outputs = 1 if fit.classes is None else len(fit.classes) - 1
    df_null = n_outputs * (fit.n_rows - fit.intercept)
    df_residual = n_outputs * fit.n_rows - rank if fit.cov_types else None
    per_df = 1 / df_residual if df_residual else np.nan

    covariance = _covariance(fit, cov_type, per_df)
    errors = np.full(len(estimates), np.nan) if covariance is None else np.sqrt(np.diag(covariance))
    index = _index(fit)
    table = _coefficient_table(estimates, errors, df_residual if least_squares else None, level)
    explained = 1 - fit.deviance / fit.null_deviance if fit.null_deviance else np.nan
    quantiles = pd.Series(fit.residual_quantiles, ["Min", "1Q", "Median", "3Q", "Max"])
    has_sigma = least_squares and fit.cov_types
    return LinearSummary(
        link=fit.link,
        classes=() if fit.classes is None else tuple(fit.classes.tolist()),
        alpha=fit.alpha,
        l1_ratio=fit.l1_ratio,
        cov_type=cov_type,
        level=level,
        coefficients=table.set_index(index),
        covariance=None if covariance is None else pd.DataFrame(covariance, index, index),
        separated=tuple(np.array(fit.terms, object)[fit.separating]),
        n_rows=fit.n_rows,
        deviance=fit.deviance,
        null_deviance=fit.null_deviance,
        df_residual=df_residual,
        df_null=df_null,
        aic=2 * (rank + least_squares - fit.log_likelihood) if fit.cov_types else None,
        residual_quantiles=quantiles if n_outputs == 1 else None,
        n_iter=fit.n_iter,
        converged=fit.converged,
        sigma=float(np.sqrt(fit.deviance * per_df)) if has_sigma else None,
        r_squared=explained if least_squares else None,
        adj_r_squared=1 - (1 - explained) * df_null * per_df if has_sigma else None,
        f_test=_f_test(fit, cov_type, covariance, df_residual) if least_squares else None,
    )


def _covariance(fit: Statistics, cov_type: str, per_df: float) -> np.ndarray | None:
    stored = "HC0" if cov_type == "HC1" else cov_type
    if stored not in fit.cov_types:
        if cov_type == "model":
            return None
        if fit.cov_types:
            reason = "a multinomial model has no single leverage for a row. Use 'HC0' or 'HC1'"
        elif fit.alpha:
            reason = "a penalised fit has no standard errors. Fit with alpha=0"
        else:
            reason = f"standard errors need at most {MAX_HESSIAN:,} coefficients. Use fewer terms"
        raise ValueError(f"cov_type={cov_type!r} is not available: {reason}.")
    covariance = fit.covariances[fit.cov_types.index(stored)]
    if cov_type == "HC1":
        covariance = covariance * fit.n_rows * len(fit.estimates) * per_df
    elif fit.link == "identity" and (cov_type == "model" or np.isnan(per_df)):
        covariance = covariance * fit.deviance * per_df
    known = np.tile(fit.estimable & ~fit.separating, len(fit.estimates))
    return np.where(known & known[:, None], covariance, np.nan)


def _index(fit: Statistics) -> pd.Index:
    if fit.classes is None or len(fit.estimates) == 1:
        return pd.Index(fit.terms, name="term")
    classes = fit.classes[-len(fit.estimates) :]
    return pd.MultiIndex.from_product([classes, fit.terms], names=["class", "term"])


def _coefficient_table(
    estimates: np.ndarray, errors: np.ndarray, df: int | None, level: float
) -> pd.DataFrame:
    """Wald tests and intervals: by Student's t with ``df`` degrees of freedom, else normal."""
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimates / errors
    if df is None:
        tail, quantile = special.ndtr(-np.abs(statistic)), special.ndtri((1 + level) / 2)
    else:
        tail, quantile = special.stdtr(df, -np.abs(statistic)), special.stdtrit(df, (1 + level) / 2)
    return pd.DataFrame(
        {
            "estimate": estimates,
            "std_error": errors,
            "statistic": statistic,
            "p_value": 2 * tail,
            "ci_low": estimates - quantile * errors,
            "ci_high": estimates + quantile * errors,
        }
    )


def _f_test(
    fit: Statistics, cov_type: str, covariance: np.ndarray | None, df_residual: int | None
) -> FTest | None:
    """That all terms but the intercept are 0; with robust errors, Wald's version."""
    tested = np.flatnonzero(fit.estimable)[int(fit.intercept) :]
    if covariance is None or not df_residual or not len(tested):
        return None
    errors = np.sqrt(np.diag(covariance))[tested]
    if not (errors > 0).all():
        total = np.inf if fit.null_deviance > fit.deviance else np.nan
    elif cov_type == "model":
        total = (fit.null_deviance / fit.deviance - 1) * df_residual
    else:
        correlation = covariance[np.ix_(tested, tested)] / errors / errors[:, None]
        statistic = fit.estimates[0, tested] / errors
        total = statistic @ np.linalg.lstsq(correlation, statistic)[0]
    value = float(total / len(tested))
    return FTest(value, len(tested), df_residual, special.fdtrc(len(tested), df_residual, value))
