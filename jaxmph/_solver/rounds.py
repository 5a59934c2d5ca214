"""Newton's attempts on the tables that are due them, in rounds.

A round makes as many attempts side by side as there are rows for, and then takes their results as
if they had come in turn. So the answer does not depend on how many there was room for.
"""

from typing import NamedTuple

import jax
from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import maybe_any
from .._runtime.blocks import Sizes
from .._runtime.chunks import choose, flagged_rows
from .._runtime.namespace import for_loop, on_numpy, while_any, xp
from .._runtime.pooling import pooled
from .._runtime.stages import stage
from . import optima
from .attempts import attempt, blank_state, is_running, solution_of
from .barrier import State
from .problem import Problem
from .solution import Block, Solution, better, failing
from .status import RUNNING, SKIPPED, Status


class _Progress(NamedTuple):
    """With a row for each table."""

    best: Solution
    pending: Array
    number: Array  # of its next attempt


class _Round(NamedTuple):
    """With a row for each attempt: the first of every pending table, then the second, and so on."""

    state: State
    block: Block
    numbers: Array


@stage("sizes", nests=True)
def newton(
    problem: Problem,
    block: Block,
    solution: Solution,
    pending: Array,
    phase: Array,
    budget: Array,
    sizes: Sizes,
) -> tuple[Solution, Array]:
    """Phase 0 makes one attempt and phase 1 the restarts. Also gives the tables still unsolved."""
    how = {"sizes": sizes, "busy": pending}

    def advance(state: State, data: tuple[Block, Array]) -> State:
        return _advance(problem, data[0], state, data[1], budget=budget, **how)

    def one_round(progress: _Progress) -> _Progress:
        state, *data = _plan(problem, block, progress, phase=phase, **how)
        state = pooled(advance, state, tuple(data), is_running(state))
        if sizes.tail:
            state = pooled(advance, state, tuple(data), is_running(state))
        return _take(problem, block, progress, state, phase=phase, **how)

    first = optima.FROM_ANCHOR if block.start is None else optima.FROM_DATA
    numbers = xp.full(len(pending), xp.where(phase == 0, optima.NEWTON, first), int)
    start = _Progress(solution, pending, numbers)
    solution = while_any(lambda progress: progress.pending, one_round, start).best
    return _conclude((), block, solution, pending, **how)


@stage("sizes")
def _plan(
    problem: Problem, block: Block, progress: _Progress, phase: Array, sizes: Sizes
) -> _Round:
    tables, ahead = progress.pending.sum(), _ahead(progress, phase, sizes)
    places = xp.arange(tables * ahead if on_numpy() else len(progress.pending))
    rows, later = flagged_rows(progress.pending)[places % tables], places // tables
    block, (best, _, next_number) = jax.tree.map(lambda x: x[rows], (block, progress))
    numbers = next_number + later
    tried = (later < ahead) & _is_wanted(problem, best, numbers)
    tried = tried & ((later == 0) | _goes_on(problem, best, numbers, phase))
    status = xp.where(tried, RUNNING, SKIPPED).astype(xp.int32)
    return _Round(blank_state(problem, block.counts, status)._replace(m=best.m), block, numbers)


def _ahead(progress: _Progress, phase: Array, sizes: Sizes) -> Array:
    """How many attempts of each pending table a round has rows for."""
    rows = sizes.at_once if on_numpy() else len(progress.pending)
    most = xp.where(phase == 0, 1, optima.MOST_ATTEMPTS)
    return xp.clip(rows // progress.pending.sum(), 1, most)


@stage("sizes")
def _advance(
    problem: Problem, block: Block, state: State, numbers: Array, budget: Array, sizes: Sizes
) -> State:
    return attempt(problem, block, state, numbers, budget, sizes.for_newton)


@stage("sizes")
def _take(
    problem: Problem, block: Block, origin: _Progress, state: State, phase: Array, sizes: Sizes
) -> _Progress:
    tried = state.status != SKIPPED
    found = solution_of(state, tried & (problem.geometry == "curved"))
    tables, places = origin.pending.sum(), xp.maximum(origin.pending.cumsum() - 1, 0)

    def take_one(later: Array, progress: _Progress) -> _Progress:
        best, pending, number = progress
        due = pending & (number == origin.number + later)
        if not maybe_any(due):
            return progress
        rows, wanted = places + later * tables, _is_wanted(problem, best, number)
        # An attempt that began from a fit which has since been beaten must be made again.
        fresh = (later == 0) | (number >= optima.SCATTERED) | (best.g2 == origin.best.g2)
        due = due & (~wanted | (tried[rows] & fresh))
        if maybe_any(due & wanted):
            new = jax.tree.map(lambda x: x[rows], found)
            best = choose(due & wanted, better(best, new, number == optima.NEWTON, block), best)
        number = number + due
        return _Progress(best, pending & (~due | _goes_on(problem, best, number, phase)), number)

    return for_loop(_ahead(origin, phase, sizes), take_one, origin)


def _is_wanted(problem: Problem, best: Solution, number: Array) -> Array:
    """Is there a point in this attempt, given the best fit so far?"""
    solved = best.status == Status.CONVERGED
    zeros = (best.rate[:, : problem.cells] > 0).sum(1) if problem.geometry == "curved" else 0
    from_fit = solved & (zeros > number - optima.NEXT_CELL)
    fixed = (number < optima.FROM_ANCHOR) | (number >= optima.SCATTERED)
    return fixed | xp.where(number < optima.NEXT_CELL, ~solved, from_fit)


def _goes_on(problem: Problem, best: Solution, number: Array, phase: Array) -> Array:
    """Is a table allowed so many attempts?"""
    unsolved = best.status != Status.CONVERGED
    if problem.geometry != "curved":
        return (phase > 0) & unsolved & (number < optima.USUAL_ATTEMPTS)
    rugged = (best.rival < xp.inf) & (best.rival > best.g2 * (1 + tol.SAME_G2))
    allowed = xp.where(unsolved | rugged, optima.MOST_ATTEMPTS, optima.USUAL_ATTEMPTS)
    return (phase > 0) & (number < allowed)


@stage()
def _conclude(_: tuple, block: Block, solution: Solution, pending: Array) -> tuple[Solution, Array]:
    solution = failing(solution, _is_beaten(solution, block), Status.UNVERIFIED)
    return solution, pending & (solution.status != Status.CONVERGED)


def _is_beaten(solution: Solution, block: Block) -> Array:
    """Did an attempt give up at a table of the model that is clearly likelier than the fit?"""
    g2, size = solution.g2, block.counts.sum(1)
    return solution.unfinished < g2 - tol.CLEARLY_LOWER * (1 + g2 + xp.sqrt(g2 * size))
