"""Nodes of at most a page of rows, which cost that page instead of all their bins.

Each row's code is replaced by its rank in the node, so a lane has a bin for each entry of the page.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.trees.backends.batched.search import DenseHistograms
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.frontier import Waiting
from jaxcart.core.trees.growing.histograms import Cut, Score, Source
from jaxcart.core.trees.growing.lanes import Features, Lanes
from jaxcart.core.trees.growing.schedule import PAGE
from jaxcart.core.trees.growing.spans import rows_of_pages
from jaxcart.core.trees.indexing import NOWHERE


@dataclass(frozen=True)
class RankHistograms(DenseHistograms):
    """The `sums` are each row's own, as [rows, classes, nodes, 1]."""

    # By first lane, the [rows, nodes, lanes] codes and places. A lane of few bins keeps its codes.
    by_group: dict[int, tuple[jax.Array, jax.Array]]

    def of(self, lanes: Lanes) -> Sums:
        return self._sum_where(jnp.equal, lanes)

    def running(self, lanes: Lanes) -> Sums:
        return self._sum_where(jnp.less_equal, lanes)

    def levels(self, lanes: Lanes) -> jax.Array | None:
        return self._bins_at(lanes, _places(lanes)) if lanes.group.bins > PAGE else None

    def best_threshold(self, lanes: Lanes, score: Score) -> Cut:
        cut = super().best_threshold(lanes, score)
        if lanes.group.bins <= PAGE:
            return cut
        place, above = self._bins_at(lanes, jnp.stack([cut.place, cut.above]))
        return replace(cut, place=place, above=above)

    def _sum_where(self, compare: Any, lanes: Lanes) -> Sums:
        is_added = compare(self.by_group[lanes.first_lane][1][:, None], _places(lanes))[:, :, None]
        return tuple(_sum_rows(jnp.where(is_added, own[:, None], 0)) for own in self.sums)

    def _bins_at(self, lanes: Lanes, wanted: jax.Array) -> jax.Array:
        codes, places = self.by_group[lanes.first_lane]
        return jnp.where(places[:, None] == wanted, codes[:, None], 0).max(0)


def count_small(source: Source, listed: Any, nodes: Waiting, features: Features) -> RankHistograms:
    """Without the barriers, XLA would gather a row again for each row that it is compared with."""
    binned, backend = source.binned, source.schedule.backend
    valid = lax.iota(jnp.int32, PAGE) < nodes.spans.size[:, None]
    rows = rows_of_pages(listed, nodes.spans.start, valid, backend).T[..., None]
    label, limbs = source.stats.at(rows, nodes.root[:, None])
    classes = lax.iota(jnp.int32, source.stats.encoding.n_classes)[:, None, None]
    in_class = True if label is None else label[:, None] == classes
    addends = jnp.ones(rows.shape, jnp.int32), *limbs
    sums = tuple(jnp.where(in_class, own[:, None], 0) for own in addends)

    def of_group(lanes: Lanes) -> tuple[jax.Array, jax.Array]:
        codes = binned.codes_in_rows(rows, lanes.columns) - binned.layout.has_missing
        codes = jnp.where(valid.T[..., None] & (codes >= 0), codes, NOWHERE)
        codes = lax.optimization_barrier(codes)
        if lanes.group.bins <= PAGE:
            return codes, codes
        ranks = _sum_rows((codes[:, None] < codes).astype(jnp.int32))
        return codes, lax.optimization_barrier(jnp.where(codes == NOWHERE, NOWHERE, ranks))

    by_group = {lanes.first_lane: of_group(lanes) for lanes in features}
    return RankHistograms(backend, lax.optimization_barrier(sums), by_group)


def _places(lanes: Lanes) -> jax.Array:
    return lax.iota(jnp.int32, min(lanes.group.bins, PAGE))[:, None, None]


def _sum_rows(values: jax.Array) -> jax.Array:
    """A GPU gives a sum of 32 terms to as many threads, which is far slower than one."""
    first, second = (half.sum(0, dtype=half.dtype) for half in jnp.split(values, 2))
    return first + second
