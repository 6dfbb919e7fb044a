"""Bootstrap samples, and the compact form in which a forest keeps its many trees."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32, Int64, UInt32

from jaxcart.core.arrays import AnyArray, namespace, pytree, take_rows
from jaxcart.core.backend import Backend
from jaxcart.core.trees.indexing import mix, take
from jaxcart.core.trees.links import Links, Routes, routes_of
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.tree import Trees


@pytree
class Grove:
    """Trees one after another, with values at their leaves only."""

    routes: Routes
    leaf: Int32[AnyArray, " nodes"]  # A leaf's row of `values`.
    values: Float[AnyArray, "leaves outputs"]
    spilled: Int64[AnyArray, " words"] | None = None  # See `trees.levels`.


def bootstrap(
    seeds: UInt32[AnyArray, " trees"], n_rows: Any, n_draws: int, ends: Any = None
) -> Int32[AnyArray, "trees draws"]:
    """Row numbers with replacement. Each is a hash of its seed and place, on any device.

    The rows are equally likely, unless each is given the end of its stretch of the 32-bit numbers.
    """
    xp = namespace(seeds, n_rows)
    places = xp.arange(n_draws, dtype=np.uint32)
    bits = mix(mix(places + seeds[:, None]) ^ seeds[:, None]).astype(np.uint64)
    if ends is not None:  # On a host, sorted numbers are found several times faster.
        return xp.searchsorted(ends, np.sort(bits) if xp is np else bits, "right").astype(np.int32)
    return (bits * xp.asarray(n_rows).astype(np.uint64) >> 32).astype(np.int32)


def tree_by_tree(trees: Trees) -> tuple[Grove, Any, Any]:
    """A pool's nodes ordered by tree and then padding, the gain at each, and each tree's size."""
    xp, nodes = namespace(trees.nodes.split), trees.nodes
    number = xp.arange(len(nodes.split), dtype=np.int32)
    owner = xp.where(number < trees.n_nodes, nodes.root, trees.n_roots).astype(np.int16)
    routes, values = routes_of(trees), nodes.value
    gains = xp.append(trees.splits.primary.score, 0)[nodes.split]
    if trees.n_roots > 1:
        order = xp.argsort(owner, stable=True)
        place = xp.argsort(order).astype(np.int32)
        routes = replace(routes, step=place[number + routes.step] - place)
        routes, values, gains, owner = take_rows((routes, values, gains, owner), order)
    sizes = xp.diff(xp.searchsorted(owner, xp.arange(trees.n_roots + 1, dtype=np.int16)))
    is_leaf = routes.step == 0
    leaves = xp.argsort(~is_leaf, stable=True)[: len(number) // 2 + trees.n_roots]
    leaf = xp.cumsum(is_leaf, dtype=np.int32) - 1
    return Grove(routes, leaf, values[leaves], trees.spilled), gains, sizes


def sum_values(
    links: Links,
    values: Float[AnyArray, "leaves outputs"],
    roots: Int32[AnyArray, " trees"],
    X: Float[AnyArray, "rows features"],
    n_rows: Any,
    *,
    backend: Backend,
) -> Float[Array, "rows outputs"]:
    """The sum over some trees of the values of each row's leaves. Links number the leaves."""

    def add(total: jax.Array, roots: jax.Array) -> tuple[jax.Array, None]:
        nodes = route(links, X, roots[:, None], n_rows, backend=backend)
        return total + take(values, links.leaf_number(nodes)).sum(0), None

    at_once = jnp.reshape(roots, (-1, 1) if backend.is_host else (1, -1))
    return lax.scan(add, jnp.zeros((len(X), values.shape[1])), at_once)[0]
