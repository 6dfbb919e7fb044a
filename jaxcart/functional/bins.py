"""Binning a matrix for `grow_tree`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxcart.core.arrays import (
    AnyArray,
    bucket,
    namespace,
    pad_rows,
    pytree,
    require_x64,
    static,
    without_callers_checks,
)
from jaxcart.core.backend import Backend
from jaxcart.core.trees.backends import assign_bins
from jaxcart.core.trees.binning.codes import Binned, make_binned
from jaxcart.core.trees.binning.edges import auto_bins, edge_sample, find_edges, flatten_edges
from jaxcart.core.trees.binning.layout import make_layout
from jaxcart.data import Column
from jaxcart.functional.inputs import is_traced
from jaxcart.runtime.devices import backend_for, resolve_device
from jaxcart.runtime.runner import Runner
from jaxcart.runtime.transfers import shareable_copy
from jaxcart.training.trees.bins import Binner
from jaxcart.training.trees.limits import check_cells
from jaxcart.training.trees.prepared import runner_for_table
from jaxcart.training.trees.raw_rows import RawRows, feature_type, padded_length

_PLATFORMS = "cpu", "gpu", "tpu"
_TILE = 4096


@pytree
class Columns:
    """How to read a matrix of features, and the platform that the work is arranged for."""

    n_levels: tuple[int, ...] = static()  # 0 for a numeric feature.
    platform: str = static()

    @property
    def backend(self) -> Backend:
        """For traced inputs."""
        return Backend(self.platform).portable

    def runner(self, X: AnyArray) -> Runner:
        """For concrete ones: where `X` is, or would be put."""
        home = X if isinstance(X, jax.Array) else jnp.zeros(())
        device = resolve_device("cpu" if self.platform == "cpu" else None, home)
        backend = backend_for(device) if device.platform == self.platform else self.backend
        return runner_for_table(Runner(device, backend), X.shape)

    def read(self, X: Any) -> AnyArray:
        """Floats, with NaN for a code that is no level of its factor."""
        X = X if isinstance(X, jax.Array) else np.asarray(X)
        if X.ndim != 2 or X.shape[1] != len(self.n_levels):
            raise ValueError(f"X must have shape (rows, {len(self.n_levels)}), but has {X.shape}.")
        dtype = feature_type(np.float32 if X.dtype == np.float32 else np.float64, self.backend)
        X, n_levels = namespace(X).asarray(X, dtype), np.array(self.n_levels)
        if not n_levels.any():
            return X
        xp = namespace(X)
        is_level = (X >= 0) & (n_levels > X) & (xp.floor(X) == X)
        return xp.where(is_level | (n_levels == 0), X, np.nan)


@pytree
class Bins:
    """A matrix of features made ready for `grow_tree`. Any number of trees can share it."""

    X: Float[AnyArray, "rows features"]  # Held-out rows are routed by their values.
    binned: Binned
    columns: Columns


@without_callers_checks()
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
    columns = _describe(np.shape(X), n_levels or {}, platform or jax.default_backend())
    max_bins = _count_bins(max_bins, np.shape(X)[0])
    if is_traced(X):
        return _bin_traced(columns.read(X), columns, max_bins)
    with jax.core.eval_context():  # Also inside a caller's program, this need not wait for it.
        return _bin_now(columns.read(X), columns, max_bins)


def in_whole_tiles(X: AnyArray) -> Any:
    """Padded with rows of 0, since a CPU works through tiles that divide the number of rows."""
    return pad_rows(X, len(X) + -len(X) % min(bucket(len(X), 1), _TILE))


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


def _bin_now(X: AnyArray, columns: Columns, max_bins: int) -> Bins:
    run = columns.runner(X)
    described = [
        Column(f"x{number}", "factor" if count else "numeric", tuple(range(count)))
        for number, count in enumerate(columns.n_levels)
    ]
    binner = Binner(RawRows(X, padded_length(*X.shape), run), described, max_bins)
    found = jax.device_get(binner.sample_edges())
    # The target is not known yet, and the grouping for many classes suits any.
    binned, _ = binner.bin(
        found, lambda layout: check_cells(layout.offsets[-1], 1), multiclass=True
    )
    own = X if isinstance(X, jax.Array) else shareable_copy(X, X.shape)
    return jax.device_put(Bins(own, binned, columns), run.device)


@partial(jax.jit, static_argnames="max_bins")
def _bin_traced(X: jax.Array, columns: Columns, max_bins: int) -> Bins:
    edges = find_edges(X, len(X), max_bins=max_bins)[0]
    if len(sample := edge_sample(len(X), None, max_bins)) < len(X):
        sampled, n_distinct, _ = find_edges(X[sample], len(sample), max_bins=max_bins)
        edges = jnp.where(n_distinct[:, None] > max_bins, sampled, edges)
    n_bins = [count or max_bins for count in columns.n_levels]
    is_factor = list(map(bool, columns.n_levels))
    layout = make_layout(n_bins, is_factor, has_missing=True, multiclass=True)
    lowest, rows = flatten_edges(edges, layout), in_whole_tiles(X)
    counted = jnp.arange(len(rows)) < len(X)
    codes, seen = assign_bins(rows, counted, lowest, layout, backend=columns.backend)
    return Bins(X, make_binned(codes, lowest, seen, layout), columns)
