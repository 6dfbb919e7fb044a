"""Gini impurity, entropy and misclassification, under class weights, priors and losses."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from jaxcart.core.arrays import AnyArray, namespace, pytree, static
from jaxcart.core.trees.criteria.criterion import Criterion, times
from jaxcart.core.trees.criteria.sums import Stats, sum_classes

_NOISE = 1e-12  # A gain below this share of its node's size is rounding error.
_MOST_CLASSES_WITH_MATRIX = 16  # Beyond, only given losses cost each node classes² steps.


@pytree
class Classification(Criterion):
    """`for_trees` folds the options into each tree's multipliers for the weights of the classes."""

    class_weight: Float[AnyArray, "classes ..."]
    is_balanced: Bool[AnyArray, ""]
    priors: Float[AnyArray, " classes"]  # Zeros if they are the classes' shares.
    loss: Float[AnyArray, "classes classes"] | None  # None if every error costs 1.
    impurity: str = static()
    prunes_impurity: bool = static()
    shares_are_plain: bool = static()  # A forest weighs the classes after averaging its trees.
    risk_weight: Any = None  # Also follows the priors.
    split_weight: Any = None  # Also follows the priors and the losses.

    def for_trees(self, roots: Stats) -> "Classification":
        xp, priors = namespace(roots.weight), self.priors[:, None]
        balancing = balancing_weights(roots.weight.T).T
        class_weight = xp.where(self.is_balanced, balancing, self.class_weight[:, None])
        totals = times(roots.weight, class_weight)
        whole = sum_classes(totals)
        by_priors = class_weight * priors * whole / xp.where(totals > 0, totals, 1)
        split_weight = risk_weight = xp.where(priors > 0, by_priors, class_weight)
        if self.loss is not None:
            share = xp.where(priors > 0, priors, totals / whole)
            stakes = sum_classes(self.loss.T)[:, None]
            by_stakes = risk_weight * stakes / sum_classes(times(share, stakes))
            split_weight = xp.where((stakes == stakes[0]).all(), risk_weight, by_stakes)
        if self.shares_are_plain:
            risk_weight = xp.ones_like(risk_weight)
        return replace(
            self, class_weight=class_weight, risk_weight=risk_weight, split_weight=split_weight
        )

    def of(self, trees: AnyArray) -> "Classification":
        by_tree = "class_weight", "risk_weight", "split_weight"
        return replace(self, **{name: getattr(self, name)[:, trees] for name in by_tree})

    def weights(self, stats: Stats) -> Any:
        return _scaled(stats, self.class_weight)

    def gain(self, first: Stats, second: Stats, feature: Any) -> Any:
        if self.impurity == "gini" and len(first.weight) == 2:  # Class by class, it all fuses.
            a0, a1, b0, b1 = (
                times(side.weight[k], self.split_weight[k])
                for side in (first, second)
                for k in (0, 1)
            )
            size_a, size_b = a0 + a1, b0 + b1
            return 2 * (times(a0, b1) - times(a1, b0)) ** 2 / (size_a * size_b * (size_a + size_b))
        a, b = _scaled(first, self.split_weight), _scaled(second, self.split_weight)
        if self.impurity != "gini":
            return self._impurity(a + b) - (self._impurity(a) + self._impurity(b))
        # A sum of squared differences, where impurity before minus after would cancel.
        size_a, size_b = sum_classes(a), sum_classes(b)
        difference = times(a, size_b) - times(b, size_a)
        return sum_classes(times(difference, difference)) / (size_a * size_b * (size_a + size_b))

    def least_gain(self, stats: Stats) -> Any:
        return _NOISE * sum_classes(_scaled(stats, self.split_weight))

    def mean_response(self, stats: Stats) -> Any:
        mass = _scaled(stats, self.split_weight)
        return sum_classes(mass * _leading(np.arange(1.0, len(mass) + 1), mass)) / sum_classes(mass)

    def level_key(self, stats: Stats) -> Any:
        return stats.weight[0] / sum_classes(stats.weight)

    def value(self, stats: Stats) -> Any:
        """From the classes' shares, so that nodes with equal shares tie exactly in a ROC curve."""
        share, multiplier = stats.weight / sum_classes(stats.weight), self.risk_weight
        mass = times(share, _leading(multiplier, share))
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
        xp = namespace(stats.weight)
        return xp.where((stats.weight > 0).sum(0) > 1, self.risk(stats), -np.inf)

    def risk_drop(self, parent: Stats, left: Stats, right: Stats) -> Any:
        risk = self.risk(parent)
        drop = risk - (self.risk(left) + self.risk(right))
        return namespace(drop).where(drop > _NOISE * risk, drop, 0)

    def _losses(self, stats: Stats) -> Any:
        """The loss of predicting each class."""
        mass = _scaled(stats, self.risk_weight)
        if self.loss is None:
            return sum_classes(mass) - mass
        return sum_classes(times(mass[:, None], self.loss[(...,) + (None,) * (mass.ndim - 1)]))

    def _impurity(self, mass: Any) -> Any:
        xp, size = namespace(mass), sum_classes(mass)
        if self.impurity == "gini":
            return sum_classes(times(mass, size - mass)) / size
        if self.impurity == "entropy":
            logs = xp.log(xp.where(mass > 0, mass, 1))
            return times(size, xp.log(size)) - sum_classes(times(mass, logs))
        return size - mass.max(0)


def balancing_weights(totals: Float[AnyArray, "... classes"]) -> Float[AnyArray, "... classes"]:
    """Factors that give the classes with weight equal shares of an unchanged total; else 1."""
    xp, present = namespace(totals), totals > 0
    whole = sum_classes(xp.moveaxis(totals, -1, 0))[..., None]
    share = whole / xp.maximum(present.sum(-1, keepdims=True), 1)
    return xp.where(present, share / xp.where(present, totals, 1), 1.0)


def make_classification(
    n_classes: int,
    impurity: str,
    *,
    prunes_impurity: bool,
    class_weight: Any = None,
    priors: Any = None,
    loss: Any = None,
    shares_are_plain: bool = False,
) -> Classification:
    """`class_weight` may be "balanced". Its value, like the others', is no part of a program."""
    is_balanced = isinstance(class_weight, str)
    if loss is None and n_classes <= _MOST_CLASSES_WITH_MATRIX:
        loss = 1 - np.eye(n_classes)
    return Classification(
        np.ones(n_classes) if class_weight is None or is_balanced else class_weight,
        np.array(is_balanced),
        np.zeros(n_classes) if priors is None else priors,
        loss,
        impurity,
        prunes_impurity,
        shares_are_plain,
    )


def _scaled(stats: Stats, multiplier: Any) -> Any:
    return times(stats.weight, _leading(multiplier, stats.weight))


def _leading(by_class: Any, like: Any) -> Any:
    """Align the first axis with that of `like`, and the other axes with its last ones."""
    return by_class[(slice(None),) + (None,) * (like.ndim - by_class.ndim)]
