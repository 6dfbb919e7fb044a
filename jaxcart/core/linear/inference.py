"""What a summary needs from the training rows, gathered while they are at hand."""

from dataclasses import replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from jaxcart.core.arrays import pytree
from jaxcart.core.linear.descent import Solution
from jaxcart.core.linear.design import (
    Slab,
    cross_product,
    fold_tiles,
    matmul,
    sum_over_rows,
    zeros_like_result,
)
from jaxcart.core.linear.families import Gaussian, Loss, Probit, by_output
from jaxcart.core.linear.problem import (
    Matrix,
    Problem,
    free_parameters,
    original_scale,
    tile_loss,
    tile_terms,
)
from jaxcart.core.linear.quadratic import cholesky, restrict

# If no row's leverage is above this, HC2 and HC3 errors are within this share of those that give
# every row the mean leverage, and the information is well enough conditioned for float32 products.
NEGLIGIBLE_LEVERAGE = 1e-3

Kind = Literal["none", "quick", "exact"]  # Of covariances.
FirstPass = tuple[Any, Any, Any]  # What `first_pass` returns.


@pytree
class Assessment:
    """A fit's statistics, on the original scale. Rows of weight 0 count for nothing."""

    n_rows: Float[Array, ""]
    deviance: Float[Array, ""]
    null_deviance: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    residuals: Float[Array, " capacity"]  # Deviance residuals; NaN for rows of weight 0.
    # By name: "model" (for a dispersion of 1), "HC0" and, with one output, "HC2" and "HC3".
    covariances: dict[str, Matrix]
    reliable: Bool[Array, ""]  # False if the quick covariances do not suit this table.


def assess(
    problem: Problem, solution: Solution, known: FirstPass | None = None, *, covariances: Kind
) -> Assessment:
    """Measure a fit. "quick" takes one pass and two float32 Gram matrices, "exact" two and five."""
    heaviest = jnp.max(problem.weight)  # Squared weights must neither overflow nor vanish.
    sums, residuals, influence = known or first_pass(
        problem, solution, heaviest, covariances=covariances
    )

    n_rows, unit = sums["rows"], problem.units.y_scale
    deviance = 2 * sums["loss"] * unit**2
    if isinstance(problem.family, Gaussian):
        null_loss = sums["null"]
        per_row = jnp.log(2 * jnp.pi * deviance / n_rows) + 1
        log_likelihood = (sums["log_weight"] - n_rows * per_row) / 2
    else:
        classes = jnp.arange(len(sums["null"]), dtype=float)
        link = jnp.tile(problem.units.null[:, :1], len(classes))
        null_loss = (sums["null"] * problem.family.loss(link, classes).value).sum()
        log_likelihood = -sums["counted_loss"]

    matrices: dict[str, Array] = {}
    reliable = jnp.array(True)
    if covariances != "none":
        matrices, reliable = _covariances(problem, solution, sums, influence, heaviest, covariances)
    return Assessment(
        n_rows=n_rows,
        deviance=deviance,
        null_deviance=2 * null_loss * unit**2,
        log_likelihood=log_likelihood,
        residuals=residuals * unit,
        covariances=matrices,
        reliable=reliable,
    )


def first_pass(
    problem: Problem, solution: Solution, heaviest: Any, *, covariances: Kind
) -> FirstPass:
    """Sums over the rows, each row's residual, and the largest row's share of the information."""
    family = problem.family
    quick = jnp.float32 if problem.design.tile <= 2**14 else jnp.float64  # Long sums lose digits.
    dtype: Any = {"none": None, "quick": quick, "exact": jnp.float64}[covariances]

    def measure(tile: Slab) -> tuple[dict[str, Array], Array, Array]:
        link, loss = tile_loss(problem, solution.coefficients, tile)
        sums = _totals(problem, tile, loss)
        residuals = -jnp.sign(loss.slope[0]) * jnp.sqrt(2 * tile.weight * loss.value)
        if dtype is None:
            return sums, residuals, jnp.zeros(())
        terms, weight = _scaled_terms(problem, tile).astype(dtype), tile.weight / heaviest
        curvature = family.expected_curvature(link, loss)
        sums["expected"] = family.hessian(terms, curvature, weight)
        if isinstance(family, Probit):
            sums["observed"] = family.hessian(terms, loss.curvature, weight)
        if family.n_outputs == 1:
            sums["HC0"] = cross_product(terms, (weight * loss.slope[0]) ** 2)
        else:
            sums["HC0"] = cross_product(by_output(terms, loss.slope), weight**2)
        length = matmul(terms**2, jnp.ones(terms.shape[1], dtype))
        return sums, residuals, (weight * curvature.max(axis=0) * length).max()

    def step(carry: Any, tile: Slab) -> Any:
        sums, residuals, influence = measure(tile)
        # The last tile may overlap the one before, and gives those rows weight 0.
        known = lax.dynamic_slice_in_dim(carry[1], tile.start, len(residuals))
        residuals = jnp.where(tile.weight > 0, residuals, known)
        return (
            jax.tree.map(jnp.add, carry[0], sums),
            lax.dynamic_update_slice_in_dim(carry[1], residuals, tile.start, 0),
            jnp.maximum(carry[2], influence),
        )

    sums, _, influence = zeros_like_result(measure, problem.design)
    initial = sums, jnp.full(len(problem.y), jnp.nan), influence
    return fold_tiles(step, initial, problem.design, problem.y, problem.weight)


