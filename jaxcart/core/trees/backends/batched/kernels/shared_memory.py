"""Hopper and later GPUs: each block adds a piece of one span into a histogram in shared memory.

A block covers the columns packed in a few words of each row, or some of those that its node drew,
and writes out their running totals. The kernel is written on Mosaic GPU, which is experimental:
see `selection.py` for what guards its use.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.trees.backends.batched.kernels.job import Copies, Job
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.indexing import take

THREADS = 512
_MOST_DRAWN = 16  # In one block, whose loop over them is unrolled.
_SHARED_BYTES = 96 * 1024  # What a block may use on every GPU that Mosaic supports.


def can_run(source: Source) -> bool:
    is_shared = all(limb.ndim == 1 for limb in source.stats.limbs)
    return is_shared and _lanes_per_block(source) > 0


def count(job: Job) -> Sums:
    copies = Copies.share(job, least_rows=4 * THREADS)
    n_slots, n_extra = len(copies.count), len(copies.owner)
    extra_copy = jnp.arange(1, n_extra + 1, dtype=jnp.int32) - copies.first_extra[copies.owner]
    copy = jnp.append(jnp.zeros(n_slots, jnp.int32), extra_copy)
    slot = jnp.append(jnp.arange(n_slots, dtype=jnp.int32), jnp.minimum(copies.owner, n_slots - 1))
    start, size = take(job.spans.start, slot), take(job.spans.size, slot)
    rows_each = -(-size // take(copies.count, slot))
    # An unused copy begins past its span's end.
    copy = jnp.minimum(copy, take(copies.count, slot))
    pieces = start + jnp.minimum(jnp.stack([copy, copy + 1]) * rows_each, size)

    job = job if job.drawn is None else dataclasses.replace(job, drawn=take(job.drawn, slot))
    addends = None, *job.source.stats.limbs
    return tuple(copies.merge(launch(job, pieces, values)) for values in addends)


def _cells_by_block(source: Source, lanes_each: int) -> np.ndarray:
    widths = source.binned.layout.lane_widths(source.draws)
    return np.add.reduceat(widths, range(0, len(widths), lanes_each))


def _lanes_per_block(source: Source) -> int:
    """As many as fit in shared memory; 0 if too few do."""
    layout, stats = source.binned.layout, source.stats
    counts = [words * layout.codes_per_word for words in (4, 2, 1) if layout.n_words % words == 0]
    if source.draws:
        counts = [*range(min(sum(layout.lanes(source.draws)), _MOST_DRAWN), 0, -1)]
    most_cells = _SHARED_BYTES // (stats.encoding.n_classes * (8 if stats.limbs else 4))
    return next((n for n in counts if _cells_by_block(source, n).max() <= most_cells), 0)


def launch(job: Job, pieces: jax.Array, values: Any) -> jax.Array:
    """[pieces, classes, cells]: running totals of the rows, or of their `values`.

    What the job has `drawn` is by piece.
    """
    from jax.experimental.pallas import mosaic_gpu as plgpu

    from .shared_memory_block import BlockShape, emit_block  # Both are slow to import.

    _, n_classes, n_cells = job.shape
    binned, lanes = job.source.binned, _lanes_per_block(job.source)
    cells, spare = _cells_by_block(job.source, lanes), (0, -len(job.widths) % lanes)
    offsets = np.pad(job.offsets, spare, mode="edge")
    drawn = None if job.drawn is None else jnp.pad(job.drawn, ((0, 0), spare))
    cell_words = 1 if values is None else 2
    shape = BlockShape(lanes, binned.layout.bits, n_classes, int(cells.max()), cell_words)
    inputs = {"pieces": pieces, "offsets": offsets, "listed": job.listed, "words": binned.words}
    inputs |= {"label": job.source.stats.label, "values": values, "drawn": drawn}
    inputs = {name: array for name, array in inputs.items() if array is not None}

    def body(_: Any, piece: Any, group: Any, out: Any, histogram: Any, *refs: Any) -> None:
        emit_block(shape, piece, group, out, histogram, **dict(zip(inputs, refs, strict=True)))

    # JAX 0.12 wants inputs declared read-only; earlier releases have no such field.
    declares_writes = any(field.name == "write" for field in dataclasses.fields(plgpu.RefType))
    access: dict[str, Any] = {"write": False} if declares_writes else {}
    read_only = plgpu.RefType(**access)
    axes = ("piece", "group")

    def entry(*refs: Any) -> None:
        *read, out, histogram = refs
        kinds = (plgpu.Layout.WG_SPLAT(()),) * 2 + (plgpu.RefType(),) * 2 + (read_only,) * len(read)
        plgpu.inline_mgpu(arg_types=kinds)(body)(*map(lax.axis_index, axes), out, histogram, *read)

    n_pieces = pieces.shape[1]
    histograms = plgpu.kernel(
        entry,
        out_type=jax.ShapeDtypeStruct((n_pieces, n_classes, n_cells * shape.cell_words), jnp.int32),
        scratch_types=[plgpu.SMEM((n_classes * shape.cells * shape.cell_words,), jnp.int32)],
        grid=(n_pieces, len(cells)),
        grid_names=axes,
        num_threads=THREADS // 128,
        thread_name="warpgroup",
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )(*inputs.values())
    if values is None:
        return histograms
    return lax.bitcast_convert_type(histograms.reshape(n_pieces, n_classes, n_cells, 2), jnp.int64)
