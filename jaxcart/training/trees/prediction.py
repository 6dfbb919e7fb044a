"""Running fitted trees and forests on new rows."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket, pad_rows
from jaxcart.core.backend import Backend
from jaxcart.core.trees.forest import Grove, sum_values
from jaxcart.core.trees.links import Links, links_of, routes_of
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.tree import Trees
from jaxcart.runtime.devices import on_accelerator
from jaxcart.runtime.modes import own_modes
from jaxcart.runtime.runner import Runner
from jaxcart.runtime.threads import in_parallel
from jaxcart.runtime.transfers import gather
from jaxcart.training.trees.raw_rows import borrower

Copy = TypeVar("Copy")

_GROVE_TREES = 25
_GROVE_NODES = 2**26

_copies: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def _device_copy(model: Any, device: Any, make: Callable[[], Copy]) -> Copy:
    """What `make` returns, kept for as long as the model lives, and never pickled with it."""
    copies = _copies.setdefault(model, {})
    if device not in copies:
        with own_modes():
            copies[device] = make()
    return copies[device]


def _over_rows(
    compute: Callable[..., AnyArray], X: AnyArray, device: Any, n_trees: int
) -> AnyArray:
    """``compute(run, rows, how many are real)`` on all rows: at once if they are on an
    accelerator, else in a few fixed sizes."""
    run = replace(Runner.on(device), effort="tiny" if len(X) * n_trees <= 1024 else "large")
    with own_modes(), jax.set_mesh(None):
        if on_accelerator(X) and not run.backend.is_host and len(X) * n_trees <= 2**27:
            return compute(run, jax.device_put(X, device), None)
        rows = np.asarray(X)
        size = _chunk_size(len(rows), rows.shape[1], n_trees, run.backend)
        borrow = borrower(rows, size, run.backend)

        def of_chunk(start: int) -> np.ndarray:
            chunk = jax.device_put(borrow(slice(start, start + size)), device)
            count = np.int32(min(len(rows) - start, size))
            return np.asarray(compute(run, chunk, count))[:count]

        starts = range(0, max(len(rows), 1), size)
        for start, part in zip(starts, in_parallel(of_chunk, starts), strict=True):
            if not start:
                result = np.empty((len(rows), *part.shape[1:]), part.dtype)
            result[start : start + size] = part
        return result


def _chunk_size(n_rows: int, n_features: int, n_trees: int, backend: Backend) -> int:
    """One of a few sizes; on a CPU, small enough to pad little and to occupy several threads."""
    most = min((2**20 if backend.is_host else 2**23) // n_features, 2**25 // n_trees)
    if backend.is_host:
        most = min(most, max(n_rows // 16, 4096))
    return bucket(min(n_rows, most), 16, 4)


def final_nodes(trees: Trees, X: AnyArray, device: Any, by_node: Any = None) -> AnyArray:
    """The node at which each row ends, or its entry in an array `by_node`.

    Several trees give an axis after that of the rows.
    """

    def pad() -> Links:
        length = bucket(len(trees.nodes.split), 4096, 4)
        routes = jax.tree.map(lambda a: pad_rows(a, length), routes_of(trees))
        return jax.device_put(links_of(routes, X.shape[1], _pad_words(trees.spilled)), device)

    def compute(run: Runner, *rows: Any) -> AnyArray:
        nodes = run.natively(_from_roots, links, *rows, n_roots=trees.n_roots, backend=run.backend)
        if by_node is None:
            return nodes
        if run.backend.is_host or not isinstance(X, jax.Array):
            return by_node.take(np.asarray(nodes), 0)
        return run(gather, pad_rows(by_node, len(links.word)), nodes)

    links = _device_copy(trees, device, pad)
    return _over_rows(compute, X, device, trees.n_roots)


def _from_roots(links: Links, X: Any, n_rows: Any, n_roots: int, backend: Backend) -> jax.Array:
    nodes = route(links, X, np.arange(n_roots, dtype=np.int32)[:, None], n_rows, backend=backend)
    return nodes[0] if n_roots == 1 else nodes.T


def total_values(forest: Any, X: AnyArray, device: Any, start: int, stop: int) -> AnyArray:
    """[rows, outputs]: the sum of the values of `forest.trees[start:stop]`."""
    parts = []
    groves = _device_copy(forest, device, lambda: _in_groves(forest.trees, X.shape[1], device))
    for first, roots, links, values in groves:
        own = roots[max(start - first, 0) : max(stop - first, 0)]
        size = 1 if stop - start == 1 else _GROVE_TREES
        if len(own):  # Spare trees start at the last node, a leaf of value 0.
            parts.append((links, values, pad_rows(own, size, len(links.word) - 1)))

    def compute(run: Runner, *rows: Any) -> Any:
        sums = [run.natively(sum_values, *part, *rows, backend=run.backend) for part in parts]
        return sum(map(np.asarray, sums) if run.backend.is_host else sums)

    return _over_rows(compute, X, device, min(stop - start, _GROVE_TREES))


def _in_groves(trees: tuple[Grove, ...], n_features: int, device: Any) -> list[tuple[Any, ...]]:
    """The trees in groups of one shape: each one's first tree, its roots and its arrays."""
    sizes = np.array([len(tree.leaf) for tree in trees])
    count = int(np.clip(_GROVE_NODES // sizes.max(), 1, _GROVE_TREES))
    firsts = range(0, len(sizes), count)
    most = int(np.add.reduceat(sizes, firsts).max()) + 1
    step = max(bucket(most, 1) // 16, 2**14)
    length = -(-most // step) * step
    return [(i, *_join(trees[i : i + count], length, n_features, device)) for i in firsts]


def _join(trees: tuple[Grove, ...], length: int, n_features: int, device: Any) -> tuple[Any, ...]:
    sizes = np.array([[len(tree.leaf), len(tree.values)] for tree in trees])
    roots, first_leaves = (np.cumsum(sizes, 0) - sizes).T.astype(np.int32)
    routes = jax.tree.map(
        lambda *parts: pad_rows(np.concatenate(parts), length), *(tree.routes for tree in trees)
    )
    values = pad_rows(np.concatenate([tree.values for tree in trees]), length // 2 + _GROVE_TREES)
    leaves = [tree.leaf + first for tree, first in zip(trees, first_leaves, strict=True)]
    leaf, spilled = pad_rows(np.concatenate(leaves), length, len(values) - 1), None
    if words := [tree.spilled for tree in trees if tree.spilled is not None]:
        firsts = np.cumsum([0, *map(len, words[:-1])], dtype=np.uint32).repeat(sizes[:, 0])
        routes.primary.levels[: len(firsts), 0] += firsts
        spilled = _pad_words(np.concatenate(words))
    return roots, *jax.device_put((links_of(routes, n_features, spilled, leaf), values), device)


def _pad_words(spilled: Any) -> Any:
    return None if spilled is None else pad_rows(spilled, bucket(len(spilled), 4096, 4))
