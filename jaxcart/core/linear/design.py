"""The design matrix, which exists only one tile of rows at a time."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Array, Float, Int

from jaxcart.core.arrays import AnyArray, namespace, pytree, static

NUMERIC = -1  # The level of a part that is a feature's own value.
ONE = -2  # The level of a part that is always 1: it fills out short products.
_SHARED = PartitionSpec()  # The same on every device.


@pytree
class Coding:
    """How features become columns. A part is a feature's value or the indicator of a level."""

    feature: Int[AnyArray, " parts"]
    level: Int[AnyArray, " parts"]
    # Each column is the product of these parts. None: the parts are the columns.
    products: Int[AnyArray, "order columns"] | None = None


@pytree
class Design:
    """Raw features, and the recipe that turns their rows into the columns of a model."""

    X: Float[AnyArray, "capacity features"]
    n_rows: Int[AnyArray, ""] | int  # Later rows are padding.
    coding: Coding | None = None  # None: the features are the parts.
    fill: Float[AnyArray, " parts"] | None = None  # What a missing part counts as.
    tile: int = static(default=2048)  # Rows at a time.
    # With a mesh of one axis, device i has an equal block of X, whose first shard_rows[i] are real.
    mesh: Mesh | None = static(default=None)
    shard_rows: Int[AnyArray, " devices"] | None = None
    target: str = static(default="large")  # For whoever compiles: the options that suit its size.


@pytree
class Slab:
    """Some rows of a design. Those past its end, or already visited, have weight 0."""

    start: Int[Array, ""]
    columns: Float[Array, "rows columns"]
    y: Float[Array, " rows"]
    weight: Float[Array, " rows"]


def expand(
    X: Float[AnyArray, "rows features"],
    coding: Coding | None,
    fill: Float[AnyArray, " parts"] | None,
) -> Float[AnyArray, "rows columns"]:
    """Rows of the design matrix in float64; without ``fill``, a missing value gives NaN."""
    xp = namespace(X)
    parts = X.astype(xp.float64)
    if coding is not None:
        parts = _take_columns(parts, coding.feature)
        as_is = (coding.level == NUMERIC) | xp.isnan(parts)
        parts = xp.where(coding.level == ONE, 1, xp.where(as_is, parts, parts == coding.level))
    if fill is not None:
        parts = xp.where(xp.isnan(parts), fill, parts)
    if coding is None or coding.products is None:
        return parts
    return xp.take(parts, coding.products, axis=1, mode="clip").prod(axis=1)


def _take_columns(X: AnyArray, columns: AnyArray) -> AnyArray:
    if not isinstance(X, jax.Array):
        return X.take(columns, axis=1, mode="clip")
    # Cell by cell, since XLA would gather whole columns into a transposed copy.
    return X.at[jnp.arange(len(X), dtype=jnp.int32)[:, None], columns].get(
        mode="promise_in_bounds", wrap_negative_indices=False
    )


