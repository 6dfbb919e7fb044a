"""What every histogram kernel is given."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.indexing import DROP, count_before, take
from jaxcart.core.trees.spans import Spans
from jaxcart.core.trees.target import Target


@dataclass(frozen=True)
class Job:
    binned: Binned
    target: Target
    listed: jax.Array
    spans: Spans
    drawn: jax.Array | None
    widths: tuple[int, ...]

    @property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *self.widths]).astype(np.int32)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.spans.size), self.target.encoding.n_classes, sum(self.widths)

    def first_cell(self, table: jax.Array, rows: jax.Array) -> jax.Array:
        """Where, in flattened tables, the cells of each row's class begin."""
        _, n_classes, n_cells = self.shape
        label = 0 if self.target.label is None else take(self.target.label, rows).astype(jnp.int32)
        return jnp.broadcast_to((table * n_classes + label) * n_cells, rows.shape)


@dataclass(frozen=True)
class Copies:
    """Extra tables for the long spans, so that a few nodes still keep a whole GPU busy.

    Slot ``i`` has table ``i``, and `count[i] - 1` of the extra tables that follow the slots' own.
    """

    count: jax.Array
    first_extra: jax.Array
    owner: jax.Array  # The slot of each extra table; past the last slot if it is unused.

    @staticmethod
    def share(spans: Spans, n_extra: int, least_rows: int) -> "Copies":
        rows_each = jnp.maximum(spans.size.sum(dtype=jnp.int32) // max(n_extra, 1) + 1, least_rows)
        extra = spans.size // rows_each
        first = count_before(extra)
        tables = jnp.arange(n_extra, dtype=jnp.int32)
        owner = jnp.searchsorted(first + extra, tables, side="right", method="scan_unrolled")
        return Copies(extra + 1, first, owner)

    def table(self, slot: jax.Array, copy: jax.Array) -> jax.Array:
        return jnp.where(copy == 0, slot, len(self.count) + take(self.first_extra, slot) + copy - 1)

    def merge(self, own: jax.Array, extra: jax.Array) -> jax.Array:
        return own.at[self.owner].add(extra, **DROP)
