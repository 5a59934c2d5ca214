"""The line search."""

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Flags, Variables
from .._runtime.namespace import while_loop, xp
from .direction import Direction
from .likelihood import Tables, gain
from .linalg import dot
from .problem import Problem


def along_arc(
    problem: Problem, tables: Tables, m: Variables, move: Variables, exponential: bool
) -> Array:
    """Apply a relative move to the cells, keeping them positive and the totals as imposed.

    The straight arc keeps linear constraints and the exponential one loglinear constraints.
    """
    # Past a fall of 80% it joins a hyperbola with the same value and slope, which stays positive.
    factor = xp.where(move > -0.8, 1 + move, 0.04 / (-move - 0.6).clip(0.2, 10.0))
    if exponential:
        factor = xp.where(
            problem.is_cell,
            xp.exp(move.clip(-tol.LARGEST_LOG_MOVE, tol.LARGEST_LOG_MOVE)),
            factor,
        )
    return problem.rescale(m * factor, tables)


def line_search(
    problem: Problem, tables: Tables, m: Variables, direction: Direction, whole: Flags
) -> tuple[Array, Array]:
    """Backtrack on an augmented Lagrangian; give the new point and the share of the step taken.

    Tables marked ``whole`` take the longest step at which the constraints are finite.
    """
    frame, violation, pull = direction.frame, direction.violation, direction.pull
    move, shift = direction.step / frame.root, frame.coordinates(direction.step)
    closing = -dot(shift, violation)
    slope = -dot(pull, shift) - dot(direction.gradient, direction.step)
    penalty = xp.maximum(1.0, 2 * slope / (abs(closing) + tol.TINY))
    slope = xp.minimum(slope - penalty * closing, 0.0)
    targets = direction.gradient * frame.root + problem.mass(m)
    before = problem.values(m, tables)

    def attempt(length: Array, exponential: bool) -> tuple[Array, Array]:
        trial = along_arc(problem, tables, m, length * move, exponential)
        rise = gain(targets, m, trial, problem.mass(trial - m))
        change = frame.whiten(problem.values(trial, tables) - before)
        merit = dot(change, penalty * (violation + change / 2) - pull) - rise
        return trial, xp.where(xp.isfinite(merit), merit, xp.inf)

    def backtrack(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, length, searching = state
        trial, merit = attempt(length, problem.logarithmic)
        if problem.geometry == "curved":
            other, rival = attempt(length, not problem.logarithmic)
            trial, merit = xp.where(rival < merit, other, trial), xp.minimum(rival, merit)
        enough = (
            merit <= tol.SUFFICIENT_DECREASE * length * slope + tol.MERIT_ROUNDING * tables.size
        )
        accepted = searching & (enough | (whole & (merit < xp.inf)))
        searching = searching & ~accepted
        length = xp.where(searching, tol.BACKTRACK * length, length)
        return xp.where(accepted, trial, point), length, searching & (length * size > tol.SHORTEST)

    size = abs(move).max(0)
    start = m, xp.ones_like(slope), xp.isfinite(slope + size)
    return while_loop(lambda state: state[2].any(), backtrack, start)[:2]
