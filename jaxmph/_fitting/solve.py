"""The one way from a setup and counts to solved tables, on all the cells or on a working set."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from .._errors import InputError
from .._runtime.arrays import Rows
from .._runtime.pacing import one_job
from .._runtime.threads import one_blas_thread
from .._solver.strata import with_totals
from .._specification.layers import warn_if_inconsistent
from .._specification.setup import Setup
from .._tables.cells import Cells
from .._tables.counts import Counts, read_counts
from .dense import fit_rows
from .kernels import Attempt
from .solved import AnySolved, Solved, SolvedApart
from .working_set import WorkingSet, fit_on_working_set, pays


@one_job()
def solve(setup: Setup, counts: Counts, budget: int, start: object = None) -> AnySolved:
    """A table that cannot be solved gets its status; nothing is raised for it."""
    if start is None and _on_working_set([setup], counts):
        apart = solve_apart(setup, counts.listed(), budget)
        solved = apart if counts.batch else apart.first
    elif setup.layout.complete:
        y = setup.layout.variables(counts.full(), counts.batch)
        solved = fit_rows(setup, y, counts.batch, budget, _read_start(setup, start, y))
    else:
        raise InputError(
            "a start cannot be given for a large table that is fitted through its margins"
        )
    if len(solved) and not counts.traced:
        warn_if_inconsistent(solved.first.setup, solved.first.y)
    return solved


def solve_apart(setup: Setup, tables: Iterable[Cells], budget: int) -> SolvedApart:
    return SolvedApart([fit_on_working_set([setup], table, budget)[0] for table in tables])


def solve_together(setups: Sequence[Setup], counts: Counts, budget: int) -> list[Solved]:
    """One table under several models, on the same variables."""
    if _on_working_set(setups, counts):
        fits = fit_on_working_set(setups, counts.listed()[0], budget)
    else:
        y = setups[0].layout.variables(counts.full(), False)
        fits = [fit_rows(setup, y, False, budget) for setup in setups]
    for fit in fits:
        warn_if_inconsistent(fit.setup, fit.y)
    return fits


class Question(Protocol):
    """A further problem about tables that have been fitted."""

    def attempt(self, fit: Solved) -> Attempt: ...


class Refits:
    """Solves further problems. Where one needs more cells, ``fit`` moves to those too."""

    def __init__(self, fit: Solved) -> None:
        self.fit = fit
        self._cells = None if fit.setup.layout.complete else WorkingSet.around(fit)

    def solve(self, question: Question) -> Attempt:
        if self._cells is None:
            return question.attempt(self.fit)
        with one_blas_thread:
            while True:
                attempt = question.attempt(self.fit)
                self._cells.markets[0].note(attempt)
                if not self._cells.grow():
                    return attempt
                (self.fit,) = self._cells.fit(self.fit.budget)


def _on_working_set(setups: Sequence[Setup], counts: Counts) -> bool:
    if not all(setup.layout.complete for setup in setups):
        return True
    return all(pays(setup, counts) for setup in setups)


def _read_start(setup: Setup, start: object, y: Rows) -> Rows | None:
    """A user's starting table or tables as variables, with the totals that are imposed."""
    if start is None:
        return None
    if setup.problem.parametric:
        raise InputError("a Parametric model takes its start when it is made")
    layout, shape = setup.layout, np.shape(start)  # type: ignore
    given = read_counts(start, batch=len(shape) > len(layout.labels.shape), name="starting values")
    if given.labels.shape != layout.labels.shape or len(given.tables) not in (1, len(y)):
        raise InputError(f"start has shape {shape}, but the table has shape {layout.labels.shape}")
    values = layout.gather(given.full()).astype(float)
    return with_totals(values, y, layout.stratum, setup.probes.held)
