import jax
import pytest

from jaxcart import core
from tests.core.tables import N_LEVELS, X


@pytest.fixture(scope="package")
def bins():
    with jax.enable_x64(True):
        return core.bin_features(X, n_levels=N_LEVELS)
