"""The one way from a setup and counts to solved tables, on all the cells or on a working set."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from .._errors import InputError
from .._runtime.arrays import AnyArray, Rows, is_traced
from .._runtime.devices import Device, resident
from .._runtime.pacing import one_job
from .._runtime.parts import (
    PEEK,
    GivenDevice,
    Workload,
    as_block,
    choose_devices,
    divide,
    read_device,
    run_parts,
)
from .._runtime.threads import one_blas_thread
from .._solver.strata import with_totals
from .._specification.layers import warn_if_inconsistent
from .._specification.setup import Setup
from .._tables.cells import Cells
from .._tables.counts import Counts, read_counts
from .apart import AnySolved, Part, SolvedApart
from .dense import fit_rows
from .kernels import Attempt
from .solved import Solved
from .working_set import WorkingSet, fit_on_working_set, pays

WORKING_SET = "a large sparse table is fitted on a working set of its cells"


@one_job()
def solve(
    setup: Setup, counts: Counts, budget: int, start: object = None, device: GivenDevice = None
) -> AnySolved:
    """A table that cannot be solved gets its status; nothing is raised for it."""
    asked, traced = read_device(device), counts.traced or setup.traced or is_traced(start)
    if start is None and _on_working_set([setup], counts):
        _only_cpu(asked, WORKING_SET)
        apart = solve_apart(setup, counts.listed(), budget, counts.home)
        solved = apart if counts.batch else apart.first
    elif not setup.layout.complete:
        raise InputError(
            "a start cannot be given for a large table that is fitted through its margins"
        )
    elif traced or not (counts.batch or asked):
        if traced and asked is not None:
            raise InputError("under jit, vmap or grad JAX chooses the device, so leave out device=")
        y = setup.layout.variables(counts.full(), counts.batch)
        solved = _fit(setup, y, counts.batch, budget, _read_start(setup, start, len(y)))
    else:
        solved = _solve_data(setup, counts, budget, start, asked)
    if len(solved) and not counts.traced:
        warn_if_inconsistent(solved.first.setup, solved.first.counts)
    return solved


def _solve_data(
    setup: Setup, counts: Counts, budget: int, start: object, asked: tuple[Device, ...] | None
) -> AnySolved:
    """A batch, or one table for an accelerator, in parts."""
    layout, tables = setup.layout, counts.full()
    layout.require_possible(tables, counts.batch)
    starts = _read_start(setup, start, len(tables))
    work = Workload(len(tables), layout.size, lambda: layout.gather(tables[:PEEK]))
    division = divide(work, devices_for(setup, work, asked) if len(tables) else ())
    keep = division.can_keep(len(tables), layout.size)
    if not division.residences:
        tables = np.asarray(tables)

    def fit_part(first: int) -> Part:
        residence = resident()

        def cut(x: AnyArray) -> AnyArray:
            if residence:
                return as_block(x, first, residence)
            return x[first : first + division.size].astype(float)

        own = starts if starts is None or len(starts) == 1 else cut(starts)
        solved = _fit(setup, layout.gather(cut(tables)), counts.batch, budget, own)
        part = Part(solved, min(division.size, len(tables) - first), residence)
        return part if keep and counts.batch else part.without_blanks()

    firsts = range(0, max(len(tables), 1), division.size)
    placed = [(first, division.residence(number)) for number, first in enumerate(firsts)]
    parts = run_parts(fit_part, placed, len(tables))
    whole = len(parts) == 1 and parts[0].residence is None and counts.home is None
    return parts[0].solved if whole else SolvedApart(parts, counts.home)


def _fit(setup: Setup, y: Rows, batch: bool, budget: int, start: Rows | None) -> Solved:
    if start is not None:
        start = with_totals(start, y, setup.layout.stratum, setup.probes.held)
    return fit_rows(setup, y, batch, budget, start)


def solve_apart(
    setup: Setup, tables: Iterable[Cells], budget: int, home: Device | None = None
) -> SolvedApart:
    fits = (fit_on_working_set([setup], table, budget)[0] for table in tables)
    return SolvedApart(list(map(Part.of, fits)), home)


def devices_for(
    setup: Setup, work: Workload, asked: tuple[Device, ...] | None
) -> tuple[Device, ...]:
    """The accelerators for a job, given those that the user ``asked`` for."""
    if not setup.layout.complete:
        return _only_cpu(asked, WORKING_SET)
    if setup.problem.smoothness.in_pieces:
        return _only_cpu(asked, "a model with kinks is fitted piece by piece")
    return choose_devices(asked, work)


def _only_cpu(asked: tuple[Device, ...] | None, method: str) -> tuple[()]:
    if asked:
        raise InputError(f"{method}, which is done only on the CPU; leave out device=")
    return ()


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


def _read_start(setup: Setup, start: object, tables: int) -> Rows | None:
    """A user's starting table, or one for each of so many, as variables."""
    if start is None:
        return None
    if setup.problem.parametric:
        raise InputError("a Parametric model takes its start when it is made")
    layout, shape = setup.layout, np.shape(start)  # type: ignore
    given = read_counts(start, batch=len(shape) > len(layout.labels.shape), name="starting values")
    if given.labels.shape != layout.labels.shape or len(given.tables) not in (1, tables):
        raise InputError(f"start has shape {shape}, but the table has shape {layout.labels.shape}")
    values = given.full()
    return layout.gather(values if given.traced else np.asarray(values)).astype(float)
