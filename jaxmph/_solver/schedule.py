"""Solve a block of tables: scoring first, Newton for the rest, then restarts for the suspects.

Called with data, each stage is compiled only when a table needs it.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from .. import _tolerances as tol
from .._runtime.arrays import RowFlags, Rows, RowValues, array_module, is_traced, maybe_any
from .._runtime.chunks import choose, map_selected, tables_first, tables_last, update_selected
from .._runtime.compiled import FEW_CELLS, compiled
from . import optima
from .barrier import State, take_limit
from .check import last_check
from .iterate import iterate
from .likelihood import Aim
from .problem import Problem
from .status import RUNNING, SKIPPED, Status

SCORING_BUDGET = 30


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


def is_quick(problem: Problem, selected: Array) -> bool:
    return len(selected) == 1 and problem.cells < FEW_CELLS


def solve_smooth(
    problem: Problem,
    block: Block,
    selected: Array,
    budget: int,
    width: int,
    restart: Array | int,
    doubted: Array | None = None,
) -> Solution:
    """Fit the selected tables of a block, ``width`` at a time, taking no heed of kinks.

    The ``doubted`` ones are restarted however good their first fit looks.
    """
    how = {"width": width, "quick": is_quick(problem, selected)}
    solution, unsolved = _score(problem, block, selected, budget, **how)
    if doubted is None and not (maybe_any(unsolved) or maybe_any(solution.suspect)):
        return solution
    if problem.is_free:
        return solution
    curved = problem.geometry == "curved"

    def phase(number: Array | int, carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        solution, pending = carry
        if maybe_any(pending):
            solution, pending = _newton(problem, block, solution, pending, number, budget, **how)
        if curved and (is_traced(number) or number == 0) and maybe_any(solution.suspect):
            solution, pending = _screen(problem, block, solution, pending, number, **how)
        return solution, pending if doubted is None else pending | doubted

    phases = 1 + restart
    if is_traced(solution):  # a loop, so that Newton is compiled once
        return lax.fori_loop(0, phases, phase, (solution, unsolved))[0]
    carry = solution, unsolved
    for number in range(phases):
        carry = phase(number, carry)
    return carry[0]


@compiled("width")
def _score(
    problem: Problem, block: Block, selected: Array, budget: Array, width: int
) -> tuple[Solution, Array]:
    """The solution so far, and the tables left for Newton."""
    y = block.counts
    status = jnp.where(selected, problem.input_status(y.T), SKIPPED).astype(jnp.int32)
    wanted = status == RUNNING
    state = _blank(problem, y, status)
    suspect = jnp.zeros_like(wanted)
    if problem.is_free:
        state = choose(wanted, _saturated(problem, y, state), state)
    elif not problem.slacks:
        budget = jnp.minimum(budget, SCORING_BUDGET)
        state = _attempt(problem, block, state, optima.SCORING, budget, width)
        if problem.geometry == "curved":
            near = optima.near_data(problem.tables(y.T), tables_last(state))
            suspect = (state.status == Status.CONVERGED) & (~near | _never_cleared(problem, block))
    return _solution(state, suspect), wanted & (state.status != Status.CONVERGED)


@compiled("width")
def _newton(
    problem: Problem,
    block: Block,
    solution: Solution,
    pending: Array,
    phase: Array,
    budget: Array,
    width: int,
) -> tuple[Solution, Array]:
    """Phase 0 makes one attempt and phase 1 the restarts. Also gives the tables still unsolved."""
    curved = problem.geometry == "curved"

    def attempt(carry: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        best, pending, number = carry
        solved = best.status == Status.CONVERGED
        zeros = (best.rate[:, : problem.cells] > 0).sum(1) if curved else 0
        tried = pending & jnp.select(
            [number < optima.FROM_ANCHOR, number < optima.NEXT_CELL, number < optima.SCATTERED],
            [True, ~solved, solved & (zeros > number - optima.NEXT_CELL)],
            True,
        )
        status = jnp.where(tried, RUNNING, SKIPPED).astype(jnp.int32)
        state = _blank(problem, block.counts, status)
        state = _attempt(problem, block, state._replace(m=best.m), number, budget, width)
        new = _solution(state, tried & curved)
        best = choose(tried, better(best, new, number == optima.NEWTON, block), best)
        unsolved = best.status != Status.CONVERGED
        rugged = (best.rival < jnp.inf) & (best.rival > best.g2 * (1 + tol.SAME_G2))
        allowed = jnp.where(unsolved | rugged, optima.MOST_ATTEMPTS, optima.USUAL_ATTEMPTS)
        if not curved:
            allowed = jnp.where(unsolved, optima.USUAL_ATTEMPTS, 0)
        return best, pending & (phase > 0) & (number + 1 < allowed), number + 1

    first = optima.FROM_ANCHOR if block.start is None else optima.FROM_DATA
    start = solution, pending, jnp.where(phase == 0, optima.NEWTON, first)
    solution = lax.while_loop(lambda carry: carry[1].any(), attempt, start)[0]
    solution = failing(solution, _is_beaten(solution, block), Status.UNVERIFIED)
    return solution, pending & (solution.status != Status.CONVERGED)


@compiled("width")
def _screen(
    problem: Problem, block: Block, solution: Solution, unsolved: Array, phase: Array, width: int
) -> tuple[Solution, Array]:
    """Clear the suspects that pass the test of curvature; give the tables to restart."""

    def concave(data: tuple[Block, Solution]) -> Array:
        block, solution = data
        tables = problem.tables(block.counts, block.aim, block.piece)
        return optima.lagrangian_is_concave(problem, tables, solution.m, solution.barrier)

    tested = solution.suspect & ~unsolved & (phase == 0) & (not _never_cleared(problem, block))
    suspect = solution.suspect & ~map_selected(concave, (block, solution), tested, width)
    return solution._replace(suspect=suspect), unsolved | suspect


def _never_cleared(problem: Problem, block: Block) -> bool:
    """A fit from a given start is always compared with fits from ours, and no test of curvature
    holds for a rough function."""
    return (block.start is not None and not problem.seeks_end) or problem.smoothness.rough


def _attempt(
    problem: Problem, block: Block, state: State, number: Array | int, budget: Array, width: int
) -> State:
    """Iterate the running tables to the end, gathering the stragglers of each pass."""
    second_order = not isinstance(number, int)

    def update(state: State, block: Block, only_chunk: Array) -> State:
        tables = problem.tables(block.counts, block.aim, block.piece)
        fresh = (state.iterations == 0) & (state.status == RUNNING)
        first = optima.first_state(problem, tables, block.start, state.m, number)
        state = jax.tree.map(lambda a, b: jnp.where(fresh, a, b), first, state)
        leave = jnp.where(only_chunk, 0, width // 3)
        state = iterate(problem, tables, state, second_order, budget, leave)
        return last_check(problem, tables, take_limit(problem, tables, state), second_order)

    def one_pass(state: State) -> State:
        return update_selected(update, state, block, state.status == RUNNING, width)

    if len(state.status) <= width:
        return one_pass(state)
    return lax.while_loop(lambda state: (state.status == RUNNING).any(), one_pass, state)


def _blank(problem: Problem, counts: Array, status: Array) -> State:
    numbers = dict.fromkeys(State._fields, jnp.full(len(counts), np.nan))
    cells = jnp.full(counts.shape, np.nan)
    return State(**numbers)._replace(
        m=cells,
        rate=cells,
        iterations=jnp.zeros_like(status),
        status=status,
        leeway=cells[:, problem.cells :],
    )


def _saturated(problem: Problem, y: Array, state: State) -> State:
    """With no constraint the data are the fit."""
    tables = problem.tables(y.T)
    barrier = tol.FINAL_BARRIER * tables.smallest_count
    m = tables_first(tables.targets(barrier))
    zero = jnp.zeros_like(barrier)
    return state._replace(
        m=m,
        rate=tables.empty.T.astype(float),
        barrier=barrier,
        error=zero,
        g2=zero,
        status=jnp.full_like(state.status, Status.CONVERGED),
    )


def _solution(state: State, suspect: Array) -> Solution:
    kept = {name: getattr(state, name) for name in Solution._fields if name in State._fields}
    solved = state.status == Status.CONVERGED
    return Solution(
        **kept | {"g2": jnp.where(solved, state.g2, jnp.nan)},
        rival=jnp.full_like(state.g2, jnp.inf),
        unfinished=jnp.where(solved, jnp.nan, state.g2),
        suspect=suspect,
    )


def failing(solution: Solution, flags: RowFlags, status: Status) -> Solution:
    """Give the flagged tables this status, and no G²."""
    xp = array_module((solution.status, flags))
    return solution._replace(
        status=xp.where(flags, status, solution.status).astype(solution.status.dtype),
        g2=xp.where(flags, np.nan, solution.g2),
    )


def _is_beaten(solution: Solution, block: Block) -> Array:
    """Did an attempt give up at a table of the model that is clearly likelier than the fit?"""
    g2, size = solution.g2, block.counts.sum(1)
    return solution.unfinished < g2 - tol.CLEARLY_LOWER * (1 + g2 + jnp.sqrt(g2 * size))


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
    loser = jnp.where(had & found & apart, jnp.where(wins, best.g2, new.g2), jnp.inf)
    # Of several failures, the one that got furthest is the most telling; they are in that order.
    failure = jnp.where(first, new.status, jnp.minimum(best.status, new.status))
    return choose(wins | (first & ~had), new, best)._replace(
        rival=jnp.minimum(jnp.minimum(best.rival, new.rival), loser),
        unfinished=jnp.fmin(best.unfinished, new.unfinished),
        status=jnp.where(had | found, Status.CONVERGED, failure).astype(best.status.dtype),
        iterations=best.iterations + new.iterations,
    )
