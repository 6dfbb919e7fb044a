"""Running fitted trees on new rows."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.tree import Trees
from jaxcart.estimators.runner import Runner
from jaxcart.estimators.trees.chunks import gather, in_parallel, is_cpu, pad_rows

_on_devices: weakref.WeakKeyDictionary[Trees, dict[Any, Trees]] = weakref.WeakKeyDictionary()


def on_device(trees: Trees, device: Any) -> Trees:
    """A copy padded to one of a few sizes, which lives as long as the original."""
    copies = _on_devices.setdefault(trees, {})
    if device not in copies:
        n_splits = bucket(int(trees.n_splits), 2048, 4)
        nodes = jax.tree.map(lambda a: pad_rows(a, trees.n_roots + 2 * n_splits), trees.nodes)
        splits = replace(
            trees.splits, competitors=jax.tree.map(lambda a: a[:, :0], trees.splits.competitors)
        )
        splits = jax.tree.map(lambda a: pad_rows(a, n_splits), splits)
        copies[device] = jax.device_put(replace(trees, nodes=nodes, splits=splits), device)
    return copies[device]


def over_rows(
    compute: Callable[..., jax.Array], trees: Trees, X: AnyArray, device: Any
) -> AnyArray:
    """``compute(trees, rows, on_cpu)`` for all rows, on a host matrix in chunks."""
    with jax.enable_x64(True):
        runner = Runner(device, is_small=len(X) <= 1024)
        run = functools.partial(runner, compute, on_device(trees, device), on_cpu=runner.on_cpu)
        if isinstance(X, jax.Array) and not is_cpu(device):
            return run(jax.device_put(X, device))
        rows = np.asarray(X)
        most = bucket((2**20 if is_cpu(device) else 2**23) // rows.shape[1], 64, 4)
        size = min(bucket(len(rows), 64, 4), most)

        def of_chunk(start: int) -> np.ndarray:
            chunk = rows[start : start + size]
            return np.asarray(run(pad_rows(chunk, size)))[: len(chunk)]

        return np.concatenate(list(in_parallel(of_chunk, range(0, max(len(rows), 1), size))))


def final_nodes(trees: Trees, X: jax.Array, *, on_cpu: bool) -> jax.Array:
    return route(trees, X, np.zeros((1, 1), np.int32), on_cpu=on_cpu)[0]


def look_up(table: np.ndarray, nodes: AnyArray) -> AnyArray:
    """The entries of a table by node, where the nodes are."""
    if not isinstance(nodes, jax.Array):
        return table.take(nodes, 0)
    with jax.enable_x64(True):
        return gather(pad_rows(table, bucket(len(table), 4096, 4)), nodes)
