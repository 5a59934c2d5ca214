"""Solve a large sparse table on a few of its cells, adding those that the maximum needs.

An empty cell stays at zero unless its multiplier is negative. So once no cell outside the working
set has a negative multiplier, the answer on the set is the answer on the whole table.
"""

import math
from collections.abc import Sequence

import numpy as np

from .._errors import FitError
from .._runtime.progress import report
from .._runtime.threads import one_blas_thread
from .._specification.limits import require_jacobian_room
from .._specification.restricting import restrict
from .._specification.setup import Setup
from .._tables import searching
from .._tables.cells import Cells
from .._tables.counts import Counts
from .._tables.layout import Subset, stray_count
from .dense import attempt_fit, conclude
from .pricing import Market
from .solved import Solved

SMALLEST = 1000  # cells; a smaller table is solved whole
SPARSE = 0.25  # and so is one with more than this share of its cells observed
MOST_ROUNDS = 200
PRUNING_ROUNDS = 12  # unused cells are dropped at first; keeping them all later ensures an end
TIE_ROUNDS = 2
LEAST_STEP = 64  # cells added in a round, beside two for each constraint


def pays(setup: Setup, counts: Counts) -> bool:
    """Should these tables go this way, although all their cells could be held?"""
    problem, cells = setup.problem, setup.layout.space.possible_cells
    if cells <= SMALLEST or problem.in_blocks or problem.parametric or problem.logarithmic:
        return False
    if setup.traced or counts.traced or not len(counts.tables):
        return False
    return counts.observed_cells() < SPARSE * cells


def fit_on_working_set(setups: Sequence[Setup], table: Cells, budget: int) -> list[Solved]:
    """Fit each model on ever more cells, until none wants another."""
    cells = WorkingSet.of(setups, table)
    with one_blas_thread:
        while True:
            fits = cells.fit(budget)
            if not cells.grow():
                return fits


class WorkingSet:
    """The cells on which one table is being solved, under one model or several."""

    markets: list[Market]  # one for each model
    _y: np.ndarray

    def __init__(self, setups: Sequence[Setup], table: Cells) -> None:
        self._setups, self._table, self._rng = setups, table, np.random.default_rng(0)
        self._rows = max(setup.problem.rows for setup in setups)
        self._step = LEAST_STEP + 2 * self._rows
        self._kept, self._size, self._rounds, self._ties_left = table.indices, -1, 0, TIE_ROUNDS

    @classmethod
    def of(cls, setups: Sequence[Setup], table: Cells) -> "WorkingSet":
        """The observed cells, and some others at random."""
        space = setups[0].layout.space
        if (
            space.impossible is not None
            and (stray := space.impossible[tuple(table.indices.T)]).any()
        ):
            raise stray_count(
                f"cell {space.labels.cell(table.indices[stray][0])}", table.counts[stray][0]
            )
        cells = cls(setups, table)
        cells._lay_out()
        return cells

    @classmethod
    def around(cls, fit: Solved) -> "WorkingSet":
        """The cells on which a fit was found."""
        layout, observed = fit.setup.layout, fit.y[0] > 0
        cells = cls(
            [fit.setup.whole], Cells(layout.indices(observed), fit.y[0, observed], layout.labels)
        )
        market = Market(fit.setup, cells._step, cells._rng)
        market.used |= fit.m[0] > 0
        cells.markets, cells._kept, cells._size = [market], market.members, len(market.members)
        return cells

    def fit(self, budget: int) -> list[Solved]:
        fits = []
        for market in self.markets:
            attempt = attempt_fit(market.setup, self._y, False, budget)
            market.note(attempt)
            fits.append(conclude(market.setup, attempt, False, budget))
        return fits

    def grow(self) -> bool:
        """Add the cells that the solutions so far have wanted; False if there are none."""
        wanted = [cells for market in self.markets for cells in market.wanted if len(cells)]
        if not wanted and self._ties_left:  # the fit must have the largest support that it can
            wanted = [cells for market in self.markets for cells in market.ties if len(cells)]
            self._ties_left -= bool(wanted)
        if not wanted:
            return False
        self._rounds += 1
        if self._rounds >= MOST_ROUNDS:
            raise FitError(
                f"the search for empty cells that need mass did not end in {MOST_ROUNDS} rounds"
            )
        earlier = [] if self._rounds <= PRUNING_ROUNDS else [self._kept]
        used = [market.used_cells for market in self.markets]
        self._kept = searching.distinct(
            np.concatenate([self._table.indices, *earlier, *used, *wanted])
        )
        self._lay_out()
        report(f"round {self._rounds + 1}, on {self._size:,} cells")
        return True

    def _lay_out(self) -> None:
        if len(self._kept) > self._size:  # few sizes, so that few are compiled
            self._size = int(2 ** (math.ceil(2 * math.log2(len(self._kept) + self._step)) / 2))
        require_jacobian_room(self._rows, self._size)
        filling = searching.random_cells(self._setups[0].layout.space, 4 * self._size, self._rng)
        cells = searching.distinct(np.concatenate([self._kept, filling]))[: self._size]
        layouts = [Subset.holding(setup.layout.space, cells) for setup in self._setups]
        layout, places = layouts[0]
        self._y = np.zeros((1, layout.size))
        self._y[0, places[: len(self._table.counts)]] = self._table.counts
        self.markets = [
            Market(restrict(setup, layout), self._step, self._rng)
            for setup, (layout, _) in zip(self._setups, layouts, strict=True)
        ]
