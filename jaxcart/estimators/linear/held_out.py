"""What the models of a search predict for their folds' rows, or on an accelerator their scores."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket, namespace, pad_rows
from jaxcart.core.predictions import Predictions, as_margins
from jaxcart.data import Dataset
from jaxcart.estimators.linear.prediction import Recipe, links_on_device, predict_links
from jaxcart.training.linear.response import Response
from jaxcart.training.linear.solving import SolverOptions
from jaxcart.training.linear.staging import Staged
from jaxcart.training.request import FoldResult, Request

_REPORTED_CELLS = 2**23  # Predictions in one report.


@dataclass(frozen=True)
class FoldFit:
    fold: int
    recipe: Recipe
    coefficients: np.ndarray  # [candidates, outputs, 1 + columns]
    failures: np.ndarray


@dataclass(frozen=True)
class HeldOut:
    data: Dataset
    staged: Staged
    request: Request
    options: SolverOptions

    def results(self, fit: FoldFit) -> Iterator[FoldResult]:
        folds, n_candidates = self.request.folds, len(fit.coefficients)
        parts = [folds.test(fit.fold), *([folds.train(fit.fold)] * self.request.train_scores)]
        prepare = self._scorer if self._scores_on_device else self._predictor
        sides = [prepare(fit.recipe, rows) for rows in parts]
        cells = sum(map(len, parts)) * max(self.options.target.n_classes, 1)
        step = max(_REPORTED_CELLS // max(cells, 1), 1)
        for start in range(0, n_candidates, step):
            chosen = range(start, min(start + step, n_candidates))
            found = (side(fit.coefficients[start : start + step]) for side in sides)
            yield FoldResult(fit.fold, chosen, *found)

    @property
    def _scores_on_device(self) -> bool:
        """If an accelerator has the rows as they are numbered."""
        staged = self.staged
        has_rows = staged.data.n_rows == self.data.n_rows and not (staged.small or staged.shards)
        return has_rows and self.request.score is not None and not staged.run.backend.is_host

    def _predictor(self, recipe: Recipe, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        part, options = self.data.take(rows), self.options
        X, weight = part.X, np.ones(len(rows)) if part.weight is None else part.weight
        if part.weight is not None:
            X = namespace(X).where(weight[:, None] > 0, X, 0)

        def predict(coefficients: np.ndarray) -> Predictions:
            flat = coefficients.reshape(-1, coefficients.shape[-1])
            links, _ = predict_links(recipe, flat, X, part.schema, allow_missing=options.impute)
            truth = part.y if isinstance(links, jax.Array) else np.asarray(part.y)
            return _predictions(links, truth, weight, options.target, self.request.proba)

        return predict

    def _scorer(self, recipe: Recipe, rows: np.ndarray) -> Callable[[np.ndarray], Any]:
        data, staged, length = self.data, self.staged, bucket(len(rows), 2048)
        weight = np.ones(len(rows)) if data.weight is None else data.weight[rows]
        table = staged.design.X, self._y, pad_rows(rows, length, rows[0]), pad_rows(weight, length)
        how = {"target": self.options.target, "score": self.request.score}

        def score(coefficients: np.ndarray) -> Any:
            found = staged.run(_score, recipe, coefficients, *table, **how)
            scores, missing, finite = jax.device_get(found)
            if finite and (self.options.impute or not missing):
                return scores
            return self._predictor(recipe, rows)(coefficients)  # It names the cause.

        return score

    @cached_property
    def _y(self) -> jax.Array:
        return self.staged.per_row(self.data.y)


def _score(
    recipe: Recipe, coefficients: Any, X: Any, y: Any, rows: Any, weight: Any, **how: Any
) -> tuple[Any, ...]:
    flat = jnp.reshape(coefficients, (-1, coefficients.shape[-1]))
    links, _, missing, finite = links_on_device(recipe, flat, X[rows])
    return how["score"](_predictions(links, y[rows], weight, how["target"], True)), missing, finite


def _predictions(
    links: AnyArray, truth: AnyArray, weight: AnyArray, target: Response, proba: bool
) -> Predictions:
    """From [rows, candidates x outputs] links."""
    links = links.reshape(len(links), -1, target.family.n_outputs).transpose(1, 0, 2)
    if not (proba and target.n_classes):
        return Predictions(truth, weight[None], target.decide(links))
    shares, margin = target.family.probabilities(links), as_margins(links)
    return Predictions(truth, weight[None], target.decide(links), shares, margin=margin)
