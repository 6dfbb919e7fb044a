"""`compare`: several models on the same folds, beside the trivial baseline."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import clone

from jaxcart.core.folds import Folds
from jaxcart.data.identity import as_classes
from jaxcart.display.advice import ONE_CLASS_ADVICE
from jaxcart.display.tables import Block, Report, Title
from jaxcart.metrics.catalog import METRICS
from jaxcart.metrics.inputs import as_column
from jaxcart.progress import progress_bar
from jaxcart.runtime.modes import downloading
from jaxcart.selection.baseline import Mean, MostFrequentClass
from jaxcart.selection.choice import choose
from jaxcart.selection.grid import Grid, RunOptions
from jaxcart.selection.sample import Sample, Task, loss_matrix_of
from jaxcart.selection.scores import summarize
from jaxcart.selection.scoring import Scoring, positive_of, resolve_scoring
from jaxcart.selection.targets import share_rows, share_test_rows
from jaxcart.training.trees.settings import read_loss_matrix

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_DEFAULT_METRICS = {"classification": ["accuracy"], "regression": ["rmse", "r2"]}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Report):
    """What `compare` returns.

    Attributes
    ----------
    table : DataFrame
        By model, with the baseline last. For each metric ``train_<metric>``, ``cv_<metric>``,
        ``cv_<metric>_se`` and, with test rows, ``test_<metric>``; then ``fit_seconds``.
    models : dict
        The models that were passed, as new estimators fitted to all training rows.
    differences : DataFrame
        For each ``metric`` and pair of models, the mean over the folds of ``first`` minus
        ``second``: ``difference``, ``std_error``, the 95% interval ``ci_low`` to ``ci_high``, the t
        ``statistic`` and its two-sided ``p_value``, all corrected for overlapping training sets.
    fold_scores : dict of DataFrames
        For each metric, the held-out scores by model and fold.
    best : object
        The name of the row with the best cross-validated mean of the first metric.
    folds : Folds
    notes : list of str
        The remarks under the printed table.
    """

    table: pd.DataFrame
    models: dict[Any, Any]
    differences: pd.DataFrame
    fold_scores: dict[str, pd.DataFrame]
    best: Any
    folds: Folds
    notes: list[str]

    def plot(self, ax: "Axes | None" = None, *, metric: str | None = None) -> "Axes":
        """Draw each model's scores in one metric, by default the first, and return the axes."""
        from jaxcart.display import plots

        return plots.plot_comparison(self.table, self.fold_scores, metric, ax)

    def _blocks(self) -> Iterator[Block]:
        yield Title(f"Models on {self.folds.n_rows:,} rows, in the same {len(self.folds):,} folds")
        yield self.table
        yield "\n".join(self.notes)
        if self.best is not None:
            metric = next(iter(self.fold_scores))
            yield Title(f"Cross-validated {metric} minus that of {self.best} (corrected t-test)")
            scores = self.fold_scores[metric]
            others = scores.drop(index=[self.best])
            gaps = others.to_numpy() - scores.loc[[self.best]].to_numpy()
            tests = pd.DataFrame(paired_tests(gaps, self.folds), others.index)
            yield tests[["difference", "ci_low", "ci_high", "p_value"]]


@dataclass(frozen=True)
class _Entry:
    """One model's results."""

    model: Any
    fit_seconds: float
    train: dict[str, float]
    by_fold: dict[str, np.ndarray]
    test: dict[str, float]
    only_class: list[Any]  # Empty unless it predicts one class for all training rows.


