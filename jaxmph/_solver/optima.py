"""Where attempts start, and which maxima may be only local."""

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Values, Variables
from .._runtime.namespace import for_each, xp
from .barrier import State
from .frame import frame_at
from .likelihood import Tables
from .linalg import dot
from .problem import Problem
from .status import RUNNING
from .systems import solve_projected

# Attempts are numbered. All but the first use Newton.
SCORING, NEWTON = 0, 1  # from the user's start, or else the data
FROM_DATA = 2  # if the user gave a start
FROM_ANCHOR = 3  # from a table in the model, if nothing has worked
NEXT_CELL = 4  # from the best fit, with mass moved to one of the zeros that came nearest to it
SCATTERED = 7  # from the data times fixed noise
USUAL_ATTEMPTS = 13
MOST_ATTEMPTS = 31  # for a table that has several maxima, or none so far


def scatter(size: int, seed: Array | int) -> Array:
    """Fixed noise of about unit variance for each cell; seeds come in opposite pairs."""
    index = xp.arange(1.0, size + 1)[:, None]
    pair = seed // 2 + 1
    # Squares times an irrational number spread evenly; the logit gives them long tails.
    product = (index + 0.37 * pair) ** 2 * (0.618034 + 0.414214 * pair)
    uniform = 0.005 + 0.99 * (product - xp.floor(product))
    return (0.6 - 1.2 * (seed % 2)) * xp.log(uniform / (1 - uniform))


def first_state(
    problem: Problem, tables: Tables, start: Array | None, best: Variables, attempt: Array | int
) -> State:
    """``attempt`` is SCORING, or else has a number for each table."""
    y, unit = tables.counts, tables.smallest_count
    if problem.seeks_end:  # the barrier's last mass must be nothing beside the test
        unit = xp.minimum(unit, tol.COARSEST_AT_END * tables.end.critical)
    barrier = tol.FINAL_BARRIER * unit
    scoring = isinstance(attempt, int)
    if scoring:
        share = tol.LOGLINEAR_FILLER if problem.settles_zeros else tol.FILLER
        filler = share * unit if problem.logarithmic else barrier
    else:
        # The pseudo-counts must not outweigh the data, nor the test statistic at an end.
        empty, room = tables.empty.sum(0), tables.size
        if problem.seeks_end:
            room = xp.minimum(room, tables.end.critical / 4)
        filler = xp.minimum(tol.FILLER * unit, room / xp.maximum(empty, 1))
        # A high barrier would lead every start to the same maximum.
        lowered = filler * 0.1 ** xp.where(attempt < SCATTERED, 2, 1 + attempt % 3)
        first = xp.where(attempt > FROM_ANCHOR, lowered, filler)
        barrier = xp.where(empty > 0, xp.maximum(first, barrier), barrier)
    m = tables.targets(filler)
    if start is not None:
        m = xp.where(attempt <= NEWTON, xp.maximum(start, xp.minimum(m, filler)), m)
    if not scoring:
        m = xp.where(attempt == FROM_ANCHOR, problem.anchor[:, None], m)
        if problem.geometry == "curved":
            moved = _with_next_cell(problem, tables, best, unit, attempt - NEXT_CELL)
            m = xp.where(attempt >= NEXT_CELL, moved, m)
        scattered = (y + 0.5 * unit) * xp.exp(tol.SCATTER * scatter(len(y), attempt - SCATTERED))
        m = xp.where(attempt >= SCATTERED, scattered, m)
    # A symmetric start could lead straight to a saddle.
    m = problem.rescale(m * (1 + tol.JITTER * scatter(len(y), 0)), tables)
    m, leeway = _with_slacks(problem, tables, m) if problem.slacks else (m, m[:0])
    zero, far = xp.zeros_like(unit), xp.full_like(unit, xp.inf)
    return State(
        m=m,
        rate=xp.zeros_like(m),
        unit=unit,
        barrier=barrier,
        error=far,
        distance=zero,
        bend=zero,
        shrinkage=zero,
        nearest=far,
        least_slope=zero,
        g2=zero,
        iterations=xp.zeros(unit.shape, xp.int32),
        status=xp.full(unit.shape, RUNNING, xp.int32),
        leeway=leeway,
    )


def _with_next_cell(
    problem: Problem, tables: Tables, best: Variables, unit: Values, rank: Array
) -> Array:
    """A vanishing cell is μ over its multiplier, so the largest came nearest to getting mass."""
    empty = tables.empty & problem.is_cell
    nearness = xp.where(empty & (best < tol.GONE_CELL * unit), best, 0.0)
    index = xp.arange(len(best))[:, None]
    for skipped in range(SCATTERED - NEXT_CELL - 1):
        nearness = xp.where((skipped < rank) & (index == nearness.argmax(0)), 0.0, nearness)
    return xp.where(empty, unit * xp.where(index == nearness.argmax(0), 2.0, tol.REFILL), best)


def _with_slacks(problem: Problem, tables: Tables, m: Variables) -> tuple[Array, Array]:
    """Start each slack at its inequality's value, but at least a standard error above zero.

    Also gives the leeway: a share of the change that one count makes in each inequality.
    """
    cells = problem.mass(m)
    values, jacobian = problem.linearise(cells, tables)
    own = slice(-problem.slacks - problem.has_statistic, -1 if problem.has_statistic else None)
    spread = xp.sqrt(dot(jacobian[own], cells * jacobian[own]))
    spread = xp.where(spread > 0, spread, 1.0)
    m = xp.concatenate([m[: problem.cells], xp.maximum(values[own], spread)])
    return m, tol.LEEWAY * spread / xp.sqrt(tables.size)


def plainly_best(problem: Problem, tables: Tables, state: State) -> Array:
    """Is a fit by scoring close to the data, with the model all but flat between them?

    A regression's is close to no block's data. With so many blocks, the maximum near the truth is
    marked by an observed information close to the expected, and then scoring converges fast.
    """
    if problem.pooled:
        return state.shrinkage < tol.SAME_INFORMATION
    duals = (tables.targets(state.barrier)) / state.m
    return (abs(duals - 1) < tol.NEAR_DATA).all(0) & (state.bend < tol.NEARLY_FLAT**2)


def lagrangian_is_concave(problem: Problem, tables: Tables, m: Variables, barrier: Values) -> Array:
    """Does the likelihood outweigh the constraints' curvature all the way to the data?

    If so the fit maximises the Lagrangian over that region, and no table of the model beats it.
    """
    y = tables.counts
    targets = tables.targets(barrier)
    frame = frame_at(problem, tables, m, xp.maximum(problem.mass(m), targets), careful=True)
    multipliers = frame.multipliers((targets - problem.mass(m)) / frame.root)
    unit = tables.smallest_count
    reach = xp.maximum(m, y) + unit
    least = xp.where(y > 0, y / reach**2, xp.minimum(targets / m, tol.STIFFEST) / unit)
    stretch = problem.mass(xp.sqrt(reach))
    share = problem.where_held(stretch / problem.strata.total(reach), 0.0)
    flat = frame._replace(along=stretch, share=share)

    def is_concave_at(table: Variables) -> Array:
        curvature = problem.curvature(table, tables, multipliers)

        def operator(u: Array) -> Array:
            return least * reach * u - stretch * curvature(stretch * u)

        return solve_projected(operator, flat.keep_totals, xp.zeros((0, *m.shape)))[1]

    # Tables as likely as the fit lie on the far side of the data too, and may bend the other way.
    beyond = problem.rescale(xp.where(y > 0, y * (y + unit) / (m + unit), m), tables)
    return for_each(is_concave_at, xp.stack([m, beyond])).all(0)
