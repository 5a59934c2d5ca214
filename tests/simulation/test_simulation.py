"""Sampling, the bootstrap and studies, against enumeration and closed forms."""

import functools
import itertools
import threading
import types

import jax
import jax.numpy as jnp
import numpy as np
import proclimits
import pytest
from common import VISION, close, homogeneity, independence_design
from scipy import stats

import jaxmph as mph
from jaxmph._runtime import cluster, threads
from jaxmph._simulation import experiment

ROWS = mph.Plan.by(0)
EQUAL = mph.Model(lambda p: p[0, 0] - p[1, 0], plan=ROWS, scale="p")
HOMOGENEITY = mph.Model(homogeneity, scale="p")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture(params=["numpy", "jax"])
def sample(request):
    """Under jit, the tables come from the sampler that a GPU uses."""

    def draw(plan, m, count, key):
        function = functools.partial(plan.sample, m, count)
        return np.asarray((function if request.param == "numpy" else jax.jit(function))(key=key))

    return lambda plan, m, count, key: draw(plan, m, count, jax.random.key(key))


def two_arms(n, p):
    """Every table, and its probability."""
    events = np.array(list(itertools.product(range(n[0] + 1), range(n[1] + 1))))
    return np.stack([events, n - events], -1), stats.binom.pmf(events, n, p).prod(1)


def test_sample_follows_a_mixed_plan(sample):
    m = np.array([2.0, 1.5, 0.0, 0.7, 3.0])
    tables = sample(mph.Plan([0, 1, 0, 1, 0], fixed=[0]), m, 40_000, key=1)
    assert (tables[:, [0, 4]].sum(1) == 5).all() and not tables[:, 2].any()
    for cell, law in [(0, stats.binom(5, 0.4)), (1, stats.poisson(1.5)), (3, stats.poisson(0.7))]:
        seen = np.bincount(np.minimum(tables[:, cell], 4))
        assert stats.chisquare(seen, 40_000 * np.append(law.pmf(range(4)), law.sf(3))).pvalue > 1e-3
    assert abs(np.corrcoef(tables[:, 1], tables[:, 3])[0, 1]) < 0.02


def test_poisson_totals_at_any_mean(sample):
    means = np.array([300, 3e6, 1e8, 1e13])
    tables = sample(mph.Plan.by(0, fixed=False), means, 20_000, key=2)
    standard = (tables - means) / np.sqrt(means)
    assert (abs(standard.mean(0)) < 0.03).all() and (abs(standard.var(0) - 1) < 0.04).all()
    assert (abs((tables % 2).mean(0) - 0.5) < 0.02).all()


def test_keys():
    m, plan = [[2, 3], [4, 1]], mph.Plan()
    assert np.array_equal(plan.sample(m, 9, key=5), plan.sample(m, 9, key=jax.random.key(5)))
    assert not np.array_equal(plan.sample(m, 9, key=5), plan.sample(m, 9, key=6))
    assert (
        jax.jit(lambda key: plan.sample(m, 9, key=key))(jax.random.key(0)).sum((1, 2)) == 10
    ).all()


@pytest.mark.parametrize("test", ["g2", "x2"])
def test_bootstrap_p_value_agrees_with_enumeration(device, test):
    y = np.array([[4, 2], [1, 5]])
    tables, chances = two_arms(np.array([6, 6]), 5 / 12)
    values = getattr(EQUAL.fit_many(tables), test)
    exact = chances[values >= getattr(EQUAL.fit(y), test) - 1e-7].sum()
    found = EQUAL.bootstrap(y, replicates=40_000, key=0, test=test, device=device)
    assert abs(found.p_value - exact) < 3.5 * found.p_value_error and found.failed == 0


def test_power_and_coverage_agree_with_enumeration(device):
    n, p, statistic = np.array([8, 11]), np.array([0.6, 0.15]), mph.stats.risk_difference
    tables, chances = two_arms(n, p)
    truth, free = np.column_stack([p, 1 - p]), mph.Model(plan=ROWS, scale="p")
    power = (
        EQUAL.study(truth, [n], replicates=20_000, key=0, device=device)
        .to_frame()
        .set_index("method")
    )
    assert (
        abs(power.estimate["g2"] - chances @ (EQUAL.fit_many(tables).p_value <= 0.05))
        < 3.5 * power.mc_error["g2"]
    )
    study = free.study(
        truth,
        [n],
        statistic,
        methods=["score", "wald"],
        value=0,
        replicates=20_000,
        key=0,
        device=device,
    )
    found = study.to_frame().set_index(["quantity", "method"])
    exact = {
        ("bias", ""): 0,
        ("variance", ""): (p * (1 - p) / n).sum(),
        ("mse", ""): (p * (1 - p) / n).sum(),
    }
    for method in ("score", "wald"):
        each = free.interval_many(statistic, tables, method=method)
        exact["coverage", method] = chances @ ((each.lower <= 0.45) & (each.upper >= 0.45))
        exact["width", method] = chances @ (each.upper - each.lower)
    exact["rejection", "score"] = chances @ (free.test_many(statistic, tables, 0).p_value <= 0.05)
    for key, value in exact.items():
        assert abs(found.estimate[key] - value) < 3.5 * found.mc_error[key]