@downloading()
def compare(
    models: Mapping[Any, Any],
    X: Any,
    y: Any = None,
    *,
    cv: Any = 10,
    test: Any = None,
    scoring: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: Any = 0,
    progress: bool = True,
) -> Comparison:
    """Cross-validate several models on the same folds, and fit each to all rows.

    Parameters
    ----------
    models : dict of estimators by name
        All classifiers or all regressors, of any library. A search is repeated inside each fold,
        so its score is not flattered by its own choice.
    X : table or array of shape (n_rows, n_features)
    y : array-like of shape (n_rows,) or str, optional
        The target, or the name of its column in ``X``; by default the response of the models'
        formulas. No model gets that column as a feature.
    test : (X, y) or table, optional
        Further rows on which to score the fitted models, unweighted. A table holds the target.
    scoring : str, list of str, callable or dict, optional
        By default accuracy, or RMSE and R². The models' ``loss_matrix`` puts ``"loss"`` first.
    cv, groups, sample_weight, random_state, progress
        As in `GridSearchCV`.

    Returns
    -------
    Comparison
    """
    _check_models(models)
    train = share_rows(models, X, y, sample_weight, groups)
    held_back = None if test is None else share_test_rows(models, test, y, train)
    task = _shared_task(models, train.sample)
    codes, labels = train.sample.code_classes() if task == "classification" else (None, np.empty(0))
    classes = as_classes(labels)
    folds = train.sample.folds(cv, codes, classes, random_state)
    loss_matrix = _shared_loss_matrix(models, classes)
    if scoring is None:
        scoring = ["loss"] * (loss_matrix is not None) + _DEFAULT_METRICS[task]
    scoring = [scoring] if isinstance(scoring, str) else scoring
    metrics = resolve_scoring(scoring, task, loss_matrix)

    baseline = "baseline"
    while baseline in models:
        baseline = f"trivial {baseline}"
    entrants = {**models, baseline: MostFrequentClass() if classes else Mean()}
    entries = {}
    with progress_bar(len(entrants) * (len(folds) + 1), "Comparing", enabled=progress) as advance:
        for name, model in entrants.items():
            rows = train.for_model(model), None if held_back is None else held_back.for_model(model)
            try:
                entries[name] = _assess(model, *rows, folds, scoring, loss_matrix, classes, advance)
            except Exception as error:
                if name != baseline or not _has_callables(scoring):
                    error.add_note(f"Raised by the model {name!r} of compare().")
                    raise
    return _assemble(entries, baseline, folds, metrics, classes)


def paired_tests(gaps: np.ndarray, folds: Folds) -> dict[str, np.ndarray]:
    """t-tests that the differences [pairs, folds] between two models' scores have mean 0.

    The folds share training rows, so the usual variance is too small. Nadeau and Bengio (2003),
    Machine Learning 52, 239-281, replace its factor 1/n by 1/n + held-out rows / training rows.
    """
    if folds.assignment is None:
        overlap = sum(len(test) for _, test in folds) / sum(len(train) for train, _ in folds)
    else:
        overlap = 1 / (len(folds) - 1)
    summary = summarize(gaps)
    mean, n = summary["mean"], summary["n"]
    std_error = summary["std_error"] * np.sqrt(1 + n * overlap)
    with np.errstate(invalid="ignore", divide="ignore"):
        statistic = np.where(mean == 0, 0, mean / std_error)
    margin = special.stdtrit(n - 1, 0.975) * std_error
    return {
        "difference": mean,
        "std_error": std_error,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "statistic": statistic,
        "p_value": 2 * special.stdtr(n - 1, -abs(statistic)),
    }


def _check_models(models: Any) -> None:
    if not (isinstance(models, Mapping) and models):
        raise ValueError("models must be a dict by name, such as {'CART': CARTClassifier()}.")
    for name, model in models.items():
        if isinstance(model, type) or not hasattr(model, "fit"):
            raise TypeError(f"models[{name!r}] must be an estimator instance, not {model!r}.")


def _shared_task(models: Mapping[Any, Any], sample: Sample) -> Any:
    tasks: dict[Any, Task] = {name: sample.task(model) for name, model in models.items()}
    if len(set(tasks.values())) > 1 or None in tasks.values():
        raise ValueError(
            f"The models must be all classifiers or all regressors of one target, but are {tasks}."
        )
    return next(iter(tasks.values()))


def _shared_loss_matrix(models: Mapping[Any, Any], classes: list[Any]) -> np.ndarray | None:
    """That of the models which have one, if they agree."""
    given = (read_loss_matrix(loss_matrix_of(model), classes) for model in models.values())
    matrices = {matrix.tobytes(): matrix for matrix in given if matrix is not None}
    return matrices.popitem()[1] if len(matrices) == 1 else None


