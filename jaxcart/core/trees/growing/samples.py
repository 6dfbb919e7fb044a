"""The rows of each tree in a batch."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool, Int32

from jaxcart.core.arrays import AnyArray, namespace, pytree
from jaxcart.core.backend import Backend
from jaxcart.core.native import loop, read_cell, write
from jaxcart.core.trees.indexing import DROP, NOWHERE, uncleared


@pytree
class Lists:
    """The first `size` of each tree's list, which may repeat rows."""

    rows: Int32[AnyArray, "trees entries"]
    size: Int32[AnyArray, " trees"]

    @staticmethod
    def stack(lists: Sequence[np.ndarray], n_trees: int, n_entries: int) -> "Lists":
        """The trees after those that have a list get no rows."""
        rows, sizes = np.zeros((n_trees, n_entries), np.int32), np.zeros(n_trees, np.int32)
        for i, listed in enumerate(lists):
            rows[i, : len(listed)], sizes[i] = listed, len(listed)
        return Lists(rows, sizes)

    @staticmethod
    def repeating(counts: Any, n_entries: int) -> "Lists":
        """Each row as often as the [trees, rows] `counts` say."""
        numbers = np.arange(counts.shape[1], dtype=np.int32)
        if isinstance(counts, np.ndarray):
            return Lists.stack([numbers.repeat(own) for own in counts], len(counts), n_entries)
        rows = jax.vmap(lambda own: jnp.repeat(numbers, own, total_repeat_length=n_entries))(counts)
        return Lists(rows, counts.sum(1, dtype=jnp.int32))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def is_listed(self) -> Any:
        return namespace(self.size).arange(self.shape[1], dtype=np.int32) < self.size[:, None]

    def apart(self) -> list[np.ndarray]:
        lists, sizes = jax.device_get((self.rows, self.size))
        return [rows[:size] for rows, size in zip(lists, sizes, strict=True)]

    def listed(self, spare: int, backend: Backend) -> tuple[jax.Array, jax.Array]:
        """All lists one after another, then so many spare entries; and the lists' sizes."""
        room = uncleared(backend)((self.rows.size + spare,), jnp.int32)
        return lax.dynamic_update_slice(room, self.rows.ravel(), (0,)), jnp.asarray(self.size)


@pytree
class Members:
    """Flags, which take a quarter of the memory, and which the device lists as it needs them."""

    is_member: Bool[AnyArray, "trees rows"]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.is_member.shape

    def apart(self) -> list[np.ndarray]:
        return list(map(np.flatnonzero, np.asarray(self.is_member)))

    def listed(self, spare: int, backend: Backend) -> tuple[jax.Array, jax.Array]:
        n_trees, n_rows = self.shape
        room = uncleared(backend)((self.is_member.size + spare,), jnp.int32)
        if not backend.is_scalar:
            return self._listed_in(room, n_rows)

        def list_tree(tree: jax.Array, state: Any) -> Any:
            """Every row is written, and the next overwrites one that is no member: no branch."""

            def append(row: jax.Array, state: Any) -> Any:
                listed, end = state
                return write(listed, end, row), end + read_cell(self.is_member, tree, row)

            listed, end = lax.fori_loop(0, n_rows, append, (state[0], tree * n_rows), unroll=4)
            return listed, write(state[1], tree, end - tree * n_rows)

        return loop(n_trees, list_tree, (room, jnp.zeros(n_trees, jnp.int32)))

    def as_lists(self, n_entries: int) -> Lists:
        rows, sizes = self._listed_in(jnp.zeros(self.shape[0] * n_entries, jnp.int32), n_entries)
        return Lists(rows.reshape(-1, n_entries), sizes)

    def _listed_in(self, room: jax.Array, n_entries: int) -> tuple[jax.Array, jax.Array]:
        counts = jnp.cumsum(self.is_member, 1, jnp.int32)
        trees, rows = jnp.indices(self.shape, jnp.int32)
        places = jnp.where(self.is_member, trees * n_entries + counts - 1, NOWHERE)
        return room.at[places].set(rows, unique_indices=True, **DROP), counts[:, -1]


Samples: TypeAlias = Lists | Members
