"""Where attempts start, and which maxima may be only local."""

import jax.numpy as jnp
from jax import Array

from .barrier import FINAL_BARRIER, State, smallest_count
from .frame import frame_at
from .linalg import dot, solve_projected
from .problem import Problem, Tables
from .status import RUNNING

# Attempts are numbered: scoring, Newton from the same start, Newton from the data (where the user
# gave that start), Newton from a table in the model, then Newton from scattered tables.
SCORING, NEWTON, FROM_DATA, FROM_ANCHOR = 0, 1, 2, 3
USUAL_ATTEMPTS = 10
MOST_ATTEMPTS = 28  # for a table that has several maxima, or none so far


def _scatter(size: int, seed: Array | int) -> Array:
    """Fixed noise of about unit variance for each cell; seeds come in opposite pairs."""
    index = jnp.arange(1.0, size + 1)[:, None]
    pair = seed // 2 + 1
    uniform = 0.005 + 0.99 * ((index + 0.37 * pair) ** 2 * (0.618034 + 0.414214 * pair) % 1)
    return (0.6 - 1.2 * (seed % 2)) * jnp.log(uniform / (1 - uniform))


def first_state(
    problem: Problem, tables: Tables, start: Array | None, attempt: Array | int
) -> State:
    y, unit = tables.counts, smallest_count(tables)
    empty = (y == 0).sum(0)
    barrier = FINAL_BARRIER * unit
    scoring = isinstance(attempt, int) and attempt == SCORING
    if scoring:
        filler = 0.3 * unit if problem.logarithmic else barrier
    else:
        # The pseudo-counts must not outweigh the data, nor the test statistic at an end.
        share = (
            tables.size
            if problem.end is None
            else jnp.minimum(tables.size, tables.aim.critical / 4)
        )
        filler = jnp.minimum(0.3 * unit, share / jnp.maximum(empty, 1))
        first = jnp.where(attempt > FROM_ANCHOR, filler * 0.1 ** (1 + attempt % 3), filler)
        barrier = jnp.where(empty > 0, jnp.maximum(first, barrier), barrier)
    m = y + tables.pseudo_counts(filler)
    if start is not None:
        m = jnp.where(attempt <= NEWTON, jnp.maximum(start, jnp.minimum(m, filler)), m)
    if not scoring:
        m = jnp.where(attempt == FROM_ANCHOR, problem.anchor[:, None], m)
        scattered = (y + 0.5 * unit) * jnp.exp(1.5 * _scatter(len(y), attempt))
        m = jnp.where(attempt > FROM_ANCHOR, scattered, m)
    # A symmetric start could lead straight to a saddle.
    m = problem.rescale(m * (1 + 1e-3 * _scatter(len(y), 0)), tables)
    if problem.slacks:
        m = _with_slacks(problem, tables, m)
    zero, count = jnp.zeros_like(unit), jnp.zeros(unit.shape, jnp.int32)
    return State(m, 0 * m, unit, barrier, zero + jnp.inf, zero, zero, zero, count, count + RUNNING)


def _with_slacks(problem: Problem, tables: Tables, m: Array) -> Array:
    """Start each slack at its inequality's value, but at least a standard error above zero."""
    cells = problem.mass(m)
    values, jacobian = problem.linearise(cells, tables)
    own = slice(problem.rows - problem.slacks, problem.rows)
    spread = jnp.sqrt(dot(jacobian[own], cells * jacobian[own]))
    slacks = jnp.maximum(values[own], jnp.where(spread > 0, spread, 1.0))
    return jnp.concatenate([m[: problem.cells], slacks])


def near_data(tables: Tables, state: State) -> Array:
    """Is the fit close to the data, with the model all but flat between them? Then it is best."""
    duals = (tables.counts + tables.pseudo_counts(state.barrier)) / state.m
    return (abs(duals - 1) < 0.5).all(0) & (state.bend < 0.15**2)


def lagrangian_is_concave(problem: Problem, tables: Tables, m: Array, barrier: Array) -> Array:
    """Does the likelihood outweigh the constraints' curvature all the way to the data?

    If so the fit maximises the Lagrangian over that region, and no table of the model beats it.
    """
    y = tables.counts
    targets = y + tables.pseudo_counts(barrier)
    frame = frame_at(problem, tables, m, jnp.maximum(problem.mass(m), targets), careful=True)
    curvature = problem.curvature(
        m, tables, frame.multipliers((targets - problem.mass(m)) / frame.root)
    )
    unit = smallest_count(tables)
    reach = jnp.maximum(m, y) + unit
    least = jnp.where(y > 0, y / reach**2, jnp.minimum(targets / m, 1e3) / unit)
    stretch = problem.mass(jnp.sqrt(reach))
    share = problem.where_held(stretch / problem.strata.total(reach), 0.0)
    flat = frame._replace(stretch=stretch, share=share)

    def operator(u: Array) -> Array:
        return least * reach * u - stretch * curvature(stretch * u)

    return solve_projected(operator, flat.keep_totals, jnp.zeros((0, *m.shape)))[1]
