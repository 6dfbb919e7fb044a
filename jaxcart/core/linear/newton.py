"""Proximal Newton's method, for every family and penalty.

A gradient takes one cheap pass over the rows, and a Hessian costs as much as many of those. So on
large tables the Hessian starts from a sample, follows the steps by BFGS updates, carries over to
the next penalty, and is computed anew only when slow steps have cost as much. That changes the
route, never the end: the gradient is always exact.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.linear.descent import Evaluation, Solution, Trial
from jaxcart.core.linear.design import Design, matmul
from jaxcart.core.linear.families import Gaussian
from jaxcart.core.linear.problem import (
    Coefficients,
    Flag,
    Matrix,
    Penalty,
    Problem,
    Scalar,
    elastic_net,
    free_parameters,
    gram,
    hessian,
)
from jaxcart.core.linear.quadratic import (
    clearly_independent,
    independent_terms,
    minimise_quadratic,
)

_CHEAP_HESSIAN = 2**25  # Rows times parameters²: below this, every step gets its own.
_SLOW = 0.25  # A step more than this times the one before uses up patience.
# A Hessian costs one gradient pass for so many parameters; more where passes must code factors.
PARAMETERS_PER_PASS, _CODED_PARAMETERS_PER_PASS = 16, 64
_DAMPING = 1e-13  # Makes a singular Hessian solvable; it does not move the optimum.
_FLAT = 1e-11  # Rows with less curvature than this have probabilities of 0 or 1.
_SAMPLE_TOL = 1e-2  # A sample's optimum is further than this from that of all rows.
_SAMPLE_STEPS = 8
_SAMPLE_ROWS = 2**16


@pytree
class WarmStart:
    """What is known about the loss, whatever the penalty: the warm start for the next one."""

    coefficients: Coefficients
    loss: Float[Array, ""]  # Infinite until it and the gradient have been evaluated.
    gradient: Coefficients
    hessian: Matrix
    gram: Float[Array, "terms terms"]  # Measures a step by how far it moves the predictions.
    independent: Bool[Array, " terms"]
    worn: Bool[Array, ""]  # The last penalty took so many steps that a new Hessian would pay.


@pytree
class NewtonState:
    state: WarmStart
    target: Coefficients  # The optimum of the quadratic model around the state.
    length: Array  # The share of the way to the target that is tried next.
    size: Array  # Of the step to the target: the root mean square change of the linear predictor.
    decrement: Array  # The same step's square under the Hessian.
    fresh: Array  # The Hessian was computed at the state.
    slow: Array
    patience: Array  # Slow steps that may still be taken before a new Hessian is worth its cost.
    damping: Array
    n_iter: Array
    converged: Array
    separated: Array


def sample_stride(design: Design, n_parameters: int) -> Any:
    """Every so many tiles make a sample whose Hessian is within a few percent; 1 if none does."""
    stride = design.n_rows // max(_SAMPLE_ROWS, 1000 * n_parameters, 8 * design.tile)
    return (stride >= 4) * (stride - 1) + 1


def start(problem: Problem, *, penalised: Flag = False) -> WarmStart:
    """Begin at the null model, and find the aliased terms unless all fits will be penalised."""
    units, family = problem.units, problem.family
    stride = sample_stride(problem.design, units.null.size)
    products = gram(problem, stride)
    clear = clearly_independent(products, units.usable)
    if len(problem.design.X) >= 4 * _SAMPLE_ROWS:  # Else there was no sample to doubt.
        products = _when(~clear & (stride > 1), lambda _: gram(problem), products)

    link = units.null[:, :1]
    curvature = family.expected_curvature(link, family.loss(link, jnp.zeros(1)))
    by_output = family.hessian(jnp.ones((1, 1)), curvature, jnp.ones(1))
    return WarmStart(
        coefficients=units.null,
        loss=jnp.array(jnp.inf, jnp.float64),
        gradient=jnp.zeros_like(units.null),
        hessian=jnp.kron(by_output, products),
        gram=products,
        independent=independent_terms(products, units.usable, skip=clear | penalised),
        worn=jnp.array(False),
    )


@dataclass(frozen=True)
class Newton:
    """A method for `descent.solve`. With ``alpha=0`` it must not start from a penalised fit.

    With a ``stride`` above 1, it only warms the state up, roughly and on a sample of the tiles.
    ``renew`` replaces a worn Hessian first. Ask for it every few penalties of a path: models in a
    batch then pay for that pass together, and none depends on another's data.
    """

    problem: Problem
    alpha: Scalar
    l1_ratio: Scalar
    tol: Scalar = 1e-8
    max_iter: AnyArray | int = 1000
    stride: AnyArray | int = 1
    renew: Flag = False

    def begin(self, state: WarmStart) -> NewtonState:
        no, unknown = jnp.array(False), jnp.array(jnp.nan, jnp.float64)
        return NewtonState(
            state=state,
            target=state.coefficients,
            length=jnp.isinf(state.loss).astype(float),  # A step of no size evaluates the state.
            size=unknown,
            decrement=unknown,
            fresh=no,
            slow=state.worn & self.renew,
            patience=self._patience,
            damping=jnp.array(_DAMPING, jnp.float64),
            n_iter=jnp.zeros((), int),
            converged=no,
            separated=no,
        )

    def trial(self, search: NewtonState) -> Trial:
        goes_on = ~search.converged & ~search.separated & (search.n_iter <= self._limit)
        return Trial(search.state.coefficients + _step(search), goes_on, search.length > 0)

    def advance(
        self, search: NewtonState, evaluate: Callable[[NewtonState], Evaluation]
    ) -> NewtonState:
        problem, sampling, penalised = self.problem, self.stride > 1, jnp.asarray(self.alpha > 0)
        free = free_parameters(self._estimable(search), problem.family.n_outputs, penalised)
        penalty = elastic_net(problem.units, self.alpha, self.l1_ratio)
        # A sample may be separated or singular where the table is not; one row's ridge helps.
        penalty = Penalty(penalty.l1, penalty.l2 + sampling * self.stride / problem.design.n_rows)
        tol = jnp.where(sampling, _SAMPLE_TOL, self.tol)
        eager = sampling | (problem.design.n_rows < _CHEAP_HESSIAN / free.size**2)

        def refresh(search: NewtonState) -> NewtonState:
            exact = hessian(problem, search.state.coefficients, self.stride)
            state = replace(search.state, hessian=exact)
            return replace(search, state=state, fresh=jnp.array(True), patience=self._patience)

        search = _when(search.length > 0, lambda s: _try_step(penalty, s, *evaluate(s)), search)
        search = _when(~search.fresh & (eager | search.slow), refresh, search)
        return _when(search.length == 0, lambda s: _aim(problem, penalty, free, s, tol), search)

    def end(self, search: NewtonState) -> tuple[WarmStart, Solution]:
        state, sampling = search.state, self.stride > 1
        coefficients = jnp.where(search.converged, search.target, state.coefficients)
        solution = Solution(
            coefficients=coefficients,
            estimable=self._estimable(search),
            n_iter=jnp.minimum(search.n_iter, self._limit),
            converged=search.converged,
            separated=search.separated,
        )
        warmed = jnp.where(sampling, coefficients, state.coefficients)
        loss = jnp.where(sampling, jnp.inf, state.loss)
        return replace(state, coefficients=warmed, loss=loss, worn=search.n_iter > 3), solution

    def _estimable(self, search: NewtonState) -> Array:
        return jnp.where(self.alpha > 0, self.problem.units.usable, search.state.independent)

    @property
    def _limit(self) -> Array:
        return jnp.where(self.stride > 1, _SAMPLE_STEPS, self.max_iter)

    @property
    def _patience(self) -> Array:
        per_pass = _CODED_PARAMETERS_PER_PASS if self.problem.design.coding else PARAMETERS_PER_PASS
        return jnp.array(self.problem.units.null.size // per_pass, int)


def _step(search: NewtonState) -> Array:
    return search.length * (search.target - search.state.coefficients)


def _try_step(penalty: Penalty, search: NewtonState, loss: Array, gradient: Array) -> NewtonState:
    """Move if that lowers the objective. If not, blame an old Hessian first, then the length."""
    state, step = search.state, _step(search)
    trial = state.coefficients + step
    before = state.loss + penalty(state.coefficients)
    promised = search.length * jnp.nan_to_num(search.decrement)
    accept = loss + penalty(trial) <= before * (1 + 1e-10) + 1e-20 - 1e-4 * promised

    updated = _bfgs(state.hessian, step.ravel(), (gradient - state.gradient).ravel())
    moved = replace(state, coefficients=trial, loss=loss, gradient=gradient, hessian=updated)
    shorter = jnp.minimum(search.length / 2, _reach(state) / search.size)
    return replace(
        search,
        state=jax.tree.map(lambda new, old: jnp.where(accept, new, old), moved, state),
        length=jnp.where(accept | ~search.fresh, 0, shorter),
        fresh=search.fresh & ~accept,
        slow=search.slow | ~accept,
        # A step that was cut short or not taken says nothing about the rate of convergence.
        size=jnp.where(jnp.where(accept, search.length == 1, search.fresh), search.size, jnp.nan),
        n_iter=search.n_iter + (~accept & search.fresh),
    )


def _aim(
    problem: Problem, penalty: Penalty, free: Array, search: NewtonState, tol: Array
) -> NewtonState:
    """Find the next target, and decide from the step to it whether to stop."""
    state, shape = search.state, free.shape
    l1, l2 = (jnp.broadcast_to(part, shape).ravel() for part in (penalty.l1, penalty.l2))
    ridge = l2 + search.damping * jnp.diag(state.hessian) + 1e-25
    point = state.coefficients.ravel()
    target, solved = minimise_quadratic(
        state.hessian + jnp.diag(ridge),
        state.gradient.ravel() + l2 * point,
        point,
        l1,
        free.ravel(),
    )
    failed = ~jnp.isfinite(target).all()
    target = jnp.where(failed, point, target).reshape(shape)
    unpenalised = ~(l1 + l2).any()
    target = jnp.where(unpenalised, target, cheapest_equivalent(target, penalty))

    step = target - state.coefficients
    size = jnp.where(failed, jnp.nan, _size(state, step))
    decrement = jnp.abs(matmul(step.ravel(), matmul(state.hessian, step.ravel())))
    rate = size / search.size
    remaining = size * jnp.clip(jnp.nan_to_num(rate, nan=1), 0.01, 1)
    # Under separation the steps keep their size, while the rows they move have nothing to lose.
    flat = (size > 1e-5) & (decrement < _FLAT * jnp.minimum(size, 1) ** 2)
    separated = unpenalised & search.fresh & flat & (decrement > 0.1 * search.decrement)
    at_rounding = search.fresh & (decrement < 1e-24)
    return replace(
        search,
        target=target,
        length=(~failed).astype(float),
        size=size,
        decrement=decrement,
        slow=failed | ((rate > _SLOW) & (search.patience <= 0)),
        patience=search.patience - (rate > _SLOW),
        damping=search.damping * jnp.where(failed & search.fresh, 100, 1),
        n_iter=search.n_iter + 1,
        converged=solved & ~failed & ((remaining < tol * _reach(state)) | at_rounding),
        separated=separated & (not isinstance(problem.family, Gaussian)),
    )


def cheapest_equivalent(coefficients: Coefficients, penalty: Penalty) -> Coefficients:
    """Subtract from each term's classes the number that minimises the penalty; it is a median.

    The loss is flat that way, so a slight penalty would leave it to rounding. The formula is from
    Li and Osher (2009), "A new median formula with applications to PDE based denoising".
    """
    n_outputs = len(coefficients)
    if n_outputs == 1:
        return coefficients
    balance = (1 - 2 * jnp.arange(n_outputs + 1) / n_outputs)[:, None]
    ratio = jnp.where(penalty.l1 > 0, jnp.minimum(penalty.l1 / penalty.l2, 1e30), 0)
    candidates = jnp.concatenate([coefficients, coefficients.mean(axis=0) + ratio * balance])
    centre = jnp.sort(candidates, axis=0)[n_outputs]
    return coefficients - centre.at[0].set(0)


def _bfgs(hessian: Matrix, step: Array, change: Array) -> Matrix:
    """The nearest Hessian that explains how the gradient changed over a step."""
    predicted = matmul(hessian, step)
    seen, expected = matmul(step, change), matmul(step, predicted)
    gained, lost = jnp.outer(change, change) / seen, jnp.outer(predicted, predicted) / expected
    return jnp.where((seen > 1e-20) & (expected > 1e-20), hessian + gained - lost, hessian)


def _size(state: WarmStart, coefficients: Array) -> Array:
    """The root mean square of the linear predictor that these coefficients give."""
    if len(coefficients) > 1:
        coefficients -= coefficients.mean(axis=0)
    return jnp.sqrt(jnp.abs((matmul(coefficients, state.gram) * coefficients).sum()))


def _reach(state: WarmStart) -> Array:
    return jnp.maximum(1, _size(state, state.coefficients))


def _when(condition: Array, update: Callable[[Any], Any], value: Any) -> Any:
    """Like ``lax.cond``, but under ``vmap`` it is still skipped if no model needs it."""

    def once(state: tuple[Array, Any]) -> tuple[Array, Any]:
        # Without the barrier, XLA moves what the update only reads out of the loop: it always runs.
        return jnp.array(False), update(lax.optimization_barrier(state)[1])

    return lax.while_loop(lambda state: state[0], once, (condition, value))[1]
