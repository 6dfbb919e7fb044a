"""Hopper and later GPUs: each block adds a piece of one span into a table in shared memory.

A block reads a few words of each of its rows, and so covers the columns packed in them. The kernel
is written on Mosaic GPU, which is experimental: see `selection.py` for what guards its use.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.trees.histogram.job import Copies, Job
from jaxcart.core.trees.indexing import take
from jaxcart.core.trees.target import Sums

_THREADS = 512
_TABLE_BYTES = 96 * 1024  # What a block may use on every GPU that Mosaic supports.
_MAX_EXTRA_BLOCKS = 512


def can_run(job: Job) -> bool:
    return job.drawn is None and _words_per_block(job) > 0


def histogram(job: Job) -> Sums:
    n_slots = len(job.spans.size)
    n_extra = min(n_slots, _MAX_EXTRA_BLOCKS)
    copies = Copies.share(job.spans, n_extra, least_rows=4 * _THREADS)
    extra_copy = jnp.arange(1, n_extra + 1, dtype=jnp.int32) - copies.first_extra[copies.owner]
    copy = jnp.append(jnp.zeros(n_slots, jnp.int32), extra_copy)
    slot = jnp.append(jnp.arange(n_slots, dtype=jnp.int32), jnp.minimum(copies.owner, n_slots - 1))
    start, size = take(job.spans.start, slot), take(job.spans.size, slot)
    rows_each = -(-size // take(copies.count, slot))
    # An unused copy begins past its span's end.
    copy = jnp.minimum(copy, take(copies.count, slot))
    pieces = start + jnp.minimum(jnp.stack([copy, copy + 1]) * rows_each, size)

    tables = (_launch(job, pieces, values) for values in (None, *job.target.limbs))
    return tuple(copies.merge(table[:n_slots], table[n_slots:]) for table in tables)


def _block_bounds(job: Job, words: int) -> np.ndarray:
    """The first cell of each block's columns, and the end of the last."""
    return np.append(job.offsets[: -1 : words * job.binned.layout.codes_per_word], job.offsets[-1])


def _words_per_block(job: Job) -> int:
    cell_bytes = job.target.encoding.n_classes * (8 if job.target.limbs else 4)
    for words in (4, 2, 1):
        fits = np.diff(_block_bounds(job, words)).max() * cell_bytes <= _TABLE_BYTES
        if fits and job.binned.layout.n_words % words == 0:
            return words
    return 0


