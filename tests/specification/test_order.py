"""One rule for order and direction, in every ready-made statistic, link and model."""

import ast
import re

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from common import GRADES, RATINGS, close, records

import jaxmph as mph
from jaxmph import links, models, stats

TRIAL = np.array([[15, 35], [5, 45]])  # treated first, and the event first
DIRECTED = {
    "risk_ratio": 3,
    "risk_difference": 0.2,
    "odds_ratio": 27 / 7,
    "log_odds_ratio": np.log(27 / 7),
    "sensitivity": 0.3,
    "specificity": 0.9,
    "positive_predictive_value": 0.75,
    "negative_predictive_value": 45 / 80,
    "positive_likelihood_ratio": 3,
    "negative_likelihood_ratio": 7 / 9,
    "f1": 30 / 70,
}
ORDINAL = [
    stats.gamma,
    stats.kendall_tau_b,
    stats.somers_d,
    stats.correlation,
    stats.cronbach_alpha,
    stats.mokken_h,
    lambda p: stats.covariance(p, [0, 1, 5], [2, 3, 9]),
    lambda p: stats.kappa(p, "quadratic"),
    lambda p: stats.kappa(p, [[0, 1, 7], [2, 0, 1], [3, 1, 0]]),
    stats.on_margin(stats.mean, 1),
    stats.on_margin(links.logits("continuation"), 0),
    stats.on_margin(links.logits(((0, 1), 2)), 0),
    stats.on_margin(links.cloglog(), 1),
    links.log_odds_ratios("global", "local"),
]


def shown(counts, rows, columns, row_order, column_order):
    frame = pd.DataFrame(counts, pd.Index(rows, name="A"), pd.Index(columns, name="B"))
    return frame.iloc[row_order, column_order]


def estimate(function, table):
    return mph.Model().fit(table).estimate(function).estimate


@pytest.mark.parametrize(("name", "want"), DIRECTED.items())
def test_the_event_is_declared_or_is_one(name, want):
    statistic = getattr(stats, name)
    close(statistic(shown(TRIAL, [1, 0], [1, 0], [1, 0], [0, 1])), want)
    close(statistic(mph.tabulate(records(TRIAL, [True, False], [True, False]))), want)
    close(statistic(mph.tabulate(records(TRIAL, [0, 1], [0, 1]), levels=[0, 1])), want)
    for labels in (["yes", "no"], [1, 2]):
        frame = shown(TRIAL, labels, labels, [0, 1], [0, 1])
        with pytest.raises(mph.InputError, match=f"{name} depends on .*'A'"):
            statistic(frame)
        close(statistic(mph.Table(frame.iloc[::-1], labels)), want)


@pytest.mark.parametrize("function", ORDINAL)
def test_numbers_ascend_and_text_is_refused(function):
    want = function(jnp.array(RATINGS, float))
    close(estimate(function, shown(RATINGS, [1, 2, 3], [1, 2, 3], [1, 2, 0], [2, 1, 0])), want)
    text = shown(RATINGS, GRADES, GRADES, [0, 1, 2], [0, 1, 2])
    with pytest.raises(mph.InputError, match="no order was declared"):
        estimate(function, text)


def test_dates_and_intervals_ascend():
    dates = list(pd.to_datetime(["2020-03-01", "2021-01-05", "2021-02-01"]))
    bins = list(pd.IntervalIndex.from_breaks([0, 5, 10, 100]))
    close(stats.gamma(shown(RATINGS, dates, bins, [2, 0, 1], [1, 0, 2])), 11 / 17)


def test_the_line_in_a_refusal_can_be_used():
    frame = records(TRIAL, ["a, treated", "control"], ["ill", "well"])
    with pytest.raises(mph.InputError, match="--levels 'A=\"a, treated\",control'") as refusal:
        stats.risk_ratio(mph.tabulate(frame))
    levels = ast.literal_eval(re.search(r"levels=(\{.*\})", str(refusal.value))[1])
    close(stats.risk_ratio(mph.tabulate(frame, levels=levels)), 3)


