"""Which rows each tree trains on, and under which objective."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.folds import Folds
from jaxcart.core.trees.grower import Controls
from jaxcart.core.trees.objective import Objective, Regression, make_classification
from jaxcart.core.trees.samples import AnySamples, Members, Samples
from jaxcart.core.trees.target import Stats
from jaxcart.estimators.memory import shareable_zeros
from jaxcart.estimators.sampling import class_multipliers, training_rows
from jaxcart.estimators.trees.batches import list_members, stack_samples
from jaxcart.estimators.trees.chunks import is_cpu, padded
from jaxcart.estimators.trees.settings import Limits, read_loss_matrix, read_priors, size_limits
from jaxcart.estimators.trees.table import Table


def usable_rows(table: Table, options: Mapping[str, Any]) -> np.ndarray | None:
    """Whether each row counts; None if all do. A class of weight 0 is as absent as a row is."""
    data, usable = table.data, table.usable
    if data.classes is not None:
        has_weight = (
            class_multipliers(options["class_weight"], data.classes, np.ones(len(data.classes))) > 0
        )
        if not has_weight.all():
            usable = has_weight[np.asarray(data.y)] & (True if usable is None else usable)
    return usable


def rows_to_train_on(
    table: Table, options: Mapping[str, Any], rows: np.ndarray | None
) -> np.ndarray:
    rows = np.arange(table.data.n_rows) if rows is None else rows
    if (usable := usable_rows(table, options)) is not None:
        rows = rows[usable[rows]]
    kept = training_rows(
        table.data, rows, downsample=options.get("downsample"), random_state=options["random_state"]
    )
    return rows if kept is None else kept


def make_objective(table: Table, options: Mapping[str, Any], totals: np.ndarray) -> Objective:
    """For trees whose classes have these [classes, trees] weights."""
    classes = table.data.classes
    if classes is None:
        return Regression(table.target.encoding)
    return make_classification(
        totals,
        class_multipliers(options["class_weight"], classes, totals.T).T,
        priors=read_priors(options.get("priors"), classes),
        loss=read_loss_matrix(options.get("loss_matrix"), classes),
        criterion=options["criterion"],
        prunes_impurity=options.get("pruning", "impurity") == "impurity",
    )


def longest_sample(folds: Folds | None) -> int:
    return max((len(rows) for pair in folds.pairs for rows in pair), default=0) if folds else 0


@dataclass
class CartPlan:
    """A tree for each fold and then, if `final`, one on all rows.

    Given the `reference` statistics of all rows, the folds' trees keep its priors and take their
    share of its price per split, as in rpart's own cross-validation. Otherwise each is a plain fit.
    """

    table: Table
    options: Mapping[str, Any]
    limits: Limits
    folds: Folds | None = None
    final: bool = True
    reference: Stats | None = None

    def __post_init__(self) -> None:
        others = len(self.table.data.schema.columns) - 1
        self.max_surrogates = min(int(self.options["max_surrogates"]), others)
        self.max_competitors = min(int(self.options["max_competitors"]), others)
        self.n_rules = 1 + self.max_surrogates + self.max_competitors
        self.n_folds = len(self.folds) if self.folds else 0
        self.n_trees = self.n_folds + self.final
        self.longest_sample = longest_sample(self.folds)
        self.pool_growth, self.last_is_slowest = 8, self.final
        self.draws: int | None = None
        self.min_leaf = size_limits(self.options)[1]
        paid_for = 1 / self.limits.cp if self.limits.cp > 0 else np.inf
        most = min(
            self.table.data.n_rows / self.min_leaf, 2.0 ** min(self.limits.max_depth, 30), paid_for
        )
        self.expected_splits = int(most / 3)

    @functools.cached_property
    def assignment(self) -> jax.Array | None:
        """The folds on an accelerator, where it can do all the work on rows by itself."""
        table, folds = self.table, self.folds
        if is_cpu(table.device) or (folds and folds.assignment is None):
            return None
        ids: Any = folds.assignment if folds else np.zeros(table.data.n_rows, np.uint8)
        return padded(ids, table.length, table.device)

    def samples(self, numbers: np.ndarray, n_entries: int) -> AnySamples:
        table, folds = self.table, self.folds
        is_plain = self.options.get("downsample") is None and not (folds and folds.pairs)
        if is_plain and table.run.is_native:
            return self._members(numbers, n_entries)
        if is_plain and self.assignment is not None:
            usable = usable_rows(table, self.options)
            flags = None if usable is None else padded(usable, table.length, table.device)
            return _list_folds(self.assignment, flags, table.data.n_rows, numbers, self.n_folds)
        lists = [
            rows_to_train_on(
                table,
                self.options,
                folds.train(number) if folds and number < self.n_folds else None,
            )
            for number in numbers[numbers >= 0]
        ]
        return stack_samples(lists, len(numbers), n_entries)

    def _members(self, numbers: np.ndarray, n_entries: int) -> Members:
        usable, folds = usable_rows(self.table, self.options), self.folds
        is_member = shareable_zeros((len(numbers), n_entries), bool)
        for flags, number in zip(is_member, numbers[numbers >= 0].tolist(), strict=False):
            trains = np.asarray(folds.assignment) != number if folds else True
            flags[: self.table.data.n_rows] = trains if usable is None else trains & usable
        sizes = np.array([np.count_nonzero(flags) for flags in is_member], np.int32)
        return Members(is_member, sizes)

    def objective_and_controls(
        self, numbers: np.ndarray, roots: Stats
    ) -> tuple[Objective, Controls]:
        basis = roots
        if self.reference is not None:
            basis = jax.tree.map(lambda total: total[..., np.zeros_like(numbers)], self.reference)
        objective = make_objective(self.table, self.options, np.asarray(basis.weight))
        cp, risk = self.limits.cp, objective.risk(basis)
        alpha = cp * risk * objective.weights(roots).sum(0) / objective.weights(basis).sum(0)
        # rpart sends an ordered level that lies on a midpoint down in `predict`, but up in `xval`.
        predicts = (numbers == self.n_folds) | (self.reference is None)
        is_ordered = [column.kind == "ordered" for column in self.table.data.schema.columns]
        controls = Controls(
            min_split=np.array(self.limits.min_split, np.int32),
            min_leaf=np.array(self.min_leaf, np.int32),
            max_depth=np.array(self.limits.max_depth, np.int32),
            alpha=alpha if cp >= 0 else np.full_like(alpha, -np.inf),
            seed=np.zeros(len(numbers), np.uint32),
            all_surrogates=numbers == self.n_folds,
            surrogates_ignore_missing=np.array(self.options["surrogate_style"] == 1),
            threshold_shift=0.25 * np.outer(predicts, is_ordered),
            max_surrogates=self.max_surrogates,
            use_surrogate=int(self.options["use_surrogate"]),
            max_competitors=self.max_competitors,
            draws=None,
        )
        return objective, controls


@jax.jit
def _list_folds(
    assignment: jax.Array, usable: jax.Array | None, n_rows: int, numbers: jax.Array, n_folds: int
) -> Samples:
    counts = (jnp.arange(len(assignment)) < n_rows) & (True if usable is None else usable)
    trains = (assignment != numbers[:, None]) | (numbers[:, None] == n_folds)
    return list_members(counts & trains & (numbers[:, None] >= 0))
