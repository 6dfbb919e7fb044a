"""The metrics by name: how each is computed, what it needs and which way is better.

scikit-learn's names give scikit-learn's numbers. Plain names have their natural sign, and are NaN
where they are undefined.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import numpy as np

from jaxcart.core import metrics as core
from jaxcart.core.arrays import namespace
from jaxcart.core.predictions import Predictions
from jaxcart.runtime.devices import on_accelerator
from jaxcart.runtime.modes import own_modes

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Outcome:
    """Predictions as metrics see them."""

    predictions: Predictions
    n_classes: int
    positive: int | None  # None where there are not two classes: rates are then averaged.
    loss: Matrix | None = None

    @functools.cached_property
    def counts(self) -> core.ClassCounts:
        return core.class_counts(self.predictions, self.n_classes)


Compute = Callable[[Outcome], Any]
Rate = Callable[[core.ClassCounts], Any]


@dataclass(frozen=True)
class Metric:
    """One entry of the catalog."""

    compute: Compute
    # "margin" is the decision function if there is one, and "ranking" that only of two classes.
    # "rows" are numbers that are not pooled.
    needs: Literal["labels", "proba", "ranking", "margin", "numbers", "rows"]
    best: Literal["highest", "lowest", "zero"] = "highest"
    has_positive: bool = False  # With two classes, the score depends on which is positive.

    @property
    def for_classes(self) -> bool:
        return self.needs not in ("numbers", "rows")


def _direct(function: Callable[[Predictions], Any]) -> Compute:
    return lambda outcome: function(outcome.predictions)


def _of_counts(function: Rate) -> Compute:
    return lambda outcome: function(outcome.counts)


def _occurring(counts: core.ClassCounts) -> Any:
    return counts.actual + counts.predicted > 0


def _present(counts: core.ClassCounts) -> Any:
    return counts.actual > 0


def _averaged(rate: Rate, weight: Rate) -> Compute:
    return lambda outcome: core.average_classes(rate(outcome.counts), weight(outcome.counts))


def _class_rate(rate: Rate, weight: Rate = _occurring) -> Metric:
    """A rate of the positive class, or its mean over many classes."""

    def compute(outcome: Outcome) -> Any:
        if outcome.positive is None:
            return _averaged(rate, weight)(outcome)
        return rate(outcome.counts)[..., outcome.positive]

    return Metric(compute, "labels", has_positive=True)


def _or_zero(rate: Rate) -> Rate:
    return lambda counts: namespace(counts.hits).nan_to_num(rate(counts))


def _mean_auc(*, balanced: bool = False, weighted: bool = False) -> Compute:
    def compute(outcome: Outcome) -> Any:
        actual = outcome.counts.actual
        aucs = core.class_aucs(outcome.predictions, balanced=balanced)
        return core.average_classes(aucs, actual if weighted else actual > 0)

    return compute


def _of_ranking(function: Callable[..., Any], outcome: Outcome, label: int) -> Any:
    predictions: Any = outcome.predictions
    scores = predictions.proba if predictions.margin is None else predictions.margin
    return function(scores[..., label], predictions.truth == label, predictions.weight)


def _auc(outcome: Outcome) -> Any:
    if outcome.positive is None:
        return _mean_auc(balanced=True)(outcome)
    return _of_ranking(core.auc, outcome, outcome.positive)


def _average_precision(outcome: Outcome) -> Any:
    if outcome.positive is not None:
        return _of_ranking(core.average_precision, outcome, outcome.positive)
    each = [_of_ranking(core.average_precision, outcome, k) for k in range(outcome.n_classes)]
    return core.average_classes(namespace(*each).stack(each, -1), _present(outcome.counts))


def _loss(outcome: Outcome) -> Any:
    """Undefined if a row has a class that the matrix lacks. Without one, each error costs 1."""
    if outcome.loss is None:
        return 1 - core.accuracy(outcome.predictions)
    loss = np.pad(outcome.loss, (0, outcome.n_classes - len(outcome.loss)), constant_values=np.nan)
    return core.mean_loss(outcome.predictions, loss)


def _negated(metric: Metric) -> Metric:
    return Metric(lambda outcome: -metric.compute(outcome), metric.needs)


def _neg_brier_score(outcome: Outcome) -> Any:
    """scikit-learn halves the score only where there are two classes."""
    return -core.brier(outcome.predictions) * (1 if outcome.n_classes == 2 else 2)


_PLAIN = {
    "accuracy": Metric(_direct(core.accuracy), "labels"),
    "balanced_accuracy": Metric(_of_counts(core.balanced_accuracy), "labels"),
    "loss": Metric(_loss, "labels", "lowest"),
    "kappa": Metric(_of_counts(core.kappa), "labels"),
    "mcc": Metric(_of_counts(core.mcc), "labels"),
    "sensitivity": _class_rate(core.sensitivity, _present),
    "specificity": _class_rate(core.specificity),
    "ppv": _class_rate(core.ppv),
    "npv": _class_rate(core.npv),
    "false_positive_rate": replace(_class_rate(core.false_positive_rate), best="lowest"),
    "f1": _class_rate(core.f1),
    "auc": Metric(_auc, "ranking"),
    "average_precision": Metric(_average_precision, "margin", has_positive=True),
    "log_loss": Metric(_direct(core.log_loss), "proba", "lowest"),
    "brier": Metric(_direct(core.brier), "proba", "lowest"),
    "rmse": Metric(_direct(core.rmse), "numbers", "lowest"),
    "mse": Metric(_direct(core.mse), "numbers", "lowest"),
    "mae": Metric(_direct(core.mae), "rows", "lowest"),
    "bias": Metric(_direct(core.bias), "numbers", "zero"),
    "r2": Metric(_direct(core.r2), "numbers"),
}

_RATES = {"precision": core.ppv, "recall": core.sensitivity, "f1": core.f1}

METRICS: dict[str, Metric] = {
    **_PLAIN,
    "fpr": _PLAIN["false_positive_rate"],
    "precision": _class_rate(_or_zero(core.ppv)),
    "recall": _class_rate(_or_zero(core.sensitivity)),
    **{
        f"{name}_{average}": Metric(_averaged(_or_zero(rate), weight), "labels")
        for name, rate in _RATES.items()
        for average, weight in (("macro", _occurring), ("weighted", lambda counts: counts.actual))
    },
    **{f"{name}_micro": _PLAIN["accuracy"] for name in _RATES},
    "matthews_corrcoef": Metric(_of_counts(_or_zero(core.mcc)), "labels"),
    "roc_auc": _PLAIN["auc"],
    "roc_auc_ovo": Metric(_auc, "proba"),
    "roc_auc_ovr": Metric(_mean_auc(), "proba"),
    "roc_auc_ovr_weighted": Metric(_mean_auc(weighted=True), "proba"),
    "neg_log_loss": _negated(_PLAIN["log_loss"]),
    "neg_brier_score": Metric(_neg_brier_score, "proba"),
    "neg_root_mean_squared_error": _negated(_PLAIN["rmse"]),
    "neg_mean_squared_error": _negated(_PLAIN["mse"]),
    "neg_mean_absolute_error": _negated(_PLAIN["mae"]),
}


@dataclass(frozen=True)
class NamedScores:
    """Called on a batch of models' predictions, in NumPy or under ``jit``: [metrics, *models]."""

    names: tuple[str, ...]
    n_classes: int
    positives: tuple[int | None, ...]  # Each metric's positive class.
    loss: Matrix | None = None  # For the metric of that name.

    def __call__(self, predictions: Predictions) -> Any:
        outcomes = {
            code: Outcome(predictions, self.n_classes, code, self.loss) for code in self.positives
        }
        pairs = zip(self.names, self.positives, strict=True)
        scores = [METRICS[name].compute(outcomes[positive]) for name, positive in pairs]
        xp = namespace(*scores)
        return xp.stack(xp.broadcast_arrays(*scores))

    def to_host(self, predictions: Predictions) -> np.ndarray:
        """An accelerator scores its predictions in one call. NumPy compiles nothing."""
        if any(map(on_accelerator, vars(predictions).values())):
            with own_modes():
                return np.asarray(_on_device(self, predictions))
        with np.errstate(invalid="ignore", over="ignore"):
            return self(jax.tree.map(np.asarray, predictions))


_on_device = jax.jit(NamedScores.__call__, static_argnums=0)
