"""NumPy and compiled code agree, and work moves from one to the other when it should."""

import io
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import VISION, close, homogeneity, kappa, random_tables

import jaxmph as mph
from jaxmph._runtime import compiled, pacing, progress

pytestmark = pytest.mark.filterwarnings("ignore::jaxmph.FitWarning")
ROWS = mph.Plan.by(0)
MODELS = {
    "linear": mph.Model(homogeneity, scale="p"),
    "curved": mph.Model(lambda p: kappa(p) + 0.1, scale="p"),
    "loglinear": mph.models.linear_by_linear(),
    "link": mph.models.proportional_odds(plan=ROWS),
    "inequalities": mph.models.stochastic_order(plan=ROWS),
    "infeasible": mph.Model(lambda p: jnp.stack([p[0, 0] - 0.6, p[1, 1] - 0.6]), scale="p"),
}


@pytest.fixture
def fresh():
    pacing.account_of.cache_clear()
    compiled.compiled.cache_clear()


@pytest.mark.parametrize("name", MODELS)
def test_sparse_batches_agree(name, take):
    tables, found = random_tables(0, (3, 3), 12, 150), []
    for route in ("numpy", "compiled"):
        take(route)
        fits = MODELS[name].fit_many(tables)
        fitted = np.where((fits.unique & ~fits.several_maxima)[:, None, None], fits.fitted, 0.0)
        found.append([fits.status, fits.g2, fitted, fits.effective_df * fits.unique])
    assert np.array_equal(found[0][0], found[1][0])
    for first, second in zip(*found, strict=True):
        close(first, second, 1e-6)


@pytest.mark.parametrize(
    "model, statistic, method",
    [
        (mph.Model(scale="p"), kappa, "score"),
        (mph.Model(lambda p: kappa(p) - 0.3, scale="p"), lambda p: p[0, 0], "score"),
        (mph.Model(scale="p"), lambda p: p.sum(0).max(), "likelihood"),
    ],
)
def test_intervals_agree(model, statistic, method, take):
    found = []
    for route in ("numpy", "compiled"):
        take(route)
        ends = model.interval(statistic, [[14, 2, 0], [3, 7, 1], [9, 0, 4]], method=method)
        found.append([ends.lower, ends.upper])
    close(*found)


def test_a_short_analysis_compiles_nothing(fresh, compilations):
    model = mph.Model(lambda p: mph.stats.kappa(p) - 0.5)
    model.fit([[9, 1, 0], [2, 8, 1], [0, 0, 5]]).summary()
    mph.Model(plan=ROWS).interval(mph.stats.odds_ratio, [[34, 76], [12, 0]])
    mph.models.independence().bootstrap(VISION // 100, replicates=500, key=0)
    assert not compilations


def test_repeated_work_is_compiled_and_then_reused(fresh, compilations):
    model, tables = MODELS["linear"], random_tables(1, (2, 2), 90, pacing.LARGE_BATCH) + 900
    first = [model.fit_many(tables).g2 for _ in range(2)]
    assert not compilations
    close(model.fit_many(tables).g2, first[0], 1e-10)
    assert len(compilations) == 1
    model.fit_many(tables[:7] + 1)
    assert len(compilations) == 1
    for _ in range(pacing.CALLS + 1):
        model.fit(tables[0])
    assert len(compilations) == 2


def test_a_long_job_is_compiled_at_once(fresh, compilations, monkeypatch):
    monkeypatch.setattr(pacing, "NUMBERS_FOR_A_CALL", 1000)
    MODELS["linear"].fit_many(random_tables(1, (2, 2), 9000, 10_000) + 9)
    assert compilations


def test_a_key_gives_the_same_draws_on_both_routes(take):
    found = []
    for route in ("numpy", "compiled"):
        take(route)
        found.append(mph.models.symmetry().bootstrap(VISION, replicates=50, key=0).values)
    close(*found, 1e-9)


def test_a_working_set_grows_without_compiling(fresh, compilations):
    table = mph.tabulate(np.random.default_rng(0).integers(0, 3, (60, 12)), levels=range(3))
    assert mph.models.marginal_homogeneity(margins=range(12)).fit(table).df == 22
    assert not compilations


def test_compiled_code_is_dropped_beyond_a_limit(fresh):
    backend = jax.devices()[0].client
    before = len(backend.live_executables())
    for number in range(compiled.MOST_KEPT + 20):
        compiled.compiled(lambda x, number=number: x + number, quick=True)(1.0)
    assert len(backend.live_executables()) - before <= compiled.MOST_KEPT + 1


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_job_shows_progress_on_a_terminal(terminal, monkeypatch):
    output = io.StringIO()
    monkeypatch.setattr(output, "isatty", lambda: terminal)
    monkeypatch.setattr(sys, "stderr", output)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    mph.Model(scale="p").interval(lambda p: p[0], VISION)
    assert ("component 4 of 4" in output.getvalue()) == terminal


def test_an_empty_batch(route):
    none = np.zeros((0, 2, 2))
    assert mph.models.independence().fit_many(none).se_beta.shape == (0, 3)
    assert mph.Model(scale="p").interval_many(kappa, none).lower.shape == (0,)
