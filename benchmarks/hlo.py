"""Reading the kernels and loops of a compiled program from its text."""

import math
import re
from dataclasses import dataclass

_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.\-]+) \([^\n]*\{\n(.*?)^\}", re.S | re.M)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%([\w.\-]+) = (.*?) ([a-z][\w\-]*)\((.*?)\)(.*)$", re.M)
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier", "while"}


def sizes_of(shape):
    """The bytes of each array in a shape."""
    return [
        math.prod(map(int, filter(None, dims.split(",")))) * int(re.sub(r"\D", "", kind) or 8) // 8
        for kind, dims in _ARRAY.findall(shape)
    ]


@dataclass(frozen=True)
class Instruction:
    name: str
    shape: str
    opcode: str
    operands: list
    details: str

    def refers_to(self, role):
        found = re.search(rf"\b{role}=%([\w.\-]+)", self.details)
        return found and found[1]

    @property
    def scope(self):
        """The names of the `jax.named_scope`s around it, among other things."""
        found = re.search(r'op_name="([^"]*)"', self.details)
        return found[1] if found else ""

    @property
    def trips(self):
        """Of a loop; None if the host must read back whether it goes on."""
        found = re.search(r'"known_trip_count":\{"n":"(\d+)"', self.details)
        return found and int(found[1])


class Module:
    def __init__(self, text):
        self.computations = {}
        for is_entry, name, body in _COMPUTATION.findall(text):
            self.computations[name] = {
                name: Instruction(name, shape, opcode, re.findall(r"%([\w.\-]+)", inputs), details)
                for name, shape, opcode, inputs, details in _INSTRUCTION.findall(body)
            }
            if is_entry:
                self.entry = name

    def flat(self, computation):
        """Its instructions in the order of their launch, with those of calls and fixed loops."""
        for instruction in self.computations[computation].values():
            if instruction.opcode == "call":
                yield from self.flat(instruction.refers_to("to_apply"))
            elif instruction.opcode == "while" and instruction.trips:
                yield from list(self.flat(instruction.refers_to("body"))) * instruction.trips
            else:
                yield instruction

    def loops(self, computation):
        """The loops and branches that the host decides."""
        return [own for own in self.flat(computation) if own.opcode in ("while", "conditional")]

    def all_loops(self, computation):
        """With those inside the loops."""
        loops = self.loops(computation)
        bodies = filter(None, (loop.refers_to("body") for loop in loops))
        return loops + [inner for body in bodies for inner in self.all_loops(body)]

    def kernels(self, computation):
        """Every launch, copies too."""
        return [
            own
            for own in self.flat(computation)
            if own.opcode not in _FREE and "AllocateBuffer" not in own.details
        ]

    def trip(self, loop):
        """The kernels of one trip, but not those of the loops inside."""
        return self.kernels(loop.refers_to("condition")) + self.kernels(loop.refers_to("body"))

    def written(self, kernel):
        """Its bytes. An update in place writes at most what it is given."""
        whole = sum(sizes_of(kernel.shape))
        if kernel.opcode != "fusion":
            return whole
        fused = self.computations[kernel.refers_to("calls")]
        root = list(fused.values())[-1]
        while root.opcode == "bitcast":
            root = fused[root.operands[0]]
        update = {"scatter": 2, "dynamic-update-slice": 1}.get(root.opcode)
        if update is None:
            return whole
        return min(whole, sum(sizes_of(fused[root.operands[update]].shape)))

    def is_fill(self, kernel):
        """Whether it only writes a constant."""
        return not kernel.operands or all(name.startswith("constant") for name in kernel.operands)
