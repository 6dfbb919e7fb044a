import jax
import numpy as np
import pytest
from sklearn import metrics as sk
from sklearn.base import BaseEstimator, ClassifierMixin

from jaxcart.core import metrics as core
from jaxcart.core.predictions import Predictions
from jaxcart.metrics.catalog import METRICS, NamedScores

OF_CLASSES = tuple(name for name, metric in METRICS.items() if metric.for_classes)
OF_NUMBERS = tuple(name for name in METRICS if name not in OF_CLASSES)
ONLY_BINARY_IN_SKLEARN = {"precision", "recall", "f1", "roc_auc"}


class Replay(ClassifierMixin, BaseEstimator):
    def __init__(self, prediction, proba):
        self.prediction, self.proba = prediction, proba
        self.classes_ = np.arange(2 if proba is None else proba.shape[1])

    def predict(self, X):
        return self.prediction

    def predict_proba(self, X):
        return self.proba


def named(names, n_classes=0):
    """The positive class is the last of two."""
    return NamedScores(tuple(names), n_classes, (1 if n_classes == 2 else None,) * len(names))


def score(predictions, names, n_classes=0):
    return named(names, n_classes).to_host(predictions)


def classified(rng, n_classes, models=(), n_rows=60):
    """Probabilities with many ties, and models that never predict the last class."""
    votes = rng.integers(1, 4, (*models, n_rows, n_classes)).astype(float)
    votes[..., -1] *= rng.choice([0, 1], (*models, 1))
    proba = votes / votes.sum(-1, keepdims=True)
    truth = rng.permutation(n_rows) % n_classes
    return Predictions(truth, rng.uniform(0.1, 3, n_rows), proba.argmax(-1), proba)


def regressed(rng, models=(), n_rows=60):
    truth = rng.normal(size=n_rows)
    noise = rng.normal(size=(*models, n_rows))
    return Predictions(truth, rng.uniform(0.1, 3, n_rows), truth + noise)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.UndefinedMetricWarning")
@pytest.mark.parametrize("n_classes", [0, 2, 4])
def test_scikit_learns_names_give_its_numbers_for_each_model_of_a_batch(n_classes):
    rng = np.random.default_rng(n_classes)
    batch = classified(rng, n_classes, (6,)) if n_classes else regressed(rng, (6,))
    names = set(OF_CLASSES if n_classes else OF_NUMBERS) & set(sk.get_scorer_names())
    for name in sorted(names - ONLY_BINARY_IN_SKLEARN if n_classes > 2 else names):
        weight = None if name == "roc_auc_ovo" else batch.weight  # scikit-learn takes none there.
        expected = [
            sk.get_scorer(name)(
                Replay(batch.prediction[m], batch.proba[m] if n_classes else None),
                None,
                batch.truth,
                sample_weight=weight,
            )
            for m in range(6)
        ]
        ours = Predictions(
            batch.truth, np.ones(60) if weight is None else weight, batch.prediction, batch.proba
        )
        np.testing.assert_allclose(
            score(ours, [name], n_classes)[0], expected, 1e-12, 1e-14, True, name
        )


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_models_that_share_rows_score_as_their_own_rows_alone(n_classes):
    rng = np.random.default_rng(1)
    rows = classified(rng, n_classes) if n_classes else regressed(rng)
    names = OF_CLASSES if n_classes else OF_NUMBERS
    weight = rows.weight * rng.integers(2, size=(5, 60))
    weight[:, 0], prediction = 0, rows.prediction.copy()
    prediction[0] = -1 if n_classes else np.nan  # A row of weight 0 may hold anything.
    proba = np.r_[np.full((1, n_classes), np.nan), rows.proba[1:]] if n_classes else None

    together = score(Predictions(rows.truth, weight, prediction, proba), names, n_classes)

    for model, kept in enumerate(weight > 0):
        alone = score(jax.tree.map(lambda array, kept=kept: array[kept], rows), names, n_classes)
        np.testing.assert_allclose(together[:, model], alone, 1e-12, 1e-14)


def test_pooled_regression_rows_score_as_the_rows_they_stand_for():
    rng = np.random.default_rng(2)
    truth, value = rng.normal(size=(6, 10)), rng.normal(size=6)
    pooled = Predictions(truth.mean(1), np.full(6, 10.0), value, variance=truth.var(1))
    rows = Predictions(truth.ravel(), np.ones(60), value.repeat(10))
    names = "rmse", "bias", "r2"
    np.testing.assert_allclose(score(pooled, names), score(rows, names), 1e-12)
    with pytest.raises(ValueError, match="pooled"):
        core.mae(pooled)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_compiled_metrics_equal_numpys(n_classes, x64):
    rng = np.random.default_rng(3)
    batch = classified(rng, n_classes, (4,)) if n_classes else regressed(rng, (4,))
    names = OF_CLASSES if n_classes else OF_NUMBERS
    compiled = jax.jit(named(names, n_classes))(batch)
    np.testing.assert_allclose(compiled, score(batch, names, n_classes), 1e-12, 1e-14)


def test_tracing_in_32_bit_mode_is_refused():
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="64-bit"):
        jax.jit(core.rmse)(regressed(np.random.default_rng(0)))


def test_undefined_scores_are_nan():
    one_class = Predictions(np.zeros(4, int), np.ones(4), np.zeros(4, int), np.full((4, 2), 0.5))
    assert np.isnan(score(one_class, ["sensitivity", "ppv", "kappa", "auc", "f1"], 2)).all()
    constant = Predictions(np.full(7, 0.1), np.full(7, 0.3), np.arange(7.0))
    assert np.isnan(score(constant, ["r2"]))
    assert np.isnan(score(Predictions(constant.truth, np.zeros(7), constant.truth), ["rmse"]))
    assert np.isnan(core.auc(np.array([0, np.nan, 1]), np.array([False, True, True]), np.ones(3)))
