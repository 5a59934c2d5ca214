"""Intervals and tests, against closed forms and one-dimensional root finding."""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from common import VISION, close, homogeneity, independence_design, kappa, local_log_odds_ratios
from scipy import stats
from scipy.optimize import brentq
from scipy.special import expit, xlogy

import jaxmph as mph

Z = stats.norm.ppf(0.975)
ONE = mph.Model(scale="p")
ARMS = mph.Model(plan=mph.Plan.by(0), scale="p")


def first(p):
    return p[0]


def ends(interval):
    return np.stack([interval.lower, interval.upper], -1)


def wilson(k, n, z=Z):
    half = z * np.sqrt(k * (n - k) / n + z**2 / 4)
    return np.stack([k + z**2 / 2 - half, k + z**2 / 2 + half], -1) / (n + z**2)


def bisect(function, low, high):
    """Where an increasing function crosses zero, or else the nearer end."""
    for _ in range(64):
        middle = (low + high) / 2
        below = function(middle) < 0
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2


def two_arm_ends(tables, measure, method, critical=Z**2):
    """Invert the test on the scale of the difference, the log ratio or the log odds ratio."""
    (a, b), (c, d) = np.moveaxis(tables * 1.0, 0, -1)

    def test(psi):
        if measure == "difference":
            low, high = np.maximum(0, -psi), np.minimum(1, 1 - psi)
            q = bisect(
                lambda q: b / (1 - q - psi) - a / (q + psi) + d / (1 - q) - c / q,
                low + 1e-15,
                high - 1e-15,
            )
            p = q + psi
        elif measure == "ratio":
            r = np.exp(psi)
            q = bisect(
                lambda q: b * r / (1 - r * q) + d / (1 - q) - (a + c) / q,
                0 * r,
                np.minimum(1, 1 / r) * (1 - 1e-15),
            )
            p = r * q
        else:
            x = bisect(
                lambda x: (a + b) * expit(x + psi) + (c + d) * expit(x) - a - c,
                0 * a - 40,
                0 * a + 40,
            )
            p, q = expit(x + psi), expit(x)
        y, m = np.array([a, b, c, d]), np.array([p, 1 - p, q, 1 - q]) * [a + b, a + b, c + d, c + d]
        found = ((y - m) ** 2 / m if method == "score" else 2 * xlogy(y, y / m)).sum(0)
        return np.sign(psi - estimate) * found

    with np.errstate(all="ignore"):
        p, q = a / (a + b), c / (c + d)
        estimate = {"difference": p - q, "ratio": np.log(p / q), "odds": np.log(a * d / (b * c))}[
            measure
        ]
        limit = 0 * a + (1 - 1e-12 if measure == "difference" else 20)
        found = np.stack(
            [bisect(lambda x, s=s: test(x) - s * critical, -limit, limit) for s in (-1, 1)], 1
        )
    found = np.where(np.isnan(estimate)[:, None], [-20, 20], found)
    return (
        found
        if measure == "difference"
        else np.exp(np.where(abs(found) > 19.9, found * np.inf, found))
    )


def test_wilson_and_the_binomial_likelihood_interval():
    k = np.arange(31)
    tables = np.column_stack([k, 30 - k])
    close(ends(ONE.interval_many(first, tables)), wilson(k, 30), 1e-9)
    close(
        ends(ONE.interval_many(first, tables, level=0.3)), wilson(k, 30, stats.norm.ppf(0.65)), 1e-9
    )
    np.testing.assert_allclose(
        ends(ONE.interval(first, [3, 99_997])), wilson(3, 100_000), rtol=1e-8
    )
    close(
        ends(ONE.interval(first, [0, 5], method="likelihood")), [0, 1 - np.exp(-(Z**2) / 10)], 1e-9
    )


