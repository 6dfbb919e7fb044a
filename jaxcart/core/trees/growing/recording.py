"""Writing the grower's nodes and splits into the pool of its trees."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int32, Int64

from jaxcart.core.arrays import pytree, static
from jaxcart.core.trees.growing.controls import Controls
from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.growing.records import Records
from jaxcart.core.trees.indexing import NOWHERE, count_before, put_each
from jaxcart.core.trees.levels import spill
from jaxcart.core.trees.rules import empty_rules
from jaxcart.core.trees.tree import LEAF, Nodes, Splits, Trees


@pytree
class Pool:
    """`Trees` while they grow."""

    nodes: Records
    split_of: Int32[Array, " nodes"]
    splits: Records
    n_splits: Int32[Array, ""]
    spilled: Int64[Array, " words"] | None
    n_spilled: Int32[Array, ""]
    has_all: Bool[Array, ""]  # There was room for every split so far.
    n_roots: int = static()

    @staticmethod
    def planted(
        roots: Nodes, controls: Controls, source: Source, max_splits: int, max_spilled: int
    ) -> "Pool":
        backend, n_roots = source.schedule.backend, len(roots.root)
        n_nodes, n_words = n_roots + 2 * max_splits, source.binned.layout.level_words
        shapes = (1,), (1, controls.max_surrogates), (1, controls.max_competitors)
        rules = (empty_rules(shape, 2 if max_spilled else n_words) for shape in shapes)
        split = Splits(jnp.zeros(1, jnp.int32), jnp.zeros(1), jnp.zeros(1, jnp.int8), *rules)
        return Pool(
            Records.unwritten(roots, n_nodes, backend).put(roots.root, roots),
            jnp.full(n_nodes, LEAF, jnp.int32),
            Records.unwritten(split, max_splits, backend),
            jnp.int32(0),
            jnp.zeros(max_spilled, jnp.int64) if max_spilled else None,
            jnp.int32(0),
            jnp.array(True),
            n_roots,
        )

    def left_child(self, split: Any) -> Any:
        return self.n_roots + 2 * split

    def number(self, has_gain: jax.Array) -> tuple["Pool", jax.Array, jax.Array]:
        """Give some new splits their numbers, and say which of them fit."""
        numbers = self.n_splits + count_before(has_gain, self.splits.backend)
        wanted, room = numbers[-1] + has_gain[-1], len(self.splits)
        pool = replace(self, n_splits=jnp.minimum(wanted, room), has_all=wanted <= room)
        return pool, numbers, has_gain & (numbers < room)

    def record(self, splits: Splits, children: Nodes, number: Any, is_split: jax.Array) -> "Pool":
        """Add the splits that are real under their numbers, each with its pair of children."""

        def place(index: Any) -> jax.Array:
            return jnp.where(is_split, index, NOWHERE)

        pool, splits = (self, splits) if self.spilled is None else self._spill(splits, is_split)
        pairs = [place(self.left_child(number) + side) for side in (0, 1)]
        return replace(
            pool,
            nodes=self.nodes.put(jnp.stack(pairs, 1).ravel(), children),
            split_of=put_each(self.split_of, place(splits.node), number, self.splits.backend),
            splits=self.splits.put(place(number), splits),
        )

    def trees(self, uses_surrogates: bool) -> Trees:
        def first(records: Records, count: jax.Array) -> Any:
            return records.rows(lax.iota(jnp.int32, len(records)) < count)

        nodes = replace(first(self.nodes, self.left_child(self.n_splits)), split=self.split_of)
        splits = first(self.splits, self.n_splits)
        return Trees(nodes, splits, self.n_splits, self.n_roots, uses_surrogates, self.spilled)

    def _spill(self, splits: Splits, is_split: jax.Array) -> tuple["Pool", Splits]:
        assert self.spilled is not None
        primary, surrogates, competitors = splits.primary, splits.surrogates, splits.competitors
        words = jnp.hstack([primary.levels[:, None], surrogates.levels, competitors.levels])
        words = jnp.where(is_split[:, None, None], words, 0)
        held, spilled, n_spilled = spill(words, self.spilled, self.n_spilled, self.splits.backend)
        n_surrogates = surrogates.score.shape[1]
        splits = replace(
            splits,
            primary=replace(primary, levels=held[:, 0]),
            surrogates=replace(surrogates, levels=held[:, 1 : 1 + n_surrogates]),
            competitors=replace(competitors, levels=held[:, 1 + n_surrogates :]),
        )
        has_all = self.has_all & (n_spilled <= len(spilled))
        return replace(self, spilled=spilled, n_spilled=n_spilled, has_all=has_all), splits
