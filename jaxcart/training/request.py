"""How a search asks an estimator to fit many settings on many folds at once.

Its ``_fit_batch(data, request, report)`` reports each fold and candidate once, from the calling
thread, with the result of a separate fit. It returns a function that gives a new estimator, fitted
to all rows with one candidate's options.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcart.core.folds import Folds
from jaxcart.core.predictions import Predictions

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """The fits that a search wants."""

    candidates: Sequence[Options]  # Each overrides some of the estimator's `_batch_options`.
    folds: Folds
    per_row: bool = False  # One entry for each row of the fold, in its order; else rows may pool.
    proba: bool = False
    train_scores: bool = False  # Also predict each fold's training rows.
    refit: bool = False  # A fit to all rows will follow, and may join the batch.
    # Gives [metrics, *models] under `jit`. An accelerator may report that instead of predictions.
    score: Callable[[Predictions], Any] | None = None


@dataclass(frozen=True)
class FoldResult:
    """[candidates, rows] predictions on one fold, or their [metrics, candidates] scores."""

    fold: int
    candidates: Sequence[int]
    test: Predictions | np.ndarray
    train: Predictions | np.ndarray | None = None
