"""The likelihoods: half of each row's deviance, and its derivatives in the linear predictor.

Each is written so that it keeps its relative accuracy far into both tails.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import scipy.special
from jax.scipy.special import erfc, logit, ndtri
from jaxtyping import Array, Float

from jaxcart.core.arrays import AnyArray, namespace, pytree
from jaxcart.core.linear.design import cross_product, matmul

Links = Float[Array, "outputs rows"]
PerRow = Float[Array, " rows"]


@pytree
class Loss:
    """Half the deviance of each row, and its derivatives."""

    value: PerRow
    slope: Links
    curvature: Links  # Multinomial: the probabilities, from which the matrix follows.


@dataclass(frozen=True)
class Family:
    """A distribution with its link. Classes are coded from 0."""

    @property
    def n_outputs(self) -> int:
        return 1

    def loss(self, link: Links, y: PerRow) -> Loss:
        raise NotImplementedError

    def link_of(self, mean: Float[Array, " outputs"]) -> Float[Array, " outputs"]:
        """The linear predictor whose expected ``targets`` are ``mean``."""
        return mean

    def targets(self, y: PerRow) -> Links:
        return y[None]

    def expected_curvature(self, link: Links, loss: Loss) -> Links:
        """Fisher's information, which is the curvature itself under a canonical link."""
        return loss.curvature

    def probabilities(
        self, link: Float[AnyArray, "*rows outputs"], *, log: bool = False
    ) -> Float[AnyArray, "*rows classes"]:
        raise NotImplementedError

    def hessian(
        self, columns: Float[Array, "rows terms"], curvature: Links, weight: PerRow
    ) -> Float[Array, "parameters parameters"]:
        return cross_product(columns, weight * curvature[0])


@dataclass(frozen=True)
class Gaussian(Family):
    """Least squares."""

    def loss(self, link: Links, y: PerRow) -> Loss:
        return Loss((link[0] - y) ** 2 / 2, link - y, jnp.ones_like(link))


@dataclass(frozen=True)
class Logit(Family):
    """Two classes; the linear predictor is the log odds of class 1."""

    def loss(self, link: Links, y: PerRow) -> Loss:
        sign = 2 * y - 1
        margin = sign * link
        odds = jnp.exp(-jnp.abs(margin))
        likelier = 1 / (1 + odds)
        wrong = jnp.where(margin > 0, odds, 1) * likelier
        value = _log1p_up_to_one(odds) + jnp.maximum(-margin, 0)
        return Loss(value[0], -sign * wrong, odds * likelier**2)

    def link_of(self, mean: Float[Array, " outputs"]) -> Float[Array, " outputs"]:
        return logit(mean)

    def probabilities(self, link: AnyArray, *, log: bool = False) -> AnyArray:
        special, both = _special(link), _both_signs(link)
        return -namespace(link).logaddexp(0, -both) if log else special.expit(both)


@dataclass(frozen=True)
class Probit(Family):
    """Two classes; the linear predictor is the normal quantile of class 1's probability."""

    def loss(self, link: Links, y: PerRow) -> Loss:
        sign = 2 * y - 1
        value, hazard, excess = _normal_tail(sign * link)
        return Loss(value[0], -sign * hazard, hazard * excess)

    def link_of(self, mean: Float[Array, " outputs"]) -> Float[Array, " outputs"]:
        """Newton's method refines a float32 quantile: a TPU cannot run ``ndtri`` in float64."""
        tail = jnp.minimum(mean, 1 - mean)

        def refine(_: Array, link: Array) -> Array:
            value, hazard, _ = _normal_tail(link)
            return link + (jnp.log(tail) + value) / hazard

        rough = ndtri(jnp.maximum(tail, 1e-37).astype(jnp.float32)).astype(float)
        lower = jnp.where(tail > 0, jax.lax.fori_loop(0, 6, refine, rough), -jnp.inf)
        return jnp.where(mean > 0.5, -lower, lower)

    def expected_curvature(self, link: Links, loss: Loss) -> Links:
        return _normal_tail(link)[1] * _normal_tail(-link)[1]

    def probabilities(self, link: AnyArray, *, log: bool = False) -> AnyArray:
        return (_special(link).log_ndtr if log else _special(link).ndtr)(_both_signs(link))


