"""The training rows of each tree in a batch."""

from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Bool, Int32

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.native import loop, read_cell, write


@pytree
class Samples:
    """The first `size` of each tree's list, which may repeat rows."""

    rows: Int32[AnyArray, "trees entries"]
    size: Int32[AnyArray, " trees"]

    @property
    def n_entries(self) -> int:
        return self.rows.shape[1]

    def listed(self, spare: int) -> jax.Array:
        """All lists, one after another, and so many spare entries."""
        return jnp.pad(self.rows.ravel(), (0, spare))


@pytree
class Members:
    """Flags, which take a quarter of the memory, for a serial schedule to list as it needs them."""

    is_member: Bool[AnyArray, "trees rows"]
    size: Int32[AnyArray, " trees"]

    @property
    def n_entries(self) -> int:
        return self.is_member.shape[1]

    def listed(self, spare: int) -> jax.Array:
        """Without a branch: every row is written, and the next overwrites one that is no member."""

        def list_tree(tree: jax.Array, listed: jax.Array) -> jax.Array:
            def append(row: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, ...]:
                return write(state[0], state[1], row), state[1] + read_cell(
                    self.is_member, tree, row
                )

            start = listed, tree * self.n_entries
            return lax.fori_loop(0, self.n_entries, append, start, unroll=4)[0]

        return loop(len(self.size), list_tree, jnp.zeros(self.is_member.size + spare, jnp.int32))


AnySamples: TypeAlias = Samples | Members
