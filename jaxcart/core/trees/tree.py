"""Grown trees, as a pool of nodes and splits."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int8, Int32

from jaxcart.core.arrays import AnyArray, pytree, static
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

    @property
    def n_nodes(self) -> Any:
        return self.n_roots + 2 * self.n_splits

    def left_child(self, split: Any) -> Any:
        return self.n_roots + 2 * split

    def parent_split(self, node: Any) -> Any:
        """Negative for a root."""
        return (node - self.n_roots) >> 1


def subtree(trees: Trees, root: int, numbers: np.ndarray, splits: Splits) -> Trees:
    """One tree of a pool on the host, from some of its `splits`, which include their ancestors."""
    old = np.append(root, trees.left_child(numbers)[:, None] + np.arange(2))
    parents = np.searchsorted(old, splits.node).astype(np.int32)
    own_split = np.full(len(old), LEAF, np.int32)
    own_split[parents] = np.arange(len(numbers))
    nodes = jax.tree.map(lambda field: field[old], trees.nodes)
    return Trees(
        replace(nodes, split=own_split, root=np.zeros_like(own_split)),
        replace(splits, node=parents),
        np.array(len(numbers), np.int32),
        n_roots=1,
        uses_surrogates=trees.uses_surrogates,
    )


def surrogate_shares(splits: Splits) -> AnyArray:
    """[splits, surrogates]: what each surrogate is credited with, of its split's gain."""
    surrogates = splits.surrogates
    return surrogates.adjusted * (surrogates.score > 0) * splits.primary.score[:, None]


def importances(trees: Trees, n_features: int) -> np.ndarray:
    """Each split credits its gain to its feature, and to each surrogate its adjusted share."""
    primary, surrogates = trees.splits.primary, trees.splits.surrogates
    shares = surrogate_shares(trees.splits)
    own = np.bincount(primary.feature, primary.score, n_features)
    return (own + np.bincount(surrogates.feature.ravel(), shares.ravel(), n_features)).astype(float)


def levels(trees: Trees) -> list[np.ndarray]:
    """The splits at each depth of a pool on the host, from the roots down."""
    depth = trees.nodes.depth[trees.splits.node[: trees.n_splits]]
    return np.split(np.arange(len(depth)), np.flatnonzero(np.diff(depth)) + 1) if len(depth) else []
