"""A GPU gives the CPU's answers, is chosen by the job, and is kept busy with little traffic.

Without a GPU these run its schedule on stand-ins.
"""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import stand_in
from common import VISION, close, homogeneity, kappa, random_tables
from families import shift
from timing import agreeing_tables

import jaxmph as mph
from jaxmph._runtime import devices, parts
from jaxmph._simulation import experiment

pytestmark = pytest.mark.filterwarnings("ignore::jaxmph.FitWarning")
ROWS = mph.Plan.by(0)
FREE = mph.Model(scale="p")
LINEAR = mph.Model(homogeneity, scale="p")
KAPPA = mph.Model(lambda p: kappa(p) - 0.4, scale="p")


def agreeing(size, n, count):
    return agreeing_tables(np.random.default_rng(0), (size, size), n, count)


def places(fits):
    return [part.residence and part.residence.device for part in fits._solved.parts]


@pytest.mark.parametrize(
    "model",
    [
        KAPPA,
        mph.models.proportional_odds(plan=ROWS),
        mph.Model(inequality=lambda p: p[0, 0] - p[1, 1], scale="p"),
    ],
)
def test_sparse_fits_agree_with_the_cpu(gpu, model):
    tables = random_tables(0, (3, 3), 12, 700)
    there, here = (model.fit_many(tables, device=device) for device in (gpu[0], "cpu"))
    assert places(there) == [gpu[0]] and isinstance(there.g2, np.ndarray)
    assert np.array_equal(there.status, here.status)
    close(there.g2, here.g2, 1e-6)
    plain = here.unique & ~here.several_maxima
    for field in ("fitted", "p_value", "beta"):
        close(getattr(there, field)[plain], getattr(here, field)[plain], 1e-5)


def test_intervals_and_tests_agree_with_the_cpu(gpu):
    tables = np.concatenate([agreeing(2, 14, 500), [np.diag([4, 9]), [[7, 0], [0, 0]]]])
    for options in [{}, {"method": "wald", "transform": "fisher", "alternative": "less"}]:
        there, here = (
            FREE.interval_many(kappa, tables, device=device, **options)
            for device in (gpu[0], "cpu")
        )
        assert np.array_equal(there.status, here.status)
        close([there.lower, there.upper], [here.lower, here.upper], 1e-6)
    there, here = (FREE.test_many(kappa, tables, 0.2, device=device) for device in (gpu[0], "cpu"))
    close(there.p_value, here.p_value, 1e-6)


def test_a_jax_batch_gives_jax_results():
    tables = agreeing(3, 200, 50)
    fits, plain = LINEAR.fit_many(jnp.asarray(tables)), LINEAR.fit_many(tables)
    ends = FREE.interval_many(kappa, jnp.asarray(tables))
    for found in (fits.g2, fits.df, fits[3:9].fitted, fits.estimate(kappa).se, ends.lower):
        assert isinstance(found, jax.Array)
    assert isinstance(plain.g2, np.ndarray) and fits[7].summary() == plain[7].summary()
    assert fits.to_frame().equals(plain.to_frame()) and len(ends.to_frame()) == 50
    assert fits.to_frame("cells").equals(plain.to_frame("cells"))
    close(jax.jit(lambda fits: fits.g2.sum())(fits), plain.g2.sum())


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_batch_in_parts_can_be_traced(gpu, device):
    tables = agreeing(2, 300, 17_000)
    fits = LINEAR.fit_many(jnp.asarray(tables), device=gpu[0] if device == "gpu" else device)

    def total(scale):
        return fits.estimate(lambda p: scale * p[0, 0]).estimate.sum()

    close(jax.jit(lambda fits: fits[16_000:16_900].g2)(fits), fits.g2[16_000:16_900])
    close(jax.jacfwd(total)(2.0), tables[:, 0, 0].sum() / 300, 1e-6)
    assert isinstance(fits[:0].g2, jax.Array)


