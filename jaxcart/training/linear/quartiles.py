"""The five-number summary of a fit's residuals."""

import jax
import numpy as np

from jaxcart.core.arrays import AnyArray
from jaxcart.runtime.devices import on_accelerator

_SAMPLE = 2**14
_MARGIN = 200  # Places in the sample: over three standard deviations of its median's.


def quartiles(residuals: AnyArray, n_rows: int) -> np.ndarray:
    """R's default quantiles of the first rows; the others are NaN, and sort last."""
    position = np.linspace(0, n_rows - 1, 5)
    ranks = np.array([np.floor(position), np.ceil(position)], int)
    if on_accelerator(residuals):
        below, above = np.asarray(_by_sorting(residuals, ranks))
    else:
        values = np.asarray(residuals)[:n_rows]
        sample = np.sort(values[:: max(n_rows // _SAMPLE, 1)])
        below, above = np.transpose([_near(sample, values, pair) for pair in ranks.T])
    return below + (above - below) * (position % 1)


@jax.jit
def _by_sorting(values: jax.Array, ranks: np.ndarray) -> jax.Array:
    return values.sort(stable=False)[ranks]


def _near(sample: np.ndarray, values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """The values of two adjacent ranks. A sorted sample usually leaves few to choose from."""
    bounds = np.pad(sample, _MARGIN, constant_values=(-np.inf, np.inf))
    place = ranks[0] * len(sample) // len(values)
    is_lower = values < bounds[place]
    near = values[~is_lower & (values <= bounds[place + 2 * _MARGIN])]
    own = ranks - np.count_nonzero(is_lower)
    if own[0] < 0 or own[1] >= len(near):
        near, own = values, ranks
    return np.partition(near, own)[own]