def test_large_sample_law_of_the_multinomial():
    p = np.array([0.1, 0.3, 0.6])

    def summary(fits):
        n = fits.observed.sum(1, keepdims=True)
        z = np.sqrt(n) * (fits.p - p)
        return {
            "covariance": z[:, :, None] * z[:, None],
            "skewness": (z / np.sqrt(p * (1 - p))) ** 3,
        }

    found = (
        mph.Model(scale="p")
        .study(p, [10, 10_000], lambda p: p, summary=summary, replicates=50_000, key=3)
        .to_frame()
    )
    for n, rows in found.groupby("n"):
        skewness = (1 - 2 * p) / np.sqrt(n * p * (1 - p))
        for quantity, want in {
            "bias": 0,
            "covariance": (np.diag(p) - np.outer(p, p)).ravel(),
            "skewness": skewness,
        }.items():
            each = rows[rows.quantity == quantity]
            assert (abs(each.estimate - want) < 4 * each.mc_error).all()


def test_bootstrap_intervals_agree_with_scipy_on_the_records():
    y, scores = np.array([31, 14, 7, 4, 2, 2]), np.array([0, 1.1, 2.7, 4.3, 7.9, 13.1])
    found = mph.Model(scale="p").bootstrap(y, lambda p: p @ scores, replicates=100_000, key=0)
    records = np.repeat(scores, y)
    for method in ("percentile", "basic", "bca"):
        theirs = stats.bootstrap([records], np.mean, n_resamples=100_000, method=method, rng=0)
        ours = found.interval(method)
        close([ours.lower, ours.upper], theirs.confidence_interval, 0.008)
    close([found.se, found.bias], [records.std() / np.sqrt(60), 0], 0.004)
    samples = np.random.default_rng(0).choice(records, (100_000, 60))
    pivots = np.quantile((samples.mean(1) - records.mean()) / samples.std(1), [0.975, 0.025])
    ours = found.interval("studentised")
    close([ours.lower, ours.upper], records.mean() - records.std() * pivots, 0.01)


def test_bootstrap_of_beta_from_the_observed_table():
    model = mph.Model(link=jnp.log, X=independence_design(4, 4), plan=mph.Plan(fixed=False))
    found = model.bootstrap(VISION, "beta", replicates=4000, key=0)
    np.testing.assert_allclose(found.se, model.fit(VISION).se_beta, rtol=0.05)
    observed = model.bootstrap(VISION, "beta", replicates=100, key=0, source="observed")
    assert np.isnan(observed.p_value) and observed.interval().lower.shape == (7,)


def test_failed_replicates_are_counted_and_bounded():
    model = mph.Model(EQUAL.h, plan=mph.Plan.by(0, fixed=False), scale="p")
    with pytest.warns(mph.FitWarning, match="could lie anywhere"):
        found = model.bootstrap([[1, 1], [3, 20]], lambda p: p[0, 0], replicates=20_000, key=0)
    assert (
        abs(found.failed / 20_000 - np.exp(-2)) < 0.01
        and found.failed == np.isnan(found.values).sum()
    )
    low, high = found.p_value_bounds
    assert low < found.p_value < high and high - low == pytest.approx(found.failed / 20_001)
    interval = found.interval(level=0.5)
    assert interval.lower_bounds[0] < interval.lower <= interval.lower_bounds[1]


def test_threads_and_a_cluster_give_the_same_result():
    from dask.distributed import Client, LocalCluster

    weights = jnp.array([0.1, 0.2, 0.3, 0.7])
    options = {"statistic": lambda p: p.sum(0) @ weights, "replicates": 150_000, "key": 7}
    local = HOMOGENEITY.bootstrap(VISION, threads=1, **options)
    assert np.array_equal(HOMOGENEITY.bootstrap(VISION, threads=3, **options).values, local.values)
    model = mph.Model(lambda p: (p.sum(1) - p.sum(0))[:-1], scale="p")
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as local_cluster, Client(local_cluster) as client:
        submit, submitted = client.submit, itertools.count()

        def submit_and_lose_a_worker(*arguments, **keywords):
            if next(submitted) == 6:
                local_cluster.sync(next(iter(local_cluster.workers.values())).close)
            return submit(*arguments, **keywords)

        client.submit = submit_and_lose_a_worker
        remote = model.bootstrap(VISION, client=client, **options)
        assert len(client.nthreads()) == 1
    close(remote.values, local.values, 1e-13)
    assert remote.p_value == local.p_value


