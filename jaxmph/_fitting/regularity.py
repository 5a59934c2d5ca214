"""Find the fits at which an equality has no slope, or is the tip of a cone, and so hides its df."""

import dataclasses

import equinox as eqx
from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Flags, Variables
from .._runtime.namespace import for_each, xp
from .._runtime.per_table import per_table
from .._solver.bends import any_way, corners_at
from .._solver.equations import Equations, Function, with_jacobian
from .._solver.frame import frame_at
from .._solver.kinks import on_piece
from .._solver.likelihood import Tables, Value
from .._solver.linalg import dot, orthonormalise
from .._solver.problem import Problem

WAYS = (0, 2, 4)  # the seeds of three steps, of which a slope cannot be flat in all


def is_singular(problem: Problem, data: tuple[Array, Array, Array]) -> Array:
    """Do the equalities at this fit, the statistic's included, stand for more than their number?

    ``data`` holds the counts, the fit and its rates.
    """
    counts, m, rate = data
    inside = (rate[: problem.cells] == 0).all(0)
    tables = problem.tables(counts, Value(xp.zeros(m.shape[-1])))
    if problem.slacks:
        problem, tables, m = _without_inequalities(problem, tables, m)
    singular = _slope_vanishes(problem, tables, m, inside)
    if problem.smoothness.margins:
        singular = singular | _is_tip(problem, tables, m)
    elif problem.smoothness.cusps or problem.smoothness.rough:  # as at ‖a - b‖ = 0
        singular = singular | corners_at(problem, tables, m).any(0)
    return singular


class _Leading(eqx.Module):
    function: Function
    count: int = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        return self.function(x)[: self.count]


def _without_inequalities(
    problem: Problem, tables: Tables, m: Variables
) -> tuple[Problem, Tables, Array]:
    cells, rows, constraints = problem.cells, problem.rows - problem.slacks, problem.constraints
    problem = dataclasses.replace(problem.with_slacks(0), constraints=_Leading(constraints, rows))
    return problem, problem.tables(tables.counts[:cells], tables.aim), m[:cells]


def _slope_vanishes(problem: Problem, tables: Tables, m: Variables, inside: Flags) -> Array:
    """Has an equality no slope? For a fit with no zeros, has any combination of them none?

    Zeros can make a combination vacuous, which the effective df allows for.
    """

    def values(m: Variables) -> Array:
        return problem.values(m, tables)

    def rise_and_bend(steps: Array) -> tuple[Array, Array]:
        """All the points of one way lie on one side of any kink."""
        first, second, third = for_each(
            lambda t: for_each(values, m + t * steps), xp.arange(1.0, 4)
        )
        return second - first, third - 2 * second + first

    steps = xp.stack([tol.SLOPE_STEP * any_way(problem, tables, m, seed) for seed in WAYS])
    (rise, _), (bend, longer) = for_each(rise_and_bend, xp.stack([steps, 10 * steps]))
    bend = xp.where(
        abs(longer) > tol.SMOOTH_GROWTH * abs(bend), bend, 0.0
    )  # rounding does not grow so
    frame = frame_at(problem, tables, m + steps[0], m, careful=True)
    alone = (abs(bend) > tol.BENT * abs(rise)).all(0)[len(frame.values) - len(frame.lengths) :]
    rise, bend = frame.whiten(rise), frame.whiten(bend)
    together = (dot(bend, bend) > tol.BENT**2 * dot(rise, rise)).all(0)
    return alone.any(0) | (together & inside)


def _on_own_piece(equations: Equations, x: Array, beside: Array) -> tuple[Array, Array]:
    """The functions and margins on the piece that lies ``beside``, and their Jacobian."""
    with on_piece() as own:
        equations.functions(beside)

    def with_margins(x: Array) -> Array:
        with on_piece(own.choices) as trail:
            return xp.concatenate([*equations.functions(x), trail.margins])

    return with_jacobian(with_margins, equations.reverse)(x)


def _is_tip(problem: Problem, tables: Tables, m: Variables) -> Array:
    """Do the ties at this fit imply a kinked equality, and outnumber it, as at Σ|a - b| = 0?"""
    scale = problem.scale(tables)
    values, jacobian = per_table(_on_own_piece, problem.equations)(
        m * scale, (m + any_way(problem, tables, m)) * scale
    )
    rows = jacobian * scale * xp.sqrt(m)
    lengths = xp.sqrt(dot(rows, rows))
    rows = frame_at(problem, tables, m, m, careful=False).keep_totals(rows)
    kinked = corners_at(problem, tables, m)
    tied = abs(values) <= tol.TIED * lengths * xp.sqrt(tables.size)

    def rank(equalities: Array, margins: bool) -> Array:
        chosen = xp.concatenate([equalities, tied[len(kinked) :] & margins])
        basis = orthonormalise(xp.where(chosen[:, None], rows, 0.0), tol.LOOSE_RANK * lengths)[0]
        return (dot(basis, basis) > 0.5).sum(0)

    every = xp.ones_like(kinked)
    own, ties = rank(every, False), rank(~kinked, True)
    implied = rank(every, True) - ties < own - rank(~kinked, False)
    return implied & (ties > own)
