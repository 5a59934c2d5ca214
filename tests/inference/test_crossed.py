"""Seeded properties across plans, scales, kinds of model, zeros and methods.

Most faults sit where two features meet, so every pair of a plan, a scale and a kind occurs here.
The functions look only at the first three rows and columns, so that tables can be padded.
"""

import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from common import close, independence_design, local_log_odds_ratios
from scipy import stats

import jaxmph as mph

PLANS = {"fixed": True, "poisson": False, "mixed": [0]}
CRITICAL = stats.chi2.ppf(0.95, 1)
TRUTH = np.array([[0.2, 0.5, 0.3], [0.35, 0.2, 0.45], [0.1, 0.4, 0.5]])
RNG = np.random.default_rng(0)
SPARSE = [np.array([[2, 3, 0], [0, 1, 4], [3, 0, 1]]), *RNG.multinomial(6, TRUTH, (2, 3))]
TABLES = [*SPARSE, *RNG.multinomial(40, TRUTH, (2, 3))]
LARGE = RNG.multinomial(10**7, TRUTH)


def means(table):
    return table[:3, :3] @ jnp.arange(3.0) / table[:3, :3].sum(1)


def equal_means(table):
    return means(table)[0] - means(table)[1]


def gap(table):
    return means(table)[2] - means(table)[0]


KINDS = {
    "saturated": {},
    "constraint": {"h": equal_means},
    "link": {"link": means, "X": [[1, 0], [1, 0], [1, 1]]},
    "inequality": {"inequality": lambda table: jnp.diff(means(table))},
}
# Each method has a turn, and each scale meets each plan and each kind.
CROSSED = [
    ("fixed", "p", "saturated", "score"),
    ("poisson", "m", "saturated", "nested_x2"),
    ("mixed", None, "saturated", "diff_x2"),
    ("mixed", "p", "constraint", "nested_g2"),
    ("fixed", "m", "constraint", "likelihood"),
    ("poisson", None, "constraint", "diff_power"),
    ("poisson", "p", "link", "nested_power"),
    ("mixed", "m", "link", "score"),
    ("fixed", None, "link", "wald"),
]


def model_of(plan, scale, kind, **options):
    return mph.Model(plan=mph.Plan.by(0, fixed=PLANS[plan]), scale=scale, **KINDS[kind], **options)


def with_padding(plan, scale, kind):
    """The model for a table with an empty fourth stratum and an impossible fourth column."""
    return model_of(plan, scale, kind, structural_zeros=np.tile(np.arange(4) == 3, (4, 1)))


def ends(interval):
    return np.array([interval.lower, interval.upper])


def same_fit(fit, other):
    for field in ("g2", "x2", "p_value", "df", "log_likelihood"):
        close(getattr(other, field), getattr(fit, field), 1e-6)
    for field in ("fitted", "se_fitted", "se_p", "adjusted_residuals") * int(fit.unique):
        close(getattr(other, field)[:3, :3], getattr(fit, field), 1e-5)
    close(other.estimate(gap), fit.estimate(gap), 1e-5)


@pytest.mark.parametrize(("plan", "scale", "kind", "method"), CROSSED)
class TestEachCombination:
    def test_empty_stratum_and_structural_zeros_change_nothing(self, plan, scale, kind, method):
        model, padded = model_of(plan, scale, kind), with_padding(plan, scale, kind)
        for y in TABLES:
            larger = np.pad(y, (0, 1))
            same_fit(model.fit(y), padded.fit(larger))
            found = padded.interval(gap, larger, method=method)
            close(ends(found), ends(model.interval(gap, y, method=method)), 1e-6)
            want = model.test(gap, y, 0.1, method=method).p_value
            close(padded.test(gap, larger, 0.1, method=method).p_value, want, 1e-6)

    def test_a_test_at_an_end_gives_the_level(self, plan, scale, kind, method):
        model = model_of(plan, scale, kind)
        for y in TABLES:
            found = model.interval(gap, y, method=method, level=0.9)
            for end in ends(found):
                close(model.test(gap, y, end, method=method).p_value, 0.1, 1e-5)
            assert model.test(gap, y, found.estimate, method=method).p_value == 1

    def test_methods_agree_at_large_n(self, plan, scale, kind, method):
        model = model_of(plan, scale, kind)
        estimate, se = model.fit(LARGE).estimate(gap)
        for each in {method, "score", "likelihood"}:
            found = ends(model.interval(gap, LARGE, method=each))
            close((found - estimate) / se, np.sqrt(CRITICAL) * np.array([-1, 1]), 2e-3)