@dataclass(frozen=True)
class Multinomial(Family):
    """Three or more classes, each with its own linear predictor."""

    n_classes: int

    @property
    def n_outputs(self) -> int:
        return self.n_classes

    def loss(self, link: Links, y: PerRow) -> Loss:
        own = self.targets(y) > 0
        below_top = link - link.max(axis=0)
        odds = jnp.exp(below_top)
        own_link = jnp.where(own, below_top, 0).sum(axis=0)
        others = jnp.where(own, 0, odds).sum(axis=0)
        total = others + jnp.exp(own_link)
        value = jnp.log1p(others + jnp.expm1(own_link)) - own_link
        return Loss(value, jnp.where(own, -others, odds) / total, odds / total)

    def link_of(self, mean: Float[Array, " outputs"]) -> Float[Array, " outputs"]:
        return jnp.log(mean / mean[0])

    def targets(self, y: PerRow) -> Links:
        return (jnp.arange(self.n_classes)[:, None] == y).astype(float)

    def probabilities(self, link: AnyArray, *, log: bool = False) -> AnyArray:
        return (_special(link).log_softmax if log else _special(link).softmax)(link, axis=-1)

    def hessian(
        self, columns: Float[Array, "rows terms"], curvature: Links, weight: PerRow
    ) -> Float[Array, "parameters parameters"]:
        size = self.n_classes * columns.shape[1]
        pairs = cross_product(by_output(columns, curvature), weight)
        pairs = pairs.reshape(self.n_classes, -1, self.n_classes, columns.shape[1])
        # p (1 - p) as the sum of p q over the other classes: no cancellation where p is near 1.
        diagonal = jnp.eye(self.n_classes, dtype=bool)[:, None, :, None]
        pairs = jnp.where(diagonal, 0, pairs)
        return jnp.where(diagonal, pairs.sum(axis=2, keepdims=True), -pairs).reshape(size, size)


def by_output(columns: Float[Array, "rows terms"], factor: Links) -> Float[Array, "rows _"]:
    """Each row times each output's factor, in the order of the flattened coefficients."""
    return (factor.T.astype(columns.dtype)[:, :, None] * columns[:, None]).reshape(len(columns), -1)


def linear_predictor(
    coefficients: Float[Array, "outputs terms"], columns: Float[Array, "rows columns"]
) -> Links:
    """The first term is the intercept."""
    if len(coefficients) == 1:  # For a row vector, XLA would first transpose the columns.
        return (coefficients[0, 0] + matmul(columns, coefficients[0, 1:]))[None]
    return coefficients[:, :1] + matmul(coefficients[:, 1:], columns.T)


def _log1p_up_to_one(x: Array) -> Array:
    """log(1 + x) on [0, 1], as the series of 2 atanh(x / (2 + x)): far faster than XLA's."""
    z = x / (2 + x)
    square, series = z * z, jnp.zeros_like(x)
    for odd in range(33, 0, -2):
        series = series * square + 2 / odd
    return z * series


def _special(link: AnyArray) -> Any:
    return jax.scipy.special if isinstance(link, jax.Array) else scipy.special


def _both_signs(link: AnyArray) -> AnyArray:
    return namespace(link).concatenate([-link, link], axis=-1)


def _normal_tail(margin: Array) -> tuple[Array, Array, Array]:
    """-log Φ(m), the hazard φ(m) / Φ(m), and the hazard plus m."""
    far = margin < -12
    log_density = -(margin**2) / 2 - math.log(2 * math.pi) / 2
    tail = erfc(jnp.abs(margin) / math.sqrt(2)) / 2
    hazard = jnp.exp(log_density) / jnp.where(margin > 0, 1 - tail, tail)

    # Further out the sum cancels and, on a TPU, Φ underflows. Laplace's fraction does neither.
    distance, excess = jnp.maximum(-margin, 12), jnp.zeros_like(margin)
    for depth in range(8, 0, -1):
        excess = depth / (distance + excess)
    hazard = jnp.where(far, distance + excess, hazard)

    value = jnp.where(margin > 0, -jnp.log1p(-tail), -jnp.log(tail))
    value = jnp.where(far, jnp.log(hazard) - log_density, value)
    return value, hazard, jnp.where(far, excess, hazard + margin)
