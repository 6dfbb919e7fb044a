"""`evaluate`: the confusion matrix and the metrics of one set of predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from jaxcart.core import metrics as core
from jaxcart.core.predictions import Predictions
from jaxcart.data import read_weights
from jaxcart.data.identity import Level, LevelIndex, as_level
from jaxcart.data.labels import join_classes
from jaxcart.data.targets import find_classes
from jaxcart.display.tables import Block, Report, Title, format_numbers
from jaxcart.metrics import inputs
from jaxcart.metrics.catalog import NamedScores
from jaxcart.runtime.modes import downloading

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RATES = "sensitivity", "specificity", "ppv", "npv", "false_positive_rate", "f1"
_LABEL_METRICS = "accuracy", "balanced_accuracy", "kappa", "mcc", *_RATES
_PROBA_METRICS = "auc", "average_precision", "log_loss", "brier"
_NUMBER_METRICS = "rmse", "mae", "bias", "r2"
_ALIASES = {
    "precision": "ppv",
    "recall": "sensitivity",
    "fpr": "false_positive_rate",
    "roc_auc": "auc",
}
_FEW_VALUES = 20  # So few whole numbers are taken for classes.
_PRINTED_CLASSES = 30


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Report):
    """What `evaluate` returns. A metric is ``report.kappa`` or ``report["kappa"]``.

    Attributes
    ----------
    metrics : Series
        Every metric by name; NaN where it is undefined.
    classes : list or None
        None for a numeric target.
    pos_label : object
        The positive class. None where rates are averaged over many classes.
    threshold : float or None
        The probability from which the positive class was predicted.
    groups : dict
        With ``by``, the report of each subgroup.
    predictions : Predictions
        The rows that were scored, with classes as positions in ``classes``.
    """

    metrics: pd.Series
    predictions: Predictions
    classes: list[Any] | None = None
    pos_label: Any = None
    threshold: float | None = None
    groups: dict[Any, "Evaluation"] = field(default_factory=dict)
    group_names: tuple[Any, ...] = ()

    def __getitem__(self, metric: str) -> float:
        return float(self.metrics[_ALIASES.get(metric, metric)])

    def __getattr__(self, metric: str) -> float:
        if _ALIASES.get(metric, metric) not in vars(self).get("metrics", ()):
            raise AttributeError(f"This evaluation has no {metric!r}.")
        return self[metric]

    @property
    def n(self) -> int:
        """The number of rows, not counting those of weight 0."""
        return len(self.predictions.truth)

    @property
    def confusion(self) -> pd.DataFrame | None:
        """Counts (or total weights), with the truth in rows. None for a numeric target."""
        if self.classes is None:
            return None
        totals = core.confusion_matrix(self.predictions, len(self.classes))
        return pd.DataFrame(
            totals.astype(int) if (self.predictions.weight == 1).all() else totals,
            pd.Index(self.classes, name="truth"),
            pd.Index(self.classes, name="predicted"),
        )

    @property
    def per_class(self) -> pd.DataFrame | None:
        """The rates of each class against the rest. None for a numeric target."""
        if self.classes is None:
            return None
        counts = core.class_counts(self.predictions, len(self.classes))
        rates = {name: getattr(core, name)(counts) for name in _RATES}
        n_rows = np.bincount(self.predictions.truth, minlength=len(self.classes))
        return pd.DataFrame({"n": n_rows, **rates}, pd.Index(self.classes, name="class"))

    @property
    def by_group(self) -> pd.DataFrame | None:
        """The number of rows and the metrics of each subgroup. None without ``by``."""
        if not self.groups:
            return None
        rows = [{"n": group.n, **group.metrics} for group in self.groups.values()]
        return pd.DataFrame(rows, pd.Index(list(self.groups)).set_names(list(self.group_names)))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the confusion matrix, or numbers against their predictions, and return the axes."""
        from jaxcart.display import plots

        if self.classes is None:
            return plots.plot_predicted(self.predictions.truth, self.predictions.prediction, ax)
        return plots.plot_confusion(self.confusion, ax)

    def _blocks(self) -> Iterator[Block]:
        task = "Regression" if self.classes is None else "Classification"
        yield Title(f"{task} of {self.n:,} rows")
        if self.pos_label is not None:
            rule = f", predicted at probability {self.threshold} or above"
            yield f"Positive class: {self.pos_label}{'' if self.threshold is None else rule}"
        elif self.classes is not None:
            yield f"No positive class: rates are means over the {len(self.classes)} classes."
        if self.classes is not None and len(self.classes) <= _PRINTED_CLASSES:
            yield self.confusion
        values = {name: format_numbers([value])[0] for name, value in self.metrics.items()}
        yield pd.Series(values).rename_axis("metric").to_frame("value")
        if self.classes is not None and self.pos_label is None:
            yield Title("Each class against the rest")
            yield self.per_class
        if self.groups:
            yield Title("By group")
            yield self.by_group


