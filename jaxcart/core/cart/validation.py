"""Cross-validation of a tree at many values of cp, in one traceable call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Integer, Shaped

from jaxcart.core import metrics
from jaxcart.core.arrays import namespace, pytree, require_x64
from jaxcart.core.cart.bins import Bins, as_array
from jaxcart.core.cart.fitted import Tree, descend, prediction_at, value_at
from jaxcart.core.cart.growing import grow_tree
from jaxcart.core.cart.inputs import check_rows
from jaxcart.core.compiling import bounded_jit
from jaxcart.core.folds import assign_rows
from jaxcart.core.predictions import Predictions
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.pruning import survives

Metric = Callable[[Predictions], Any]


@pytree
class CrossValidation:
    """The held-out results. Their leading axes are those of ``cp``."""

    scores: Float[Array, "*cps folds"]  # NaN in a fold whose tree is not valid.
    prediction: Shaped[Array, "*cps rows"]  # By the tree that did not see the row.
    folds: Integer[Array, " rows"]
    reached_capacity: Bool[Array, ""]
    is_valid: Bool[Array, ""]  # All trees are, and each row is in one of the folds.


def cross_validate(
    bins: Bins,
    y: Any,
    *,
    cv: int = 10,
    folds: Any = None,
    scoring: Metric | None = None,
    random_state: Any = 0,
    n_classes: int | None = None,
    sample_weight: Any = None,
    counts: Any = None,
    cp: Any = 0.01,
    **options: Any,
) -> CrossValidation:
    """Score a tree on held-out rows, at one ``cp`` or at an array of them.

    All folds grow in one batch at the lowest ``cp``, and each row is routed once. It works under
    ``jit``, ``vmap`` and ``scan``, in 64-bit mode.

    Parameters
    ----------
    bins, y, n_classes, **options
        As in `grow_tree`.
    cv : int, default=10
        The number of folds. Static.
    folds : array of shape (rows,), optional
        The fold, below ``cv``, that holds out each row. By default the rows are shuffled, within
        each class, into the folds that `GridSearchCV` makes from the same ``random_state``.
    scoring : callable, optional
        A static function of `Predictions`, such as those of `jaxcart.core.metrics`. By default
        accuracy, or R².
    random_state : int, default=0
    sample_weight, counts : array of shape (rows,), optional
        They weight the scores too. The copies of a row stay in one fold.
    cp : float, array or None, default=0.01

    Returns
    -------
    CrossValidation
    """
    require_x64()
    y, folds, sample_weight, counts = (
        None if values is None else as_array(values) for values in (y, folds, sample_weight, counts)
    )
    n_rows = len(bins.X)
    for name, values in {"y": y, "folds": folds, "counts": counts}.items():
        check_rows(name, values, n_rows)
    check_rows("sample_weight", sample_weight, n_rows)
    if not (isinstance(cv, int | np.integer) and 2 <= cv <= n_rows):
        raise ValueError(
            f"cv must be a static number of folds from 2 to {n_rows}, but got {cv!r}. "
            "Pass each row's fold as folds."
        )
    counts = np.ones(n_rows, np.int32) if counts is None else counts
    weight = counts * (1.0 if sample_weight is None else sample_weight)
    if folds is None:
        strata = np.zeros(n_rows, np.int32) if n_classes is None else y.astype(np.int32)
        seed = as_array(random_state).astype(np.uint64).reshape(1)
        xp = namespace(strata, weight, seed)
        folds = assign_rows(xp.asarray(strata), xp.asarray(weight > 0), xp.asarray(seed), int(cv))
    cp = as_array(-np.inf if cp is None else cp)
    tree = grow_tree(
        bins,
        y,
        n_classes=n_classes,
        sample_weight=sample_weight,
        counts=counts * (folds != np.arange(cv)[:, None]),
        cp=cp.min(),
        **options,
    )
    scoring = scoring or (metrics.r2 if n_classes is None else metrics.accuracy)
    return _score(tree, bins.X, y, weight, folds, cp, scoring=scoring)


@partial(bounded_jit, static_argnames=("scoring",))
def _score(
    tree: Tree,
    X: jax.Array,
    y: jax.Array,
    weight: jax.Array,
    folds: jax.Array,
    cps: jax.Array,
    scoring: Metric,
) -> CrossValidation:
    roots = jnp.clip(folds.astype(jnp.int32), 0, tree.pool.n_roots - 1)
    is_valid = tree.is_valid & (roots == folds).all()
    ends = descend(tree, X, roots[None])[0]
    weights = jnp.where(roots == jnp.arange(tree.pool.n_roots)[:, None], weight.astype(float), 0)

    def at(cp: jax.Array) -> tuple[jax.Array, jax.Array]:
        nodes = _cut_back(tree, ends, cp)
        prediction = prediction_at(tree, nodes)
        truth = y.astype(prediction.dtype)
        proba = value_at(tree, nodes) if tree.is_classifier else None

        def of_fold(weight: jax.Array) -> jax.Array:
            return scoring(Predictions(truth, weight, prediction, proba))

        return jnp.where(is_valid, jax.vmap(of_fold, out_axes=-1)(weights), jnp.nan), prediction

    scores, prediction = (
        part.reshape(*cps.shape, *part.shape[1:]) for part in lax.map(at, cps.ravel())
    )
    return CrossValidation(scores, prediction, folds, tree.reached_capacity, is_valid.all())


def _cut_back(tree: Tree, ends: jax.Array, cp: jax.Array) -> jax.Array:
    """Move each row up from where it ended, past the splits that do not survive."""

    def climb(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        nodes = state[0]
        split = jnp.maximum(tree.pool.parent_split(nodes), 0)
        moves = (nodes >= tree.pool.n_roots) & ~survives(take(tree.complexity, split), cp)
        return jnp.where(moves, take(tree.pool.splits.node, split), nodes), moves.any()

    return lax.while_loop(lambda state: state[1], climb, (ends, jnp.array(True)))[0]
