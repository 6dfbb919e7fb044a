"""Hopper and later GPUs: each block adds a piece of one span into a histogram in shared memory.

A block reads a few words of each of its rows, and so covers the columns packed in them. The kernel
is written on Mosaic GPU, which is experimental: see `selection.py` for what guards its use.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.trees.backends.batched.kernels.job import Copies, Job
from jaxcart.core.trees.binning.layout import Layout
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.indexing import take

THREADS = 512
_SHARED_BYTES = 96 * 1024  # What a block may use on every GPU that Mosaic supports.


def can_run(source: Source) -> bool:
    is_shared = all(limb.ndim == 1 for limb in source.stats.limbs)
    return source.draws is None and is_shared and _words_per_block(source) > 0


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

    addends = None, *job.source.stats.limbs
    return tuple(copies.merge(launch(job, pieces, values)) for values in addends)


def _block_bounds(layout: Layout, words: int) -> np.ndarray:
    """The first cell of each block's columns, and the end of the last."""
    return np.append(layout.offsets[: -1 : words * layout.codes_per_word], layout.offsets[-1])


def _words_per_block(source: Source) -> int:
    layout, stats = source.binned.layout, source.stats
    cell_bytes = stats.encoding.n_classes * (8 if stats.limbs else 4)
    for words in (4, 2, 1):
        fits = np.diff(_block_bounds(layout, words)).max() * cell_bytes <= _SHARED_BYTES
        if fits and layout.n_words % words == 0:
            return words
    return 0


def launch(job: Job, pieces: jax.Array, values: Any) -> jax.Array:
    """[pieces, classes, cells]: the number of rows, or the sum of their `values`."""
    from jax.experimental.pallas import mosaic_gpu as plgpu

    from .shared_memory_block import BlockShape, emit_block  # Both are slow to import.

    _, n_classes, n_cells = job.shape
    binned, words = job.source.binned, _words_per_block(job.source)
    bounds = _block_bounds(binned.layout, words)
    columns = words * binned.layout.codes_per_word
    offsets = np.pad(job.offsets, (0, -len(job.widths) % columns), mode="edge")
    cells, cell_words = int(np.diff(bounds).max()), 1 if values is None else 2
    shape = BlockShape(words, binned.layout.bits, n_classes, cells, cell_words)
    inputs = {"pieces": pieces, "offsets": offsets, "listed": job.listed, "words": binned.words}
    inputs |= {"label": job.source.stats.label, "values": values}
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
        grid=(n_pieces, len(bounds) - 1),
        grid_names=axes,
        num_threads=THREADS // 128,
        thread_name="warpgroup",
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )(*inputs.values())
    if values is None:
        return histograms
    return lax.bitcast_convert_type(histograms.reshape(n_pieces, n_classes, n_cells, 2), jnp.int64)
