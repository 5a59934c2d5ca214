"""Draw, fit and reduce replicates block by block, in threads or on a Dask cluster."""

import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from .._inference.sampling import Population
from .._solver.blocks import batch_sizes, in_threads, worker_count
from .drawing import draw, read_count
from .setup import Setup
from .solved import Solved
from .table import Table
from .working_set import on_working_set


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a simulation. ``partial`` is its result for the replicates that were done."""

    def __init__(self, partial: Any) -> None:
        super().__init__("the result for the finished replicates is in this exception's .partial")
        self.partial = partial


@dataclasses.dataclass(frozen=True)
class Experiment:
    """All that a worker needs for any block, with the functions as they were at the start."""

    setup: Setup
    fit_rows: Callable[..., Solved]
    budget: int
    cells: np.ndarray | None  # the working set that tables are drawn on, if there is one
    population: Population
    key: np.ndarray
    stream: int  # tells apart experiments that share a key
    replicates: int
    reduce: Callable[[Solved], Any]  # to a tree of arrays with a row for each table

    @property
    def size(self) -> int:
        """Replicates in a block. It depends on nothing but the model and the kind of device."""
        return 8 if self.cells is not None else batch_sizes(self.setup.problem).block

    def fit(self, y: Any) -> Any:
        """Fit and reduce rows of variables."""

        def job(setup: Setup, y: Any, batch: bool) -> Any:
            return self.reduce(self.fit_rows(setup, y, batch, budget=self.budget))

        if self.cells is None:
            parts = [job(self.setup, y.astype(float), True)]
        else:
            labels = self.setup.layout.labels
            tables = (
                Table._from_cells(self.cells[row > 0], row[row > 0] * 1.0, labels)
                for row in np.asarray(y)
            )
            parts = [on_working_set([self.setup], table, job) for table in tables]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)

    def block(self, number: int, size: int) -> Any:
        count = min(size, self.replicates - number * size)
        with np.errstate(all="ignore"):
            return self.fit(draw(self.population, self.key, (self.stream, number), count, size))


@dataclasses.dataclass(frozen=True)
class Workers:
    """Where blocks run."""

    threads: int | None = None
    client: Any = None
    progress: bool | None = None

    def __reduce__(self) -> tuple:
        return Workers, (self.threads, None, self.progress)  # a connection cannot be copied

    def run(self, experiments: Sequence[Experiment]) -> Iterator[tuple[int, Any]]:
        """The position of an experiment and the result of one block, for every block in order."""
        from tqdm.auto import tqdm

        threads = worker_count() if self.threads is None else read_count(self.threads, "threads")
        size = experiments[0].size
        shown = (
            sys.stderr.isatty() or "ipykernel" in sys.modules
            if self.progress is None
            else self.progress
        )
        total = sum(experiment.replicates for experiment in experiments)
        with tqdm(
            total=total,
            unit=" tables",
            unit_scale=True,
            disable=not shown,
            delay=0 if self.progress else 2,
            leave=False,
        ) as bar:
            for position, experiment in enumerate(experiments):
                numbers = range(-(-experiment.replicates // size))
                if self.client is None:
                    results = in_threads(
                        lambda number, e=experiment: e.block(number, size), numbers, threads
                    )
                else:
                    from .._edges.cluster import on_cluster

                    results = on_cluster(self.client, experiment, numbers, size)
                for number, result in enumerate(results):
                    bar.update(min(size, experiment.replicates - number * size))
                    yield position, result
