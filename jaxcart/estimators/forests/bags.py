"""The rows that each tree of a forest draws."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from jaxcart.core.trees.forest import bootstrap
from jaxcart.core.trees.indexing import mix
from jaxcart.data import Dataset


@dataclass(frozen=True, eq=False)
class Bags:
    """Enough to draw every tree's sample again. Tree ``i`` is the same in a forest of any size."""

    seed: int
    n_rows: int  # To draw from.
    rows: np.ndarray | None  # Their numbers in the table; None if they are all of it.
    size: int
    with_replacement: bool
    by_weight: bool = False  # Then it needs `given` first: a fitted model keeps no row's weight.
    within_classes: bool = False  # Balancing cancels what a whole class weighs.
    ends: np.ndarray | None = None  # See `bootstrap`.

    def given(self, data: Dataset) -> "Bags":
        """With the weights of the table's rows."""
        if data.weight is None or not self.by_weight:
            return self
        rows = slice(None) if self.rows is None else self.rows
        own = data.weight[rows] / data.weight[rows].max()
        if self.within_classes:
            y = np.asarray(data.y)[rows]
            own = own / np.bincount(y, own)[y] * np.bincount(y)[y]
        running = np.cumsum(own)
        return replace(self, ends=np.ceil(running / running[-1] * 2**32).astype(np.uint64))

    def seeds(self, trees: np.ndarray) -> np.ndarray:
        return mix(
            mix(np.array([self.seed], np.uint32) ^ np.uint32(0x5BD1E995))
            + mix(trees.astype(np.uint32))
        )

    def inside(self, tree: int) -> np.ndarray:
        """In ascending order, in which a CPU reads them fastest."""
        return self._in_table(np.sort(self._drawn(tree)))

    def outside(self, tree: int) -> np.ndarray:
        is_left_out = np.ones(self.n_rows, bool)
        is_left_out[self._drawn(tree)] = False
        return self._in_table(np.flatnonzero(is_left_out))

    def _drawn(self, tree: int) -> np.ndarray:
        seeds = self.seeds(np.array([tree]))
        if self.with_replacement:
            return np.asarray(bootstrap(seeds, self.n_rows, self.size, self.ends)[0])
        luck = mix(mix(np.arange(self.n_rows, dtype=np.uint32)) ^ seeds)  # No two are equal.
        return np.argpartition(luck, self.size - 1)[: self.size]

    def _in_table(self, places: np.ndarray) -> np.ndarray:
        return places if self.rows is None else self.rows[places]


def make_bags(rows: np.ndarray, data: Dataset, options: Any) -> Bags:
    size, seed = options["max_samples"], options["random_state"]
    if isinstance(size, Integral) and int(size) > len(rows):
        raise ValueError(
            f"max_samples={size} is more than the {len(rows)} training rows. Give at most that "
            "many, or a share such as 0.5."
        )
    if not isinstance(size, Integral):
        size = len(rows) if size is None else max(1, round(size * len(rows)))
    if not isinstance(seed, Integral):
        seed = check_random_state(seed).randint(2**32, dtype=np.int64)
    is_whole_table = np.array_equal(rows, np.arange(data.n_rows))
    own_rows = None if is_whole_table else rows.astype(np.int32)
    replaces, weight = bool(options["bootstrap"]), data.weight
    by_weight = replaces and weight is not None and len(rows) > 0 and bool(np.ptp(weight[rows]))
    balances = by_weight and isinstance(options.get("class_weight"), str)
    return Bags(int(seed), len(rows), own_rows, int(size), replaces, by_weight, balances).given(
        data
    )
