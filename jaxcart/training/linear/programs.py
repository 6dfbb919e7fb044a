"""The core's functions as compiled programs, each for one model or a batch that shares its rows.

A batch has a leading ``models`` axis on its weights and on all that follows from them.
"""

import functools
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax

from jaxcart.core.linear import design, inference, lbfgs, newton
from jaxcart.core.linear import problem as objective
from jaxcart.core.linear.design import Design
from jaxcart.core.linear.families import Family
from jaxcart.core.linear.lbfgs import Lbfgs, LbfgsState
from jaxcart.core.linear.newton import NewtonState, Solver, Trial
from jaxcart.core.linear.problem import Problem, Units
from jaxcart.runtime.compiling import bounded_jit


def _axes(rows: Design) -> tuple[Design, Units]:
    """Unless each model fills in missing values its own way, all see the very same tiles."""
    axes: dict[str, Any] = {field.name: 0 for field in fields(Units)}
    axes["shift"] = None if rows.fill is None else 0
    shared: dict[str, Any] = dict.fromkeys(["X", "n_rows", "coding", "shard_rows"]) | {"fill": 0}
    return replace(rows, **shared), Units(**axes)


def _for_each_model(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """Positional arguments are each model's own; keyword arguments are shared."""

    @functools.wraps(function)
    def run(problem: Problem, *own: Any, **shared: Any) -> Any:
        call = functools.partial(function, **shared)
        if problem.weight.ndim > 1:
            rows, units = _axes(problem.design)
            axes: dict[str, Any] = {"design": rows, "y": None, "weight": 0, "units": units}
            call = jax.vmap(call, in_axes=(replace(problem, **axes), *[0] * len(own)))
        return call(problem, *own)

    return bounded_jit(run, static_argnames=static)


@bounded_jit
def part_means(rows: Design, weight: jax.Array) -> jax.Array:
    means = functools.partial(design.part_means, rows)
    return means(weight) if weight.ndim == 1 else jax.vmap(means)(weight)


@functools.partial(bounded_jit, static_argnames=("family",))
def measure(
    rows: Design, y: jax.Array, weight: jax.Array, included: Any, *, family: Family, **options: Any
) -> Units:
    def one(rows: Design, weight: jax.Array, included: jax.Array) -> Units:
        return objective.measure(rows, y, weight, family, included=included, **options)

    if weight.ndim == 1:
        return one(rows, weight, included)
    row_axes, unit_axes = _axes(rows)
    return jax.vmap(one, in_axes=(row_axes, 0, 0), out_axes=unit_axes)(rows, weight, included)


start = _for_each_model(newton.start)
solve = _for_each_model(newton.solve)
solve_lbfgs = _for_each_model(lbfgs.solve_lbfgs)
loss_and_gradient = _for_each_model(objective.loss_and_gradient)
assess = _for_each_model(inference.assess, "covariances")
first_pass = _for_each_model(inference.first_pass, "covariances")
typical_row = bounded_jit(design.typical_row)
moments_about = bounded_jit(objective.moments_about, static_argnames=("family",))


@bounded_jit
def begin(problem: Problem, state: newton.WarmStart, **options: Any) -> tuple[NewtonState, Trial]:
    solver = Solver(problem, **options)
    return (search := solver.begin(state)), solver.trial(search)


@bounded_jit
def advance(
    problem: Problem, search: NewtonState, found: Any, **options: Any
) -> tuple[NewtonState, Trial]:
    """`found` is the loss and its gradient at the last trial's point."""
    solver = Solver(problem, **options)
    return (search := solver.advance(search, lambda _: found)), solver.trial(search)


@bounded_jit
def end(
    problem: Problem, search: NewtonState, **options: Any
) -> tuple[newton.WarmStart, newton.Solution]:
    return Solver(problem, **options).end(search)


@bounded_jit
def begin_lbfgs(problem: Problem, start: jax.Array, **options: Any) -> tuple[LbfgsState, Trial]:
    solver = Lbfgs(problem, **options)
    return (descent := solver.begin(start)), solver.trial(descent)


@bounded_jit
def advance_lbfgs(
    problem: Problem, descent: LbfgsState, found: Any, **options: Any
) -> tuple[LbfgsState, Trial]:
    solver = Lbfgs(problem, **options)
    return (descent := solver.advance(descent, found)), solver.trial(descent)


@bounded_jit
def end_lbfgs(problem: Problem, descent: LbfgsState, **options: Any) -> newton.Solution:
    return Lbfgs(problem, **options).end(descent)
