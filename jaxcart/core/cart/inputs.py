"""Targets, weights and row counts, checked and put in the grower's form under ``jit``."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer, Shaped

from jaxcart.core.arrays import pytree
from jaxcart.core.trees.samples import Samples
from jaxcart.core.trees.target import Range, Target, choose_encoding, encode_target


@pytree
class Rows:
    """What the trees train on."""

    y: Shaped[Array, " rows"]
    weight: Float[Array, " rows"] | None
    counts: Integer[Array, "trees rows"]


def check_rows(name: str, values: Any, n_rows: int, *, max_ndim: int = 1) -> None:
    if values is not None and not (1 <= values.ndim <= max_ndim and values.shape[-1] == n_rows):
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows, but has shape "
            f"{values.shape}. To try many, use jax.vmap."
        )


def check_scalars(**options: Any) -> None:
    for name, value in options.items():
        if np.ndim(value):
            raise ValueError(
                f"{name} must be one number, but has shape {np.shape(value)}. To try many, use "
                "jax.vmap."
            )


def screen(
    rows: Rows, usable: Bool[Array, " rows"], n_classes: int | None, max_samples: int
) -> tuple[Rows, Bool[Array, " trees"]]:
    """Drop the rows that count for nothing. A tree with bad input is flagged, and keeps no rows."""
    y, weight, counts = rows.y.astype(float), rows.weight, rows.counts
    is_sound = jnp.isfinite(y)
    if n_classes is not None:
        is_sound = (y >= 0) & (y < n_classes) & (y == jnp.floor(y))
    if weight is not None:
        is_sound &= jnp.isfinite(weight) & (weight >= 0)
        usable &= weight != 0
    is_whole = ((counts >= 0) & (counts <= max_samples) & (counts == jnp.floor(counts))).all(1)
    counts = jnp.where(usable, counts, 0).astype(jnp.int32)
    size = counts.sum(1, dtype=jnp.int64)
    is_valid = is_whole & (size > 0) & (size <= max_samples) & (is_sound | (counts == 0)).all(1)
    counts = jnp.where(is_valid[:, None], counts, 0)
    is_used = counts.any(0)
    weight = None if weight is None else jnp.where(is_used, weight, 0)
    return Rows(jnp.where(is_used, y, 0), weight, counts), is_valid


def list_rows(counts: Integer[Array, "trees rows"], n_entries: int) -> Samples:
    numbers = jnp.arange(counts.shape[1], dtype=jnp.int32)
    listed = jax.vmap(lambda own: jnp.repeat(numbers, own, total_repeat_length=n_entries))(counts)
    return Samples(listed, counts.sum(1, dtype=jnp.int32))


def encode(rows: Rows, n_classes: int | None, max_samples: int, platform: str) -> Target:
    y, is_used = rows.y, rows.counts.any(0)
    median, distances = jnp.zeros(()), None
    if n_classes is None:
        median = _quantile(y, is_used, 2)
        y = jnp.where(is_used, y, median)
        distances = _range(abs(y - median))
    encoding = choose_encoding(
        weight=None if rows.weight is None else _range(rows.weight),
        target=distances,
        median=median,
        n_classes=n_classes or 1,
        max_rows=max_samples,
        platform=platform,
    )
    return encode_target(y, rows.weight, encoding)


def _range(magnitudes: jax.Array) -> Range:
    return Range(magnitudes.max(), _quantile(magnitudes, magnitudes > 0, 4))


def _quantile(values: jax.Array, wanted: jax.Array, parts: int) -> jax.Array:
    """The value that ends the first of so many `parts` of the wanted ones; 0 if there are none."""
    found = jnp.sort(jnp.where(wanted, values, jnp.inf))[wanted.sum(dtype=jnp.int32) // parts]
    return jnp.where(wanted.any(), found, 0)