@downloading()
def evaluate(
    y: Any,
    prediction: Any = None,
    *,
    proba: Any = None,
    pos_label: Any = None,
    threshold: float = 0.5,
    by: Any = None,
    sample_weight: Any = None,
    task: str | None = None,
) -> Evaluation:
    """Compare predictions with the truth.

    Parameters
    ----------
    y : array-like of shape (n_rows,)
        The true classes or numbers.
    prediction : array-like of shape (n_rows,), optional
        Predicted classes or numbers. Give this or ``proba``.
    proba : array-like of shape (n_rows,) or (n_rows, n_classes), optional
        The probability of the positive class, or one column for each sorted class. The columns
        of a table are matched to the classes by name, unless they have only default numbers.
    pos_label : optional
        The positive class: of two, by default the last sorted one. Of many, it is set against all
        the rest; without it, rates are averaged over the classes.
    threshold : float
        The positive class is predicted at this probability or above.
    by : array-like of shape (n_rows,) or DataFrame, optional
        Subgroups to report on as well.
    sample_weight : array-like of shape (n_rows,), optional
    task : {"classification", "regression"}, optional
        Needed only for whole numbers, which are taken for classes if there are at most 20
        distinct ones, or if all are integers and every predicted one occurs in ``y``.

    Returns
    -------
    Evaluation
    """
    _check_arguments(prediction, proba, threshold, task)
    truth = inputs.as_column(y, "y")
    n_rows = len(truth)
    weight = read_weights(sample_weight, n_rows)
    weight = np.ones(n_rows) if weight is None else weight
    kept = slice(None) if weight.all() else weight > 0
    truth, weight = truth.iloc[kept], weight[kept]

    if proba is not None:
        columns = [column.iloc[kept] for column in inputs.as_columns(proba, "proba", n_rows)]
        report = _from_proba(truth, proba, columns, weight, pos_label, threshold)
    else:
        predicted = inputs.as_column(prediction, "prediction", n_rows).iloc[kept]
        if task == "regression" or (task is pos_label is None and _are_numbers(truth, predicted)):
            numbers = inputs.read_scores(truth, "y"), inputs.read_scores(predicted, "prediction")
            report = _scored(Predictions(numbers[0], weight, numbers[1]))
        else:
            report = _from_labels(truth, predicted, weight, pos_label)
    return report if by is None else _with_groups(report, _group_table(by, n_rows).iloc[kept])


def _check_arguments(prediction: Any, proba: Any, threshold: Any, task: Any) -> None:
    if (prediction is None) == (proba is None):
        raise ValueError("Give exactly one of prediction (classes or numbers) and proba.")
    if not isinstance(threshold, Real) or np.isnan(float(threshold)):
        raise ValueError(f"threshold must be a probability, not {threshold!r}.")
    if np.isfinite(float(threshold)) and not 0 <= float(threshold) <= 1:  # A curve ends at ±inf.
        raise ValueError(f"threshold must be between 0 and 1, not {threshold}.")
    if proba is None and threshold != 0.5:
        raise ValueError("threshold applies to probabilities: give proba instead of prediction.")
    if task not in (None, "classification", "regression"):
        raise ValueError(f'task must be "classification" or "regression", not {task!r}.')
    if task == "regression" and proba is not None:
        raise ValueError("A numeric target has no probabilities: give prediction instead of proba.")


def _scored(
    predictions: Predictions,
    classes: list[Any] | None = None,
    pos_label: Any = None,
    threshold: float | None = None,
) -> Evaluation:
    names: tuple[str, ...] = _NUMBER_METRICS
    if classes is not None:
        names = _LABEL_METRICS + (() if predictions.proba is None else _PROBA_METRICS)
    positive = None if classes is None or pos_label is None else classes.index(pos_label)
    values = NamedScores(names, len(classes or ()), (positive,) * len(names)).to_host(predictions)
    return Evaluation(pd.Series(values, names), predictions, classes, pos_label, threshold)


def _are_numbers(truth: pd.Series, predicted: pd.Series) -> bool:
    kinds = truth.dtype.kind + predicted.dtype.kind
    if kinds[0] not in "biuf" or kinds[1] not in "iuf":
        return False
    actual, guessed = inputs.read_scores(truth, "y"), inputs.read_scores(predicted, "prediction")
    if (actual != actual.round()).any():
        return True
    if (guessed != guessed.round()).any():
        if np.isin(actual, (0, 1)).all() and 0 <= guessed.min() <= guessed.max() <= 1:
            raise ValueError(
                "y has two classes and prediction looks like probabilities: pass them as proba, "
                'or set task="regression".'
            )
        return True
    n_actual, n_all = len(pd.unique(actual)), len(pd.unique(np.r_[actual, guessed]))
    return n_all > _FEW_VALUES and ("f" in kinds or n_all > n_actual)


