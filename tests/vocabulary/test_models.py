"""Ready-made links and models, formulas, and parametric models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from common import VISION, close, independence_design, independent
from scipy import stats
from scipy.optimize import minimize
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxmph as mph
from jaxmph import datasets, links, models

ROW, COLUMN = np.indices((4, 4)).reshape(2, -1)
MAIN = independence_design(4, 4)
PAIRS = np.eye(16)[4 * np.minimum(ROW, COLUMN) + np.maximum(ROW, COLUMN)]


def test_kinds_of_logit():
    p = np.array([1.0, 2, 4, 8])
    for kind, odds in [
        ("baseline", [2, 4, 8]),
        ("local", [2, 2, 2]),
        ("global", [1 / 14, 3 / 12, 7 / 8]),
        ("continuation", [14, 6, 2]),
        ("reverse_continuation", [2, 4 / 3, 8 / 7]),
        (((0, 1), (2, 3)), [4, 2, 2]),
    ]:
        close(links.logits(kind)(p), np.log(odds))
    below = np.array([1, 3, 7]) / 15
    close(links.probits()(p), stats.norm.ppf(below))
    close(links.cloglog()(p), np.log(-np.log(1 - below)))
    theirs = sm.stats.Table(VISION)
    close(links.log_odds_ratios()(VISION), theirs.local_log_oddsratios[:3, :3])
    close(
        links.log_odds_ratios("global", "global")(VISION), theirs.cumulative_log_oddsratios[:3, :3]
    )
    close(
        links.log_odds_ratios("local", "global")(VISION),
        np.diff(links.logits("global")(VISION), axis=0),
    )


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (models.independence(), MAIN),
        (models.quasi_independence(), np.hstack([MAIN, np.eye(4)[ROW] * (ROW == COLUMN)[:, None]])),
        (models.symmetry(), PAIRS),
        (models.quasi_symmetry(), np.hstack([MAIN, PAIRS])),
        (models.quasi_symmetry() & models.marginal_homogeneity(), PAIRS),
        (models.linear_by_linear(), np.column_stack([MAIN, ROW * COLUMN])),
        (models.row_effects(), np.hstack([MAIN, np.eye(4)[ROW] * COLUMN[:, None]])),
        (
            mph.Model(link=links.log, X="right + left + score(right):score(left)"),
            np.column_stack([MAIN, ROW * COLUMN]),
        ),
    ],
)
def test_square_table_models_agree_with_glm(model, X):
    left, singular, _ = np.linalg.svd(X, full_matrices=False)
    glm = sm.GLM(VISION.ravel(), left[:, singular > 1e-9], sm.families.Poisson()).fit(tol=1e-13)
    fit = model.fit(datasets.vision())
    close([fit.g2, fit.df], [glm.deviance, glm.df_resid])


def test_closed_forms():
    y = np.asarray(datasets.aids_opinions())
    close(
        models.conditional_independence("information", "health")
        .fit(datasets.aids_opinions())
        .fitted,
        independent(y),
    )
    close(models.loglinear((0, 1), (0, 2), (1, 2)).fit(y).g2, models.common_odds_ratio().fit(y).g2)
    close(
        models.given_probabilities([0.2, 0.3, 0.5]).fit([0, 7, 3]).x2,
        stats.chisquare([0, 7, 3], [2, 3, 5]).statistic,
    )
    a = np.array([2 * 5 + 9 + 2, 9 + 2 * 4 + 6, 2 + 6 + 0]) / 52
    want = 26 * np.array(
        [a[0] ** 2, 2 * a[0] * a[1], a[1] ** 2, 2 * a[0] * a[2], 2 * a[1] * a[2], a[2] ** 2]
    )
    close(models.hardy_weinberg().fit([5, 9, 4, 2, 6, 0]).fitted, want)
    close(models.stochastic_order().fit([[6, 4], [8, 2], [1, 9]]).p[:, 0] * 3, [0.7, 0.7, 0.1])
    close(models.stochastic_order(0, 1).fit([[5, 2], [6, 3]]).fitted, [[5, 4], [4, 3]])


@pytest.mark.parametrize(
    ("model", "link"),
    [(models.common_risk_ratio, "Log"), (models.common_risk_difference, "Identity")],
)
@pytest.mark.filterwarnings("ignore:The .* link function")
def test_common_effects_agree_with_glm(model, link):
    table, X = datasets.mice(), np.column_stack([np.eye(4).repeat(2, 0), [1, 0] * 4])
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    glm = sm.GLM(np.asarray(table).reshape(8, 2), X, family).fit(tol=1e-15, maxiter=500)
    fit = model(plan=mph.Plan.by("group", "arm")).fit(table)
    close([*fit.beta, *fit.se_beta, fit.g2], [glm.params[-1], glm.bse[-1], glm.deviance], 1e-6)


def test_bradley_terry_agrees_with_glm():
    wins = np.array([[0, 9, 14, 9], [6, 0, 5, 0], [3, 0, 0, 2], [2, 0, 4, 0]])
    i, j = np.array([[0, 0, 0, 1, 2], [1, 2, 3, 2, 3]])
    glm = sm.GLM(
        np.column_stack([wins[i, j], wins[j, i]]),
        (np.eye(4)[i] - np.eye(4)[j])[:, 1:],
        sm.families.Binomial(),
    ).fit()
    fit = models.bradley_terry().fit(wins)
    close([*fit.beta, *fit.se_beta, fit.effective_df], [*glm.params, *glm.bse, 2], 1e-6)


def test_ordinal_responses():
    table, plan = datasets.lung_cancer(), mph.Plan.by("therapy", "gender")
    cells = np.repeat(list(np.ndindex(table.shape)), np.asarray(table, int).ravel(), axis=0)
    theirs = OrderedModel(cells[:, 2], cells[:, :2], distr="logit").fit(method="newton", disp=False)
    for formula in (None, "therapy + gender"):
        fit = models.proportional_odds(formula, plan=plan).fit(table)
        close(fit.beta[3:], -theirs.params[:2], 1e-5)
        assert "alternating" in fit.beta_names[3]
    assert fit.link_names[4] == "therapy=sequential, gender=female, cut=2"
    means = links.mean_score()(table)
    saturated = models.mean_response("therapy * gender", plan=plan).fit(table)
    close(saturated.beta[:2], [means[0, 0], means[1, 0] - means[0, 0]])
    assert models.mean_response(plan=plan).fit(table).df == 1


def test_marginal_logit_model_from_a_formula():
    """Agresti (2002), Table 11.2, gives these to two decimals, with G² = 4.2 on 7 df."""
    weeks = [("diagnosis", "drug", week) for week in ("week1", "week2", "week4")]
    link = links.each_margin(links.logits("global"), *weeks)
    formula = "diagnosis + drug * I(score(margin) - 1)"
    fit = mph.Model(link=link, X=formula, plan=mph.Plan.by("diagnosis", "drug")).fit(
        datasets.depression()
    )
    close([*fit.beta[1:], fit.g2, fit.df], [-1.29, -0.06, 0.48, 1.01, 4.23, 7], 0.005)


def test_covariates_of_the_strata():
    y, dose = np.array([[24, 1355], [35, 603], [21, 192], [30, 224]]), [0, 2, 4, 5]
    options = {"link": lambda p: p[:, 0], "plan": mph.Plan.by(0), "scale": "p"}
    fit = mph.Model(X="~ dose", covariates={"dose": dose}, **options).fit(y)
    close(fit.beta, mph.Model(X={"one": [1] * 4, "dose": dose}, **options).fit(y).beta)
    assert fit.beta_names == ["Intercept", "dose"]
    with pytest.raises(mph.InputError, match="`doze`.*may name: dose"):
        mph.Model(X="doze", covariates={"dose": dose}, **options).fit(y)


def test_joint_and_marginal_models_together():
    joint = mph.Model(link=links.log_odds_ratios(), X="1")
    marginal = mph.Model(link=links.each_margin(links.logits("global"), 0, 1), X="cut + margin")
    fit = (joint & marginal).fit(VISION)
    assert fit.df == 8 + 2 and len(fit.beta_names) == 5
    close(links.log_odds_ratios()(fit.fitted), fit.beta[0])
    stacked = links.stack(
        rows=links.on_margin(links.logits("global"), 0),
        columns=links.on_margin(links.logits("global"), 1),
    )
    close(mph.Model(link=stacked, X="cut + part").fit(VISION).g2, marginal.fit(VISION).g2)


def blood_groups(theta):
    a, b = theta
    o = 1 - a - b
    return jnp.array([a**2 + 2 * a * o, b**2 + 2 * b * o, 2 * a * b, o**2])


def test_abo_frequencies_agree_with_gene_counting():
    y, frequencies = np.array([186, 38, 13, 284]), np.full(2, 1 / 3)
    for _ in range(200):
        frequencies = (
            y[:2] * (1 + frequencies / (frequencies + 2 * (1 - frequencies.sum()))) + y[2]
        ) / (2 * y.sum())
    model = mph.Parametric(blood_groups, [0.3, 0.3])
    fit = model.fit(y)
    close([*fit.theta, fit.df], [*frequencies, 1], 1e-9)
    slope = np.array(jax.jacfwd(blood_groups)(frequencies))
    covariance = np.linalg.inv(y.sum() * slope.T / fit.p @ slope)
    close(fit.se_theta**2, np.diag(covariance), 1e-10)
    close(fit.se_p**2, np.diag(slope @ covariance @ slope.T), 1e-10)
    close(fit.adjusted_residuals**2, fit.x2)
    assert "theta[1]" in fit.summary()
    drawn = model.bootstrap(y, "beta", replicates=1500, key=0)
    np.testing.assert_allclose(drawn.se, fit.se_theta, rtol=0.08)
    assert abs(drawn.p_value - fit.p_value) < 0.06


def test_latent_classes():
    """Stouffer and Toby's role conflict items: Goodman (1974) has G² = 2.72 on 6 df."""
    y = np.array([42, 23, 6, 25, 6, 24, 7, 38, 1, 4, 1, 6, 2, 9, 2, 20]).reshape(2, 2, 2, 2)

    def f(theta):
        items = jax.nn.sigmoid(theta["items"][..., None] * jnp.array([1, -1]))
        return jnp.einsum("k,ka,kb,kc,kd->abcd", jax.nn.softmax(theta["sizes"]), *items)

    fit = mph.Parametric(f, {"sizes": np.zeros(2), "items": np.zeros((4, 2))}).fit(y)
    assert (round(fit.g2, 2), fit.df) == (2.72, 6)
    assert fit.identified.tolist() == [False] * 2 + [True] * 8


