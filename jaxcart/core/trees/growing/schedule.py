"""How much a backend takes at a time. None of it changes a tree."""

from dataclasses import dataclass, replace
from typing import Any

import jax
from jax import lax

from jaxcart.core.arrays import bucket, namespace
from jaxcart.core.backend import Backend
from jaxcart.core.trees.binning.layout import Layout, max_enumerated_levels
from jaxcart.core.trees.criteria.sums import Encoding, Sums
from jaxcart.core.trees.growing.controls import Controls

PAGE = 32  # Rows are visited in pages that belong to one node each; a page's flags fill a word.

# Of a chunk's histograms. A step writes ten times as much, and with the scatter fifteen times.
_CHUNK_MEBIBYTES = {Backend.CPU_BLOCKS: 1, Backend.GPU: 2, Backend.HOPPER: 3, Backend.TPU: 3}
_WIDE_STEP = 8  # Times as much at once.
_WIDE_FROM_BYTES = 36 * 10**6  # An eighth of what a wide step writes.
_WIDE_FROM_ENTRIES = 2**19  # In a smaller batch, compiling a second step would never pay.


@dataclass(frozen=True)
class Schedule:
    backend: Backend
    n_trees: int
    n_entries: int  # In the list of each tree's rows.
    block: int  # Nodes in one step.
    chunk: int  # Of those, how many are searched at once.
    small_chunk: int  # The same for nodes of at most a page; 0 if they do not go apart.
    tile: int  # Pages visited at once.
    n_kept: int  # Histograms kept, so that a child's is its parent's minus its sibling's.
    keep_from: int  # Rows. A smaller child is counted faster than it is subtracted.
    row_axes: tuple[str, ...] = ()  # The mesh axes that the rows are spread over.
    node_bytes: tuple[int, int] = 0, 0  # Of the histogram of a node of at most a page; of another.
    least_load: int = 0  # In the queue, for such a step to pay.

    def load(self, rows: Any) -> Any:
        """The bytes of the histograms and lists of nodes with so many rows."""
        each = namespace(rows).where(rows <= PAGE, *self.node_bytes) + 4 * rows.astype(int)
        return (each * (rows > 0)).sum()

    @property
    def all_entries(self) -> int:
        return self.n_trees * self.n_entries

    def tree_at(self, entry: jax.Array) -> jax.Array:
        return entry % self.all_entries // self.n_entries

    def across_devices(self, sums: Sums) -> Sums:
        """Each device lists its own rows. With these totals, all make the same decisions."""
        return lax.psum(sums, self.row_axes) if self.row_axes else sums


def histogram_bytes(
    layout: Layout, encoding: Encoding, draws: int | None, most_bins: int = 2**31
) -> int:
    """The memory of one node's histogram, and of the subsets of levels that are made from it."""
    cells = 0
    for group, lanes in zip(layout.groups, layout.lanes(draws), strict=True):
        cells += lanes * min(group.bins + layout.has_missing, most_bins)
        if group.is_factor and encoding.n_classes > 2:
            cells += lanes * 2 ** (min(group.bins, max_enumerated_levels(draws)) - 1)
    return cells * encoding.n_classes * (4 + 8 * sum(encoding.limbs[:2]))


def split_bytes(n_classes: int, n_rules: int, level_words: int) -> int:
    """The memory of a split and its children, in the pool and in the queue."""
    return 128 + 40 * n_classes + n_rules * (40 + 4 * level_words)


def make_schedules(
    backend: Backend, layout: Layout, encoding: Encoding, controls: Controls, shape: Any, axes: Any
) -> list[Schedule]:
    """For samples of this `shape`: that of narrow steps, and on an accelerator that of wide ones.

    A CPU wants work that stays in its cache. An accelerator wants few launches, but its arrays
    cost the same however empty they are, so only many waiting nodes or rows get wide steps.
    """
    (n_trees, n_entries), draws = shape, controls.draws
    entries, histogram = n_trees * n_entries, histogram_bytes(layout, encoding, draws)
    keep_from = max(64, histogram // (16 * len(layout.widths)))
    n_kept = min((2**24 if backend.is_host else 2**30) // histogram, entries // (4 * keep_from))
    if draws or n_kept < 2 or entries <= (2**12 if backend.is_scalar else 2**15):
        n_kept = 0
    one_by_one = Schedule(backend, n_trees, n_entries, 1, 1, 0, 1, n_kept, keep_from, axes)
    if backend.is_scalar:
        return [one_by_one]

    record = 2 * split_bytes(encoding.n_classes, controls.n_rules, layout.level_words)
    words = 4 * layout.level_words * sum(layout.lanes(draws))  # Of each lane's best rule.
    small = histogram_bytes(layout, encoding, draws, PAGE)
    # Surrogates need the histogram of every feature, and a mesh has a node's rows in many places.
    has_small = 2 * small < histogram and not (controls.max_surrogates or axes)

    def with_room(n_bytes: int, tile: int, most_nodes: int) -> Schedule:
        def as_many_as_fit(each: int, most: int) -> int:
            count = min(max(n_bytes // each, 1), most)
            return count // 8 * 8 or count

        block = as_many_as_fit(record, min(most_nodes, bucket(entries // PAGE, 1)))
        return replace(
            one_by_one,
            block=block,
            chunk=as_many_as_fit(histogram + words, min(block, 64) if backend.is_host else block),
            small_chunk=as_many_as_fit(small + words, block) * has_small,
            tile=min(tile, 2**24 // encoding.n_classes, entries // PAGE + block),
            node_bytes=(small if has_small else histogram, histogram),
        )

    room = _CHUNK_MEBIBYTES[backend] * 2**20
    if backend.is_host:  # The words of a tile's rows stay cached.
        return [with_room(room, 128 if draws else max(16, min(128, 2048 // layout.n_words)), 256)]
    narrow = with_room(room // (1 + has_small), 2**13, 2**13)
    if entries < _WIDE_FROM_ENTRIES:
        return [narrow]
    most_nodes = 2**16 if draws else 2**12  # Only a forest has very many nodes at one depth.
    wide = with_room(_WIDE_STEP * room, 2**17, most_nodes)
    return [narrow, replace(wide, least_load=_WIDE_FROM_BYTES * (1 + has_small))]