@pytest.mark.parametrize("method", ["score", "likelihood"])
@pytest.mark.parametrize(
    ("measure", "statistic"),
    [
        ("difference", lambda p: p[0, 0] - p[1, 0]),
        ("ratio", lambda p: p[0, 0] / p[1, 0]),
        ("odds", lambda p: p[0, 0] * p[1, 1] / (p[0, 1] * p[1, 0])),
    ],
)
def test_every_table_of_two_arms_of_20(measure, statistic, method):
    """The score intervals are those of Mee, Koopman and Cornfield."""
    events = np.indices((21, 21)).reshape(2, -1).T
    tables = np.stack([events, 20 - events], -1)
    found = ARMS.interval_many(statistic, tables, method=method)
    close(ends(found), two_arm_ends(tables, measure, method))
    assert found.connected.all()


def test_miettinen_nurminen():
    tables = np.array([[[0, 10], [0, 20]], [[56, 14], [48, 32]], [[10, 0], [0, 20]]])
    found = ARMS.interval_many(mph.stats.risk_difference, tables, method="miettinen_nurminen")
    n = tables.sum((1, 2))
    close(ends(found), two_arm_ends(tables, "difference", "score", Z**2 * n / (n - 1)))
    close(ends(found)[0], [-0.16576, 0.28438], 1e-5)


def test_tango():
    for b, c, n in [(12, 2, 50), (0, 0, 30), (5, 0, 14), (0, 9, 9)]:

        def z(delta, b=b, c=c, n=n):
            linear = -b - c + (2 * n - b + c) * delta
            q = (np.sqrt(max(linear**2 + 8 * n * c * delta * (1 - delta), 0)) - linear) / (4 * n)
            return (b - c - n * delta) / np.sqrt(n * (2 * q + delta * (1 - delta)))

        lower = -1 if c == n else brentq(lambda x: z(x) - Z, -1 + 1e-9, (b - c) / n - 1e-9)
        upper = brentq(lambda x: z(x) + Z, (b - c) / n + 1e-9, 1 - 1e-9)
        close(
            ends(ONE.interval(lambda p: p[0, 1] - p[1, 0], [[n - b - c, b], [c, 0]])),
            [lower, upper],
        )


def test_inputs_that_other_tools_get_wrong():
    y = [[34, 76], [12, 0]]
    assert ARMS.interval(mph.stats.odds_ratio, y).estimate == 0
    close(ends(ARMS.interval(mph.stats.odds_ratio, y)), [0, 0.14775], 1e-5)
    close(ends(ARMS.interval(mph.stats.odds_ratio, y, method="likelihood")), [0, 0.08057], 1e-5)
    close(ends(ARMS.interval(mph.stats.risk_difference, [[10, 0], [0, 20]])), [0.7225, 1], 1e-4)
    close(
        ends(ARMS.interval(mph.stats.risk_difference, [[0, 10], [0, 20]])),
        [-0.161125, 0.277533],
        1e-6,
    )


@pytest.mark.parametrize(
    ("method", "want"),
    [
        ("score", [1.3540596, 5.0313722]),
        ("likelihood", [1.3032661, 5.0734376]),
        ("wald", [0.8754456, 4.4285631]),
        ("diff_x2", [1.3846393, 5.0108309]),
        ("nested_x2", [1.3498792, 5.0312508]),
        ("nested_g2", [1.3012168, 5.0736216]),
    ],
)
def test_every_form_under_a_common_risk_ratio(method, want):
    """The score interval is the 1.35 to 5.03 of Gart (1985)."""
    model = mph.Model(
        lambda p: jnp.diff(p[:, 0, 0] / p[:, 1, 0]), plan=mph.Plan.by(0, 1), scale="p"
    )
    close(
        ends(model.interval(lambda p: p[0, 0, 0] / p[0, 1, 0], mph.datasets.mice(), method=method)),
        want,
        1e-6,
    )


@pytest.mark.parametrize("method", ["diff_power", "nested_power"])
def test_power_divergence_interval(method):
    def excess(p):
        return (
            stats.power_divergence([3, 9], np.array([12 * p, 12 - 12 * p]), lambda_=2 / 3).statistic
            - Z**2
        )

    close(
        ends(ONE.interval(first, [3, 9], method=method)),
        [brentq(excess, 0.01, 0.25), brentq(excess, 0.25, 0.9)],
    )


