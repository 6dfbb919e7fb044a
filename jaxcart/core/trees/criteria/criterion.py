"""What the grower asks of a criterion. A new kind of tree is a new subclass that is a pytree."""

from abc import ABC, abstractmethod
from typing import Any

from jaxcart.core.arrays import AnyArray, namespace
from jaxcart.core.trees.criteria.sums import Stats

TIE = 1e-10  # Values this close, relatively, are tied, and the first one wins.


class Criterion(ABC):
    """Each method takes the decoded sums of some `RowStats`, with any axes after the classes."""

    def for_trees(self, roots: Stats) -> "Criterion":
        """With what it learns from each tree's training rows, which lie along the last axis."""
        return self

    def of(self, trees: AnyArray) -> "Criterion":
        """That of the given trees, to broadcast against the last axes of `Stats`."""
        return self

    @abstractmethod
    def gain(self, first: Stats, second: Stats, feature: Any) -> Any:
        """Of a cut of a feature. Under a threshold, the `first` rows have the lower values.

        A negative gain forbids the cut.
        """

    @abstractmethod
    def least_gain(self, stats: Stats) -> Any:
        """What a split of a node must gain more than."""

    @abstractmethod
    def mean_response(self, stats: Stats) -> Any:
        """The side on which this is lower becomes the left child."""

    @abstractmethod
    def value(self, stats: Stats) -> Any:
        """[outputs, ...]: what a node predicts."""

    @abstractmethod
    def risk(self, stats: Stats) -> Any:
        """What a node costs as a leaf. Pruning weighs this against its splits."""

    @abstractmethod
    def most_to_gain(self, stats: Stats) -> Any:
        """A bound on the risk that all splits below a node save; -inf if it needs no search."""

    @abstractmethod
    def risk_drop(self, parent: Stats, left: Stats, right: Stats) -> Any:
        """What a split saves. Some of the parent's rows may be in neither child."""

    def weights(self, stats: Stats) -> Any:
        """By class, as the majority rule and surrogates count them."""
        return stats.weight

    def level_key(self, stats: Stats) -> Any:
        """What orders the levels of a factor, with up to two classes."""
        return self.mean_response(stats)

    def label(self, stats: Stats) -> Any:
        return namespace(stats.rows).zeros_like(stats.rows)


def times(first: Any, second: Any) -> Any:
    """A product that is rounded before it is added.

    Compilers fuse the two steps in some programs and not in others, which changes the last digit.
    Replacing NaN by 0 serves only to keep them apart.
    """
    product = first * second
    return namespace(product).where(product == product, product, 0)
