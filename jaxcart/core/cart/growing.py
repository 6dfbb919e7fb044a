"""Growing and pruning in one traceable call."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from jaxcart.core.arrays import bucket, pytree, require_x64, static
from jaxcart.core.cart.bins import Bins, as_array
from jaxcart.core.cart.fitted import Tree, prune
from jaxcart.core.cart.inputs import Rows, check_rows, check_scalars, encode, list_rows, screen
from jaxcart.core.compiling import bounded_jit
from jaxcart.core.trees.grower import Controls, grow, least_sizes, sum_roots
from jaxcart.core.trees.histogram.selection import portable_kernel
from jaxcart.core.trees.objective import (
    Objective,
    Regression,
    balancing_weights,
    make_classification,
)
from jaxcart.core.trees.pruning import complexities
from jaxcart.core.trees.schedule import Schedule, make_schedule
from jaxcart.core.trees.target import Encoding, Stats

_NO_LIMIT = 2**29  # Also the most rows in all samples, since three lists of them share an index.


@pytree
class Settings:
    """`grow_tree`'s options. Only the static ones change the compiled program."""

    cp: Any
    min_split: Any
    min_leaf: Any
    max_depth: Any
    class_weight: Any
    priors: Any
    loss_matrix: Any
    n_classes: int | None = static()
    criterion: str = static()
    pruning: str = static()
    is_balanced: bool = static()
    max_surrogates: int = static()
    use_surrogate: int = static()
    surrogate_style: int = static()
    max_competitors: int = static()
    max_splits: int = static()
    max_samples: int = static()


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
    criterion, pruning, max_surrogates, use_surrogate, surrogate_style, max_competitors
        As in the estimators. Static.
    max_splits : int, optional
        The static capacity of each tree, before pruning; a batch shares the total. By default it
        is enough for any tree within the size limits.
    max_samples : int, optional
        The static limit on the sum of a tree's ``counts``; by default, the number of rows.

    Returns
    -------
    Tree
        Check its ``reached_capacity`` and ``is_valid``: traced code cannot raise.
    """
    require_x64()
    if not isinstance(bins, Bins):
        raise TypeError(f"Pass bin_features(X) as bins, not {type(bins).__name__}.")
    n_rows, n_features = bins.X.shape
    min_split, min_leaf = least_sizes(min_samples_split, min_samples_leaf)
    check_scalars(
        cp=cp, min_samples_split=min_split, min_samples_leaf=min_leaf, max_depth=max_depth
    )
    max_depth = _NO_LIMIT if max_depth is None else max_depth
    max_samples = n_rows if max_samples is None else max_samples
    is_balanced = isinstance(class_weight, str) and class_weight == "balanced"
    settings = Settings(
        cp=_floats(-np.inf if cp is None else cp),
        min_split=_floats(min_split),
        min_leaf=_floats(min_leaf),
        max_depth=_floats(max_depth),
        class_weight=None if is_balanced else _floats(class_weight),
        priors=_floats(priors),
        loss_matrix=_floats(loss_matrix),
        n_classes=n_classes,
        criterion=criterion or ("squared_error" if n_classes is None else "gini"),
        pruning=pruning,
        is_balanced=is_balanced,
        max_surrogates=min(max_surrogates, n_features - 1),
        use_surrogate=use_surrogate,
        surrogate_style=surrogate_style,
        max_competitors=min(max_competitors, n_features - 1),
        max_splits=_enough(max_samples, min_leaf, max_depth) if max_splits is None else max_splits,
        max_samples=max_samples,
    )
    counts = np.ones(n_rows, np.int32) if counts is None else as_array(counts)
    rows = Rows(as_array(y), _floats(sample_weight), counts)  # type: ignore[arg-type]
    _check_inputs(rows, n_rows, settings)
    _check_options(settings)
    return _fit(bins, rows, settings)


def _floats(values: Any) -> Any:
    """One type however a value is written, so that ``cp=0`` and ``cp=0.01`` share a program."""
    return None if values is None else as_array(values).astype(np.float64)


def _enough(max_samples: int, min_leaf: Any, max_depth: Any) -> int:
    """The most splits within those of the limits that are known, rounded up to few sizes."""
    most = max_samples
    if not isinstance(min_leaf, jax.core.Tracer):
        most //= max(int(min_leaf), 1)
    if not isinstance(max_depth, jax.core.Tracer):
        most = min(most, 2 ** min(int(max_depth), 30))
    return bucket(most, 64)


def _check_inputs(rows: Rows, n_rows: int, settings: Settings) -> None:
    check_rows("y", rows.y, n_rows)
    check_rows("sample_weight", rows.weight, n_rows)
    check_rows("counts", rows.counts, n_rows, max_ndim=2)
    if settings.n_classes is None and not jnp.issubdtype(rows.y.dtype, jnp.floating):
        raise ValueError(
            f"y is {rows.y.dtype}, but there is no n_classes. Give it to classify, or convert y to "
            "floats for a regression tree."
        )
    for name in ("n_classes", "max_splits", "max_samples"):
        size = getattr(settings, name)
        if not (size is None or (isinstance(size, int | np.integer) and size > 0)):
            raise ValueError(f"{name} must be a static positive integer, but got {size!r}.")
    n_trees, each = rows.counts.size // n_rows, max(settings.max_samples, settings.max_splits)
    if not 0 < n_trees * each <= _NO_LIMIT:
        raise ValueError(
            f"A batch takes from 1 to {_NO_LIMIT:,} rows or splits in all, but got {n_trees:,} "
            f"trees of {each:,}. Grow fewer at a time, for example under jax.lax.map."
        )


def _check_options(settings: Settings) -> None:
    n_classes = settings.n_classes
    criteria = ("gini", "entropy", "misclassification") if n_classes else ("squared_error",)
    choices: dict[str, Collection[Any]] = {
        "criterion": criteria,
        "pruning": ("rpart", "exact", "impurity"),
        "use_surrogate": (0, 1, 2),
        "surrogate_style": (0, 1),
    }
    for name, allowed in choices.items():
        if (value := getattr(settings, name)) not in allowed:
            raise ValueError(
                f"With n_classes={n_classes}, {name} must be one of {allowed}, but got {value!r}."
            )
    if settings.is_balanced and n_classes is None:
        raise ValueError("class_weight is for classification. Give n_classes too.")
    for name, ndim in (("class_weight", 1), ("priors", 1), ("loss_matrix", 2)):
        if (value := getattr(settings, name)) is not None and value.shape != (n_classes,) * ndim:
            raise ValueError(f"{name} has shape {value.shape}, but n_classes is {n_classes}.")


@bounded_jit
def _fit(bins: Bins, rows: Rows, settings: Settings) -> Tree:
    # A mapped loop runs until its slowest member ends, and copies all its state at each step.
    # That keeps an accelerator busy, but a CPU is better off taking the members one at a time.
    fit = sequential_vmap(_fit_batch) if bins.columns.platform == "cpu" else _fit_batch
    tree = fit(bins, replace(rows, counts=jnp.atleast_2d(rows.counts)), settings)
    if rows.counts.ndim == 1:
        return replace(tree, is_valid=tree.is_valid[0], is_batch=False)
    return tree


def _fit_batch(bins: Bins, rows: Rows, settings: Settings) -> Tree:
    usable = ~jnp.isnan(bins.X).all(1) & _are_sound(settings)
    if settings.class_weight is not None:
        weight = settings.class_weight.at[rows.y.astype(jnp.int32)].get(mode="fill", fill_value=1)
        usable &= weight != 0
    rows, is_valid = screen(rows, usable, settings.n_classes, settings.max_samples)
    target = encode(rows, settings.n_classes, settings.max_samples, bins.columns.platform)
    samples = list_rows(rows.counts, settings.max_samples)
    schedule = _schedule(bins, target.encoding, len(rows.counts), settings)

    sums = sum_roots(target, samples, schedule)
    roots = target.encoding.decode(tuple(channel.T for channel in sums))
    objective = _objective(target.encoding, roots, settings)
    controls = _controls(objective.risk(roots), bins.X.shape[1], settings)
    pool, is_complete = grow(bins.binned, target, samples, sums, objective, controls, schedule)

    exact = settings.pruning != "rpart"
    complexity = complexities(pool, controls.max_depth, controls.min_split, exact=exact)
    is_classifier = settings.n_classes is not None
    tree = Tree(pool, complexity, ~is_complete, is_valid, bins.columns, is_classifier, True)
    return prune(tree, settings.cp)


def _are_sound(settings: Settings) -> jax.Array:
    """What the estimators check of these options, whose values are not known while tracing."""
    is_sound = ~jnp.isnan(settings.cp)
    for values in (settings.class_weight, settings.loss_matrix):
        if values is not None:
            is_sound &= (jnp.isfinite(values) & (values >= 0)).all()
    if (loss := settings.loss_matrix) is not None:
        is_sound &= ~loss.diagonal().any() & loss.any(1).all()
    if (priors := settings.priors) is not None:
        is_sound &= (priors > 0).all() & (abs(priors.sum() - 1) <= 1e-6)
    return is_sound


def _schedule(bins: Bins, encoding: Encoding, n_trees: int, settings: Settings) -> Schedule:
    return make_schedule(
        portable_kernel(bins.columns.platform),
        bins.binned.layout,
        encoding,
        draws=None,
        listed_rows=n_trees * settings.max_samples,
        max_splits=n_trees * settings.max_splits,
    )


def _objective(encoding: Encoding, roots: Stats, settings: Settings) -> Objective:
    if settings.n_classes is None:
        return Regression(encoding)
    class_weight: Any = jnp.ones_like(roots.weight)
    if settings.is_balanced:
        class_weight = balancing_weights(roots.weight.T).T
    elif settings.class_weight is not None:
        class_weight *= settings.class_weight[:, None]
    return make_classification(
        roots.weight,
        class_weight,
        priors=settings.priors,
        loss=settings.loss_matrix,
        criterion=settings.criterion,
        prunes_impurity=settings.pruning == "impurity",
    )


def _controls(root_risk: jax.Array, n_features: int, settings: Settings) -> Controls:
    def limit(value: jax.Array, least: int) -> jax.Array:
        return jnp.clip(value, least, _NO_LIMIT).astype(jnp.int32)

    n_trees = len(root_risk)
    return Controls(
        min_split=limit(settings.min_split, 1),
        min_leaf=limit(settings.min_leaf, 1),
        max_depth=limit(settings.max_depth, 0),
        alpha=jnp.where(settings.cp >= 0, settings.cp * root_risk, -jnp.inf),
        seed=jnp.zeros(n_trees, jnp.uint32),
        all_surrogates=jnp.ones(n_trees, bool),
        surrogates_ignore_missing=jnp.array(settings.surrogate_style == 1),
        threshold_shift=jnp.zeros((n_trees, n_features)),
        max_surrogates=settings.max_surrogates,
        use_surrogate=settings.use_surrogate,
        max_competitors=settings.max_competitors,
        draws=None,
    )
