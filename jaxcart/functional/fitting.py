"""The two ways from checked inputs to the driver: at once, and in a caller's program."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap

from jaxcart.core.arrays import namespace, pad_rows, pytree, static
from jaxcart.core.trees.criteria.classification import make_classification
from jaxcart.core.trees.criteria.criterion import Criterion
from jaxcart.core.trees.criteria.regression import Regression
from jaxcart.core.trees.criteria.sums import Range, RowStats, choose_encoding, encode_target
from jaxcart.core.trees.growing.controls import RULE_OPTIONS, Controls, make_controls
from jaxcart.core.trees.growing.driver import Capacity, grow_trees
from jaxcart.core.trees.growing.samples import Lists, Members, Samples
from jaxcart.core.trees.pruning import complexities
from jaxcart.core.trees.tree import LEAF, Trees, join_trees, unpadded
from jaxcart.functional.bins import Bins
from jaxcart.functional.fitted import Tree, prune
from jaxcart.functional.inputs import screen
from jaxcart.runtime.compiling import bounded_jit
from jaxcart.runtime.transfers import shareable_copy
from jaxcart.training.trees.batches import Plan, grow_all
from jaxcart.training.trees.prepared import Placed
from jaxcart.training.trees.targets import TargetEncoder


@pytree
class TreeOptions:
    """`grow_tree`'s options. Only the static ones change the compiled program."""

    limits: dict[str, Any]
    class_weight: Any
    priors: Any
    loss_matrix: Any
    rules: tuple[int, ...] = static()  # The `RULE_OPTIONS`.
    missing: str = static()
    n_classes: int | None = static()
    criterion: str = static()
    pruning: str = static()
    is_balanced: bool = static()
    max_splits: int = static()
    max_samples: int = static()

    @property
    def named_rules(self) -> dict[str, Any]:
        return dict(zip(RULE_OPTIONS, self.rules, strict=True), missing=self.missing)

    def for_driver(self, n_trees: int, bins: Bins, stats: RowStats) -> tuple[Criterion, Controls]:
        controls = make_controls(n_trees, bins.X.shape[1], stats, **self.limits, **self.named_rules)
        if self.n_classes is None:
            return Regression(stats.encoding), controls
        criterion = make_classification(
            self.n_classes,
            self.criterion,
            prunes_impurity=self.pruning == "impurity",
            class_weight="balanced" if self.is_balanced else self.class_weight,
            priors=self.priors,
            loss=self.loss_matrix,
        )
        return criterion, controls


def _screen(X: Any, y: Any, weight: Any, counts: Any, is_valid: Any, options: TreeOptions) -> Any:
    """`X` is None if no value is missing."""
    xp = namespace(y)
    usable = np.True_ if X is None or options.missing == "learn" else ~xp.isnan(X).all(1)
    if (class_weight := options.class_weight) is not None:
        usable &= ~xp.isin(y, xp.where(class_weight == 0, np.arange(len(class_weight)), np.nan))
    return screen(y, weight, counts, usable, options.n_classes, is_valid)


def _pruned(pool: Trees, flags: Any, bins: Bins, options: TreeOptions, controls: Controls) -> Tree:
    limits, is_classifier = (controls.max_depth, controls.min_split), options.n_classes is not None
    complexity = _complexities(pool, *limits, exact=options.pruning != "rpart")
    is_cut, is_valid = map(jnp.asarray, flags)
    tree = Tree(pool, complexity, is_cut, is_valid, bins.columns, is_classifier, is_batch=True)
    return prune(tree, controls.cp)


_complexities = bounded_jit(complexities, static_argnames=("exact",))


@dataclass
class CountsPlan(Plan):
    table: Placed
    counts: np.ndarray
    criterion: Criterion
    controls: Controls
    longest_sample: int

    may_spill = False

    def __post_init__(self) -> None:
        self.n_trees = len(self.counts)

    def samples(self, numbers: np.ndarray, n_entries: int) -> Samples:
        counts = pad_rows(self.counts[numbers[numbers >= 0]], len(numbers))
        if counts.dtype != bool:
            return Lists.repeating(counts, n_entries)
        return Members(shareable_copy(counts, (len(counts), n_entries)))


