"""The loop that drives every solver.

A method is a machine that asks for the loss at one point after another, so that its loop can run on
the device or on the host: ``begin`` makes a search from a warm start, ``trial`` says what it needs,
``advance`` takes the answer, and ``end`` gives the next warm start and the `Solution`.
"""

from typing import Any

from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.linear.problem import Coefficients, Problem, loss_and_gradient

Evaluation = tuple[Array, Array]  # The loss and its gradient.


@pytree
class Solution:
    """Where a solver ended, in the problem's units."""

    coefficients: Float[AnyArray, "outputs terms"]
    estimable: Bool[AnyArray, " terms"]  # False if constant or, without a penalty, aliased.
    n_iter: Int[AnyArray, ""]
    converged: Bool[AnyArray, ""]
    separated: Bool[AnyArray, ""]  # In some direction the likelihood rises for ever.


@pytree
class Trial:
    """Where a search needs the loss and its gradient next, if it goes on."""

    point: Coefficients
    goes_on: Bool[Array, ""]
    is_new: Bool[Array, ""]  # If not, the next step does without them.


def solve(problem: Problem, start: Any, *, method: type, **options: Any) -> tuple[Any, Solution]:
    """Minimise the objective by `Newton` or `Lbfgs`, whose options these are."""
    solver = method(problem, **options)

    def evaluate(search: Any) -> Evaluation:
        return loss_and_gradient(problem, solver.trial(search).point, options.get("stride", 1))

    search = lax.while_loop(
        lambda search: solver.trial(search).goes_on,
        lambda search: solver.advance(search, evaluate),
        solver.begin(start),
    )
    return solver.end(search)
