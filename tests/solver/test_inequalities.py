"""Order restrictions, against isotonic regression and closed-form chi-bar weights."""

import jax.numpy as jnp
import numpy as np
import pytest
from common import close
from scipy import stats
from scipy.optimize import isotonic_regression

import jaxmph as mph

ROWS = mph.Plan.by(0)
RISING = mph.Model(inequality=lambda p: jnp.diff(p[:, 0]), plan=ROWS, scale="p")


@pytest.mark.parametrize(
    "inequality",
    [
        RISING.inequality,
        lambda p: 1e8 * jnp.diff(jnp.log(p[:, 0] / p[:, 1])),
        lambda p: jnp.diff(p[:, 0] ** 2),
    ],
)
def test_ordered_proportions_are_the_isotonic_regression(inequality):
    rng, n = np.random.default_rng(0), np.array([3, 8, 5, 12, 4])
    events = rng.binomial(n, np.linspace(0.2, 0.7, 5), (300, 5))
    fits = mph.Model(inequality=inequality, plan=ROWS, scale="p").fit_many(
        np.stack([events, n - events], -1)
    )
    want = np.array([isotonic_regression(each / n, weights=n).x for each in events])
    close(fits.p[..., 0], want, 1e-6)
    inside = (want[:, :-1] > 0) & (want[:, 1:] < 1)
    assert np.array_equal(fits.active[inside], (np.diff(want) < 1e-9)[inside])


def test_inference_treats_active_inequalities_as_equalities():
    y = [[6, 4], [3, 7], [9, 1]]
    fit, tied = RISING.fit(y), mph.Model(lambda p: p[0, 0] - p[1, 0], plan=ROWS, scale="p").fit(y)
    assert fit.active.tolist() == [True, False] and fit.df == 0
    for field in ("fitted", "se_fitted", "se_p", "adjusted_residuals"):
        close(getattr(fit, field), getattr(tied, field))
    close(fit.estimate(lambda p: p[:, 0]), tied.estimate(lambda p: p[:, 0]))
    assert np.isnan([fit.p_value, fit.wald, fit.aic, fit.bic]).all() and "chi_bar" in fit.summary()
    assert 0.1 < RISING.bootstrap(y, replicates=2000, key=0).p_value < 0.3


def test_inequalities_combine_with_a_link():
    y, X = np.array([[6, 4], [5, 5], [3, 7]]), np.column_stack([np.ones(3), np.arange(3)])
    fit = (mph.Model(link=lambda p: p[:, 0], X=X, plan=ROWS, scale="p") & RISING).fit(y)
    close(fit.beta, [14 / 30, 0])


@pytest.mark.parametrize("n", [[20, 50, 30], [20, 50, 30, 10]])
def test_chi_bar_weights_have_their_closed_form(n):
    n = np.array(n)
    events = (n * np.array([0.5, 0.4, 0.6, 0.7])[: len(n)]).round()
    y = np.column_stack([events, n - events])
    found = RISING.chi_bar(y, key=0)
    contrast = np.diff(np.eye(len(n)), axis=0)
    covariance = contrast / n @ contrast.T

    def orthant(matrix):
        angles = np.arcsin(
            (matrix / np.sqrt(np.outer(np.diag(matrix), np.diag(matrix))))[
                np.triu_indices(len(matrix), 1)
            ]
        )
        return 2.0 ** -len(matrix) + angles.sum() / (2 ** (len(matrix) - 1) * np.pi)

    top, bottom = orthant(covariance), orthant(np.linalg.inv(covariance))
    weights = np.array(
        [bottom, 0.5, top] if len(n) == 3 else [bottom, 0.5 - top, 0.5 - bottom, top]
    )
    close(found.weights, weights, 0.004)
    b = RISING.fit(y).g2
    a = stats.chi2_contingency(y, lambda_=0).statistic - b
    df = np.arange(1, len(n))
    close([found.statistic_a, found.statistic_b], [a, b])
    close(
        [found.p_value_a, found.p_value_b],
        [weights[1:] @ stats.chi2.sf(a, df), weights[-2::-1] @ stats.chi2.sf(b, df)],
        0.004,
    )


def test_contradictory_inequalities_are_infeasible():
    with pytest.raises(mph.FitError, match="infeasible"):
        mph.Model(inequality=lambda p: jnp.stack([p[0] - 0.6, 0.4 - p[0]]), scale="p").fit([5, 5])


@pytest.mark.parametrize("scale", ["p", "m", None])
def test_inequality_that_always_holds(scale):
    def above(m, last=None):
        return jnp.cumsum(m[0] / m[0].sum() - m[1] / m[1].sum())[:last]

    every = mph.Model(inequality=above, plan=ROWS, scale=scale)
    fewer = mph.Model(inequality=lambda m: above(m, -1), plan=ROWS, scale=scale)
    for y in np.array([[10, 5, 5], [12, 2, 6]]) * np.array([1, 10**8])[:, None, None]:
        close(every.fit(y).se_p, fewer.fit(y).se_p)
        close(every.fit(y).g2 / y.sum(), 0.4048 / 40, 1e-5)


def test_inequalities_that_force_an_equality():
    both = mph.Model(inequality=lambda p: jnp.stack([p[0] - p[1], p[1] - p[0]]), scale="p")
    fit = both.fit([3, 7, 5])
    close(fit.fitted, [5, 5, 5])
    close(fit.se_p, mph.Model(lambda p: p[0] - p[1], scale="p").fit([3, 7, 5]).se_p)


def test_chi_bar_needs_a_table_where_all_are_equalities():
    with pytest.raises(mph.InputError, match="all hold with equality"):
        mph.Model(inequality=lambda p: p - 0.2, scale="p").chi_bar([10, 15, 35, 40], key=0)
