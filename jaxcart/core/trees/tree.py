"""Grown trees, as a pool of nodes and splits."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int8, Int32, Int64

from jaxcart.core.arrays import AnyArray, namespace, pytree, static, take_rows
from jaxcart.core.trees.levels import own_words
from jaxcart.core.trees.rules import Rules

LEAF = -1


@pytree
class Nodes:
    split: Int32[AnyArray, " nodes"]  # LEAF, or the node's place among the splits.
    root: Int32[AnyArray, " nodes"]
    depth: Int32[AnyArray, " nodes"]
    rows: Int32[AnyArray, " nodes"]
    weight: Float[AnyArray, "nodes classes"]
    value: Float[AnyArray, "nodes classes"]  # The class probabilities, or the mean.
    label: Int32[AnyArray, " nodes"]
    risk: Float[AnyArray, " nodes"]


@pytree
class Splits:
    node: Int32[AnyArray, " splits"]
    risk_drop: Float[AnyArray, " splits"]
    majority: Int8[AnyArray, " splits"]  # The side of rows that no rule routes; none if they stay.
    primary: Rules
    surrogates: Rules  # [splits, surrogates], best first.
    competitors: Rules  # [splits, competitors], best first.


@pytree
class Trees:
    """One or more trees, numbered level by level and from left to right.

    The roots come first, and split ``s`` has the children ``n_roots + 2 * s`` (left) and the next
    node. Everything past the first `n_splits` splits and their children is padding.
    """

    nodes: Nodes
    splits: Splits
    n_splits: Int32[AnyArray, ""]
    n_roots: int = static()
    uses_surrogates: bool = static()
    spilled: Int64[AnyArray, " words"] | None = None  # See `trees.levels`.

    @property
    def n_nodes(self) -> Any:
        return self.n_roots + 2 * self.n_splits

    def left_child(self, split: Any) -> Any:
        return self.n_roots + 2 * split

    def parent_split(self, node: Any) -> Any:
        """Negative for a root."""
        return (node - self.n_roots) >> 1


def subtree(trees: Trees, root: Any, numbers: AnyArray) -> Trees:
    """One tree of a pool, from the ascending numbers of some splits, with their ancestors'.

    Numbers past the pool's splits are padding.
    """
    xp = namespace(numbers)
    old = xp.append(root, trees.left_child(numbers)[:, None] + np.arange(2))
    nodes = jax.tree.map(lambda field: xp.take(field, old, 0, mode="clip"), trees.nodes)
    splits = jax.tree.map(lambda field: xp.take(field, numbers, 0, mode="clip"), trees.splits)
    place = xp.searchsorted(numbers, nodes.split).astype(np.int32)
    own_split = xp.where(xp.append(numbers, LEAF - 1)[place] == nodes.split, place, LEAF)
    return replace(
        trees,
        nodes=replace(nodes, split=own_split, root=xp.zeros_like(own_split)),
        splits=replace(splits, node=xp.searchsorted(old, splits.node).astype(np.int32)),
        n_splits=xp.asarray((numbers < trees.n_splits).sum(), np.int32),
        n_roots=1,
    )


def unpadded(trees: Trees, size: Any = None) -> Trees:
    """Views of a pool on the host, with room for so many splits; by default for its own."""
    nodes = take_rows(trees.nodes, slice(trees.left_child(size := size or trees.n_splits)))
    return replace(trees, nodes=nodes, splits=take_rows(trees.splits, slice(size)))


def with_own_words(tree: Trees) -> Trees:
    """A tree on the host, without the spilled words of splits that it lacks."""
    if tree.spilled is None:
        return tree
    rules = {name: getattr(tree.splits, name) for name in ("primary", "surrogates", "competitors")}
    spilled, *held = own_words(tree.spilled, *(own.levels for own in rules.values()))
    moved = {name: replace(rules[name], levels=own) for name, own in zip(rules, held, strict=True)}
    return replace(tree, splits=replace(tree.splits, **moved), spilled=spilled)


def join_trees(pools: Sequence[Trees], n_trees: int, max_splits: int) -> Trees:
    """The first trees of some unpadded pools on the host, as if they had grown in one."""
    first_root = first_node = 0
    parts = []
    for pool in pools:
        nodes = replace(pool.nodes, root=pool.nodes.root + first_root)
        parts.append((nodes, replace(pool.splits, node=pool.splits.node + first_node)))
        first_root, first_node = first_root + pool.n_roots, first_node + len(nodes.root)
    nodes, splits = jax.tree.map(lambda *fields: np.concatenate(fields), *parts)
    order = np.argsort(np.where(nodes.root < n_trees, nodes.depth, len(nodes.root)), kind="stable")
    owners = np.argsort(order).astype(np.int32)[splits.node]
    kept = np.argsort(owners)[:max_splits]
    nodes = take_rows(nodes, order[: n_trees + 2 * len(kept)])
    nodes.split[:], nodes.split[owners[kept]] = LEAF, np.arange(len(kept))
    splits = take_rows(replace(splits, node=owners), kept)
    return Trees(nodes, splits, np.array(len(kept), np.int32), n_trees, pools[0].uses_surrogates)


def importances(trees: Trees, n_features: int, counted: Any = True) -> Any:
    """[roots, features]: each `counted` split credits its gain to its feature, and to each
    surrogate its adjusted share."""
    splits, xp = trees.splits, namespace(trees.splits.node)
    primary, surrogates = splits.primary, splits.surrogates
    features = xp.column_stack([primary.feature, surrogates.feature])
    credit = xp.column_stack([xp.ones_like(primary.score), surrogates.adjusted])
    gains = credit * xp.where(counted, primary.score, 0)[:, None]
    cells = trees.nodes.root[splits.node][:, None] * n_features + features
    size = {"minlength" if xp is np else "length": trees.n_roots * n_features}
    return xp.bincount(cells.ravel(), gains.ravel(), **size).reshape(trees.n_roots, -1) * 1.0


def as_shares(credit: Any) -> Any:
    """Of the total along the last axis, unless that is 0."""
    total = credit.sum(-1, keepdims=True)
    return credit / namespace(credit).where(total > 0, total, 1)


def levels(trees: Trees) -> list[np.ndarray]:
    """The splits at each depth of a pool on the host, from the roots down."""
    depth = trees.nodes.depth[trees.splits.node[: trees.n_splits]]
    return np.split(np.arange(len(depth)), np.flatnonzero(np.diff(depth)) + 1) if len(depth) else []
