"""Logistic and linear regression."""

from jaxcart.estimators.linear.diagnostics import SeparationWarning, UnseenLevelWarning
from jaxcart.estimators.linear.models import LinearRegression, LogisticRegression

__all__ = ["LinearRegression", "LogisticRegression", "SeparationWarning", "UnseenLevelWarning"]
