import jax
import numpy as np
import pytest

from jaxcart.core.backend import Backend
from jaxcart.runtime import transfers
from jaxcart.runtime.runner import Runner


@pytest.mark.parametrize("backend", [Backend.CPU, Backend.GPU])
@pytest.mark.parametrize("n_rows", [1, 119, 256])
def test_rows_arrive_whole_also_in_chunks(backend, n_rows, monkeypatch):
    monkeypatch.setattr(transfers, "_COPIED_BYTES", 4)
    X = np.random.default_rng(0).integers(100, size=(n_rows, 3), dtype=np.int16)
    found = transfers.padded(X, 256, Runner(jax.devices()[0], backend), np.float32)
    assert (found.shape, found.dtype) == ((256, 3), np.float32)
    np.testing.assert_array_equal(np.asarray(found)[:n_rows], X)
