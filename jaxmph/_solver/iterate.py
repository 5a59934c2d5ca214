"""The iteration and its convergence test, shared by every job."""

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Flags, Values, VariableFlags, Variables
from .._runtime.namespace import either, merged, while_loop, xp
from .barrier import State, follow_path
from .direction import Direction, search_direction
from .likelihood import Tables
from .linalg import dot
from .problem import Problem
from .search import along_arc, line_search
from .status import RUNNING, Status


def iterate(
    problem: Problem, tables: Tables, state: State, second_order: bool, budget: Array, leave: Array
) -> State:
    """Iterate until no more than ``leave`` tables of the chunk are still running."""

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        old = carry[0]
        new = _advance(problem, tables, old, second_order, budget)
        new = merged(old.status == RUNNING, new, old)
        return new, (new.status == RUNNING).sum() > leave

    return while_loop(lambda carry: carry[1], step, (state, (state.status == RUNNING).any()))[0]


def _advance(
    problem: Problem, tables: Tables, old: State, second_order: bool, budget: Array
) -> State:
    direction = search_direction(problem, tables, old, second_order)
    move, rate = direction.step / direction.frame.root, direction.rate
    if second_order:
        forced = _is_forced_to_zero(problem, tables, old, move)
        move, rate = xp.where(forced, 0.0, move), xp.where(forced, xp.maximum(rate, 1.0), rate)
    error = _relative_change(problem, tables, old, move)
    stationary = _is_stationary(tables, old, error, second_order)
    feasible = _is_feasible(tables, direction, stationary)
    finite = xp.isfinite(direction.step.sum(0)) & ~xp.isnan(direction.misfit)
    left = dot(direction.violation, direction.violation)
    bend = xp.where(old.iterations == 1, left / (old.distance + tol.TINY), old.bend)
    new = old._replace(
        rate=rate,
        error=error,
        distance=xp.where(old.iterations == 0, left, old.distance),
        bend=bend,
        shrinkage=error / old.error,
        nearest=xp.fmin(old.nearest, direction.strict_misfit) if second_order else old.nearest,
        least_slope=direction.frame.lengths.min(0, initial=xp.inf),
        iterations=old.iterations + 1,
    )
    if second_order:
        new, stalled, finite = _newton_move(problem, tables, old, new, direction, move, finite)
        if problem.slacks:
            stalled = stalled | _crushes_a_slack(problem, old, new) & ~feasible
        stalled = stalled & ~stationary
    else:  # scoring gets no line search: Newton takes over as soon as it falters
        m = along_arc(problem, tables, old.m, move, problem.logarithmic)
        if problem.settles_zeros:
            m = _hasten_zeros(tables, old, m, move)
        new = new._replace(m=m)
        stalled = (~stationary & _is_slow(old, error)) | ~direction.trusted
    stalled = stalled | _is_hopeless(tables, new, direction)

    # A run that came close to the model and then stalled says nothing against the model.
    in_model = feasible & (_at_last_barrier(old) | (problem.slacks == 0))
    reached = in_model | (~stationary & (new.nearest < tol.CAME_CLOSE * xp.sqrt(tables.size)))
    stuck = xp.where(reached, Status.ITERATION_LIMIT, Status.INFEASIBLE)
    status = xp.where(new.iterations < budget, RUNNING, Status.ITERATION_LIMIT)
    status = xp.where(stationary | stalled, stuck, status)
    status = xp.where(stationary & feasible & direction.trusted, Status.CONVERGED, status)
    status = xp.where(finite, status, Status.NOT_FINITE)
    return new._replace(status=status.astype(old.status.dtype))


def _hasten_zeros(tables: Tables, old: State, m: Variables, move: Variables) -> Variables:
    """A vanishing cell loses only its rate from its log in a step. So once the observed cells are
    settling, send it straight to the barrier; if that was wrong, the model pulls it back."""
    settling = xp.where(tables.empty, 0.0, abs(move)).max(0) < tol.SETTLING
    falling = settling & tables.empty & (move < -tol.FALLING) & (m > old.barrier)
    return either(
        falling.any(),
        lambda: xp.where(falling, m * (old.barrier / m) ** xp.round(-move), m),
        lambda: m,
    )


def _is_forced_to_zero(
    problem: Problem, tables: Tables, old: State, move: Variables
) -> VariableFlags:
    """Constraints that force an empty cell to zero leave it no interior to be centred in."""
    sunk = old.m < tol.FORCED * tol.FINAL_BARRIER * old.unit
    return sunk & tables.empty & (move < 0) & problem.is_cell


