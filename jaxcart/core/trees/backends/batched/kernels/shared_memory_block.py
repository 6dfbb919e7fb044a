"""What one block of the shared-memory kernel does, in MLIR."""

from dataclasses import dataclass
from typing import Any

from jax.experimental.mosaic import gpu as mgpu
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, gpu, llvm, memref, scf, vector

from jaxcart.core.trees.backends.batched.kernels.shared_memory import THREADS


@dataclass(frozen=True)
class BlockShape:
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


def emit_block(
    shape: BlockShape, piece: Any, group: Any, out: Any, histogram: Any, **refs: Any
) -> None:
    """Write the MLIR of one block, whose threads wait for each other between the steps."""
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


def _clear(shape: BlockShape, thread: Any, histogram: Any) -> None:
    i32 = ir.IntegerType.get_signless(32)
    for word in scf.for_(
        thread, _const(shape.classes * shape.cells * shape.cell_words), _const(THREADS)
    ):
        memref.store(_const(0, i32), histogram, [word])
        scf.yield_([])


def _add_rows(
    shape: BlockShape,
    thread: Any,
    histogram: Any,
    offsets: list[Any],
    piece: Any,
    group: Any,
    refs: Any,
) -> None:
    i32, i64 = map(ir.IntegerType.get_signless, (32, 64))
    n_columns, per_word, cell_bytes = len(offsets) - 1, 32 // shape.bits, 4 * shape.cell_words
    starts = [arith.index_cast(i32, arith.subi(offset, offsets[0])) for offset in offsets]
    origin = llvm.ptrtoint(i32, mgpu.utils.memref_ptr(histogram))
    start, stop = (_load_index(refs["pieces"], _const(end), piece) for end in (0, 1))
    for position in scf.for_(arith.addi(start, thread), stop, _const(THREADS)):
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
    shape: BlockShape, thread: Any, histogram: Any, offsets: list[Any], piece: Any, out: Any
) -> None:
    first, size = (
        _scaled(cell, shape.cell_words)
        for cell in (offsets[0], arith.subi(offsets[-1], offsets[0]))
    )
    for label in scf.for_(_const(0), _const(shape.classes), _const(1)):
        for word in scf.for_(thread, size, _const(THREADS)):
            total = memref.load(
                histogram, [arith.addi(_scaled(label, shape.cells * shape.cell_words), word)]
            )
            memref.store(total, out, [piece, label, arith.addi(first, word)])
            scf.yield_([])
        scf.yield_([])


def _const(value: int, kind: Any = None) -> Any:
    """An index, unless another type is given."""
    kind = ir.IndexType.get() if kind is None else kind
    return arith.constant(kind, value - 2**32 if value >= 2**31 else value)


def _load_index(ref: Any, *position: Any) -> Any:
    return arith.index_castui(ir.IndexType.get(), memref.load(ref, position))


def _scaled(value: Any, factor: int) -> Any:
    return arith.muli(value, _const(factor, value.type))
