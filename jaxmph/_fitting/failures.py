"""Raise or warn where tables were not solved."""

import numpy as np

from .._errors import FitError, FitWarning, InputError, warn
from .._runtime.arrays import AnyArray, is_traced
from .._solver.status import Status
from .solved import Solved

UNCERTIFIED = (
    "the margins overlap too much for an exact search of the empty cells, so a better fit may exist"
)


def report_failures(status: AnyArray, batch: bool, what: str) -> None:
    """Raise for one table, and warn once for a batch."""
    if is_traced(status) or not (status := np.asarray(status)).any():
        return
    codes, counts = np.unique(status[status != Status.CONVERGED], return_counts=True)
    if not batch:
        raise FitError(Status(codes[0]).message)
    causes = "; ".join(
        f"{n} because {Status(code).message}" for code, n in zip(codes, counts, strict=True)
    )
    warn(f"{counts.sum()} of {status.size} {what} failed and are NaN: {causes}", FitWarning)


def require_solved(solved: Solved) -> None:
    """Raise if the one table was not solved."""
    status, layout = solved.solution.status, solved.setup.layout
    if is_traced(status) or int(status[0]) == Status.CONVERGED:
        return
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


def warn_unless_certified(certified: bool | list[bool]) -> None:
    if not np.all(certified):
        warn(f"this result is not certified: {UNCERTIFIED}", FitWarning)
