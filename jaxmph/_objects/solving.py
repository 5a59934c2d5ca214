"""Hand validated counts to the solver, and report how it went."""

from typing import Any

import numpy as np

from .._errors import FitError, FitWarning, InputError, warn
from .._solver.blocks import ONE_TABLE, batch_sizes, over_blocks
from .._solver.compiled import array_module, is_traced
from .._solver.implicit import solve_differentiably
from .._solver.schedule import Block, solve
from .._solver.status import Status
from .counts import first_cell
from .fit import Fit
from .setup import Setup

BUDGET = 200


def variables(setup: Setup, counts: Any, batch: bool) -> Any:
    """The counts as the solver orders them, in an array of our own."""
    layout, xp = setup.layout, array_module(counts)
    y = layout.gather(counts).astype(float)
    if layout.size < np.prod(layout.labels.shape):
        stray = (counts != 0) & (layout.scatter(np.ones(layout.size)) == 0)
        if xp is not np:
            y = xp.where(stray.reshape(len(y), -1).any(1, keepdims=True), np.nan, y)
        elif stray.any():
            where = first_cell(stray, layout.labels, batch)
            raise InputError(f"{where} is a structural zero, but its count is {counts[stray][0]:g}")
    return xp.pad(y, [(0, 0), (0, setup.problem.slacks)]) if setup.problem.slacks else y


def fit_tables(setup: Setup, y: Any, batch: bool, start: Any = None, budget: int = BUDGET) -> Fit:
    """Fit rows of variables, without raising or warning."""
    problem, block = setup.problem, Block(y, start)
    sizes = batch_sizes(problem) if batch else ONE_TABLE
    if is_traced(block) or setup.traced:
        return Fit(setup, y, solve_differentiably(problem, block, budget, sizes.width), batch)

    def job(block: Block, selected: Any) -> Any:
        return solve(problem, block, selected, budget, sizes.width)

    return Fit(setup, y, over_blocks(job, block, np.ones(len(y), bool), sizes.block), batch)


def report_failures(status: Any, batch: bool, what: str, empty_stratum: Any = None) -> None:
    """Raise for one table, and warn once for a batch."""
    if is_traced(status) or not status.any():
        return
    codes, counts = np.unique(status[status != Status.CONVERGED], return_counts=True)
    if batch:
        causes = "; ".join(f"{n} because {Status(code).message}" for code, n in zip(codes, counts, strict=True))
        warn(f"{counts.sum()} of {status.size} {what} failed and are NaN: {causes}", FitWarning)
    elif codes[0] == Status.EMPTY_STRATUM and empty_stratum:
        raise InputError(empty_stratum())
    else:
        raise FitError(Status(codes[0]).message)


def name_empty_stratum(fit: Fit) -> str:
    layout, needed = fit._setup.layout, np.asarray(fit._setup.problem.needed)
    if not fit._y.any():
        return "the table is empty: every count is zero"
    stratum = layout.stratum[((layout.totals(fit._y)[0] == 0) & needed[: layout.size]).argmax()]
    return (
        f"stratum {layout.names[stratum]!r} is empty, but the model depends on it; drop that "
        "stratum or merge it with another"
    )
