"""Optimality on every route to a fit, and the core under the caller's transforms."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.base import clone

from jaxcart.core.linear import Logit, Multinomial, Probit, fit_linear
from jaxcart.estimators.linear import (
    LinearRegression,
    LogisticRegression,
    SeparationWarning,
    prediction,
)
from jaxcart.training.linear import pieces, programs, solving, wide
from tests.estimators.linear.helpers import (
    FAMILIES,
    messy_table,
    model_of,
    optimality_gap,
    simulate,
)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(12))
def test_penalised_fits_are_optimal(family, seed):
    rng = np.random.default_rng(seed)
    X, y, weight = simulate(family, rng.choice([7, 40, 300]), 8, seed)
    y[:3] = np.arange(3) % (3 if family == "multinomial" else 2)
    X[:, 7], X[:, 6] = X[:, 0], rng.standard_cauchy(len(X))
    model = model_of(
        family,
        alpha=10 ** rng.uniform(-6, -1),
        l1_ratio=rng.choice([0, 0.5, 1]),
        standardize=bool(seed % 2),
        fit_intercept=bool(seed % 3),
    )
    assert optimality_gap(model.fit(X, y, weight), X, y, weight) < 1e-8


def test_a_sample_that_misses_a_rare_column_or_a_class_only_costs_steps():
    X, y, _ = simulate("logit", 300_000)
    order = np.argsort(y, kind="stable")
    X, y = X[order].astype(np.float32), y[order]
    X[:, 3] = 0
    X[[20_000, 20_001, -30_000], 3] = 1
    model = LogisticRegression().fit(X, y)
    assert optimality_gap(model, X, y) < 1e-8 and model.coef_.all()


@pytest.mark.parametrize("family", ["gaussian", "multinomial"])
def test_a_wide_lasso_is_optimal_in_all_columns(family):
    X, y, weight = simulate(family, 60, 3000)
    model = model_of(family, alpha=0.1).fit(X, y, weight)
    assert optimality_gap(model, X, y, weight) < 1e-8
    assert 0 < np.count_nonzero(model.coef_) < 100
    path = model.path(X, y, weight, alphas=[0.3, 0.2, 0.1])
    assert_allclose(path.coef[-1], model.coef_, atol=1e-6)


def test_a_working_set_past_its_limit_is_refused(monkeypatch):
    monkeypatch.setattr(wide, "MAX_WORKING_SET", 64)
    with pytest.raises(ValueError, match="more than 64 of the 3,000 columns"):
        LinearRegression(alpha=0.01, l1_ratio=0.01).fit(*simulate("gaussian", 60, 3000))


def test_wide_smooth_models_use_lbfgs():
    X, y, weight = simulate("logit", 60, 3000)
    model = LogisticRegression(alpha=0.1, l1_ratio=0).fit(X, y, weight)
    assert optimality_gap(model, X, y, weight) < 1e-7
    with pytest.warns(SeparationWarning):
        model.set_params(alpha=0).fit(X, y, weight)
    assert "too many coefficients for standard errors" in str(model.summary())


@pytest.mark.parametrize(("shared", "uses_newton"), [(0, False), (30, True)])
def test_a_wide_ridge_turns_to_newton_only_if_lbfgs_is_slow(shared, uses_newton, monkeypatch):
    rng, calls, start = np.random.default_rng(0), [], programs.start
    X = rng.normal(size=(6000, 400))
    y = X[:, 0] + rng.normal(size=len(X))
    X += shared * rng.normal(size=(len(X), 40)) @ rng.normal(size=(40, 400))
    monkeypatch.setattr(programs, "start", lambda *a, **k: calls.append(1) or start(*a, **k))
    model = LinearRegression(alpha=0.5, l1_ratio=0, tol=1e-7).fit(X, y)
    assert bool(calls) == uses_newton
    assert optimality_gap(model, X, y, np.ones(len(X))) < 1e-6


@pytest.mark.parametrize("family", ["gaussian", "probit"])
def test_pieces_on_threads_give_the_fit_and_summary_of_one_pass(family, monkeypatch):
    X, y, weight = simulate(family, 20_000, 15)
    X[::50, 3] = np.nan
    model, sizes = model_of(family, missing="impute", device="cpu"), []
    whole = clone(model).fit(X, y, weight).summary("HC3")

    monkeypatch.setattr(pieces, "_PIECE_CELLS", 1)
    monkeypatch.setattr(
        pieces, "in_parallel", lambda f, parts: sizes.append(len(parts)) or map(f, parts)
    )
    found = model.fit(X, y, weight).summary("HC3")
    assert set(sizes) == {6}
    assert_allclose(found.coefficients, whole.coefficients, rtol=1e-7, atol=1e-10)
    assert_allclose(found.residual_quantiles, whole.residual_quantiles, rtol=1e-7)
    assert (found.deviance, found.aic) == pytest.approx((whole.deviance, whole.aic), rel=1e-10)
    X[-1, 0] = np.inf
    with pytest.raises(ValueError, match="infinity in 1 of 20,000 rows"):
        model.fit(X, y, weight)


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("shift", [0, 10, 1000])
def test_lbfgs_without_an_intercept_needs_no_centred_columns(shift, constant, monkeypatch):
    monkeypatch.setattr(solving, "MAX_HESSIAN", 10)
    X = np.random.default_rng(0).normal(size=(600, 300)) + shift
    y, X[:, 1] = X[:, 0] - shift + 5, 3 if constant else X[:, 1]
    model = LinearRegression(l1_ratio=0, fit_intercept=False, standardize=False)
    path = model.path(X, y, alphas=[0.1, 0.01])
    ridge = np.sqrt(0.01 * len(X)) * np.eye(X.shape[1])
    expected = np.linalg.lstsq(np.r_[X, ridge], np.r_[y, np.zeros(len(ridge))])[0]
    assert_allclose(X @ path.coef[-1], X @ expected, atol=2e-5)
    assert model.set_params(alpha=0.01).fit(X, y).n_iter_ < 100


def test_lbfgs_on_pieces_is_optimal(monkeypatch):
    X, y, weight = simulate("multinomial", 17_000, 20)
    monkeypatch.setattr(pieces, "_PIECE_CELLS", 1)
    monkeypatch.setattr(solving, "MAX_HESSIAN", 10)
    monkeypatch.delattr(programs, "solve")
    model = LogisticRegression(alpha=1e-3, l1_ratio=0, device="cpu").fit(X, y, weight)
    assert optimality_gap(model, X, y, weight) < 1e-7


def test_the_logistic_loss_is_exact_to_rounding(x64):
    link = np.linspace(-40, 40, 8001)
    found = jax.jit(Logit().loss)(link[None], np.ones(len(link))).value
    assert_allclose(found, np.logaddexp(0, -link), rtol=2e-15)


def test_likelihoods_are_accurate_far_into_the_tails(x64):
    link = np.array([-1e6, -700, -38, -20.1, -19.9, -5, 0, 5, 9, 30])
    ones = jnp.ones(len(link))
    logit, probit = (jax.jit(kind().loss)(jnp.array([link]), ones) for kind in (Logit, Probit))
    assert_allclose(logit.value, -special.log_expit(link), rtol=1e-13)
    assert_allclose(logit.slope[0], -special.expit(-link), rtol=1e-13)
    assert_allclose(probit.value, -special.log_ndtr(link), rtol=1e-12)
    assert_allclose(
        probit.slope[0], -np.sqrt(2 / np.pi) / special.erfcx(-link / 2**0.5), rtol=1e-12
    )
    assert probit.curvature[0, 0] == pytest.approx(1 - 1e-12, abs=1e-15)

    links = jnp.array([0 * link, link, 0 * link])
    three = jax.jit(Multinomial(3).loss)(links, ones)
    assert_allclose(three.value, -special.log_expit(link - np.log(2)), rtol=1e-13)


def test_the_core_composes_with_jit_vmap_and_scan(x64):
    X, y, _ = simulate("logit")
    draws = np.random.default_rng(0).poisson(size=(5, 300)).astype(float)
    alphas = [0.0, 0.03]

    @jax.jit
    def bootstrap(X, y, draws):
        def one_penalty(_, alpha):
            def fit(weight):
                return fit_linear(X, y, weight, family=Logit(), alpha=alpha, tile=128)

            return None, jax.vmap(fit)(draws)

        return jax.lax.scan(one_penalty, None, jnp.array(alphas))[1]

    fits = jax.device_get(bootstrap(X, y, draws))
    assert fits.converged.all() and not fits.separated.any()
    for row, alpha in enumerate(alphas):
        for draw, weight in enumerate(draws):
            expected = LogisticRegression(alpha=alpha).fit(X, y, weight)
            assert_allclose(fits.coef[row, draw], expected.coef_, atol=1e-8)
            assert_allclose(fits.intercept[row, draw], expected.intercept_, atol=1e-8)


def test_the_core_asks_for_64_bit_mode():
    with pytest.raises(RuntimeError, match="enable_x64"):
        fit_linear(*simulate("logit"), family=Logit())


def test_jax_arrays_give_jax_predictions():
    X, y, _ = simulate("logit")
    X = X.astype(np.float32)
    model = LogisticRegression().fit(jnp.asarray(X), jnp.asarray(y))
    assert_allclose(model.coef_, LogisticRegression().fit(X, y).coef_, rtol=1e-9)
    for method in (model.predict, model.predict_proba, model.decision_function):
        assert isinstance(method(jnp.asarray(X)), jax.Array)
        assert_allclose(method(jnp.asarray(X)), method(X), rtol=1e-6)


def test_the_accelerator_routes_agree_with_the_host(x64):
    table, y = messy_table()
    model = LinearRegression(missing="impute").fit(table, y)
    X = model.schema_.encode(table).astype(float)
    X[0, 2] = -1  # An unseen level.
    means = np.where(
        np.arange(len(model._recipe_.means)) == model._recipe_.first_level[2],
        0,
        model._recipe_.means,
    )
    model._recipe_ = replace(model._recipe_, means=means)  # And one that had no weight.
    coefficients = np.append(model.intercept_, model.coef_)[None]
    links, unseen, *_ = prediction.links_on_device(model._recipe_, coefficients, jnp.asarray(X))
    on_host = prediction.predict_links(
        model._recipe_, coefficients, X, model.schema_, allow_missing=True
    )
    assert_allclose(links, on_host[0])
    assert_array_equal(unseen, [False, False, True])
