"""Draw, fit and reduce replicates block by block, in threads or on a Dask cluster."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from .._fitting.dense import fit_rows
from .._fitting.kernels import sizes_for
from .._fitting.solve import solve_apart
from .._fitting.solved import Solved
from .._options import read_count
from .._runtime.arrays import DuckTyped, Rows
from .._runtime.cluster import on_cluster
from .._runtime.pacing import Job, block_of
from .._runtime.progress import QUIET_SECONDS, is_watched, new_bar
from .._runtime.threads import in_threads, worker_count
from .._specification.setup import Setup
from .._tables.cells import Cells
from .sources import TableSource

LARGE_TABLES = 8  # in a block, where each needs its own working set


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a simulation. ``partial`` is its result for the replicates that were done."""

    def __init__(self, partial: object) -> None:
        super().__init__("the result for the finished replicates is in this exception's .partial")
        self.partial = partial


@dataclasses.dataclass(frozen=True)
class Experiment:
    """All that a worker needs for any block, with the functions as they were at the start."""

    setup: Setup  # whose variables the source's tables are on
    budget: int
    source: TableSource
    reduce: Callable[[Solved], PyTree]  # to a tree of arrays with a row for each table
    job: Job = dataclasses.field(default_factory=Job.new)

    @property
    def size(self) -> int:
        """Replicates in a block. It depends on nothing but the model and the kind of device."""
        return sizes_for(self.setup.problem).block if self.setup.layout.complete else LARGE_TABLES

    def fit(self, y: Rows) -> PyTree:
        """Fit and reduce rows of variables."""
        layout, y = self.setup.layout, y.astype(float)
        if layout.complete:
            return jax.tree.map(np.asarray, self.reduce(fit_rows(self.setup, y, True, self.budget)))
        tables = (
            Cells(layout.indices(row > 0), row[row > 0], layout.labels) for row in np.asarray(y)
        )
        return solve_apart(self.setup.whole, tables, self.budget).gather(self.reduce)

    def block(self, number: int, size: int) -> PyTree:
        with np.errstate(all="ignore"), block_of(self.job):
            return self.fit(self.source.block(number, size))


@dataclasses.dataclass(frozen=True)
class Workers:
    """Where blocks run."""

    threads: int | None = None
    client: DuckTyped = None
    progress: bool | None = None

    def __reduce__(self) -> tuple:
        return Workers, (self.threads, None, self.progress)  # a connection cannot be copied

    def run(self, experiments: Sequence[Experiment]) -> Iterator[tuple[int, Any]]:
        """The position of an experiment and the result of one block, for every block in order."""
        threads = worker_count() if self.threads is None else read_count(self.threads, "threads")
        size = experiments[0].size
        shown = is_watched() if self.progress is None else self.progress
        total = sum(experiment.source.count for experiment in experiments)
        job = Job.new(math.ceil(total / min(size, experiments[0].source.count)), simulation=True)
        with new_bar(
            total=total,
            unit=" tables",
            unit_scale=True,
            disable=not shown,
            delay=0 if self.progress else QUIET_SECONDS,
        ) as bar:
            for position, experiment in enumerate(experiments):
                experiment = dataclasses.replace(experiment, job=job)
                numbers = range(math.ceil(experiment.source.count / size))
                if self.client is None:
                    results = in_threads(
                        lambda number, e=experiment: e.block(number, size), numbers, threads
                    )
                else:
                    results = on_cluster(self.client, experiment, numbers, size)
                for number, result in enumerate(results):
                    bar.update(min(size, experiment.source.count - number * size))
                    yield position, result
