"""Hand validated counts to the solver, and report how it went."""

from typing import Any

import numpy as np

from .._errors import FitError, FitWarning, InputError, warn
from .._solver.blocks import batch_sizes, float_copy
from .._solver.compiled import array_module, is_traced
from .._solver.implicit import solve_differentiably
from .._solver.schedule import Block
from .._solver.status import Status
from .counts import first_cell
from .kernels import BUDGET, run_solver
from .layout import Layout
from .setup import Setup
from .solved import Solved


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
        return Solved(setup, y, solve_differentiably(problem, block, budget, width), batch)
    solution = run_solver(problem, block, batch, budget=budget)
    return Solved(setup, y, solution, batch, certified=setup.watch(problem, block, solution))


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
    if not is_traced(status) and status[0] == Status.EMPTY_STRATUM:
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
