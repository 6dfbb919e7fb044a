"""Work on the small matrices that summarise the rows: aliasing, and the penalised Newton step."""

from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float

from jaxcart.core.linear.design import matmul

Matrix = Float[Array, "size size"]
Vector = Float[Array, " size"]
Mask = Bool[Array, " size"]

# A term is aliased if earlier terms leave less than this share of its mean square unexplained,
# times the size of the combination that explains it, which rounding errors grow with.
_ALIASED = 1e-13


def restrict(matrix: Matrix, kept: Mask) -> Matrix:
    """The identity outside the kept rows and columns: a submatrix whose shape does not vary."""
    return jnp.where(kept[:, None] & kept, matrix, jnp.eye(len(kept)))


def cholesky(matrix: Matrix) -> Matrix:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def clearly_independent(gram: Matrix, usable: Mask) -> Bool[Array, ""]:
    """Whether no usable term comes anywhere near being aliased."""
    gram = restrict(gram, usable)
    return (jnp.diag(cholesky(gram)) ** 2 > 1e-7 * jnp.diag(gram)).all()


def independent_terms(gram: Matrix, usable: Mask, skip: Bool[Array, ""]) -> Mask:
    """Drop, from the left as R does, each term that is a combination of those kept before it."""
    size = len(usable)

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        term, swept, kept = state
        column, is_term = swept[term], jnp.arange(size) == term
        explained_by = jnp.where(kept & (jnp.arange(size) < term), column, 0)
        noise = _ALIASED * (gram[term, term] + (explained_by**2 * jnp.diag(gram)).sum())
        keep = kept[term] & (column[term] > noise)
        # Goodnight's sweep: this term's row becomes its coefficient in each later regression.
        column = jnp.where(keep, column - is_term, 0)
        swept -= jnp.outer(column, column) / jnp.where(keep, swept[term, term], 1)
        return term + 1, swept, jnp.where(is_term, keep, kept)

    start = jnp.where(skip, size, 0), gram, usable
    return lax.while_loop(lambda state: state[0] < size, sweep, start)[2]


def minimise_quadratic(
    hessian: Matrix, gradient: Vector, start: Vector, l1: Vector, free: Mask
) -> tuple[Vector, Bool[Array, ""]]:
    """Minimise ``g'd + d'Hd / 2 + l1'|start + d|``; return ``start + d``, and whether that worked.

    An active-set method: guess the signs, solve for the non-zero coefficients at once, and mend
    the guess. From a neighbouring solution, or with no ``l1``, one Cholesky solve is enough.
    """

    def improve(state: Any) -> Any:
        point, sign, _, rounds = state
        active = free & ((sign != 0) | (l1 == 0))
        slope = jnp.where(active, gradient + matmul(hessian, point - start) + l1 * sign, 0)
        step = -cho_solve((cholesky(restrict(hessian, active)), True), slope)

        # A newcomer that heads the wrong way leaves again, before anything moves.
        misled = (point == 0) & (sign * step < 0)
        moved, whole = _best_move(hessian, slope, point, sign, step)
        point = jnp.where(misled.any(), point, moved)

        pull = gradient + matmul(hessian, point - start)
        excess = jnp.where(free & ~active, jnp.abs(pull) - l1 * (1 + 1e-11) - 1e-15, 0)
        entering = whole & (excess > 0) & (excess >= excess.max() / 4)
        sign = jnp.where(misled.any(), jnp.where(misled, 0, sign), jnp.sign(point) * (l1 > 0))
        done = (whole & ~entering.any()) | ~jnp.isfinite(point).all()
        return point, jnp.where(entering, -jnp.sign(pull), sign), done, rounds + 1

    def unfinished(state: Any) -> Array:
        return ~state[2] & (state[3] < 50 + 2 * len(start))

    state = start, jnp.sign(start) * (l1 > 0), jnp.array(False), jnp.array(0)
    point, _, done, _ = lax.while_loop(unfinished, improve, state)
    return point, done


def _best_move(
    hessian: Matrix, slope: Vector, point: Vector, sign: Vector, step: Vector
) -> tuple[Vector, Bool[Array, ""]]:
    """Go along ``step`` with coefficients stopping at zero; also say if none had to.

    Ending at the first stop always helps. Going further often settles many of them in one round.
    """
    stop = jnp.where(sign * step < 0, -point / step, jnp.inf)
    first = jnp.minimum(stop.min(), 1)
    lengths = jnp.maximum(first, jnp.array([0, 1 / 16, 1 / 4, 1 / 2, 1]))[:, None]
    moves = jnp.where(stop <= lengths, -point, lengths * step)
    change = (moves * (slope + matmul(moves, hessian) / 2)).sum(axis=1)
    return point + moves[jnp.argmin(change)], stop.min() > 1
