"""Functions with corners, and constraints with no slope, against closed forms and smooth pieces."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import close, random_tables
from scipy import stats
from scipy.optimize import brentq
from scipy.special import xlogy

import jaxmph as mph
from jaxmph._fitting import working_set
from jaxmph._tracing.capture import capture

FREE = mph.Model(scale="p")
ROWS = mph.Plan.by(0)
CRITICAL = stats.chi2.ppf(0.95, 1)
SHARES = np.array([19, 33, 34, 14])


def clipped(y, low, high):
    """The fit with every probability between two bounds: the data times a constant, clipped."""
    factor = brentq(lambda c: np.clip(c * y, low, high).sum() - 1, 0, 1, xtol=1e-15)
    return y.sum() * np.clip(factor * y, low, high)


def with_largest(y, value):
    if value < y.max() / y.sum():
        return clipped(y, 0, value)
    rest = y * (1 - value) / (y.sum() - y.max())
    return y.sum() * np.where(np.arange(len(y)) == y.argmax(), value, rest)


def test_largest_share_on_its_kink():
    fit = mph.Model(lambda p: p.max() - 0.31, scale="p").fit(SHARES)
    close(fit.fitted, with_largest(SHARES, 0.31))
    assert fit.df == 1 and not fit.several_maxima
    assert np.isnan(
        [*fit.se_fitted, *fit.adjusted_residuals, fit.estimate(lambda p: p[0]).se]
    ).all()
    assert "corner" in fit.summary()
    close(FREE.test(jnp.max, SHARES, 0.31).p_value, stats.chisquare(SHARES, fit.fitted, 2).pvalue)


@pytest.mark.parametrize("largest", [jnp.max, lambda p: jnp.sort(p)[-1]])
def test_interval_for_the_largest_share(largest):
    for y in [SHARES, *np.random.default_rng(0).multinomial(100, [0.35, 0.3, 0.25, 0.1], 8)]:

        def excess(value, y=y):
            return stats.chisquare(y, with_largest(y, value)).statistic - CRITICAL

        found, estimate = FREE.interval(largest, y), y.max() / 100
        close([found.lower, found.upper], [brentq(excess, end, estimate) for end in (0.2501, 0.9)])


def test_end_at_the_edge_of_a_kinked_range():
    found = FREE.interval(jnp.max, [24, 26, 26, 24])
    close(found.lower, 0.25, 1e-6)
    assert FREE.interval(lambda p: abs(p[0] - p[1]), [29, 33, 34, 14]).lower == 0


def test_standard_error_exists_only_off_a_kink():
    def functions(p):
        kinks = [p.max(), p.min(), abs(p[0] - p[1]), jnp.linalg.norm(p[:1] - p[1:2])]
        return jnp.stack([*kinks, jnp.maximum(p[0], p[1]) + jnp.minimum(p[0], p[1])])

    se = FREE.fit([40, 40, 20]).estimate(functions).se
    close(se, [np.nan, 0.04, np.nan, np.nan, 0.04])


def test_slope_of_a_maximum_that_is_always_reached_twice():
    y = np.array([[1, 2, 3], [5, 6, 6], [3, 4, 0]])
    fit = FREE.fit(y)
    close(fit.estimate(lambda p: abs(p - p.T).max()), fit.estimate(lambda p: p[1, 0] - p[0, 1]))
    bounded = mph.Model(inequality=lambda p: 0.05 - (p - p.T)[~np.eye(3, dtype=bool)], scale="p")
    close(mph.Model(lambda p: abs(p - p.T).max() - 0.05, scale="p").fit(y).g2, bounded.fit(y).g2)


def test_mokken_interval():
    """The ends are those of SciPy's SLSQP on each smooth piece."""
    found = FREE.interval(mph.stats.mokken_h, [[40, 10], [12, 38]], method="likelihood")
    close([found.lower, found.upper], [0.3889, 0.7630], 3e-4)


def test_floor_under_every_cell_in_a_batch():
    tables = np.concatenate([[[10, 15, 35, 40], [3, 3, 4, 5]], random_tables(0, (4,), 15, 100)])
    fits = mph.Model(inequality=lambda p: p.min() - 0.2, scale="p").fit_many(tables)
    close(fits.p[0], [0.2, 0.2, 0.28, 0.32])
    close(fits.fitted, [clipped(y, 0.2, 1) for y in tables], 1e-6)


@pytest.mark.parametrize(
    "larger",
    [jnp.maximum, lambda a, b: jnp.where(a > b, a, b), lambda a, b: a + jax.nn.relu(b - a)],
)
def test_best_piece_is_not_that_of_the_data(larger):
    """The larger risk is the large arm's, but the small arm's is cheaper to raise."""
    model = mph.Model(lambda p: larger(p[0, 0], p[1, 0]) - 0.55, plan=ROWS, scale="p")
    close(model.fit([[500, 500], [9, 11]]).p[:, 0], [0.5, 0.55])


