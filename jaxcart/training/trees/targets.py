"""A target and its weights as integers on the device, in as few limbs as their ranges allow."""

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


class TargetEncoder:
    """An accelerator may still be working on `summary`, which `encoding` needs on the host."""

    def __init__(
        self, y: AnyArray, weight: Any, usable: Any, n_classes: int | None, run: Runner
    ) -> None:
        self.y, self.weight, self.usable, self.n_classes, self.run = (
            y,
            weight,
            usable,
            n_classes,
            run,
        )
        self.sample, self.summary = sample_rows(len(y), usable, _SCALE_SAMPLE), None
        if n_classes is None and on_accelerator(y):
            self.summary = run(_summarize, y, self.sample, usable)
        elif n_classes is None:
            self.summary = _summarize(np.asarray(y), self.sample, usable)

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
        return choose_encoding(
            weight=weights,
            target=targets,
            median=median,
            n_classes=self.n_classes or 1,
            max_rows=max_rows,
            backend=self.run.backend,
        )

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
