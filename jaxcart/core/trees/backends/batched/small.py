"""Nodes of at most a page of rows, which cost that page instead of all their bins.

Each row's code is replaced by its rank in the node, so a lane has a bin for each entry of the page.
"""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.trees.backends.batched.search import DenseHistograms, along
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.frontier import Waiting
from jaxcart.core.trees.growing.histograms import Cut, Score, Source
from jaxcart.core.trees.growing.lanes import Features, Lanes
from jaxcart.core.trees.growing.schedule import PAGE
from jaxcart.core.trees.growing.spans import rows_of_pages
from jaxcart.core.trees.indexing import NOWHERE


@dataclass(frozen=True)
class RankHistograms(DenseHistograms):
    by_group: dict[int, tuple[Sums, Any]]  # By first lane: the sums, and the bin of each rank.

    def of(self, lanes: Lanes) -> Sums:
        return self.by_group[lanes.first_lane][0]

    def levels(self, lanes: Lanes) -> jax.Array | None:
        return self.by_group[lanes.first_lane][1]

    def best_threshold(self, lanes: Lanes, score: Score) -> Cut:
        cut = super().best_threshold(lanes, score)
        if (bins := self.levels(lanes)) is None:
            return cut
        place, above = along(bins, jnp.stack([cut.place, cut.above]))
        return replace(cut, place=place, above=above)


def count_small(source: Source, listed: Any, nodes: Waiting, features: Features) -> RankHistograms:
    binned, backend = source.binned, source.schedule.backend
    valid = lax.iota(jnp.int32, PAGE) < nodes.spans.size[:, None]
    rows = rows_of_pages(listed, nodes.spans.start, valid, backend).T[..., None]
    label, limbs = source.stats.at(rows, nodes.root[:, None])
    classes = lax.iota(jnp.int32, source.stats.encoding.n_classes)[:, None, None]
    in_class = True if label is None else label[:, None, None] == classes

    def of_group(lanes: Lanes) -> tuple[Sums, Any]:
        """The axes are those of `Histograms.of`, after one for the rows."""
        codes = binned.codes(rows, lanes.columns) - binned.layout.has_missing
        codes = jnp.where(valid.T[..., None] & (codes >= 0), codes, NOWHERE)
        places, is_wide = codes, lanes.group.bins > PAGE
        if is_wide:
            ranks = (codes[:, None] < codes).sum(0, dtype=jnp.int32)
            places = jnp.where(codes == NOWHERE, NOWHERE, ranks)
        in_bin = places[:, None] == lax.iota(jnp.int32, min(lanes.group.bins, PAGE))[:, None, None]
        addends = jnp.int32(1), *(limb[:, None, None] for limb in limbs)
        is_added = in_bin[:, :, None] & in_class
        sums = tuple(jnp.where(is_added, own, 0).sum(0, dtype=own.dtype) for own in addends)
        return sums, jnp.where(in_bin, codes[:, None], 0).max(0) if is_wide else None

    return RankHistograms(backend, (), {lanes.first_lane: of_group(lanes) for lanes in features})
