"""Growing many trees, in batches that suit the device."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import jax
import numpy as np

from jaxcart.core.arrays import bucket, pad_rows
from jaxcart.core.trees.criteria.criterion import Criterion
from jaxcart.core.trees.growing.controls import Controls
from jaxcart.core.trees.growing.driver import Capacity, Grown, grow_trees
from jaxcart.core.trees.growing.samples import Lists, Samples
from jaxcart.core.trees.growing.schedule import histogram_bytes, split_bytes
from jaxcart.core.trees.levels import MOST_HELD_WORDS
from jaxcart.core.trees.tree import Trees, unpadded
from jaxcart.runtime.memory import memory_of
from jaxcart.runtime.runner import Runner
from jaxcart.runtime.shards import ROWS
from jaxcart.runtime.threads import in_parallel
from jaxcart.training.trees.limits import LIST_BYTES, SEARCH_COPIES
from jaxcart.training.trees.prepared import Placed
from jaxcart.training.trees.raw_rows import padded_length

Result = TypeVar("Result")

_CPU_BATCH_ENTRIES, _CPU_BATCH_CELLS, _CPU_BATCH_TREES = 2**15, 2**19, 16  # At most.
_MOST_UNOPTIMISED_TREES = 16
_FIRST_POOL_BYTES = 2**25
_OVERLAPPING = 4  # Batches, which then share the memory of one.
_POOL_COPIES = 2  # The driver's, and what is made from it.


class Plan(ABC):
    """Some trees to grow on one table, numbered from 0."""

    table: Placed
    n_trees: int
    criterion: Criterion
    controls: Controls
    longest_sample: int
    pool_growth = 8  # The ratio of the pool's sizes: compilations against spare memory.
    last_is_slowest = False  # Its batch then comes first, so that threads end together.
    may_spill = True
    downloads_all = False  # An accelerator then grows a batch while the host reads others.

    @abstractmethod
    def samples(self, numbers: np.ndarray, n_entries: int) -> Samples:
        """The rows of these trees. The number -1 is padding, and has none."""

    @property
    def expected_splits(self) -> int:
        """In one tree; it only saves time."""
        controls = self.controls
        by_size = self.longest_sample / controls.min_leaf, 2.0 ** min(controls.max_depth, 30)
        return int(min(*by_size, 1 / controls.cp if controls.cp > 0 else np.inf) / 3)

    @property
    def spills(self) -> bool:
        return self.may_spill and self.table.binned.layout.level_words > MOST_HELD_WORDS

    @property
    def split_bytes(self) -> int:
        n_words = 2 * MOST_HELD_WORDS if self.spills else self.table.binned.layout.level_words
        return split_bytes(self.table.stats.encoding.n_classes, self.controls.n_rules, n_words)


class _OutgrownError(Exception):
    """A batch needs a larger pool."""


@dataclass(frozen=True)
class Batch:
    """Root ``i`` of the pool is tree `numbers[i]` of the plan. An accelerator may still be growing
    them, so all that is made from them must reach the host through `fetch`."""

    numbers: np.ndarray
    grown: Grown
    run: Runner

    @property
    def trees(self) -> Trees:
        return self.grown.trees

    def fetch(self, arrays: Any) -> Any:
        """With one wait for the device."""
        grown = self.grown
        arrays, is_complete, sizes = jax.device_get((arrays, grown.is_complete, grown.sizes))
        if not sizes[self.numbers >= 0].all():
            raise ValueError(
                "There are no rows to train on: each has weight 0, or only missing values. "
                "Check the weights and the columns, and in cross-validation each fold's rows."
            )
        if not is_complete:
            raise _OutgrownError
        return arrays

    @functools.cached_property
    def pool(self) -> Trees:
        """The nodes and their links on the host, without padding and without the rules."""
        rules: dict[str, Any] = dict.fromkeys(["primary", "surrogates", "competitors"])
        slim = replace(self.trees, splits=replace(self.trees.splits, **rules), spilled=None)
        return unpadded(self.fetch(slim))


def grow_all(plan: Plan, use: Callable[[Batch], Result]) -> Iterator[Result]:
    """Grow the plan's trees, and yield what `use` makes of each batch on that batch's thread."""
    table, run = plan.table, plan.table.run
    if run.effort == "tiny" and plan.n_trees > _MOST_UNOPTIMISED_TREES:
        run = replace(run, effort="small")
    memory = memory_of(run.device, table.shards)
    n_entries = max(table.length, padded_length(plan.longest_sample, table.n_columns))
    size = _batch_size(plan, n_entries, memory)
    numbers = pad_rows(np.arange(plan.n_trees), -(-plan.n_trees // size) * size, -1)
    most_splits = int(min(memory / _POOL_COPIES / plan.split_bytes, 2**29))
    most_splits = most_splits if plan.spills else min(most_splits, size * n_entries)
    max_splits = min(_first_pool(plan, size), size * n_entries, most_splits)
    static = {"backend": run.backend, "row_axes": (ROWS,) if table.shards else ()}

    def grow_batch(numbers: np.ndarray) -> Result:
        nonlocal max_splits
        samples = _place(table, plan.samples(numbers, n_entries))
        inputs = table.binned, table.stats, samples, plan.criterion, plan.controls.of(numbers)
        while True:
            capacity = _capacity(plan, size, max_splits)
            grown = run.natively(grow_trees, *inputs, capacity=capacity, **static)
            batch = Batch(numbers, grown, run)
            try:
                if run.backend.is_host:  # It has no wait to save.
                    batch.fetch(None)
                return use(batch)
            except _OutgrownError:
                if capacity.splits == most_splits:
                    raise MemoryError(
                        f"The trees need more than {most_splits:,} splits at once, which is all "
                        f"that {memory / 1e9:.3g} GB of memory can hold. Raise min_samples_leaf or "
                        "cp, or lower max_depth."
                    ) from None
                max_splits = min(plan.pool_growth * capacity.splits, most_splits)

    batches = numbers.reshape(-1, size)[:: -1 if plan.last_is_slowest else 1]
    threads = _most_threads(plan, max_splits, size * n_entries, memory)
    return in_parallel(grow_batch, batches, threads=threads)


def _batch_size(plan: Plan, n_entries: int, memory: float) -> int:
    """On a CPU, large trees get a thread each. Small ones always come in batches of one size, so
    that a fit and a search compile the same program."""
    if plan.table.run.backend.is_host:
        entries = min(_CPU_BATCH_ENTRIES, _CPU_BATCH_CELLS // plan.table.n_columns)
        return max(1, min(entries // n_entries, _CPU_BATCH_TREES))
    entry_bytes = 32 + plan.split_bytes * plan.expected_splits / n_entries
    room = min(memory / 8 / entry_bytes, 2**27) / (_OVERLAPPING if plan.downloads_all else 1)
    most = max(1, int(room // n_entries))
    n_batches = math.ceil(plan.n_trees / min(most, 1024))
    return math.ceil(plan.n_trees / n_batches)


def _first_pool(plan: Plan, size: int) -> int:
    """One of a few sizes, so that most changes of the limits compile nothing."""
    smallest = 2**15 if not plan.table.run.backend.is_host else 2**13 if size > 1 else 2**14
    smallest = min(smallest, bucket(_FIRST_POOL_BYTES // plan.split_bytes, 256))
    return bucket(min(size, plan.n_trees) * plan.expected_splits, smallest, plan.pool_growth)


def _capacity(plan: Plan, size: int, max_splits: int) -> Capacity:
    """The nodes near a root have all of a factor's levels, and the many deep ones a few each."""
    words = MOST_HELD_WORDS * (max_splits + size * plan.table.binned.layout.level_words)
    return Capacity(max_splits, min(plan.spills * plan.controls.n_rules * words, 2**30))


