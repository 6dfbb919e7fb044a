"""What a split gains, what a node predicts and what that costs."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from jaxcart.core.arrays import AnyArray, namespace, pytree, static
from jaxcart.core.trees.target import Encoding, Stats, sum_classes

TIE = 1e-10  # Values this close, relatively, are tied, and the first one wins.
_NOISE = 1e-12  # A gain below this share of its node's size is rounding error.
_EPSILON = float(np.finfo(np.float64).eps)


@pytree
class Classification:
    """Each tree's multipliers for the weights of the classes."""

    class_weight: Float[AnyArray, "classes ..."]
    risk_weight: Float[AnyArray, "classes ..."]  # Also follows the priors.
    split_weight: Float[AnyArray, "classes ..."]  # Also follows the priors and the losses.
    loss: Float[AnyArray, "classes classes"]
    criterion: str = static()
    prunes_impurity: bool = static()

    def of(self, trees: AnyArray) -> "Classification":
        """The multipliers of the given trees, to broadcast against the last axes of `Stats`."""
        return replace(
            self,
            class_weight=self.class_weight[:, trees],
            risk_weight=self.risk_weight[:, trees],
            split_weight=self.split_weight[:, trees],
        )

    def weights(self, stats: Stats) -> Any:
        return _scaled(stats, self.class_weight)

    def gain(self, first: Stats, second: Stats) -> Any:
        a, b = _scaled(first, self.split_weight), _scaled(second, self.split_weight)
        if self.criterion != "gini":
            return self._impurity(a + b) - (self._impurity(a) + self._impurity(b))
        # A sum of squared differences, where impurity before minus after would cancel.
        size_a, size_b = sum_classes(a), sum_classes(b)
        if len(a) == 2:
            spread = 2 * (_times(a[0], b[1]) - _times(a[1], b[0])) ** 2
        else:
            difference = _times(a, size_b) - _times(b, size_a)
            spread = sum_classes(_times(difference, difference))
        return spread / (size_a * size_b * (size_a + size_b))

    def least_gain(self, stats: Stats) -> Any:
        return _NOISE * sum_classes(_scaled(stats, self.split_weight))

    def mean_response(self, stats: Stats) -> Any:
        """The side on which this is lower becomes the left child."""
        mass = _scaled(stats, self.split_weight)
        return sum_classes(mass * _leading(np.arange(1.0, len(mass) + 1), mass)) / sum_classes(mass)

    def level_key(self, stats: Stats) -> Any:
        """What orders the levels of a factor, with two classes."""
        return stats.weight[0] / sum_classes(stats.weight)

    def value(self, stats: Stats) -> Any:
        """From the classes' shares, so that nodes with equal shares tie exactly in a ROC curve."""
        share, multiplier = stats.weight / sum_classes(stats.weight), self.risk_weight
        mass = _times(share, _leading(multiplier, share))
        is_even = (multiplier == multiplier[:1]).all(0)
        return namespace(mass).where(is_even, share, mass / sum_classes(mass))

    def label(self, stats: Stats) -> Any:
        losses = self._losses(stats)
        return (losses <= losses.min(0) * (1 + _NOISE)).argmax(0)

    def risk(self, stats: Stats) -> Any:
        if self.prunes_impurity:
            return self._impurity(_scaled(stats, self.split_weight))
        return self._losses(stats).min(0)

    def most_to_gain(self, stats: Stats) -> Any:
        """An upper bound on the risk, or -inf where no split can gain anything."""
        xp = namespace(stats.weight)
        return xp.where((stats.weight > 0).sum(0) > 1, self.risk(stats), -np.inf)

    def risk_drop(self, parent: Stats, left: Stats, right: Stats) -> Any:
        risk = self.risk(parent)
        drop = risk - (self.risk(left) + self.risk(right))
        return namespace(drop).where(drop > _NOISE * risk, drop, 0)

    def _losses(self, stats: Stats) -> Any:
        """The loss of predicting each class."""
        mass = _scaled(stats, self.risk_weight)
        return sum_classes(_times(mass[:, None], self.loss[(...,) + (None,) * (mass.ndim - 1)]))

    def _impurity(self, mass: Any) -> Any:
        xp, size = namespace(mass), sum_classes(mass)
        if self.criterion == "gini":
            return sum_classes(_times(mass, size - mass)) / size
        if self.criterion == "entropy":
            logs = xp.log(xp.where(mass > 0, mass, 1))
            return _times(size, xp.log(size)) - sum_classes(_times(mass, logs))
        return size - mass.max(0)


