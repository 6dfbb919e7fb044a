import jax
import pytest

from jaxcart import core
from tests.functional.tables import N_LEVELS, X


@pytest.fixture(scope="package")
def bins():
    with jax.enable_x64(True):
        return core.bin_features(X, n_levels=N_LEVELS)


@pytest.fixture(scope="module", autouse=True)
def quick_compilation():
    """These tests compile many programs, and run each on a few hundred rows."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
