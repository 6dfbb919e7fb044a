"""What both forms of histogram are given and return."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jaxtyping import Array, Float, Int32

from jaxcart.core.arrays import pytree
from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.schedule import Schedule
from jaxcart.core.trees.target import Sums, Target

# From the [cuts, classes, nodes, lanes] sums of the first parts and the [classes, nodes, lanes]
# totals, the [cuts, nodes, lanes] scores. A cut that is not allowed scores 0.
Score: TypeAlias = Callable[[Sums, Sums], jax.Array]


@dataclass(frozen=True)
class Source:
    """What histograms are counted from."""

    binned: Binned
    target: Target  # With only the channels that a histogram holds.
    schedule: Schedule
    draws: int | None


@pytree
class Cut:
    """The first of the best ways to divide each lane's rows into a first part and the rest."""

    score: Float[Array, "nodes lanes"]
    place: Int32[Array, "nodes lanes"]  # The first part's last bin, or the number of its subset.
    above: Int32[Array, "nodes lanes"]  # Under a threshold, the next bin that holds rows.
    first: Sums  # [classes, nodes, lanes]
    total: Sums


def subset(number: Any) -> Any:
    """The bits of a subset of the occupied levels. Each differs from the last in one: Gray code."""
    return (number + 1) ^ ((number + 1) >> 1)
