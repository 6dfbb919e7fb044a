"""Counting one node's rows on a CPU, by scalar additions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import namespace
from jaxcart.core.native import add, groups_of, loop, read, read_cell, write
from jaxcart.core.trees.binning.codes import Binned
from jaxcart.core.trees.criteria.sums import RowStats, Sums
from jaxcart.core.trees.indexing import take

# Flat [cells + 1, classes] sums, and 64-bit marks. Lanes that pad a group fall in the last cell.
Counts: TypeAlias = tuple[Sums, Any]

_TILE = 64
_WORDS_AT_ONCE = 8  # Their features' part of a histogram stays in the first-level cache.
_DRAWS_AT_ONCE = 8


@dataclass(frozen=True)
class Counter:
    """Adds `size` listed rows. If `is_marking`, each cell that gets a row also sets its bit."""

    binned: Binned
    stats: RowStats
    tree: jax.Array
    listed: jax.Array
    start: jax.Array
    size: jax.Array
    is_marking: Any = False

    def every_column(self, counts: Counts) -> Counts:
        layout, words = self.binned.layout, self.binned.words
        per_word = layout.codes_per_word
        first_cells = _in_groups(layout.offsets[:-1], _WORDS_AT_ONCE, per_word, layout.offsets[-1])
        n_words = -(-first_cells.shape[1] // per_word)
        mask, shifts = np.uint32(2**layout.bits - 1), np.arange(0, 32, layout.bits, dtype=np.uint32)

        def add_tile(group: jax.Array, number: jax.Array, counts: Counts) -> Counts:
            # A tile's words are gathered first: in so short a loop, cache misses overlap.
            count = lax.min(self.size - number * _TILE, np.int32(_TILE))
            entries = jnp.minimum(lax.iota(jnp.int32, _TILE), count - 1)
            rows = take(self.listed, self.start + number * _TILE + entries)
            gathered = take(words, rows, group * n_words + lax.iota(jnp.int32, n_words)[:, None])
            own = self.stats.at(rows, self.tree)
            firsts = first_cells[0] if len(first_cells) == 1 else read(first_cells, group)

            def row(i: jax.Array) -> Any:
                codes = (
                    lax.bitwise_and(lax.shift_right_logical(word, shift), mask)
                    for word in read(gathered, i, 1)
                    for shift in shifts
                )
                return list(map(lax.add, firsts, codes)), *jax.tree.map(lambda a: read(a, i), own)

            return self._add(count, row, counts)

        def add_group(group: jax.Array, counts: Counts) -> Counts:
            n_tiles = groups_of(self.size, _TILE)
            return loop(n_tiles, partial(add_tile, group), counts)

        return loop(len(first_cells), add_group, counts)

    def some_columns(self, counts: Counts, columns: jax.Array, first_cells: jax.Array) -> Counts:
        spare_cell = len(counts[0][0]) // self.stats.encoding.n_classes - 1
        first_cells = _in_groups(first_cells, _DRAWS_AT_ONCE, 1, spare_cell)
        columns = _in_groups(columns, _DRAWS_AT_ONCE, 1, 0)

        def add_group(group: jax.Array, counts: Counts) -> Counts:
            firsts, own_columns = read(first_cells, group), read(columns, group)

            def row(i: jax.Array) -> Any:
                number = read(self.listed, self.start + i)
                codes = (
                    self.binned.codes(number, column, read_cell).astype(jnp.uint32)
                    for column in own_columns
                )
                own = self.stats.at(number, self.tree, read_cell)
                return list(map(lax.add, firsts, codes)), *own

            return self._add(self.size, row, counts)

        return loop(len(columns), add_group, counts)

    def _add(self, count: jax.Array, row: Callable[[jax.Array], Any], counts: Counts) -> Counts:
        """`row` gives the cells, the label and the limbs of each of `count` rows."""
        n_classes = np.uint32(self.stats.encoding.n_classes)

        def add_row(i: jax.Array, sums: Sums) -> Sums:
            cells, label, limbs = row(i)
            for cell in cells:
                if label is not None:
                    cell = lax.add(lax.mul(cell, n_classes), label.astype(jnp.uint32))
                sums = tuple(map(add, sums, [cell] * len(sums), (np.int32(1), *limbs)))
            return sums

        def mark_row(i: jax.Array, marks: jax.Array) -> jax.Array:
            for cell in row(i)[0]:
                word = lax.shift_right_logical(cell, np.uint32(6))
                bit = lax.bitwise_and(cell, np.uint32(63)).astype(jnp.uint64)
                bit = lax.shift_left(np.uint64(1), bit)
                marks = write(marks, word, lax.bitwise_or(read(marks, word), bit))
            return marks

        sums, marks = counts
        if marks is not None:
            marks = loop(count * self.is_marking, mark_row, marks)
        return loop(count, add_row, sums), marks


def _in_groups(by_lane: Any, most: int, unit: int, fill: Any) -> Any:
    """[groups, lanes]: equal groups of at most `most` whole units, one for each pass."""
    n_groups = -(-len(by_lane) // (unit * most))
    width = len(by_lane) if n_groups == 1 else -(-len(by_lane) // (unit * n_groups)) * unit
    padding = 0, n_groups * width - len(by_lane)
    padded = namespace(by_lane).pad(by_lane, padding, constant_values=fill)
    return padded.astype(np.uint32).reshape(n_groups, width)
