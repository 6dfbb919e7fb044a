"""Every histogram kernel against NumPy."""

import functools
import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from benchmarks.rehearsal import as_a_gpu
from jaxcart.core.backend import Backend
from jaxcart.core.trees.backends.batched import kernels
from jaxcart.core.trees.backends.batched.kernels import selection, shared_memory
from jaxcart.core.trees.backends.batched.kernels.job import Job
from jaxcart.core.trees.binning.codes import Binned
from jaxcart.core.trees.binning.layout import make_layout
from jaxcart.core.trees.criteria.sums import Encoding, RowStats
from jaxcart.core.trees.growing.histograms import Source
from jaxcart.core.trees.growing.schedule import Schedule
from jaxcart.core.trees.growing.spans import Spans
from jaxcart.runtime.devices import backend_for
from jaxcart.runtime.runner import jit_for

pytestmark = pytest.mark.usefixtures("x64")

# Rows, bins of each feature, classes, limbs, slots.
SHAPES = {
    "tiny": (9, [2], 1, 0, 1),
    "mixed": (3000, [256, 3, 200, 7, 9], 3, 0, 8),
    "sums": (20_000, [256] * 29, 2, 1, 4),
    "wide": (5000, [1000, 1024, 5], 1, 2, 64),
}


def make_inputs(shape):
    n_rows, n_bins, n_classes, n_limbs, n_slots = SHAPES[shape]
    rng = np.random.default_rng(0)
    layout = make_layout(
        n_bins, [bins < 8 for bins in n_bins], has_missing=shape == "wide", multiclass=False
    )
    codes = np.zeros((n_rows, layout.n_words * layout.codes_per_word), f"<u{layout.bits // 8}")
    codes[:, : len(n_bins)] = rng.integers(layout.widths, size=(n_rows, len(n_bins)))
    label = rng.integers(n_classes, size=n_rows).astype(np.uint8)
    limbs = tuple(rng.integers(-(2**45), 2**45, (n_limbs, n_rows)))
    encoding = Encoding(np.zeros(()), np.ones(n_limbs), (n_limbs, 0, 0), n_classes)
    listed = rng.integers(n_rows, size=2 * n_rows + 32).astype(np.int32)
    bounds = np.sort(rng.integers(2 * n_rows, size=2 * n_slots)).astype(np.int32)
    sizes = (bounds[1::2] - bounds[::2]) * (np.arange(n_slots) != 2)
    binned = Binned(codes.view(np.uint32), *np.zeros((3, 1)), layout)
    target = RowStats(label if n_classes > 1 else None, limbs, encoding)
    return (binned, target, listed, Spans(bounds[::2], sizes.astype(np.int32))), codes, label


def with_numpy(inputs, codes, label, columns, kernel=None):
    binned, target, listed, spans = inputs
    widths = np.array(binned.layout.widths)[columns[0]]
    tables = np.zeros(
        (1 + len(target.limbs), len(columns), target.encoding.n_classes, widths.sum()), np.int64
    )
    for slot, (start, size) in enumerate(zip(spans.start, spans.size, strict=True)):
        rows = listed[start : start + size]
        for first, column in zip(np.cumsum(widths) - widths, columns[slot], strict=True):
            for table, values in zip(
                tables, (np.ones(len(codes), int), *target.limbs), strict=True
            ):
                np.add.at(table[slot], (label[rows], first + codes[rows, column]), values[rows])
    if kernel == "shared_memory":
        lanes = np.split(tables, np.cumsum(widths)[:-1], -1)
        return np.concatenate([lane.cumsum(-1) for lane in lanes], -1)
    return tables


BACKENDS = {
    "tiled": Backend.CPU_BLOCKS,
    "scatter": Backend.GPU,
    "shared_memory": Backend.HOPPER,
    "one_hot": Backend.TPU,
}


def on_any_machine():
    return nullcontext() if backend_for(jax.devices()[0]) is Backend.HOPPER else as_a_gpu()


def jitted(kernel, draws=None):
    def count(inputs, drawn=None):
        binned, stats, listed, spans = inputs
        schedule = Schedule(BACKENDS[kernel], 1, len(listed), 8, 8, 0, 16, 0, 0)
        return kernels.count(Job(Source(binned, stats, schedule, draws), listed, spans, drawn))

    return jax.jit(count)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel", ["tiled", "scatter", "shared_memory", "one_hot"])
