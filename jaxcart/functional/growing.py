"""`grow_tree`: its options and their checks."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import bucket, require_x64, without_callers_checks
from jaxcart.core.trees.growing.controls import NO_LIMIT, as_limit, least_sizes
from jaxcart.functional.bins import Bins
from jaxcart.functional.fitted import Tree
from jaxcart.functional.fitting import TreeOptions, grow_now, grow_traced
from jaxcart.functional.inputs import (
    as_array,
    check_counts,
    check_limits,
    check_rows,
    check_scalars,
    check_values,
    is_traced,
)
from jaxcart.training.trees.raw_rows import padded_length


@without_callers_checks()
def grow_tree(
    bins: Bins,
    y: Any,
    *,
    n_classes: int | None = None,
    sample_weight: Any = None,
    counts: Any = None,
    cp: Any = 0.01,
    min_samples_split: Any = None,
    min_samples_leaf: Any = None,
    max_depth: Any = 30,
    criterion: str | None = None,
    pruning: str = "rpart",
    class_weight: Any = None,
    priors: Any = None,
    loss_matrix: Any = None,
    missing: str = "surrogate",
    max_surrogates: int = 5,
    use_surrogate: int = 2,
    surrogate_style: int = 0,
    max_competitors: int = 4,
    max_splits: int | None = None,
    max_samples: int | None = None,
) -> Tree:
    """Grow the tree that `CARTClassifier` or `CARTRegressor` would, pruned at ``cp``.

    It works under ``jit``, ``vmap`` and ``scan``, in 64-bit mode.

    Parameters
    ----------
    bins : Bins
        From `bin_features`.
    y : array of shape (rows,)
        Class codes from 0, or numbers.
    n_classes : int, optional
        Static. Without it, the tree is a regression tree, and ``y`` must be floats.
    sample_weight : array of shape (rows,), optional
        A row of weight 0 is absent. The size limits count rows, not weights.
    counts : array of shape (rows,) or (trees, rows), optional
        How often each row occurs: a bootstrap sample, or a mask. A matrix grows a tree for each of
        its rows in one batch, which is the quickest way to many trees.
    cp, min_samples_split, min_samples_leaf, max_depth, class_weight, priors, loss_matrix
        As in the estimators, with arrays by class code. They may be traced.
    criterion, pruning, missing, max_surrogates, use_surrogate, surrogate_style, max_competitors
        As in the estimators. Static.
    max_splits : int, optional
        The static capacity of each tree, before pruning; a batch shares the total. By default it
        is enough for any tree within the size limits.
    max_samples : int, optional
        The static limit on the sum of a tree's ``counts``; by default, the number of rows, or
        what concrete ``counts`` need.

    Returns
    -------
    Tree
        Check its ``reached_capacity`` and, since traced code cannot raise, ``is_valid``.
    """
    require_x64()
    if not isinstance(bins, Bins):
        raise TypeError(f"Pass bin_features(X) as bins, not {type(bins).__name__}.")
    n_rows = len(bins.X)
    y, weight = as_array(y), as_array(sample_weight, float)
    counts = np.ones(n_rows, bool) if counts is None else as_array(counts)
    check_rows("y", y, n_rows)
    check_rows("sample_weight", weight, n_rows)
    check_rows("counts", counts, n_rows, max_ndim=2)
    limits, is_valid = _read_limits(cp, min_samples_split, min_samples_leaf, max_depth)
    max_samples = _room_for(counts, n_rows) if max_samples is None else max_samples
    is_balanced = isinstance(class_weight, str) and class_weight == "balanced"
    options = TreeOptions(
        limits,
        class_weight=None if is_balanced else as_array(class_weight, float),
        priors=as_array(priors, float),
        loss_matrix=as_array(loss_matrix, float),
        rules=(max_surrogates, use_surrogate, surrogate_style, max_competitors),
        missing=missing,
        n_classes=n_classes,
        criterion=criterion or ("squared_error" if n_classes is None else "gini"),
        pruning=pruning,
        is_balanced=is_balanced,
        max_splits=_enough(max_samples, limits) if max_splits is None else max_splits,
        max_samples=max_samples,
    )
    _check_sizes(y, len(batch := counts.reshape(-1, n_rows)), options)
    _check_options(options)
    is_valid &= check_values(options.class_weight, options.priors, options.loss_matrix)
    inputs = bins, y, weight, batch, is_valid & check_counts(batch, max_samples), options
    if is_traced(inputs):
        tree = grow_traced(*inputs)
    else:
        with jax.core.eval_context():
            tree = grow_now(*inputs)
    return tree if counts.ndim == 2 else replace(tree, is_valid=tree.is_valid[0], is_batch=False)


def _read_limits(cp: Any, min_split: Any, min_leaf: Any, depth: Any) -> tuple[dict[str, Any], Any]:
    """As floats, so that 0 is as 0.0 is, and whether they are valid."""
    sizes = {"min_samples_split": min_split, "min_samples_leaf": min_leaf, "max_depth": depth}
    given = {name: as_array(size, float) for name, size in sizes.items() if size is not None}
    check_scalars(cp=(cp := as_array(-np.inf if cp is None else cp, float)), **given)
    is_valid = check_limits(cp, **given)
    *least, depth = (size if size is None else as_limit(size) for size in map(given.get, sizes))
    found = *least_sizes(*(as_array(size, float) for size in least)), as_limit(depth)
    limits = {name: as_array(size, float) for name, size in zip(sizes, found, strict=True)}
    return {"cp": cp, **limits}, is_valid


def _room_for(counts: Any, n_rows: int) -> int:
    """One of a few sizes."""
    most = 0 if is_traced(counts) else counts.sum(-1, dtype=float).max(initial=0)
    return padded_length(int(most), 1) if n_rows < most < np.inf else n_rows


def _enough(max_samples: int, limits: dict[str, Any]) -> int:
    """The most splits within those of the limits that are known, rounded up to few sizes."""
    most, min_leaf, max_depth = max_samples, limits["min_samples_leaf"], limits["max_depth"]
    if not is_traced(min_leaf):
        most //= max(int(min_leaf), 1)
    if not is_traced(max_depth):
        most = min(most, 2 ** min(int(max_depth), 30))
    return bucket(most, 64)


def _check_sizes(y: Any, n_trees: int, options: TreeOptions) -> None:
    if options.n_classes is None and not jnp.issubdtype(y.dtype, jnp.floating):
        raise ValueError(
            f"y is {y.dtype}, but there is no n_classes. Give it to classify, or convert y to "
            "floats for a regression tree."
        )
    for name in ("n_classes", "max_splits", "max_samples"):
        size = getattr(options, name)
        if not (size is None or (isinstance(size, int | np.integer) and size > 0)):
            raise ValueError(f"{name} must be a static positive integer, but got {size!r}.")
    if not 0 < n_trees * (each := max(options.max_samples, options.max_splits)) <= NO_LIMIT:
        raise ValueError(
            f"A batch takes from 1 to {NO_LIMIT:,} rows or splits in all, but got {n_trees:,} "
            f"trees of {each:,}. Grow fewer at a time, for example under jax.lax.map."
        )


def _check_options(options: TreeOptions) -> None:
    n_classes = options.n_classes
    criteria = ("gini", "entropy", "misclassification") if n_classes else ("squared_error",)
    choices: dict[str, Collection[Any]] = {
        "criterion": criteria,
        "pruning": ("rpart", "exact", "impurity"),
        "missing": ("surrogate", "learn"),
        "use_surrogate": (0, 1, 2),
        "surrogate_style": (0, 1),
    }
    for name, allowed in choices.items():
        if (value := (vars(options) | options.named_rules)[name]) not in allowed:
            raise ValueError(
                f"With n_classes={n_classes}, {name} must be one of {allowed}, but got {value!r}."
            )
    if options.is_balanced and n_classes is None:
        raise ValueError("class_weight is for classification. Give n_classes too.")
    for name, ndim in (("class_weight", 1), ("priors", 1), ("loss_matrix", 2)):
        if (value := getattr(options, name)) is not None and value.shape != (n_classes,) * ndim:
            raise ValueError(f"{name} has shape {value.shape}, but n_classes is {n_classes}.")
