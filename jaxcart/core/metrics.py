"""Scores of predictions, for a batch of models at once, in NumPy or under ``jit``.

Each function returns one value per model (per-class rates add a last axis), and NaN where the
score is undefined.
"""

from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

from jaxcart.core.arrays import AnyArray, namespace, pytree, require_x64
from jaxcart.core.predictions import Predictions

Scores: TypeAlias = AnyArray | np.floating

_EPSILON = float(np.finfo(np.float64).eps)


@pytree
class ClassCounts:
    """The diagonal and the margins of weighted confusion matrices."""

    hits: Float[AnyArray, "*models classes"]
    actual: Float[AnyArray, "*models classes"]
    predicted: Float[AnyArray, "*models classes"]


# Predicted classes


def accuracy(predictions: Predictions) -> Scores:
    """The share of rows predicted right."""
    return _mean(predictions.prediction == predictions.truth, predictions.weight)


def mean_loss(predictions: Predictions, loss: AnyArray) -> Scores:
    """The mean cost, from a matrix with the truth in rows and the prediction in columns."""
    cell = predictions.truth.astype(np.int32) * len(loss) + predictions.prediction
    return _mean(namespace(cell).take(loss.ravel(), cell, mode="clip"), predictions.weight)


def confusion_matrix(predictions: Predictions, n_classes: int) -> AnyArray:
    """Total weights, with the truth in rows and the prediction in columns."""
    cell = predictions.truth.astype(np.int32) * n_classes + predictions.prediction
    totals = _sum_by(cell, predictions.weight, n_classes**2)
    return totals.reshape(*totals.shape[:-1], n_classes, n_classes)


def class_counts(predictions: Predictions, n_classes: int) -> ClassCounts:
    """All that the scores of predicted classes need, without a table of classes²."""
    truth, prediction, weight = predictions.truth, predictions.prediction, predictions.weight
    xp = namespace(truth, prediction, weight)
    hit = xp.where(truth == prediction, truth.astype(np.int32), n_classes)
    totals = (_sum_by(ids, weight, n_classes) for ids in (hit, truth, prediction))
    return ClassCounts(*xp.broadcast_arrays(*totals))


def sensitivity(counts: ClassCounts) -> Scores:
    """For each class, the share of its rows that are found. Also called recall."""
    return _ratio(counts.hits, counts.actual)


def false_positive_rate(counts: ClassCounts) -> Scores:
    """For each class, the share of the other rows that are taken for it."""
    return _ratio(counts.predicted - counts.hits, _others(counts.actual))


def specificity(counts: ClassCounts) -> Scores:
    """For each class, the share of the other rows that are not taken for it."""
    return 1 - false_positive_rate(counts)


def ppv(counts: ClassCounts) -> Scores:
    """For each class, the share of its predictions that are right. Also called precision."""
    return _ratio(counts.hits, counts.predicted)


def npv(counts: ClassCounts) -> Scores:
    """For each class, the share of rows predicted as another class that are another class."""
    return 1 - _ratio(counts.actual - counts.hits, _others(counts.predicted))


def f1(counts: ClassCounts) -> Scores:
    """For each class, the harmonic mean of precision and recall."""
    return _ratio(2 * counts.hits, counts.actual + counts.predicted)


def average_classes(rates: Scores, weight: AnyArray) -> Scores:
    """The weighted mean of per-class rates. Classes of weight 0 are left out."""
    return _mean(rates, weight)


def balanced_accuracy(counts: ClassCounts) -> Scores:
    """The mean sensitivity of the classes that occur."""
    return average_classes(sensitivity(counts), counts.actual > 0)


def kappa(counts: ClassCounts) -> Scores:
    """Cohen's kappa: the share of the errors expected by chance that are avoided."""
    chance = (counts.actual * _others(counts.predicted)).sum(-1)
    errors = (counts.actual - counts.hits).sum(-1)
    return 1 - _ratio(errors * counts.actual.sum(-1), chance)