def _find_classes(truth: pd.Series, *seen: Sequence[Level]) -> list[Any]:
    """The classes that were seen; a lone one is joined by its evident opposite."""
    classes = join_classes(*seen)
    if len(classes) > 1:
        return classes
    if declared := inputs.declared_classes(truth):
        return join_classes(declared, classes)
    if classes[0] in (0, 1):
        return [type(classes[0])(value) for value in (0, 1)]
    return classes


def _two_classes(classes: list[Any], pos_label: Any) -> tuple[list[Any], Any]:
    """The two sides of a report, and the positive one."""
    if (
        len(classes) == 1
        and pos_label is not None
        and find_classes([pos_label], classes, "pos_label") == [-1]
    ):
        classes = join_classes(classes, [as_level(pos_label)])
    positive = classes[inputs.positive_code(classes, pos_label)]
    return (classes if len(classes) == 2 else [f"not {positive}", positive]), positive


def _from_labels(
    truth: pd.Series, predicted: pd.Series, weight: np.ndarray, pos_label: Any
) -> Evaluation:
    actual, guessed = inputs.code_labels(truth, "y"), inputs.code_labels(predicted, "prediction")
    guessed = guessed.spelt_as(actual.values, "prediction", keep_apart=True)
    classes = _find_classes(truth, actual.values, guessed.values)
    if len(classes) == 2 or pos_label is not None:
        classes, pos_label = _two_classes(classes, pos_label)
    # Only "all the rest" is not among the classes, and it comes first.
    codes = [labels.among(classes).clip(0) for labels in (actual, guessed)]
    return _scored(Predictions(codes[0], weight, codes[1]), classes, pos_label)


def _read_proba(columns: list[pd.Series]) -> np.ndarray:
    proba = np.column_stack([inputs.read_scores(column, "proba") for column in columns])
    is_bad = ((proba < 0) | (proba > 1 + 1e-6)).any(1)
    if proba.shape[1] > 1:
        is_bad |= abs(proba.sum(1) - 1) > 0.02  # Leaves room for rounded probabilities.
    if is_bad.any():
        raise ValueError(
            f"proba is {proba[is_bad][0]} at row {columns[0].index[np.argmax(is_bad)]}, but must "
            "be between 0 and 1, and sum to 1 over the classes. roc() takes scores of any scale."
        )
    return proba


def _from_proba(
    truth: pd.Series,
    given: Any,
    columns: list[pd.Series],
    weight: np.ndarray,
    pos_label: Any,
    threshold: float,
) -> Evaluation:
    actual, n_columns = inputs.code_labels(truth, "y"), len(columns)
    classes = _find_classes(truth, actual.values)
    if named := inputs.name_columns(given, actual, "proba"):
        actual, names = named
        classes = join_classes(list(dict.fromkeys(actual.values)), names)
        places = LevelIndex(names).exact
        columns = [columns[places[label]] for label in classes]
    elif n_columns > len(classes):
        classes = join_classes(inputs.declared_classes(truth), classes)
    proba = _read_proba(columns)
    if n_columns > 1 and n_columns != len(classes):
        raise ValueError(
            f"proba has {n_columns} columns, but y has the classes {classes[:20]}. Name the "
            "columns: pd.DataFrame(proba, columns=model.classes_)."
        )
    if len(classes) != 2 and pos_label is None:
        if n_columns == 1 or threshold != 0.5:
            raise ValueError(
                f"y has {len(classes)} classes, so pos_label must say which one the "
                f"{'probabilities belong' if n_columns == 1 else 'threshold applies'} to."
            )
        return _scored(Predictions(actual.among(classes), weight, proba.argmax(1), proba), classes)

    sides, pos_label = _two_classes(classes, pos_label)
    inputs.check_lone_column(given, classes, pos_label, "proba")
    chance = proba[:, 0 if n_columns == 1 else classes.index(pos_label)]
    positive = sides.index(pos_label)
    predicted = np.where(chance >= threshold, positive, 1 - positive)
    both = np.c_[1 - chance, chance] if positive else np.c_[chance, 1 - chance]
    predictions = Predictions(actual.among(sides).clip(0), weight, predicted, both)
    return _scored(predictions, sides, pos_label, float(threshold))


def _group_table(by: Any, n_rows: int) -> pd.DataFrame:
    if hasattr(by, "columns"):
        columns = {name: by[name] for name in getattr(by, "column_names", by.columns)}
    else:
        columns = {getattr(by, "name", None) or "group": by}
    return pd.DataFrame({name: inputs.as_column(c, "by", n_rows) for name, c in columns.items()})


def _with_groups(report: Evaluation, by: pd.DataFrame) -> Evaluation:
    groups = {}
    grouped = by.reset_index(drop=True).groupby(list(by.columns), dropna=False, observed=True)
    for key, members in grouped:
        part = jax.tree.map(itemgetter(members.index.to_numpy()), report.predictions)
        name = key if len(key) > 1 else key[0]
        groups[name] = _scored(part, report.classes, report.pos_label, report.threshold)
    return replace(report, groups=groups, group_names=tuple(by.columns))
