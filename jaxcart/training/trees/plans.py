"""Which rows each tree of a CART's folds trains on, and under which criterion."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import AnyArray, bucket
from jaxcart.core.folds import Folds
from jaxcart.core.trees.criteria.classification import make_classification
from jaxcart.core.trees.criteria.regression import Regression
from jaxcart.core.trees.criteria.sums import Sums
from jaxcart.core.trees.growing.controls import RULE_OPTIONS, make_controls
from jaxcart.core.trees.growing.samples import Lists, Members, Samples
from jaxcart.runtime.transfers import padded, row_flags
from jaxcart.training.sampling import class_multipliers, training_rows
from jaxcart.training.trees.batches import Plan
from jaxcart.training.trees.prepared import Prepared
from jaxcart.training.trees.settings import Limits, read_loss_matrix, read_priors, size_limits


def usable_rows(table: Prepared, options: Mapping[str, Any]) -> np.ndarray | None:
    """Whether each row counts; None if all do. A class of weight 0 is as absent as a row is."""
    usable, weights = table.usable, _class_weights(table, options)
    if weights is None or weights.all():
        return usable
    return (weights > 0)[np.asarray(table.data.y)] & (True if usable is None else usable)


def _class_weights(table: Prepared, options: Mapping[str, Any]) -> Any:
    if (classes := table.data.classes) is not None:
        return class_multipliers(options["class_weight"], classes, np.ones(len(classes)))
    return None


def rows_to_train_on(
    table: Prepared, options: Mapping[str, Any], rows: np.ndarray | None
) -> np.ndarray:
    rows = np.arange(table.data.n_rows) if rows is None else rows
    if (usable := usable_rows(table, options)) is not None:
        rows = rows[usable[rows]]
    kept = training_rows(
        table.data, rows, downsample=options.get("downsample"), random_state=options["random_state"]
    )
    return rows if kept is None else kept


def longest_sample(folds: Folds | None) -> int:
    return max((len(rows) for pair in folds.pairs for rows in pair), default=0) if folds else 0


@dataclass
class CartPlan(Plan):
    """A tree for each fold and then, if `final`, one on all rows.

    In rpart's own cross-validation, the folds' trees keep the priors of all rows and take their
    share of its price per split. Otherwise each is a plain fit.
    """

    table: Prepared
    options: Mapping[str, Any]
    limits: Limits
    folds: Folds | None = None
    final: bool = True
    is_xval: bool = False

    def __post_init__(self) -> None:
        table, options, classes = self.table, self.options, self.table.data.classes
        self.n_folds = len(self.folds) if self.folds else 0
        self.n_trees, self.last_is_slowest = self.n_folds + self.final, self.final
        self.longest_sample = max(longest_sample(self.folds), table.data.n_rows)
        controls = make_controls(
            self.n_trees,
            len(table.data.schema.columns),
            table.stats,
            cp=self.limits.cp,
            min_samples_split=self.limits.min_split,
            min_samples_leaf=size_limits(options)[1],
            max_depth=self.limits.max_depth,
            **{name: options[name] for name in (*RULE_OPTIONS, "missing")},
        )
        is_final = np.arange(self.n_trees) == self.n_folds
        self.controls = replace(controls, all_surrogates=is_final)
        if self.is_xval:  # rpart sends a level on a midpoint down in `predict`, but up in `xval`.
            reference = self._sum_training_rows()
            self.controls = replace(self.controls, reference=reference, midpoint_goes_down=is_final)
        self.criterion = Regression(table.stats.encoding)
        if classes is not None:
            weight = options["class_weight"]
            self.criterion = make_classification(
                len(classes),
                options["criterion"],
                prunes_impurity=options["pruning"] == "impurity",
                class_weight=weight if isinstance(weight, str) else _class_weights(table, options),
                priors=read_priors(options["priors"], classes),
                loss=read_loss_matrix(options["loss_matrix"], classes),
            )

    def folds_in(self, numbers: np.ndarray) -> np.ndarray:
        return numbers[(numbers >= 0) & (numbers < self.n_folds)]

    def samples(self, numbers: np.ndarray, n_entries: int) -> Samples:
        table, folds = self.table, self.folds
        if self.options.get("downsample") is None and not (folds and folds.pairs):
            return table.run.anywhere(_members, self._assignment, self._usable, numbers)
        real = numbers[numbers >= 0]
        own = (folds.train(number) if folds and number < self.n_folds else None for number in real)
        lists = [rows_to_train_on(table, self.options, rows) for rows in own]
        return Lists.stack(lists, len(numbers), n_entries)

    def scored_rows(self, numbers: np.ndarray, *, held_out: bool) -> Lists:
        """All the rows on one side of these folds. An accelerator lists those that it assigned."""
        table, folds = self.table, self.folds
        assert folds is not None
        if isinstance(folds.assignment, jax.Array) and not table.run.backend.is_host:
            width = _width(-(-folds.n_rows // len(folds))) if held_out else table.length
            inputs = self._assignment, folds.n_rows, numbers
            return table.run(_list_sides, *inputs, held_out=held_out, width=width)
        lists = list(map(folds.test if held_out else folds.train, numbers))
        width = max(map(len, lists))
        return Lists.stack(lists, len(lists), width if table.run.backend.is_host else _width(width))

    @functools.cached_property
    def _assignment(self) -> jax.Array | None:
        ids = self.folds.assignment if self.folds else None
        return None if ids is None else padded(ids, self.table.length, self.table.run)

    @functools.cached_property
    def _usable(self) -> AnyArray:
        table = self.table
        return row_flags(
            usable_rows(table, self.options), table.data.n_rows, table.length, table.run
        )

    def _sum_training_rows(self) -> Sums:
        table, rows = self.table, rows_to_train_on(self.table, self.options, None)
        stats = jax.device_get(table.all_stats)
        label, limbs = stats.at(table.order.places(rows) if table.order else rows, 0, np.take)
        sums = stats.zeros(stats.encoding.n_classes, make=np.zeros)
        for total, addends in zip(sums, (np.int32(1), *limbs), strict=True):
            np.add.at(total, np.zeros_like(rows) if label is None else label, addends)
        return sums


def _members(assignment: Any, usable: Any, numbers: Any, held_out: bool = False) -> Members:
    """No row is assigned to the number of the tree on all rows."""
    flags = usable & (numbers >= 0)[:, None]
    if assignment is not None:
        is_own = assignment == numbers.astype(assignment.dtype)[:, None]
        flags &= is_own if held_out else ~is_own
    return Members(flags)


def _list_sides(assignment: Any, n_rows: Any, numbers: Any, held_out: bool, width: int) -> Lists:
    members = _members(assignment, jnp.arange(len(assignment)) < n_rows, numbers, held_out)
    return members.as_lists(width)


def _width(n_rows: int) -> int:
    step = bucket(n_rows // 8, 8)
    return -(-n_rows // step) * step
