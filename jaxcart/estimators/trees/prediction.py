"""Running fitted trees on new rows."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.core.native import Style
from jaxcart.core.trees.links import Links, links_of, routes_of
from jaxcart.core.trees.routing import route
from jaxcart.core.trees.tree import Trees
from jaxcart.estimators.runner import Runner
from jaxcart.estimators.threads import in_parallel
from jaxcart.estimators.trees.chunks import borrower, gather, pad_rows

Copy = TypeVar("Copy")

_copies: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()


def device_copy(model: Any, device: Any, make: Callable[[], Copy]) -> Copy:
    """What `make` returns, kept for as long as the model lives, and never pickled with it."""
    copies = _copies.setdefault(model, {})
    if device not in copies:
        with jax.enable_x64(True):
            copies[device] = make()
    return copies[device]


def over_rows(
    compute: Callable[..., AnyArray], X: AnyArray, device: Any, *, n_trees: int = 1
) -> AnyArray:
    """``compute(run, rows, how many are real)`` on all rows: at once if they are on an
    accelerator, else in a few fixed sizes."""
    run = Runner(device, "tiny" if len(X) * n_trees <= 1024 else "large")
    on_device = isinstance(X, jax.Array) and not run.on_cpu
    with jax.enable_x64(True), jax.set_mesh(None):
        if on_device and len(X) * n_trees <= 2**27:
            return compute(run, jax.device_put(X, device), None)
        rows = np.asarray(X)
        size = _chunk_size(len(rows), rows.shape[1], n_trees, run.on_cpu)

        borrow = borrower(rows, size, device)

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


def _chunk_size(n_rows: int, n_features: int, n_trees: int, on_cpu: bool) -> int:
    """One of a few sizes; on a CPU, small enough to pad little and to occupy several threads."""
    most = min((2**20 if on_cpu else 2**23) // n_features, 2**25 // n_trees)
    if on_cpu:
        most = min(most, max(n_rows // 16, 4096))
    return bucket(min(n_rows, most), 16, 4)


def final_nodes(tree: Trees, X: AnyArray, device: Any, table: Any = None) -> AnyArray:
    """The node at which each row ends, or its entry in a `table` by node."""

    def pad() -> Links:
        length = bucket(len(tree.nodes.split), 4096, 4)
        routes = jax.tree.map(lambda a: pad_rows(a, length), routes_of(tree))
        return jax.device_put(links_of(routes, X.shape[1]), device)

    def compute(run: Runner, *rows: Any) -> AnyArray:
        nodes = run.natively(_from_root, links, *rows, style=run.style)
        if table is None:
            return nodes
        if run.on_cpu or not isinstance(X, jax.Array):
            return table.take(np.asarray(nodes), 0)
        return gather(pad_rows(table, len(links.word)), nodes)

    links = device_copy(tree, device, pad)
    return over_rows(compute, X, device)


def _from_root(links: Links, X: jax.Array, n_rows: Any, *, style: Style) -> jax.Array:
    return route(links, X, np.zeros((1, 1), np.int32), n_rows, style=style)[0]