def mcc(counts: ClassCounts) -> Scores:
    """Matthews' correlation between the truth and the prediction."""
    actual, predicted = counts.actual, counts.predicted
    covariance = counts.hits.sum(-1) * actual.sum(-1) - (actual * predicted).sum(-1)
    variances = (actual * _others(actual)).sum(-1) * (predicted * _others(predicted)).sum(-1)
    return _ratio(covariance, variances**0.5)


# Probabilities


def log_loss(predictions: Predictions) -> Scores:
    """The mean of -log p(truth), with p at least the float64 epsilon."""
    proba, is_truth = _proba_and_truth(predictions)
    xp = namespace(proba, is_truth)
    of_truth = xp.where(is_truth, proba, 0).sum(-1)
    return _mean(-xp.log(xp.clip(of_truth, _EPSILON, 1 - _EPSILON)), predictions.weight)


def brier(predictions: Predictions) -> Scores:
    """Half the squared distance from the truth: from 0 to 1, and (p - y)² for two classes."""
    proba, is_truth = _proba_and_truth(predictions)
    return _mean(((proba - is_truth) ** 2).sum(-1), predictions.weight) / 2


def auc(score: AnyArray, is_positive: AnyArray, weight: AnyArray) -> Scores:
    """The chance that a positive row outscores a negative one, a tie counting half."""
    ranked, positive, negative = _rank(score, is_positive, weight)
    lead = _weight_before(ranked, negative) - _weight_after(ranked, negative)
    return auc_from_leads(lead, positive, negative.sum(-1))


def auc_from_leads(lead: AnyArray, positive: AnyArray, all_negative: Any) -> Scores:
    """A score's `lead` is the negative rows' weight below it, less their weight above it."""
    return 0.5 + _ratio(_mean(lead / 2, positive), all_negative)


def average_precision(score: AnyArray, is_positive: AnyArray, weight: AnyArray) -> Scores:
    """The mean, over positive rows, of the precision with the threshold at their score."""
    ranked, positive, negative = _rank(score, is_positive, weight)
    found, mistaken = (_weight_after(ranked, rows, with_ties=True) for rows in (positive, negative))
    return _mean(_ratio(found, found + mistaken), positive)


def class_aucs(predictions: Predictions, *, balanced: bool = False) -> Scores:
    """The AUC of each class against the rest.

    With ``balanced``, every other class counts equally, and the mean is Hand and Till's AUC.
    """
    proba, is_truth = _proba_and_truth(predictions)
    weight, n_classes = predictions.weight, proba.shape[-1]
    xp = namespace(proba, weight)
    if balanced:
        sizes = _sum_by(predictions.truth, weight, n_classes)
        own_size = xp.take(sizes, predictions.truth, axis=-1, mode="clip")
        weight = weight / xp.where(own_size > 0, own_size, 1)
    return xp.stack([auc(proba[..., k], is_truth[:, k], weight) for k in range(n_classes)], -1)


# Numbers


def mse(predictions: Predictions) -> Scores:
    """The mean squared error."""
    squares = (predictions.prediction - predictions.truth) ** 2
    return _mean(squares + _pooled_variance(predictions), predictions.weight)


def rmse(predictions: Predictions) -> Scores:
    """The root of the mean squared error."""
    return mse(predictions) ** 0.5


def mae(predictions: Predictions) -> Scores:
    """The mean absolute error. It needs one entry for each row."""
    if predictions.variance is not None:
        raise ValueError("The mean absolute error cannot be computed from pooled rows.")
    return _mean(abs(predictions.prediction - predictions.truth), predictions.weight)


def bias(predictions: Predictions) -> Scores:
    """The mean of the prediction minus the truth."""
    return _mean(predictions.prediction - predictions.truth, predictions.weight)


def r2(predictions: Predictions) -> Scores:
    """One minus the mean squared error over the variance of the truth."""
    truth, weight = predictions.truth, predictions.weight
    mean = _mean(truth, weight)
    squares = (truth - mean[..., None]) ** 2
    variance = _mean(squares + _pooled_variance(predictions), weight)
    varies = variance > (16 * _EPSILON * mean) ** 2  # More than the rounding of a constant.
    return 1 - _ratio(mse(predictions), variance * varies)