def _has_callables(scoring: Any) -> bool:
    """A custom scorer may ask a model for things that the baseline lacks; it is then left out."""
    return any(map(callable, scoring.values() if isinstance(scoring, Mapping) else [scoring]))


def _assess(
    model: Any,
    train: Sample,
    test: Sample | None,
    folds: Folds,
    scoring: Any,
    loss_matrix: Any,
    classes: list[Any],
    advance: Callable[[int], object],
) -> _Entry:
    grid = Grid(model, [{}], train, folds, scoring, 0, RunOptions(), loss_matrix)
    by_fold = {key: table[0] for key, table in grid.run(advance).test.items()}
    start = time.perf_counter()  # After the folds, which have done most of the compiling.
    fitted = train.fit(clone(model))
    seconds = time.perf_counter() - start
    advance(1)
    on_train = grid.scoring.of_model(fitted, train, classes)
    on_test = {} if test is None else grid.scoring.of_model(fitted, test, classes)
    predicted = as_column(fitted.predict(train.present().X), "y").unique() if classes else []
    only_class = list(predicted) if len(predicted) == 1 < len(classes) else []
    return _Entry(fitted, seconds, on_train, by_fold, on_test, only_class)


def _assemble(
    entries: dict[Any, _Entry], baseline: str, folds: Folds, scoring: Scoring, classes: list[Any]
) -> Comparison:
    names = pd.Index(list(entries), name="model", tupleize_cols=False)
    first = next(iter(entries.values()))
    columns: dict[str, Any] = {}
    fold_scores = {}
    for key in first.by_fold:
        scores = np.array([entry.by_fold[key] for entry in entries.values()])
        fold_scores[key] = pd.DataFrame(scores, names).rename_axis(columns="fold")
        summary = summarize(scores)
        columns[f"train_{key}"] = [entry.train[key] for entry in entries.values()]
        columns[f"cv_{key}"], columns[f"cv_{key}_se"] = summary["mean"], summary["std_error"]
        if first.test:
            columns[f"test_{key}"] = [entry.test[key] for entry in entries.values()]
    columns["fit_seconds"] = [entry.fit_seconds for entry in entries.values()]

    key, leading = next(iter(fold_scores.items()))
    goodness = functools.partial(scoring.goodness, key)
    best = choose(leading.to_numpy(), goodness, None, [{}] * len(names), one_se=False)
    return Comparison(
        table=pd.DataFrame(columns, names),
        models={name: entry.model for name, entry in entries.items() if name != baseline},
        differences=_differences(fold_scores, folds),
        fold_scores=fold_scores,
        best=None if best is None else names[best],
        folds=folds,
        notes=list(_notes(entries, baseline, scoring, classes)),
    )


def _differences(fold_scores: dict[str, pd.DataFrame], folds: Folds) -> pd.DataFrame:
    parts = []
    for metric, table in fold_scores.items():
        first, second = np.triu_indices(len(table), 1)
        pairs = {"metric": metric, "first": table.index[first], "second": table.index[second]}
        scores = table.to_numpy()
        parts.append(pd.DataFrame(pairs | paired_tests(scores[first] - scores[second], folds)))
    return pd.concat(parts, ignore_index=True)


def _notes(
    entries: dict[Any, _Entry], baseline: str, scoring: Scoring, classes: list[Any]
) -> Iterator[str]:
    if baseline in entries:
        yield f"The {baseline} always predicts the {'most frequent class' if classes else 'mean'}."
    for key, metric in scoring.names.items():
        if METRICS[metric].has_positive and (code := positive_of(metric, classes)) is not None:
            yield f"Positive class for {key}: {classes[code]}."
    models = {name: entry for name, entry in entries.items() if name != baseline}
    for name, entry in models.items():
        for key, scores in entry.by_fold.items():
            if n_undefined := np.isnan(scores).sum():
                yield f"{name}: {key} is undefined in {n_undefined} folds, which are left out."
        if entry.only_class:
            yield f"{name} predicts one class, {entry.only_class[0]}, for every row."
    if any(entry.only_class for entry in models.values()):
        yield ONE_CLASS_ADVICE
