"""Pure functions on arrays and pytrees. Nothing here knows pandas or scikit-learn.

They work inside the caller's ``jax.jit``, ``jax.vmap`` and ``lax.scan``, with
``jax.enable_x64(True)`` around the outermost of those, and run the same code as the estimators.
"""

from jaxcart.core import metrics
from jaxcart.core.cart.bins import Bins, bin_features
from jaxcart.core.cart.fitted import Tree, apply, predict, predict_proba, prune
from jaxcart.core.cart.growing import grow_tree
from jaxcart.core.cart.validation import CrossValidation, cross_validate
from jaxcart.core.linear import Gaussian, LinearFit, Logit, Multinomial, Probit, fit_linear
from jaxcart.core.predictions import Predictions

__all__ = [
    "Bins",
    "CrossValidation",
    "Gaussian",
    "LinearFit",
    "Logit",
    "Multinomial",
    "Predictions",
    "Probit",
    "Tree",
    "apply",
    "bin_features",
    "cross_validate",
    "fit_linear",
    "grow_tree",
    "metrics",
    "predict",
    "predict_proba",
    "prune",
]
