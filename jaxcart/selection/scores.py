"""The scores of every candidate on every fold, and their summaries."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from jaxcart.core.predictions import Predictions
from jaxcart.data.messages import warn


@dataclass(frozen=True)
class Fits:
    """What one fold gave for some candidates. Scores are numbers, or arrays along `candidates`."""

    fold: int
    candidates: Sequence[int]
    test: Mapping[str, Any] = field(default_factory=dict)
    train: Mapping[str, Any] = field(default_factory=dict)
    fit_seconds: float = 0.0  # For each candidate.
    score_seconds: float = 0.0
    held_out: Predictions | None = None
    error: Exception | None = None


class Scores:
    """Arrays [candidates, folds], filled as the fits come in. NaN is undefined."""

    def __init__(self, n_candidates: int, n_folds: int, advance: Callable[[int], object]) -> None:
        self.shape = n_candidates, n_folds
        self.test: dict[str, np.ndarray] = {}
        self.train: dict[str, np.ndarray] = {}
        self.fit_seconds, self.score_seconds = np.zeros(self.shape), np.zeros(self.shape)
        self.done, self.failed = np.zeros(self.shape, bool), np.zeros(self.shape, bool)
        self.held_out: dict[int, Predictions] = {}
        self._errors: Counter[str] = Counter()
        self._first_error: Exception | None = None
        self._advance = advance

    def add(self, fits: Fits) -> None:
        cells = np.asarray(fits.candidates), fits.fold
        for tables, scores in (self.test, fits.test), (self.train, fits.train):
            for key, values in scores.items():
                if key not in tables:
                    tables[key] = np.full(self.shape, np.nan)
                tables[key][cells] = values
        self.fit_seconds[cells], self.score_seconds[cells] = fits.fit_seconds, fits.score_seconds
        self.done[cells], self.failed[cells] = True, fits.error is not None
        if fits.held_out is not None:
            self.held_out[fits.fold] = fits.held_out
        if fits.error is not None:
            self._first_error = self._first_error or fits.error
            self._errors[f"{type(fits.error).__name__}: {fits.error}"] += len(fits.candidates)
        self._advance(len(fits.candidates))

    def settle_failures(self, error_score: Any) -> None:
        """Give failed fits ``error_score`` and warn; if every fit failed, raise the first error."""
        if self._first_error is None:
            return
        if self.failed.all():
            raise self._first_error
        for table in *self.test.values(), *self.train.values():
            table[self.failed] = error_score
        causes = "".join(f"\n{count} with {cause}" for cause, count in self._errors.most_common(5))
        warn(
            f"{self.failed.sum()} of {self.failed.size} fits failed and were scored {error_score}; "
            f"error_score='raise' stops at the first.{causes}",
            FitFailedWarning,
        )


def summarize(scores: np.ndarray) -> dict[str, np.ndarray]:
    """The mean over the last axis, its standard error and the number of scores, skipping NaN."""
    defined = ~np.isnan(scores)
    n = defined.sum(-1)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.where(defined, scores, 0).sum(-1) / n
        squares = np.where(defined, (scores - mean[..., None]) ** 2, 0).sum(-1)
        return {"mean": mean, "std_error": np.sqrt(squares / (n * (n - 1))), "n": n}
