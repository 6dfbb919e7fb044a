"""The best split of every feature of every node in a block."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int32

from jaxcart.core.arrays import AnyArray, pytree
from jaxcart.core.trees.indexing import IN_BOUNDS, subtract, take
from jaxcart.core.trees.lanes import Features, Lanes, at_bin, count_rows, decode_bins, first_best
from jaxcart.core.trees.objective import Objective
from jaxcart.core.trees.rules import LEFT, NO_SIDE, RIGHT, Rules
from jaxcart.core.trees.schedule import Schedule
from jaxcart.core.trees.target import Encoding, Stats, Sums, sum_classes

_POWER_ITERATIONS = 16
_MAX_COMPARED_LEVELS = 256  # Up to here all pairs are compared: XLA sorts slowly on a CPU.
_ROUNDING = 1e-14


@pytree
class Candidates:
    """Each lane's best rule, and what it sends to either side."""

    rules: Rules
    left_rows: Int32[Array, "nodes lanes"]
    left_weight: Float[Array, "nodes lanes"]
    right_weight: Float[Array, "nodes lanes"]

    @property
    def left_is_smaller(self) -> jax.Array:
        return 2 * self.left_rows <= self.rules.rows


@pytree
class Cut:
    """The best of some ways to divide each lane's rows into a first part and the rest."""

    gain: Float[Array, "nodes lanes"]
    place: Int32[Array, "nodes lanes"]
    first: Sums
    total: Sums


@dataclass(frozen=True)
class SplitSearch:
    objective: Objective  # Of each node's tree, as [nodes, 1].
    encoding: Encoding
    min_leaf: AnyArray
    max_enumerated: int
    schedule: Schedule

    def run(self, features: Features, tables: Sums) -> Candidates:
        return features.join([self._search(lanes, lanes.sums(tables)) for lanes in features])

    def _search(self, lanes: Lanes, sums: Sums) -> Candidates:
        if lanes.group.is_factor:
            occupied = count_rows(sums) > 0
            cut, in_first = self._cut_levels(sums, occupied)
        else:
            running = self.schedule.prefix_sum(sums)
            cut = self._best_prefix(running)

        first, rest, total = map(
            self.encoding.decode, (cut.first, subtract(cut.total, cut.first), cut.total)
        )
        means = self.objective.mean_response(first), self.objective.mean_response(rest)
        first_is_left = means[0] < means[1] - _ROUNDING * abs(means[1])
        side = jnp.where(first_is_left, LEFT, RIGHT)
        gain = jnp.where(cut.gain > self.objective.least_gain(total), cut.gain, 0)
        scores = {"score": gain, "adjusted": jnp.zeros_like(gain), "rows": total.rows}
        if lanes.group.is_factor:
            sides = jnp.where(occupied, jnp.where(in_first, side, LEFT + RIGHT - side), NO_SIDE)
            rules = lanes.level_rules(sides, **scores)
        else:
            rules = lanes.threshold_rules(cut.place, count_rows(running), side, **scores)
        weights = [sum_classes(self.objective.weights(part)) for part in (first, rest)]
        return Candidates(
            rules,
            jnp.where(first_is_left, first.rows, rest.rows),
            jnp.where(first_is_left, weights[0], weights[1]),
            jnp.where(first_is_left, weights[1], weights[0]),
        )

    def _best_of(self, firsts: Sums, total: Sums) -> Cut:
        first, rest = (
            decode_bins(self.encoding, part) for part in (firsts, subtract(total, firsts))
        )
        allowed = jnp.minimum(first.rows, rest.rows) >= self.min_leaf
        gain, place = first_best(jnp.where(allowed, self.objective.gain(first, rest), 0))
        return Cut(gain, place, at_bin(firsts, place), total)

    def _best_prefix(self, running: Sums) -> Cut:
        return self._best_of(running, tuple(channel[-1] for channel in running))

    def _cut_levels(self, sums: Sums, occupied: jax.Array) -> tuple[Cut, jax.Array]:
        """The best division of a factor's levels, and which of them are in its first part."""
        levels = decode_bins(self.encoding, sums)
        if self.encoding.n_classes <= 2:
            return self._cut_sorted_levels(sums, occupied, self.objective.level_key(levels))
        exact = self._cut_level_subsets(sums, occupied)
        if len(occupied) <= self.max_enumerated:
            return exact
        ordered = self._cut_sorted_levels(sums, occupied, _principal_scores(levels))
        is_few = occupied.sum(0) <= self.max_enumerated
        return jax.tree.map(lambda few, many: jnp.where(is_few, few, many), exact, ordered)

    def _cut_sorted_levels(
        self, sums: Sums, occupied: jax.Array, keys: jax.Array
    ) -> tuple[Cut, jax.Array]:
        ranks = _ranks(jnp.where(occupied, keys, jnp.inf))
        _, nodes, lanes = jnp.indices(ranks.shape, jnp.int32, sparse=True)
        levels = lax.broadcasted_iota(jnp.int32, ranks.shape, 0)
        order = jnp.zeros_like(ranks).at[ranks, nodes, lanes].set(levels, **IN_BOUNDS)[:, None]
        in_order = tuple(
            jnp.take_along_axis(part, order, 0, mode="promise_in_bounds") for part in sums
        )
        cut = self._best_prefix(self.schedule.prefix_sum(in_order))
        return cut, ranks <= cut.place

    def _cut_level_subsets(self, sums: Sums, occupied: jax.Array) -> tuple[Cut, jax.Array]:
        """Try all subsets of the occupied levels, in Gray code order.

        Where a node has fewer levels than there are bits, the later subsets repeat earlier
        divisions, and so lose the tie.
        """
        n_bits = min(len(occupied), self.max_enumerated) - 1
        numbers = np.arange(1, 2**n_bits, dtype=np.int32)
        subsets = numbers ^ (numbers >> 1)
        bit = jnp.where(occupied, jnp.cumsum(occupied, 0, jnp.int32) - 1, n_bits)
        has_bit = (bit == lax.iota(jnp.int32, n_bits)[:, None, None, None])[:, :, None]

        def sum_subsets(channel: jax.Array) -> Any:
            by_bit = jnp.where(has_bit, channel, 0).sum(1, dtype=channel.dtype)
            members = ((subsets >> k & 1)[:, None, None, None] for k in range(n_bits))
            return sum(member * by_bit[k] for k, member in enumerate(members))

        total = tuple(channel.sum(0, dtype=channel.dtype) for channel in sums)
        cut = self._best_of(tuple(map(sum_subsets, sums)), total)
        return cut, (jnp.asarray(subsets)[cut.place] >> jnp.minimum(bit, n_bits)) & 1 == 1


