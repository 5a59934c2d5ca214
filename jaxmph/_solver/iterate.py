"""The iteration and its convergence test, shared by every job."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from .barrier import FINAL_BARRIER, State, follow_path
from .direction import Direction, search_direction
from .linalg import dot
from .problem import Problem, Tables
from .search import SHORTEST, along_arc, line_search
from .status import RUNNING, Status

TOLERANCE = 1e-8  # on the last relative change of each cell; that change is still applied
# A slack this far below its loosening is being asked to turn negative: the inequality cannot hold.
CRUSHED = 1e-7


def iterate(
    problem: Problem, tables: Tables, state: State, second_order: bool, budget: Array, leave: Array
) -> State:
    """Iterate until no more than ``leave`` tables of the chunk are still running."""

    def step(carry: tuple[State, Array]) -> tuple[State, Array]:
        old = carry[0]
        new = _advance(problem, tables, old, second_order, budget)
        new = jax.tree.map(lambda a, b: jnp.where(old.status == RUNNING, a, b), new, old)
        return new, (new.status == RUNNING).sum() > leave

    return lax.while_loop(lambda carry: carry[1], step, (state, (state.status == RUNNING).any()))[0]


def _advance(
    problem: Problem, tables: Tables, old: State, second_order: bool, budget: Array
) -> State:
    pseudo = tables.pseudo_counts(old.barrier)
    direction = search_direction(problem, tables, old, second_order)
    move, rate = direction.step / direction.frame.root, direction.rate
    if second_order:
        # Constraints that force an empty cell to zero leave it no interior to be centred in.
        forced = (old.m < 1e-3 * FINAL_BARRIER * old.unit) & (pseudo > 0) & (move < 0)
        forced &= problem.is_cell
        move, rate = jnp.where(forced, 0.0, move), jnp.where(forced, jnp.maximum(rate, 1.0), rate)

    # A negligible step means that the likelihood is stationary, and that each vanishing cell is
    # μ over its multiplier, which is therefore positive.
    weights = jnp.maximum(tables.counts + pseudo, 1e-6 * jnp.minimum(problem.mass(old.m), old.unit))
    error = jnp.sqrt((move**2 * jnp.minimum(weights / old.unit, 1.0)).max(0))
    last = old.barrier <= 1.01 * FINAL_BARRIER * old.unit
    stationary = last & (error < TOLERANCE * jnp.sqrt(jnp.maximum(old.unit / tables.size, 1.0)))
    if not second_order:  # steps shrink geometrically, so the next one can be foreseen
        stationary |= (
            (error < 100 * TOLERANCE)
            & (error**2 < 0.1 * TOLERANCE * old.error)
            & (old.iterations > 1)
        )
    reach = jnp.where(stationary, 2 * jnp.sqrt(dot(direction.step, direction.step)), 0.0)
    feasible = direction.misfit < 1e-7 * jnp.sqrt(tables.size) + reach
    finite = jnp.isfinite(direction.step.sum(0)) & ~jnp.isnan(direction.misfit)
    left = dot(direction.violation, direction.violation)
    new = old._replace(
        rate=rate,
        error=error,
        distance=jnp.where(old.iterations == 0, left, old.distance),
        bend=jnp.where(old.iterations == 1, left / (old.distance + 1e-300), old.bend),
        nearest=jnp.fmin(old.nearest, direction.strict_misfit) if second_order else old.nearest,
        least_slope=direction.frame.lengths.min(0, initial=jnp.inf),
        iterations=old.iterations + 1,
    )

    if second_order:
        new, stalled, finite = _newton_move(problem, tables, old, new, direction, move, finite)
        if problem.slacks:
            crushed = new.m[problem.cells :] < CRUSHED * old.barrier * old.leeway
            stalled |= crushed.any(0) & ~feasible
        stalled &= ~stationary
    else:  # scoring gets no line search: Newton takes over as soon as it falters
        new = new._replace(m=along_arc(problem, tables, old.m, move, problem.logarithmic))
        stalled = ~stationary & (old.iterations > 3) & (error > 0.7 * old.error)
        stalled |= ~direction.trusted

    status = jnp.where(new.iterations < budget, RUNNING, Status.ITERATION_LIMIT)
    stalled |= (new.iterations >= 100) & (direction.misfit > 0.01 * jnp.sqrt(tables.size))
    # A run that came close to the model and then stalled says nothing against the model.
    reached = (feasible & (last | (problem.slacks == 0))) | (
        ~stationary & (new.nearest < 1e-5 * jnp.sqrt(tables.size))
    )
    stuck = jnp.where(reached, Status.ITERATION_LIMIT, Status.INFEASIBLE)
    status = jnp.where(stationary | stalled, stuck, status)
    status = jnp.where(stationary & feasible & direction.trusted, Status.CONVERGED, status)
    status = jnp.where(finite, status, Status.NOT_FINITE)
    return new._replace(status=status.astype(old.status.dtype))


def _newton_move(
    problem: Problem,
    tables: Tables,
    old: State,
    new: State,
    direction: Direction,
    move: Array,
    finite: Array,
) -> tuple[State, Array, Array]:
    """Search along the direction, then move the barrier. Also tells who stalled and is finite."""
    size = abs(move).max(0)
    whole = (size < 1e-3) | (old.status != RUNNING)
    m, length = line_search(problem, tables, old.m, direction, whole)
    stalled = (~whole & (length * size <= SHORTEST)) | (m < 1e-30 * tables.counts).any(0)
    stalled |= ~finite & jnp.isfinite(direction.frame.values.sum(0)) & (old.iterations > 0)
    lower = (old.barrier > 1.01 * FINAL_BARRIER * old.unit) & (
        size < jnp.where(direction.trusted, 0.5, 1e-3)
    )

    # Rounding in the functions can hide the smallest cells, as in 1 - p. Then the steps stop
    # shrinking or are not finite, and we ask for no finer an answer than the functions allow.
    coarsest = 1e4 * tables.size
    noisy = (dot(direction.step, direction.step) < 1e-14 * tables.size) & ~lower
    noisy &= (new.error > 0.9 * old.error) & (new.error >= TOLERANCE) & (old.unit < coarsest)
    lost = ~finite & (old.barrier < FINAL_BARRIER * coarsest) & (old.iterations > 0)
    coarsen = jnp.where(lost, 10 * old.barrier / (FINAL_BARRIER * old.unit), jnp.where(noisy, 4, 1))
    new = new._replace(
        m=m,
        rate=jnp.where(lost, old.rate, new.rate),
        error=jnp.where(lower | lost, jnp.inf, new.error),
    )
    new = follow_path(problem, tables, new, size, lower, coarsen)
    return new, stalled & ~lost & ~noisy, finite | lost | stalled
