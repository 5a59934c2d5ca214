"""Long jobs on several cores and on a GPU.

python benchmarks/devices.py [cores] [lock] [schedule] [gpu]

cores     warm wall time on every core against one (Linux)
lock      the share of that time which holds Python's lock (needs py-spy)
schedule  the GPU's schedule on a CPU: how full its steps are, and what it sends back
gpu       warm wall time on the GPU against the CPU
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import stand_in
from families import shift
from run import kappa_is_04
from timing import agreeing_tables, in_fresh_process, seconds, show

import jaxmph as mph
from jaxmph._runtime import devices, stages

GPU_SIZE, CORE_SIZE = 2**22, 2**19  # dense tables; the other jobs have fewer
SAMPLES_A_SECOND, SAMPLED_SECONDS = 500, 8


def jobs(size, device=None):
    """By name, the number of tables and the job."""
    rng, free, few = np.random.default_rng(0), mph.Model(scale="p"), size // 16
    held, shifted = mph.Model(kappa_is_04, scale="p"), mph.Model(shift, scale="p")
    dense, sparse, fifty = (
        agreeing_tables(rng, (3, 3), n, count) for n, count in [(1000, size), (20, few), (50, few)]
    )
    ordinal, resident = agreeing_tables(rng, (4, 4), 20, size // 128), jnp.asarray(dense)
    same, unrelated = mph.models.marginal_homogeneity(), mph.models.independence()
    vision, satisfaction = mph.datasets.vision(), mph.datasets.job_satisfaction()
    arms, risks = mph.Model(plan=mph.Plan.by(0)), [[0.3, 0.7], [0.1, 0.9]]
    where, kappa, ratio = {"device": device}, mph.stats.kappa, mph.stats.risk_ratio

    def bootstrap(model, table, count):
        return count, lambda: model.bootstrap(table, replicates=count, key=0, **where).p_value

    def study(model, truth, n, statistic, count):
        options = {"methods": "score", "replicates": count, "key": 0, **where}
        return count, lambda: model.study(truth, n, statistic, **options).estimate

    return {
        "dense kappa, JAX array": (size, lambda: held.fit_many(resident, **where).g2),
        "dense kappa, NumPy": (size, lambda: held.fit_many(dense, **where).g2),
        "sparse kappa": (few, lambda: held.fit_many(sparse, **where).g2),
        "sparse shift": (len(ordinal), lambda: shifted.fit_many(ordinal, **where).g2),
        "dense bootstrap": bootstrap(same, vision, size),
        "sparse bootstrap": bootstrap(unrelated, satisfaction, size // 4),
        "score intervals": (few, lambda: free.interval_many(kappa, fifty, **where).lower),
        "coverage study": study(free, dense[0] / 1000, 100, kappa, few),
        "two-arm study": study(arms, risks, 80, ratio, 4 * size),
    }


def compiled_jobs(size, device=None):
    """Each has run once, and was compiled then, so that no timing catches a change of route."""
    warnings.simplefilter("ignore", mph.FitWarning)
    stages._pays = lambda *_: True
    for name, (count, job) in jobs(size, device).items():
        job()
        yield name, count, job


def warm_times(size, device=None):
    return {
        name: seconds(job, time.perf_counter)[1] / count
        for name, count, job in compiled_jobs(size, device)
    }


def cores():
    every = sorted(os.sched_getaffinity(0))
    code = (
        "import os; os.sched_setaffinity(0, {}); import devices, json; "
        f"print(json.dumps(devices.warm_times({CORE_SIZE * len(every)}, 'cpu')))"
    )
    one, many = (json.loads(in_fresh_process(code.format(cpus))[1]) for cpus in (every[:1], every))
    for name, each in many.items():
        print(f"{name:24} {show(each):>8} a table on {len(every)} cores, {one[name] / each:.2f}x")


def lock():
    for name, _, job in compiled_jobs(8 * CORE_SIZE, "cpu"):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "samples")
            options = f"--gil --nonblocking -f raw -r {SAMPLES_A_SECOND} -d {SAMPLED_SECONDS}"
            command = ["py-spy", "record", *options.split(), "-p", str(os.getpid()), "-o", file]
            wall, cpu = time.perf_counter(), time.process_time()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as sampler:
                while sampler.poll() is None:
                    job()
            busy_cores = (time.process_time() - cpu) / (time.perf_counter() - wall)
            held = sum(int(line.split()[-1]) for line in file.read_text().splitlines())
        print(f"{name:24} {held / (SAMPLES_A_SECOND * SAMPLED_SECONDS * busy_cores):.1%}")


def schedule():
    with stand_in.gpus():
        for name, (count, job) in jobs(GPU_SIZE).items():
            with stand_in.lanes() as lanes, stand_in.traffic() as traffic:
                job()
            steps = "; ".join(
                f"{each.steps} {kind} steps, {each.useful / each.lanes:.0%} full"
                for kind, each in lanes.items()
                if each.steps
            )
            back = f"{traffic.trips} round trips, {traffic.bytes / count:.3g} bytes a table"
            print(f"{name:24} {count:,} tables: {steps or 'on the CPU'}; {back}", flush=True)


def gpu():
    if not devices.accelerators():
        return print("no GPU, so unmeasured")
    there, here = (warm_times(GPU_SIZE, device) for device in (None, "cpu"))
    for name, each in there.items():
        print(f"{name:24} {1e-6 / each:.3g} million a second, {here[name] / each:.3g}x the CPU")


def main():
    parts = {part.__name__: part for part in (cores, lock, schedule, gpu)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["cores", "schedule", "gpu"])
    chosen = parser.parse_args().parts
    stand_in.make_devices()
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in chosen:
        print(f"\n{name}")
        parts[name]()


if __name__ == "__main__":
    main()
