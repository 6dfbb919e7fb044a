"""Where each feature's bins lie, in a packed row and in a histogram."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int32

from jaxcart.core.arrays import AnyArray, bucket, pytree, static
from jaxcart.core.trees.levels import LEVELS_PER_WORD


def max_enumerated_levels(draws: int | None) -> int:
    """Up to here, a multiclass search tries all subsets of a factor's levels in a node."""
    return 8 if draws else 15


@dataclass(frozen=True)
class Group:
    """Columns of one kind whose histograms are equally wide, and so are searched together."""

    size: int
    bins: int
    is_factor: bool


@pytree
class Layout:
    """Only the shapes of the groups are part of a program. Which feature lies where is data.

    Columns are the features in the order of their groups. Those that pad a group hold made-up
    features, numbered from `n_features`, that have no bins. A row holds one code for each column,
    packed into 32-bit words. If any value is missing, code 0 means missing and bin ``b`` has code
    ``b + 1``.
    """

    features: Int32[AnyArray, " columns"]  # The feature in each column.
    columns: Int32[AnyArray, " columns"]  # The column of each feature.
    is_ordered: Bool[AnyArray, " columns"]  # By feature: whether its numbers stand for levels.
    n_features: Int32[AnyArray, ""]
    groups: tuple[Group, ...] = static()
    has_missing: bool = static()

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of codes of each column."""
        return self.lane_widths(None)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Each column's first cell in a histogram, and the histogram's end."""
        return np.append(0, np.cumsum(self.widths)).astype(np.int32)

    @cached_property
    def bits(self) -> int:
        return _code_bits(int(self.widths.max()))

    @property
    def codes_per_word(self) -> int:
        return 32 // self.bits

    @property
    def n_words(self) -> int:
        """Padded so that a row is read with whole vector loads."""
        words = -(-len(self.widths) // self.codes_per_word)
        return words if words <= 2 else -(-words // 4) * 4

    @property
    def level_words(self) -> int:
        """The words that hold the sides of the levels of any one factor."""
        levels = max((group.bins for group in self.groups if group.is_factor), default=0)
        return -(-levels // LEVELS_PER_WORD)

    def lanes(self, draws: int | None) -> tuple[int, ...]:
        """How many features of each group a node can search, if it draws `draws` in all."""
        return tuple(min(group.size, draws or group.size) for group in self.groups)

    def lane_widths(self, draws: int | None) -> np.ndarray:
        widths = [group.bins + self.has_missing for group in self.groups]
        return np.repeat(widths, self.lanes(draws))

    def word_of(self, column: jax.Array) -> jax.Array:
        return column >> (self.codes_per_word.bit_length() - 1)

    def unpack(self, word: jax.Array, column: jax.Array) -> jax.Array:
        """The code of `column`, from the word that holds it."""
        shift = (column & (self.codes_per_word - 1)).astype(jnp.uint32) * self.bits
        return ((word >> shift) & jnp.uint32(2**self.bits - 1)).astype(jnp.int32)


def make_layout(
    n_bins: Sequence[int],
    is_factor: Sequence[bool],
    *,
    has_missing: bool,
    multiclass: bool,
    ordered_levels: Sequence[int] = (),
    multiple: int = 1,
) -> Layout:
    """Group the features coarsely: each group adds compile time, and each spare bin run time.

    Groups are padded to a `multiple` of columns, so that similar tables share programs.
    """
    ordered = [bins for bins, factor in zip(n_bins, is_factor, strict=True) if not factor]
    widest = min(max(ordered, default=0), 1024)
    spare = sum(widest - 16 for bins in ordered if bins <= 16)

    def kind(feature: int) -> tuple[bool, int]:
        bins = n_bins[feature]
        if is_factor[feature]:  # Multiclass searches enumerate subsets, so few levels stay apart.
            return True, bucket(bins, 8 if multiclass else 64, 8)
        return False, 16 if bins <= 16 and spare > 4096 else bucket(bins, 1024, 8)

    groups, features, n_columns = [], [], len(n_bins)
    most_bins = 2 ** _code_bits(max(n_bins) + has_missing) - has_missing  # Padding widens no code.
    for (factor, _), members in groupby(sorted(range(len(n_bins)), key=kind), key=kind):
        own = list(members)
        bins = min(_padded_bins(max(n_bins[feature] for feature in own), factor), most_bins)
        own += range(n_columns, n_columns := n_columns + -len(own) % multiple)
        groups.append(Group(len(own), bins, factor))
        features += own
    return Layout(
        np.array(features, np.int32),
        np.argsort(features).astype(np.int32),
        np.isin(np.arange(n_columns), ordered_levels),
        np.array(len(n_bins), np.int32),
        tuple(groups),
        has_missing,
    )


def _code_bits(n_codes: int) -> int:
    return bucket((n_codes - 1).bit_length(), 8)


def _padded_bins(bins: int, is_factor: bool) -> int:
    if is_factor:
        return max(bins, 2) if bins <= 16 else bucket(bins, 128) if bins > 64 else bins + -bins % 16
    return next((size for size in (16, 256) if bins <= size), bucket(bins, 1024))
