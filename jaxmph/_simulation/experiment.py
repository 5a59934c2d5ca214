"""A source of tables, a fit and a reduction, which each part of a simulation runs by itself."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .._fitting.apart import AnySolved, Part, SolvedApart
from .._fitting.dense import fit_rows
from .._fitting.solve import devices_for, solve_apart
from .._runtime.arrays import Rows
from .._runtime.blocks import power_of_two
from .._runtime.devices import Device, resident, residing
from .._runtime.parts import PEEK, WANTED_PARTS, Division, Workload, divide
from .._runtime.repeats import Repeats, distinct, distinct_in_place
from .._specification.setup import Setup
from .._tables.cells import Cells
from .sources import TableSource

LARGE_TABLES = 8  # in a part, where each needs its own working set
RARE_REPEATS = 4  # outcomes for each table; with more, finding the repeats costs what it saves
# Where few tables make up most draws, a part has at least so many draws for each of them, up to
# so many counts.
DRAWS_FOR_AN_OUTCOME, MOST_DRAWN = 128, 2**21


class Replicates(NamedTuple):
    """Those of one part, fitted."""

    distinct: AnySolved
    repeats: Repeats
    tables: int

    def each(self) -> AnySolved:
        """A fit for every replicate, in the order drawn."""
        rows, fit = self.repeats.rows, self.distinct
        if not (residence := resident()):
            return fit if rows is None else fit.rows(np.asarray(rows))
        return SolvedApart([Part(jax.tree.map(self.repeats.spread, fit), self.tables, residence)])


@dataclasses.dataclass(frozen=True)
class Experiment:
    """All that a worker needs for any part, with the functions as they were at the start."""

    setup: Setup  # whose variables the source's tables are on
    budget: int
    source: TableSource
    reduce: Callable[[Replicates], PyTree]  # to the few arrays that are sent back

    def devices(self, asked: tuple[Device, ...] | None) -> tuple[Device, ...]:
        """The accelerators for it, which it needs only if it has many tables to fit."""
        return devices_for(self.setup, self._workload()._replace(tables=self.fits()), asked)

    def divide(self, devices: tuple[Device, ...]) -> Division:
        source, work = self.source, self._workload()
        if not self.setup.layout.complete:
            return Division(max(LARGE_TABLES, source.lot))
        division = divide(work, devices, source.lot)
        slow = self.setup.problem.smoothness.in_pieces or self.setup.problem.parametric
        if slow and not devices:  # an interrupt loses the parts that are under way
            division = Division(source.lot)
        if devices or source.outcomes > division.size:
            return division
        wanted = max(DRAWS_FOR_AN_OUTCOME * source.outcomes, source.count / WANTED_PARTS)
        return Division(max(division.size, power_of_two(min(wanted, MOST_DRAWN / work.variables))))

    def fits(self) -> int:
        """About how many tables the CPU would fit, once the repeats in each part are left out."""
        parts = math.ceil(self.source.count / self.divide(()).size)
        return int(min(parts * RARE_REPEATS * self.source.outcomes, self.source.count))

    def _workload(self) -> Workload:
        def peek() -> Rows:
            with residing(None):
                return self.source.tables(0, min(PEEK, self.source.lot))

        return Workload(self.source.count, self.setup.layout.size, peek)

    def fit(self, y: Rows) -> AnySolved:
        layout = self.setup.layout
        if layout.complete:
            return fit_rows(self.setup, y, True, self.budget)
        tables = (Cells(layout.indices(row > 0), row[row > 0], layout.labels) for row in y)
        return solve_apart(self.setup.whole, tables, self.budget)

    def run(self, first: int, count: int) -> PyTree:
        """Draw, fit and reduce so many replicates."""
        y = self.source.tables(first, count)
        if self.source.outcomes > RARE_REPEATS * count:
            repeats = Repeats(1.0 * (jnp.arange(len(y)) < count) if resident() else np.ones(count))
        elif resident():
            y, repeats = distinct_in_place(y)
        else:
            firsts, repeats = distinct(y)
            y = y.take(firsts, 0)
        return jax.device_get(self.reduce(Replicates(self.fit(y), repeats, count)))
