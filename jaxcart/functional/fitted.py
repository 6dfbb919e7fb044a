"""A grown tree as a pytree of fixed shape, and what can be done with it."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from jaxcart.core.arrays import bucket, pytree, require_x64, static, without_callers_checks
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.links import links_of, routes_of
from jaxcart.core.trees.pruning import survives
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.tree import LEAF, Trees, as_shares, importances, unpadded
from jaxcart.functional.bins import Columns, in_whole_tiles
from jaxcart.functional.inputs import as_array, check_limits, check_scalars, is_traced
from jaxcart.training.trees.prediction import final_nodes


@pytree
class Tree:
    """A tree, or with a matrix of ``counts`` several, whose results have a leading ``trees`` axis.

    Attributes
    ----------
    reached_capacity : bool
        Growth stopped at ``max_splits``, so the deepest levels are missing.
    is_valid : bool, for each tree
        False if traced input was bad in a way that raises an error when it is concrete. The tree
        then predicts NaN, or the class -1.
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
        return _over_mapped_axes(_count_leaves, in_use(self))

    @property
    def feature_importances(self) -> Float[Array, "... features"]:
        return _over_mapped_axes(_importances, in_use(self))


@without_callers_checks()
def prune(tree: Tree, cp: Any) -> Tree:
    """Cut a tree back to the splits whose complexity is above ``cp``, which may be traced.

    The shapes stay as they are. A ``cp`` below that of the fit changes nothing.
    """
    check_scalars(cp=cp)
    check_limits(as_array(cp))
    split, complexity = _over_mapped_axes(_prune, tree, cp)
    pool = replace(tree.pool, nodes=replace(tree.pool.nodes, split=split))
    return replace(tree, pool=pool, complexity=complexity)


@without_callers_checks()
def apply(tree: Tree, X: Any) -> Int32[Array, "... rows"]:
    """The node at which each row ends, as an index into ``tree.pool.nodes``."""
    require_x64()
    X = tree.columns.read(X)
    if is_traced(tree, X) or tree.complexity.ndim > 1:
        return _over_mapped_axes(_apply, tree, X)
    with jax.core.eval_context():
        device = tree.columns.runner(X).device
        nodes = final_nodes(jax.device_get(in_use(tree).pool), X, device)
        return _as_asked(tree, jax.device_put(nodes.T.reshape(tree.pool.n_roots, -1), device))


@without_callers_checks()
def predict(tree: Tree, X: Any) -> jax.Array:
    """For each row of ``X``, the class code of least expected loss, or the mean."""
    return _over_mapped_axes(prediction_at, tree, apply(tree, X), in_axes=0)


@without_callers_checks()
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
    rows = in_whole_tiles(X)
    if roots.shape[1] > 1:
        roots = in_whole_tiles(roots.T).T
    links = links_of(routes_of(tree.pool), rows.shape[1], None)
    return route(links, rows, roots, backend=tree.columns.backend)[:, : len(X)]


def in_use(tree: Tree) -> Tree:
    """Where it is known, without most of the room that the tree did not need."""
    if is_traced(tree) or tree.complexity.ndim > 1:
        return tree
    if (size := bucket(int(tree.pool.n_splits), 1024, 4)) >= len(tree.complexity):
        return tree
    pool, complexity = jax.device_get((tree.pool, tree.complexity))
    return replace(tree, pool=unpadded(pool, size), complexity=complexity[:size])


@without_callers_checks()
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
def _prune(tree: Tree, cp: jax.Array) -> tuple[jax.Array, jax.Array]:
    split, is_kept = tree.pool.nodes.split, survives(tree.complexity, cp)
    split = jnp.where(take(is_kept, jnp.maximum(split, 0)), split, LEAF)
    return split, jnp.where(is_kept, tree.complexity, -jnp.inf)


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
    n_features = len(tree.columns.n_levels)
    credit = importances(tree.pool, n_features, tree.complexity > -jnp.inf)
    return _as_asked(tree, as_shares(credit))
