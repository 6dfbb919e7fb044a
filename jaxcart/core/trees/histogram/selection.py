"""Which histogram kernel a device uses."""

import functools
import warnings
from typing import Any

import jax
import numpy as np

from jaxcart.core.trees.binning import Binned
from jaxcart.core.trees.histogram import histogram
from jaxcart.core.trees.layout import make_layout
from jaxcart.core.trees.schedule import Kernel, Schedule
from jaxcart.core.trees.spans import Spans
from jaxcart.core.trees.target import Encoding, Target


def portable_kernel(platform: str) -> Kernel:
    """The kernel that any device of a platform runs, also under a caller's transformations."""
    return "tiled" if platform == "cpu" else "one_hot" if platform == "tpu" else "scatter"


def kernel_for(device: Any) -> Kernel:
    kernel = portable_kernel(device.platform)
    return _accelerator_kernel(device) if kernel == "scatter" else kernel


def supports_shared_memory(device: Any) -> bool:
    return str(device).startswith("cuda") and float(device.compute_capability) >= 9


@functools.cache
def _accelerator_kernel(device: Any) -> Kernel:
    is_usable = supports_shared_memory(device) and _shared_memory_works(device)
    return "shared_memory" if is_usable else "scatter"


def _shared_memory_works(device: Any) -> bool:
    """Check the kernel against the scatter, since a JAX release may break what it is built on."""
    try:
        with jax.enable_x64(True):
            inputs = jax.device_put(_check_inputs(), device)
            both = jax.jit(functools.partial(_both_histograms))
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


def _both_histograms(binned: Binned, target: Target, listed: jax.Array, spans: Spans) -> list[Any]:
    kernels: tuple[Kernel, ...] = "shared_memory", "scatter"
    schedules = (Schedule(kernel, len(spans.size), 512, 0, 0, 0) for kernel in kernels)
    return [histogram(binned, target, listed, spans, schedule) for schedule in schedules]


def _check_inputs() -> tuple[Any, ...]:
    rng, n_rows = np.random.default_rng(0), 10_000
    layout = make_layout([256] * 19, [False] * 19, has_missing=False, multiclass=False)
    words = rng.integers(2**32, size=(n_rows, layout.n_words), dtype=np.uint32)
    label, limb = (
        rng.integers(2, size=n_rows, dtype=np.uint8),
        rng.integers(-(2**40), 2**40, n_rows),
    )
    target = Target(label, (limb,), Encoding(np.zeros(()), np.ones(1), (1, 0, 0), 2))
    spans = Spans(*np.array([[0, 3, 3, 8000], [3, 0, 7001, 1900]], np.int32))
    unused = np.zeros(1)
    return (
        Binned(words, unused, unused, unused, layout),
        target,
        rng.permutation(n_rows).astype(np.int32),
        spans,
    )
