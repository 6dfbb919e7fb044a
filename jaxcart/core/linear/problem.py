"""One model's objective, in units where every column and the target have a size near 1.

Coefficients are ``[outputs, terms]``, with the intercept as the first term. Only coefficients are
rescaled, never the rows, so models with different weights share the rows they are fitted to.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from jaxcart.core.arrays import AnyArray, namespace, pytree, require_x64, static
from jaxcart.core.linear.design import (
    Design,
    Slab,
    cross_product,
    matmul,
    mean_over_rows,
    typical_row,
)
from jaxcart.core.linear.families import Family, Gaussian, Loss, linear_predictor

Coefficients = Float[Array, "outputs terms"]
Matrix = Float[Array, "parameters parameters"]
Scalar = AnyArray | np.number | float
Flag = AnyArray | np.bool | bool


@pytree
class Units:
    """The solvers see ``(column - shift) / scale`` and ``(y - y_shift) / y_scale``."""

    shift: Float[Array, " columns"]
    scale: Float[Array, " terms"]  # Not finite if the column holds a value that is not.
    off_centre: Float[Array, " terms"]  # The mean that they see; 0 if an intercept takes it up.
    y_shift: Float[Array, ""]
    y_scale: Float[Array, ""]
    usable: Bool[Array, " terms"]  # Other terms keep a coefficient of 0.
    penalty_scale: Float[Array, " terms"]  # Takes a coefficient to the scale that is penalised.
    null: Coefficients  # The best fit with no columns.


@pytree
class Problem:
    """Weighted rows and a likelihood. Rows of weight 0 must be finite, and count for nothing."""

    design: Design
    y: Shaped[AnyArray, " capacity"]
    weight: Float[AnyArray, " capacity"]
    units: Units
    family: Family = static()


@pytree
class Penalty:
    """``l1 |b| + l2 b² / 2`` for each term's coefficients, in the solvers' units."""

    l1: Float[Array, " terms"]
    l2: Float[Array, " terms"]

    def __call__(self, coefficients: Array) -> Array:
        return (self.l1 * jnp.abs(coefficients) + self.l2 * coefficients**2 / 2).sum()


def measure(
    design: Design,
    y: Shaped[AnyArray, " capacity"],
    weight: Float[AnyArray, " capacity"],
    family: Family,
    *,
    included: Bool[AnyArray, " columns"] | bool = True,
    fit_intercept: Flag = True,
    standardize: Flag = True,
    moments: Any = None,
) -> Units:
    """Find a model's units from its own weighted rows, in one pass unless given its `moments`."""
    require_x64()
    typical = typical_row(design)
    mean, square, y_mean = moments or moments_about(design, y, weight, typical, family=family)
    variance = square - mean**2
    varies = variance > 1e-13 * square + (1e-15 * typical) ** 2  # More than rounding explains.
    size = jnp.sqrt(jnp.where(fit_intercept, square, jnp.abs(variance) + (typical + mean) ** 2))
    usable = included & jnp.where(fit_intercept, varies, size > 0)
    scale = jnp.where(size == 0, 1, size)
    penalised = jnp.where(standardize, jnp.sqrt(jnp.where(varies, variance, 0)), 1)

    intercept = jnp.where(fit_intercept, family.link_of(y_mean), 0)
    y_shift, y_scale = jnp.zeros(()), jnp.ones(())
    if isinstance(family, Gaussian):
        y_shift, y_scale = _target_units(design, y, weight, intercept[0], fit_intercept)
        intercept = jnp.zeros(1)
    return Units(
        shift=jnp.where(fit_intercept, typical, 0),
        scale=jnp.append(1.0, scale),
        off_centre=jnp.append(0.0, jnp.where(fit_intercept, 0, usable * (typical + mean) / scale)),
        y_shift=y_shift,
        y_scale=y_scale,
        usable=jnp.append(jnp.asarray(fit_intercept), usable),
        penalty_scale=jnp.append(0.0, jnp.where(usable, penalised / scale, 0)),
        null=jnp.pad(intercept[:, None], ((0, 0), (0, len(scale)))),
    )


def moments_about(
    design: Design, y: AnyArray, weight: AnyArray, typical: AnyArray, *, family: Family
) -> Any:
    """The weighted means of the columns less a typical row, of their squares and of the targets."""

    def total(tile: Slab) -> tuple[Array, ...]:
        near = tile.columns - typical
        targets = matmul(family.targets(tile.y), tile.weight)
        return matmul(tile.weight, near), matmul(tile.weight, near**2), targets

    return mean_over_rows(total, design, y, weight)