def grow_now(
    bins: Bins, y: Any, weight: Any, counts: Any, is_valid: Any, options: TreeOptions
) -> Tree:
    """As the estimators do, in pools that fit the trees. The result has the traced one's shape."""
    X = np.asarray(bins.X) if bins.binned.layout.has_missing else None
    y, weight, counts, is_valid = _screen(X, y, weight, counts, is_valid, options)
    run, length, is_used = bins.columns.runner(bins.X), len(bins.binned.words), counts.any(0)
    encoder = TargetEncoder(y, weight, None if is_used.all() else is_used, options.n_classes, run)
    encoding = encoder.encoding(encoder.summary(), max(length, options.max_samples))
    stats = encoder.encode(encoding, length)
    criterion, controls = options.for_driver(len(counts), bins, stats)
    table = Placed(run=run, binned=bins.binned, stats=stats, length=length)
    plan = CountsPlan(table, counts, criterion, controls, options.max_samples)
    pools = list(grow_all(plan, lambda batch: unpadded(batch.fetch(batch.trees))))

    room = len(counts) * options.max_splits
    pool = join_trees(pools, len(counts), room)
    nodes, splits = _in_zeros(pool.nodes, pool.left_child(room)), _in_zeros(pool.splits, room)
    nodes.split[pool.n_nodes :] = LEAF
    pool = jax.device_put(replace(pool, nodes=nodes, splits=splits), run.device)
    flags = sum(own.n_splits for own in pools) > room, is_valid
    return _pruned(pool, flags, bins, options, controls)


def _in_zeros(arrays: Any, length: int) -> Any:
    return jax.tree.map(lambda array: shareable_copy(array, (length, *array.shape[1:])), arrays)


@bounded_jit
def grow_traced(bins: Bins, *inputs: Any) -> Tree:
    # A mapped loop runs until its slowest member ends, and copies all its state at each step.
    # That keeps an accelerator busy, but a CPU is better off taking the members one at a time.
    return (sequential_vmap(_grow) if bins.columns.backend.is_host else _grow)(bins, *inputs)


def _grow(
    bins: Bins, y: Any, weight: Any, counts: Any, is_valid: Any, options: TreeOptions
) -> Tree:
    y, weight, counts, is_valid = _screen(bins.X, y, weight, counts, is_valid, options)
    backend, is_used, median, distances = bins.columns.backend, counts.any(0), jnp.zeros(()), None
    if options.n_classes is None:
        y = jnp.where(is_used, y, median := _quantile(y, is_used, 2))
        distances = _range(abs(y - median))
    weights, n_classes = None if weight is None else _range(weight), options.n_classes
    encoding = choose_encoding(weights, distances, median, n_classes, options.max_samples, backend)
    stats, capacity = encode_target(y, weight, encoding), Capacity(len(counts) * options.max_splits)
    samples = Lists.repeating(counts.astype(jnp.int32), options.max_samples)
    criterion, controls = options.for_driver(len(counts), bins, stats)
    # Knowing this, XLA would divide some surrogates' scores by a reciprocal, and so break ties.
    style = jax.lax.optimization_barrier(controls.surrogates_ignore_missing)
    controls = replace(controls, surrogates_ignore_missing=style)
    inputs = bins.binned, stats, samples, criterion, controls
    grown = grow_trees(*inputs, backend=backend, capacity=capacity)
    return _pruned(grown.trees, (~grown.is_complete, is_valid), bins, options, controls)


def _range(magnitudes: jax.Array) -> Range:
    return Range(magnitudes.max(), _quantile(magnitudes, magnitudes > 0, 4))


def _quantile(values: jax.Array, wanted: jax.Array, parts: int) -> jax.Array:
    """The value that ends the first of so many `parts` of the wanted ones; 0 if there are none."""
    found = jnp.sort(jnp.where(wanted, values, jnp.inf))[wanted.sum(dtype=jnp.int32) // parts]
    return jnp.where(wanted.any(), found, 0)