def _pooled_variance(predictions: Predictions) -> Any:
    return 0.0 if predictions.variance is None else predictions.variance


def _proba_and_truth(predictions: Predictions) -> tuple[Any, Any]:
    if predictions.proba is None:
        raise ValueError("This metric needs probabilities, but the predictions have none.")
    classes = np.arange(predictions.proba.shape[-1])
    return predictions.proba, predictions.truth[:, None] == classes


def _others(totals: Any) -> Any:
    """For each class, the total of the rest: exactly 0 where it is the only one."""
    return totals.sum(-1, keepdims=True) - totals


def _ratio(numerator: Any, denominator: Any) -> Any:
    xp = namespace(numerator, denominator)
    return numerator / xp.where(denominator > 0, denominator, np.nan)


def _mean(terms: Any, weight: Any) -> Any:
    """The weighted mean over the last axis, whatever the terms of weight 0 hold."""
    xp = namespace(terms, weight)
    if xp is not np:
        require_x64()
    elif np.isfinite(terms).all():  # A product that never builds the broadcast array.
        return _ratio(np.einsum("...r,...r", weight, terms.astype(float)), weight.sum(-1))
    return _ratio((weight * xp.where(weight > 0, terms, 0.0)).sum(-1), weight.sum(-1))


def _sum_by(ids: Any, weight: Any, n_ids: int) -> Any:
    """The total weight of each id below ``n_ids``; other ids are dropped."""
    xp = namespace(ids, weight)
    if xp is not np:  # Fuses into one reduction, which unlike a float scatter is repeatable.
        require_x64()
        is_id = ids[..., None, :] == xp.arange(n_ids)[:, None]
        return xp.where(is_id, weight[..., None, :], 0.0).sum(-1)
    if ids.ndim == 1 and weight.ndim > 1 and n_ids <= len(weight):
        return weight @ (ids[:, None] == np.arange(n_ids)).astype(float)
    ids, weight = np.broadcast_arrays(np.clip(ids.astype(np.intp), -1, n_ids) + 1, weight)
    totals = np.empty((*ids.shape[:-1], n_ids))
    for model in np.ndindex(ids.shape[:-1]):
        totals[model] = np.bincount(ids[model], weight[model], n_ids + 2)[1:-1]
    return totals


def _rank(score: Any, is_positive: Any, weight: Any) -> tuple[Any, Any, Any]:
    """The sorted scores, and the weights of the positive and the negative rows in that order.

    Models that share their scores share the sort. A missing score makes the weights NaN.
    """
    xp = namespace(score, is_positive, weight)
    order = xp.argsort(score, axis=-1)

    def sort(values: Any) -> Any:
        if values.ndim == 1 or order.ndim == 1:
            return values[..., order]
        return xp.take_along_axis(*xp.broadcast_arrays(values, order), axis=-1)

    score, is_positive, weight = sort(score), sort(is_positive), sort(weight)
    weight = xp.where(xp.isnan(score) & (weight > 0), np.nan, weight)
    return score, weight * is_positive, weight * ~is_positive


def _weight_before(ranked: Any, weight: Any) -> Any:
    """For each of the sorted rows, the weight that comes before its run of equal scores."""
    xp = namespace(ranked, weight)
    before = xp.cumulative_sum(weight[..., :-1], axis=-1, include_initial=True)
    at_starts = xp.where(ranked != xp.roll(ranked, 1, axis=-1), before, 0.0)
    if xp is np:
        return np.maximum.accumulate(at_starts, axis=-1)
    return jax.lax.cummax(at_starts, axis=at_starts.ndim - 1)


def _weight_after(ranked: Any, weight: Any, *, with_ties: bool = False) -> Any:
    if with_ties:
        return weight.sum(-1, keepdims=True) - _weight_before(ranked, weight)
    return _weight_before(ranked[..., ::-1], weight[..., ::-1])[..., ::-1]
