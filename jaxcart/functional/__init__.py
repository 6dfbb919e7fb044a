"""The functions that `jaxcart.core` offers for trees, a front end beside the estimators.

On concrete inputs they take the estimators' own way through `training`. Under a caller's
transformation they trace the same driver, at sizes that hold any tree.
"""

# ruff: noqa: F401
from jaxcart.functional.bins import Bins, bin_features
from jaxcart.functional.fitted import Tree, apply, predict, predict_proba, prune
from jaxcart.functional.growing import grow_tree
from jaxcart.functional.validation import CrossValidation, cross_validate