def test_inside_a_function_the_value_is_the_same_or_refused():
    frame = pd.concat([records(TRIAL, [1, 0], [1, 0]).assign(site=site) for site in "xy"])
    table = mph.tabulate(frame, ["site", "A", "B"])
    close(estimate(stats.within(stats.risk_ratio, "site"), table), [3, 3])
    close(estimate(lambda p: stats.risk_ratio(p[0, ::-1, ::-1]), table), 3)
    for function in (
        lambda p: stats.risk_ratio(p[0]),
        lambda p: stats.risk_ratio(p[0, :, ::-1] / p[0].sum(1, keepdims=True)),
        lambda p: stats.risk_ratio(p.sum(0) / p.sum()),
        lambda p: jax.vmap(stats.risk_ratio)(p),
        lambda p: jax.lax.map(stats.risk_ratio, p),
    ):
        with pytest.raises(mph.InputError, match=r"risk_ratio depends on.*'A': \[1, 0\]"):
            estimate(function, table)
    declared = mph.Table(table, {"A": [1, 0], "B": [1, 0]})
    close(estimate(lambda p: stats.risk_ratio(p[0]), declared), 3)


def test_a_difference_needs_a_first_group():
    gap = stats.difference(stats.within(stats.mean, "A"))
    close(gap(mph.tabulate(records(TRIAL, [1, 0], [1, 0]))), 0.2)
    table = mph.tabulate(records(TRIAL, ["new", "control"], [1, 0]))
    for function in (gap, stats.difference(links.mean_score()), stats.location_contrast):
        with pytest.raises(mph.InputError, match="which group comes first in 'A'"):
            function(table)
        close(function(mph.Table(table, {"A": ["new", "control"]})), 0.2)


def test_two_levels_need_no_order_where_it_does_not_matter():
    table = mph.tabulate(records(TRIAL, "yn", "yn"))
    close(stats.kappa(table, "linear"), 0.2)
    close(stats.variance(table.margin("B")), 0.16)
    close(estimate(lambda p: stats.sd(p.sum(0)), table), 0.4)
    close(estimate(lambda p: stats.gamma(p) ** 2, table), (10 / 17) ** 2)
    with pytest.raises(mph.InputError, match="mean depends on the order of 'B'"):
        stats.mean(table.margin("B"))


@pytest.mark.parametrize(
    ("model", "counts"),
    [
        (models.common_odds_ratio(), [[[15, 35], [5, 45]], [[9, 11], [8, 20]]]),
        (models.linear_by_linear(), [[4, 9], [7, 5]]),
        (models.proportional_odds(), [[[15, 35], [5, 45]], [[9, 11], [8, 20]]]),
        (mph.Model(link=links.logits(), X="cut", plan=mph.Plan.by(0)), RATINGS),
    ],
)
def test_a_model_is_fitted_where_only_its_coefficients_need_an_order(model, counts):
    shape = np.shape(counts)
    table = xr.DataArray(counts, [("abc"[i], list("zxy"[:k])) for i, k in enumerate(shape)])
    fit = model.fit(table)
    close(fit.g2, model.fit(counts).g2)
    assert "not the coefficients" in fit.summary() and "coefficients" in fit._repr_html_()
    for read in (
        lambda: fit.beta,
        lambda: fit.fitted_link,
        lambda: fit.covariance("beta"),
        lambda: model.interval("beta", table),
        lambda: model.bootstrap(table, "beta", replicates=10, key=0),
    ):
        with pytest.raises(mph.InputError, match="no order was declared"):
            read()


