"""The one driver. A tree, the trees of all folds and a forest differ only in what it is given."""

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32

from jaxcart.core.arrays import AnyArray, pytree, require_x64
from jaxcart.core.backend import Backend
from jaxcart.core.trees.backends import empty_store
from jaxcart.core.trees.binning.codes import Binned
from jaxcart.core.trees.criteria.criterion import Criterion
from jaxcart.core.trees.criteria.sums import RowStats, Sums, sum_classes
from jaxcart.core.trees.growing.controls import Controls
from jaxcart.core.trees.growing.division import spare_entries
from jaxcart.core.trees.growing.frontier import Queue, Waiting
from jaxcart.core.trees.growing.grower import Grower, Growth
from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.growing.recording import Pool
from jaxcart.core.trees.growing.samples import Samples
from jaxcart.core.trees.growing.schedule import Schedule, make_schedules
from jaxcart.core.trees.growing.spans import Spans, sum_spans
from jaxcart.core.trees.tree import Trees


@dataclass(frozen=True)
class Capacity:
    """The room that all trees of a batch share."""

    splits: int
    spilled: int = 0  # Words of factors' levels. With none, each rule holds all its own.


@pytree
class Grown:
    trees: Trees
    is_complete: Bool[Array, ""]  # Otherwise the capacity ran out.
    sizes: Int32[AnyArray, " trees"]  # Of the samples.
    leaves: Int32[Array, "trees rows"] | None  # A row that is not in a sample stays at its root.


def grow_trees(
    binned: Binned,
    stats: RowStats,
    samples: Samples,
    criterion: Criterion,
    controls: Controls,
    *,
    backend: Backend,
    capacity: Capacity,
    row_axes: tuple[str, ...] = (),
    with_leaves: bool = False,
) -> Grown:
    """Grow a tree on each sample. The keyword arguments are static.

    On a mesh, each device passes its own rows, and `row_axes` names the axes that they span.
    """
    require_x64()
    layout, n_trees = binned.layout, samples.shape[0]
    schedules = make_schedules(backend, layout, stats.encoding, controls, samples.shape, row_axes)
    schedule = schedules[-1]
    source = Source(binned, stats.first(2), schedule, controls.draws)
    listed, sizes = samples.listed(spare_entries(source), backend)
    spans = Spans(lax.iota(jnp.int32, n_trees) * schedule.n_entries, sizes)
    sums = sum_spans(stats, listed, spans, schedule)

    grower = Grower(source, stats, *_price(criterion, controls, stats, sums), controls)
    roots, is_open = grower.open(Waiting.roots(spans, sums, controls.seed))
    leaves = jnp.broadcast_to(roots.node[:, None], (n_trees, len(binned.words)))
    start = Growth(
        Pool.planted(grower.describe(roots), controls, source, capacity.splits, capacity.spilled),
        Queue.empty(roots, n_trees + capacity.splits, schedule).push(roots, is_open),
        empty_store(source, finds_surrogates=controls.max_surrogates > 0),
        listed,
        leaves if with_leaves else None,
    )
    end = _run(grower, schedules, start)
    trees = end.pool.trees(controls.use_surrogate > 0)
    return Grown(trees, end.pool.has_all, trees.nodes.rows[:n_trees], end.leaves)


def _run(grower: Grower, schedules: list[Schedule], start: Growth) -> Growth:
    """Take steps until no node waits, each of the width that suits those that do."""

    def goes_on(state: Growth) -> jax.Array:
        return state.pool.has_all & (state.queue.head < state.queue.tail)

    def take_steps(state: Growth, is_wide: bool) -> Growth:
        def suits(state: Growth) -> jax.Array:
            return goes_on(state) & ((state.queue.load >= schedules[-1].least_load) == is_wide)

        step = replace(grower, source=replace(grower.source, schedule=schedules[is_wide])).step
        with jax.named_scope("wide" if is_wide else "narrow"):
            return lax.while_loop(suits if len(schedules) > 1 else goes_on, step, state)

    if len(schedules) == 1:
        return take_steps(start, False)
    return lax.while_loop(goes_on, lambda state: take_steps(take_steps(state, False), True), start)


def _price(
    criterion: Criterion, controls: Controls, stats: RowStats, sums: Sums
) -> tuple[Criterion, jax.Array]:
    """Each tree's criterion, and what a split must save in its risk."""
    chosen = jax.tree.map(partial(jnp.where, controls.reference[0].any()), controls.reference, sums)
    roots, basis = stats.encoding.of_nodes(sums), stats.encoding.of_nodes(chosen)
    criterion = criterion.for_trees(basis)
    own, whole = (sum_classes(criterion.weights(nodes)) for nodes in (roots, basis))
    price = controls.cp * criterion.risk(basis) * own / whole
    return criterion, jnp.where(controls.cp >= 0, price, -jnp.inf)
