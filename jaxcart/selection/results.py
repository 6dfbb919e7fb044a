"""scikit-learn's table of a search's results."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxcart.selection.grid import Grid
from jaxcart.selection.scores import Scores
from jaxcart.training.request import Options


def cv_results(grid: Grid, scores: Scores) -> dict[str, Any]:
    results: dict[str, Any] = {}

    def store(name: str, table: np.ndarray, *, by_fold: bool) -> None:
        if by_fold:
            results.update((f"split{fold}_{name}", column) for fold, column in enumerate(table.T))
        with np.errstate(invalid="ignore"):
            results[f"mean_{name}"], results[f"std_{name}"] = table.mean(1), table.std(1)

    store("fit_time", scores.fit_seconds, by_fold=False)
    store("score_time", scores.score_seconds, by_fold=False)
    results.update(_option_columns(grid.candidates), params=grid.candidates)
    for key, table in scores.test.items():
        store(f"test_{key}", table, by_fold=True)
        badness = -grid.scoring.goodness(key, results[f"mean_test_{key}"])  # NaN sorts last.
        results[f"rank_test_{key}"] = np.sort(badness).searchsorted(badness).astype(np.int32) + 1
        if key in scores.train:
            store(f"train_{key}", scores.train[key], by_fold=True)
    return results


def _option_columns(candidates: Sequence[Options]) -> Iterator[tuple[str, np.ndarray]]:
    """Each option's values, masked for the candidates that do not set it."""
    for name in dict.fromkeys(name for options in candidates for name in options):
        is_set = np.array([name in options for options in candidates])
        values = [options[name] for options in candidates if name in options]
        numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in values)
        given = np.array(values) if numeric else np.fromiter(values, object, len(values))
        column = np.zeros(len(candidates), given.dtype)
        column[is_set] = given
        yield f"param_{name}", np.ma.MaskedArray(column, ~is_set)
