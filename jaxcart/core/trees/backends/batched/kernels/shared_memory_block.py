"""What one block of the shared-memory kernel does, in MLIR."""

from dataclasses import dataclass
from typing import Any

from jax.experimental.mosaic import gpu as mgpu
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, gpu, llvm, memref, scf, vector

from jaxcart.core.trees.backends.batched.kernels.shared_memory import THREADS

_WARP = 32


@dataclass(frozen=True)
class BlockShape:
    lanes: int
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

    first_lane = _scaled(group, shape.lanes)
    _add_rows(shape, thread, histogram, piece, first_lane, refs)
    gpu.barrier()
    _write_running_totals(shape, thread, histogram, piece, first_lane, refs["offsets"], out)


def _clear(shape: BlockShape, thread: Any, histogram: Any) -> None:
    i32 = ir.IntegerType.get_signless(32)
    for word in scf.for_(
        thread, _const(shape.classes * shape.cells * shape.cell_words), _const(THREADS)
    ):
        memref.store(_const(0, i32), histogram, [word])
        scf.yield_([])


def _add_rows(
    shape: BlockShape, thread: Any, histogram: Any, piece: Any, first_lane: Any, refs: Any
) -> None:
    i32, cell_bytes = ir.IntegerType.get_signless(32), 4 * shape.cell_words
    lanes = [arith.addi(first_lane, _const(k)) for k in range(shape.lanes + 1)]
    offsets = [memref.load(refs["offsets"], [lane]) for lane in lanes]
    starts = [arith.subi(offset, offsets[0]) for offset in offsets]
    read_codes = _code_reader(shape, piece, lanes[:-1], refs)
    origin = llvm.ptrtoint(i32, mgpu.utils.memref_ptr(histogram))
    start, stop = (_load_index(refs["pieces"], _const(end), piece) for end in (0, 1))
    for position in scf.for_(arith.addi(start, thread), stop, _const(THREADS)):
        row, base, addend = _load_index(refs["listed"], position), origin, []
        if "label" in refs:
            label = arith.index_cast(i32, _load_index(refs["label"], row))
            base = arith.addi(base, _scaled(label, shape.cells * cell_bytes))
        if "values" in refs:
            addend = _split(memref.load(refs["values"], [row]))
        for first, code in zip(starts, read_codes(row), strict=False):
            with mgpu.when(_is_below(first, starts[-1])):
                operands = [arith.addi(base, _scaled(arith.addi(code, first), cell_bytes)), *addend]
                ptx, constraints = _ADD if addend else _COUNT, ",".join("r" * len(operands))
                llvm.inline_asm(
                    ir.Type.parse("!llvm.void"), operands, ptx, constraints, has_side_effects=True
                )
        scf.yield_([])


def _code_reader(shape: BlockShape, piece: Any, lanes: list[Any], refs: Any) -> Any:
    """What gives a row's code in each lane."""
    i32, per_word = ir.IntegerType.get_signless(32), 32 // shape.bits
    is_drawn = "drawn" in refs
    columns = [_load_index(refs["drawn"], piece, lane) for lane in lanes] if is_drawn else lanes
    places = [arith.divui(column, _const(per_word)) for column in columns]
    ranks = columns if is_drawn else map(_const, range(len(lanes)))
    shifts = [_scaled(arith.remui(rank, _const(per_word)), shape.bits) for rank in ranks]

    def read(row: Any) -> list[Any]:
        if is_drawn:
            words = [memref.load(refs["words"], [row, place]) for place in places]
        else:
            count = len(lanes) // per_word
            kind = ir.VectorType.get((count,), i32)
            loaded = vector.load(kind, refs["words"], [row, places[0]], alignment=4 * count)
            words = [vector.extract(loaded, [], [k // per_word]) for k in range(len(lanes))]
        moved = map(arith.shrui, words, (arith.index_cast(i32, shift) for shift in shifts))
        return [arith.andi(word, _const(2**shape.bits - 1, i32)) for word in moved]

    return read


def _write_running_totals(
    shape: BlockShape, thread: Any, histogram: Any, piece: Any, first: Any, offsets: Any, out: Any
) -> None:
    """A warp takes one class of one lane, and adds up as many cells at a time as it has threads."""
    warp, rank = arith.divui(thread, _const(_WARP)), arith.remui(thread, _const(_WARP))
    origin = _load_index(offsets, first)
    zero = _const(0, ir.IntegerType.get_signless(32 * shape.cell_words))

    def words_of(cell: Any) -> list[Any]:
        start = _scaled(cell, shape.cell_words)
        return [arith.addi(start, _const(k)) for k in range(shape.cell_words)]

    for task in scf.for_(warp, _const(shape.classes * shape.lanes), _const(THREADS // _WARP)):
        label = arith.divui(task, _const(shape.lanes))
        lane = arith.addi(first, arith.remui(task, _const(shape.lanes)))
        start, stop = (_load_index(offsets, arith.addi(lane, _const(end))) for end in (0, 1))
        to_shared = arith.subi(_scaled(label, shape.cells), origin)
        for base, before, _ in scf.for_(start, stop, _const(_WARP), [zero]):
            cell = arith.addi(base, rank)
            shared = arith.addi(to_shared, arith.minui(cell, arith.subi(stop, _const(1))))
            total = _join([memref.load(histogram, [word]) for word in words_of(shared)])
            for distance in (1, 2, 4, 8, 16):
                lower = _shuffle(total, f"up.b32 $0, $1, {distance}, 0")
                lower = arith.select(_is_below(rank, _const(distance)), zero, lower)
                total = arith.addi(total, lower)
            total = arith.addi(total, before)
            last = _shuffle(total, f"idx.b32 $0, $1, {_WARP - 1}, {_WARP - 1}")
            with mgpu.when(_is_below(cell, stop)):
                for word, half in zip(words_of(cell), _split(total), strict=True):
                    memref.store(half, out, [piece, label, word])
            scf.yield_([last])
        scf.yield_([])


def _shuffle(value: Any, how: str) -> Any:
    """Another thread's value."""
    ptx = f"shfl.sync.{how}, -1;"
    moved = (
        llvm.inline_asm(w.type, [w], ptx, "=r,r", has_side_effects=True) for w in _split(value)
    )
    return _join(list(moved))


def _split(value: Any) -> list[Any]:
    """Into 32-bit words, the lower first."""
    if value.type == (i32 := ir.IntegerType.get_signless(32)):
        return [value]
    return [arith.trunci(i32, half) for half in (value, arith.shrui(value, _const(32, value.type)))]


def _join(words: list[Any]) -> Any:
    if len(words) == 1:
        return words[0]
    low, high = (arith.extui(ir.IntegerType.get_signless(64), word) for word in words)
    return arith.ori(low, arith.shli(high, _const(32, high.type)))


def _is_below(value: Any, limit: Any) -> Any:
    return arith.cmpi(arith.CmpIPredicate.ult, value, limit)


def _const(value: int, kind: Any = None) -> Any:
    """An index, unless another type is given."""
    kind = ir.IndexType.get() if kind is None else kind
    return arith.constant(kind, value - 2**32 if value >= 2**31 else value)


def _load_index(ref: Any, *position: Any) -> Any:
    return arith.index_castui(ir.IndexType.get(), memref.load(ref, position))


def _scaled(value: Any, factor: int) -> Any:
    return arith.muli(value, _const(factor, value.type))
