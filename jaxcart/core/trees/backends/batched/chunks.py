"""Working through some nodes of a block, so that the work follows their number."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcart.core.trees.growing.records import Records
from jaxcart.core.trees.indexing import NOWHERE, count_before, count_up_to


def in_chunks(
    visit: Callable[..., Any], nodes: Any, wanted: jax.Array, size: int, state: Any, found: Records
) -> tuple[Any, Records]:
    """Go through the `wanted` nodes in their order, and write their rows of `found`.

    ``visit(state, some nodes)`` gives the next state and those rows. Nodes of zeros pad a chunk.
    """
    records, ranks = Records.of(nodes, found.backend), count_before(wanted, found.backend)
    count = ranks[-1] + wanted[-1]

    def step(before: Any) -> Any:
        done, state, found = before
        places = done + lax.iota(jnp.int32, size)
        slots, is_real = count_up_to(ranks, places, found.backend) - 1, places < count
        state, rows = visit(state, records.take(slots).rows(is_real))
        return done + size, state, found.put(jnp.where(is_real, slots, NOWHERE), rows)

    return lax.while_loop(lambda before: before[0] < count, step, (jnp.int32(0), state, found))[1:]
