"""How the fit of one table ended."""

import enum

RUNNING = -1
SKIPPED = -2


class Status(enum.IntEnum):
    """The outcome for one table. Every outcome but ``CONVERGED`` comes with NaN results."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    INFEASIBLE = 2
    NOT_FINITE = 3
    EMPTY_STRATUM = 4
    INVALID_COUNTS = 5
    UNDEFINED = 6

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "the optimality conditions hold",
    Status.ITERATION_LIMIT: (
        "no maximum was reached within the iteration budget; raise max_iterations, give a "
        "start, and check that the functions are twice differentiable and that no "
        "parameter needs to be infinite"
    ),
    Status.INFEASIBLE: (
        "the model is infeasible: no table was found that satisfies it and gives the observed "
        "cells positive probability; look for constraints that contradict each other or the "
        "fixed totals"
    ),
    Status.NOT_FINITE: (
        "a function of the model or its derivative is not finite at any table tried; look for "
        "a division by zero, or the log or root of a negative number"
    ),
    Status.EMPTY_STRATUM: (
        "the model depends on a stratum that is empty; drop that stratum or merge it with another"
    ),
    Status.INVALID_COUNTS: "a count is negative, not finite, or lies in a structural zero",
    Status.UNDEFINED: "the statistic is undefined for this table, as 0/0 is",
}
