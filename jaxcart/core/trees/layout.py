"""Where each feature's bins lie, in a packed row and in a histogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import bucket

LEVELS_PER_WORD = 16


def max_enumerated_levels(draws: int | None) -> int:
    """Up to here, a multiclass search tries all subsets of a factor's levels in a node."""
    return 8 if draws else 15


@dataclass(frozen=True)
class Group:
    """Features of one kind whose histograms are equally wide, and so are searched together."""

    features: tuple[int, ...]
    bins: int
    is_factor: bool


@dataclass(frozen=True)
class Layout:
    """The static shape of a binned table.

    Columns are the features in the order of their groups. A row holds one code for each column,
    packed into 32-bit words. If any value is missing, code 0 means missing and bin ``b`` has code
    ``b + 1``.
    """

    groups: tuple[Group, ...]
    has_missing: bool

    @cached_property
    def features(self) -> np.ndarray:
        """The feature in each column."""
        return np.array([f for group in self.groups for f in group.features], np.int32)

    @cached_property
    def columns(self) -> np.ndarray:
        """The column of each feature."""
        return np.argsort(self.features).astype(np.int32)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """The number of codes of each column."""
        return self.lane_widths(None)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Each column's first cell in a table with a cell for every code, and the table's end."""
        return np.cumsum([0, *self.widths]).astype(np.int32)

    @cached_property
    def bits(self) -> int:
        return bucket((max(self.widths) - 1).bit_length(), 8)

    @property
    def codes_per_word(self) -> int:
        return 32 // self.bits

    @property
    def n_words(self) -> int:
        """Padded so that a row is read with whole vector loads."""
        words = -(-len(self.features) // self.codes_per_word)
        return words if words <= 2 else -(-words // 4) * 4

    @property
    def level_words(self) -> int:
        """The words that hold the sides of the levels of any one factor."""
        levels = max((group.bins for group in self.groups if group.is_factor), default=0)
        return -(-levels // LEVELS_PER_WORD)

    def lanes(self, draws: int | None) -> tuple[int, ...]:
        """How many features of each group a node can search, if it draws `draws` in all."""
        return tuple(
            min(len(group.features), draws or len(group.features)) for group in self.groups
        )

    def lane_widths(self, draws: int | None) -> tuple[int, ...]:
        pairs = zip(self.groups, self.lanes(draws), strict=True)
        return tuple(group.bins + self.has_missing for group, lanes in pairs for _ in range(lanes))

    def word_of(self, column: jax.Array) -> jax.Array:
        return column >> (self.codes_per_word.bit_length() - 1)

    def unpack(self, word: jax.Array, column: jax.Array) -> jax.Array:
        """The code of `column`, from the word that holds it."""
        shift = (column & (self.codes_per_word - 1)).astype(jnp.uint32) * self.bits
        return ((word >> shift) & jnp.uint32(2**self.bits - 1)).astype(jnp.int32)


def make_layout(
    n_bins: Sequence[int], is_factor: Sequence[bool], *, has_missing: bool, multiclass: bool
) -> Layout:
    """Group the features coarsely: each group adds compile time, and each spare bin run time."""
    ordered = [bins for bins, factor in zip(n_bins, is_factor, strict=True) if not factor]
    spare = sum(min(max(ordered), 1024) - 16 for bins in ordered if bins <= 16)

    def kind(feature: int) -> tuple[bool, int]:
        bins = n_bins[feature]
        if is_factor[feature]:  # Multiclass searches enumerate subsets, so few levels stay apart.
            return True, bucket(bins, 8 if multiclass else 64, 8)
        return False, 16 if bins <= 16 and spare > 4096 else bucket(bins, 1024, 8)

    groups = []
    for (factor, _), members in groupby(sorted(range(len(n_bins)), key=kind), key=kind):
        features = tuple(members)
        most = max(n_bins[feature] for feature in features)
        groups.append(Group(features, _padded_bins(most, factor), factor))
    return Layout(tuple(groups), has_missing)


def _padded_bins(bins: int, is_factor: bool) -> int:
    if is_factor:
        return (
            max(bins, 2) if bins <= 16 else -(-bins // 16) * 16 if bins <= 64 else bucket(bins, 128)
        )
    return next((size for size in (16, 256) if bins <= size), bucket(bins, 1024))