@pytest.mark.parametrize(("plan", "scale"), [("poisson", "p"), ("mixed", "m"), ("fixed", None)])
def test_inequalities_ignore_padding_and_spelling(plan, scale):
    for y in TABLES:
        fit = model_of("fixed", "p", "inequality").fit(y)
        other = with_padding(plan, scale, "inequality").fit(np.pad(y, (0, 1)))
        close([other.g2, *other.estimate(gap)], [fit.g2, *fit.estimate(gap)], 1e-5)
        assert np.array_equal(other.active, fit.active)


@pytest.mark.parametrize("method", ["score", "likelihood"])
def test_every_spelling_of_a_model_agrees(method):
    """The statistic ignores the totals, so the plan does not matter either."""
    spellings = [model_of(*each[:3]) for each in CROSSED if each[2] != "saturated"]
    spellings.append(model_of("mixed", "p", "constraint") & model_of("mixed", None, "saturated"))
    for y in TABLES:
        want, g2 = ends(spellings[0].interval(gap, y, method=method)), spellings[0].fit(y).g2
        for model in spellings:
            close(model.fit(y).g2, g2, 1e-6)
            close(ends(model.interval(gap, y, method=method)), want, 1e-6)
        close(ends(spellings[4].interval("beta", y, method=method))[:, 1], want, 1e-6)


@pytest.mark.parametrize("plan", [mph.Plan(fixed=False), mph.Plan.by(0, fixed=False)])
@pytest.mark.parametrize("scale", [None, "m"])
def test_poisson_coefficients_agree_with_a_glm(plan, scale):
    y, X = TABLES[-1], independence_design(3, 3)
    model = mph.Model(link=jnp.log, X=X, plan=plan, scale=scale)
    full = sm.GLM(y.ravel(), X, sm.families.Poisson()).fit()
    for method in ("score", "likelihood"):
        for j, end in enumerate(model.interval("beta", y, method=method).upper):
            others = np.delete(X, j, 1)
            held = sm.GLM(y.ravel(), others, sm.families.Poisson(), offset=end * X[:, j]).fit()
            score = held.score_test(exog_extra=X[:, [j]])[0].item()
            close(score if method == "score" else held.deviance - full.deviance, CRITICAL, 1e-5)


def test_mixed_plan_frees_only_its_poisson_totals():
    """The first count is binomial, and the rate of the second row has a Poisson interval."""
    X, plan = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 1]], mph.Plan.by(0, fixed=[0])
    found = mph.Model(link=jnp.log, X=X, plan=plan).interval("beta", [[3, 9], [12, 18]])
    wilson = stats.binomtest(3, 12).proportion_ci(method="wilson")
    close(np.exp(ends(found))[:, 0], 12 * np.array(wilson))
    close(2 * np.exp(ends(found))[:, 2], np.sort(np.roots([1, -60 - CRITICAL, 900])))


def test_comparison_across_scales_keeps_poisson_totals_free():
    y, plan = np.array([[12, 7], [5, 16]]), mph.Plan(fixed=False)
    known = mph.Model(lambda m: m - 8, plan=plan, scale="m")
    larger = [
        mph.Model(local_log_odds_ratios, plan=plan, scale=scale) for scale in ("m", "p", None)
    ]
    X = independence_design(2, 2)
    score = X.T @ (y.ravel() - 8)
    for model in larger:
        found = known.compare(model, y)
        close([found.score, found.df], [score @ np.linalg.solve(8 * X.T @ X, score), 3])
        close(found.wald, known.compare(larger[0], y).wald)


def test_counts_in_an_empty_stratum_are_zero():
    model, y = mph.Model(plan=mph.Plan.by(0), scale="m"), [[3, 9], [0, 0], [5, 3]]
    close(model.fit(y).estimate(lambda m: m[:, 0].sum() / m.sum()).estimate, 0.4)
    close(mph.Model(lambda m: m[0, 0] / m.sum() - 0.3, plan=model.plan, scale="m").fit(y).p[0], 0.5)
