"""Solve many tables: scoring first, Newton for the rest, then restarts for the suspects.

Called with data, each stage gets only the tables that need it.
"""

from jax import Array, lax

from .. import _tolerances as tol
from .._runtime.arrays import is_traced
from .._runtime.blocks import Sizes
from .._runtime.chunks import choose, map_selected, tables_first, tables_last
from .._runtime.namespace import xp
from .._runtime.pooling import pooled
from .._runtime.stages import stage
from . import optima
from .attempts import attempt, blank_state, solution_of
from .barrier import State
from .problem import Problem
from .rounds import newton
from .solution import Block, Solution
from .status import RUNNING, SKIPPED, Status

Standing = tuple[Solution, Array]  # the fits so far, and the tables that are due more attempts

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
    """Fit the selected tables, taking no heed of kinks.

    The ``doubted`` ones are restarted however good their first fit looks.
    """
    how = {"sizes": sizes.for_quick_work, "busy": selected}
    solution, unsolved = _score(problem, block, selected, budget=budget, **how)
    if problem.is_free:
        return solution

    def finish(standing: Standing, data: tuple[Block, Array | None]) -> Standing:
        def phase(number: Array | int, standing: Standing) -> Standing:
            return _phase(problem, *data, standing, number, budget, sizes)

        if is_traced(standing):  # a loop, so that Newton is compiled once
            return lax.fori_loop(0, 1 + restart, phase, standing)
        for number in range(1 + restart):
            standing = phase(number, standing)
        return standing

    left = unsolved | solution.suspect
    left = left if doubted is None else left | doubted
    return pooled(finish, (solution, unsolved), (block, doubted), left)[0]


def _phase(
    problem: Problem,
    block: Block,
    doubted: Array | None,
    standing: Standing,
    number: Array | int,
    budget: int,
    sizes: Sizes,
) -> Standing:
    """Phase 0 is one attempt by Newton and a screening of the suspects; phase 1 is the restarts."""
    attempts = 1 + number * RESTARTS

    def attempted(standing: Standing, block: Block) -> Standing:
        how = {"sizes": sizes, "busy": standing[1], "effort": NEWTON_EFFORT * attempts}
        return newton(problem, block, *standing, phase=number, budget=budget, **how)

    def screened(standing: Standing, block: Block) -> Standing:
        how = {"sizes": sizes.for_quick_work, "busy": standing[0].suspect}
        suspect, pending = _screen(problem, block, *standing, phase=number, **how)
        return standing[0]._replace(suspect=suspect), pending

    standing = pooled(attempted, standing, block, standing[1], attempts)
    if problem.geometry == "curved" and (is_traced(number) or number == 0):
        standing = pooled(screened, standing, block, standing[0].suspect)
    solution, pending = standing
    return solution, pending if doubted is None else pending | doubted


@stage("sizes")
def _score(
    problem: Problem, block: Block, selected: Array, budget: Array, sizes: Sizes
) -> Standing:
    """The solution so far, and the tables left for Newton."""
    y = block.counts
    status = xp.where(selected, problem.input_status(y.T), SKIPPED).astype(xp.int32)
    wanted = status == RUNNING
    state = blank_state(problem, y, status)
    suspect = xp.zeros_like(wanted)
    if problem.is_free:
        state = choose(wanted, _saturated(problem, y, state), state)
    elif not problem.slacks:
        budget = xp.minimum(budget, SCORING_BUDGET)
        state = attempt(problem, block, state, None, budget, sizes._replace(tail=0))
        if problem.geometry == "curved":
            near = optima.plainly_best(problem, problem.tables(y.T), tables_last(state))
            suspect = (state.status == Status.CONVERGED) & (~near | _never_cleared(problem, block))
    return solution_of(state, suspect), wanted & (state.status != Status.CONVERGED)


@stage("sizes")
def _screen(
    problem: Problem, block: Block, solution: Solution, unsolved: Array, phase: Array, sizes: Sizes
) -> tuple[Array, Array]:
    """The suspects that the test of curvature does not clear, and the tables to restart."""

    def concave(data: tuple[Block, Solution]) -> Array:
        block, solution = data
        tables = problem.tables(block.counts, block.aim, block.piece)
        return optima.lagrangian_is_concave(problem, tables, solution.m, solution.barrier)

    tested = solution.suspect & ~unsolved & (phase == 0) & (not _never_cleared(problem, block))
    suspect = solution.suspect & ~map_selected(concave, (block, solution), tested, sizes)
    return suspect, unsolved | suspect


def _never_cleared(problem: Problem, block: Block) -> bool:
    """A fit from a given start is always compared with fits from ours, and no test of curvature
    holds for a rough function."""
    return (block.start is not None and not problem.seeks_end) or problem.smoothness.rough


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