def test_wald_on_other_scales():
    y = np.array([[12, 5], [7, 16]])
    woolf = sm.stats.Table2x2(y).oddsratio_confint()
    close(ends(ARMS.interval(mph.stats.odds_ratio, y, method="wald", transform="log")), woolf)
    close(
        ends(ARMS.interval(mph.stats.odds_ratio, y, method="wald", transform=(jnp.log, jnp.exp))),
        woolf,
    )
    logit = expit(np.log(3 / 9) + np.array([-Z, Z]) * np.sqrt(1 / 3 + 1 / 9))
    close(ends(ONE.interval(first, [3, 9], method="wald", transform="logit")), logit)
    r, se = ONE.fit(y).estimate(kappa)
    fisher = np.tanh(np.arctanh(r) + np.array([-Z, Z]) * se / (1 - r**2))
    close(ends(ONE.interval(kappa, y, method="wald", transform="fisher")), fisher)


def test_vector_statistic_and_one_sided_intervals():
    y = np.array([4, 0, 9])
    close(ends(ONE.interval(lambda p: p, y)), wilson(y, 13))
    low, high = wilson(3, 12, stats.norm.ppf(0.95))
    close(ends(ONE.interval(first, [3, 9], alternative="less")), [-np.inf, high])
    close(ends(ONE.interval(first, [3, 9], alternative="greater")), [low, np.inf])
    close(ends(ONE.interval(first, [3, 9], alternative="greater", level=0.05)), [high, np.inf])


def test_poisson_mean():
    found = mph.Model(plan=mph.Plan(fixed=False), scale="m").interval(lambda m: m, [0, 7])
    y = np.array([[0], [7]])
    close(ends(found), y + Z**2 / 2 + np.array([-Z, Z]) * np.sqrt(y + Z**2 / 4))


def test_end_at_a_smooth_edge_of_the_range():
    found = ONE.interval(lambda p: (p[0] - 0.5) ** 2, [6, 4])
    close(ends(found), [0, (wilson(6, 10)[1] - 0.5) ** 2], 1e-6)


def test_zeros_that_move_a_statistic_only_together():
    found = ONE.interval(
        lambda p: p[0, 0] * p[1, 1] - p[0, 1] * p[1, 0], [[10, 0], [0, 0]], method="likelihood"
    )
    rest = 1 - np.exp(-(Z**2) / 20)
    close(ends(found), [-((rest / 2) ** 2), rest * (1 - rest)], 1e-6)


def test_accepted_values_with_a_gap_give_their_hull():
    found = ONE.interval(lambda p: 1 / (p[0] - 0.5), [6, 4])
    assert ends(found).tolist() == [-np.inf, np.inf] and not found.connected


@pytest.mark.parametrize("method", ["score", "likelihood", "wald", "miettinen_nurminen"])
def test_tests_agree_with_intervals(method):
    y, statistic = [[9, 3], [4, 11]], mph.stats.risk_difference
    lower, upper = ends(ARMS.interval(statistic, y, method=method))
    close(ARMS.test(statistic, y, lower, method=method).p_value, 0.05)
    close(ARMS.test(statistic, y, lower, method=method, alternative="greater").p_value, 0.025)
    close(ARMS.test(statistic, y, upper, method=method, alternative="less").p_value, 0.025)


def test_score_test_and_profile_are_pearsons():
    y = [[9, 3], [4, 11]]
    close(
        ARMS.test(mph.stats.risk_difference, y, 0).p_value,
        stats.chi2_contingency(y, correction=False).pvalue,
    )
    with pytest.warns(mph.InputWarning, match="range"):
        assert ARMS.test(mph.stats.risk_difference, y, 1.5).p_value == 0
    profile = ONE.profile(first, [3, 9])
    p = profile.values
    close(profile.statistic, np.where(p > 0, (3 - 12 * p) ** 2 / (12 * p * (1 - p)), np.inf))


