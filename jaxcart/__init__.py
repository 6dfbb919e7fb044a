"""CART trees and linear models as jitted, batched JAX operations."""

from jaxcart import core, datasets
from jaxcart.data import UnseenLevelWarning
from jaxcart.estimators.forests import RandomForestClassifier, RandomForestRegressor
from jaxcart.estimators.linear import (
    LinearRegression,
    LogisticRegression,
    SeparationWarning,
)
from jaxcart.estimators.trees.cart import CARTClassifier, CARTRegressor
from jaxcart.metrics import evaluate, roc
from jaxcart.selection import GridSearchCV, compare, cross_validate
from jaxcart.storage import load, save

__all__ = [
    "CARTClassifier",
    "CARTRegressor",
    "GridSearchCV",
    "LinearRegression",
    "LogisticRegression",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "SeparationWarning",
    "UnseenLevelWarning",
    "compare",
    "core",
    "cross_validate",
    "datasets",
    "evaluate",
    "load",
    "roc",
    "save",
]
