"""The state of an iteration, and the barrier that handles empty cells.

Empty cells get a pseudo-count μ, which is lowered until it no longer matters. The answer is the
limit as μ → 0: it owes nothing to the pseudo-counts, and its zeros are exact. Near that limit
each cell is a power of μ, its rate: 0 if it keeps mass, 1 if it vanishes, 1/2 if it only just
vanishes, and more if it is a product of cells that vanish.

Inequalities are loosened in proportion to μ too. So each has an interior to iterate in, even if it
holds with equality on the whole model.
"""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float, Int

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, Flags, Values, Variables
from .._runtime.namespace import xp
from .likelihood import Tables, deviance
from .problem import Problem
from .status import Status


class State(NamedTuple):
    m: Variables
    rate: Variables  # d log m / d log μ
    unit: Values  # the smallest count that is resolved to full accuracy
    barrier: Values
    error: Values  # the last relative change
    distance: Values  # squared, from the start to the model
    bend: Values  # the share of that distance which the first step left
    shrinkage: Values  # the last relative change over the one before
    nearest: Values  # the least misfit so far
    least_slope: Values  # the length of the shortest gradient of a constraint
    g2: Values
    iterations: Int[Array, " tables"]
    status: Int[Array, " tables"]
    leeway: Float[Array, "slacks tables"]  # by how much one count loosens each inequality


def follow_path(
    problem: Problem, tables: Tables, state: State, size: Values, lower: Flags, coarsen: Values
) -> State:
    """Lower the barrier where asked, or multiply the unit, and move the cells with it.

    ``size`` is the largest relative move of the step just taken.
    """
    doubt = abs(state.rate - xp.round(2 * state.rate) / 2).max(0) + tol.DOUBT_PER_MOVE * size
    drop = xp.where(lower, xp.clip(tol.PATH_ERROR / doubt, tol.LEAST_DROP, tol.MOST_DROP), 0.0)
    unit = state.unit * coarsen
    barrier = xp.maximum(state.barrier * xp.exp(-drop), tol.FINAL_BARRIER * unit)
    factor = xp.exp(xp.log(barrier / state.barrier) * xp.clip(state.rate, -1.0, tol.STEEPEST_RATE))
    m = problem.rescale(state.m * xp.where(barrier == state.barrier, 1.0, factor), tables)
    return state._replace(m=m, unit=unit, barrier=barrier)


def take_limit(problem: Problem, tables: Tables, state: State) -> State:
    """Extrapolate converged tables to μ = 0, and find their G².

    Vanishing cells stay at about μ in ``m``, where functions can still be evaluated.
    """
    y, m, rate = tables.counts, state.m, state.rate
    vanishing = (vanishes(rate)) & tables.empty
    slow = vanishing & (rate < tol.SLOW_RATE)  # these put an error of √μ in the others
    mass = xp.where(slow, problem.mass(m), 0.0)  # follow the path's tangent until that is gone
    length = xp.where(mass.any(0), mass.sum(0) / (mass * rate).sum(0), xp.where(slow.any(0), 2, 1))
    m = xp.where(vanishing, m, m * (1 - length * rate))
    m = xp.where(slow & problem.is_cell, m * xp.sqrt(state.barrier / tables.size), m)
    rate = xp.where(slow, 1.0, xp.where(vanishing, rate, 0.0))
    kept = xp.where(vanishing, 0.0, m)
    m = m * problem.where_held(tables.totals / problem.strata.total(kept), 1.0)
    g2 = deviance(y, fitted_counts(problem, y, m, rate))
    done = state.status == Status.CONVERGED
    m, rate = xp.where(done, m, state.m), xp.where(done, rate, state.rate)
    return state._replace(m=m, rate=rate, g2=xp.where(done, g2, xp.nan))


def vanishes(rate: AnyArray) -> AnyArray:
    """Is the cell zero in the limit?"""
    return rate > tol.VANISHING


def fitted_counts(problem: Problem, y: Variables, m: Variables, rate: Variables) -> Array:
    """The limit itself, with exact zeros."""
    return problem.mass(xp.where((vanishes(rate)) | problem.made_up(y), 0.0, m))