def test_a_batch_in_parts_is_indexed_and_copied_as_one(gpu):
    tables = agreeing(2, 300, 40_000)
    statistic = (tables[:, 0, 1] - tables[:, 1, 0]) ** 2 / (tables[:, 0, 1] + tables[:, 1, 0])
    for device in ("cpu", "gpu"):
        fits, rows = LINEAR.fit_many(tables, start=tables, device=device), [39_999, 5, 20_000, 5]
        close(fits.x2, statistic)
        close(fits[rows].x2, statistic[rows])
        close([fits[-1].x2, len(fits[:0])], [statistic[-1], 0])
        close(copy.deepcopy(fits).observed, tables)


def test_several_gpus_share_a_resident_batch(gpu):
    if len(gpu) < 2:
        pytest.skip("there is one GPU")
    tables = agreeing(2, 300, 50_000)
    fits = LINEAR.fit_many(jax.device_put(tables, gpu[1]), device=gpu[:2])
    assert set(places(fits)) == set(gpu[:2]) and fits.g2.devices() == {gpu[1]}
    close(fits.g2, LINEAR.fit_many(tables, device="cpu").g2)


def test_the_job_decides_the_device(gpu):
    def chosen(tables, cells, count=9):
        work = parts.Workload(tables, cells, lambda: np.full((5, cells), count))
        return parts.choose_devices(None, work)

    assert chosen(10**6, 9) == chosen(40_000, 16, count=0) == gpu
    assert chosen(1, 10**7) == chosen(40_000, 16) == chosen(2000, 16, count=0) == ()
    with jax.default_device(gpu[-1]):
        assert chosen(10**6, 9) == gpu[-1:]
    with jax.default_device(devices.cpu()):
        assert chosen(10**6, 9) == ()


def test_short_jobs_leave_the_gpu_alone(gpu, route):
    with stand_in.traffic() as traffic:
        LINEAR.fit(VISION).summary()
        LINEAR.fit_many(agreeing(4, 900, 500)).g2  # noqa: B018
        drawn = LINEAR.bootstrap(VISION, replicates=2000, key=0)
    assert traffic.trips == 0
    close(drawn.values, LINEAR.bootstrap(VISION, replicates=2000, key=0, device="cpu").values)


def test_blocks_fit_the_free_memory_and_keep_the_draws(gpu, monkeypatch):
    found = []
    for memory in (2**27, 2**29):
        monkeypatch.setattr(parts, "free_memory", lambda _, memory=memory: memory)
        size = parts.divide(parts.Workload(10**7, 4, None), gpu).size
        assert size * 4 * parts.BYTES_FOR_A_COUNT * parts.DRIVERS < memory < size * 2**14
        found.append(LINEAR.bootstrap([[9, 40], [31, 8]], replicates=70_000, key=0, device="gpu"))
    close(found[0].values, found[1].values, 1e-12)
    assert found[0].p_value == found[1].p_value


def test_results_that_would_fill_the_gpu_move_to_the_host(gpu, monkeypatch):
    monkeypatch.setattr(parts, "free_memory", lambda _: 2**23)
    tables = agreeing(2, 300, 40_000)
    fits = LINEAR.fit_many(tables, device=gpu[0])
    assert set(places(fits)) == {None}
    close(fits.g2, LINEAR.fit_many(tables, device="cpu").g2)


def test_a_cluster_uses_its_gpus_only_when_asked(gpu):
    from dask.distributed import Client

    table, options = [[9, 40], [31, 8]], {"replicates": 40_000, "key": 0}
    local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with Client(processes=False, n_workers=1, **local) as client:
        for asked, used in [("gpu", "gpu"), (None, "cpu")]:
            remote = LINEAR.bootstrap(table, client=client, device=asked, **options)
            close(remote.values, LINEAR.bootstrap(table, device=used, **options).values, 1e-9)


def test_the_sizes_of_a_study_share_the_gpus(gpu, monkeypatch):
    run, used = experiment.Experiment.run, []

    def noting(*arguments):
        used.append(devices.resident().device)
        return run(*arguments)

    monkeypatch.setattr(experiment.Experiment, "run", noting)
    LINEAR.study(np.full((2, 2), 0.25), [300, 400], replicates=100, key=0, device="gpu")
    assert set(used) == set(gpu[:2])