def _relative_change(problem: Problem, tables: Tables, old: State, move: Variables) -> Values:
    """The largest, in which cells under one unit count for less."""
    floor = tol.LEAST_WEIGHT * xp.minimum(problem.mass(old.m), old.unit)
    weights = xp.maximum(tables.targets(old.barrier), floor)
    return xp.sqrt((move**2 * xp.minimum(weights / old.unit, 1.0)).max(0))


def _at_last_barrier(state: State) -> Flags:
    return state.barrier <= tol.LAST_BARRIER * tol.FINAL_BARRIER * state.unit


def _is_stationary(tables: Tables, old: State, error: Values, second_order: bool) -> Flags:
    """A negligible step means that the likelihood is stationary, and that each vanishing cell is
    μ over its multiplier, which is therefore positive."""
    negligible = error < tol.STEP * xp.sqrt(xp.maximum(old.unit / tables.size, 1.0))
    stationary = _at_last_barrier(old) & negligible
    if second_order:
        return stationary
    # Scoring's steps shrink geometrically, so the next one can be foreseen.
    foreseen = error**2 < tol.FORESEEN * tol.STEP * old.error
    return stationary | ((error < tol.NEARLY_DONE * tol.STEP) & foreseen & (old.iterations > 1))


def _is_feasible(tables: Tables, direction: Direction, stationary: Flags) -> Flags:
    """Do the constraints hold, or will they after the last step?"""
    reach = xp.where(stationary, 2 * xp.sqrt(dot(direction.step, direction.step)), 0.0)
    return direction.misfit < tol.FEASIBLE * xp.sqrt(tables.size) + reach


def _crushes_a_slack(problem: Problem, old: State, new: State) -> Flags:
    return (new.m[problem.cells :] < tol.CRUSHED * old.barrier * old.leeway).any(0)


def _is_slow(old: State, error: Values) -> Flags:
    return (old.iterations > tol.SCORING_GRACE) & (error > tol.SLOW * old.error)


def _is_hopeless(tables: Tables, new: State, direction: Direction) -> Flags:
    """Is the model still far off after long, or receding as the constraints lose their slope?"""
    scale = xp.sqrt(tables.size)
    distance = abs(direction.violation).max(0, initial=0.0)
    runs_away = distance > tol.RUNAWAY * xp.maximum(new.nearest, scale)
    patience = xp.where(runs_away, tol.SHORT_PATIENCE, tol.PATIENCE)
    return (new.iterations >= patience) & (direction.misfit > tol.HOPELESS * scale)


def _newton_move(
    problem: Problem,
    tables: Tables,
    old: State,
    new: State,
    direction: Direction,
    move: Variables,
    finite: Flags,
) -> tuple[State, Array, Array]:
    """Search along the direction, then move the barrier. Also tells who stalled and is finite."""
    size = abs(move).max(0)
    whole = (size < tol.SMALL_MOVE) | (old.status != RUNNING)
    m, length = line_search(problem, tables, old.m, direction, whole)
    stalled = (~whole & (length * size <= tol.SHORTEST)) | (m < tol.STARVED * tables.counts).any(0)
    stalled = stalled | ~finite & xp.isfinite(direction.frame.values.sum(0)) & (old.iterations > 0)
    centred = tol.LOOSELY_CENTRED if problem.geometry == "linear" else tol.CENTRED
    lower = ~_at_last_barrier(old) & (size < xp.where(direction.trusted, centred, tol.SMALL_MOVE))

    # Rounding in the functions can hide the smallest cells, as in 1 - p. Then the steps stop
    # shrinking or are not finite, and we ask for no finer an answer than the functions allow.
    coarsest = tol.COARSEST_UNIT * tables.size
    noisy = _is_only_noise(tables, old, new, direction) & ~lower & (old.unit < coarsest)
    lost = ~finite & (old.barrier < tol.FINAL_BARRIER * coarsest) & (old.iterations > 0)
    coarsen = xp.where(
        lost,
        tol.BACK_UP * old.barrier / (tol.FINAL_BARRIER * old.unit),
        xp.where(noisy, tol.COARSENING, 1),
    )
    new = new._replace(
        m=m,
        rate=xp.where(lost, old.rate, new.rate),
        error=xp.where(lower | lost, xp.inf, new.error),
    )
    new = follow_path(problem, tables, new, size, lower, coarsen)
    return new, stalled & ~lost & ~noisy, finite | lost | stalled


def _is_only_noise(tables: Tables, old: State, new: State, direction: Direction) -> Flags:
    tiny = dot(direction.step, direction.step) < tol.NOISY_STEP * tables.size
    return tiny & (new.error > tol.NOT_SHRINKING * old.error) & (new.error >= tol.STEP)
