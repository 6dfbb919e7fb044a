"""Dense histograms of many nodes, in which every cut is scored at once."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint

from jaxcart.core.backend import Backend
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.histograms import Cut, Histograms, Score, subset
from jaxcart.core.trees.growing.lanes import Lanes, count_rows, first_best
from jaxcart.core.trees.indexing import IN_BOUNDS

_MAX_COMPARED_LEVELS = 256  # Up to here, comparing all pairs is faster than sorting.


@dataclass(frozen=True)
class DenseHistograms(Histograms):
    backend: Backend
    sums: Sums  # [nodes, classes, cells]

    def of(self, lanes: Lanes) -> Sums:
        parts = self._with_missing(lanes)
        if self.backend.accumulates:
            parts = tuple(
                jnp.diff(part, axis=0, prepend=jnp.zeros_like(part[:1])) for part in parts
            )
        return tuple(part[-lanes.group.bins :] for part in parts)

    def running(self, lanes: Lanes) -> Sums:
        """The running totals of `of`."""
        if not self.backend.accumulates:
            return _running_totals(self.of(lanes), self.backend)
        parts = self._with_missing(lanes)
        has_missing = lanes.binned.layout.has_missing
        return tuple(part[1:] - part[0] for part in parts) if has_missing else parts

    def best_threshold(self, lanes: Lanes, score: Score) -> Cut:
        return _best_prefix(self.running(lanes), lanes, score)

    def best_in_order(self, lanes: Lanes, score: Score, keys: jax.Array, wanted: Any) -> Cut:
        order = _order(keys)
        in_order = tuple(along(part, order[:, None]) for part in self.of(lanes))
        cut = _best_prefix(_running_totals(in_order, self.backend), lanes, score)
        return replace(cut, place=along(order, cut.place[None])[0])

    def best_subset(self, lanes: Lanes, score: Score, n_bits: int, wanted: Any) -> Cut:
        """Where a node has fewer levels than there are bits, the later subsets repeat earlier
        divisions, and so lose the tie."""
        sums = self.of(lanes)
        occupied = count_rows(sums) > 0
        subsets = subset(np.arange(2**n_bits - 1, dtype=np.int32))
        bit = jnp.where(occupied, jnp.cumsum(occupied, 0, jnp.int32) - 1, n_bits)
        has_bit = (bit == lax.iota(jnp.int32, n_bits)[:, None, None, None])[:, :, None]

        def sum_subsets(channel: jax.Array) -> Any:
            by_bit = jnp.where(has_bit, channel, 0).sum(1, dtype=channel.dtype)
            members = ((subsets >> k & 1)[:, None, None, None] for k in range(n_bits))
            return sum(member * by_bit[k] for k, member in enumerate(members))

        total = tuple(channel.sum(0, dtype=channel.dtype) for channel in sums)
        return _best_of(tuple(map(sum_subsets, sums)), total, lanes, score)

    def _with_missing(self, lanes: Lanes) -> Sums:
        shape = *self.sums[0].shape[:2], lanes.columns.shape[1], -1
        parts = (channel[..., lanes.cells].reshape(shape) for channel in self.sums)
        sums = tuple(part.transpose(3, 1, 0, 2) for part in parts)
        if not self.backend.accumulates:
            return sums
        return with_layout_constraint(sums, Layout((2, 1, 3, 0)))  # As they are: no copy is needed.


def _best_prefix(running: Sums, lanes: Lanes, score: Score) -> Cut:
    cut = _best_of(running, tuple(channel[-1] for channel in running), lanes, score)
    rows = count_rows(running)
    above = (rows <= along(rows, cut.place[None])).sum(0, dtype=jnp.int32)
    return replace(cut, above=jnp.minimum(above, len(rows) - 1))


def along(values: jax.Array, places: jax.Array) -> jax.Array:
    return jnp.take_along_axis(values, places, 0, mode="promise_in_bounds")


def _best_of(firsts: Sums, total: Sums, lanes: Lanes, score: Score) -> Cut:
    best, place = first_best(score(firsts, total, lanes.features))
    first = tuple(along(channel, place[None, None])[0] for channel in firsts)
    return Cut(best, place, place, first, total)


def _running_totals(sums: Sums, backend: Backend) -> Sums:
    if not backend.is_host or len(sums[0]) <= 16:
        return tuple(jnp.cumsum(channel, 0, channel.dtype) for channel in sums)

    # On a CPU, a loop of vector additions is several times faster than XLA's cumsum.
    def add(place: jax.Array, sums: Sums) -> Sums:
        options: dict[str, Any] = {"axis": 0, "allow_negative_indices": False}
        read = partial(lax.dynamic_index_in_dim, **options)
        totals = (read(part, place - 1) + read(part, place) for part in sums)
        write = partial(lax.dynamic_update_index_in_dim, index=place, **options)
        return tuple(map(write, sums, totals))

    return lax.fori_loop(1, len(sums[0]), add, sums)


def _order(keys: jax.Array) -> jax.Array:
    """That of a stable sort along the first axis."""
    if len(keys) > _MAX_COMPARED_LEVELS:
        return jnp.argsort(keys, 0).astype(jnp.int32)
    levels, nodes, lanes = jnp.indices(keys.shape, jnp.int32)
    own, other = keys[None], keys[:, None]
    precedes = (other < own) | ((other == own) & (levels[:, None] < levels[None]))
    ranks = precedes.sum(0, dtype=jnp.int32)
    return jnp.zeros_like(ranks).at[ranks, nodes, lanes].set(levels, **IN_BOUNDS)
