"""Grow once, prune many: held-out rows are routed once, and then scored at every cp."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int32

from jaxcart.core.arrays import AnyArray, namespace, take_rows
from jaxcart.core.backend import Backend
from jaxcart.core.native import loop
from jaxcart.core.predictions import Predictions
from jaxcart.core.trees.links import links_of, routes_of
from jaxcart.core.trees.pruning import survives
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.tree import Nodes, Trees


def route_held_out(trees: Trees, X: Any, roots: Any, *, backend: Backend) -> jax.Array:
    """Where each row of `X` ends. A row whose root is negative is padding."""
    links = links_of(routes_of(trees), X.shape[1], trees.spilled)
    return route(links, X, jnp.maximum(roots, 0)[None], backend=backend)[0]


def cut_back(
    trees: Trees, complexity: Float[AnyArray, " splits"], cps: Any
) -> Int32[AnyArray, "*cps nodes"]:
    """The ancestor at which a row that ended at each node ends instead, in the pruned trees."""
    xp, roots = namespace(complexity, cps), np.arange(trees.n_roots, dtype=np.int32)
    parents = xp.append(roots, xp.repeat(trees.splits.node, 2))
    above = xp.append(np.full(len(roots), np.inf), xp.repeat(complexity, 2))
    is_reached = survives(above, xp.asarray(cps)[..., None])
    ends = xp.where(is_reached, xp.arange(len(parents), dtype=np.int32), parents)
    depth = trees.nodes.depth.max()  # Each jump doubles how far a row can have climbed.
    if xp is not np:
        return loop(32 - lax.clz(depth), lambda _, a: xp.take_along_axis(a, a, -1), ends)
    for _ in range(int(depth).bit_length()):
        ends = np.take_along_axis(ends, ends, -1)
    return ends


def predictions_at(
    nodes: Nodes, ends: Any, truth: Any, weight: Any, variance: Any = None, *, proba: bool
) -> Predictions:
    """Of classes if the truth is integers, else of numbers."""
    if truth.dtype.kind == "f":
        return Predictions(truth, weight, nodes.value[ends, 0], None, variance)
    return Predictions(truth, weight, nodes.label[ends], nodes.value[ends] if proba else None)


def score_prunings(
    trees: Trees,
    complexity: Float[AnyArray, " splits"],
    cps: Float[AnyArray, " cps"],
    held_out: tuple[Any, Any, Any],
    *,
    score: Callable[[Predictions], Any],
    at_once: int | None = None,
) -> Any:
    """[cps, folds, ...] scores, from each fold's [folds, rows] ends, truths and weights."""

    def at(cp: jax.Array) -> Any:
        nodes = take_rows(trees.nodes, cut_back(trees, complexity, cp))

        def of_fold(ends: jax.Array, truth: jax.Array, weight: jax.Array) -> Any:
            return score(predictions_at(nodes, ends.astype(jnp.uint32), truth, weight, proba=True))

        return jax.vmap(of_fold)(*held_out)

    return lax.map(at, cps, batch_size=at_once)
