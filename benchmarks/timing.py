"""Clocks and simulated tables for the benchmarks."""

import resource
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np


def seconds(job, clock=time.process_time, repeats=5):
    """The first run in wall time, and the best of the warm runs."""
    start = time.perf_counter()
    jax.block_until_ready(job())
    cold, warm = time.perf_counter() - start, []
    for _ in range(repeats):
        start = clock()
        jax.block_until_ready(job())
        warm.append(clock() - start)
    return cold, min(warm)


def show(value):
    """A time, to three digits."""
    unit, size = next(
        each for each in [("s", 1), ("ms", 1e-3), ("us", 1e-6), ("ns", 0)] if value >= each[1]
    )
    return f"{value / (size or 1e-9):.3g} {unit}"


def in_fresh_process(code):
    """The wall time of some code, and what it prints."""
    start = time.perf_counter()
    found = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parent,
        check=True,
        capture_output=True,
        text=True,
    )
    return time.perf_counter() - start, found.stdout.strip()


def peak_gib():
    status = Path("/proc/self/status")
    if status.exists():  # there ru_maxrss would include the parent's peak
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**30 if sys.platform == "darwin" else 2**20
    )


def agreeing_tables(rng, shape, n, count):
    """Tables of variables that tend to agree, with unequal margins."""
    levels = np.indices(shape) / (np.reshape(shape, (-1, *[1] * len(shape))) - 1)
    weights = np.exp(0.4 * levels[0] - 1.6 * np.ptp(levels, axis=0))
    return rng.multinomial(n, weights.ravel() / weights.sum(), count).reshape(count, *shape)


def item_records(rng, items, n, levels=5):
    """Answers to correlated ordinal items, each a little easier than the last."""
    trait = rng.normal(size=(n, 1)) + rng.normal(size=(n, items)) + np.linspace(0, 0.35, items)
    return np.digitize(trait, np.linspace(-1.2, 1.2, levels - 1))
