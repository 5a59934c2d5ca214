"""Ready-made statistics, against other libraries or their definitions on the records."""

import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from common import close
from scipy import stats as scipy
from sklearn import metrics

import jaxmph as mph
from jaxmph import stats

RNG = np.random.default_rng(0)
ITEMS = np.digitize(
    RNG.normal(size=(120, 1)) + RNG.normal(size=(120, 3)) + [0, 0.3, -0.4], [-1, 0, 1]
)
A, B, _ = ITEMS.T
CUBE = np.asarray(mph.tabulate(ITEMS)).astype(np.int32)
TABLE = CUBE.sum(2)
TRUTH, GUESS = A < 2, B < 2
BINARY = metrics.confusion_matrix(TRUTH, GUESS, labels=[True, False])
SIGNS = np.sign(A[:, None] - A) * np.sign(B[:, None] - B)
THEIRS = sm.stats.Table2x2(BINARY)


@pytest.mark.parametrize(
    ("name", "table", "options", "want"),
    [
        ("risk_difference", BINARY, {}, GUESS[TRUTH].mean() - GUESS[~TRUTH].mean()),
        ("risk_ratio", BINARY, {}, THEIRS.riskratio),
        ("odds_ratio", BINARY, {}, THEIRS.oddsratio),
        ("log_odds_ratio", BINARY, {}, THEIRS.log_oddsratio),
        (
            "loglinear_parameters",
            BINARY,
            {},
            THEIRS.log_oddsratio / 4 * np.array([[1, -1], [-1, 1]]),
        ),
        ("intrinsic_association", BINARY, {}, THEIRS.log_oddsratio / 2),
        ("sensitivity", BINARY, {}, metrics.recall_score(TRUTH, GUESS)),
        ("specificity", BINARY, {}, metrics.recall_score(~TRUTH, ~GUESS)),
        ("positive_predictive_value", BINARY, {}, metrics.precision_score(TRUTH, GUESS)),
        ("negative_predictive_value", BINARY, {}, metrics.precision_score(~TRUTH, ~GUESS)),
        ("positive_likelihood_ratio", BINARY, {}, metrics.class_likelihood_ratios(TRUTH, GUESS)[0]),
        ("negative_likelihood_ratio", BINARY, {}, metrics.class_likelihood_ratios(TRUTH, GUESS)[1]),
        ("f1", BINARY, {}, metrics.f1_score(TRUTH, GUESS)),
        ("f1", TABLE, {"average": "micro"}, metrics.f1_score(A, B, average="micro")),
        ("f1", TABLE, {"average": "macro"}, metrics.f1_score(A, B, average="macro")),
        ("mcc", TABLE, {}, metrics.matthews_corrcoef(A, B)),
        ("mcc", np.int32([[50000, 5000], [5000, 50000]]), {}, 9 / 11),
        ("kappa", TABLE, {}, metrics.cohen_kappa_score(A, B)),
        ("kappa", TABLE, {"weights": "linear"}, metrics.cohen_kappa_score(A, B, weights="linear")),
        (
            "kappa",
            TABLE,
            {"weights": "quadratic"},
            metrics.cohen_kappa_score(A, B, weights="quadratic"),
        ),
        ("kappa", TABLE, {"weights": np.eye(4)}, metrics.cohen_kappa_score(A, B)),
        ("gamma", TABLE, {}, SIGNS.sum() / abs(SIGNS).sum()),
        ("kendall_tau_b", TABLE, {}, scipy.kendalltau(A, B).statistic),
        ("somers_d", TABLE, {}, scipy.somersd(A, B).statistic),
        ("covariance", TABLE, {}, np.cov(A, B, bias=True)[0, 1]),
        ("correlation", TABLE, {"row_scores": [0, 1, 4, 9]}, np.corrcoef(A**2, B)[0, 1]),
        ("mean", TABLE.sum(1), {}, A.mean() + 1),
        ("variance", TABLE.sum(1), {}, A.var()),
        ("sd", TABLE.sum(1), {}, A.std()),
        ("gini_mean_difference", TABLE.sum(1), {}, abs(A[:, None] - A).mean()),
        ("entropy", CUBE, {}, scipy.entropy(CUBE.ravel())),
        ("diversity", TABLE.sum(1), {}, (A[:, None] != A).mean()),
        (
            "location_contrast",
            np.array([TABLE.sum(1), TABLE.sum(0)]),
            {},
            np.sign(A[:, None] - B).mean(),
        ),
        (
            "dispersion_contrast",
            np.array([TABLE.sum(1), TABLE.sum(0)]),
            {},
            np.mean([(b > A).mean() * (b < A).mean() for b in B])
            - np.mean([(a > B).mean() * (a < B).mean() for a in A]),
        ),
        ("cronbach_alpha", CUBE, {}, 1.5 * (1 - ITEMS.var(0).sum() / ITEMS.sum(1).var())),
    ],
)
def test_statistic(name, table, options, want):
    close(getattr(stats, name)(table, **options), want)
    close(getattr(stats, name)(table / table.sum(), **options), want)


def test_mokken_scalability():
    actual, largest = (np.cov(x.T, bias=True) * (1 - np.eye(3)) for x in (ITEMS, np.sort(ITEMS, 0)))
    close(stats.mokken_h(CUBE), actual.sum() / largest.sum())
    close(stats.mokken_h_items(CUBE), actual.sum(0) / largest.sum(0))
    close(
        stats.mokken_h_pairs(CUBE),
        [actual[pair] / largest[pair] for pair in itertools.combinations(range(3), 2)],
    )
    on_pairs = mph.Model(margins=itertools.combinations(range(3), 2), scale="p").fit(CUBE)
    close(on_pairs.estimate(stats.mokken_h).estimate, stats.mokken_h(CUBE))


def test_parts_of_a_table():
    table = mph.datasets.multiple_sclerosis()
    each = [stats.kappa(layer) for layer in np.asarray(table)]
    close(stats.within(stats.kappa, "site")(table), each)
    close(stats.difference(stats.within(stats.kappa, "site"))(table), each[0] - each[1])
    close(
        stats.on_margin(stats.somers_d, "second", "first")(table),
        stats.somers_d(np.asarray(table).sum(0).T),
    )


def test_numeric_levels_are_the_default_scores():
    table = mph.Table([[1, 2, 1], [0, 1, 3]], {"arm": ["a", "b"], "dose": [0, 5, 20]})
    close(stats.within(stats.mean, "arm")(table), [7.5, 16.25])
    with pytest.raises(mph.InputError, match="scores="):
        mph.Model(scale="p").fit(table).estimate(lambda p: stats.mean(p[0]))


def test_wrong_shape_and_inestimable_statistics():
    with pytest.raises(mph.InputError, match=r"shape \(2, 2\)"):
        stats.odds_ratio(TABLE)
    fit = mph.Model(plan=mph.Plan.by(0), scale="p").fit(BINARY)
    for statistic in (
        stats.kappa,
        lambda p: 1 - stats.positive_predictive_value(p),
        stats.on_margin(stats.mean, 1),
    ):
        with pytest.raises(mph.InputError, match="not estimable"):
            fit.estimate(statistic)
    close(fit.estimate(stats.sensitivity).estimate, stats.sensitivity(BINARY))
    prevalence = BINARY.sum(1, keepdims=True) / BINARY.sum()
    close(fit.estimate(lambda p: stats.kappa(p * prevalence)).estimate, stats.kappa(BINARY))
    for model in (mph.models.marginal_homogeneity, mph.models.symmetry):
        with pytest.raises(mph.InputError, match="not estimable"):
            model(plan=mph.Plan.by(0)).fit(TABLE)
