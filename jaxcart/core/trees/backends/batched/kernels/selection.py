"""What guards the use of the shared-memory kernel."""

import functools
import warnings
from dataclasses import replace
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
    """Check the kernel against NumPy, since a JAX release may break what it is built on."""
    try:
        inputs = _check_inputs()
        with jax.enable_x64(True):
            found = jax.device_get(jax.jit(_count)(*jax.device_put(inputs, device)))
        problem = (
            None if all(map(np.array_equal, found, _expected(*inputs))) else "its sums are wrong"
        )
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


def _count(binned: Binned, stats: RowStats, listed: Any, spans: Spans, drawn: Any) -> list[Any]:
    """The sums of the limb in all columns, and the counts in those drawn."""
    source = Source(binned, stats, Schedule(Backend.HOPPER, 1, _ROWS, 4, 4, 0, 512, 0, 0), None)
    drawing = replace(source, draws=drawn.shape[1])
    jobs = Job(source, listed, spans), Job(drawing, listed, spans, drawn)
    return [kernels.count(jobs[0])[1], kernels.count(jobs[1])[0]]


def _expected(binned: Any, stats: Any, listed: Any, spans: Any, drawn: Any) -> list[np.ndarray]:
    codes, found = binned.words.view(np.uint8), []
    everything = np.tile(np.arange(len(binned.layout.widths)), (len(drawn), 1))
    for columns, addends in (everything, stats.limbs[0]), (drawn, np.ones(_ROWS, int)):
        sums = np.zeros((len(columns), 2, columns.shape[1], 256), np.int64)
        for own, lanes, start, size in zip(sums, columns, spans.start, spans.size, strict=True):
            rows = listed[start : start + size, None]
            np.add.at(
                own, (stats.label[rows], range(len(lanes)), codes[rows, lanes]), addends[rows]
            )
        found.append(sums.cumsum(-1).reshape(len(columns), 2, -1))
    return found


def _check_inputs() -> tuple[Any, ...]:
    rng = np.random.default_rng(0)
    layout = make_layout([256] * 19, [False] * 19, has_missing=False, multiclass=False)
    words = rng.integers(2**32, size=(_ROWS, layout.n_words), dtype=np.uint32)
    label, limb = rng.integers(2, size=_ROWS, dtype=np.uint8), rng.integers(-(2**40), 2**40, _ROWS)
    stats = RowStats(label, (limb,), Encoding(np.zeros(()), np.ones(1), (1, 0, 0), 2))
    spans = Spans(*np.array([[0, 3, 3, 8000], [3, 0, 7001, 1900]], np.int32))
    binned = Binned(words, np.zeros(1), np.zeros(1), np.zeros(1), layout)
    drawn = rng.integers(19, size=(4, 3), dtype=np.int32)
    return binned, stats, rng.permutation(_ROWS).astype(np.int32), spans, drawn
