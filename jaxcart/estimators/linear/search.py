"""All folds and penalties of a search, in groups that share one copy of the rows."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import jax
import joblib
import numpy as np

from jaxcart.core.backend import Backend
from jaxcart.data import Dataset
from jaxcart.estimators.linear.held_out import FoldFit, HeldOut
from jaxcart.estimators.linear.prediction import recipe_for
from jaxcart.runtime.devices import backend_for, resolve_device
from jaxcart.runtime.modes import own_modes
from jaxcart.training.linear.diagnostics import count_failures, warn_of_failures
from jaxcart.training.linear.response import classes_present
from jaxcart.training.linear.solving import Setting, SolverOptions, is_wide, set_up
from jaxcart.training.linear.staging import Staged, stage
from jaxcart.training.linear.terms import lay_out
from jaxcart.training.linear.weighting import Balance, without_absent_rows
from jaxcart.training.request import FoldResult, Request

CPU_GROUP_BYTES = 2**27  # For each thread.
ACCELERATOR_GROUP_BYTES = 2**31
_FEW_FITS = 32  # On a small table, so few take less time than compiling a program for a batch.


@dataclass(frozen=True)
class PenaltySearch:
    """Each fold gets what a separate fit to its training rows would give."""

    data: Dataset
    request: Request
    settings: Sequence[Setting]  # One for each candidate.
    options: SolverOptions
    balance: Balance
    _stop: threading.Event = field(default_factory=threading.Event)

    def run(self, device: Any, report: Callable[[FoldResult], None]) -> None:
        layout = lay_out(self.data.schema, self.options.fit_intercept)
        n_folds, n_outputs = len(self.request.folds), self.options.target.family.n_outputs
        first, on_mesh = resolve_device(device, self.data.X), isinstance(device, jax.sharding.Mesh)
        backend = backend_for(first)
        has_threads = backend.is_host and not on_mesh
        n_threads = joblib.cpu_count() if has_threads else 1  # Collectives need one order.
        size = self._group_size(layout.n_columns, backend, n_threads)
        live = without_absent_rows(self.data, self.data.weight)
        staged = stage(live, layout, device if on_mesh else first, n_models=size * n_outputs)
        if staged.small and n_folds * len(self.settings) <= _FEW_FITS:
            size, n_threads = 1, 1

        held_out, failures = (
            HeldOut(self.data, staged, self.request, self.options),
            np.zeros(2, int),
        )
        groups = [range(start, min(start + size, n_folds)) for start in range(0, n_folds, size)]
        pool = ThreadPoolExecutor(n_threads)
        try:
            for fits in pool.map(lambda group: self._fit_group(staged, group, size), groups):
                for fit in fits:
                    failures += fit.failures
                    for result in held_out.results(fit):
                        report(result)
        finally:
            self._stop.set()
            pool.shutdown(cancel_futures=True)
        n_fits = n_folds * len(set(self.settings))
        warn_of_failures(failures, self.options.limits.max_iter, n_fits=n_fits)

    def _group_size(self, n_columns: int, backend: Backend, n_threads: int) -> int:
        """Folds at a time: each needs its weights, some Hessians and a weighted tile."""
        n_folds, n_outputs = len(self.request.folds), self.options.target.family.n_outputs
        if is_wide(n_columns, n_outputs):
            return 1
        n_parameters = n_outputs * (1 + max(n_columns, 8))
        per_fold = 8 * (4 * self.data.n_rows + n_parameters * (16 * n_parameters + 4096))
        budget = CPU_GROUP_BYTES if backend.is_host else ACCELERATOR_GROUP_BYTES
        most = 2 ** max(int(math.log2(budget / per_fold)), 0)
        return min(most, math.ceil(n_folds / n_threads))

    def _fit_group(self, staged: Staged, folds: range, size: int) -> list[FoldFit]:
        """Folds that lack the same classes are solved together."""
        groups: dict[bytes, dict[int, np.ndarray]] = {}
        fits = []
        with own_modes():
            for fold in folds:
                weight = self.balance.weights(self.data, self.request.folds.train(fold))
                present = classes_present(self.data, weight, f"The training part of fold {fold}")
                if staged.data.n_rows < len(weight):
                    weight = weight[np.asarray(self.data.weight) > 0]
                groups.setdefault(present.tobytes(), {})[fold] = weight
            for key, weights in groups.items():
                fits += self._fit_folds(staged, np.frombuffer(key, bool), weights, size)
        return fits

    def _fit_folds(
        self, staged: Staged, present: np.ndarray, weights: dict[int, np.ndarray], size: int
    ) -> list[FoldFit]:
        rows = list(weights.values())
        weight = np.stack(rows + rows[-1:] * (size - len(rows))) if size > 1 else rows[0]
        models = set_up(staged, weight, present, self.options)
        solutions, published = [], {}
        for setting, solution in models.solutions(self.settings):
            if self._stop.is_set():
                return []
            solutions.append(solution)
            published[setting] = models.coefficients(solution, setting[0])

        coefficients = np.stack([published[setting] for setting in self.settings], axis=-3)
        failures = count_failures(solutions)
        fits = []
        for index, fold in enumerate(weights):
            own = index if size > 1 else ...
            means = None if models.means is None else models.means[own]
            recipe = recipe_for(staged.layout, means, slice(None))
            fits.append(FoldFit(fold, recipe, coefficients[own], failures[own]))
        return fits
