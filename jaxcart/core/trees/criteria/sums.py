"""Targets and weights as integers, which add exactly in any order.

That makes a tree the same on every device and run, lets a histogram be its parent's minus its
sibling's, and gives equal partitions equal gains.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int64, Integer

from jaxcart.core.arrays import AnyArray, namespace, pytree, static
from jaxcart.core.backend import Backend
from jaxcart.core.trees.indexing import take

# One array for each channel: the rows' count, then the limbs of their weights, of their weighted
# targets and of the weighted squares. Later channels may be left out.
Sums: TypeAlias = tuple[Any, ...]

_TYPICAL_BITS = 28  # What an ordinary row keeps, however large the largest is.
_TRACED_LIMBS = 2, 2, 4  # No histogram holds the squares, so theirs cost little.
_LEAST_EXPONENT = -1022
_LEAST_TPU_EXPONENT = -100  # Its float64 is a pair of float32, and has their range.
_POWERS = np.ldexp(1.0, np.arange(_LEAST_EXPONENT, 1024))


@pytree
class Stats:
    """Decoded `Sums`. Regression has one class, and its target is centred."""

    rows: Integer[AnyArray, "..."]
    weight: Float[AnyArray, "classes ..."]
    moment: Any = None  # The weighted sums of the target and of its square, in regression.
    squares: Any = None


@pytree
class Encoding:
    """How floats map to limbs: limb ``i`` of the channels after the count is worth `units[i]`.

    Surrogates see the first quantity, the search for splits the first two, and nodes all three.
    """

    centre: Float[AnyArray, ""]
    units: Float[AnyArray, " limbs"]
    limbs: tuple[int, int, int] = static()  # Of weights, targets and squares.
    n_classes: int = static()

    def limbs_of(self, quantity: int) -> range:
        return range(sum(self.limbs[:quantity]), sum(self.limbs[: quantity + 1]))

    def resolution(self, quantity: int) -> Any:
        limbs = self.limbs_of(quantity)
        return self.units[limbs[-1]] if limbs else 0.0

    def encode(self, quantity: int, values: Any) -> tuple[Any, ...]:
        xp, limbs = namespace(values), []
        for i in self.limbs_of(quantity):
            limb = xp.rint(values / self.units[i])
            limbs.append(limb.astype(np.int64))
            values = values - limb * self.units[i]
        return tuple(limbs)

    def decode(self, sums: Sums) -> Stats:
        """Each channel of `sums` has the classes on its first axis."""
        counts, *limbs = sums

        def total(quantity: int) -> Any:
            own = [i for i in self.limbs_of(quantity) if i < len(limbs)]
            return sum(limbs[i].astype(np.float64) * self.units[i] for i in own) if own else None

        weight, moment, squares = map(total, range(3))
        return Stats(
            sum_classes(counts),
            counts.astype(np.float64) if weight is None else weight,
            None if moment is None else moment[0],
            None if squares is None else squares[0],
        )

    def of_nodes(self, sums: Sums) -> Stats:
        """Decode [nodes, classes] sums."""
        return self.decode(tuple(channel.T for channel in sums))


@pytree
class RowStats:
    """What each row adds to a sum: 1 and its limbs, under its label.

    A limb with a leading axis differs by tree, as the gradients of a booster's folds do.
    """

    label: Integer[AnyArray, " rows"] | None
    limbs: tuple[Int64[AnyArray, "*trees rows"], ...]
    encoding: Encoding

    def first(self, quantities: int) -> "RowStats":
        """Only the count and the first of: weights, targets, squares."""
        kept = sum(self.encoding.limbs[:quantities])
        return RowStats(self.label, self.limbs[:kept], self.encoding)

    def squares(self) -> "RowStats":
        """Only the count and the squares."""
        return RowStats(self.label, self.limbs[sum(self.encoding.limbs[:2]) :], self.encoding)

    def at(self, rows: Any, tree: Any, get: Any = take) -> tuple[Any, tuple[Any, ...]]:
        """The label and the limbs of some rows."""
        limbs = tuple(get(limb, *(tree, rows)[-limb.ndim :]) for limb in self.limbs)
        return None if self.label is None else get(self.label, rows), limbs

    def zeros(self, *shape: int, make: Any = jnp.zeros) -> Sums:
        return make(shape, jnp.int32), *(make(shape, jnp.int64) for _ in self.limbs)


def sum_classes(values: Any) -> Any:
    # Written out, a short sum fuses with its neighbours; a reduction is a kernel of its own.
    if len(values) <= 8:
        return sum((values[k] for k in range(1, len(values))), values[0])
    return values.sum(0, dtype=values.dtype)


@dataclass(frozen=True)
class Range:
    """The largest magnitude of a quantity, and one that ordinary rows have."""

    largest: Any
    typical: Any


def choose_encoding(
    weight: Range | None,
    target: Range | None,
    median: Any,
    n_classes: Any,
    max_rows: int,
    backend: Backend,
) -> Encoding:
    """Enough limbs for sums of `max_rows` rows, in which an outlier does not flatten the others.

    `target` describes the distances from `median`. The ranges may be traced; the number of limbs
    then cannot depend on them, and is generous instead.
    """
    bits = 62 - max(max_rows - 1, 1).bit_length()
    finest = _LEAST_EXPONENT if backend.has_float64 else _LEAST_TPU_EXPONENT
    xp = namespace(median, weight and weight.largest)
    centre, ranges = median, [weight, None, None]
    if target is not None:
        # A centre with few significant bits keeps round targets, and 0 above all, exact.
        step = _power(_exponent(xp.where(target.typical > 0, target.typical, 1.0)) - 1)
        centre = xp.where(target.largest > 0, xp.rint(median / step) * step + 0.0, median)
        largest, typical = target.largest + abs(centre - median), target.typical
        scale = weight or Range(1.0, 1.0)
        ranges[1:] = [Range(scale.largest * largest**p, scale.typical * typical**p) for p in (1, 2)]

    def units_of(span: Range | None, n_limbs: int) -> list[Any]:
        if span is None:
            return []
        top = _exponent(span.largest)
        if xp is np:
            n_limbs = max(1, math.ceil((top - _exponent(span.typical) + _TYPICAL_BITS) / bits))
        return [_power(xp.maximum(top - bits * (limb + 1), finest)) for limb in range(n_limbs)]

    weights, targets, squares = map(units_of, ranges, _TRACED_LIMBS)
    limbs = len(weights), len(targets), len(squares)
    return Encoding(
        xp.array(centre), xp.array([*weights, *targets, *squares]), limbs, n_classes or 1
    )


def _exponent(value: Any) -> Any:
    """That of ``frexp``. By comparison, since a TPU cannot read the bits of a float64."""
    return ((value >= _POWERS).sum() + _LEAST_EXPONENT) * (value > 0)


def _power(exponent: Any) -> Any:
    """Exactly, which XLA's ``exp2`` is not."""
    return namespace(exponent).take(_POWERS, exponent - _LEAST_EXPONENT, mode="clip")


def encode_target(
    y: AnyArray, weight: Float[AnyArray, " rows"] | None, encoding: Encoding
) -> RowStats:
    xp = namespace(y)
    scale, quantities = 1.0, {}
    if weight is not None:
        scale = quantities[0] = xp.where(weight > 0, xp.maximum(weight, encoding.resolution(0)), 0)
    if encoding.limbs[1]:
        counted = y if weight is None else xp.where(weight > 0, y, encoding.centre)
        centred = counted - encoding.centre
        quantities |= {1: scale * centred, 2: scale * centred**2}
    limbs = sum((encoding.encode(*item) for item in quantities.items()), ())
    label_type = np.uint8 if encoding.n_classes <= 256 else np.int32
    return RowStats(None if encoding.limbs[1] else y.astype(label_type), limbs, encoding)
