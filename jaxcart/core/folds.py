"""Which rows train and which are held out, and the shuffled split behind an integer ``cv``."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Integer, UInt64

from jaxcart.core.arrays import AnyArray, namespace, require_x64

Pair = tuple[np.ndarray, np.ndarray]

_STRATUM_BITS = 16


@dataclass(frozen=True, eq=False, repr=False)
class Folds:
    """The splits of a cross-validation.

    Iterating gives ``(train, test)`` pairs of row numbers, so it serves as any ``cv`` argument.

    Attributes
    ----------
    n_rows, n_folds : int
    assignment : array of shape (n_rows,), or None
        The fold that holds each row out, if every row is held out once and trains in all other
        folds. It may be on an accelerator.
    pairs : tuple of (train, test) arrays
        The splits where there is no ``assignment``. They may repeat rows.
    """

    n_rows: int
    n_folds: int
    assignment: AnyArray | None = None
    pairs: tuple[Pair, ...] = ()

    def __len__(self) -> int:
        return self.n_folds

    def __iter__(self) -> Iterator[Pair]:
        return ((self.train(fold), self.test(fold)) for fold in range(self.n_folds))

    def __repr__(self) -> str:
        return f"Folds(n_rows={self.n_rows}, n_folds={self.n_folds})"

    def train(self, fold: int | np.integer) -> np.ndarray:
        """The rows that a fold trains on."""
        if self.assignment is None:
            return self.pairs[fold][0]
        return np.flatnonzero(np.asarray(self.assignment) != int(fold))

    def test(self, fold: int | np.integer) -> np.ndarray:
        """The rows that a fold holds out."""
        if self.assignment is None:
            return self.pairs[fold][1]
        return np.flatnonzero(np.asarray(self.assignment) == int(fold))


def folds_from_pairs(pairs: Iterable[Pair], n_rows: int) -> Folds:
    """Collect splits, as an assignment if they are one: leave-one-out never takes n² memory."""
    assignment = np.full(n_rows, -1, np.int32)
    n_assigned = 0
    others: list[Pair] = []
    for train, test in pairs:
        if not others and _are_complements(train, test, n_rows) and (assignment[test] < 0).all():
            assignment[test] = n_assigned
            n_assigned += 1
        else:
            others.append((train, test))
    if not others and (assignment >= 0).all():
        return Folds(n_rows, n_assigned, assignment.astype(_id_type(n_assigned)))
    explicit = (*Folds(n_rows, n_assigned, assignment), *others)
    return Folds(n_rows, len(explicit), pairs=explicit)


def assign_rows(
    strata: Integer[AnyArray, " rows"],
    present: Bool[AnyArray, " rows"] | None,
    seed: UInt64[AnyArray, " 1"],
    n_folds: int,
) -> Integer[AnyArray, " rows"]:
    """Shuffle each stratum and deal all rows to the folds in turn.

    Folds differ by at most one row, in all and in each stratum. Rows that are not ``present`` are
    dealt last and leave the others where they would be without them. One sort of distinct integer
    keys (stratum, hash, row) does it all, so every device gives the same answer.
    """
    xp = namespace(strata, present, seed)
    if xp is not np:
        require_x64()
    n_rows, last_stratum = len(strata), 2**_STRATUM_BITS - 1
    stratum = xp.minimum(strata.astype(xp.uint32), last_stratum - 1)
    if present is None:
        keys = _hash(xp.arange(n_rows, dtype=xp.uint64), seed)
    else:
        keys = _hash(xp.cumsum(present, dtype=xp.uint64) - 1, seed)
        stratum = xp.where(present, stratum, last_stratum)
    row_bits = n_rows.bit_length()
    keys >>= _STRATUM_BITS + row_bits  # In place on the host, where memory for keys is slow to get.
    keys <<= row_bits
    keys |= stratum.astype(xp.uint64) << (64 - _STRATUM_BITS)
    keys |= xp.arange(n_rows, dtype=xp.uint32)
    keys = xp.sort(keys)
    keys &= 2**row_bits - 1
    order = keys.astype(xp.int32)

    dealt = xp.tile(xp.arange(n_folds, dtype=_id_type(n_folds)), n_rows // n_folds + 1)[:n_rows]
    assignment = xp.empty_like(dealt)
    if xp is not np:
        return assignment.at[order].set(dealt, unique_indices=True)
    assignment[order] = dealt
    return assignment


def assign_groups(
    groups: Integer[np.ndarray, " rows"],
    strata: Integer[np.ndarray, " rows"],
    seed: UInt64[np.ndarray, " 1"],
    n_folds: int,
) -> Integer[np.ndarray, " groups"]:
    """The fold of each group (numbered from 0), balancing the strata and then the fold sizes.

    A group is placed with the rarest stratum in it, in the fold that has least of that stratum.
    Large groups go first, so that small ones even things out; similar sizes are shuffled.
    """
    sizes = np.bincount(groups)
    noise = _hash(np.arange(len(sizes), dtype=np.uint64), seed)
    order = np.lexsort((noise, -np.log2(sizes).astype(int)))
    fold_of = np.full(len(sizes), -1)
    for stratum in np.argsort(np.bincount(strata), kind="stable"):
        members = np.bincount(groups[strata == stratum], minlength=len(sizes))
        placed = fold_of >= 0
        loads = (np.bincount(fold_of[placed], rows[placed], n_folds) for rows in (members, sizes))
        heap = sorted(zip(*(load.tolist() for load in loads), range(n_folds), strict=True))
        waiting = order[((members > 0) & ~placed)[order]]
        for group, n_members, size in np.c_[waiting, members[waiting], sizes[waiting]].tolist():
            has_members, has_rows, fold = heap[0]
            heapq.heapreplace(heap, (has_members + n_members, has_rows + size, fold))
            fold_of[group] = fold
    return fold_of.astype(_id_type(n_folds))


def _hash(counter: Any, seed: Any) -> Any:
    """The ``counter``-th numbers of the SplitMix64 stream that starts from the mixed seed.

    A host ``counter`` is overwritten.
    """
    step = np.uint64(0x9E3779B97F4A7C15)
    counter *= step
    counter += _mix(seed.copy()) + step
    return _mix(counter)


def _mix(bits: Any) -> Any:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= np.uint64(factor)
    bits ^= bits >> 31
    return bits


def _are_complements(train: np.ndarray, test: np.ndarray, n_rows: int) -> bool:
    """Also in ascending order, since the order of its rows can matter to an estimator."""
    held_out = np.zeros(n_rows, bool)
    held_out[test] = True
    return np.array_equal(test, np.flatnonzero(held_out)) and np.array_equal(
        train, np.flatnonzero(~held_out)
    )


def _id_type(n_folds: int) -> type:
    return np.uint8 if n_folds < 256 else np.int32
