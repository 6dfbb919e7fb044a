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

_THREADS = 512
_SHARED_BYTES = 96 * 1024  # What a block may use on every GPU that Mosaic supports.


def can_run(source: Source) -> bool:
    is_shared = all(limb.ndim == 1 for limb in source.stats.limbs)
    return source.draws is None and is_shared and _words_per_block(source) > 0


def count(job: Job) -> Sums:
    copies = Copies.share(job, least_rows=4 * _THREADS)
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

    _, n_classes, n_cells = job.shape
    binned, words = job.source.binned, _words_per_block(job.source)
    bounds = _block_bounds(binned.layout, words)
    columns = words * binned.layout.codes_per_word
    offsets = np.pad(job.offsets, (0, -len(job.widths) % columns), mode="edge")
    shape = _BlockShape(
        words,
        binned.layout.bits,
        n_classes,
        int(np.diff(bounds).max()),
        1 if values is None else 2,
    )
    inputs = {"pieces": pieces, "offsets": offsets, "listed": job.listed, "words": binned.words}
    inputs |= {"label": job.source.stats.label, "values": values}
    inputs = {name: array for name, array in inputs.items() if array is not None}

    def body(_: Any, piece: Any, group: Any, out: Any, histogram: Any, *refs: Any) -> None:
        _emit_block(shape, piece, group, out, histogram, **dict(zip(inputs, refs, strict=True)))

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
        num_threads=_THREADS // 128,
        thread_name="warpgroup",
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )(*inputs.values())
    if values is None:
        return histograms
    return lax.bitcast_convert_type(histograms.reshape(n_pieces, n_classes, n_cells, 2), jnp.int64)


@dataclasses.dataclass(frozen=True)
class _BlockShape:
    words: int
    bits: int
    classes: int
    cells: int
    cell_words: int


# Only 32-bit additions are native in shared memory, so a 64-bit sum is two words and a carry.
# MLIR's own atomic orders memory, which is 16 times slower than these.
_COUNT = "red.shared.add.u32 [$0], 1;"
_ADD = """{
    .reg .u32 old, top; .reg .pred any;
    atom.shared.add.u32 old, [$0], $1;
    add.cc.u32 old, old, $1; addc.u32 top, $2, 0; setp.ne.u32 any, top, 0;
    @any red.shared.add.u32 [$0+4], top;
}"""


def _emit_block(
    shape: _BlockShape, piece: Any, group: Any, out: Any, histogram: Any, **refs: Any
) -> None:
    """Write the MLIR of one block, whose threads wait for each other between the steps."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import arith, gpu

    index = ir.IndexType.get()
    piece, group = (arith.index_cast(index, axis.registers.flat[0]) for axis in (piece, group))
    thread = gpu.thread_id(gpu.Dimension.x)
    _clear(shape, thread, histogram)
    gpu.barrier()

    n_columns = shape.words * (32 // shape.bits)
    first_column = _scaled(group, n_columns)
    offsets = [
        _load_index(refs["offsets"], arith.addi(first_column, _const(k)))
        for k in range(n_columns + 1)
    ]
    _add_rows(shape, thread, histogram, offsets, piece, group, refs)
    gpu.barrier()
    _copy_out(shape, thread, histogram, offsets, piece, out)


def _clear(shape: _BlockShape, thread: Any, histogram: Any) -> None:
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import memref, scf

    i32 = ir.IntegerType.get_signless(32)
    for word in scf.for_(
        thread, _const(shape.classes * shape.cells * shape.cell_words), _const(_THREADS)
    ):
        memref.store(_const(0, i32), histogram, [word])
        scf.yield_([])


def _add_rows(
    shape: _BlockShape,
    thread: Any,
    histogram: Any,
    offsets: list[Any],
    piece: Any,
    group: Any,
    refs: Any,
) -> None:
    from jax.experimental.mosaic import gpu as mgpu
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import arith, llvm, memref, scf, vector

    i32, i64 = map(ir.IntegerType.get_signless, (32, 64))
    n_columns, per_word, cell_bytes = len(offsets) - 1, 32 // shape.bits, 4 * shape.cell_words
    starts = [arith.index_cast(i32, arith.subi(offset, offsets[0])) for offset in offsets]
    origin = llvm.ptrtoint(i32, mgpu.utils.memref_ptr(histogram))
    start, stop = (_load_index(refs["pieces"], _const(end), piece) for end in (0, 1))
    for position in scf.for_(arith.addi(start, thread), stop, _const(_THREADS)):
        row, base, addend = _load_index(refs["listed"], position), origin, []
        kind = ir.VectorType.get((shape.words,), i32)
        words = vector.load(
            kind, refs["words"], [row, _scaled(group, shape.words)], alignment=4 * shape.words
        )
        if "label" in refs:
            label = arith.index_cast(i32, _load_index(refs["label"], row))
            base = arith.addi(base, _scaled(label, shape.cells * cell_bytes))
        if "values" in refs:
            value = memref.load(refs["values"], [row])
            addend = [
                arith.trunci(i32, half) for half in (value, arith.shrui(value, _const(32, i64)))
            ]
        for k in range(n_columns):
            with mgpu.when(arith.cmpi(arith.CmpIPredicate.ult, starts[k], starts[-1])):
                code = vector.extract(words, [], [k // per_word])
                code = arith.shrui(code, _const(k % per_word * shape.bits, i32))
                code = arith.andi(code, _const(2**shape.bits - 1, i32))
                operands = [
                    arith.addi(base, _scaled(arith.addi(code, starts[k]), cell_bytes)),
                    *addend,
                ]
                ptx, constraints = _ADD if addend else _COUNT, ",".join("r" * len(operands))
                llvm.inline_asm(
                    ir.Type.parse("!llvm.void"), operands, ptx, constraints, has_side_effects=True
                )
        scf.yield_([])


def _copy_out(
    shape: _BlockShape, thread: Any, histogram: Any, offsets: list[Any], piece: Any, out: Any
) -> None:
    from jaxlib.mlir.dialects import arith, memref, scf

    first, size = (
        _scaled(cell, shape.cell_words)
        for cell in (offsets[0], arith.subi(offsets[-1], offsets[0]))
    )
    for label in scf.for_(_const(0), _const(shape.classes), _const(1)):
        for word in scf.for_(thread, size, _const(_THREADS)):
            total = memref.load(
                histogram, [arith.addi(_scaled(label, shape.cells * shape.cell_words), word)]
            )
            memref.store(total, out, [piece, label, arith.addi(first, word)])
            scf.yield_([])
        scf.yield_([])


def _const(value: int, kind: Any = None) -> Any:
    """An index, unless another type is given."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import arith

    kind = ir.IndexType.get() if kind is None else kind
    return arith.constant(kind, value - 2**32 if value >= 2**31 else value)


def _load_index(ref: Any, *position: Any) -> Any:
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import arith, memref

    return arith.index_castui(ir.IndexType.get(), memref.load(ref, position))


def _scaled(value: Any, factor: int) -> Any:
    from jaxlib.mlir.dialects import arith

    return arith.muli(value, _const(factor, value.type))
