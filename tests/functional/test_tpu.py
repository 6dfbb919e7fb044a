"""The TPU's path: its arithmetic on this machine's device, and its export. No TPU runs here."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

from jaxcart import core
from tests.functional.tables import BOOTSTRAPS, CLASSES, N_LEVELS, NUMBERS, WEIGHT, X

pytestmark = pytest.mark.usefixtures("x64")

# XLA rewrites a TPU's 64-bit operations as 32-bit ones, and is reported to have no rule for these.
LACKING = {
    "64-bit bitcast": r"stablehlo\.bitcast_convert.*[fi]64>",
    "int64 product of matrices": r"stablehlo\.(dot_general|convolution).*i64>",
    "64-bit custom call": r"stablehlo\.custom_call.*[fi]64>",
    "complex128": r"complex<f64>",
}


def export(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments).mlir_module()


def lacking_in(text):
    return [name for name, pattern in LACKING.items() if re.search(pattern, text)]


def test_the_one_hot_kernel_grows_the_same_trees_bit_for_bit(bins):
    def grow(bins):
        counts = BOOTSTRAPS[:4].astype(np.int32)
        return core.grow_tree(bins, NUMBERS, sample_weight=WEIGHT, counts=counts, cp=None).pool

    found = grow(core.bin_features(X, n_levels=N_LEVELS, platform="tpu"))
    expected = grow(bins)
    assert found.n_splits == expected.n_splits > 50
    jax.tree.map(np.testing.assert_array_equal, found.nodes, expected.nodes)
    jax.tree.map(np.testing.assert_array_equal, found.splits.primary, expected.splits.primary)


def test_the_whole_job_exports_without_the_operations_a_tpu_lacks():
    def job(X, classes, numbers, weight):
        bins = core.bin_features(X, n_levels={2: 20}, platform="tpu")
        tree = core.grow_tree(bins, classes, n_classes=3, criterion="entropy", pruning="exact")
        families = core.Gaussian(), core.Logit(), core.Probit(), core.Multinomial(3)
        return (
            core.predict_proba(core.prune(tree, 0.05), X),
            tree.feature_importances,
            core.cross_validate(bins, numbers, sample_weight=weight, cp=np.array([0.01, 0.1])),
            [core.fit_linear(X, classes, weight, family=family, alpha=0.1) for family in families],
        )

    text = export(job, X, CLASSES, NUMBERS, WEIGHT)
    assert lacking_in(text) == []
    products = re.findall(r"stablehlo\.dot_general.*", text)
    one_hot = [line for line in products if re.search(r"xi8>\) -> tensor<\w+xi32>", line)]
    assert one_hot
    assert all("[HIGHEST, HIGHEST]" in line for line in products if line not in one_hot)

    # Its float64 has the range of float32, so a tiny guard against 0 would be 0 itself.
    constants = np.array(re.findall(r"dense<-?(\d\.\d+[eE][-+]\d+)> : tensor<f64>", text), float)
    assert len(constants) and constants[constants > 0].min() > np.finfo(np.float32).tiny


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: lax.bitcast_convert_type(x, jnp.int64), "64-bit bitcast"),
        (lambda x: lax.nextafter(x, x + 1), "64-bit bitcast"),
        (lambda x: x.astype(int) @ x.astype(int), "int64 product of matrices"),
        (lax.linalg.lu, "64-bit custom call"),
        (jnp.fft.fft, "complex128"),
    ],
)
def test_each_lacking_operation_would_be_noticed(function, name):
    assert name in lacking_in(export(function, np.eye(2)))


def test_the_probit_link_keeps_its_digits_without_a_float64_quantile():
    means = np.array([0, 1e-200, 1e-40, 1e-12, 0.01, 0.3, 0.5, 0.8, 1 - 1e-12, 1])
    found = jax.jit(core.Probit().link_of)(means)
    np.testing.assert_allclose(found, scipy.special.ndtri(means), rtol=1e-14, atol=1e-15)