def test_bad_devices_are_named():
    for device, cause in [("tpu0", "unknown device"), (0, "device must be"), ([], "device must")]:
        with pytest.raises(mph.InputError, match=cause):
            LINEAR.fit(VISION, device=device)
    with pytest.raises(mph.InputError, match="leave out device"):
        jax.jit(lambda y: LINEAR.fit(y, device="cpu").g2)(np.asarray(VISION))
    if not devices.accelerators():
        with pytest.raises(mph.InputError, match="no GPU"):
            LINEAR.bootstrap(VISION, replicates=10, key=0, device="gpu")


def test_what_only_the_cpu_does_is_refused_by_name(gpu):
    table = mph.tabulate(np.random.default_rng(0).integers(0, 3, (60, 12)), levels=range(3))
    with pytest.raises(mph.InputError, match="working set"):
        mph.models.marginal_homogeneity(margins=range(12)).fit(table, device="gpu")
    with pytest.raises(mph.InputError, match="kinks"):
        mph.Model(lambda p: p.max() - 0.4, scale="p").fit([5, 9, 7], device="gpu")


def test_a_statistic_with_a_kink_is_finished_on_the_cpu(gpu):
    tables, options = np.array([[5, 9, 7], [12, 3, 3]]), {"method": "likelihood"}
    there, here = (
        [
            FREE.interval_many(jnp.max, tables, device=device, **options).upper,
            FREE.test_many(jnp.max, tables, 0.5, device=device, **options).z,
        ]
        for device in (gpu[0], "cpu")
    )
    close(there, here)


def test_a_parametric_model_on_a_gpu(gpu):
    model = mph.Parametric(lambda t: jnp.stack([t**2, 2 * t * (1 - t), (1 - t) ** 2]), 0.4)
    close(model.fit([9, 20, 11], device=gpu[0]).theta, [38 / 80], 1e-7)


# These run a GPU's schedule at a sixteenth of its size.
# `python benchmarks/devices.py schedule` has the same counts at the full size.


@pytest.mark.parametrize(
    "model, size, count", [(KAPPA, 3, 2**14), (mph.Model(shift, scale="p"), 4, 2**11)]
)
def test_newton_steps_are_at_least_half_full(model, size, count):
    with stand_in.gpus() as (device,), stand_in.lanes() as lanes, stand_in.traffic() as traffic:
        fits = model.fit_many(agreeing(size, 20, count), device=device)
    assert fits.converged.all() and lanes["newton"].steps > 10
    assert lanes["newton"].useful >= lanes["newton"].lanes / 2
    assert traffic.trips <= 40


def test_only_what_is_read_comes_back(gpu):
    tables = agreeing(3, 1000, 2**14)
    with stand_in.traffic() as fitting:
        fits = LINEAR.fit_many(tables, device=gpu[0])
    with stand_in.traffic() as reading:
        fits.g2  # noqa: B018
    blocks = len(places(fits))
    assert fitting.trips <= 2 * blocks and fitting.bytes <= 16 * blocks
    assert (reading.trips, reading.bytes) == (blocks, 8 * len(tables))
    resident = jax.device_put(tables, gpu[0])
    with stand_in.traffic() as staying:
        LINEAR.fit_many(resident, device=gpu[0]).fitted  # noqa: B018
    assert staying.trips <= 1 + 3 * blocks and staying.bytes <= 1 + 24 * blocks


def test_a_simulation_sends_back_only_its_result():
    count, truth = 2**14, agreeing(3, 1000, 1)[0] / 1000
    with stand_in.gpus():
        with stand_in.traffic() as bootstrap:
            LINEAR.bootstrap(truth * 1000, replicates=count, key=0, device="gpu")
        with stand_in.traffic() as study:
            FREE.study(truth, 2000, kappa, methods="score", replicates=count, key=0, device="gpu")
    assert bootstrap.trips <= 3 and 8 * count <= bootstrap.bytes <= 8 * count + 200
    assert study.trips <= 10 and study.bytes <= 400
