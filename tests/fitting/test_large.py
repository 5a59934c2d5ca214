"""Working sets, margins and long links, against the route that uses every cell."""

import itertools
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from common import close

import jaxmph as mph
from jaxmph._fitting import working_set
from jaxmph._inference.fields import setup_of
from jaxmph._specification import posing
from jaxmph._tables import searching


def records(seed, items, levels, n, drift=0.6):
    rng = np.random.default_rng(seed)
    trait = rng.normal(size=(n, 1)) + rng.normal(size=(n, items)) + np.linspace(0, drift, items)
    return np.digitize(trait, np.linspace(-1.2, 1.2, levels - 1))


def one_way(p):
    return [p.sum(tuple(b for b in range(p.ndim) if b != a)) for a in range(p.ndim)]


def equal(margins):
    return jnp.diff(jnp.stack(margins), axis=0)[:, :-1]


def shifted(margins):
    totals = jnp.stack(margins)
    logits = jnp.log(jnp.cumsum(totals, 1)[:, :-1] / jnp.cumsum(totals[:, ::-1], 1)[:, -2::-1])
    return jnp.diff(jnp.diff(logits, axis=0), axis=1)


def mean_gap(margins):
    return (margins[0] - margins[-1]) @ jnp.arange(len(margins[0]))


@pytest.fixture
def small_is_large(monkeypatch):
    def switch():
        monkeypatch.setattr(working_set, "SMALLEST", 10)
        monkeypatch.setattr(posing, "LISTED_CELLS", 10)

    return switch


@pytest.mark.parametrize("h", [equal, shifted])
def test_three_routes_agree(h, small_is_large):
    table = mph.tabulate(records(0, 4, 5, 40), levels=range(5))
    on_table = mph.Model(lambda p: h(one_way(p)), scale="p")
    dense = on_table.fit(table)
    small_is_large()
    for fit in (on_table.fit(table), mph.Model(h, margins=range(4), scale="p").fit(table)):
        assert setup_of(fit).layout.size < 400 and fit.certified
        close(
            [fit.g2, fit.p_value, fit.df, fit.aic, fit.x2],
            [dense.g2, dense.p_value, dense.df, dense.aic, dense.x2],
        )
        seen = dense.unique | (dense.observed > 0)
        close(fit.fitted[seen], dense.fitted[seen], 1e-6)
        close(np.asarray(fit.sparse()), fit.fitted)


def test_strata_intervals_and_bootstrap_on_margins(small_is_large):
    data = np.column_stack([np.arange(60) % 2, records(1, 4, 4, 60)])
    table, plan = mph.tabulate(data), mph.Plan.by(0)

    def model():
        return mph.Model(
            lambda ms: equal([m[0] for m in ms]),
            margins=[(0, a) for a in range(1, 5)],
            plan=plan,
            scale="p",
        )

    def statistic(margins):
        return mean_gap([m[1] for m in margins])

    dense, want = model().fit(table), model().interval(statistic, table)
    small_is_large()
    posing._setups._results.clear()
    fit, found = model().fit(table), model().interval(statistic, table)
    assert not setup_of(fit).layout.complete
    close([fit.g2, *fit.estimate(statistic)], [dense.g2, *dense.estimate(statistic)])
    close([found.lower, found.upper], [want.lower, want.upper], 1e-6)
    drawn = model().bootstrap(table, statistic, replicates=60, key=0)
    assert drawn.failed == 0 and 0.7 < drawn.se / fit.estimate(statistic).se < 1.3
    close(model().fit_many([table, table]).g2, [fit.g2] * 2)


def test_table_that_never_exists():
    data = records(2, 30, 3, 150)
    table = mph.tabulate(data, levels=range(3))
    fit = mph.Model(lambda ms: equal(ms[::29]), margins=range(30), scale="p").fit(table)
    close(fit.g2, mph.models.marginal_homogeneity().fit(table.margin(0, 29)).g2)
    close(fit.sparse().total, 150)
    assert "cells are fitted at zero" in fit.summary()
    with pytest.raises(mph.InputError, match="sparse"):
        _ = fit.fitted
    with pytest.raises(mph.InputError, match="margins="):
        mph.models.marginal_homogeneity().fit(table)


def test_observed_cells_that_admit_no_solution():
    """A mean total of 11.9 needs the one cell in 4^12 whose items are all 3."""
    table = mph.tabulate(np.zeros((10, 12), int), levels=range(4))
    fit = mph.Model(lambda ms: sum(m[3] for m in ms) - 11.9, margins=range(12), scale="p").fit(
        table
    )
    close(fit.g2, -20 * np.log(0.1 / 12))


@pytest.mark.parametrize(
    "margins", [[(0,), (1,), (2,)], [(1, 0), (1, 2), (4, 2), (3,)], [(0, 1), (1, 2), (2, 0)]]
)
def test_search_for_the_best_cell_is_exact(margins):
    rng, shape = np.random.default_rng(0), (3, 4, 2, 5, 3)
    terms = [(axes, rng.normal(size=(1, *(shape[a] for a in axes)))) for axes in margins]
    everything = np.array(list(np.ndindex(shape)))
    cells = searching.best_cells(shape, terms, 5, everything, rng)
    assert searching.is_exact(shape, margins)
    assert searching.total(terms, cells)[0] == searching.total(terms, everything).max()


