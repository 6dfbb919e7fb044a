"""Generalised linear models with an elastic-net penalty."""

from jaxcart.core.linear.families import Family, Gaussian, Logit, Multinomial, Probit
from jaxcart.core.linear.fit import LinearFit, fit_linear

__all__ = ["Family", "Gaussian", "LinearFit", "Logit", "Multinomial", "Probit", "fit_linear"]