@pytest.mark.parametrize(
    "model",
    [
        models.linear_by_linear(),
        models.row_effects(),
        models.proportional_odds(),
        models.mean_response("score(A)"),
        models.stochastic_order(),
        models.stochastic_order("A", "B"),
        models.given_probabilities(np.arange(1, 10).reshape(3, 3) / 45),
        mph.Model(link=links.logits(), X="A", plan=mph.Plan.by(0)),
    ],
)
def test_a_model_that_depends_on_an_order(model):
    want = model.fit(mph.Table(RATINGS, {"A": [1, 2, 3], "B": [1, 2, 3]})).g2
    close(model.fit(shown(RATINGS, [1, 2, 3], [1, 2, 3], [1, 2, 0], [2, 0, 1])).g2, want)
    with pytest.raises(mph.InputError, match="no order was declared"):
        model.fit(mph.tabulate(records(RATINGS, GRADES, GRADES)))


@pytest.mark.parametrize(
    "model",
    [
        models.symmetry(),
        models.quasi_symmetry(),
        models.quasi_independence(),
        models.marginal_homogeneity(),
        models.marginal_homogeneity(margins=[0, 1]),
        models.bradley_terry(),
    ],
)
def test_shared_levels_are_matched_by_label(model):
    counts = [[4, 3, 1], [8, 20, 6], [5, 2, 9]]
    frame = shown(counts, GRADES, GRADES, [1, 2, 0], [0, 2, 1])
    close(model.fit(frame).g2, model.fit(counts).g2)
    with pytest.raises(mph.InputError, match="same order"):
        model.fit(mph.Table(frame, {"A": GRADES, "B": GRADES[::-1]}))


def test_an_axis_with_no_coordinates_is_read_by_position():
    close(stats.risk_ratio(xr.DataArray(TRIAL, dims=["arm", "ill"])), 3)
    close(stats.risk_ratio(xr.DataArray(TRIAL[:, ::-1], {"ill": [0, 1]}, ["arm", "ill"])), 3)
    close(stats.mean(xr.DataArray([1, 1, 2])), stats.mean([1, 1, 2]))


def test_results_name_the_event_and_the_groups():
    table = mph.Table(TRIAL, {"arm": ["new", "old"], "ill": ["yes", "no"]})
    words, model = "event ill=yes; groups arm=new against old", mph.Model()
    drawn = model.bootstrap(table, stats.risk_difference, replicates=20, key=0)
    for result in (
        model.interval(stats.risk_difference, table, method="wald"),
        model.test(lambda p: stats.risk_difference(p / p.sum()), table, 0, method="wald"),
        model.fit(table).estimate(stats.risk_difference),
        drawn,
        drawn.interval(),
    ):
        assert result.direction == words and words in repr(result)
    assert drawn.to_frame().direction[0] == words
    assert "direction" not in model.interval(stats.gamma, table, method="wald").to_frame()
    assert (
        "arm=treated against control"
        in models.common_odds_ratio().fit(mph.datasets.mice()).summary()
    )


@pytest.mark.parametrize(
    "labels",
    [
        ["AA", "aa", "Aa"],
        ["G/G", "A/A", "G/A"],
        ["wt|wt", "del|del", "wt|del"],
        ["A1A1", "A2A2", "A1A2"],
        [11, 22, 12],
        [0, 2, 1],
    ],
)
def test_genotypes_are_read_from_their_labels(labels):
    close(models.hardy_weinberg().fit(pd.Series([36, 16, 48], labels)).x2, 0)


def test_genotypes_that_cannot_be_read():
    fit = models.hardy_weinberg().fit
    three_alleles = pd.Series([1, 4, 6, 4, 12, 9], ["AA", "AB", "AC", "BB", "BC", "CC"])
    close(fit(three_alleles * 5).x2, 0)
    for labels, words in [
        (["AA", "AB", "BA"], "one genotype"),
        (["AA", "AB", "AC"], "lack B/B"),
        (["wild", "het", "mutant"], "no order"),
    ]:
        with pytest.raises(mph.InputError, match=words):
            fit(pd.Series([36, 48, 16], labels))
