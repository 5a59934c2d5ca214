"""How the fit of one table ended."""

import enum

import numpy as np
from numpy.typing import ArrayLike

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
    NOT_SMOOTH = 7
    SINGULAR = 8
    UNVERIFIED = 9
    NO_MAXIMUM = 10

    @property
    def message(self) -> str:
        """The cause and the remedy."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "the optimality conditions hold",
    Status.ITERATION_LIMIT: (
        "no maximum was reached within the iteration budget; raise max_iterations, and check "
        "that the functions are twice differentiable and have a slope where they are zero"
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
    Status.NOT_SMOOTH: (
        "the answer lies on a corner or jump of a function, where this analysis cannot find it "
        "or is not defined; write the function with max, min and abs, outside any loop, and use "
        'method="likelihood" if the model itself has the corner'
    ),
    Status.SINGULAR: (
        "a constraint, or the statistic at the tested value, is at its least or greatest there "
        "or has no slope, so it stands for several equations and its df cannot be told; write "
        "those equations as h: a - b for (a - b)² or a sum of abs(a - b), log odds ratios for "
        "zero mutual information, p - 1/k for the greatest entropy"
    ),
    Status.UNVERIFIED: (
        "the answer failed its last check against the functions as they were written; look for "
        "a function that jumps, or that loses its digits to rounding as 1 - p can"
    ),
    Status.NO_MAXIMUM: (
        "no finite maximum exists: the likelihood keeps rising as parameters grow without bound, "
        "which drives an empty cell to zero; merge sparse levels or fit a smaller model"
    ),
}


def status_names(codes: ArrayLike) -> np.ndarray:
    return np.array([status.name.lower() for status in Status])[np.asarray(codes)]
