"""What guards the use of the shared-memory kernel."""

import functools
import warnings
from typing import Any

import jax
import numpy as np

from jaxcart.core.backend import Backend
from jaxcart.core.trees.backends.batched import kernels
from jaxcart.core.trees.backends.batched.kernels.job import Job
from jaxcart.core.trees.binning.codes import Binned
from jaxcart.core.trees.binning.layout import make_layout
from jaxcart.core.trees.criteria.sums import Encoding, RowStats
from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.growing.schedule import Schedule
from jaxcart.core.trees.growing.spans import Spans

_ROWS = 10_000


def checked(backend: Backend, device: Any) -> Backend:
    is_broken = backend is Backend.HOPPER and not _shared_memory_works(device)
    return Backend.GPU if is_broken else backend


@functools.cache
def _shared_memory_works(device: Any) -> bool:
    """Check the kernel against the scatter, since a JAX release may break what it is built on."""
    try:
        with jax.enable_x64(True):
            inputs = jax.device_put(_check_inputs(), device)
            both = jax.jit(_both_histograms)
            ours, reference = jax.device_get(both(*inputs))
        problem = None if all(map(np.array_equal, ours, reference)) else "its sums are wrong"
    except Exception as error:  # Lowering, compiling and launching each fail in their own way.
        problem = f"{type(error).__name__}: {str(error)[:200]}"
    if problem:
        warnings.warn(
            f"The shared-memory histogram kernel does not work with JAX {jax.__version__} on "
            f"{device.device_kind} ({problem}). A slower kernel will grow the same trees.",
            RuntimeWarning,
            stacklevel=2,
        )
    return problem is None


def _both_histograms(binned: Binned, stats: RowStats, listed: jax.Array, spans: Spans) -> list[Any]:
    def count(backend: Backend) -> Any:
        schedule = Schedule(backend, 1, _ROWS, 4, 4, 0, 512, 0, 0)
        return kernels.count(Job(Source(binned, stats, schedule, None), listed, spans))

    return [count(Backend.HOPPER), count(Backend.GPU)]


def _check_inputs() -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    layout = make_layout([256] * 19, [False] * 19, has_missing=False, multiclass=False)
    words = rng.integers(2**32, size=(_ROWS, layout.n_words), dtype=np.uint32)
    label, limb = rng.integers(2, size=_ROWS, dtype=np.uint8), rng.integers(-(2**40), 2**40, _ROWS)
    stats = RowStats(label, (limb,), Encoding(np.zeros(()), np.ones(1), (1, 0, 0), 2))
    spans = Spans(*np.array([[0, 3, 3, 8000], [3, 0, 7001, 1900]], np.int32))
    binned = Binned(words, np.zeros(1), np.zeros(1), np.zeros(1), layout)
    return binned, stats, rng.permutation(_ROWS).astype(np.int32), spans
