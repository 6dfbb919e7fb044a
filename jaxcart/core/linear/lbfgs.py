"""L-BFGS, for smooth objectives with too many coefficients for a Hessian."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.linear.descent import Evaluation, Solution, Trial
from jaxcart.core.linear.families import Gaussian
from jaxcart.core.linear.newton import cheapest_equivalent
from jaxcart.core.linear.problem import (
    Coefficients,
    Penalty,
    Problem,
    Scalar,
    elastic_net,
    free_parameters,
)

_MEMORY = 20  # Steps.
_LEAST_VARIANCE = 1e-8  # Of a column, as a share of its mean square.


@dataclass(frozen=True)
class Frame:
    """Coordinates in which uncorrelated columns have an even curvature.

    Otherwise it would differ with their penalties, and be steep along the means of uncentred ones.
    """

    free: Array
    spread: Array
    steep: Array

    def point(self, coefficients: Array) -> Array:
        flat, steep = self.free * self.spread * coefficients, self.steep
        return flat + (flat * steep).sum(1, keepdims=True) * steep / (1 + self._steepness)

    def coefficients(self, point: Array) -> Array:
        return self.free / self.spread * self._flatten(point)

    def gradient(self, of_coefficients: Array) -> Array:
        return self._flatten(self.free / self.spread * of_coefficients)

    def _flatten(self, vector: Array) -> Array:
        along = (vector * self.steep).sum(1, keepdims=True) * self.steep
        return vector - along / (self._steepness * (1 + self._steepness))

    @property
    def _steepness(self) -> Array:
        return jnp.sqrt(1 + (self.steep**2).sum())


@pytree
class LbfgsState:
    """In the coordinates of a `Frame`."""

    point: Array
    value: Array  # Infinite until the point has been evaluated.
    gradient: Array
    step: Array  # To the point that is tried next.
    memory: Any
    n_iter: Array


@dataclass(frozen=True)
class Lbfgs:
    """A method for `descent.solve` with a ridge penalty. It ends when no slope is above ``tol``.

    Without a Hessian, aliased terms share their effect and only complete separation is found.
    """

    problem: Problem
    alpha: Scalar
    tol: Scalar = 1e-8
    max_iter: AnyArray | int = 1000

    def begin(self, start: Coefficients) -> LbfgsState:
        point = self._frame.point(start)
        unknown, no_step = jnp.full_like(point, jnp.inf), jnp.zeros_like(point)
        value, n_iter = jnp.array(jnp.inf, jnp.float64), jnp.array(-1, int)
        return LbfgsState(point, value, unknown, no_step, _directions().init(point), n_iter)

    def trial(self, descent: LbfgsState) -> Trial:
        goes_on = (jnp.abs(descent.gradient).max() > self.tol) & (descent.n_iter < self.max_iter)
        point = self._frame.coefficients(descent.point + descent.step)
        return Trial(point, goes_on, is_new=jnp.array(True))

    def advance(self, descent: LbfgsState, evaluate: Callable[..., Evaluation]) -> LbfgsState:
        """Move to the trial's point if that is lower, else try a shorter step."""
        point, coefficients = descent.point + descent.step, self.trial(descent).point
        loss, loss_gradient = evaluate(descent)
        value = loss + self._penalty(coefficients)
        gradient = self._frame.gradient(loss_gradient + self._penalty.l2 * coefficients)
        direction, memory = _directions().update(gradient, descent.memory, point)
        moved = LbfgsState(point, value, gradient, -direction, memory, descent.n_iter + 1)

        before, after = ((slope * descent.step).sum() for slope in (descent.gradient, gradient))
        # Near the optimum rounding hides the fall in value, which the slopes still show.
        is_level = value <= descent.value * (1 + 1e-12)
        falls = (value < descent.value + 1e-4 * before) | (is_level & (after <= -0.8 * before))
        # To the lowest point of a parabola, which settles a steep direction in one step.
        curvature = jnp.where(is_level, after - before, 2 * (value - descent.value - before))
        share = jnp.clip(jnp.nan_to_num(-before / curvature), 1e-6, 0.6)
        is_lost = ~(jnp.isfinite(before) & (before < 0))  # Counted, so that the search must end.
        stayed = replace(descent, step=share * descent.step, n_iter=descent.n_iter + is_lost)
        accept = falls | (descent.n_iter < 0)
        return jax.tree.map(lambda new, old: jnp.where(accept, new, old), moved, stayed)

    def end(self, descent: LbfgsState) -> tuple[Coefficients, Solution]:
        is_exact = (self.alpha == 0) & (descent.value < 1e-5)
        separated = is_exact & (not isinstance(self.problem.family, Gaussian))
        point = cheapest_equivalent(self._frame.coefficients(descent.point), self._penalty)
        return point, Solution(
            coefficients=point,
            estimable=self.problem.units.usable,
            n_iter=descent.n_iter,
            converged=(jnp.abs(descent.gradient).max() <= self.tol) & ~separated,
            separated=separated,
        )

    @property
    def _penalty(self) -> Penalty:
        return elastic_net(self.problem.units, self.alpha, 0.0)

    @property
    def _frame(self) -> Frame:
        units, n_outputs = self.problem.units, self.problem.family.n_outputs
        free = free_parameters(units.usable, n_outputs, self.alpha > 0)
        spread = jnp.sqrt(jnp.maximum(1 - units.off_centre**2, _LEAST_VARIANCE) + self._penalty.l2)
        return Frame(free, spread, units.off_centre / spread)


def _directions() -> Any:
    import optax

    return optax.scale_by_lbfgs(_MEMORY)
