"""Scoring, comparing and saving: one function for each contender, as in `tree_jobs`."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.tree_jobs import N_FOLDS, fitted_quality, sklearn_tree


def roc_jaxcart(score, y):
    """With DeLong's interval, which the peer is not charged for."""
    import jaxcart as jc

    curve = jc.roc(y, score)
    _ = curve.curve, curve.ci
    return lambda: curve.auc


def roc_sklearn(score, y):
    from sklearn import metrics

    area = metrics.auc(*metrics.roc_curve(y, score)[:2])
    return lambda: area


def evaluate_jaxcart(score, y):
    import jaxcart as jc

    metrics = jc.evaluate(y, proba=score).metrics
    return lambda: metrics["auc"]


def evaluate_sklearn(score, y):
    """Only three of the metrics."""
    from sklearn import metrics

    metrics.confusion_matrix(y, score > 0.5)
    metrics.log_loss(y, score)
    area = metrics.roc_auc_score(y, score)
    return lambda: area


def compare_jaxcart(X, y):
    import jaxcart as jc

    models = {"tree": jc.CARTClassifier(max_depth=6, cp=None), "logit": jc.LogisticRegression()}
    report = jc.compare(models, X, y, cv=N_FOLDS)
    return fitted_quality(report.models["tree"], X, y)


def compare_sklearn(X, y):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    models = sklearn_tree(y, max_depth=6), LogisticRegression(C=np.inf)
    for model in models:
        cross_val_score(model, X, y, cv=N_FOLDS, n_jobs=-1)
        model.fit(X, y).score(X, y)
    return fitted_quality(models[0], X, y)


def round_trip(model, X, y):
    """scikit-learn's models are pickled by joblib."""
    if type(model).__module__.startswith("jaxcart"):
        from jaxcart import load, save
    else:
        from joblib import dump as save
        from joblib import load
    with tempfile.TemporaryDirectory() as folder:
        save(model, Path(folder, "model"))
        return fitted_quality(load(Path(folder, "model")), X, y)
