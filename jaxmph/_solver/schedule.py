"""Solve a block of tables: scoring first, Newton for the rest, then restarts for the suspects.

Called with data, each stage runs only if a table needs it.
"""

import jax
import numpy as np
from jax import Array, lax

from .. import _tolerances as tol
from .._runtime.arrays import is_traced, maybe_any
from .._runtime.blocks import Sizes
from .._runtime.chunks import (
    choose,
    map_selected,
    narrowed,
    tables_first,
    tables_last,
    update_selected,
)
from .._runtime.namespace import merged, on_numpy, while_loop, xp
from .._runtime.stages import stage
from . import optima
from .barrier import State, take_limit
from .check import last_check
from .iterate import iterate
from .problem import Problem
from .solution import Block, Solution, better, failing
from .status import RUNNING, SKIPPED, Status

SCORING_BUDGET = 30
NEWTON_EFFORT, RESTARTS = 4, 9  # the work of an attempt, over scoring's; and the usual restarts


def solve_smooth(
    problem: Problem,
    block: Block,
    selected: Array,
    budget: int,
    sizes: Sizes,
    restart: Array | int,
    doubted: Array | None = None,
) -> Solution:
    """Fit the selected tables of a block, taking no heed of kinks.

    The ``doubted`` ones are restarted however good their first fit looks.
    """
    solution, unsolved = _score(problem, block, selected, budget=budget, sizes=sizes, busy=selected)
    if doubted is None and not (maybe_any(unsolved) or maybe_any(solution.suspect)):
        return solution
    if problem.is_free:
        return solution
    curved = problem.geometry == "curved"

    def phase(number: Array | int, carry: tuple[Solution, Array]) -> tuple[Solution, Array]:
        solution, pending = carry
        if maybe_any(pending):
            how = {
                "sizes": sizes,
                "busy": pending,
                "effort": NEWTON_EFFORT * (1 + number * RESTARTS),
            }
            solution, pending = _newton(
                problem, block, solution, pending, phase=number, budget=budget, **how
            )
        if curved and (is_traced(number) or number == 0) and maybe_any(solution.suspect):
            solution, pending = _screen(
                problem, block, solution, pending, phase=number, sizes=sizes, busy=solution.suspect
            )
        return solution, pending if doubted is None else pending | doubted

    phases = 1 + restart
    if is_traced(solution):  # a loop, so that Newton is compiled once
        return lax.fori_loop(0, phases, phase, (solution, unsolved))[0]
    carry = solution, unsolved
    for number in range(phases):
        carry = phase(number, carry)
    return carry[0]


@stage("sizes")
def _score(
    problem: Problem, block: Block, selected: Array, budget: Array, sizes: Sizes
) -> tuple[Solution, Array]:
    """The solution so far, and the tables left for Newton."""
    y = block.counts
    status = xp.where(selected, problem.input_status(y.T), SKIPPED).astype(xp.int32)
    wanted = status == RUNNING
    state = _blank(problem, y, status)
    suspect = xp.zeros_like(wanted)
    if problem.is_free:
        state = choose(wanted, _saturated(problem, y, state), state)
    elif not problem.slacks:
        budget = xp.minimum(budget, SCORING_BUDGET)
        state = _attempt(problem, block, state, optima.SCORING, budget, sizes)
        if problem.geometry == "curved":
            near = optima.plainly_best(problem, problem.tables(y.T), tables_last(state))
            suspect = (state.status == Status.CONVERGED) & (~near | _never_cleared(problem, block))
    return _solution(state, suspect), wanted & (state.status != Status.CONVERGED)


@stage("sizes")
def _newton(
    problem: Problem,
    block: Block,
    solution: Solution,
    pending: Array,
    phase: Array,
    budget: Array,
    sizes: Sizes,
) -> tuple[Solution, Array]:
    """Phase 0 makes one attempt and phase 1 the restarts. Also gives the tables still unsolved."""

    def attempts(solution: Solution, block: Block, pending: Array) -> Solution:
        return _attempts(problem, block, solution, pending, phase, budget, sizes)

    solution = narrowed(attempts, solution, block, pending)
    solution = failing(solution, _is_beaten(solution, block), Status.UNVERIFIED)
    return solution, pending & (solution.status != Status.CONVERGED)


