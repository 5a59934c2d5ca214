"""Hand validated counts to the solver, and report how it went."""

import dataclasses
from typing import Any

import jax
import numpy as np

from .._errors import FitError, FitWarning, InputError, warn
from .._inference.regularity import is_singular
from .._solver.blocks import batch_sizes, float_copy
from .._solver.compiled import array_module, is_traced, maybe_any
from .._solver.implicit import solve_differentiably
from .._solver.kinks import Smoothness
from .._solver.problem import Problem
from .._solver.schedule import Block, Solution, failing
from .._solver.status import Status
from .counts import first_cell
from .kernels import BUDGET, run_kernel, run_solver
from .layout import Layout
from .setup import Setup
from .solved import Solved

UNCERTIFIED = (
    "the margins overlap too much for an exact search of the empty cells, so a better fit may exist"
)
CREEPING = 12  # iterations
AT_THE_DATA = 1e-9  # a G²


def variables(layout: Layout, counts: Any, batch: bool) -> Any:
    """The counts as the solver orders them, in an array of our own."""
    y = float_copy(layout.gather(counts))
    if layout.space.impossible is None:
        return y
    stray = (counts != 0) & layout.space.impossible
    if is_traced(counts):
        return array_module(y).where(stray.reshape(len(y), -1).any(1, keepdims=True), np.nan, y)
    if stray.any():
        where = first_cell(np.asarray(stray), layout.labels, batch)
        raise InputError(f"{where} is a structural zero, but its count is {counts[stray][0]:g}")
    return y


def fit_rows(setup: Setup, y: Any, batch: bool, start: Any = None, budget: int = BUDGET) -> Solved:
    """Fit rows of variables, without raising or warning."""
    problem = setup.shortcut or setup.problem
    if problem.slacks:
        y, start = (
            x if x is None else array_module(x).pad(x, [(0, 0), (0, problem.slacks)])
            for x in (y, start)
        )
    block = Block(y, start)
    if is_traced(block) or setup.traced:
        width = batch_sizes(problem).width if batch else 1
        solution = solve_differentiably(problem, block, budget, width)
    else:
        solution = run_solver(problem, block, batch, budget=budget)
        setup.watch(problem, block, solution)
    if setup.df or (setup.df is None and problem.rows > problem.slacks):
        solution = unless_singular(problem, block, solution, batch)
    return Solved(setup, y, solution, batch, budget=budget)


def unless_singular(problem: Problem, block: Block, solution: Solution, batch: bool) -> Solution:
    """Fail the tables at whose fit the number of equalities is not the df."""
    if problem.geometry != "curved":
        return solution
    # Newton only creeps towards a point with no slope, so a quick fit is regular unless it began
    # there. One that gave up on the way is told why.
    selected = (solution.iterations >= CREEPING) | (solution.g2 < AT_THE_DATA)
    if problem.smoothness != Smoothness():  # a corner can be reached at once
        selected = array_module(selected).ones_like(selected)
    if not maybe_any(selected):
        return solution
    data = block.counts, solution
    if is_traced((problem, data)):
        problem, data = jax.lax.stop_gradient((problem, data))
        return failing(solution, _singular(problem, data, batch), Status.SINGULAR)
    singular, rows = np.zeros(len(selected), bool), np.flatnonzero(selected)
    singular[rows] = _singular(problem, jax.tree.map(lambda x: x[rows], data), batch)
    return failing(solution, singular, Status.SINGULAR) if singular.any() else solution


def _singular(problem: Problem, data: tuple[Any, Solution], batch: bool) -> Any:
    y, solution = data
    gave_up = (solution.unfinished >= 0) & (solution.status == Status.ITERATION_LIMIT)
    selected = (solution.status == Status.CONVERGED) | gave_up
    # Zeros can take a constraint's slope away. If the data are the fit, p is 1 on any df.
    selected &= ~((solution.g2 < AT_THE_DATA) & (y[:, : problem.cells] == 0).any(1))
    if not maybe_any(selected):
        return selected
    return run_kernel(is_singular, (problem,), (y, solution.m, solution.rate), selected, batch)


def generic_fit(fit: Solved) -> Solved:
    """The fit of a table with no zeros and no ties, and the totals of one that was solved."""
    layout, y = fit.setup.layout, fit.y[[fit.converged.argmax()]]
    generic = (y + (y.mean() or 1.0)) * np.random.default_rng(0).uniform(0.5, 1.5, y.shape)
    totals = layout.totals(y)
    generic *= np.where(totals > 0, totals / layout.totals(generic), 1.0)
    return fit_rows(
        dataclasses.replace(fit.setup, watch=Setup.watch), generic, fit.batch, budget=fit.budget
    )


def report_failures(status: Any, batch: bool, what: str) -> None:
    """Raise for one table, and warn once for a batch."""
    if is_traced(status) or not status.any():
        return
    codes, counts = np.unique(np.asarray(status)[status != Status.CONVERGED], return_counts=True)
    if not batch:
        raise FitError(Status(codes[0]).message)
    causes = "; ".join(
        f"{n} because {Status(code).message}" for code, n in zip(codes, counts, strict=True)
    )
    warn(f"{counts.sum()} of {status.size} {what} failed and are NaN: {causes}", FitWarning)


def require_solved(solved: Solved) -> Solved:
    """Raise if the one table was not solved."""
    status, layout = solved.solution.status, solved.setup.layout
    if is_traced(status) or int(status[0]) == Status.CONVERGED:
        return solved
    if status[0] == Status.EMPTY_STRATUM:
        if not solved.y.any():
            raise InputError("the table is empty: every count is zero")
        needed = np.asarray(solved.setup.problem.needed)[: layout.size]
        stratum = layout.stratum[((layout.totals(solved.y)[0] == 0) & needed).argmax()]
        raise InputError(
            f"stratum {layout.space.plan.names[stratum]!r} is empty, but the model depends on it; "
            "drop that stratum or merge it with another"
        )
    report_failures(status, False, "tables")
    return solved


def warn_unless_certified(certified: Any) -> None:
    if not np.all(certified):
        warn(f"this result is not certified: {UNCERTIFIED}", FitWarning)
