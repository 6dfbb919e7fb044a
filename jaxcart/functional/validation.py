"""Cross-validation of a tree at many values of cp."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Integer, Shaped

from jaxcart.core import metrics
from jaxcart.core.arrays import bucket, namespace, pytree, require_x64, without_callers_checks
from jaxcart.core.folds import assign_rows
from jaxcart.core.predictions import Predictions
from jaxcart.core.trees.growing.samples import Members
from jaxcart.core.trees.held_out import cut_back, score_prunings
from jaxcart.core.trees.indexing import take
from jaxcart.functional.bins import Bins
from jaxcart.functional.fitted import Tree, descend, in_use, prediction_at
from jaxcart.functional.growing import grow_tree
from jaxcart.functional.inputs import as_array, check_rows, is_traced, require
from jaxcart.runtime.compiling import bounded_jit

Metric = Callable[[Predictions], Any]


@pytree
class CrossValidation:
    """The held-out results. Their leading axes are those of ``cp``."""

    scores: Float[Array, "*cps folds"]  # NaN where undefined, or the tree is not valid.
    prediction: Shaped[Array, "*cps rows"]  # By the tree that did not see the row.
    folds: Integer[Array, " rows"]
    reached_capacity: Bool[Array, ""]
    is_valid: Bool[Array, ""]  # All trees are, and each row is in one of the folds.


@without_callers_checks()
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
    y, folds, sample_weight, counts = map(as_array, (y, folds, sample_weight, counts))
    n_rows = len(bins.X)
    for name, values in {"y": y, "folds": folds, "counts": counts}.items():
        check_rows(name, values, n_rows)
    check_rows("sample_weight", sample_weight, n_rows)
    if not (isinstance(cv, int | np.integer) and 2 <= cv <= n_rows):
        raise ValueError(
            f"cv must be a static number of folds from 2 to {n_rows}, but got {cv!r}. "
            "Pass each row's fold as folds."
        )
    counts = np.ones(n_rows, bool) if counts is None else counts
    weight = counts * (1.0 if sample_weight is None else sample_weight)
    width = n_rows if is_traced(folds) else -(-n_rows // cv)  # Of the largest fold.
    if folds is None:
        strata = np.zeros(n_rows, np.int32) if n_classes is None else y.astype(np.int32)
        seed = as_array(random_state).astype(np.uint64).reshape(1)
        xp = namespace(strata, weight, seed)
        folds = assign_rows(xp.asarray(strata), xp.asarray(weight > 0), xp.asarray(seed), int(cv))
    elif not is_traced(folds):
        width = min(bucket(int(np.unique_counts(folds).counts.max()), int(width)), n_rows)
    in_fold = folds == np.arange(cv)[:, None]
    is_valid = require({f"folds must be whole numbers from 0 to {cv - 1}.": in_fold.any(0).all()})
    if not (cp := as_array(-np.inf if cp is None else cp)).size:
        raise ValueError("cp is empty. Give at least one value.")
    if not (bins.binned.layout.has_missing or any(bins.columns.n_levels)):
        options["max_surrogates"] = 0  # No row of the table could need one.
    options |= {"n_classes": n_classes, "sample_weight": sample_weight}
    tree = grow_tree(bins, y, counts=counts * ~in_fold, cp=cp.min(), **options)
    scoring = scoring or (metrics.r2 if n_classes is None else metrics.accuracy)
    inputs = in_use(tree), is_valid, (bins.X, y, weight, folds), cp
    return _score(*inputs, scoring=scoring, width=int(width))


@partial(bounded_jit, static_argnames=("scoring", "width"))
def _score(
    tree: Tree, is_valid: Any, rows: Any, cps: jax.Array, scoring: Metric, width: int
) -> CrossValidation:
    X, y, weight, folds = rows
    roots = jnp.clip(folds.astype(jnp.int32), 0, tree.pool.n_roots - 1)
    ends, is_valid = descend(tree, X, roots[None])[0], tree.is_valid & is_valid
    lists = Members(roots == jnp.arange(tree.pool.n_roots)[:, None]).as_lists(width)
    truth = y.astype(jnp.int32 if tree.is_classifier else float)[lists.rows]
    held_out = ends[lists.rows], truth, jnp.where(lists.is_listed, weight[lists.rows], 0.0)
    scores = score_prunings(tree.pool, tree.complexity, cps.ravel(), held_out, score=scoring)
    scores = jnp.where(is_valid, jnp.moveaxis(scores, 1, -1), jnp.nan)

    def predict(cp: jax.Array) -> jax.Array:
        return take(prediction_at(tree, cut_back(tree.pool, tree.complexity, cp)), ends)

    by_cp = scores, lax.map(predict, cps.ravel())
    scores, prediction = (part.reshape(*cps.shape, *part.shape[1:]) for part in by_cp)
    return CrossValidation(scores, prediction, folds, tree.reached_capacity, is_valid.all())
