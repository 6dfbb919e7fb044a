"""The core inside a caller's jit, vmap and scan."""

import jax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

from jaxcart import core
from tests.functional.tables import BOOTSTRAPS, CLASSES, COMPLETE, N_LEVELS, NUMBERS, X

pytestmark = pytest.mark.usefixtures("x64")

COUNTS = BOOTSTRAPS.astype(np.int32)


def grow(bins, y=CLASSES, **options):
    return core.grow_tree(bins, y, n_classes=3, **options)


def probabilities(trees):
    return np.stack([core.predict_proba(tree, X) for tree in trees])


def test_vmap_over_100_bootstraps_and_a_batch_of_them_match_a_loop(bins):
    loop = [grow(bins, counts=counts) for counts in COUNTS]
    expected = probabilities(loop)
    assert len(np.unique(expected, axis=0)) == 100
    mapped = jax.jit(jax.vmap(lambda counts: grow(bins, counts=counts)))(COUNTS)
    for trees, some in ((mapped, loop), (grow(bins, counts=COUNTS[:4]), loop[:4])):
        assert_array_equal(core.predict_proba(trees, X), expected[: len(some)])
        assert_array_equal(trees.n_leaves, [tree.n_leaves for tree in some])
        assert_allclose(trees.feature_importances, [tree.feature_importances for tree in some])
        assert trees.is_valid.all() and not trees.reached_capacity.any()


def test_vmap_over_weights_matches_a_loop(bins):
    def fit(weight):
        return core.predict(core.grow_tree(bins, NUMBERS, sample_weight=weight), X)

    weights = np.random.default_rng(0).exponential(size=(5, len(X)))
    assert_allclose(jax.jit(jax.vmap(fit))(weights), [fit(w) for w in weights], rtol=1e-13)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_vmap_over_permuted_labels_with_traced_features_matches_a_loop(bins, platform):
    labels = np.random.default_rng(0).permuted(np.tile(CLASSES, (8, 1)), axis=1)

    @jax.jit
    def experiment(X, labels):
        traced = core.bin_features(X, n_levels=N_LEVELS, platform=platform)
        return jax.vmap(lambda y: core.predict_proba(grow(traced, y), X))(labels)

    assert_array_equal(experiment(X, labels), probabilities(grow(bins, y) for y in labels))


def test_scan_over_traced_limits_matches_a_loop(bins):
    limits = {
        "cp": np.array([0.0, 0.03, 0.0, 0.0]),
        "max_depth": np.array([30, 30, 2, 30]),
        "min_samples_leaf": np.array([7, 7, 7, 9]),
    }

    def step(total, options):
        tree = grow(bins, **options)
        return total + tree.n_leaves, core.predict_proba(tree, X)

    total, found = lax.scan(step, np.int32(0), limits)
    loop = [grow(bins, **{name: limits[name][i].item() for name in limits}) for i in range(4)]
    assert_array_equal(found, probabilities(loop))
    assert total == sum(tree.n_leaves for tree in loop)


def test_cross_validation_under_vmap_matches_fits_on_each_fold(bins):
    def validate(seed):
        return core.cross_validate(
            bins, CLASSES, n_classes=3, cv=4, random_state=seed, scoring=core.metrics.brier
        )

    found = jax.jit(jax.vmap(validate))(np.arange(2))
    assert (found.folds[0] != found.folds[1]).any()
    for repeat, fold in np.ndindex(2, 4):
        held_out = np.asarray(found.folds[repeat]) == fold
        tree = grow(bins, counts=(~held_out).astype(np.int32))
        assert_array_equal(found.prediction[repeat, held_out], core.predict(tree, X)[held_out])
        errors = (core.predict_proba(tree, X) - np.eye(3)[CLASSES])[held_out]
        assert_allclose(found.scores[repeat, fold], (errors**2).sum(1).mean() / 2)


def test_a_linear_model_under_vmap_matches_weighted_least_squares():
    def fit(weight):
        return core.fit_linear(COMPLETE, NUMBERS, weight, family=core.Gaussian()).coef[0]

    design, roots = np.c_[np.ones(len(X)), COMPLETE], np.sqrt(BOOTSTRAPS)
    expected = [np.linalg.lstsq(design * r[:, None], NUMBERS * r)[0][1:] for r in roots]
    assert_allclose(jax.jit(jax.vmap(fit))(BOOTSTRAPS), expected, atol=1e-8)


def test_new_limits_compile_nothing(bins, compilations):
    grow(bins)
    with compilations() as seen:
        grow(bins, cp=0, min_samples_leaf=np.int32(9), max_depth=12)
    assert not seen


@pytest.mark.parametrize("max_splits", [None, 5])
def test_a_concrete_call_gives_the_traced_ones_pool(bins, max_splits):
    def pool(counts):
        trees = grow(bins, counts=counts, max_splits=max_splits)
        return trees.pool, trees.complexity, trees.reached_capacity

    found, expected = pool(COUNTS[:20]), jax.jit(pool)(COUNTS[:20])
    assert found[2] == bool(max_splits)
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-12, strict=True), found, expected)


def test_traced_features_get_the_bins_of_concrete_ones_also_from_a_sample():
    rng = np.random.default_rng(0)
    wide = np.c_[rng.normal(size=70_000), np.zeros(70_000)]
    wide[1:40, 1] = np.arange(1, 40)  # A sample misses some of these.
    found, expected = (
        np.asarray(binning(wide).binned.lowest)
        for binning in (core.bin_features, jax.jit(core.bin_features))
    )
    assert_array_equal(np.sort(found[~np.isnan(found)]), np.sort(expected[~np.isnan(expected)]))
