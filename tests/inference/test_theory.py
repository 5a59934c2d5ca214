"""Lang's examples, closed forms and the matrix formulas of the inference."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from common import VISION, close, homogeneity, independence_design, independent, kappa
from scipy import stats
from statsmodels.stats.inter_rater import cohens_kappa

import jaxmph as mph


def test_die_keeps_its_exact_zeros():
    y = [4, 0, 0, 3, 0, 3]
    fit = mph.Model().fit(y)
    p = np.array([0.4, 0, 0, 0.3, 0, 0.3])
    assert fit.p.tolist() == p.tolist()
    assert (fit.g2, fit.x2, fit.wald, fit.df, fit.p_value) == (0, 0, 0, 0, 1)
    close(fit.covariance("p"), (np.diag(p) - np.outer(p, p)) / 10, 1e-9)
    close(fit.se_p, np.sqrt(p * (1 - p) / 10))
    close(fit.log_likelihood, stats.multinomial.logpmf(y, 10, p))


@pytest.mark.parametrize(
    ("h", "scale"),
    [
        (lambda p: p[0] - p[2], "p"),
        (lambda p: p[0] / p[1] - p[2] / p[3], "p"),
        (lambda m: m[0] * m[3] / (m[1] * m[2]) - 1, None),
    ],
)
def test_three_forms_of_one_hypothesis(h, scale):
    y = np.array([12, 7, 5, 16])
    fit = mph.Model(h, plan=mph.Plan([1, 1, 2, 2], fixed=[1]), scale=scale).fit(y)
    m = independent(y.reshape(2, 2)).ravel()
    close(fit.fitted, m)
    close(fit.p_value, stats.power_divergence(y, m, ddof=2, lambda_=0).pvalue)
    close(fit.power_divergence(), stats.power_divergence(y, m, lambda_=2 / 3).statistic)
    close(fit.power_divergence(-1), stats.power_divergence(y, m, lambda_=-1).statistic)
    likelihood = stats.binom.logpmf(12, 19, m[0] / 19) + stats.poisson.logpmf(y[2:], m[2:]).sum()
    close([fit.log_likelihood, fit.aic], [likelihood, 4 - 2 * likelihood])
    close(fit.bic, 2 * np.log(40) - 2 * likelihood)


@pytest.mark.parametrize("size", [1e-8, 1, 1e8])
def test_homogeneity_is_decided_whatever_the_magnitude(size):
    plan, y = mph.Plan([1, 1, 2, 2], fixed=[1]), [12, 7, 5, 16]
    close(mph.Model(lambda m: size * (m[0] - m[1]), plan=plan).fit(y).fitted, [9.5, 9.5, 5, 16])
    with pytest.raises(mph.InputError, match='component 1 of h is not homogeneous.*scale="p"'):
        mph.Model(lambda m: size * (m[0] - m[1:3]), plan=plan).fit(y)


def test_inhomogeneous_model_on_counts_keeps_the_fixed_total():
    plan = mph.Plan([1, 1, 2, 2], fixed=[1])
    fit = mph.Model(lambda m: m[0] - m[2], plan=plan, scale="m").fit([12, 7, 5, 16])
    a = fit.fitted[0]
    close(17 / a - 7 / (19 - a) - 1, 0)
    close(fit.fitted, [a, 19 - a, a, 16])
    assert "neither MPH nor HLP" in fit.summary()


def test_loglinear_model_is_hlp_only_if_x_spans_the_strata():
    y, X, rows = [[9, 4, 7], [3, 8, 12]], independence_design(2, 3), mph.Plan.by(0)
    close(mph.Model(link=jnp.log, X=X, plan=rows).fit(y).fitted, independent(y))
    with pytest.raises(mph.InputError, match="span of X"):
        mph.Model(link=jnp.log, X=X[:, [0, 2, 3]], plan=rows).fit(y)


def test_link_written_for_p_is_refused_on_counts():
    with pytest.raises(mph.InputError, match="component 0 of link is not an HLP link"):
        mph.Model(link=lambda p: p @ jnp.arange(3.0), X=np.eye(2)).fit(np.ones((2, 3)))
    with pytest.raises(mph.InputError, match="changes when strata are rescaled"):
        mph.Model(link=lambda p: jnp.log(p[:, 0]), X=np.eye(2)).fit(np.ones((2, 3)))
    with pytest.raises(mph.InputError, match="changes when strata are rescaled"):
        mph.Model().fit([3, 4]).estimate(lambda p: p[0])


def test_langs_mean_response_printout():
    plan, scores = mph.Plan.by(0, fixed=[0]), jnp.array([1.0, 2.0, 3.0])
    model = mph.Model(link=lambda p: p @ scores, X=[[1, 0], [1, 1]], plan=plan, scale="p")
    fit = model.fit([[34, 32, 21], [10, 24, 20]])
    rows = [line.split() for line in fit.summary(cells=True).splitlines()]
    assert ["beta[0]", "1.8505747", "0.08372478", "22.103070", "2.952908e-108"] in rows
    assert ["beta[1]", "0.3346105", "0.12908462", "2.592179", "0.009537007"] in rows
    assert ["L[0]", "1.850575", "1.850575", "0.08372478", "0"] in rows
    assert ["L[1]", "2.185185", "2.185185", "0.09824968", "0"] in rows
    assert ["(1,", "2)", "20", "20", "4.472136", "0.3703704", "0.06571489", "0"] in rows
    assert (fit.g2, fit.x2, fit.wald, fit.df) == (0, 0, 0, 0)


def test_stuarts_statistic():
    fit = mph.Model(homogeneity, scale="p").fit(VISION)
    close(fit.wald, sm.stats.SquareTable(VISION).homogeneity("bhapkar").statistic)
    assert (round(fit.g2, 2), fit.df) == (11.99, 3)


def test_poisson_loglinear_agrees_with_glm():
    i, j = np.indices((4, 4)).reshape(2, -1)
    X = np.column_stack([independence_design(4, 4), i * j, i == j])
    fit = mph.Model(link=jnp.log, X=X, plan=mph.Plan(fixed=False)).fit(VISION)
    glm = sm.GLM(VISION.ravel(), X, sm.families.Poisson()).fit(tol=1e-13)
    close(fit.beta, glm.params)
    close(fit.se_beta, glm.bse)
    close(fit.covariance("beta"), glm.cov_params())
    close([fit.g2, fit.x2, fit.aic], [glm.deviance, glm.pearson_chi2, glm.aic])
    close(fit.pearson_residuals.ravel(), glm.resid_pearson)
    close(fit.adjusted_residuals.ravel(), glm.get_influence().resid_studentized, 1e-6)


def test_logit_agrees_with_glm_and_marks_unidentified_coefficients():
    y, dose = np.array([[24, 1355], [35, 603], [21, 192], [30, 224]]), np.array([0, 2, 4, 5.0])
    X = np.column_stack([np.ones(4), dose, 2 * dose])
    model = mph.Model(link=lambda m: jnp.log(m[:, 0] / m[:, 1]), X=X, plan=mph.Plan.by(0))
    fit, glm = model.fit(y), sm.GLM(y, X[:, :2], sm.families.Binomial()).fit(tol=1e-13)
    close(fit.beta, [glm.params[0], np.nan, np.nan])
    close(fit.se_beta, [glm.bse[0], np.nan, np.nan])
    close(fit.se_fitted_link, glm.get_prediction(which="linear").se)
    close(fit.se_observed_link, np.sqrt((1 / y).sum(1)))
    close([fit.g2, fit.df, fit.log_likelihood], [glm.deviance, 2, glm.llf])


@pytest.mark.parametrize("scale", ["p", "m"])
def test_inference_follows_the_matrix_formulas_under_uneven_strata(scale):
    strata, y = np.array([0, 1, 2, 0, 1, 2, 2, 1, 2]), np.array([9, 4, 7, 3, 8, 12, 6, 5, 11.0])
    Z = np.eye(3)[strata]
    ZF, X = Z[:, :1], np.array([[1.0], [1], [2]])
    to_p = lambda m: m / (Z @ (Z.T @ m))  # noqa: E731
    argument = to_p if scale == "p" else lambda m: m
    link = lambda x: jnp.log(jnp.stack([x[0] + x[1], x[2] * x[4], x[5] + x[3]]))  # noqa: E731
    plan = mph.Plan.from_matrices(Z, ZF)
    fit = mph.Model(link=link, X=X, plan=plan, scale=scale).fit(y)
    m, U = fit.fitted, np.linalg.svd(X)[0][:, 1:]
    slope = jax.jacfwd(lambda m: link(argument(m)))
    G, P, D = np.array(slope(m)).T, np.array(jax.jacfwd(to_p)(m)), np.diag(m)

    def Q(A, D=D):
        return D @ A @ np.linalg.pinv(A.T @ D @ A) @ A.T @ D

    R = Q(np.hstack([G @ U, ZF])) - Q(ZF)
    covariance = D - R - Q(ZF)
    close(fit.covariance(), covariance)
    close(fit.covariance("residuals"), R)
    close(fit.covariance("link"), G.T @ covariance @ G)
    close(fit.covariance("p"), P @ covariance @ P.T)
    close(fit.se_fitted**2, np.diag(covariance))
    close(fit.se_p**2, np.diag(P @ covariance @ P.T))
    close(fit.adjusted_residuals * np.sqrt(np.diag(R)), fit.residuals)
    close(
        fit.link_residuals, (link(argument(y)) - link(argument(m))) / np.sqrt(np.diag(G.T @ R @ G))
    )
    close((y - m + D @ G @ fit.multipliers)[strata > 0], 0)
    h, H = U.T @ link(argument(y)), np.array(slope(y)).T @ U
    close(fit.wald, h @ np.linalg.solve(H.T @ (np.diag(y) - Q(ZF, np.diag(y))) @ H, h))


def test_estimate_of_kappa_agrees_with_statsmodels():
    theirs = cohens_kappa(VISION)
    close(mph.Model(scale="p").fit(VISION).estimate(kappa), [theirs.kappa, theirs.std_kappa])


def test_structural_zeros_drop_out_of_a_loglinear_link():
    off, X = ~np.eye(4, dtype=bool), independence_design(4, 4)
    model = mph.Model(link=jnp.log, X=X, structural_zeros=~off, plan=mph.Plan(fixed=False))
    fit = model.fit(VISION * off)
    glm = sm.GLM(VISION[off], X[off.ravel()], sm.families.Poisson()).fit(tol=1e-13)
    close(fit.fitted[off], glm.mu)
    close([*fit.se_beta, fit.df, fit.aic], [*glm.bse, 5, glm.aic])
    assert (np.diag(fit.fitted) == 0).all()
    assert fit.estimate(lambda m: jnp.log(m[0, 0] / m.sum())).estimate == -np.inf
