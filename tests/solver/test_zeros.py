"""Boundaries, redundancy, scale, local optima and honest failure."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import (
    VISION,
    close,
    homogeneity,
    independence_design,
    independent,
    local_log_odds_ratios,
    random_tables,
)
from scipy import stats

import jaxmph as mph

INDEPENDENCE = mph.Model(local_log_odds_ratios)
HOMOGENEITY = mph.Model(homogeneity, scale="p")


def test_zeros_are_not_replaced_by_a_constant():
    fit = INDEPENDENCE.fit([[1, 0, 10], [2, 1, 1], [1, 0, 0]])
    assert (round(fit.x2, 3), fit.df, fit.effective_df) == (9.950, 4, 4)
    assert np.isnan(fit.wald)


def test_empty_column_lowers_the_effective_df():
    fit = INDEPENDENCE.fit([[10, 5, 0], [4, 11, 0]])
    assert (round(fit.x2, 4), fit.df, fit.effective_df) == (4.8214, 2, 1)
    assert (fit.fitted[:, 2] == 0).all()
    without = INDEPENDENCE.fit([[10, 5], [4, 11]])
    close(fit.p_value, without.p_value)
    for field in ("se_fitted", "se_p", "adjusted_residuals"):
        close(getattr(fit, field), np.pad(getattr(without, field), [(0, 0), (0, 1)]))


def test_coefficient_driven_off_by_zeros_is_infinite():
    y = np.array([[5, 3, 2], [0, 0, 0], [4, 6, 1]])
    fit = mph.Model(link=jnp.log, X=independence_design(3, 3)).fit(y)
    rest = mph.Model(link=jnp.log, X=independence_design(2, 3)).fit(y[[0, 2]])
    close(fit.beta, np.insert(rest.beta, 1, -np.inf))
    close(fit.se_beta, np.insert(rest.se_beta, 1, np.nan))
    close(fit.estimate(local_log_odds_ratios).estimate, np.zeros((2, 2)))
    assert "3 cells are fitted at zero, which lowers df from 4 to 2" in fit.summary()


def test_functions_of_a_fit_take_their_limits_at_zeros():
    def functions(p):
        entropy = -(p * jnp.log(p)).sum()
        return jnp.stack([entropy, p[0] / p[1], p[1] / p[0], p[1] / p[3], p[0] * p[1] / p[3] ** 2])

    estimate, se = mph.Model(scale="p").fit([3, 0, 1, 0]).estimate(functions)
    close(estimate, [stats.entropy([3, 1]), np.inf, 0, np.nan, np.nan])
    close(se, [np.log(3) * np.sqrt(3 / 64), np.nan, 0, np.nan, np.nan])


def test_empty_cell_gets_mass_only_where_the_maximum_needs_it():
    fit = mph.Model(lambda p: p @ jnp.arange(1, 6) - 3.5, scale="p").fit([6, 3, 1, 0, 0])
    close(fit.fitted, [2.25, 1.5, 0.75, 0, 5.5], 1e-9)
    assert fit.fitted[3] == 0 and fit.unique


def test_cell_on_the_point_of_getting_mass_is_an_exact_zero():
    fit = mph.Model(lambda p: p @ jnp.arange(3.0) - 2 / 3, scale="p").fit([1, 2, 0])
    close(fit.fitted, [1, 2, 0], 1e-9)
    assert fit.fitted[2] == 0


def test_constraint_may_force_an_empty_cell_to_zero():
    fit = mph.Model(lambda p: jnp.stack([p[0], p[1] - p[2]]), scale="p").fit([0, 3, 5])
    close(fit.fitted, [0, 4, 4])
    assert fit.fitted[0] == 0


def test_cells_that_trade_mass_are_reported():
    fit = mph.Model(lambda p: p[0] - 0.5, scale="p").fit([4, 0, 0])
    close(fit.fitted, [2, 1, 1], 1e-5)
    assert not fit.unique and "not unique" in fit.summary()


def test_curved_ridge_of_maxima():
    plan = mph.Plan.by(0, 1)
    model = mph.Model(lambda p: jnp.diff(p[:, 0, 0] / p[:, 1, 0]), plan=plan, scale="p")
    fit = model.fit([[[1, 0], [0, 1]], [[1, 0], [1, 0]]])
    close(fit.g2, 4 * np.log(2))
    assert not fit.unique


def test_empty_stratum_matters_only_if_the_model_depends_on_it():
    model = mph.Model(lambda p: p[0, 0] - p[2, 0], plan=mph.Plan.by(0), scale="p")
    fit = model.fit([[10, 5], [0, 0], [4, 9]])
    close(fit.fitted, [[7.5, 7.5], [0, 0], [6.5, 6.5]])
    assert np.isnan(fit.p[1]).all() and fit.unique
    close(fit.estimate(lambda p: p[:, 0]).estimate, [0.5, np.nan, 0.5])
    with pytest.raises(mph.InputError, match="stratum 2 is empty"):
        model.fit([[10, 5], [4, 9], [0, 0]])


def test_constraints_redundant_only_on_the_model():
    def minors(p):
        return p[:, None, :, None] * p[None, :, None] - p[:, None, None] * p[None, :, :, None]

    tables = random_tables(0, (3, 3), 12, 200)
    fits = mph.Model(minors, scale="p").fit_many(tables)
    close(fits.fitted, independent(tables), 1e-6)
    assert (fits.df == 4).all()
    close(fits.effective_df, (tables.any(1).sum(1) - 1) * (tables.any(2).sum(1) - 1))


@pytest.mark.filterwarnings("ignore::jaxmph.InputWarning")
@pytest.mark.parametrize("size", [1e-6, 1e12])
def test_counts_of_any_size(size):
    for model, y in [(HOMOGENEITY, VISION * (VISION < 200)), (INDEPENDENCE, np.tri(3) * [1, 2, 0])]:
        fit, scaled = model.fit(y), model.fit(y * size)
        close(scaled.fitted / size, fit.fitted, 1e-8)
        close(scaled.g2 / size, fit.g2, 1e-9)


def test_huge_and_tiny_counts_in_one_table():
    y = np.array([[10**12, 1, 0], [2, 0, 0], [1, 3, 0]])
    np.testing.assert_allclose(INDEPENDENCE.fit(y).fitted, independent(y), rtol=1e-7)
    y = np.array([[10**9, 1, 0, 0], [3, 10**9, 0, 0], [0, 0, 10**9, 0], [0, 0, 0, 7]])
    close(HOMOGENEITY.fit(y).g2, 2 * np.log(0.5) + 6 * np.log(1.5), 1e-4)


def test_saddle_at_tied_counts_is_left():
    model = mph.Model(lambda p: p @ p - 0.45, scale="p")
    angle = np.linspace(0, 2 * np.pi, 200_001)[:, None]
    circle = 1 / 3 + np.sqrt((0.45 - 1 / 3) * 2 / 3) * np.cos(angle + np.arange(3) * 2 * np.pi / 3)
    y = np.array([40, 40, 20])
    fit = model.fit(y)
    close(fit.g2, 2 * (np.log(y / (100 * circle)) @ y).min())
    assert fit.several_maxima and not fit.unique
    assert model.fit(y, start=[0.3, 0.6, 0.1]).fitted.argmax() == 1
    assert model.fit(y, start=[0.6, 0.3, 0.1]).fitted.argmax() == 0


@pytest.mark.parametrize(("roots", "n"), [((0.02, 0.25), 100), ((0.12, 0.15), 1000)])
def test_better_branch_of_a_disconnected_model(roots, n):
    model = mph.Model(lambda p: (p[0] - roots[0]) * (p[0] - roots[1]), scale="p")
    k = np.arange(n + 1)
    best = np.array(roots)[stats.binom.logpmf(k[:, None], n, roots).argmax(1)]
    close(model.fit_many(np.column_stack([k, n - k])).p[:, 0], best)


@pytest.mark.parametrize(
    ("h", "status", "words"),
    [
        (lambda p: p[0] - 1.5, mph.Status.INFEASIBLE, "infeasible"),
        (lambda p: p[0], mph.Status.INFEASIBLE, "infeasible"),
        (lambda p: jnp.stack([p[0] - 0.2, p[0] - 0.3]), mph.Status.INFEASIBLE, "infeasible"),
        (lambda p: (p[0] - 0.5) ** 2 + 1, mph.Status.INFEASIBLE, "infeasible"),
        (lambda p: jnp.log(-p[0]), mph.Status.NOT_FINITE, "not finite"),
    ],
)
def test_each_failure_has_its_status(h, status, words):
    model = mph.Model(h, scale="p")
    with pytest.raises(mph.FitError, match=words):
        model.fit([3, 4, 5])
    with pytest.warns(mph.FitWarning, match=f"2 of 2 tables.*{words}"):
        fits = model.fit_many([[3, 4, 5], [1, 0, 9]])
    assert (fits.status == status).all()
    assert np.isnan([fits.g2, fits.x2, fits.p_value, fits.aic, *fits.fitted.T, *fits.se_p.T]).all()


def test_exhausted_budget_is_no_fit():
    with pytest.raises(mph.FitError, match="iteration budget"):
        HOMOGENEITY.fit(VISION, max_iterations=1)


@pytest.mark.parametrize(
    "log_rate", [lambda m, t: jnp.log(m) - jnp.log(t), lambda m, t: jnp.log(m / t)]
)
def test_no_exposure_in_a_structural_zero(log_rate):
    years = np.array([100.0, 0, 300])
    options = {"link": lambda m: log_rate(m, years), "X": np.ones(3), "plan": mph.Plan(fixed=False)}
    fit = mph.Model(**options, structural_zeros=years == 0).fit([8, 0, 12])
    close([np.exp(fit.beta[0]), fit.se_beta[0], fit.df], [0.05, 20**-0.5, 1])


def test_parametric_model_ignores_an_empty_stratum():
    def logistic(doses):
        def f(theta):
            return jax.nn.softmax((theta[0] + theta[1] * doses)[:, None] * np.array([1.0, 0]))

        return mph.Parametric(f, np.zeros(2), plan=mph.Plan.by(0))

    y = np.array([[2, 8], [5, 5], [6, 4], [0, 0]])
    fit, without = logistic(np.arange(4.0)).fit(y), logistic(np.arange(3.0)).fit(y[:3])
    close([fit.p_value, *fit.se_theta], [without.p_value, *without.se_theta])
    close(fit.se_p[:3], without.se_p)