def test_rc_association_is_not_beaten():
    y = np.asarray(datasets.job_satisfaction()) + 1

    def deviance(x):
        m = np.exp(x[:4, None] + x[4:8] + np.outer(x[8:12], x[12:]))
        return 2 * (stats.poisson.logpmf(y, y) - stats.poisson.logpmf(y, m)).sum()

    rng = np.random.default_rng(0)
    best = min(minimize(deviance, rng.normal(0, 0.5, 16)).fun for _ in range(3))
    fit = models.rc_association().fit(y)
    assert fit.df == 4 and best - 1e-2 < fit.g2 < best + 1e-6


def test_function_that_gives_no_probabilities():
    for f, words in [
        (lambda t: jnp.exp(t), "sum to"),
        (lambda t: t - 1, "negative"),
        (lambda t: t[:1], "shape"),
    ]:
        with pytest.raises(mph.InputError, match=words):
            mph.Parametric(f, np.zeros(2)).fit([3, 4])


def test_combined_models_keep_their_own_scales():
    y, rows = VISION[:3, :3], mph.Plan.by(0)
    on_p, on_m = (mph.Model(lambda x: x[0, 0] - x[0, 1], plan=rows, scale=s) for s in ("p", None))
    independence = models.independence(plan=rows)
    close((independence & on_p).fit(y).beta, (independence & on_m).fit(y).beta)
    half = mph.Model(lambda p: p[0, 0] - 0.5, plan=rows, scale="p")
    close((independence & half).fit(y).p[:, 0], 0.5)
    with pytest.raises(mph.InputError, match="one plan"):
        independence & mph.Model()