@pytree
class Regression:
    """Squared error. The methods mean what those of `Classification` do."""

    encoding: Encoding

    def of(self, trees: AnyArray) -> "Regression":
        return self

    def weights(self, stats: Stats) -> Any:
        return stats.weight

    def gain(self, first: Stats, second: Stats) -> Any:
        a, b = first.weight[0], second.weight[0]
        return (_times(first.moment, b) - _times(second.moment, a)) ** 2 / (a * b * (a + b))

    def least_gain(self, stats: Stats) -> Any:
        """What rounding alone can seem to gain, in the targets or in their fixed-point form."""
        encoding, weight, mean = self.encoding, stats.weight[0], abs(self.mean_response(stats))
        fixed = (encoding.resolution(1) + mean * encoding.resolution(0)) * stats.rows / weight
        return weight * (4 * fixed + 4 * _EPSILON * (abs(encoding.centre) + mean)) ** 2

    def mean_response(self, stats: Stats) -> Any:
        return stats.moment / stats.weight[0]

    level_key = mean_response

    def value(self, stats: Stats) -> Any:
        return (self.encoding.centre + self.mean_response(stats))[None]

    def label(self, stats: Stats) -> Any:
        return namespace(stats.rows).zeros_like(stats.rows)

    def risk(self, stats: Stats) -> Any:
        risk = stats.squares - _times(stats.moment, self.mean_response(stats))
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


Objective: TypeAlias = Classification | Regression


def balancing_weights(totals: Float[AnyArray, "... classes"]) -> Float[AnyArray, "... classes"]:
    """Factors that give the classes with weight equal shares of an unchanged total; else 1."""
    xp, present = namespace(totals), totals > 0
    share = totals.sum(-1, keepdims=True) / xp.maximum(present.sum(-1, keepdims=True), 1)
    return xp.where(present, share / xp.where(present, totals, 1), 1.0)


def make_classification(
    totals: Float[AnyArray, "classes trees"],
    class_weight: Float[AnyArray, "classes trees"],
    *,
    priors: Float[AnyArray, " classes"] | None,
    loss: Float[AnyArray, "classes classes"] | None,
    criterion: str,
    prunes_impurity: bool,
) -> Classification:
    """Fold priors and losses into multipliers, given each tree's total weight by class."""
    xp = namespace(totals, class_weight, priors, loss)
    totals = totals * class_weight
    whole = totals.sum(0)
    risk_weight, share = class_weight, totals / whole
    if priors is not None:
        share = priors[:, None]
        risk_weight = class_weight * share * whole / xp.where(totals > 0, totals, 1)
    split_weight = risk_weight
    if loss is None:
        loss = 1 - xp.eye(len(totals))
    else:
        stakes = loss.sum(1)[:, None]
        split_weight = risk_weight * stakes / (share * stakes).sum(0)
    return Classification(class_weight, risk_weight, split_weight, loss, criterion, prunes_impurity)


def _scaled(stats: Stats, multiplier: Any) -> Any:
    return _times(stats.weight, _leading(multiplier, stats.weight))


def _times(first: Any, second: Any) -> Any:
    """A product that is rounded before it is added.

    Compilers fuse the two steps in some programs and not in others, which changes the last digit.
    Replacing NaN by 0 serves only to keep them apart.
    """
    product = first * second
    return namespace(product).where(product == product, product, 0)


def _leading(by_class: Any, like: Any) -> Any:
    """Align the first axis with that of `like`, and the other axes with its last ones."""
    return by_class[(slice(None),) + (None,) * (like.ndim - by_class.ndim)]
