"""Binning a matrix in one traceable call."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxcart.core.arrays import AnyArray, bucket, namespace, pytree, require_x64, static
from jaxcart.core.trees.binning import (
    Binned,
    assign_bins,
    auto_bins,
    choose_edges,
    flatten_edges,
    make_binned,
)
from jaxcart.core.trees.layout import Layout, make_layout

_PLATFORMS = "cpu", "gpu", "tpu"
_TILE = 4096


@pytree
class Columns:
    """How to read a matrix of features, and the platform that the work is arranged for."""

    n_levels: tuple[int, ...] = static()  # 0 for a numeric feature.
    platform: str = static()

    def read(self, X: Any) -> AnyArray:
        """Floats, with NaN for a code that is no level of its factor."""
        if X.ndim != 2 or X.shape[1] != len(self.n_levels):
            raise ValueError(f"X must have shape (rows, {len(self.n_levels)}), but has {X.shape}.")
        is_single = X.dtype == np.float32 or self.platform == "tpu"
        X, n_levels = X.astype(np.float32 if is_single else np.float64), np.array(self.n_levels)
        if not n_levels.any():
            return X
        xp = namespace(X)
        is_level = (X >= 0) & (n_levels > X) & (xp.floor(X) == X)
        return xp.where(is_level | (n_levels == 0), X, np.nan)


@pytree
class Bins:
    """A matrix of features made ready for `grow_tree`. Any number of trees can share it."""

    X: Float[Array, "rows features"]  # Held-out rows are routed by their values.
    binned: Binned
    columns: Columns


def bin_features(
    X: Any,
    *,
    n_levels: Mapping[int, int] | None = None,
    max_bins: int | str | None = "auto",
    platform: str | None = None,
) -> Bins:
    """Bin a matrix once, for all the trees that will be grown on its rows.

    Call it outside ``jit`` where you can. A traced ``X`` gives the same trees, but more slowly,
    since every numeric feature must get ``max_bins`` bins and room for missing values.

    Parameters
    ----------
    X : array of shape (rows, features)
        NaN is a missing value.
    n_levels : dict, optional
        The number of levels of each factor, by column number. A factor holds codes from 0, and
        any other value in it counts as missing.
    max_bins : int, "auto" or None, default="auto"
        1,024 up to 50,000 rows, else 256. None gives every distinct value a bin.
    platform : {"cpu", "gpu", "tpu"}, optional
        What to arrange this and all later steps for; by default, JAX's default backend. It moves
        no data. ``"tpu"`` rounds ``X`` to float32, and has never run on a TPU.

    Returns
    -------
    Bins
    """
    require_x64()
    X = as_array(X)
    columns = _describe(X.shape, n_levels or {}, platform or jax.default_backend())
    X, max_bins = columns.read(X), _count_bins(max_bins, len(X))
    if isinstance(X, np.ndarray):
        edges, has_missing = (
            np.stack([choose_edges(x, max_bins)[0] for x in X.T]),
            np.isnan(X).any(),
        )
    else:
        edges, has_missing = _find_edges(X, max_bins)
    n_bins: Any = max_bins
    if isinstance(edges, jax.core.Tracer):
        has_missing = np.True_
    else:
        edges = np.asarray(edges)
        n_bins = np.count_nonzero(~np.isnan(edges), axis=1)
    levels = np.array(columns.n_levels)
    layout = make_layout(
        np.where(levels > 0, levels, n_bins).tolist(),
        (levels > 0).tolist(),
        has_missing=bool(has_missing),
        multiclass=True,  # The target is not known yet, and this grouping suits any.
    )
    return _assign(X, edges, columns, layout)


def as_array(values: Any) -> AnyArray:
    return values if isinstance(values, jax.Array) else np.asarray(values)


def in_whole_tiles(X: AnyArray) -> jax.Array:
    """Padded with rows of 0, since a CPU works through tiles that divide the number of rows."""
    return jnp.pad(X, ((0, -len(X) % min(bucket(len(X), 1), _TILE)), (0, 0)))


def _describe(shape: tuple[int, ...], n_levels: Mapping[int, int], platform: str) -> Columns:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"X must be a matrix with rows and features, but has shape {shape}.")
    if platform not in _PLATFORMS:
        raise ValueError(f"platform must be one of {_PLATFORMS}, but got {platform!r}.")
    if not all(column in range(shape[1]) and count > 0 for column, count in n_levels.items()):
        raise ValueError(
            f"n_levels must map column numbers from 0 to {shape[1] - 1} to positive numbers of "
            f"levels, but got {n_levels!r}."
        )
    return Columns(tuple(int(n_levels.get(column, 0)) for column in range(shape[1])), platform)


def _count_bins(max_bins: Any, n_rows: int) -> int:
    if max_bins == "auto":
        max_bins = auto_bins(n_rows)
    if not (max_bins is None or (isinstance(max_bins, int | np.integer) and max_bins >= 2)):
        raise ValueError(
            f"max_bins must be 'auto', None or a static integer from 2, but got {max_bins!r}."
        )
    return int(min(max_bins or n_rows, n_rows))


@partial(jax.jit, static_argnames="max_bins")
def _find_edges(X: jax.Array, max_bins: int) -> tuple[Any, Any]:
    return jax.vmap(lambda x: choose_edges(x, max_bins)[0], in_axes=1)(X), jnp.isnan(X).any()


@partial(jax.jit, static_argnames="layout")
def _assign(X: jax.Array, edges: jax.Array, columns: Columns, layout: Layout) -> Bins:
    lowest, rows = flatten_edges(edges, layout), in_whole_tiles(X)
    counted = jnp.arange(len(rows)) < len(X)
    words, seen = assign_bins(
        rows, counted, lowest, layout=layout, on_cpu=columns.platform == "cpu"
    )
    return Bins(X, make_binned(words[: len(X)], lowest, seen, layout), columns)
