"""Set up models on staged rows, and take them along a sequence of penalties."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, namespace
from jaxcart.core.linear.descent import Solution
from jaxcart.core.linear.lbfgs import Lbfgs
from jaxcart.core.linear.newton import PARAMETERS_PER_PASS, Newton, sample_stride
from jaxcart.core.linear.problem import Problem, Units, original_scale
from jaxcart.runtime.processes import of_each_share
from jaxcart.training.linear import programs
from jaxcart.training.linear.diagnostics import refuse_unusable_values
from jaxcart.training.linear.pieces import Pieces, cut_into_pieces
from jaxcart.training.linear.response import Response, recode
from jaxcart.training.linear.staging import Staged
from jaxcart.training.linear.wide import Stopping, follow_working_set, pull

MAX_HESSIAN = 2048  # Coefficients. Above this, a smooth objective goes to L-BFGS.
WORKING_SET_FROM = 256  # Columns. Above this, the lasso works on the promising ones.
_RENEW_EVERY = 5  # Penalties.

Setting = tuple[float, float]  # alpha and l1_ratio.


@dataclass(frozen=True)
class SolverOptions:
    """The options that all models of a batch share."""

    target: Response
    fit_intercept: bool
    standardize: bool
    impute: bool
    limits: Stopping


@dataclass(frozen=True)
class Models:
    """One model, or several along a leading axis, ready to be solved."""

    staged: Staged
    options: SolverOptions
    problem: Problem
    units: Units  # The problem's, on the host.
    means: np.ndarray | None  # [*models, parts], if there are factors or values to impute.
    included: np.ndarray  # [*models, columns]
    present: np.ndarray  # [classes] Those that have rows.
    pieces: Pieces | None

    def solutions(self, settings: Sequence[Setting]) -> Iterator[tuple[Setting, Solution]]:
        """Solve each distinct setting, warm-started from the next larger ``alpha``."""
        ordered = sorted(set(settings), key=lambda setting: (_chain(setting), -setting[0]))
        for _, group in itertools.groupby(ordered, _chain):
            chain = list(group)
            alphas = [alpha for alpha, _ in chain]
            yield from zip(chain, self._follow(alphas, max(_chain(chain[0]), 0.0)), strict=True)

    def coefficients(self, solution: Solution, alpha: float) -> np.ndarray:
        """``[*models, outputs, 1 + columns]`` on the original scale, for all classes."""
        raw = np.asarray(original_scale(self.units, np.asarray(solution.coefficients)))
        raw = raw[..., : 1 + self.staged.layout.n_columns]
        return self.options.target.publish(raw, self.present, penalised=alpha > 0)

    def emptying_alpha(self) -> float:
        """The smallest lasso penalty that keeps every column of a single model out."""
        units = self.units
        penalised = np.asarray(units.penalty_scale > 0)
        ratios = pull(self.problem, units.null)[penalised] / units.penalty_scale[penalised]
        return float(ratios.max(initial=0) * units.y_scale)

    def _follow(self, alphas: list[float], l1_ratio: float) -> Iterator[Solution]:
        n_outputs, limits = self.problem.family.n_outputs, self.options.limits
        if l1_ratio > 0 and is_wide(self.staged.n_columns, n_outputs):
            return follow_working_set(self.problem, self.units, alphas, l1_ratio, limits)
        if not has_hessian(self.staged.n_columns, n_outputs):
            return self._follow_lbfgs(alphas, limits)
        if self.staged.n_columns > WORKING_SET_FROM and alphas[-1] > 0:
            return self._follow_quickest(alphas)
        return self._follow_newton(alphas, l1_ratio)

    def _follow_quickest(self, alphas: list[float]) -> Iterator[Solution]:
        """L-BFGS for as long as it ends in less time than one Hessian takes, then Newton."""
        tol, max_iter = self.options.limits
        trial = Stopping(tol, min(max_iter, self.units.null.size // PARAMETERS_PER_PASS))
        for done, solution in enumerate(self._follow_lbfgs(alphas, trial)):
            if not solution.converged:
                yield from self._follow_newton(alphas[done:], 0.0)
                return
            yield solution

    def _follow_lbfgs(self, alphas: list[float], limits: Stopping) -> Iterator[Solution]:
        start = self.problem.units.null
        for alpha in alphas:
            start, solution = self._solve(start, method=Lbfgs, alpha=alpha, **limits._asdict())
            yield jax.device_get(solution)

    def _follow_newton(self, alphas: list[float], l1_ratio: float) -> Iterator[Solution]:
        problem, staged = self.problem, self.staged
        n_parameters = problem.family.n_outputs * (1 + staged.n_columns)
        stride = sample_stride(replace(problem.design, n_rows=staged.data.n_rows), n_parameters)
        shared = {"method": Newton, "l1_ratio": l1_ratio, **self.options.limits._asdict()}
        state = programs.start(problem, penalised=alphas[0] > 0)
        if stride > 1:
            state, _ = self._solve(state, alpha=alphas[0], stride=stride, renew=False, **shared)
        for count, alpha in enumerate(alphas, 1):
            renew = count % _RENEW_EVERY == 0
            state, solution = self._solve(state, alpha=alpha, stride=1, renew=renew, **shared)
            yield jax.device_get(solution)

    def _solve(self, start: Any, **options: Any) -> tuple[Any, Solution]:
        solve = self.pieces.solve if self.pieces else programs.solve
        return solve(self.problem, start, **options)


def has_hessian(n_columns: int, n_outputs: int) -> bool:
    return n_outputs * (1 + n_columns) <= MAX_HESSIAN


def is_wide(n_columns: int, n_outputs: int) -> bool:
    """Wide models are solved one at a time."""
    return n_columns > WORKING_SET_FROM or not has_hessian(n_columns, n_outputs)


def set_up(
    staged: Staged, weight: np.ndarray | None, present: np.ndarray, options: SolverOptions
) -> Models:
    """Take all that a model knows of the table from its own rows: ``weight`` is [*models, rows]."""
    design, layout, X = staged.design, staged.layout, staged.data.X
    family = options.target.family_of(present)
    y = staged.per_row(recode(staged.data.y, present))
    placed_weight = staged.ones() if weight is None else staged.per_row(weight)
    batch = placed_weight.shape[:-1]
    means, included = None, np.ones((*batch, layout.n_columns), bool)
    if options.impute or layout.has_factors:
        fill = programs.part_means(design, placed_weight)
        means = np.asarray(fill)[..., : len(layout.level)]
        included = layout.included(means)
        if options.impute and any(of_each_share(_has_missing, X)):
            design = replace(design, fill=fill)

    padded = np.zeros((*batch, staged.n_columns), bool)
    padded[..., : layout.n_columns] = included
    moments, pieces = None, None
    if not batch and (pieces := cut_into_pieces(staged, design, y, placed_weight)):
        typical = programs.typical_row(design)
        moments = pieces.mean(lambda *part: programs.moments_about(*part, typical, family=family))
    scaling = {"fit_intercept": options.fit_intercept, "standardize": options.standardize}
    units = programs.measure(
        design, y, placed_weight, padded, family=family, moments=moments, **scaling
    )
    host_units = jax.device_get(units)
    if not (np.isfinite(host_units.scale).all() and np.isfinite(host_units.y_scale).all()):
        refuse_unusable_values(X, staged.data.schema, allow_missing=options.impute)
    problem = Problem(design, y, placed_weight, units, family)
    return Models(staged, options, problem, host_units, means, included, present, pieces)


def _has_missing(X: AnyArray) -> bool:
    return bool(namespace(X).isnan(X).any())


def _chain(setting: Setting) -> float:
    """Settings that warm-start each other share an ``l1_ratio``. No penalty is a case apart."""
    alpha, l1_ratio = setting
    return l1_ratio if alpha > 0 else -1.0