def test_interrupt_keeps_what_was_finished(capsys):
    calls = itertools.count()

    def summary(fits):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return {"g2": fits.g2}

    with pytest.raises(mph.Interrupted) as stop:
        EQUAL.study(
            np.full((2, 2), 0.5),
            30,
            summary=summary,
            replicates=10**9,
            key=0,
            threads=1,
            progress=True,
        )
    done = stop.value.partial
    same = EQUAL.study(
        np.full((2, 2), 0.5), 30, summary=summary, replicates=done.replicates[0], key=0
    )
    close(done.estimate, same.estimate)
    assert "tables" in capsys.readouterr().err


@pytest.mark.parametrize("sign", [1, -1])
def test_infinite_replicates_have_a_mean_and_no_variance(sign):
    def log_share(p):
        return sign * jnp.log(p[0])

    study = mph.Model(scale="p").study([0.1, 0.9], 20, log_share, replicates=300_000, key=0)
    assert np.array_equal(study.estimate, [-sign * np.inf, np.nan, np.inf], equal_nan=True)


def test_a_partial_bootstrap_reruns_only_what_it_has(monkeypatch):
    run, calls = experiment.Experiment.run, itertools.count()

    def interrupted(*arguments):
        if next(calls) == 1:
            raise KeyboardInterrupt
        return run(*arguments)

    monkeypatch.setattr(experiment.Experiment, "run", interrupted)
    y, free, options = [300, 200, 500], mph.Model(scale="p"), {"key": 0, "threads": 1}
    with pytest.raises(mph.Interrupted) as stop:
        free.bootstrap(y, lambda p: p[0], replicates=3 * 10**6, device="cpu", **options)
    done = stop.value.partial
    found = done.interval("studentised")
    assert next(calls) <= 2 + 8
    same = free.bootstrap(y, lambda p: p[0], replicates=done.replicates, **options)
    close(found.lower, same.interval("studentised").lower)


def test_bad_requests_are_refused_before_any_work():
    with pytest.raises(mph.InputError, match="whole number"):
        mph.Plan().sample([1.2, 3.5], 10, key=0)
    with pytest.raises(mph.InputError, match="sum to 1"):
        EQUAL.study([[0.5, 0.6], [0.5, 0.5]], 10, replicates=10, key=0)
    with pytest.raises(mph.InputError, match="memory"):
        EQUAL.bootstrap([[1, 2], [3, 4]], replicates=10**13, key=0)
    with pytest.raises(mph.InputError, match="key"):
        mph.Plan().sample([1, 3], 10, key=None)


def test_study_keeps_to_its_threads():
    free, truth, seen = mph.Model(plan=ROWS, scale="p"), np.full((2, 2), 0.5), set()

    def note_thread(fits):
        seen.add(threading.current_thread())
        return {"g2": fits.g2}

    options = {"methods": "score", "replicates": 60_000, "key": 0, "summary": note_thread}
    free.study(truth, 500_000, mph.stats.risk_difference, threads=1, **options)
    assert seen == {threading.current_thread()}
    seen.clear()
    free.study(truth, 500_000, mph.stats.risk_difference, threads=3, **options)
    assert 1 < len(seen) <= 3 and threading.current_thread() not in seen


def test_cluster_looks_further_ahead_as_workers_join():
    class Client:
        threads, waiting, most = 0, 0, 0

        def nthreads(self):
            return {"worker": self.threads}

        def submit(self, *_, **__):
            self.waiting += 1
            self.most = max(self.most, self.waiting)
            return self

        def result(self):
            self.threads, self.waiting = 8, self.waiting - 1

        def cancel(self):
            pass

    client = Client()
    assert len(list(cluster.on_cluster(client, None, [()] * 100))) == 100
    assert client.most == 8 * threads.BLOCKS_AHEAD


def test_limits_are_those_of_the_container(monkeypatch):
    monkeypatch.setattr(proclimits, "get_memory_budget", lambda: types.SimpleNamespace(limit=2**30))
    with pytest.raises(mph.InputError, match="memory"):
        mph.Plan().sample([1, 3], 10**8, key=0)
    monkeypatch.setattr(proclimits, "get_cpu_limit", lambda: 0.5)
    monkeypatch.setattr(threads, "_container_cores", threads._container_cores.__wrapped__)
    assert threads.cores() == 1
