"""Rows of a pytree of arrays, in the form that a backend reads and writes fastest."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcart.core.arrays import AnyArray, pytree, static
from jaxcart.core.backend import Backend
from jaxcart.core.trees.indexing import put_each, select, take_each, uncleared


@pytree
class Records:
    """A GPU packs all fields into one matrix of words, so that a write is one kernel, not forty."""

    arrays: Any
    form: Any = static()  # Of a row: its structure, and the shape and type of each field.
    backend: Backend = static()

    @staticmethod
    def of(rows: Any, backend: Backend) -> "Records":
        fields, structure = jax.tree.flatten(rows)
        form = structure, tuple((field.shape[1:], field.dtype) for field in fields)
        arrays = lax.concatenate([*chain(*map(_as_words, fields))], 1) if backend.is_gpu else rows
        return Records(arrays, form, backend)

    @staticmethod
    def unwritten(like: Any, size: int, backend: Backend) -> "Records":
        some, make = Records.of(like, backend), uncleared(backend)
        arrays = jax.tree.map(lambda a: make((size, *a.shape[1:]), a.dtype), some.arrays)
        return replace(some, arrays=arrays)

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.arrays)[0])

    def put(self, index: Any, rows: Any) -> "Records":
        """Write the `rows`, except those whose index is `NOWHERE`."""
        types = self.form[0].unflatten(dtype for _, dtype in self.form[1])
        rows = Records.of(jax.tree.map(jnp.astype, rows, types), self.backend).arrays
        return replace(self, arrays=put_each(self.arrays, index, rows, self.backend))

    def take(self, index: jax.Array) -> "Records":
        return replace(self, arrays=take_each(self.arrays, index))

    def rows(self, are_real: Any = None) -> Any:
        """The fields, with zeros in the rows that are not real. A scalar kernel reads no such."""
        arrays = self.arrays
        if are_real is not None and not self.backend.is_scalar:
            arrays = select(are_real, arrays, jax.tree.map(jnp.zeros_like, arrays))
        if not self.backend.is_gpu:
            return arrays
        structure, fields = self.form
        widths = [math.prod(shape) * -(-dtype.itemsize // 4) for shape, dtype in fields]
        parts = jnp.split(arrays, np.cumsum(widths)[:-1], 1)
        return structure.unflatten(_from_words(p, *f) for p, f in zip(parts, fields, strict=True))


def _as_words(field: AnyArray) -> list[AnyArray]:
    """By conversions, which fuse with their neighbours where views of other widths do not."""
    field = field.reshape(len(field), -1)
    if field.dtype.itemsize == 8:
        return [half.astype(jnp.int32) for half in (field.view("i8"), field.view("i8") >> 32)]
    return [field.astype(jnp.int32)]


def _from_words(words: jax.Array, shape: tuple[int, ...], dtype: np.dtype) -> jax.Array:
    if dtype.itemsize == 8:
        low, high = jnp.split(words.astype(jnp.int64), 2, 1)
        words = (high << 32 | low & 2**32 - 1).view(dtype)
    return words.astype(dtype).reshape(len(words), *shape)
