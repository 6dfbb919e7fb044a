"""L-BFGS, for smooth objectives with too many coefficients for a Hessian."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from jaxcart.core.arrays import AnyArray
from jaxcart.core.linear.families import Gaussian
from jaxcart.core.linear.newton import Solution, cheapest_equivalent
from jaxcart.core.linear.problem import (
    Coefficients,
    Problem,
    Scalar,
    elastic_net,
    free_parameters,
    loss_and_gradient,
)


def solve_lbfgs(
    problem: Problem,
    start: Coefficients,
    alpha: Scalar,
    *,
    tol: Scalar = 1e-8,
    max_iter: AnyArray | int = 1000,
) -> Solution:
    """Minimise the ridge objective until no slope is above ``tol``.

    Without a Hessian, aliased terms share their effect and only complete separation is found.
    """
    import optax

    units = problem.units
    penalty = elastic_net(units, alpha, 0.0)
    free = free_parameters(units.usable, problem.family.n_outputs, alpha > 0)
    # Unstandardised columns get very uneven penalties; this evens the curvature out again.
    stretch = free / jnp.sqrt(1 + penalty.l2)

    def value_and_gradient(point: Array) -> tuple[Array, Array]:
        coefficients = stretch * point
        loss, gradient = loss_and_gradient(problem, coefficients)
        return loss + penalty(coefficients), stretch * (gradient + penalty.l2 * coefficients)

    objective = jax.custom_vjp(lambda point: value_and_gradient(point)[0])
    objective.defvjp(value_and_gradient, lambda gradient, cotangent: (cotangent * gradient,))
    optimiser = optax.lbfgs(memory_size=20)

    def step(search: Any) -> Any:
        point, value, gradient, state, n_iter = search
        move, state = optimiser.update(
            gradient, state, point, value=value, grad=gradient, value_fn=objective
        )
        value, gradient = (optax.tree.get(state, name) for name in ("value", "grad"))
        return point + move, value, gradient, state, n_iter + 1

    def unfinished(search: Any) -> Array:
        return (jnp.abs(search[2]).max() > tol) & (search[4] < max_iter)

    point = free * start * jnp.sqrt(1 + penalty.l2)
    search = point, *value_and_gradient(point), optimiser.init(point), jnp.array(0)
    point, value, gradient, _, n_iter = lax.while_loop(unfinished, step, search)
    separated = (alpha == 0) & (value < 1e-5) & (not isinstance(problem.family, Gaussian))
    return Solution(
        coefficients=cheapest_equivalent(stretch * point, penalty),
        estimable=units.usable,
        n_iter=n_iter,
        converged=(jnp.abs(gradient).max() <= tol) & ~separated,
        separated=separated,
    )
