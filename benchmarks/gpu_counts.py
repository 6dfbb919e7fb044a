"""What a job would cost a GPU: its compiled programs, weighed by the steps of a rehearsal."""

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from benchmarks.hlo import Module, sizes_of

SCOPES = "narrow", "wide", "small", "search", "surrogates", "divide", "scatter"
FLOOR_BYTES, LIVE_RATIO = 32e6, 8
ROW_BYTES = 4  # A live row counts as its entry in a list, not as its bins.


def scope_of(loop):
    return tuple(name for name in loop.scope.split("/") if name in SCOPES)


@dataclass
class GrowerCounts:
    module: Module
    program: tuple  # The call of the driver.
    steps: list

    @cached_property
    def loops(self):
        """Those of the steps, by their named scopes."""
        found = self.module.all_loops(self.module.entry)
        return {scope_of(loop): loop for loop in found if scope_of(loop)}

    @cached_property
    def sizes(self):
        """The bytes of a histogram, and the schedule of the narrow steps."""
        from jaxcart.core.trees.growing.schedule import histogram_bytes, make_schedules

        binned, stats, samples, _, controls = self.program.arguments
        given = self.program.named["backend"], binned.layout, stats.encoding, controls
        schedule = make_schedules(*given, samples.shape, ())[0]
        return histogram_bytes(binned.layout, stats.encoding, controls.draws), schedule

    def kernels(self, *inner):
        """In one trip of a step's own loop or of an inner one: the most at either width."""
        loops = (loop for scope, loop in self.loops.items() if scope[1:] == inner)
        return max(len(self.module.trip(loop)) for loop in loops)

    def written(self, scope):
        """In one trip. Histograms that are kept or added to were counted when they were made."""
        histogram, schedule = self.sizes
        return sum(
            self.module.written(kernel)
            for kernel in self.module.trip(self.loops[scope])
            if sizes_of(kernel.shape) != [schedule.n_kept * histogram] or kernel.opcode == "copy"
            if not (scope[-1] == "scatter" and kernel.scope.endswith("scatter-add"))
        )

    def trips(self, step):
        return {(step.width,): 1, **step.trips}

    def least_step_bytes(self):
        return sum(self.written(scope) for scope in self.loops if scope[0] == "narrow")

    def worst_step(self):
        """The most that a step writes, over what its live nodes and rows allow."""
        histogram, schedule = self.sizes

        def share(step):
            written = sum(self.written(scope) * n for scope, n in self.trips(step).items())
            histograms = np.where(step.node_rows <= 32, schedule.node_bytes[0], histogram)
            live = histograms + ROW_BYTES * step.node_rows
            return written / max(LIVE_RATIO * live.sum(), FLOOR_BYTES)

        return max(map(share, self.steps))

    def small_node_share(self):
        schedule = self.sizes[1]
        small = self.written(("narrow", "small")) / schedule.small_chunk
        return small / (self.written(("narrow", "search")) / schedule.chunk)

    def filled_bytes(self):
        kernels = self.module.kernels(self.module.entry)
        return sum(self.module.written(own) for own in kernels if self.module.is_fill(own))

    def loops_in_a_step(self):
        steps = (loop for scope, loop in self.loops.items() if len(scope) == 1)
        return max(len(self.module.all_loops(loop.refers_to("body"))) for loop in steps)

    def launches(self):
        by_step = map(self.trips, self.steps)
        loops = ((self.loops[scope], n) for trips in by_step for scope, n in trips.items())
        return sum(len(self.module.trip(loop)) * n for loop, n in loops)

    def read_backs(self):
        """A loop asks once for each trip, and once more to end."""

        def of_trip(scope):
            return 1 + len(self.module.loops(self.loops[scope].refers_to("body")))

        return sum(of_trip(s) * n for step in self.steps for s, n in self.trips(step).items())


def download_ratio(forest, n_bytes):
    """Over the bytes of its real nodes, each of which also has its gain."""
    trees = forest.forest_.trees
    n_nodes = sum(len(tree.leaf) for tree in trees)
    return n_bytes / (sum(field.nbytes for field in jax.tree.leaves(trees)) + 8 * n_nodes)