def _most_threads(plan: Plan, max_splits: int, n_entries: int, memory: float) -> int:
    """Batches at once: as many as half the memory holds. Collectives need one order."""
    table = plan.table
    if table.shards:
        return 1
    if not table.run.backend.is_host:
        return _OVERLAPPING if plan.downloads_all else 1
    histogram = histogram_bytes(table.binned.layout, table.stats.encoding, plan.controls.draws)
    each = SEARCH_COPIES * histogram + _POOL_COPIES * max_splits * plan.split_bytes
    return int(np.clip(memory / 2 / (each + LIST_BYTES * n_entries), 1, plan.n_trees))


def _place(table: Placed, samples: Samples) -> Samples:
    """On a mesh, each device lists the rows that it holds, by their places in its shard."""
    if table.order:
        return table.order.of_samples(samples)
    if not (shards := table.shards):
        return samples
    lists, blocks = samples.apart(), []
    longest = max(np.histogram(rows, shards.bounds)[0].max() for rows in lists)
    n_entries = padded_length(int(max(longest, shards.sizes.max())), table.n_columns)
    for device, span in shards.own():
        own = [rows[(span.start <= rows) & (rows < span.stop)] - span.start for rows in lists]
        blocks.append(jax.device_put(Lists.stack(own, len(own), n_entries), device))
    return jax.tree.map(lambda *parts: shards.join(list(parts), parts[0].ndim - 1), *blocks)