def test_goodman_and_kruskals_lambda_is_the_best_of_all_its_pieces():
    def h(p):
        return p.max(1).sum() - 0.8 * p.sum(0).max() - 0.2

    def on_piece(rows, column):
        def margins(p):
            within = (rows * p).sum(1, keepdims=True) - p + rows
            return jnp.append(within, p.sum(0) @ column - p.sum(0) + column)

        def h(p):
            return (rows * p).sum() - 0.8 * p.sum(0) @ column - 0.2

        return mph.Model(h, inequality=margins, scale="p")

    def g2(model, y):
        try:
            return model.fit(y).g2
        except mph.FitError:
            return np.inf

    winners = [np.eye(3)[list(each)] for each in itertools.product(range(3), repeat=4)]
    pieces = [on_piece(each[:3], each[3]) for each in winners]
    for y in [[[29, 11, 21], [4, 27, 27], [27, 29, 25]], *random_tables(1, (3, 3), 40, 3)]:
        close(mph.Model(h, scale="p").fit(y).g2, min(g2(piece, y) for piece in pieces))


def test_kinked_statistic_under_a_grouped_link():
    y = np.random.default_rng(0).poisson(9, (4, 5))
    found = mph.models.independence().interval(
        lambda m: m.sum(1).max() / m.sum(), y, method="likelihood"
    )
    want = FREE.interval(jnp.max, y.sum(1), method="likelihood")
    close([found.lower, found.upper], [want.lower, want.upper], 1e-6)


def test_kink_on_a_working_set(monkeypatch):
    monkeypatch.setattr(working_set, "SMALLEST", 10)
    y = np.zeros((4, 100))
    y[range(4), range(4)] = [19, 0, 34, 0]
    fit = mph.Model(inequality=lambda p: p.sum(1).min() - 0.2, scale="p").fit(y)
    close(fit.fitted.sum(1), clipped(y.sum(1), 0.2, 1), 1e-6)


def test_kink_under_jit_has_its_value_and_no_derivative():
    model = mph.Model(lambda p: p.max() - 0.31, scale="p")
    both = jax.jit(lambda y: jax.jvp(lambda y: model.fit(y).fitted, (y,), (y,)))
    fitted, slopes = both(1.0 * SHARES)
    close(fitted, with_largest(SHARES, 0.31))
    assert np.isnan(slopes).all()


def test_what_a_corner_leaves_undefined_is_refused():
    model = mph.Model(lambda p: p.max() - 0.31, scale="p")
    with pytest.raises(mph.FitError, match="likelihood"):
        model.interval(lambda p: p[0], SHARES)
    with pytest.raises(mph.FitError, match="corner"):  # rather than a lower maximum off the kink
        mph.Model(lambda p: jax.lax.cummax(p)[-1] - 0.31, scale="p").fit(SHARES)
    with pytest.raises(mph.InputError, match="smooth inequalities"):
        mph.Model(inequality=lambda p: p.min() - 0.2, scale="p").chi_bar(SHARES, key=0)


@pytest.mark.parametrize(
    "function",
    [
        mph.stats.entropy,
        mph.links.probits(),
        jax.nn.softmax,
        jax.scipy.special.logsumexp,
        lambda p: jnp.where(p > 0, p * jnp.log(jnp.maximum(p, 1e-300)), 0),
        lambda p: p @ abs(jnp.arange(4.0) - 2),
    ],
)
def test_guards_and_smooth_library_functions_have_no_kinks(function):
    assert capture(function, jax.ShapeDtypeStruct((4,), float), "f")[0].smoothness.smooth


def information(p):
    return (p * jnp.log(p / jnp.outer(p.sum(1), p.sum(0)))).sum()


@pytest.mark.parametrize(
    "h",
    [
        information,
        lambda p: ((p.sum(0) - p.sum(1)) ** 2).sum(),
        lambda p: abs(p.sum(0) - p.sum(1)).sum(),
    ],
)
def test_one_constraint_that_stands_for_several_is_refused(h):
    for y in ([[20, 30, 25], [35, 22, 20], [20, 20, 31]], np.outer([1, 2, 3], [1, 2, 3])):
        with pytest.raises(mph.FitError, match="write those equations"):
            mph.Model(h, scale="p").fit(y)


def test_value_at_the_top_of_a_range_is_refused_but_one_near_it_is_not():
    y = np.array([19, 33, 30, 18])
    for statistic, edge in [(mph.stats.entropy, np.log(4)), (jnp.max, 0.25)]:
        with pytest.raises(mph.FitError, match="least or greatest"):
            FREE.test(statistic, y, edge)
    near = FREE.test(mph.stats.entropy, y, np.log(4) - 1e-5, method="likelihood")
    close(near.statistic, 2 * xlogy(y, y / 25).sum(), 0.05)


def test_best_of_many_maxima():
    """SciPy's SLSQP from many starts puts the likelihood interval's upper end at this value."""

    def dissimilarity(p):
        return abs(p - jnp.outer(p.sum(1), p.sum(0))).sum() / 2

    y = [[12, 5, 6], [21, 11, 26], [2, 4, 13]]
    close(FREE.test(dissimilarity, y, 0.1687579, method="likelihood").statistic, CRITICAL, 1e-5)


def test_eigenvalues_that_cross_are_refused():
    with pytest.raises(mph.FitError, match="corner"):
        FREE.test(lambda p: jnp.linalg.eigvalsh(jnp.diag(p))[-1], SHARES, 0.31)