def test_nested_models_agree_with_glm():
    y, X = np.asarray(mph.datasets.job_satisfaction()), independence_design(4, 4)
    product = np.outer(range(4), range(4)).reshape(-1, 1)
    small, large = (
        sm.GLM(y.ravel(), each, sm.families.Poisson()).fit(tol=1e-13)
        for each in (X, np.hstack([X, product]))
    )
    found = mph.Model(local_log_odds_ratios).compare(mph.models.linear_by_linear(), y)
    close(
        [found.g2, found.wald, found.df],
        [small.deviance - large.deviance, large.tvalues[-1] ** 2, 1],
    )
    close(found.score, small.score_test(exog_extra=product)[0])
    close(found.p_value, stats.chi2.sf(found.g2, 1))


def test_models_that_are_not_nested_are_refused():
    independence, margins = mph.Model(local_log_odds_ratios), mph.Model(homogeneity)
    with pytest.raises(mph.InputError, match="not nested"):
        independence.compare(margins, VISION)
    with pytest.raises(mph.InputError, match="this way round"):
        margins.compare(mph.models.symmetry(), VISION)


def test_bad_requests():
    for options, words in [
        ({"level": 95}, "level"),
        ({"method": "exact"}, "unknown method"),
        ({"transform": "log"}, "wald"),
    ]:
        with pytest.raises(mph.InputError, match=words):
            ONE.interval(first, [3, 9], **options)
    with pytest.raises(mph.InputError, match="constant"):
        mph.Model(local_log_odds_ratios, scale="p").interval(kappa, VISION)
    with pytest.raises(mph.FitError, match="undefined"):
        ARMS.interval(mph.stats.odds_ratio, [[0, 5], [0, 7]], method="wald")


def test_empty_stratum_leaves_the_others_their_intervals():
    y = [[8, 2, 0], [1, 9, 1], [0, 0, 0]]
    with pytest.warns(mph.FitWarning, match="undefined"):
        found = ARMS.interval(jnp.diag, y)
    close(ends(found), [wilson(8, 10), wilson(9, 11), [np.nan, np.nan]])


def test_poisson_rate_with_the_scale_left_out():
    exposure = jnp.array([1000, 2000])
    rate = mph.Model(link=lambda m: jnp.log(m / exposure), X=[1, 1], plan=mph.Plan(fixed=False))
    for y in ([10, 20], [0, 0]):
        want = np.sort(np.roots([1, -2 * sum(y) - Z**2, sum(y) ** 2]))
        close(3000 * np.exp(ends(rate.interval("beta", y)))[0], want)


def test_estimate_of_zero_over_zero_still_has_an_interval():
    y = [[0, 10], [0, 20]]
    for statistic, want in [
        (mph.stats.risk_ratio, [0, np.inf]),
        (mph.stats.odds_ratio, [0, np.inf]),
        (mph.stats.log_odds_ratio, [-np.inf, np.inf]),
    ]:
        found = ARMS.interval(statistic, y)
        assert np.isnan(found.estimate) and ends(found).tolist() == want
    assert ARMS.test(mph.stats.risk_ratio, y, 1).p_value == 1
    assert ends(ONE.interval(mph.stats.positive_predictive_value, y)).tolist() == [0, 1]


# Beitler and Landis (1985), Biometrics 41, 991-1000: centre, arm and outcome.
CENTRES = np.array([11, 25, 10, 27, 16, 4, 22, 10, 14, 5, 7, 12, 2, 14, 1, 16, 6, 11, 0, 12, 1, 10,
                    0, 10, 1, 4, 1, 8, 4, 2, 6, 1]).reshape(8, 2, 2)  # fmt: skip


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (mph.models.common_odds_ratio(plan=mph.Plan.by(0, 1)), CENTRES),
        (mph.models.common_odds_ratio(2), np.moveaxis(CENTRES, 0, 2)),
    ],
)
def test_miettinen_nurminen_by_layer_is_cochran_mantel_haenszel(model, y):
    want = sm.stats.StratifiedTable(list(CENTRES)).test_null_odds(correction=False).statistic
    close(model.test("beta", y, 0.0, method="miettinen_nurminen").statistic, want)
    lower = model.interval("beta", y, method="miettinen_nurminen").lower
    close(model.test("beta", y, lower, method="miettinen_nurminen").p_value, 0.05)


