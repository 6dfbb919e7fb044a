"""A whole fit as one pure function."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxcart.core.arrays import AnyArray, pytree, require_x64, without_callers_checks
from jaxcart.core.linear.descent import solve
from jaxcart.core.linear.design import Design
from jaxcart.core.linear.families import Family
from jaxcart.core.linear.newton import Newton, sample_stride, start
from jaxcart.core.linear.problem import Flag, Problem, Scalar, measure, original_scale


@pytree
class LinearFit:
    """A fitted linear model, on the scale of the features. Only a multinomial has many outputs."""

    coef: Float[Array, "outputs features"]
    intercept: Float[Array, " outputs"]
    estimable: Bool[Array, " features"]  # False for a constant or aliased feature; its coef is 0.
    n_iter: Int[Array, ""]
    converged: Bool[Array, ""]
    separated: Bool[Array, ""]  # No finite optimum exists; probabilities are near their limits.


@without_callers_checks()
def fit_linear(
    X: Float[AnyArray, "rows features"],
    y: Shaped[AnyArray, " rows"],
    weight: Shaped[AnyArray, " rows"] | None = None,
    *,
    family: Family,
    alpha: Scalar = 0.0,
    l1_ratio: Scalar = 1.0,
    fit_intercept: Flag = True,
    standardize: Flag = True,
    tol: Scalar = 1e-8,
    max_iter: AnyArray | int = 1000,
    tile: int = 2048,
) -> LinearFit:
    """Fit a generalised linear model with an elastic-net penalty, by Newton's method.

    It works under ``jit``, ``vmap`` and ``scan``, in 64-bit mode. Only ``family`` and ``tile`` are
    static. Mapping over ``y``, ``weight`` or the penalty does not copy ``X``.

    Parameters
    ----------
    X : array of shape (rows, features)
        Finite numbers. Float32 is widened one tile at a time.
    y : array of shape (rows,)
        The target, or class codes from 0. Every class needs a row of positive weight.
    weight : array of shape (rows,), optional
    family : Gaussian(), Logit(), Probit() or Multinomial(n_classes)
    alpha, l1_ratio, fit_intercept, standardize, tol, max_iter
        As in the estimators.
    tile : int
        Rows at a time: thousands suit a CPU's cache, hundreds of thousands a GPU.

    Returns
    -------
    LinearFit
        Without a penalty, a multinomial's first class has coefficients of 0.
    """
    require_x64()
    design = Design(X, len(X), tile=tile)
    weight = jnp.ones(len(X)) if weight is None else weight.astype(float)
    units = measure(design, y, weight, family, fit_intercept=fit_intercept, standardize=standardize)
    problem = Problem(design, y, weight, units, family)

    options = {"alpha": alpha, "l1_ratio": l1_ratio, "tol": tol, "max_iter": max_iter}
    _, solutions = lax.scan(
        lambda state, stride: solve(problem, state, method=Newton, stride=stride, **options),
        start(problem, penalised=alpha > 0),
        jnp.array(sorted({sample_stride(design, units.null.size), 1}, reverse=True)),
    )
    solution = jax.tree.map(lambda values: values[-1], solutions)
    coefficients = jnp.asarray(original_scale(units, solution.coefficients))
    return LinearFit(
        coef=coefficients[:, 1:],
        intercept=coefficients[:, 0],
        estimable=solution.estimable[1:],
        n_iter=solution.n_iter,
        converged=solution.converged,
        separated=solution.separated,
    )
