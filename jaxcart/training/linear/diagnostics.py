"""What a linear model refuses, and what it warns of."""

from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from jaxcart.core.arrays import AnyArray
from jaxcart.core.linear.descent import Solution
from jaxcart.data import Schema
from jaxcart.data.identity import warn_of_levels
from jaxcart.data.messages import preview, warn
from jaxcart.runtime.processes import of_each_share


class SeparationWarning(ConvergenceWarning):
    """Some terms predict the class of some rows perfectly, so no finite estimate exists."""


def refuse_unusable_values(X: AnyArray, schema: Schema, *, allow_missing: bool) -> NoReturn:
    """Find out why a sum over the rows was not finite."""

    def where(test: np.ufunc) -> str:
        def count(share: AnyArray) -> tuple[np.ndarray, int]:
            found = test(np.asarray(share))
            return found.any(axis=0), found.any(axis=1).sum()

        columns, rows = zip(*of_each_share(count, X), strict=True)
        names = [schema.names[position] for position in np.flatnonzero(np.any(columns, axis=0))]
        return f"{sum(rows):,} of {len(X):,} rows, in {preview(names)}" if names else ""

    if found := where(np.isinf):
        raise ValueError(
            f"X contains infinity in {found}, which a linear model cannot use. Replace "
            "those values, with NaN if they are unknown."
        )
    if not allow_missing and (found := where(np.isnan)):
        raise ValueError(
            f"X has missing values (NaN) in {found}. Fit with missing='impute' to use the "
            "training rows' means instead, or drop those rows."
        )
    raise ValueError(
        "The features, the target or the weights are too large for a linear model: above about "
        "1e150, squares overflow. Rescale them."
    )


def warn_of_weightless_levels(schema: Schema, weightless: np.ndarray) -> None:
    """Such as those whose rows were all downsampled away."""
    if weightless.any():
        names = [schema.names[position] for position in np.flatnonzero(weightless)]
        warn_of_levels(
            f"Some rows have unseen levels, which no row that the fit used had, in "
            f"{preview(names)}. They get the factor's mean effect in the training rows."
        )


def count_failures(solutions: Sequence[Solution]) -> np.ndarray:
    """For each model: how many of its fits were separated, and how many stopped short otherwise."""
    separated = np.array([solution.separated for solution in solutions])
    converged = np.array([solution.converged for solution in solutions])
    return np.stack([separated, ~converged & ~separated], axis=-1).sum(axis=0)


def warn_of_failures(
    failures: np.ndarray, max_iter: int, *, n_fits: int = 1, separating: Sequence[str] = ()
) -> None:
    separated, unconverged = (
        "" if n_fits == 1 else f" in {count:,} of {n_fits:,} fits" for count in failures
    )
    if failures[0]:
        terms = preview(separating) if separating else "some terms"
        warn(
            f"Separation{separated}: the class of some or all rows follows perfectly from {terms}, "
            "so no finite estimate exists. The size of those coefficients means nothing, and the "
            "probabilities are overconfident on new rows. Add a penalty (alpha=0.001, l1_ratio=0), "
            "or merge rare levels.",
            SeparationWarning,
        )
    if failures[1]:
        warn(
            f"The solver did not converge{unconverged} within max_iter={max_iter} iterations. "
            "Raise max_iter or tol, or add a penalty (alpha).",
            ConvergenceWarning,
        )
