"""`cross_validate`: the scores, and the held-out predictions, of one estimator."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from jaxcart.core.folds import Folds
from jaxcart.display.tables import Block, Report, Title
from jaxcart.progress import progress_bar
from jaxcart.runtime.modes import downloading
from jaxcart.selection.grid import Grid, RunOptions
from jaxcart.selection.leaks import target_columns
from jaxcart.selection.sample import formulas_of, loss_matrix_of, read_sample
from jaxcart.selection.scores import Scores, summarize
from jaxcart.selection.targets import SharedRows


class CrossValidation(Report, dict):
    """What `cross_validate` returns: scikit-learn's dict of arrays by fold, and tables.

    The keys are ``fit_time``, ``score_time``, and ``test_score`` or one ``test_<metric>`` for each
    of several metrics; likewise ``train_``, and ``predictions``, if they were asked for.

    Attributes
    ----------
    scores : DataFrame
        The held-out scores, by fold and metric.
    folds : Folds
        The folds, which can be passed as another ``cv``.
    """

    scores: pd.DataFrame
    folds: Folds

    @property
    def summary(self) -> pd.DataFrame:
        """By metric: ``mean``, ``std_error``, and the number ``n`` of folds where it is defined."""
        return pd.DataFrame(summarize(self.scores.to_numpy().T), self.scores.columns)

    @property
    def predictions(self) -> pd.DataFrame:
        """One line for each time a row was held out, in the order of the rows.

        The columns are ``row``, ``fold``, ``truth``, ``prediction`` and ``proba_<class>``.
        """
        if "predictions" not in self:
            raise AttributeError("Predictions are kept only with return_predictions=True.")
        return self["predictions"]

    def _blocks(self) -> Iterator[Block]:
        yield Title(f"Cross-validation of {self.folds.n_rows:,} rows in {len(self.folds):,} folds")
        yield self.summary.rename_axis("metric")


@downloading()
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    cv: Any = 10,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: Any = 0,
    return_predictions: bool = False,
    return_train_score: bool = False,
    n_jobs: int | None = None,
    progress: bool = True,
) -> CrossValidation:
    """Score one estimator on held-out rows, with all folds in one batch where it can.

    Parameters
    ----------
    estimator : estimator
    X : table or array of shape (n_rows, n_features)
    y : array-like of shape (n_rows,), optional
        Read from ``X`` if the estimator has a formula. A column of ``X`` that holds it is no
        feature.
    cv, scoring, groups, sample_weight, random_state, return_train_score, n_jobs, progress
        As in `GridSearchCV`.
    return_predictions : bool, default=False
        Keep what each fold's model predicts for the rows that it did not see. Rows of weight 0
        are absent, and get none.

    Returns
    -------
    CrossValidation
    """
    formulas = formulas_of(estimator)
    sample = read_sample(X, y, sample_weight, groups, formulas=formulas)
    sample = SharedRows(sample, target_columns(X, y, formulas)).for_model(estimator)
    settings = RunOptions(return_train_score, held_out=return_predictions, n_jobs=n_jobs)
    grid = Grid(
        estimator, [{}], sample, cv, scoring, random_state, settings, loss_matrix_of(estimator)
    )
    if return_predictions and grid.task is None:
        raise ValueError("return_predictions needs a classifier or a regressor of one target.")
    with progress_bar(len(grid.folds), "Cross-validating", enabled=progress) as advance:
        scores = grid.run(advance)

    result = CrossValidation(fit_time=scores.fit_seconds[0], score_time=scores.score_seconds[0])
    for side, tables in ("test", scores.test), ("train", scores.train):
        result.update({f"{side}_{key}": table[0] for key, table in tables.items()})
    if return_predictions:
        result["predictions"] = _held_out_table(grid, scores)
    columns = {grid.scoring.label(key): table[0] for key, table in scores.test.items()}
    result.scores, result.folds = pd.DataFrame(columns).rename_axis("fold"), grid.folds
    return result


def _held_out_table(grid: Grid, scores: Scores) -> pd.DataFrame:
    parts = []
    for fold, predictions in sorted(scores.held_out.items()):
        rows = grid.folds.test(fold)
        part = {"truth": predictions.truth, "prediction": predictions.prediction}
        if predictions.proba is not None:
            part |= {f"proba_{c}": predictions.proba[..., k] for k, c in enumerate(grid.classes)}
        # Drops the axis of the only candidate, and any padding.
        part = {name: values.ravel()[: len(rows)] for name, values in part.items()}
        parts.append({"row": rows, "fold": np.full(len(rows), fold), **part})
    table = pd.DataFrame({name: np.concatenate([p[name] for p in parts]) for name in parts[0]})
    if grid.sample.weight is not None:
        table = table[grid.sample.weight[table["row"]] > 0]
    table = table.sort_values("row", kind="stable", ignore_index=True)
    for name in ("truth", "prediction") if grid.classes else ():
        table[name] = pd.Index(grid.labels).infer_objects().take(table[name], allow_fill=False)
    return table
