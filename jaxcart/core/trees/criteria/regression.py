"""Squared error."""

from typing import Any

import numpy as np

from jaxcart.core.arrays import namespace, pytree
from jaxcart.core.trees.criteria.criterion import Criterion, times
from jaxcart.core.trees.criteria.sums import Encoding, Stats

_EPSILON = float(np.finfo(np.float64).eps)


@pytree
class Regression(Criterion):
    encoding: Encoding

    def gain(self, first: Stats, second: Stats, feature: Any = None) -> Any:
        a, b = first.weight[0], second.weight[0]
        return (times(first.moment, b) - times(second.moment, a)) ** 2 / (a * b * (a + b))

    def least_gain(self, stats: Stats) -> Any:
        """What rounding alone can seem to gain, in the targets or in their fixed-point form."""
        encoding, weight, mean = self.encoding, stats.weight[0], abs(self.mean_response(stats))
        fixed = (encoding.resolution(1) + mean * encoding.resolution(0)) * stats.rows / weight
        return weight * (4 * fixed + 4 * _EPSILON * (abs(encoding.centre) + mean)) ** 2

    def mean_response(self, stats: Stats) -> Any:
        return stats.moment / stats.weight[0]

    def value(self, stats: Stats) -> Any:
        return (self.encoding.centre + self.mean_response(stats))[None]

    def risk(self, stats: Stats) -> Any:
        risk = stats.squares - times(stats.moment, self.mean_response(stats))
        return namespace(risk).where(risk > self._risk_error(stats), risk, 0)

    def most_to_gain(self, stats: Stats) -> Any:
        return self.risk(stats) + 2 * self._risk_error(stats)

    def risk_drop(self, parent: Stats, left: Stats, right: Stats) -> Any:
        """From the means where all rows moved down, since the risks' difference can cancel."""
        with_staying_rows = self.risk(parent) - (self.risk(left) + self.risk(right))
        all_moved = parent.rows == left.rows + right.rows
        return namespace(parent.rows).where(all_moved, self.gain(left, right), with_staying_rows)

    def _risk_error(self, stats: Stats) -> Any:
        mean = abs(self.mean_response(stats))
        fixed = sum(
            self.encoding.resolution(quantity) * mean ** (2 - quantity) for quantity in range(3)
        )
        return 2 * fixed * stats.rows + 4 * _EPSILON * stats.squares
