"""Growing a forest's trees, and keeping only what prediction needs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcart.core.trees.forest import Grove, bootstrap, tree_by_tree
from jaxcart.core.trees.grower import Controls
from jaxcart.core.trees.objective import Classification, Objective
from jaxcart.core.trees.samples import Samples
from jaxcart.core.trees.target import Stats
from jaxcart.estimators.forests.bags import Bags
from jaxcart.estimators.forests.voting import Forest
from jaxcart.estimators.memory import host_memory, require_memory
from jaxcart.estimators.sampling import class_multipliers
from jaxcart.estimators.threads import in_parallel
from jaxcart.estimators.trees.batches import Batch, grow_all, stack_samples
from jaxcart.estimators.trees.chunks import padded
from jaxcart.estimators.trees.plans import make_objective
from jaxcart.estimators.trees.settings import NO_LIMIT, at_most
from jaxcart.estimators.trees.table import Table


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
class ForestPlan:
    table: Table
    options: Mapping[str, Any]
    bags: Bags
    n_trees: int

    def __post_init__(self) -> None:
        data, options = self.table.data, self.options
        n_features = len(data.schema.columns)
        draws = count_draws(options["max_features"], n_features)
        self.draws = draws if draws < n_features else None
        self.n_rules, self.pool_growth, self.longest_sample = 1, 2, self.bags.size
        self.last_is_slowest = False
        self.min_leaf = min(int(options["min_samples_leaf"]), NO_LIMIT // 2)
        rows_per_split = max(
            5 if data.classes is not None else 1.6,
            2 * self.min_leaf,
            options["min_samples_split"] / 2,
        )
        self.expected_splits = int(
            min(self.bags.size / rows_per_split, 2 ** min(at_most(options["max_depth"]), 30))
        )
        self.class_weight: np.ndarray | None = None
        self._totals: np.ndarray = np.ones(1)
        if data.classes is not None and options["class_weight"] is not None:
            rows = slice(None) if self.bags.rows is None else self.bags.rows
            weight = None if data.weight is None else data.weight[rows]
            self._totals = np.bincount(np.asarray(data.y)[rows], weight, len(data.classes)) * 1.0
            self.class_weight = class_multipliers(
                options["class_weight"], data.classes, self._totals
            )

    def samples(self, numbers: np.ndarray, n_entries: int) -> Samples:
        bags, table = self.bags, self.table
        if table.run.on_cpu or not bags.with_replacement:
            return stack_samples(
                [bags.inside(number) for number in numbers[numbers >= 0]], len(numbers), n_entries
            )
        rows = None if bags.rows is None else padded(bags.rows, n_entries, table.device)
        seeds = jax.device_put(bags.seeds(numbers), table.device)
        lists = table.run(_draw, seeds, bags.n_rows, rows, n_entries=n_entries)
        return Samples(lists, np.where(numbers >= 0, bags.size, 0).astype(np.int32))

    def objective_and_controls(
        self, numbers: np.ndarray, roots: Stats
    ) -> tuple[Objective, Controls]:
        totals = np.broadcast_to(self._totals[:, None], roots.weight.shape)
        controls = Controls(
            min_split=np.array(at_most(self.options["min_samples_split"]), np.int32),
            min_leaf=np.array(self.min_leaf, np.int32),
            max_depth=np.array(at_most(self.options["max_depth"]), np.int32),
            alpha=np.full(len(numbers), -np.inf),
            seed=self.bags.seeds(numbers),
            all_surrogates=np.zeros(len(numbers), bool),
            surrogates_ignore_missing=np.array(False),
            threshold_shift=np.zeros((len(numbers), len(self.table.data.schema.columns))),
            max_surrogates=0,
            use_surrogate=2,
            max_competitors=0,
            draws=self.draws,
        )
        objective = make_objective(self.table, self.options, totals)
        if isinstance(objective, Classification):  # Leaves keep plain shares, see `Forest.mean`.
            objective = replace(objective, risk_weight=np.ones(totals.shape))
        return objective, controls


def _draw(seeds: jax.Array, n_rows: Any, rows: jax.Array | None, *, n_entries: int) -> jax.Array:
    places = jnp.asarray(bootstrap(seeds, n_rows, n_entries))
    return places if rows is None else rows[places]


def grow_forest(plan: ForestPlan, advance: Callable[[int], object]) -> tuple[Forest, np.ndarray]:
    """The forest on the host, and the [trees, features] gains of its splits."""
    trees, gains, n_bytes = [], [], 0
    shards = plan.table.shards
    memory = min(shards.from_each_process(host_memory())) if shards else host_memory()
    for compacted, count in grow_all(plan, _compact):
        for tree, credit in _cut_apart(compacted, count, len(plan.table.data.schema.columns)):
            trees.append(tree)
            gains.append(credit)
            n_bytes += sum(field.nbytes for field in jax.tree.leaves(tree))
        require_memory(
            n_bytes / len(trees) * plan.n_trees,
            memory,
            f"A forest of {plan.n_trees:,} such trees",
            "Lower n_estimators, max_samples or max_depth, or raise min_samples_leaf.",
        )
        advance(count)
    return Forest(tuple(trees), plan.class_weight), np.array(gains)


def _compact(batch: Batch) -> tuple[Any, int]:
    count = int((batch.numbers >= 0).sum())
    if not batch.run.on_cpu:
        return jax.device_get(batch.run(tree_by_tree, batch.on_device)), count
    pool = batch.pool
    splits = jax.tree.map(
        lambda field: np.asarray(field)[: max(pool.n_splits, 1)], batch.on_device.splits
    )
    return tree_by_tree(replace(pool, splits=splits)), count


def _cut_apart(compacted: Any, count: int, n_features: int) -> list[tuple[Grove, np.ndarray]]:
    grove, gains, sizes = compacted
    starts = np.cumsum(sizes) - sizes

    def tree(number: int) -> tuple[Grove, np.ndarray]:
        nodes = slice(starts[number], starts[number] + sizes[number])
        routes = jax.tree.map(lambda field: field[nodes].copy(), grove.routes)
        first_leaf = (starts[number] + number) // 2
        values = grove.values[first_leaf : first_leaf + sizes[number] // 2 + 1].copy()
        leaf = np.maximum(grove.leaf[nodes] - np.int32(first_leaf), 0)
        credit = np.bincount(routes.primary.feature, gains[nodes], n_features)
        # A leaf's rule is some other node's, which would depend on the batch.
        for field in jax.tree.leaves((routes.primary, routes.majority)):
            field *= (routes.step != 0).reshape(-1, *[1] * (field.ndim - 1))
        return Grove(routes, leaf, values), credit

    return list(in_parallel(tree, range(count), threads=None if sizes.max() > 2**15 else 1))
