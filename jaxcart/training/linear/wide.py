"""Paths for designs too wide for a Hessian of all their columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.core.linear.descent import Solution
from jaxcart.core.linear.design import NUMERIC, Coding
from jaxcart.core.linear.newton import Newton
from jaxcart.core.linear.problem import Problem, Units
from jaxcart.training.linear import programs

MAX_WORKING_SET = 4096  # Coefficients.


class Stopping(NamedTuple):
    """When a solver stops."""

    tol: float
    max_iter: int


def follow_working_set(
    problem: Problem, units: Units, alphas: list[float], l1_ratio: float, limits: Stopping
) -> Iterator[Solution]:
    """Solve on the promising columns by Newton's method, until no other column would enter."""
    coefficients = np.array(units.null)
    terms = np.zeros(0, int)  # The intercept and the working set.
    pulls = pull(problem, coefficients)
    for alpha in alphas:
        threshold = alpha * l1_ratio * units.penalty_scale / units.y_scale
        options = {"alpha": alpha, "l1_ratio": l1_ratio, "stride": 1, **limits._asdict()}
        n_iter, solution = 0, None
        while solution is None or (solution.converged and n_iter < limits.max_iter):
            excess = np.where(units.usable, pulls - threshold, -np.inf)
            if (wanting := np.delete(excess, terms) > limits.tol / 10).any() or not len(terms):
                terms = _choose(coefficients, excess, alpha)
                narrow = _restrict(problem, units, terms)
                state = programs.start(narrow, penalised=True)
                first = jax.device_put(coefficients[:, terms], state.coefficients.sharding)
                state = replace(state, coefficients=first)
            elif solution is not None:
                break
            state, solution = programs.solve(narrow, state, method=Newton, **options)
            coefficients = np.zeros_like(coefficients)
            coefficients[:, terms] = solution.coefficients
            pulls = pull(problem, coefficients)
            n_iter += int(solution.n_iter)
        converged = np.array(bool(solution.converged) and not wanting.any())
        yield Solution(coefficients, units.usable, np.array(n_iter), converged, np.array(False))


def pull(problem: Problem, coefficients: AnyArray) -> np.ndarray:
    """How hard the loss pulls on each term: one at 0 stays there unless this beats its penalty."""
    return np.abs(np.asarray(programs.loss_and_gradient(problem, coefficients)[1])).max(axis=0)


def _choose(coefficients: np.ndarray, excess: np.ndarray, alpha: float) -> np.ndarray:
    """The terms in use, and at least half as many again of those closest to entering."""
    n_outputs, n_columns = len(coefficients), len(excess) - 1
    used = coefficients[:, 1:].any(axis=0)
    room = min(MAX_WORKING_SET // n_outputs, n_columns)
    if used.sum() >= room:
        raise ValueError(
            f"With alpha={alpha:g} the model needs more than {room:,} of the {n_columns:,} "
            "columns, which is the most that the lasso and the elastic net can keep. Raise alpha "
            "or l1_ratio, or use the ridge penalty (l1_ratio=0), which has no such limit."
        )
    size = min(bucket(int(1.5 * used.sum()) + 1, 64), room)
    ranked = np.argsort(-np.where(used, np.inf, excess[1:]), kind="stable")
    return np.append(0, 1 + np.sort(ranked[:size]))


def _restrict(problem: Problem, units: Units, terms: np.ndarray) -> Problem:
    """The same problem on some of its terms. Only the recipe changes; no row is copied."""
    design, columns = problem.design, terms[1:] - 1
    coding, fill = jax.device_get((design.coding, design.fill))
    if coding is None:
        coding = Coding(np.arange(len(units.shift)), np.full(len(units.shift), NUMERIC))
    if coding.products is None:
        coding = Coding(coding.feature[columns], coding.level[columns])
        fill = None if fill is None else fill[columns]
    else:
        coding = replace(coding, products=coding.products[:, columns])
    narrow = replace(
        units,
        shift=units.shift[columns],
        scale=units.scale[terms],
        off_centre=units.off_centre[terms],
        usable=units.usable[terms],
        penalty_scale=units.penalty_scale[terms],
        null=units.null[:, terms],
    )
    return replace(problem, design=replace(design, coding=coding, fill=fill), units=narrow)
