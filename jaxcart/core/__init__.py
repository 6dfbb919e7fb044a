"""Pure functions on arrays and pytrees. Nothing here knows pandas or scikit-learn.

They work inside the caller's ``jax.jit``, ``jax.vmap`` and ``lax.scan``, with
``jax.enable_x64(True)`` around the outermost of those, and run the same code as the estimators.
"""

# ruff: noqa: F405
import importlib
from typing import TYPE_CHECKING, Any

from jaxcart.core import metrics
from jaxcart.core.linear import Gaussian, LinearFit, Logit, Multinomial, Probit, fit_linear
from jaxcart.core.predictions import Predictions

if TYPE_CHECKING:
    from jaxcart.functional import *  # noqa: F403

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


def __getattr__(name: str) -> Any:
    """The functions for trees are built on this package, so they load when first used."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("jaxcart.functional"), name)


def __dir__() -> list[str]:
    return __all__