def test_kernel_equals_numpy(kernel, shape):
    """Without a Hopper GPU, this still proves how spans are cut into pieces and put together."""
    inputs, codes, label = make_inputs(shape)
    columns = np.tile(np.arange(len(SHAPES[shape][1])), (len(inputs[3].size), 1))
    with on_any_machine():
        found = jitted(kernel)(inputs)
    np.testing.assert_array_equal(found, with_numpy(inputs, codes, label, columns, kernel))


@pytest.mark.parametrize("draws", [5, 21])
@pytest.mark.parametrize("kernel", BACKENDS)
def test_each_slot_counts_the_columns_it_drew(kernel, draws):
    inputs, codes, label = make_inputs("sums")
    drawn = np.random.default_rng(1).integers(29, size=(4, draws)).astype(np.int32)
    with on_any_machine():
        found = jitted(kernel, draws)(inputs, drawn)
    np.testing.assert_array_equal(found, with_numpy(inputs, codes, label, drawn, kernel))


def test_a_histogram_too_large_for_shared_memory_also_holds_running_totals(monkeypatch):
    monkeypatch.setattr(shared_memory, "_SHARED_BYTES", 16)
    inputs, codes, label = make_inputs("mixed")
    expected = with_numpy(inputs, codes, label, np.tile(np.arange(5), (8, 1)), "shared_memory")
    np.testing.assert_array_equal(jitted("shared_memory")(inputs), expected)


def test_one_hot_digits_carry_the_largest_limbs():
    inputs, codes, label = make_inputs("tiny")
    limb = np.array([2**58 - 1, -(2**58), -1, 1, 127, 128, -128, 2**56, -(2**56) - 1])
    target = RowStats(None, (limb,), Encoding(np.zeros(()), np.ones(1), (1, 0, 0), 1))
    inputs = inputs[0], target, np.arange(41, dtype=np.int32) % 9, Spans(*np.int32([[0], [9]]))
    np.testing.assert_array_equal(
        jitted("one_hot")(inputs), with_numpy(inputs, codes, label, np.zeros((1, 1), int))
    )


class Card(SimpleNamespace):
    def __str__(self):
        return f"{self.vendor}:0"


@pytest.mark.parametrize(
    ("device", "backend"),
    [
        (Card(platform="tpu", vendor="tpu"), Backend.TPU),
        (Card(platform="gpu", vendor="rocm"), Backend.GPU),
        (Card(platform="gpu", vendor="cuda", compute_capability="8.0"), Backend.GPU),
        (Card(platform="gpu", vendor="cuda", compute_capability="10.0"), Backend.HOPPER),
    ],
)
def test_each_device_gets_its_backend(device, backend):
    assert backend_for(device) is backend


@pytest.mark.parametrize("shape", SHAPES)
def test_shared_memory_kernel_lowers_for_cuda(shape):
    lowered = (
        jitted("shared_memory").trace(make_inputs(shape)[0]).lower(lowering_platforms=("cuda",))
    )
    assert "mosaic_gpu" in lowered.as_text()


def test_the_kernels_own_check_lowers_for_cuda_and_passes():
    traced = jax.jit(functools.partial(selection._count)).trace(*selection._check_inputs())
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()
    with on_any_machine():
        assert selection._shared_memory_works.__wrapped__(jax.devices()[0])


def test_xla_knows_the_gpus_options():
    """A CPU's compiler ignores them, but refuses one that XLA has dropped."""
    assert jit_for(jax.numpy.negative, (), "gpu")(np.int32(1)) == -1


def cannot_build(job):
    raise NotImplementedError("no such operation")


def sums_nothing(job):
    return np.zeros(job.shape, np.int32), np.zeros(job.shape, np.int64)


@pytest.mark.parametrize(
    ("broken", "cause"), [(cannot_build, "no such operation"), (sums_nothing, "sums are wrong")]
)
def test_a_broken_kernel_gives_way_to_the_scatter_with_one_warning(monkeypatch, broken, cause):
    monkeypatch.setattr(shared_memory, "count", lambda job: jax.device_put(broken(job)))
    check = functools.cache(selection._shared_memory_works.__wrapped__)
    monkeypatch.setattr(selection, "_shared_memory_works", check)
    monkeypatch.setattr(selection, "_count", functools.partial(selection._count))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        chosen = [selection.checked(Backend.HOPPER, jax.devices()[0]) for _ in range(2)]
    assert chosen == [Backend.GPU, Backend.GPU]
    assert [cause in str(warning.message) for warning in caught] == [True]
