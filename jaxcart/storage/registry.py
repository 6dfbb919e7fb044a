"""The classes that a file may name.

Saved files depend on these names and on each class's field names. A class may move or be renamed
as long as its entry stays, and may gain fields that have defaults.
"""

from sklearn import model_selection

from jaxcart.core.folds import Folds
from jaxcart.core.linear.design import Coding
from jaxcart.core.trees.forest import Grove
from jaxcart.core.trees.links import Routes
from jaxcart.core.trees.rules import Rules
from jaxcart.core.trees.tree import Nodes, Splits, Trees
from jaxcart.data import Column, Schema
from jaxcart.estimators.forests import RandomForestClassifier, RandomForestRegressor
from jaxcart.estimators.forests.bags import Bags
from jaxcart.estimators.forests.voting import Forest
from jaxcart.estimators.linear import LinearRegression, LogisticRegression
from jaxcart.estimators.linear.prediction import Recipe
from jaxcart.estimators.linear.summary import Statistics
from jaxcart.estimators.trees.cart import CARTClassifier, CARTRegressor
from jaxcart.selection import GridSearchCV

_SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)

# Estimators, dataclasses and splitters, by their names in a file.
TYPES: dict[str, type] = {
    "CARTClassifier": CARTClassifier,
    "CARTRegressor": CARTRegressor,
    "Column": Column,
    "Folds": Folds,
    "GridSearchCV": GridSearchCV,
    "LinearRegression": LinearRegression,
    "LogisticRegression": LogisticRegression,
    "RandomForestClassifier": RandomForestClassifier,
    "RandomForestRegressor": RandomForestRegressor,
    "Schema": Schema,
    "forest.Bags": Bags,
    "forest.Forest": Forest,
    "forest.Grove": Grove,
    "tree.Nodes": Nodes,
    "tree.Routes": Routes,
    "tree.Rules": Rules,
    "tree.Splits": Splits,
    "tree.Trees": Trees,
    "linear.Coding": Coding,
    "linear.Recipe": Recipe,
    "linear.Statistics": Statistics,
    **{f"sklearn.{name}": getattr(model_selection, name) for name in _SPLITTERS},
}