def _target_units(
    design: Design, y: AnyArray, weight: AnyArray, rough: Array, centred: Flag
) -> tuple[Array, Array]:
    """A second pass mends the mean's rounding, which in a constant target would look like data."""

    def moments(tile: Slab) -> tuple[Array, Array]:
        weighted = tile.weight * (tile.y - rough)
        return weighted.sum(), (weighted * (tile.y - rough)).sum()

    error, square = mean_over_rows(moments, design, y, weight)
    return rough + centred * error, jnp.where(square == 0, 1, jnp.sqrt(square))


def elastic_net(units: Units, alpha: Scalar, l1_ratio: Scalar) -> Penalty:
    """``alpha * (l1_ratio * |b| + (1 - l1_ratio) * b² / 2)``, as the solvers see it."""
    l1 = alpha * l1_ratio * units.penalty_scale / units.y_scale
    return Penalty(jnp.asarray(l1), jnp.asarray(alpha * (1 - l1_ratio) * units.penalty_scale**2))


def original_scale(units: Units, coefficients: AnyArray) -> AnyArray:
    """Coefficients of the columns as the user gave them. Leading axes of both are kept."""
    xp = namespace(units.scale, coefficients)
    raw = coefficients / units.scale[..., None, :] * units.y_scale[..., None, None]
    shifted = (raw[..., 1:] * units.shift[..., None, :]).sum(axis=-1)
    intercept = raw[..., 0] - shifted + units.y_shift[..., None]
    return xp.concatenate([intercept[..., None], raw[..., 1:]], axis=-1)


def tile_loss(
    problem: Problem, coefficients: Float[AnyArray, "outputs terms"], tile: Slab
) -> tuple[Array, Loss]:
    """The linear predictor and the loss of a tile's rows."""
    units = problem.units
    link = linear_predictor(jnp.divide(coefficients, units.scale), tile.columns - units.shift)
    link = jnp.where(tile.weight > 0, link, 0)  # A wild row of weight 0 must not overflow.
    y = (tile.y - units.y_shift) / units.y_scale if isinstance(problem.family, Gaussian) else tile.y
    return link, problem.family.loss(link, jnp.where(tile.weight > 0, y, 0))


def tile_terms(units: Units, tile: Slab) -> Float[Array, "rows terms"]:
    """A column of ones and a tile's columns, shifted but not yet scaled."""
    return jnp.pad(tile.columns - units.shift, ((0, 0), (1, 0)), constant_values=1)


def loss_and_gradient(
    problem: Problem, coefficients: Coefficients, stride: AnyArray | int = 1
) -> tuple[Float[Array, ""], Coefficients]:
    """The weighted mean of half the deviance and its gradient, in one pass."""

    def total(tile: Slab) -> tuple[Array, ...]:
        _, loss = tile_loss(problem, coefficients, tile)
        slope = tile.weight * loss.slope
        by_column = matmul(slope, tile.columns - problem.units.shift)
        return (tile.weight * loss.value).sum(), slope.sum(axis=1, keepdims=True), by_column

    value, *gradient = _mean(total, problem, stride)
    return value, jnp.concatenate(gradient, axis=1) / problem.units.scale


def hessian(problem: Problem, coefficients: Coefficients, stride: AnyArray | int = 1) -> Matrix:
    """The Hessian of the mean loss, over the flattened coefficients."""

    def total(tile: Slab) -> Array:
        _, loss = tile_loss(problem, coefficients, tile)
        return problem.family.hessian(tile_terms(problem.units, tile), loss.curvature, tile.weight)

    scale = jnp.tile(problem.units.scale, problem.family.n_outputs)
    return _mean(total, problem, stride) / scale / scale[:, None]


def gram(problem: Problem, stride: AnyArray | int = 1) -> Float[Array, "terms terms"]:
    """The weighted mean of the products of the terms."""
    units = problem.units
    raw = _mean(lambda tile: cross_product(tile_terms(units, tile), tile.weight), problem, stride)
    return raw / units.scale / units.scale[:, None]


def free_parameters(usable: Bool[AnyArray, " terms"], n_outputs: int, penalised: Flag) -> Array:
    """Adding a number to every class changes no probability, so the first class stays at 0.

    A penalty settles that freedom for all terms but the intercept.
    """
    free = jnp.tile(usable, (n_outputs, 1))
    return free if n_outputs == 1 else free.at[0].set(free[0].at[0].set(False) & penalised)


def _mean(total: Callable[[Slab], Any], problem: Problem, stride: AnyArray | int) -> Any:
    return mean_over_rows(total, problem.design, problem.y, problem.weight, stride)
