"""What the solver takes and gives for a block of tables, and which of two solutions is better."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Int

from .. import _tolerances as tol
from .._runtime.arrays import RowFlags, Rows, RowValues, array_module
from .._runtime.chunks import choose
from .._runtime.namespace import xp
from .likelihood import Aim
from .status import Status


class Block(NamedTuple):
    """The input, with a row for each table."""

    counts: Rows
    start: Rows | None = None
    aim: Aim = ()
    piece: tuple = ()


class Solution(NamedTuple):
    """The output, with a row for each table."""

    m: Rows  # the fit, but with vanishing cells at about the barrier
    rate: Rows  # 0 for a cell with mass; otherwise the power of the barrier that it vanishes as
    barrier: RowValues
    g2: RowValues
    rival: RowValues  # the G² of the best other maximum found, or infinity
    unfinished: RowValues  # the least G² of a table of the model at which an attempt gave up
    error: RowValues
    iterations: Int[Any, " tables"]
    status: Int[Any, " tables"]
    suspect: RowFlags  # might the maximum have been only local?


def failing(solution: Solution, flags: RowFlags, status: Status) -> Solution:
    """Give the flagged tables this status, and no G²."""
    library = array_module((solution.status, flags))
    return solution._replace(
        status=library.where(flags, status, solution.status).astype(solution.status.dtype),
        g2=library.where(flags, np.nan, solution.g2),
    )


def is_higher(new: Solution, best: Solution, block: Block) -> Array:
    """Is ``new`` a maximum, and the first or the higher by more than rounding?"""
    lower = new.g2 < best.g2 * (1 - tol.TIE) - tol.TIE_PER_COUNT * block.counts.sum(1)
    return (new.status == Status.CONVERGED) & ((best.status != Status.CONVERGED) | lower)


def better(best: Solution, new: Solution, first: Array | bool, block: Block) -> Solution:
    """Keep the higher maximum, the earlier of two that tie, and note the other.

    The ``first`` attempt is kept even if it failed, since where it stopped is a clue.
    """
    had, found = best.status == Status.CONVERGED, new.status == Status.CONVERGED
    size, wins = block.counts.sum(1), is_higher(new, best, block)
    apart = (
        abs(new.m - best.m) > tol.APART * (new.m + best.m) + tol.APART_OVERALL * size[:, None]
    ).any(1)
    loser = xp.where(had & found & apart, xp.where(wins, best.g2, new.g2), xp.inf)
    # Of several failures, the one that got furthest is the most telling; they are in that order.
    failure = xp.where(first, new.status, xp.minimum(best.status, new.status))
    return choose(wins | (first & ~had), new, best)._replace(
        rival=xp.minimum(xp.minimum(best.rival, new.rival), loser),
        unfinished=xp.fmin(best.unfinished, new.unfinished),
        status=xp.where(had | found, Status.CONVERGED, failure).astype(best.status.dtype),
        iterations=best.iterations + new.iterations,
    )
