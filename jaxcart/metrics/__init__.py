"""Metrics by name, and reports on a set of predictions."""

from jaxcart.metrics.evaluation import Evaluation, evaluate
from jaxcart.metrics.roc_curve import Roc, RocTest, roc

__all__ = ["Evaluation", "Roc", "RocTest", "evaluate", "roc"]
