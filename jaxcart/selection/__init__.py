"""Choosing and comparing models by cross-validation."""

from jaxcart.selection.comparison import Comparison, compare
from jaxcart.selection.search import GridSearchCV
from jaxcart.selection.validation import CrossValidation, cross_validate

__all__ = ["Comparison", "CrossValidation", "GridSearchCV", "compare", "cross_validate"]