def _attempts(
    problem: Problem,
    block: Block,
    solution: Solution,
    pending: Array,
    phase: Array,
    budget: Array,
    sizes: Sizes,
) -> Solution:
    """The best of the attempts that each pending table is due."""
    curved = problem.geometry == "curved"

    def wanted(best: Solution, pending: Array, number: Array) -> Array:
        solved = best.status == Status.CONVERGED
        zeros = (best.rate[:, : problem.cells] > 0).sum(1) if curved else 0
        from_fit = solved & (zeros > number - optima.NEXT_CELL)
        fixed = (number < optima.FROM_ANCHOR) | (number >= optima.SCATTERED)
        return pending & (fixed | xp.where(number < optima.NEXT_CELL, ~solved, from_fit))

    def goes_on(best: Solution, number: Array) -> Array:
        unsolved = best.status != Status.CONVERGED
        rugged = (best.rival < xp.inf) & (best.rival > best.g2 * (1 + tol.SAME_G2))
        allowed = xp.where(unsolved | rugged, optima.MOST_ATTEMPTS, optima.USUAL_ATTEMPTS)
        if not curved:
            allowed = xp.where(unsolved, optima.USUAL_ATTEMPTS, 0)
        return (phase > 0) & (number < allowed)

    def next_few(carry: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        """On NumPy more rows cost less than more steps. So make several attempts side by side,
        and take their results as if they had come in turn."""
        origin, pending, first = carry
        best, number = origin, first
        room = sizes.at_once // len(pending) if on_numpy() and phase > 0 else 1
        ahead = range(min(max(room, 1), optima.MOST_ATTEMPTS))
        tried = [wanted(origin, pending, first + i) for i in ahead]
        tried[1:] = [tried[i] & goes_on(origin, first + i) for i in ahead[1:]]
        copies, m = jax.tree.map(lambda x: xp.concatenate([x] * len(ahead)), (block, origin.m))
        status = xp.where(xp.concatenate(tried), RUNNING, SKIPPED).astype(xp.int32)
        state = _blank(problem, copies.counts, status)._replace(m=m)
        numbers = xp.concatenate([first + i for i in ahead])
        state = _attempt(problem, copies, state, numbers, budget, sizes)
        found = _solution(state, xp.concatenate(tried) & curved)
        for i in ahead:
            new = jax.tree.map(lambda x, i=i: x[i * len(first) : (i + 1) * len(first)], found)
            due = pending & (number == first + i)
            if not maybe_any(due):
                break
            if i:  # unless it was made from a fit that has since been beaten, or was not made
                fresh = (number >= optima.SCATTERED) | (best.g2 == origin.g2)
                due = due & (~wanted(best, pending, number) | (tried[i] & fresh))
            taken = due & wanted(best, pending, number)
            if maybe_any(taken):
                best = choose(taken, better(best, new, number == optima.NEWTON, block), best)
            number = number + due
            pending = pending & (~due | goes_on(best, number))
        return best, pending, number

    first = optima.FROM_ANCHOR if block.start is None else optima.FROM_DATA
    start = solution, pending, xp.full(len(pending), xp.where(phase == 0, optima.NEWTON, first))
    return while_loop(lambda carry: carry[1].any(), next_few, start)[0]


@stage("sizes")
def _screen(
    problem: Problem, block: Block, solution: Solution, unsolved: Array, phase: Array, sizes: Sizes
) -> tuple[Solution, Array]:
    """Clear the suspects that pass the test of curvature; give the tables to restart."""

    def concave(data: tuple[Block, Solution]) -> Array:
        block, solution = data
        tables = problem.tables(block.counts, block.aim, block.piece)
        return optima.lagrangian_is_concave(problem, tables, solution.m, solution.barrier)

    tested = solution.suspect & ~unsolved & (phase == 0) & (not _never_cleared(problem, block))
    suspect = solution.suspect & ~map_selected(concave, (block, solution), tested, sizes)
    return solution._replace(suspect=suspect), unsolved | suspect


def _never_cleared(problem: Problem, block: Block) -> bool:
    """A fit from a given start is always compared with fits from ours, and no test of curvature
    holds for a rough function."""
    return (block.start is not None and not problem.seeks_end) or problem.smoothness.rough


def _attempt(
    problem: Problem, block: Block, state: State, number: Array | int, budget: Array, sizes: Sizes
) -> State:
    """Iterate the running tables to the end, gathering the stragglers of each pass."""
    second_order = not isinstance(number, int)

    def update(state: State, data: tuple[Block, Array | None], leave: Array) -> State:
        block, numbers = data
        tables = problem.tables(block.counts, block.aim, block.piece)
        fresh = (state.iterations == 0) & (state.status == RUNNING)
        attempt = optima.SCORING if numbers is None else numbers
        if maybe_any(fresh):
            first = optima.first_state(problem, tables, block.start, state.m, attempt)
            state = merged(fresh, first, state)
        state = iterate(problem, tables, state, second_order, budget, leave)
        return last_check(problem, tables, take_limit(problem, tables, state), second_order)

    def one_pass(state: State) -> State:
        data = block, number if second_order else None
        return update_selected(update, state, data, state.status == RUNNING, sizes)

    if len(state.status) <= sizes.width and not on_numpy():
        return one_pass(state)
    return while_loop(lambda state: (state.status == RUNNING).any(), one_pass, state)


def _blank(problem: Problem, counts: Array, status: Array) -> State:
    numbers = dict.fromkeys(State._fields, xp.full(len(counts), np.nan))
    cells = xp.full(counts.shape, np.nan)
    return State(**numbers)._replace(
        m=cells,
        rate=cells,
        iterations=xp.zeros_like(status),
        status=status,
        leeway=cells[:, problem.cells :],
    )


def _saturated(problem: Problem, y: Array, state: State) -> State:
    """With no constraint the data are the fit."""
    tables = problem.tables(y.T)
    barrier = tol.FINAL_BARRIER * tables.smallest_count
    m = tables_first(tables.targets(barrier))
    zero = xp.zeros_like(barrier)
    return state._replace(
        m=m,
        rate=tables.empty.T.astype(float),
        barrier=barrier,
        error=zero,
        g2=zero,
        status=xp.full_like(state.status, Status.CONVERGED),
    )


def _solution(state: State, suspect: Array) -> Solution:
    kept = {name: getattr(state, name) for name in Solution._fields if name in State._fields}
    solved = state.status == Status.CONVERGED
    return Solution(
        **kept | {"g2": xp.where(solved, state.g2, xp.nan)},
        rival=xp.full_like(state.g2, xp.inf),
        unfinished=xp.where(solved, xp.nan, state.g2),
        suspect=suspect,
    )


def _is_beaten(solution: Solution, block: Block) -> Array:
    """Did an attempt give up at a table of the model that is clearly likelier than the fit?"""
    g2, size = solution.g2, block.counts.sum(1)
    return solution.unfinished < g2 - tol.CLEARLY_LOWER * (1 + g2 + xp.sqrt(g2 * size))