def _ranks(keys: jax.Array) -> jax.Array:
    """Each key's place in a stable sort along the first axis."""
    if len(keys) > _MAX_COMPARED_LEVELS:
        return jnp.argsort(jnp.argsort(keys, 0), 0).astype(jnp.int32)
    places = lax.broadcasted_iota(jnp.int32, keys.shape, 0)

    def count(place: jax.Array, ranks: jax.Array) -> jax.Array:
        key = take(keys, place)
        return ranks + ((key < keys) | ((key == keys) & (place < places)))

    return lax.fori_loop(0, len(keys), count, jnp.zeros_like(places))


def _principal_scores(levels: Stats) -> jax.Array:
    """Project each level's class shares on their first weighted principal component.

    This is the ordering of Coppersmith, Hong and Hosking (1999).
    """
    weight = jnp.asarray(levels.weight)  # [classes, levels, nodes, lanes]
    size = weight.sum(0)
    overall = weight.sum(1, keepdims=True) / size.sum(0)
    shares = jnp.where(size > 0, weight / size - overall, 0)

    def improve(_: jax.Array, scores: jax.Array) -> jax.Array:
        direction = (shares * (size * scores)).sum(1, keepdims=True)
        length = abs(direction).max(0)
        return (shares * direction / jnp.where(length > 0, length, 1)).sum(0)

    # Unequal entries, so that the start is not orthogonal to the answer in a symmetric table.
    start = (shares * np.sqrt(np.arange(2.0, len(weight) + 2))[:, None, None, None]).sum(0)
    # Rounded, so that levels that tie do so on every device.
    return lax.fori_loop(0, _POWER_ITERATIONS, improve, start).round(9)