def test_miettinen_nurminen_is_refused_where_layers_are_unknown():
    for model, y in [(ONE, CENTRES), (ARMS, CENTRES.reshape(16, 2))]:
        with pytest.raises(mph.InputError, match="cannot tell the layers"):
            model.interval(lambda p: p.ravel()[0], y, method="miettinen_nurminen")


def test_iteration_budget_reaches_every_analysis():
    model, y = mph.Model(lambda p: kappa(p) - 0.2, scale="p"), [[9, 3], [4, 11]]
    order = mph.Model(inequality=lambda p: p[0, 1] - p[0, 0], scale="p")
    for job in [
        lambda **budget: ARMS.interval(mph.stats.risk_difference, y, **budget),
        lambda **budget: ARMS.test(mph.stats.risk_difference, y, 0.1, **budget),
        lambda **budget: ARMS.profile(mph.stats.risk_difference, y, [0.1], **budget),
        lambda **budget: model.compare(ONE, y, **budget),
        lambda **budget: model.bootstrap(y, replicates=5, key=0, **budget),
        lambda **budget: order.chi_bar(y, key=0, draws=10, **budget),
    ]:
        with pytest.raises(mph.FitError, match="iteration budget"):
            job(max_iterations=1)
    with pytest.warns(mph.FitWarning, match="5 of 5"):
        model.study(np.full((2, 2), 0.25), 500, replicates=5, key=0, max_iterations=1)


@pytest.mark.parametrize("n", [10**4, 10**8])
def test_no_events_in_large_arms(n):
    y = [[0, n], [0, n]]
    found = ARMS.interval(mph.stats.risk_difference, y)
    np.testing.assert_allclose(ends(found), np.array([-1, 1]) * Z**2 / (n + Z**2), rtol=1e-6)
    close(ARMS.test(mph.stats.risk_difference, y, found.upper).p_value, 0.05, 1e-6)
    assert ends(ARMS.interval(mph.stats.risk_ratio, y)).tolist() == [0, np.inf]


def test_end_at_the_top_of_a_parabola():
    for y in ([4, 6], [50, 50]):
        close(ONE.interval(lambda p: p[0] * p[1], y).upper, 0.25)


@pytest.mark.parametrize("method", ["score", "likelihood"])
def test_a_level_point_beside_a_zero_is_no_edge(method):
    def squares(p):
        return (p**2).sum()

    upper = ONE.interval(squares, [3, 0, 3, 3], method=method).upper
    assert upper > 0.45
    close(ONE.test(squares, [3, 0, 3, 3], upper, method=method).p_value, 0.05, 1e-6)


def test_a_maximum_on_the_far_side_of_the_data_is_found():
    def cubic(p):
        return (p[0] - p[1]) ** 3 - 0.1 * (p[0] - p[1]) + 0.05 * p[2]

    y = np.array([5, 4, 2, 2])
    tables = np.random.default_rng(0).dirichlet(y / 2, 200_000).T
    likely = 2 * y @ np.log(y[:, None] / y.sum() / tables) < stats.chi2.ppf(0.95, 1)
    reached = cubic(tables[:, likely]).max()
    assert reached <= ONE.interval(cubic, y, method="likelihood").upper < reached + 0.003


def test_an_infinite_estimate_at_a_pole_has_both_signs():
    found = ONE.interval(lambda p: (p[0] - p[1]) / (p[2] - p[3]), [1, 0, 7, 7])
    assert ends(found).tolist() == [-np.inf, np.inf]
