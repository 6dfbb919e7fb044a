"""One model's passes over a large table, a piece of the rows on each of a CPU's cores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import bucket
from jaxcart.core.linear.descent import Solution
from jaxcart.core.linear.design import Design
from jaxcart.core.linear.inference import FirstPass
from jaxcart.core.linear.problem import Problem
from jaxcart.runtime.threads import in_parallel
from jaxcart.training.linear import programs
from jaxcart.training.linear.staging import Staged

_PIECE_CELLS = 2**22
_LEAST_PIECES = 4
_ALIGNED_ROWS = 64  # A view that starts at a multiple of this needs no copy.
_TILE_CELLS = 2**14  # XLA would spread the operations on a larger tile over threads of its own.
_LEAST_GRAM_ROWS = 256  # In a tile; with fewer, adding up the matrices would dominate.


@dataclass(frozen=True)
class Pieces:
    """Views of the staged rows: each one's design, target and weights.

    Past its design's `n_rows`, a view overlaps the next.
    """

    parts: list[tuple[Design, np.ndarray, np.ndarray]]
    shares: np.ndarray  # Of the weight.
    heaviest: float

    def mean(self, of_piece: Callable[..., Any]) -> Any:
        """Combine weighted means over the rows. An overflow shows in the result."""
        means = in_parallel(lambda part: jax.device_get(of_piece(*part)), self.parts)
        with np.errstate(invalid="ignore", over="ignore"):
            return jax.tree.map(lambda *own: np.einsum("p,p...->...", self.shares, own), *means)

    def solve(self, problem: Problem, start: Any, **options: Any) -> tuple[Any, Solution]:
        """`descent.solve`, with its loop on the host."""
        search, trial = programs.begin(problem, start, **options)
        found = np.zeros(()), np.zeros(trial.point.shape)
        while trial.goes_on:
            if trial.is_new:
                found = self._loss_and_gradient(problem, trial.point, options.get("stride", 1))
            search, trial = programs.advance(problem, search, found, **options)
        return programs.end(problem, search, **options)

    def _loss_and_gradient(self, problem: Problem, point: Any, stride: int) -> Any:
        if stride > 1:
            return jax.device_get(programs.loss_and_gradient(problem, point, stride=stride))
        return self.mean(lambda *part: programs.loss_and_gradient(_on(problem, part), point))

    def first_pass(self, problem: Problem, solution: Solution, covariances: str) -> FirstPass:
        def of_piece(part: tuple[Any, ...]) -> FirstPass:
            design, y, weight = part
            if covariances != "none":
                design = replace(design, tile=max(design.tile, _LEAST_GRAM_ROWS))
            own = _on(problem, (design, y, weight)), solution, self.heaviest
            found = programs.first_pass(*own, covariances=covariances)
            sums, residuals, influence = jax.device_get(found)
            return sums, residuals[: int(design.n_rows)], influence

        sums, residuals, influences = zip(*in_parallel(of_piece, self.parts), strict=True)
        total = jax.tree.map(lambda *own: np.sum(own, 0), *sums)
        padding = np.full(len(problem.y) - sum(map(len, residuals)), np.nan)
        return total, np.concatenate([*residuals, padding]), np.max(influences)


def cut_into_pieces(staged: Staged, design: Design, y: Any, weight: Any) -> Pieces | None:
    """None unless that pays."""
    n_rows, width = staged.data.n_rows, bucket(staged.n_columns, 1)
    size = max(_PIECE_CELLS // width, 2**12)
    if not staged.run.backend.is_host or staged.shards or n_rows < _LEAST_PIECES * size:
        return None
    X, y, weight = map(np.asarray, (design.X, y, weight))
    design, parts = replace(design, tile=max(_TILE_CELLS // width, 4)), []
    # An even number of equal parts, so that threads end together. Each view has the same shape.
    n_parts = 2 * math.ceil(n_rows / size / 2)
    step = _ALIGNED_ROWS * math.ceil(n_rows / n_parts / _ALIGNED_ROWS)
    for start in range(0, n_rows, step):
        rows = slice(start, start + size)
        own = jax.device_put((X[rows], np.int64(min(step, n_rows - start))), staged.run.device)
        parts.append((replace(design, X=own[0], n_rows=own[1]), y[rows], weight[rows]))
    totals = np.array([own[: int(part.n_rows)].sum(dtype=float) for part, _, own in parts])
    return Pieces(parts, totals / totals.sum(), float(weight.max()))


def _on(problem: Problem, part: tuple[Any, ...]) -> Problem:
    return Problem(part[0], part[1], part[2], problem.units, problem.family)
