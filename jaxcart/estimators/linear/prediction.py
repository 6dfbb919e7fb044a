"""Linear predictors for new rows: in NumPy on the host, or where a large JAX array already is."""

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, namespace, pytree
from jaxcart.core.linear.design import Coding, expand, matmul
from jaxcart.data import Schema
from jaxcart.runtime.devices import on_accelerator
from jaxcart.training.linear.diagnostics import refuse_unusable_values
from jaxcart.training.linear.terms import Terms

_HOST_CELLS = 2**17  # NumPy works through this many at a time, and takes all smaller inputs.
_DEVICE_CELLS = 2**25


@pytree
class Recipe:
    """How a fitted model turns features into its columns."""

    coding: Coding | None
    means: np.ndarray | None  # [parts] in the training rows; 0 for a level that had none.
    first_level: np.ndarray | None  # [features] The first part of each factor; -1 for numbers.


def recipe_for(layout: Terms, means: np.ndarray | None, columns: np.ndarray | slice) -> Recipe:
    first_level = None
    if layout.has_factors:
        first_level = np.full(layout.feature.max() + 1, -1)
        first_level[layout.feature[layout.level == 0]] = np.flatnonzero(layout.level == 0)
    return Recipe(layout.coding(columns), means, first_level)


def predict_links(
    recipe: Recipe, coefficients: np.ndarray, X: AnyArray, schema: Schema, *, allow_missing: bool
) -> tuple[AnyArray, np.ndarray]:
    """``[rows, outputs]`` from ``[outputs, 1 + columns]``, and the weightless levels' features."""
    if on_accelerator(X) and X.size > _HOST_CELLS:
        links, *flags = links_on_device(recipe, coefficients, X)
        weightless, missing, finite = jax.device_get(flags)
    else:
        X, step = np.asarray(X), max(_HOST_CELLS // coefficients.shape[1], 1)
        with np.errstate(invalid="ignore", over="ignore"):
            starts = range(0, max(len(X), 1), step)
            parts = [_links(recipe, coefficients, X[start : start + step]) for start in starts]
        links, weightless, missing, finite = _join(parts)
    if not finite or (missing and not allow_missing):
        refuse_unusable_values(X, schema, allow_missing=allow_missing)
    return links, weightless


@jax.jit
def links_on_device(recipe: Recipe, coefficients: np.ndarray, X: jax.Array) -> tuple[AnyArray, ...]:
    step = max(_DEVICE_CELLS // coefficients.shape[1], 1)
    starts = range(0, len(X), step)
    return _join([_links(recipe, coefficients, X[start : start + step]) for start in starts])


def _links(recipe: Recipe, coefficients: np.ndarray, X: AnyArray) -> tuple[AnyArray, ...]:
    xp = namespace(X)
    weightless, missing = xp.zeros(X.shape[1], bool), xp.array(False)
    if recipe.means is not None:
        missing = xp.isnan(X).any()
    if recipe.means is not None and recipe.first_level is not None:
        factor = recipe.first_level >= 0
        part = recipe.first_level + xp.where(factor & (X > 0), X, 0).astype(int)
        no_rows = factor & (X >= 0) & (recipe.means[part] == 0)
        X, weightless = xp.where(no_rows | (factor & (X < 0)), xp.nan, X), no_rows.any(axis=0)
    product = np.matmul if xp is np else matmul
    links = product(expand(X, recipe.coding, recipe.means), coefficients[:, 1:].T)
    return links + coefficients[:, 0], weightless, missing, xp.isfinite(links).all()


def _join(parts: list[tuple[AnyArray, ...]]) -> tuple[AnyArray, ...]:
    xp = namespace(parts[0][0])
    links, *flags = zip(*parts, strict=True)
    weightless, missing, finite = map(xp.stack, flags)
    return xp.concatenate(links), weightless.any(axis=0), missing.any(), finite.all()
