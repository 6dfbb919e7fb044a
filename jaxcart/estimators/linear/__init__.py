"""Logistic and linear regression."""

from jaxcart.estimators.linear.models import LinearRegression, LogisticRegression
from jaxcart.training.linear.diagnostics import SeparationWarning

__all__ = ["LinearRegression", "LogisticRegression", "SeparationWarning"]
