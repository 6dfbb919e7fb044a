"""TPU: histograms as products of one-hot matrices, since its scatters run one row at a time.

A limb is cut into 8-bit digits, whose products accumulate in int32, so the sums stay exact.
"""

from dataclasses import replace
from itertools import groupby, repeat

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.trees.backends.batched.kernels.job import Job
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.schedule import PAGE
from jaxcart.core.trees.growing.spans import Tile, for_each_tile

_SHIFTS = 7 * np.arange(9)  # Eight digits of 7 bits, and a signed one of 8.
_MAX_PAGES = 128  # Far fewer rows than the 2^24 that could overflow a digit's sum.
_MAX_ONE_HOT = 2**25
_MATRIX_UNIT = 128  # The rows of a product that cost no more than one does.


def count(job: Job) -> Sums:
    (n_slots, n_classes, n_cells), schedule = job.shape, job.source.schedule
    n_digits = 1 + len(_SHIFTS) * len(job.source.stats.limbs)
    window = min(n_slots, max(1, _MATRIX_UNIT // (n_classes * n_digits)))
    last_start = n_slots - window

    def add_tile(tile: Tile, totals: Sums) -> Sums:
        rows, first_cell, limbs = job.read(tile, tile.slot)
        codes, digits = job.codes(tile, rows).reshape(rows.size, -1), _digits(limbs, rows.size)
        owner = (first_cell // n_cells).ravel()  # Its slot and class.

        # A tile's slots are consecutive, and each product serves a window of them.
        def add_window(state: tuple[jax.Array, Sums]) -> tuple[jax.Array, Sums]:
            pending, totals = state
            first = jnp.minimum(jnp.where(pending, owner // n_classes, n_slots).min(), last_start)
            owners = first * n_classes + lax.iota(jnp.int32, window * n_classes)
            member = pending & (owner == owners[:, None])
            addends = jnp.where(member, digits[:, None], 0).reshape(-1, rows.size)
            sums = lax.dot(addends, _one_hot(codes, job.widths), preferred_element_type=jnp.int32)
            parts = _join_digits(sums.reshape(n_digits, window, n_classes, n_cells))
            return pending & ~member.any(0), tuple(map(_add_at, totals, parts, repeat(first)))

        return lax.while_loop(lambda s: s[0].any(), add_window, (tile.valid.ravel(), totals))[1]

    n_pages = max(1, min(schedule.tile, _MAX_PAGES, _MAX_ONE_HOT // (PAGE * n_cells)))
    empty = job.source.stats.zeros(*job.shape)
    return for_each_tile(job.spans, replace(schedule, tile=n_pages), add_tile, empty)


def _one_hot(codes: jax.Array, widths: np.ndarray) -> jax.Array:
    """[rows, lanes] codes to [rows, cells]."""
    parts, first = [], 0
    for width, run in groupby(widths.tolist()):
        stop = first + len(list(run))
        is_code = codes[:, first:stop, None] == lax.iota(jnp.int32, width)
        parts.append(is_code.reshape(len(codes), -1))
        first = stop
    return jnp.concatenate(parts, 1).astype(jnp.int8)


def _digits(limbs: Sums, n_rows: int) -> jax.Array:
    """[digits, rows]: a 1 to count the row, and then each limb from its lowest digit up."""
    masks = np.where(_SHIFTS[-1] > _SHIFTS, 127, -1)[:, None]
    by_limb = (limb.ravel() >> _SHIFTS[:, None] & masks for limb in limbs)
    ones = jnp.ones((1, n_rows), jnp.int8)
    return jnp.concatenate([ones, *(digits.astype(jnp.int8) for digits in by_limb)])


def _join_digits(sums: jax.Array) -> Sums:
    limbs = sums[1:].astype(jnp.int64).reshape(-1, len(_SHIFTS), *sums.shape[1:])
    return sums[0], *(limbs << _SHIFTS[:, None, None, None]).sum(1)


def _add_at(channel: jax.Array, part: jax.Array, first: jax.Array) -> jax.Array:
    total = lax.dynamic_slice_in_dim(channel, first, len(part)) + part
    return lax.dynamic_update_slice_in_dim(channel, total, first, 0)
