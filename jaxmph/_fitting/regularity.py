"""Find the fits at which an equality has no slope, or is the tip of a cone, and so hides its df."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Flags, Variables
from .._runtime.lanes import per_table
from .._solver.bends import any_way, corners_at
from .._solver.frame import frame_at
from .._solver.kinks import on_piece
from .._solver.likelihood import Tables, Value
from .._solver.linalg import dot, orthonormalise
from .._solver.problem import Problem, with_jacobian

WAYS = (0, 2, 4)  # the seeds of three steps, of which a slope cannot be flat in all


def is_singular(problem: Problem, data: tuple[Array, Array, Array]) -> Array:
    """Do the equalities at this fit, the statistic's included, stand for more than their number?

    ``data`` holds the counts, the fit and its rates.
    """
    counts, m, rate = data
    inside = (rate[: problem.cells] == 0).all(0)
    tables = problem.tables(counts, Value(jnp.zeros(m.shape[-1])))
    if problem.slacks:
        problem, tables, m = _without_inequalities(problem, tables, m)
    singular = _slope_vanishes(problem, tables, m, inside)
    if problem.smoothness.margins:
        singular |= _is_tip(problem, tables, m)
    elif problem.smoothness.cusps or problem.smoothness.rough:  # as at ‖a - b‖ = 0
        singular |= corners_at(problem, tables, m).any(0)
    return singular


def _without_inequalities(
    problem: Problem, tables: Tables, m: Variables
) -> tuple[Problem, Tables, Array]:
    cells, rows, constraints = problem.cells, problem.rows - problem.slacks, problem.constraints
    problem = dataclasses.replace(
        problem.with_slacks(0), constraints=lambda x: constraints(x)[:rows]
    )
    return problem, problem.tables(tables.counts[:cells], tables.aim), m[:cells]


def _slope_vanishes(problem: Problem, tables: Tables, m: Variables, inside: Flags) -> Array:
    """Has an equality no slope? For a fit with no zeros, has any combination of them none?

    Zeros can make a combination vacuous, which the effective df allows for.
    """

    def values(m: Variables) -> Array:
        return problem.values(m, tables)

    def rise_and_bend(steps: Array) -> tuple[Array, Array]:
        """All the points of one way lie on one side of any kink."""
        along = jax.vmap(lambda t: jax.vmap(values)(m + t * steps))
        first, second, third = along(jnp.arange(1.0, 4))
        return second - first, third - 2 * second + first

    steps = jnp.stack([tol.SLOPE_STEP * any_way(problem, tables, m, seed) for seed in WAYS])
    (rise, _), (bend, longer) = jax.vmap(rise_and_bend)(jnp.stack([steps, 10 * steps]))
    bend = jnp.where(
        abs(longer) > tol.SMOOTH_GROWTH * abs(bend), bend, 0.0
    )  # rounding does not grow so
    frame = frame_at(problem, tables, m + steps[0], m, careful=True)
    alone = (abs(bend) > tol.BENT * abs(rise)).all(0)[len(frame.values) - len(frame.lengths) :]
    rise, bend = frame.whiten(rise), frame.whiten(bend)
    together = (dot(bend, bend) > tol.BENT**2 * dot(rise, rise)).all(0)
    return alone.any(0) | (together & inside)


def _is_tip(problem: Problem, tables: Tables, m: Variables) -> Array:
    """Do the ties at this fit imply a kinked equality, and outnumber it, as at Σ|a - b| = 0?"""
    scale = problem.scale(tables)

    def on_own_piece(x: Array, beside: Array) -> Array:
        with on_piece() as trail:
            problem.functions(beside)
        with on_piece(trail.choices) as trail:
            return jnp.concatenate([*problem.functions(x), trail.margins])

    values, jacobian = per_table(with_jacobian(on_own_piece, problem.reverse))(
        m * scale, (m + any_way(problem, tables, m)) * scale
    )
    rows = jacobian * scale * jnp.sqrt(m)
    lengths = jnp.sqrt(dot(rows, rows))
    rows = frame_at(problem, tables, m, m, careful=False).keep_totals(rows)
    kinked = corners_at(problem, tables, m)
    tied = abs(values) <= tol.TIED * lengths * jnp.sqrt(tables.size)

    def rank(equalities: Array, margins: bool) -> Array:
        chosen = jnp.concatenate([equalities, tied[len(kinked) :] & margins])
        basis = orthonormalise(jnp.where(chosen[:, None], rows, 0.0), tol.LOOSE_RANK * lengths)[0]
        return (dot(basis, basis) > 0.5).sum(0)

    every = jnp.ones_like(kinked)
    own, ties = rank(every, False), rank(~kinked, True)
    implied = rank(every, True) - ties < own - rank(~kinked, False)
    return implied & (ties > own)
