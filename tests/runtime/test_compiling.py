import gc

import jax
import numpy as np

from jaxcart.runtime.compiling import bounded_jit


def scale(values, *, power):
    return values**power


def live_programs():
    gc.collect()
    return len(jax.devices()[0].client.live_executables())


def test_recent_programs_are_reused_and_old_ones_freed(compilations):
    run, before = bounded_jit(scale, static_argnames=("power",)), live_programs()
    for size in range(1, 41):
        np.testing.assert_array_equal(run(np.full(size, 3), power=2), np.full(size, 9))
    assert 0 < live_programs() - before <= 16
    with compilations() as seen:
        run(np.full(40, 5), power=2)
        assert not seen
        assert run(np.full(40, 5), power=3).tolist() == [125] * 40
        assert len(seen) == 1
