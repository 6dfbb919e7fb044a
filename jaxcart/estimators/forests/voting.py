"""A fitted forest's predictions, with all its trees or with each on the rows it left out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.core.trees.forest import Grove
from jaxcart.data import Dataset
from jaxcart.estimators.forests.bags import Bags
from jaxcart.runtime.threads import in_parallel
from jaxcart.training.trees.prediction import total_values


@dataclass(frozen=True, eq=False)
class Forest:
    trees: tuple[Grove, ...]
    class_weight: np.ndarray | None = None

    def mean(self, total: Any, n_trees: Any) -> Any:
        """Class weights apply to the mean: in the pure leaves of a full tree they would cancel."""
        if self.class_weight is None:
            return total / n_trees
        total = total * self.class_weight
        return total / total.sum(-1, keepdims=True)

    def total(self, X: AnyArray, device: Any, start: int = 0, stop: int | None = None) -> AnyArray:
        """[rows, outputs]: the sum of the values of the trees from `start` to `stop`."""
        return total_values(self, X, device, start, len(self.trees) if stop is None else stop)


def likeliest(probabilities: Any) -> Any:
    """The first of the classes that tie, whichever way a device rounded their sums."""
    return (probabilities >= probabilities.max(-1, keepdims=True) * (1 - 1e-12)).argmax(-1)


def out_of_bag_values(forest: Forest, bags: Bags, data: Dataset, device: Any) -> np.ndarray:
    """[rows, outputs]: each row's mean over the trees that left it out; NaN if none did."""
    total = np.zeros((data.n_rows, forest.trees[0].values.shape[1]))
    counts = np.zeros((data.n_rows, 1))
    for rows, values in _for_each_tree(
        forest, bags, data, device, lambda rows, X, predict, _: (rows, predict(X))
    ):
        total[rows] += values
        counts[rows] += 1
    with np.errstate(invalid="ignore"):
        return forest.mean(total, counts)


def permutation_losses(
    forest: Forest, bags: Bags, data: Dataset, device: Any
) -> Iterator[np.ndarray]:
    """For each tree, how much shuffling each feature raises its error on the rows it left out."""
    y = np.asarray(data.y)

    def of_tree(rows: np.ndarray, X: np.ndarray, predict: Any, number: int) -> np.ndarray:
        weight = None if data.weight is None else data.weight[rows]

        def error() -> float:
            values = forest.mean(predict(X), 1)
            errors = (
                (values[:, 0] - y[rows]) ** 2
                if data.classes is None
                else likeliest(values) != y[rows]
            )
            return float(np.average(errors, weights=weight))

        routes, rng = forest.trees[number].routes, np.random.default_rng([bags.seed, number])
        losses, baseline = np.zeros(X.shape[1]), error()
        for feature in np.unique(routes.primary.feature[routes.step != 0]):
            column = X[:, feature].copy()
            X[:, feature] = rng.permutation(column)
            losses[feature] = error() - baseline
            X[:, feature] = column
        return losses

    return _for_each_tree(forest, bags, data, device, of_tree)


def _for_each_tree(
    forest: Forest, bags: Bags, data: Dataset, device: Any, work: Callable[..., Any]
) -> Iterator[Any]:
    """``work(rows, their values, predict, tree)`` for each tree that left some row out."""
    X = np.asarray(data.X)
    forest.total(X[:1], device, 0, 1)  # One thread makes the device's copy.

    def of_tree(number: int) -> Any:
        if not len(rows := bags.outside(number)):
            return None
        return work(
            rows, X.take(rows, 0), lambda X: forest.total(X, device, number, number + 1), number
        )

    results = in_parallel(of_tree, range(len(forest.trees)))
    return (result for result in results if result is not None)
