"""Writing the grower's nodes and splits into the pool of its trees."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxcart.core.trees.frontier import Waiting
from jaxcart.core.trees.indexing import NOWHERE, put_each
from jaxcart.core.trees.objective import Objective
from jaxcart.core.trees.rules import empty_rules
from jaxcart.core.trees.target import Stats
from jaxcart.core.trees.tree import LEAF, Nodes, Splits, Trees


def describe(nodes: Waiting, stats: Stats, objective: Objective) -> Nodes:
    """The nodes as leaves."""
    objective = objective.of(nodes.root)
    return Nodes(
        split=jnp.full_like(nodes.node, LEAF),
        root=nodes.root,
        depth=nodes.depth,
        rows=jnp.asarray(stats.rows),
        weight=objective.weights(stats).T,
        value=objective.value(stats).T,
        label=objective.label(stats).astype(jnp.int32),
        risk=objective.risk(stats),
    )


def empty_splits(size: int, n_surrogates: int, n_competitors: int, n_words: int) -> Splits:
    return Splits(
        jnp.zeros(size, jnp.int32),
        jnp.zeros(size),
        jnp.zeros(size, jnp.int8),
        empty_rules((size,), n_words),
        empty_rules((size, n_surrogates), n_words),
        empty_rules((size, n_competitors), n_words),
    )


def start_trees(roots: Nodes, room: Splits, *, uses_surrogates: bool) -> Trees:
    spare = 2 * len(room.node)
    nodes = jax.tree.map(lambda a: jnp.pad(a, [(0, spare)] + [(0, 0)] * (a.ndim - 1)), roots)
    return Trees(nodes, room, jnp.int32(0), len(roots.root), uses_surrogates)


def record(
    trees: Trees, splits: Splits, children: Nodes, number: Any, is_split: jax.Array, *, serial: bool
) -> Trees:
    """Add the splits that are real under their numbers, each with its pair of children."""

    def place(index: Any) -> jax.Array:
        return jnp.where(is_split, index, NOWHERE)

    put = partial(put_each, serial=serial)
    pairs = [place(trees.left_child(number) + side) for side in (0, 1)]
    nodes = put(trees.nodes, jnp.stack(pairs, 1).ravel(), children)
    return replace(
        trees,
        nodes=replace(nodes, split=put(nodes.split, place(splits.node), number)),
        splits=put(trees.splits, place(number), splits),
        n_splits=trees.n_splits + is_split.sum(dtype=jnp.int32),
    )
