"""Growing many trees, in batches that suit the device."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import bucket
from jaxcart.core.trees.grower import Controls, grow, sum_roots
from jaxcart.core.trees.histogram.selection import kernel_for
from jaxcart.core.trees.objective import Objective
from jaxcart.core.trees.pruning import complexities
from jaxcart.core.trees.samples import AnySamples, Samples
from jaxcart.core.trees.schedule import Schedule, make_schedule, table_bytes
from jaxcart.core.trees.target import Stats, Sums
from jaxcart.core.trees.tree import Trees, subtree
from jaxcart.estimators.memory import memory_of, shareable_zeros
from jaxcart.estimators.runner import Runner
from jaxcart.estimators.shards import ROWS
from jaxcart.estimators.threads import in_parallel
from jaxcart.estimators.trees.chunks import (
    gather,
    is_cpu,
    pad_rows,
    padded_length,
)
from jaxcart.estimators.trees.limits import LIST_BYTES, SEARCH_COPIES
from jaxcart.estimators.trees.table import Table

Result = TypeVar("Result")

_CPU_BATCH_ENTRIES, _CPU_BATCH_CELLS, _CPU_BATCH_TREES = 2**15, 2**19, 16  # At most.
_MOST_UNOPTIMISED_TREES = 16
_FIRST_POOL_BYTES = 2**25
_POOL_COPIES = 2  # The grower's, and what is made from it.


class Plan(Protocol):
    """Some trees to grow on one table, numbered from 0."""

    table: Table
    n_trees: int
    longest_sample: int
    expected_splits: int  # In one tree; it only saves time.
    pool_growth: int  # The ratio of the pool's sizes: compilations against spare memory.
    last_is_slowest: bool  # Its batch then comes first, so that threads end together.
    draws: int | None
    n_rules: int  # Kept for each split.

    def samples(self, numbers: np.ndarray, n_entries: int) -> AnySamples:
        """The rows of these trees. The number -1 is padding, and has none."""

    def objective_and_controls(
        self, numbers: np.ndarray, roots: Stats
    ) -> tuple[Objective, Controls]: ...


@dataclass(frozen=True)
class Batch:
    """Grown trees. Root ``i`` of the pool is tree `numbers[i]` of the plan."""

    numbers: np.ndarray
    on_device: Trees
    objective: Objective
    run: Runner
    _complexities: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)

    @functools.cached_property
    def pool(self) -> Trees:
        """The nodes and their links on the host, without padding. The rules stay on the device."""
        trees = self.on_device
        nodes, owners, n_splits = jax.device_get((trees.nodes, trees.splits.node, trees.n_splits))
        nodes = jax.tree.map(lambda a: a[: trees.n_roots + 2 * n_splits], nodes)
        return replace(
            trees,
            nodes=nodes,
            splits=replace(trees.splits, node=owners[:n_splits]),
            n_splits=n_splits,
        )

    def complexities(self, max_depth: int, min_split: int, *, exact: bool) -> np.ndarray:
        if (key := (max_depth, min_split)) not in self._complexities:
            limits = (np.array(limit, np.int32) for limit in key)
            found = self.run(complexities, self.on_device, *limits, exact=exact)
            self._complexities[key] = np.asarray(found)[: self.pool.n_splits]
        return self._complexities[key]

    def tree(self, root: int, kept: np.ndarray) -> tuple[Trees, np.ndarray]:
        """One tree on the host with only the `kept` splits, and their numbers in the pool."""
        splits = np.flatnonzero(kept & (self.pool.nodes.root[self.pool.splits.node] == root))
        if self.run.on_cpu:
            chosen = jax.tree.map(lambda a: np.asarray(a)[splits], self.on_device.splits)
        else:
            wanted = pad_rows(splits.astype(np.int32), bucket(len(splits), 2048, 8))
            chosen = jax.device_get(gather(self.on_device.splits, wanted))
            chosen = jax.tree.map(lambda a: a[: len(splits)].copy(), chosen)
        return subtree(self.pool, root, splits, chosen), splits


def grow_all(plan: Plan, use: Callable[[Batch], Result]) -> Iterator[Result]:
    """Grow the plan's trees, and yield what `use` makes of each batch on that batch's thread."""
    table = plan.table
    if table.run.size == "tiny" and plan.n_trees > _MOST_UNOPTIMISED_TREES:
        table = replace(table, run=replace(table.run, size="small"))
    n_entries = max(table.length, padded_length(plan.longest_sample, table.data.X.shape[1]))
    memory = memory_of(table.device, table.shards)
    size = _batch_size(plan, n_entries, memory)
    numbers = pad_rows(np.arange(plan.n_trees), -(-plan.n_trees // size) * size, -1).reshape(
        -1, size
    )
    schedule = _first_schedule(plan, size, n_entries)
    most_splits = int(min(size * n_entries, memory / _POOL_COPIES / _split_bytes(plan)))
    schedule = replace(schedule, max_splits=min(schedule.max_splits, most_splits))

    def grow_batch(numbers: np.ndarray) -> Result:
        nonlocal schedule
        samples = _place(table, plan.samples(numbers, n_entries))
        sums, roots = _sum_roots(table, samples, schedule)
        if not (roots.rows[numbers >= 0] > 0).all():
            raise ValueError(
                "There are no rows to train on: each has weight 0, or only missing values. "
                "Check the weights and the columns, and in cross-validation each fold's rows."
            )
        with np.errstate(invalid="ignore", divide="ignore"):  # Padding has no weight.
            objective, controls = plan.objective_and_controls(numbers, roots)
        while True:
            tried = schedule
            inputs = table.binned, table.summed, samples, sums, objective, controls
            trees, is_complete = table.run.natively(grow, *inputs, schedule=tried)
            if is_complete:
                return use(Batch(numbers, trees, objective, table.run))
            if tried.max_splits == most_splits:
                raise MemoryError(
                    f"The trees need more than {most_splits:,} splits at once, which is all that "
                    f"{memory / 1e9:.3g} GB of memory can hold. Raise min_samples_leaf or cp, or "
                    "lower max_depth."
                )
            schedule = replace(
                tried, max_splits=min(plan.pool_growth * tried.max_splits, most_splits)
            )

    numbers = numbers[::-1] if plan.last_is_slowest else numbers
    return in_parallel(
        grow_batch, numbers, threads=_most_threads(plan, schedule, size * n_entries, memory)
    )


def _most_threads(plan: Plan, schedule: Schedule, n_entries: int, memory: float) -> int:
    """Batches at once: as many as half the memory holds. Collectives need one order."""
    table = plan.table
    if table.shards or not is_cpu(table.device):
        return 1
    search = SEARCH_COPIES * table_bytes(table.binned.layout, table.target.encoding, plan.draws)
    pool = _POOL_COPIES * schedule.max_splits * _split_bytes(plan)
    return int(np.clip(memory / 2 / (search + pool + LIST_BYTES * n_entries), 1, plan.n_trees))


def _place(table: Table, samples: Any) -> AnySamples:
    """On a mesh, each device lists the rows that it holds, by their places in its shard."""
    if table.order:
        return table.order.of_samples(samples)
    if not (shards := table.shards):
        return samples if table.run.is_native else jax.device_put(samples, table.device)
    lists = [
        rows[:size]
        for rows, size in zip(*jax.device_get((samples.rows, samples.size)), strict=True)
    ]
    longest = max(np.histogram(rows, shards.bounds)[0].max() for rows in lists)
    n_entries = padded_length(int(max(longest, shards.sizes.max())), table.data.X.shape[1])
    blocks = []
    for device, span in shards.own():
        own = [rows[(span.start <= rows) & (rows < span.stop)] - span.start for rows in lists]
        blocks.append(jax.device_put(stack_samples(own, len(own), n_entries), device))
    return jax.tree.map(lambda *parts: shards.join(list(parts), parts[0].ndim - 1), *blocks)


def root_stats(plan: Plan) -> Stats:
    """The statistics of the training rows of the plan's first tree, on a last axis of length 1."""
    length = plan.table.length
    samples = _place(plan.table, plan.samples(np.zeros(1, int), length))
    return _sum_roots(plan.table, samples, _first_schedule(plan, 1, length))[1]