def _scaled_terms(problem: Problem, tile: Slab) -> Array:
    return tile_terms(problem.units, tile) * (1 / problem.units.scale)


def _totals(problem: Problem, tile: Slab, loss: Loss) -> dict[str, Array]:
    weight, units = tile.weight, problem.units
    sums = {"rows": (weight > 0).sum(dtype=float), "loss": (weight * loss.value).sum()}
    if isinstance(problem.family, Gaussian):
        centred = jnp.where(weight > 0, (tile.y - units.y_shift) / units.y_scale, 0)
        sums["null"] = (weight * centred**2).sum() / 2
        sums["log_weight"] = jnp.log(jnp.where(weight > 0, weight, 1)).sum()
    else:
        classes = jnp.arange(max(2, problem.family.n_outputs))[:, None]
        sums["null"] = matmul((classes == tile.y).astype(float), weight)
        sums["counted_loss"] = (jnp.round(weight) * loss.value).sum()  # R counts whole trials.
    return sums


def _covariances(
    problem: Problem,
    solution: Solution,
    sums: dict[str, Array],
    influence: Array,
    heaviest: Array,
    kind: str,
) -> tuple[dict[str, Array], Array]:
    free = free_parameters(solution.estimable, problem.family.n_outputs, False).ravel()
    # Separation leaves the information all but singular; the other terms keep their errors.
    lift = 1 + 1e-13 * solution.separated * jnp.eye(len(free))

    def invert(information: Array) -> Array:
        factor = cholesky(restrict(information * lift, free))
        return jnp.where(free[:, None], cho_solve((factor, True), jnp.diag(free * 1.0)), 0)

    inverse = invert(sums["expected"])
    bread = invert(sums["observed"]) if "observed" in sums else inverse
    meats = {"HC0": sums["HC0"]}
    if problem.family.n_outputs == 1 and kind == "exact":
        meats |= _leverage_meats(problem, solution, inverse, heaviest)
    elif problem.family.n_outputs == 1:
        kept = 1 - free.sum() / sums["rows"]
        meats |= {"HC2": sums["HC0"] / kept, "HC3": sums["HC0"] / kept**2}

    # The rows of this matrix are what each coefficient adds to those on the original scale.
    units = replace(problem.units, y_shift=jnp.zeros(()))
    basis = jnp.eye(len(free)).reshape(-1, *solution.coefficients.shape)
    rescale = original_scale(units, basis).reshape(len(free), -1)
    model = matmul(rescale.T, matmul(inverse, rescale)) / heaviest / units.y_scale**2
    bread = matmul(bread, rescale)
    matrices = {name: matmul(bread.T, matmul(meat, bread)) for name, meat in meats.items()}
    leverage_bound = influence * jnp.abs(inverse).sum(axis=1).max()
    return {"model": model, **matrices}, (leverage_bound < NEGLIGIBLE_LEVERAGE) | (kind == "exact")


def _leverage_meats(
    problem: Problem, solution: Solution, inverse: Matrix, heaviest: Array
) -> dict[str, Array]:
    def total(tile: Slab) -> dict[str, Array]:
        link, loss = tile_loss(problem, solution.coefficients, tile)
        terms, weight = _scaled_terms(problem, tile), tile.weight / heaviest
        curvature = problem.family.expected_curvature(link, loss)[0]
        kept = 1 - weight * curvature * (matmul(terms, inverse) * terms).sum(axis=1)
        # A row of leverage 1 is fitted exactly, and its 0 / 0 would spoil every term.
        inflate = jnp.where(kept > 1e-9, 1 / kept, 0)
        square = (weight * loss.slope[0]) ** 2 * inflate
        return {"HC2": cross_product(terms, square), "HC3": cross_product(terms, square * inflate)}

    return sum_over_rows(total, problem.design, problem.y, problem.weight)