def test_rc_association_under_a_plan_and_with_structural_zeros():
    y = mph.datasets.abortion()
    fit = models.rc_association().fit(y)
    by_rows = models.rc_association(plan=mph.Plan.by("schooling")).fit(y)
    close([by_rows.g2, by_rows.df, *by_rows.p.sum(1)], [fit.g2, fit.df, 1, 1, 1])
    padded = models.rc_association(plan=mph.Plan.by(0)).fit(np.pad(y, [(1, 0), (0, 0)]))
    for other in (by_rows, padded):
        close(other.p_value, fit.p_value)
        close(other.adjusted_residuals[-3:], fit.adjusted_residuals, 1e-6)
    # One impossible cell takes up the model's one df, so the others are fitted exactly.
    impossible = np.arange(9).reshape(3, 3) == 4
    fit = models.rc_association(structural_zeros=impossible).fit(y.counts * ~impossible)
    close(fit.fitted, y.counts * ~impossible, 1e-6)
    assert fit.df == 0
    with pytest.raises(mph.InputError, match="rows or the columns"):
        models.rc_association(plan=mph.Plan(np.eye(3))).fit(y)


def test_rc_association_with_no_finite_maximum():
    with pytest.raises(mph.FitError, match="no finite maximum exists"):
        models.rc_association().fit(mph.datasets.job_satisfaction())


def test_free_parameters_in_tiny_strata_are_warned_of():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    pairs = 1 * (rng.logistic(size=(40, 2)) + 0.5 * x[:, None] > 0)
    y = np.eye(4)[pairs @ [2, 1]].reshape(-1, 2, 2)
    link = mph.links.each_margin(mph.links.logits("baseline"), (0, 1), (0, 2))
    model = mph.Model(link=link, X="margin + x", covariates={"x": x}, plan=mph.Plan.by(0))
    with pytest.warns(mph.InputWarning, match="40 of 40 strata.*association"):
        assert "association" in model.fit(y).summary()
    assert (
        "association"
        not in model.fit(rng.multinomial(30, [0.25] * 4, 40).reshape(y.shape)).summary()
    )
    # Matched pairs as layers: the maximum squares the odds ratio.
    with pytest.warns(mph.InputWarning, match="layers"):
        models.common_odds_ratio().fit(np.eye(2)[pairs[:12]])


def test_an_option_cannot_replace_the_constraints_of_a_ready_made_model():
    with pytest.raises(TypeError, match="multiple values"):
        models.symmetry(h=lambda p: p[0, 0] - 0.5)