def _sum_roots(table: Table, samples: AnySamples, schedule: Schedule) -> tuple[Sums, Stats]:
    sums = table.run.natively(
        sum_roots, table.summed, samples, schedule=replace(schedule, max_splits=0)
    )
    return sums, table.target.encoding.decode(tuple(np.asarray(channel).T for channel in sums))


def _batch_size(plan: Plan, n_entries: int, memory: float) -> int:
    """On a CPU, large trees get a thread each. Small ones always come in batches of one size, so
    that a fit and a search compile the same program."""
    table = plan.table
    if is_cpu(table.device):
        entries = min(_CPU_BATCH_ENTRIES, _CPU_BATCH_CELLS // table.data.X.shape[1])
        return max(1, min(entries // n_entries, _CPU_BATCH_TREES))
    entry_bytes = 32 + _split_bytes(plan) * plan.expected_splits / n_entries
    most = max(1, int(min(memory / 8 / entry_bytes, 2**27) // n_entries))
    n_batches = math.ceil(plan.n_trees / min(most, 1024))
    return math.ceil(plan.n_trees / n_batches)


def _split_bytes(plan: Plan) -> int:
    table = plan.table
    return (
        128
        + 40 * table.target.encoding.n_classes
        + plan.n_rules * (40 + 4 * table.binned.layout.level_words)
    )


def _first_schedule(plan: Plan, size: int, n_entries: int) -> Schedule:
    """The pool is one of a few sizes, so that most changes of the limits compile nothing."""
    table = plan.table
    smallest = 2**15 if not is_cpu(table.device) else 2**13 if size > 1 else 2**14
    smallest = min(smallest, bucket(_FIRST_POOL_BYTES // _split_bytes(plan), 256))
    max_splits = bucket(min(size, plan.n_trees) * plan.expected_splits, smallest, plan.pool_growth)
    return make_schedule(
        "serial" if table.run.is_native else kernel_for(table.device),
        table.binned.layout,
        table.target.encoding,
        draws=plan.draws,
        listed_rows=size * n_entries,
        max_splits=min(max_splits, size * n_entries),
        row_axes=(ROWS,) if table.shards else (),
    )


def stack_samples(lists: Sequence[np.ndarray], n_trees: int, n_entries: int) -> Samples:
    rows, sizes = shareable_zeros((n_trees, n_entries), np.int32), np.zeros(n_trees, np.int32)
    for i, listed in enumerate(lists):
        rows[i, : len(listed)], sizes[i] = listed, len(listed)
    return Samples(rows, sizes)


@jax.jit
def list_members(is_member: jax.Array) -> Samples:
    """[trees, rows] flags to lists, without leaving the device."""
    place = jnp.cumsum(is_member, 1, jnp.int32)
    trees, rows = jnp.indices(is_member.shape, jnp.int32, sparse=True)
    listed = jnp.zeros_like(place).at[trees, jnp.where(is_member, place - 1, place.shape[1])]
    return Samples(listed.set(jnp.broadcast_to(rows, place.shape), mode="drop"), place[:, -1])
