"""The core's functions as compiled programs, each for one model or a batch that shares its rows.

A batch has a leading ``models`` axis on its weights and on all that follows from them.
"""

import functools
from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import jax

from jaxcart.core.linear import descent, design, inference, newton
from jaxcart.core.linear import problem as objective
from jaxcart.core.linear.descent import Solution, Trial
from jaxcart.core.linear.design import Design
from jaxcart.core.linear.families import Family
from jaxcart.core.linear.problem import Problem, Units
from jaxcart.runtime.runner import jit_for


def _program(function: Callable[..., Any], *static: str) -> Callable[..., Any]:
    """Compiled as suits the rows of its first argument, a design or a problem."""

    def run(first: Any, *others: Any, **named: Any) -> Any:
        target = getattr(first, "design", first).target
        return jit_for(function, static, target)(first, *others, **named)

    return run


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

    return _program(run, *static)


@_program
def part_means(rows: Design, weight: jax.Array) -> jax.Array:
    means = functools.partial(design.part_means, rows)
    return means(weight) if weight.ndim == 1 else jax.vmap(means)(weight)


def _measure(
    rows: Design, y: jax.Array, weight: jax.Array, included: Any, *, family: Family, **options: Any
) -> Units:
    def one(rows: Design, weight: jax.Array, included: jax.Array) -> Units:
        return objective.measure(rows, y, weight, family, included=included, **options)

    if weight.ndim == 1:
        return one(rows, weight, included)
    row_axes, unit_axes = _axes(rows)
    return jax.vmap(one, in_axes=(row_axes, 0, 0), out_axes=unit_axes)(rows, weight, included)


measure = _program(_measure, "family")
start = _for_each_model(newton.start)
solve = _for_each_model(descent.solve, "method")
loss_and_gradient = _for_each_model(objective.loss_and_gradient)
assess = _for_each_model(inference.assess, "covariances")
first_pass = _for_each_model(inference.first_pass, "covariances")
typical_row = _program(design.typical_row)
moments_about = _program(objective.moments_about, "family")


# The steps of `solve`, for a loop on the host.
def _step(function: Callable[..., Any]) -> Callable[..., Any]:
    return _program(function, "method")


@_step
def begin(problem: Problem, start: Any, *, method: type, **options: Any) -> tuple[Any, Trial]:
    solver = method(problem, **options)
    return (search := solver.begin(start)), solver.trial(search)


@_step
def advance(
    problem: Problem, search: Any, found: Any, *, method: type, **options: Any
) -> tuple[Any, Trial]:
    """`found` is the loss and its gradient at the last trial's point."""
    solver = method(problem, **options)
    return (search := solver.advance(search, lambda _: found)), solver.trial(search)


@_step
def end(problem: Problem, search: Any, *, method: type, **options: Any) -> tuple[Any, Solution]:
    return method(problem, **options).end(search)
