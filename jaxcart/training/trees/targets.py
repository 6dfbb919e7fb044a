"""A target and its weights as integers on the device, in as few limbs as their ranges allow."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray, namespace
from jaxcart.core.trees.binning.edges import sample_rows
from jaxcart.core.trees.criteria.sums import (
    Encoding,
    Range,
    RowStats,
    choose_encoding,
    encode_target,
)
from jaxcart.runtime.devices import on_accelerator
from jaxcart.runtime.runner import Runner
from jaxcart.runtime.transfers import padded

_SCALE_SAMPLE = 2**10
_MAGNITUDE_LIMITS = {"sample_weight": 1e30, "y": 1e90}


@dataclass(frozen=True)
class TargetEncoder:
    y: AnyArray
    weight: Any
    usable: Any
    n_classes: int | None
    run: Runner

    @property
    def sample(self) -> np.ndarray:
        return sample_rows(len(self.y), self.usable, _SCALE_SAMPLE)

    def summary(self) -> Any:
        """What `encoding` needs on the host. An accelerator may still be finding it."""
        if self.n_classes is not None:
            return None
        if on_accelerator(self.y):
            return self.run(_summarize, self.y, self.sample, self.usable)
        return _summarize(np.asarray(self.y), self.sample, self.usable)

    def encoding(self, summary: Any, max_rows: int) -> Encoding:
        weight, weights, targets, median = self.weight, None, None, 0.0
        if weight is not None:
            weights = _range("sample_weight", weight[self.sample], weight.max())
        if summary is not None:
            sample, lowest, highest = summary
            median = float(np.sort(sample)[len(sample) // 2])
            largest = max(highest - median, median - lowest)
            if largest and (sample == median).mean() > 0.9:  # Too few say what else is typical.
                sample = np.asarray(self.y)[... if self.usable is None else self.usable]
            targets = _range("y", abs(sample - median), largest)
        return choose_encoding(weights, targets, median, self.n_classes, max_rows, self.run.backend)

    def encode(self, encoding: Encoding, length: int) -> RowStats:
        def place(arrays: Any) -> Any:
            return jax.tree.map(lambda array: padded(array, length, self.run), arrays)

        if self.run.backend.is_host:
            stats = encode_target(np.asarray(self.y), self.weight, encoding)
            return RowStats(place(stats.label), place(stats.limbs), encoding)
        stats = self.run(encode_target, *place((self.y, self.weight)), encoding)
        return RowStats(stats.label, stats.limbs, encoding)


def _summarize(y: Any, sample: Any, usable: Any) -> tuple[Any, ...]:
    counted = y if usable is None else namespace(y).where(usable, y, y[sample[0]])
    return y[sample], counted.min(), counted.max()


def _range(name: str, magnitudes: np.ndarray, largest: float) -> Range:
    limit = _MAGNITUDE_LIMITS[name]
    if largest and not 1 / limit <= largest <= limit:
        raise ValueError(
            f"{name} spans {largest:.3g}, but trees need a span from {1 / limit:g} to {limit:g}, "
            f"so that its squares can be summed. Rescale {name}, or remove its outliers."
        )
    nonzero = np.sort(magnitudes[magnitudes > 0])
    typical = nonzero[len(nonzero) // 4] if len(nonzero) else largest
    return Range(float(largest), float(max(typical, largest / limit)))
