"""Growing a forest's trees, and keeping only what prediction needs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.arrays import pad_rows
from jaxcart.core.trees.criteria.classification import make_classification
from jaxcart.core.trees.criteria.regression import Regression
from jaxcart.core.trees.forest import Grove, bootstrap, tree_by_tree
from jaxcart.core.trees.growing.controls import SIZE_OPTIONS, make_controls
from jaxcart.core.trees.growing.samples import Lists
from jaxcart.core.trees.levels import own_words
from jaxcart.core.trees.tree import as_shares, unpadded
from jaxcart.runtime.memory import host_memory, require_memory
from jaxcart.runtime.threads import in_parallel
from jaxcart.runtime.transfers import padded
from jaxcart.training.sampling import class_multipliers
from jaxcart.training.trees.batches import Batch, Plan, grow_all
from jaxcart.training.trees.prepared import Prepared

_DOWNLOAD_SIZES = 32  # Of so many parts of a pool, an accelerator sends those that hold nodes.


def count_draws(max_features: Any, n_features: int) -> int:
    if isinstance(max_features, Integral):
        if int(max_features) > n_features:
            raise ValueError(
                f"max_features={max_features} is more than the {n_features} features. Give at "
                "most that many, a share such as 0.5, or None for all."
            )
        return int(max_features)
    named = {None: n_features, "sqrt": math.isqrt(n_features), "log2": math.log2(n_features)}
    return max(1, int(named[max_features] if max_features in named else max_features * n_features))


@dataclass
class ForestPlan(Plan):
    table: Prepared
    options: Mapping[str, Any]
    bags: Any  # The forest's `Bags`.
    n_trees: int

    pool_growth = 2
    downloads_all = True

    def __post_init__(self) -> None:
        data, options, bags = self.table.data, self.options, self.bags
        n_features, self.longest_sample = len(data.schema.columns), bags.size
        limits = {name: options[name] for name in SIZE_OPTIONS}
        draws = count_draws(options["max_features"], n_features)
        limits |= {"draws": draws, "missing": "learn"}
        controls = make_controls(self.n_trees, n_features, self.table.stats, **limits)
        no = np.zeros(self.n_trees, bool)
        seed = bags.seeds(np.arange(self.n_trees))
        self.controls = replace(controls, seed=seed, all_surrogates=no, midpoint_goes_down=no)
        self.criterion, self.class_weight = Regression(self.table.stats.encoding), None
        if data.classes is None:
            return
        if options["class_weight"] is not None:
            rows = slice(None) if bags.rows is None else bags.rows
            weight = None if data.weight is None or bags.within_classes else data.weight[rows]
            totals = np.bincount(np.asarray(data.y)[rows], weight, len(data.classes))
            self.class_weight = class_multipliers(options["class_weight"], data.classes, totals)
        self.criterion = make_classification(
            len(data.classes),
            options["criterion"],
            prunes_impurity=True,
            class_weight=self.class_weight,
            shares_are_plain=True,
        )

    @property
    def expected_splits(self) -> int:
        controls, classes = self.controls, self.table.data.classes
        least = 1.6 if classes is None else 1.6 + 6.8 / len(classes)  # With noise alone.
        rows_per_split = max(least, 2.0 * controls.min_leaf, controls.min_split / 2)
        return int(min(self.bags.size / rows_per_split, 2.0 ** min(controls.max_depth, 30)))

    def samples(self, numbers: np.ndarray, n_entries: int) -> Lists:
        bags, run = self.bags, self.table.run
        if run.backend.is_host or not bags.with_replacement:
            return Lists.stack([*map(bags.inside, numbers[numbers >= 0])], len(numbers), n_entries)
        rows = None if bags.rows is None else padded(bags.rows, n_entries, run)
        ends = None if bags.ends is None else pad_rows(bags.ends, n_entries, 2**32)
        lists = run.anywhere(
            _draw, bags.seeds(numbers), bags.n_rows, ends, rows, n_entries=n_entries
        )
        return Lists(lists, np.where(numbers >= 0, bags.size, 0).astype(np.int32))


def _draw(seeds: Any, n_rows: Any, ends: Any, rows: Any, *, n_entries: int) -> jax.Array:
    places = jnp.asarray(bootstrap(seeds, n_rows, n_entries, ends))
    return places if rows is None else rows[places]


def grow_forest(plan: ForestPlan, advance: Callable[[int], object]) -> tuple[Any, np.ndarray]:
    """The trees on the host, and the importances of the features."""
    trees, importances, n_bytes = [], np.zeros(len(plan.table.data.schema.columns)), 0
    shards = plan.table.shards
    memory = min(shards.from_each_process(host_memory())) if shards else host_memory()
    for compacted, count in grow_all(plan, _compact):
        for tree, shares in _cut_apart(compacted, count, len(importances)):
            trees.append(tree)
            importances += shares
            n_bytes += sum(field.nbytes for field in jax.tree.leaves(tree))
        require_memory(
            n_bytes / len(trees) * plan.n_trees,
            memory,
            f"A forest of {plan.n_trees:,} such trees",
            "Lower n_estimators, max_samples or max_depth, or raise min_samples_leaf.",
        )
        advance(count)
    return tuple(trees), as_shares(importances)


def _compact(batch: Batch) -> tuple[Any, int]:
    count, trees = int((batch.numbers >= 0).sum()), batch.trees
    if batch.run.backend.is_host:
        return tree_by_tree(unpadded(batch.fetch(trees))), count
    compacted, step = batch.run(tree_by_tree, trees), -(-len(trees.splits.node) // _DOWNLOAD_SIZES)
    n_splits = int(-(-batch.fetch(trees.n_splits) // step) * step)
    return batch.fetch(batch.run(_first_nodes, *compacted, n_splits=n_splits)), count


def _first_nodes(grove: Grove, gains: Any, sizes: Any, n_splits: int) -> tuple[Grove, Any, Any]:
    by_node = grove.routes, grove.leaf, gains
    routes, leaf, gains = jax.tree.map(lambda field: field[: len(sizes) + 2 * n_splits], by_node)
    return Grove(routes, leaf, grove.values[: len(sizes) + n_splits], grove.spilled), gains, sizes


def _cut_apart(compacted: Any, count: int, n_features: int) -> list[tuple[Grove, np.ndarray]]:
    grove, gains, sizes = compacted
    starts = np.cumsum(sizes) - sizes

    def tree(number: int) -> tuple[Grove, np.ndarray]:
        nodes = slice(starts[number], starts[number] + sizes[number])
        routes = jax.tree.map(lambda field: field[nodes].copy(), grove.routes)
        first_leaf = (starts[number] + number) // 2
        values = grove.values[first_leaf : first_leaf + sizes[number] // 2 + 1].copy()
        leaf = np.maximum(grove.leaf[nodes] - np.int32(first_leaf), 0)
        shares = as_shares(np.bincount(routes.primary.feature, gains[nodes], n_features))
        # A leaf's rule is some other node's, which would depend on the batch.
        for field in jax.tree.leaves((routes.primary, routes.majority)):
            np.putmask(field, np.broadcast_to(routes.step == 0, field.T.shape).T, 0)
        if grove.spilled is None:
            return Grove(routes, leaf, values), shares
        spilled, routes.primary.levels[:] = own_words(grove.spilled, routes.primary.levels)
        return Grove(routes, leaf, values, spilled), shares

    return list(in_parallel(tree, range(count), threads=None if sizes.max() > 2**15 else 1))
