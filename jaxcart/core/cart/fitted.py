"""A grown tree as a pytree of fixed shape, and what can be done with it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from jaxcart.core.arrays import pytree, require_x64, static
from jaxcart.core.cart.bins import Columns, as_array, in_whole_tiles
from jaxcart.core.cart.inputs import check_scalars
from jaxcart.core.native import Style
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.links import links_of, routes_of
from jaxcart.core.trees.pruning import survives
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.tree import LEAF, Trees, surrogate_shares


@pytree
class Tree:
    """A tree, or with a matrix of ``counts`` several, whose results have a leading ``trees`` axis.

    Attributes
    ----------
    reached_capacity : bool
        Growth stopped at ``max_splits``, so the deepest levels are missing.
    is_valid : bool, for each tree
        False if it had no rows, more than ``max_samples``, a negative count, a weight that is
        negative or not finite, a target that is not finite or no class code, or class weights,
        priors or losses that the estimators would refuse. It then predicts NaN, or the class -1.
    n_leaves : int, for each tree
    feature_importances : array of shape (features,), for each tree
        rpart's, summing to 1 unless the tree has no split.
    pool : Trees
        The nodes and splits, with those that were pruned away. Tree ``i`` starts at node ``i``.
    complexity : array of shape (splits,)
        The ``cp`` at which each split of the pool goes; -inf if it is gone or is padding.
    """

    pool: Trees
    complexity: Float[Array, " splits"]
    reached_capacity: Bool[Array, ""]
    is_valid: Bool[Array, "*trees"]
    columns: Columns
    is_classifier: bool = static()
    is_batch: bool = static()

    @property
    def n_leaves(self) -> Int32[Array, "..."]:
        return _over_mapped_axes(_count_leaves, self)

    @property
    def feature_importances(self) -> Float[Array, "... features"]:
        return _over_mapped_axes(_importances, self)


def prune(tree: Tree, cp: Any) -> Tree:
    """Cut a tree back to the splits whose complexity is above ``cp``, which may be traced.

    The shapes stay as they are. A ``cp`` below that of the fit changes nothing.
    """
    check_scalars(cp=cp)
    return _over_mapped_axes(_prune, tree, cp)


def apply(tree: Tree, X: Any) -> Int32[Array, "... rows"]:
    """The node at which each row ends, as an index into ``tree.pool.nodes``."""
    return _over_mapped_axes(_apply, tree, as_array(X))


def predict(tree: Tree, X: Any) -> jax.Array:
    """For each row of ``X``, the class code of least expected loss, or the mean."""
    return _over_mapped_axes(prediction_at, tree, apply(tree, X), in_axes=0)


def predict_proba(tree: Tree, X: Any) -> Float[Array, "... rows classes"]:
    """For each row of ``X``, the probabilities of the classes."""
    if not tree.is_classifier:
        raise ValueError("A regression tree has no probabilities. Grow it with n_classes.")
    return _over_mapped_axes(value_at, tree, apply(tree, X), in_axes=0)


@jax.jit
def value_at(tree: Tree, nodes: jax.Array) -> jax.Array:
    return jnp.where(_is_valid(tree, nodes)[..., None], take(tree.pool.nodes.value, nodes), jnp.nan)


@jax.jit
def prediction_at(tree: Tree, nodes: jax.Array) -> jax.Array:
    if not tree.is_classifier:
        return value_at(tree, nodes)[..., 0]
    return jnp.where(_is_valid(tree, nodes), take(tree.pool.nodes.label, nodes), -1)


def descend(tree: Tree, X: jax.Array, roots: jax.Array) -> jax.Array:
    """[starts, rows] nodes, from [starts, 1] roots or from a root for each row."""
    rows = in_whole_tiles(tree.columns.read(X))
    if roots.shape[1] > 1:
        roots = in_whole_tiles(roots.T).T
    style: Style = "tiled" if tree.columns.platform == "cpu" else "wide"
    links = links_of(routes_of(tree.pool), rows.shape[1])
    return route(links, rows, roots, style=style)[:, : len(X)]


def _over_mapped_axes(function: Any, tree: Tree, *others: Any, in_axes: int | None = None) -> Any:
    """Trees that came out of ``vmap`` or ``scan`` are stacked, and give stacked results."""
    require_x64()
    for _ in range(tree.complexity.ndim - 1):
        function = jax.vmap(function, (0, *[in_axes] * len(others)))
    return function(tree, *others)


def _is_valid(tree: Tree, nodes: jax.Array) -> jax.Array:
    return take(tree.is_valid.ravel(), take(tree.pool.nodes.root, nodes))


def _as_asked(tree: Tree, by_tree: jax.Array) -> jax.Array:
    return by_tree if tree.is_batch else by_tree[0]


@jax.jit
def _prune(tree: Tree, cp: jax.Array) -> Tree:
    nodes, is_kept = tree.pool.nodes, survives(tree.complexity, cp)
    split = jnp.where(take(is_kept, jnp.maximum(nodes.split, 0)), nodes.split, LEAF)
    # Padding nodes say 0, as if they owned the first split.
    split = jnp.where(jnp.arange(len(split)) < tree.pool.n_nodes, split, LEAF)
    pool = replace(tree.pool, nodes=replace(nodes, split=split))
    return replace(tree, pool=pool, complexity=jnp.where(is_kept, tree.complexity, -jnp.inf))


@jax.jit
def _apply(tree: Tree, X: jax.Array) -> jax.Array:
    roots = jnp.arange(tree.pool.n_roots, dtype=jnp.int32)[:, None]
    return _as_asked(tree, descend(tree, X, roots))


@jax.jit
def _count_leaves(tree: Tree) -> jax.Array:
    pool = tree.pool
    counts = jnp.ones(pool.n_roots, jnp.int32).at[pool.nodes.root].add(pool.nodes.split != LEAF)
    return _as_asked(tree, counts)


@jax.jit
def _importances(tree: Tree) -> jax.Array:
    splits = tree.pool.splits
    features = jnp.column_stack([splits.primary.feature, splits.surrogates.feature])
    gains = jnp.column_stack([splits.primary.score, surrogate_shares(splits)])
    credit = jnp.zeros((tree.pool.n_roots, len(tree.columns.n_levels)))
    credit = credit.at[take(tree.pool.nodes.root, splits.node)[:, None], features].add(
        jnp.where(tree.complexity[:, None] > -jnp.inf, gains, 0)
    )
    total = credit.sum(1, keepdims=True)
    return _as_asked(tree, credit / jnp.where(total > 0, total, 1))