def test_heuristic_search_is_not_certified(monkeypatch):
    monkeypatch.setattr(searching, "MOST_JOINT_CELLS", 100)
    table = mph.tabulate(records(3, 7, 4, 50), levels=range(4))
    pairs = list(itertools.combinations(range(7), 2))

    def agreement(ms):
        return jnp.trace(ms[0]) - jnp.trace(ms[-1])

    fit = mph.Model(agreement, margins=pairs, scale="p").fit(table)
    assert not fit.certified and "not certified" in fit.summary()
    free = mph.Model(margins=pairs, scale="p")
    with pytest.warns(mph.FitWarning, match="not certified"):
        found = free.interval(agreement, table)
    assert not found.certified and not found.to_frame().certified.any()
    assert free.interval(agreement, table, method="wald").certified


@pytest.mark.parametrize("fixed", [True, False])
def test_long_loglinear_link_agrees_with_glm(fixed):
    shape = (6, 7, 8)
    y = np.random.default_rng(0).poisson(2.0, shape) * (np.arange(8) != 5)
    model = mph.models.loglinear((0, 1), 2, plan=mph.Plan.by(0, fixed=fixed))
    fit, kept = model.fit(y), np.arange(8) != 5
    assert setup_of(fit).problem.in_blocks
    i, j, k = np.indices(shape)[..., kept].reshape(3, -1)
    X = np.column_stack([np.eye(42)[7 * i + j], np.eye(8)[k][:, [1, 2, 3, 4, 6, 7]]])
    glm = sm.GLM(y[..., kept].ravel(), X, sm.families.Poisson()).fit(tol=1e-13)
    close([fit.g2, fit.effective_df], [glm.deviance, glm.df_resid])
    close(fit.adjusted_residuals[..., kept].ravel(), glm.get_influence().resid_studentized, 1e-6)
    close(fit.se_beta[12:19], np.insert(glm.bse[42:], 4, np.nan), 1e-6)
    assert fit.beta[16] == -np.inf
    variance = glm.get_prediction().se_mean ** 2 - fixed * glm.mu**2 / y.sum((1, 2))[i]
    close(fit.se_fitted[..., kept].ravel() ** 2, variance, 1e-6)


@pytest.mark.parametrize(
    ("link", "theirs"),
    [
        (lambda p: jnp.log(p[:, 0] / p[:, 1]), "Logit"),
        (lambda p: jax.scipy.special.ndtri(p[:, 0]), "Probit"),
    ],
)
def test_link_over_many_strata_agrees_with_glm(link, theirs):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(200), rng.normal(size=(200, 2))])
    events = rng.binomial(4, 1 / (1 + np.exp(-X @ [0.2, 0.8, -0.5])))
    y = np.column_stack([events, 4 - events])
    model = mph.Model(link=link, X=X, plan=mph.Plan.by(0), scale="p")
    fit = model.fit(y)
    glm = sm.GLM(y, X, sm.families.Binomial(getattr(sm.families.links, theirs)())).fit(tol=1e-14)
    close(
        [*fit.beta, *fit.se_beta, fit.g2, fit.df], [*glm.params, *glm.bse, glm.deviance, 197], 1e-6
    )
    close(fit.se_p[:, 0], glm.get_prediction().se_mean, 1e-6)
    if theirs == "Logit":
        end = model.interval("beta", y, method="likelihood").upper[1]
        held = sm.GLM(y, X[:, [0, 2]], sm.families.Binomial(), offset=end * X[:, 1]).fit()
        close(held.deviance - glm.deviance, 3.8414588, 1e-6)


def test_limits_are_refused_at_once():
    with pytest.raises(mph.InputError, match="too many"):
        mph.Model(lambda m: jnp.diff(m)).fit(np.ones(10_000))
    with pytest.raises(mph.InputError, match="different strata"):
        mph.Model(margins=[(1,)], plan=mph.Plan.by(0)).fit(np.ones((2, 2)))


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (mph.models.quasi_symmetry(), (600, 600)),
        (mph.models.quasi_independence(), (400, 400)),
        (mph.models.row_effects(), (600_000, 2)),
        (mph.models.bradley_terry(), (700, 700)),
        (mph.models.loglinear(tuple(range(18))), (2,) * 18),
        (mph.Model(link=jnp.log, X="axis0 + axis1"), (420, 420)),
    ],
)
def test_oversized_design_is_refused_before_it_is_made(model, shape):
    tracemalloc.start()
    with pytest.raises(mph.InputError, match="design of"):
        model.fit(np.ones(shape))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**29


def test_a_value_that_needs_a_cell_outside_the_working_set():
    y = np.random.default_rng(1).multinomial(30, np.ones(6**4) / 6**4).reshape(6, 6, 6, 6)
    free, empty = mph.Model(scale="p"), tuple(np.argwhere(y == 0)[700])

    def share(p):
        return p[empty]

    # With no count in the cell, the score statistic is n v/(1 - v).
    close(free.test(share, y, 0.05).statistic, 30 * 0.05 / 0.95, 1e-6)
    close(free.profile(share, y, [0.2, 0.5]).statistic, [7.5, 30], 1e-6)
    assert free.fit_many([y, y])[:0].g2.shape == (0,)
