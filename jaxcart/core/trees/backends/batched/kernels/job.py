"""What every histogram kernel is given."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.growing.spans import Spans, Tile
from jaxcart.core.trees.indexing import DROP, count_before, count_up_to, take

_MOST_EXTRA = 128


@dataclass(frozen=True)
class Job:
    source: Source
    listed: jax.Array
    spans: Spans
    drawn: jax.Array | None = None  # [slots, lanes] columns, unless each slot counts them all.

    @property
    def widths(self) -> np.ndarray:
        return self.source.binned.layout.lane_widths(self.source.draws)

    @property
    def offsets(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.widths)).astype(np.int32)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.spans.size), self.source.stats.encoding.n_classes, int(self.widths.sum())

    def read(
        self, tile: Tile, histogram: jax.Array
    ) -> tuple[jax.Array, jax.Array, tuple[Any, ...]]:
        """The rows, where the cells of their classes begin in flat histograms, and their limbs."""
        (_, n_classes, n_cells), rows = self.shape, tile.rows(self.listed)
        label, limbs = tile.stats(self.source.stats, rows)
        owner = histogram * n_classes + (0 if label is None else label.astype(jnp.int32))
        return rows, jnp.broadcast_to(owner * n_cells, rows.shape), limbs

    def codes(self, tile: Tile, rows: jax.Array) -> jax.Array:
        """[pages, entries, lanes]."""
        lanes = lax.iota(jnp.int32, len(self.widths))
        columns = lanes if self.drawn is None else take(self.drawn, tile.slot)
        return self.source.binned.codes_in_rows(rows[..., None], columns)

    def accumulate(self, histograms: jax.Array) -> jax.Array:
        """The running totals of each lane."""
        lanes = np.cumsum([0, *self.source.binned.layout.lanes(self.source.draws)])
        groups = jnp.split(histograms, self.offsets[lanes[1:-1]], -1)

        def of_group(cells: jax.Array, n_lanes: int) -> jax.Array:
            by_lane = cells.reshape(*cells.shape[:2], n_lanes, -1)
            return jnp.cumsum(by_lane, -1, cells.dtype).reshape(cells.shape)

        return jnp.concatenate(list(map(of_group, groups, np.diff(lanes).tolist())), -1)


@dataclass(frozen=True)
class Copies:
    """Extra histograms for the long spans, so that a few nodes still keep a whole GPU busy.

    Slot ``i`` has histogram ``i``, and `count[i] - 1` of the extra ones after the slots' own.
    """

    count: jax.Array
    first_extra: jax.Array
    owner: jax.Array  # The slot of each extra one; past the last slot if it is unused.

    @staticmethod
    def share(job: Job, least_rows: int) -> "Copies":
        sizes, n_extra = job.spans.size, min(len(job.spans.size) // 2 + 1, _MOST_EXTRA)
        extra = sizes // jnp.maximum(sizes.sum(dtype=jnp.int32) // n_extra + 1, least_rows)
        first = count_before(extra, backend := job.source.schedule.backend)
        owner = count_up_to(first + extra, lax.iota(jnp.int32, n_extra), backend)
        return Copies(extra + 1, first, owner)

    def histogram(self, slot: jax.Array, copy: jax.Array) -> jax.Array:
        return jnp.where(copy == 0, slot, len(self.count) + take(self.first_extra, slot) + copy - 1)

    def merge(self, histograms: jax.Array) -> jax.Array:
        """In place. Without the barriers, XLA copies the slots' own and not the extra ones."""
        n_slots = len(self.count)
        extra, owner = lax.optimization_barrier((histograms[n_slots:], self.owner))
        return lax.optimization_barrier(histograms.at[owner].add(extra, **DROP))[:n_slots]