def fold_tiles(
    step: Callable[[Any, Slab], Any],
    initial: Any,
    design: Design,
    y: AnyArray,
    weight: AnyArray,
    stride: AnyArray | int = 1,
) -> Any:
    """Carry a value through every ``stride``-th tile. Under ``vmap`` all models share each tile.

    On a mesh, each device carries ``initial`` through its own tiles. Vectors with an entry for each
    row stay with those rows, and all else is added up over the devices.
    """
    capacity = len(design.X)
    if design.mesh is not None:
        axes = design.mesh.axis_names
        by_row = PartitionSpec(axes)
        specs = jax.tree.map(lambda a: by_row if a.shape == (capacity,) else _SHARED, initial)

        def of_shard(shard: Design, y: Array, weight: Array, carry: Any) -> Any:
            carry = fold_tiles(step, carry, shard, y, weight, stride)
            return jax.tree.map(lambda a, spec: a if spec else lax.psum(a, axes), carry, specs)

        return _on_shards(of_shard, design, (by_row, by_row, specs), specs)(y, weight, initial)
    size = min(design.tile, capacity)

    def visit(index: Array, carry: Any) -> Any:
        first = index * stride * size
        start = jnp.minimum(first, capacity - size)
        X, tile_y, tile_weight = (
            lax.dynamic_slice_in_dim(array, start, size, allow_negative_indices=False)
            for array in (design.X, y, weight)
        )
        row = start + jnp.arange(size)
        tile_weight = jnp.where((row >= first) & (row < design.n_rows), tile_weight, 0)
        columns = jnp.asarray(expand(X, design.coding, design.fill))
        return step(carry, Slab(start, columns, tile_y.astype(float), tile_weight.astype(float)))

    return lax.fori_loop(0, (design.n_rows - 1) // (stride * size) + 1, visit, initial)


def _on_shards(
    function: Callable[..., Any], design: Design, in_specs: tuple[Any, ...], out_specs: Any
) -> Callable[..., Any]:
    """Each device calls the function with the design of its own rows, and further arguments."""
    assert design.mesh is not None
    by_row = PartitionSpec(design.mesh.axis_names)

    def call(X: AnyArray, n_rows: Any, *arguments: Any) -> Any:
        return function(Design(X, n_rows[0], design.coding, design.fill, design.tile), *arguments)

    mapped = jax.shard_map(
        call,
        mesh=design.mesh,
        in_specs=(by_row, by_row, *in_specs),
        out_specs=out_specs,
        check_vma=False,
    )
    return lambda *arguments: mapped(design.X, design.shard_rows, *arguments)


def _take_rows(design: Design, rows: Int[Array, " taken"]) -> Float[Array, "taken features"]:
    if design.mesh is None or design.shard_rows is None:
        return jnp.asarray(design.X)[rows]
    axes = design.mesh.axis_names

    def of_shard(shard: Design, first: Array) -> Array:
        own = rows - first
        is_own = (own >= 0) & (own < shard.n_rows)
        return lax.psum(jnp.where(is_own[:, None], shard.X[own], 0), axes)

    firsts = jnp.cumsum(design.shard_rows) - design.shard_rows
    return _on_shards(of_shard, design, (PartitionSpec(axes),), _SHARED)(firsts)


def zeros_like_result(function: Callable[[Slab], Any], design: Design) -> Any:
    """Float64 zeros in the shapes that a function of a tile returns."""

    def on_one_row() -> Any:
        columns = jnp.asarray(expand(jnp.asarray(design.X)[:1], design.coding, design.fill))
        return function(Slab(jnp.zeros((), int), columns, jnp.zeros(1), jnp.zeros(1)))

    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), jax.eval_shape(on_one_row))


def sum_over_rows(
    total: Callable[[Slab], Any],
    design: Design,
    y: AnyArray,
    weight: AnyArray,
    stride: AnyArray | int = 1,
) -> Any:
    """Add up each tile's ``total``. The solvers learn about the rows through this alone."""
    if design.mesh is not None:
        axes = design.mesh.axis_names

        def of_shard(shard: Design, y: Array, weight: Array) -> Any:
            return lax.psum(sum_over_rows(total, shard, y, weight, stride), axes)

        return _on_shards(of_shard, design, (PartitionSpec(axes),) * 2, _SHARED)(y, weight)

    def add(sums: Any, tile: Slab) -> Any:
        return jax.tree.map(jnp.add, sums, total(tile))

    return fold_tiles(add, zeros_like_result(total, design), design, y, weight, stride)


def mean_over_rows(
    total: Callable[[Slab], Any],
    design: Design,
    y: AnyArray,
    weight: AnyArray,
    stride: AnyArray | int = 1,
) -> Any:
    """Divide the sum of a weighted ``total`` by the weight of the rows visited."""
    sums, visited = sum_over_rows(lambda t: (total(t), t.weight.sum()), design, y, weight, stride)
    return jax.tree.map(lambda value: value / jnp.where(visited > 0, visited, 1), sums)


def part_means(design: Design, weight: Float[AnyArray, " capacity"]) -> Float[Array, " parts"]:
    """The weighted mean of each part where it is known; for a level, its share of the rows."""
    coding = design.coding and Coding(design.coding.feature, design.coding.level)

    def total(tile: Slab) -> tuple[Array, Array]:
        known = ~jnp.isnan(tile.columns)
        values = jnp.where(known, tile.columns, 0)
        return matmul(tile.weight, values), matmul(tile.weight, known.astype(float))

    parts = replace(design, coding=coding, fill=None)
    sums, known = mean_over_rows(total, parts, weight, weight)
    return sums / jnp.where(known > 0, known, 1)


def typical_row(design: Design) -> Float[Array, " columns"]:
    """The median of a few rows: subtracting it first keeps years and timestamps accurate."""
    count = min(max(len(design.X) // 2048, 31), 255)
    rows = jnp.arange(count) * design.n_rows // count
    sample = expand(_take_rows(design, rows), design.coding, design.fill)
    return jnp.sort(sample, axis=0)[count // 2]


def matmul(left: AnyArray, right: AnyArray) -> Array:
    """Accelerators would otherwise round the factors."""
    return jnp.matmul(left, right, precision="highest")


def cross_product(columns: Float[Array, "rows columns"], weight: Float[Array, " rows"]) -> Array:
    """The weighted Gram matrix of some rows, in the precision of ``columns``."""
    return matmul((columns * weight.astype(columns.dtype)[:, None]).T, columns)
