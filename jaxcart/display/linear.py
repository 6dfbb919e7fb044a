"""A linear model's summary and its path of coefficients."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from jaxcart.display.tables import Block, Report, Title, format_numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_STARS = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}


class FTest(NamedTuple):
    """The test that all coefficients but the intercept are 0."""

    statistic: float
    df_model: int
    df_residual: int
    p_value: float


@dataclass(frozen=True, eq=False, repr=False)
class LinearSummary(Report):
    """A fitted linear model, as R's ``summary`` reports it.

    What does not apply to a model is None: a penalised fit has no ``covariance``,
    ``df_residual`` or ``aic``, and only least squares has ``sigma`` and what follows it.

    Attributes
    ----------
    coefficients : DataFrame
        By term (by class and term for a multinomial): ``estimate``, ``std_error``, ``statistic``,
        ``p_value``, ``ci_low`` and ``ci_high``. An aliased term has NaN throughout; a penalised or
        separating one has only its estimate.
    odds_ratios : DataFrame or None
        For the logit link: ``odds_ratio``, ``ci_low`` and ``ci_high``.
    covariance : DataFrame or None
        Of the estimates; R's ``vcov``.
    separated : tuple of str
        The terms that have no finite estimate, if any.
    deviance, null_deviance : float
    df_residual, df_null, n_rows : int
    aic : float
    residual_quantiles : Series
        Of the deviance residuals, or the weighted residuals.
    n_iter : int
    converged : bool
    sigma, r_squared, adj_r_squared : float
    f_test : FTest
    """

    link: str
    classes: tuple[Any, ...]
    alpha: float
    l1_ratio: float
    cov_type: str
    level: float
    coefficients: pd.DataFrame
    covariance: pd.DataFrame | None
    separated: tuple[str, ...]
    n_rows: int
    deviance: float
    null_deviance: float
    df_residual: int | None
    df_null: int
    aic: float | None
    residual_quantiles: pd.Series | None
    n_iter: int
    converged: bool
    sigma: float | None
    r_squared: float | None
    adj_r_squared: float | None
    f_test: FTest | None

    @property
    def odds_ratios(self) -> pd.DataFrame | None:
        if self.link != "logit":
            return None
        with np.errstate(over="ignore"):
            ratios = self.coefficients[["estimate", "ci_low", "ci_high"]].apply(np.exp)
        return ratios.rename(columns={"estimate": "odds_ratio"})

    def plot(self, ax: "Axes | None" = None, *, max_terms: int | None = 30) -> "Axes":
        """Draw the coefficients but the intercept with their intervals, and return the axes.

        Of more than ``max_terms``, those with the largest statistics are drawn; of a penalised
        fit, the largest estimates.
        """
        from jaxcart.display import plots

        return plots.plot_coefficients(self.coefficients, self.level, ax, max_terms)

    def _blocks(self) -> Iterator[Block]:
        yield Title(self._title())
        yield self._description()
        if (quantiles := self.residual_quantiles) is not None:
            yield Title("Deviance residuals:" if self.classes else "Residuals:")
            yield pd.DataFrame([format_numbers(quantiles.to_numpy())], columns=quantiles.index)
        aliased = int(self.coefficients["estimate"].isna().sum())
        note = f" ({aliased} not estimable: aliased or constant)" if aliased else ""
        yield Title(f"Coefficients:{note}")
        yield self._table()
        yield from self._notes()
        yield "\n".join(self._deviance_lines() if self.classes else self._least_squares_lines())

    def _title(self) -> str:
        if not self.classes:
            return "Linear regression"
        if len(self.classes) > 2:
            return "Multinomial logistic regression"
        return "Logistic regression" if self.link == "logit" else "Probit regression"

    def _description(self) -> str:
        parts = [f"{self.n_rows:,} rows"]
        if len(self.classes) == 2:
            parts.append(f"class {self.classes[1]!r} against {self.classes[0]!r}")
        elif self.classes and not self.alpha:
            parts.append(f"each class against {self.classes[0]!r}")
        if self.alpha:
            name = {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, f"l1_ratio={self.l1_ratio:g}")
            parts.append(f"penalty alpha={self.alpha:.4g} ({name})")
        if self.cov_type != "model":
            parts.append(f"robust standard errors ({self.cov_type})")
        return "; ".join(parts)

    def _table(self) -> pd.DataFrame:
        values = self.coefficients
        separated = values.index.get_level_values("term").isin(self.separated)
        table = pd.DataFrame({"Estimate": _numbers(values["estimate"])}, index=values.index)
        if self.covariance is not None:
            letter = "z" if self.classes else "t"
            table["Std. Error"] = _numbers(values["std_error"])
            table[f"{letter} value"] = [_number(value, ".3f") for value in values["statistic"]]
            table[f"Pr(>|{letter}|)"] = [_p_value(value) for value in values["p_value"]]
            table[""] = np.where(separated, "sep", values["p_value"].map(_stars))
            table[f"{50 - 50 * self.level:g} %"] = _numbers(values["ci_low"])
            table[f"{50 + 50 * self.level:g} %"] = _numbers(values["ci_high"])
        if (ratios := self.odds_ratios) is not None and not (self.alpha and len(self.classes) > 2):
            table["Odds ratio"] = _numbers(ratios["odds_ratio"].mask(separated), ".4g")
        return table.rename_axis(index=[None] * table.index.nlevels)

    def _notes(self) -> Iterator[str]:
        if self.covariance is not None:
            yield "Signif. codes: 0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
        elif self.alpha:
            yield "A penalty biases the estimates, so there are no standard errors or p-values."
        else:
            yield "The model has too many coefficients for standard errors."
        if self.separated:
            yield (
                f"Separation (sep): no finite estimate exists for {', '.join(self.separated)}.\n"
                "Their values only show where the solver stopped. A penalty gives finite estimates."
            )
        elif not self.converged:
            yield "The solver did not converge: these figures are not final."

    def _deviance_lines(self) -> Iterator[str]:
        def on(df: int | None) -> str:
            return "" if self.df_residual is None else f" on {df} degrees of freedom"

        yield f"    Null deviance: {self.null_deviance:.2f}{on(self.df_null)}"
        yield f"Residual deviance: {self.deviance:.2f}{on(self.df_residual)}"
        if self.aic is not None:
            yield f"AIC: {self.aic:.2f}"
        yield f"Iterations: {self.n_iter}"

    def _least_squares_lines(self) -> Iterator[str]:
        explained = f"Multiple R-squared: {_number(self.r_squared, '.4g')}"
        if self.df_residual is None:
            yield explained
            return
        sigma = _number(self.sigma, ".4g")
        yield f"Residual standard error: {sigma} on {self.df_residual} degrees of freedom"
        yield f"{explained}, Adjusted R-squared: {_number(self.adj_r_squared, '.4g')}"
        if (test := self.f_test) is not None:
            yield (
                f"F-statistic: {_number(test.statistic, '.4g')} on {test.df_model} and "
                f"{test.df_residual} DF, p-value: {_p_value(test.p_value)}"
            )
        yield f"AIC: {_number(self.aic, '.2f')}"


@dataclass(frozen=True, eq=False, repr=False)
class LinearPath(Report):
    """A model's coefficients at each of some penalties, on the original scale.

    Attributes
    ----------
    alphas : ndarray of shape (n_alphas,)
    coef : ndarray of shape (n_alphas, n_columns), or (n_alphas, n_classes, n_columns)
    intercept : ndarray of shape (n_alphas,), or (n_alphas, n_classes)
    coefficients : DataFrame
        Both together, by ``alpha`` (and class), with a column for each term.
    n_nonzero : ndarray of shape (n_alphas,)
        The columns in use; glmnet's ``df``.
    deviance_ratio : ndarray of shape (n_alphas,)
        The share of the null deviance that is explained; glmnet's ``dev.ratio``.
    coef_names, classes : tuple
    """

    alphas: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    deviance_ratio: np.ndarray
    coef_names: tuple[str, ...]
    classes: tuple[Any, ...]

    @property
    def n_nonzero(self) -> np.ndarray:
        return (self.coef.any(axis=1) if self.coef.ndim == 3 else self.coef != 0).sum(axis=1)

    @property
    def coefficients(self) -> pd.DataFrame:
        index = pd.Index(self.alphas, name="alpha")
        if self.coef.ndim == 3:
            index = pd.MultiIndex.from_product([index, self.classes], names=["alpha", "class"])
        values = np.concatenate([self.intercept[..., None], self.coef], axis=-1)
        return pd.DataFrame(
            values.reshape(len(index), -1), index, ["(Intercept)", *self.coef_names]
        )

    def plot(self, ax: "Axes | None" = None, *, of_class: Any = None) -> "Axes":
        """Draw the coefficients against ``alpha``, naming the largest, and return the axes.

        Of three or more classes it shows ``of_class``, by default the last.
        """
        from jaxcart.display import plots

        return plots.plot_path(self.alphas, self.coef, self.coef_names, self.classes, of_class, ax)

    def _blocks(self) -> Iterator[Block]:
        yield Title(f"Coefficient path of {len(self.coef_names):,} columns")
        yield pd.DataFrame(
            {
                "alpha": _numbers(self.alphas, ".4g"),
                "n_nonzero": self.n_nonzero,
                "deviance_ratio": _numbers(self.deviance_ratio, ".4f"),
            }
        )


def _number(value: float | None, spec: str) -> str:
    return "NA" if value is None or np.isnan(value) else format(value + 0.0, spec)


def _numbers(values: pd.Series | np.ndarray, spec: str | None = None) -> list[str]:
    """By default with shared decimals, which leave the smallest value four significant digits."""
    values = np.asarray(values, float)
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if spec is None and len(sizes):
        decimals = max(3 - int(np.floor(np.log10(sizes.min()))), 0)
        spec = f".{decimals}f" if max(sizes.max(), 1) < 10.0 ** (9 - decimals) else ".3e"
    return [_number(value, spec if spec and value else "g") for value in values]


def _p_value(value: float) -> str:
    return "<2e-16" if value < 2e-16 else _number(value, ".3g")


def _stars(p_value: float) -> str:
    return next((stars for limit, stars in _STARS.items() if p_value < limit), "").ljust(3)