def _launch(job: Job, pieces: jax.Array, values: Any) -> jax.Array:
    """[pieces, classes, cells]: the number of rows, or the sum of their `values`."""
    from jax.experimental.pallas import mosaic_gpu as plgpu

    _, n_classes, n_cells = job.shape
    words = _words_per_block(job)
    bounds = _block_bounds(job, words)
    columns = words * job.binned.layout.codes_per_word
    offsets = np.pad(job.offsets, (0, -len(job.widths) % columns), mode="edge")
    shape = _BlockShape(
        words,
        job.binned.layout.bits,
        n_classes,
        int(np.diff(bounds).max()),
        1 if values is None else 2,
    )
    inputs = {"pieces": pieces, "offsets": offsets, "listed": job.listed, "words": job.binned.words}
    inputs |= {"label": job.target.label, "values": values}
    inputs = {name: array for name, array in inputs.items() if array is not None}

    def body(_: Any, piece: Any, group: Any, out: Any, table: Any, *refs: Any) -> None:
        _emit_block(shape, piece, group, out, table, **dict(zip(inputs, refs, strict=True)))

    # JAX 0.12 wants inputs declared read-only; earlier releases have no such field.
    declares_writes = any(field.name == "write" for field in dataclasses.fields(plgpu.RefType))
    access: dict[str, Any] = {"write": False} if declares_writes else {}
    read_only = plgpu.RefType(**access)
    axes = ("piece", "group")

    def entry(*refs: Any) -> None:
        *read, out, table = refs
        kinds = (plgpu.Layout.WG_SPLAT(()),) * 2 + (plgpu.RefType(),) * 2 + (read_only,) * len(read)
        plgpu.inline_mgpu(arg_types=kinds)(body)(*map(lax.axis_index, axes), out, table, *read)

    n_pieces = pieces.shape[1]
    tables = plgpu.kernel(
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
        return tables
    return lax.bitcast_convert_type(tables.reshape(n_pieces, n_classes, n_cells, 2), jnp.int64)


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
    shape: _BlockShape, piece: Any, group: Any, out: Any, table: Any, **refs: Any
) -> None:
    """Write the MLIR of one block: clear its table, add its rows, and copy the table out."""
    from jax.experimental.mosaic import gpu as mgpu
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import arith, gpu, llvm, memref, scf, vector

    index, i32, i64 = ir.IndexType.get(), *map(ir.IntegerType.get_signless, (32, 64))
    piece, group = (arith.index_cast(index, axis.registers.flat[0]) for axis in (piece, group))
    thread, per_word = gpu.thread_id(gpu.Dimension.x), 32 // shape.bits

    def const(value: int, kind: Any = index) -> Any:
        return arith.constant(kind, value - 2**32 if value >= 2**31 else value)

    def load_index(name: str, *position: Any) -> Any:
        return arith.index_castui(index, memref.load(refs[name], position))

    def scaled(value: Any, factor: int) -> Any:
        return arith.muli(value, const(factor, value.type))

    for word in scf.for_(
        thread, const(shape.classes * shape.cells * shape.cell_words), const(_THREADS)
    ):
        memref.store(const(0, i32), table, [word])
        scf.yield_([])
    gpu.barrier()

    n_columns, cell_bytes = shape.words * per_word, 4 * shape.cell_words
    first_column = scaled(group, n_columns)
    offsets = [
        load_index("offsets", arith.addi(first_column, const(k))) for k in range(n_columns + 1)
    ]
    starts = [arith.index_cast(i32, arith.subi(offset, offsets[0])) for offset in offsets]
    origin = llvm.ptrtoint(i32, mgpu.utils.memref_ptr(table))
    start, stop = (load_index("pieces", const(end), piece) for end in (0, 1))
    for position in scf.for_(arith.addi(start, thread), stop, const(_THREADS)):
        row, base, addend = load_index("listed", position), origin, []
        kind = ir.VectorType.get((shape.words,), i32)
        words = vector.load(
            kind, refs["words"], [row, scaled(group, shape.words)], alignment=4 * shape.words
        )
        if "label" in refs:
            label = arith.index_cast(i32, load_index("label", row))
            base = arith.addi(base, scaled(label, shape.cells * cell_bytes))
        if "values" in refs:
            value = memref.load(refs["values"], [row])
            addend = [
                arith.trunci(i32, half) for half in (value, arith.shrui(value, const(32, i64)))
            ]
        for k in range(n_columns):
            with mgpu.when(arith.cmpi(arith.CmpIPredicate.ult, starts[k], starts[-1])):
                code = vector.extract(words, [], [k // per_word])
                code = arith.shrui(code, const(k % per_word * shape.bits, i32))
                code = arith.andi(code, const(2**shape.bits - 1, i32))
                operands = [
                    arith.addi(base, scaled(arith.addi(code, starts[k]), cell_bytes)),
                    *addend,
                ]
                ptx, constraints = _ADD if addend else _COUNT, ",".join("r" * len(operands))
                llvm.inline_asm(
                    ir.Type.parse("!llvm.void"), operands, ptx, constraints, has_side_effects=True
                )
        scf.yield_([])
    gpu.barrier()

    first, size = (
        scaled(cell, shape.cell_words) for cell in (offsets[0], arith.subi(offsets[-1], offsets[0]))
    )
    for label in scf.for_(const(0), const(shape.classes), const(1)):
        for word in scf.for_(thread, size, const(_THREADS)):
            total = memref.load(
                table, [arith.addi(scaled(label, shape.cells * shape.cell_words), word)]
            )
            memref.store(total, out, [piece, label, arith.addi(first, word)])
            scf.yield_([])
        scf.yield_([])
