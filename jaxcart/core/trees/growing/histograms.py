"""What the grower asks of a backend: to count histograms, and to walk through their cuts.

What a cut is worth is not known to a backend.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jaxtyping import Array, Bool, Float, Int32

from jaxcart.core.arrays import pytree
from jaxcart.core.trees.binning.codes import Binned
from jaxcart.core.trees.criteria.sums import RowStats, Sums
from jaxcart.core.trees.growing.frontier import Waiting
from jaxcart.core.trees.growing.lanes import Features, Lanes, choose_features
from jaxcart.core.trees.growing.schedule import Schedule
from jaxcart.core.trees.growing.spans import Spans

# From the [cuts, classes, nodes, lanes] sums of the first parts, the [classes, nodes, lanes] totals
# and the [nodes, lanes] features, the [cuts, nodes, lanes] scores. A cut not allowed scores 0.
Score: TypeAlias = Callable[[Sums, Sums, Any], jax.Array]


@dataclass(frozen=True)
class Source:
    """What histograms are counted from."""

    binned: Binned
    stats: RowStats  # With only the channels that a histogram holds.
    schedule: Schedule
    draws: int | None

    def features(self, keys: Any, last_drawn: Any = None) -> Features:
        return choose_features(self.binned, self.draws, keys, last_drawn, self.schedule.backend)


@pytree
class Cut:
    """The first of the best ways to divide each lane's rows into a first part and the rest."""

    score: Float[Array, "nodes lanes"]
    place: Int32[Array, "nodes lanes"]  # The first part's last bin, or the number of its subset.
    above: Int32[Array, "nodes lanes"]  # Under a threshold, the next bin that holds rows.
    first: Sums  # [classes, nodes, lanes]
    total: Sums


@pytree
class Divided:
    """Nodes whose rows their primary splits have divided."""

    root: Int32[Array, " nodes"]
    ticket: Int32[Array, " nodes"]  # For their own histograms.
    feature: Int32[Array, " nodes"]
    left_is_smaller: Bool[Array, " nodes"]
    weights: tuple[jax.Array, jax.Array]  # What the split sends left and right.
    parts: tuple[Spans, ...]  # The smaller side; and the rows with no side, if values are missing.
    larger: Spans
    sums: Sums  # The channels of all the rows, then those of each part.


class Histograms(ABC):
    """Of some nodes. With `levels`, a backend may give a factor's levels places of its own."""

    @abstractmethod
    def of(self, lanes: Lanes) -> Sums:
        """[bins, classes, nodes, lanes], less the missing values."""

    @abstractmethod
    def best_threshold(self, lanes: Lanes, score: Score) -> Cut: ...

    @abstractmethod
    def best_in_order(self, lanes: Lanes, score: Score, keys: jax.Array, wanted: Any) -> Cut:
        """Cut the levels in the order of their keys. Only the `wanted` lanes need a result."""

    @abstractmethod
    def best_subset(self, lanes: Lanes, score: Score, n_bits: int, wanted: Any) -> Cut:
        """Try the first ``2 ** n_bits - 1`` values of `subset`."""

    def levels(self, lanes: Lanes) -> jax.Array | None:
        """[bins, nodes, lanes]: the ascending levels in `of`, unless they are all of them."""
        return None


class Store(ABC):
    """A backend's histograms, and what it keeps of them from one step to the next."""

    @abstractmethod
    def search(
        self, source: Source, listed: Any, block: Waiting, real: Any, choose: Any, found: Any
    ) -> tuple["Store", Any, jax.Array]:
        """Fill in `found` for the `real` nodes, and give the tickets for their histograms.

        ``choose(nodes, features, histograms)`` gives some nodes' part of it, and whether each
        histogram is worth keeping.
        """

    @abstractmethod
    def search_parts(
        self, source: Source, listed: Any, nodes: Divided, wanted: Any, choose: Any, found: Any
    ) -> tuple["Store", Any]:
        """The same for the nodes that were just searched, by ``choose(nodes, histograms)``.

        These histograms have the channels of `Divided.sums`.
        """


def subset(number: Any) -> Any:
    """The bits of a subset of the occupied levels. Each differs from the last in one: Gray code."""
    return (number + 1) ^ ((number + 1) >> 1)
