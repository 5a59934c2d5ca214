"""The state of an iteration, and the barrier that handles empty cells.

Empty cells get a pseudo-count μ, which is lowered until it no longer matters. The answer is the
limit as μ → 0: it owes nothing to the pseudo-counts, and its zeros are exact. Near that limit
each cell is a power of μ, its rate: 0 if it keeps mass, 1 if it vanishes, 1/2 if it only just
vanishes, and more if it is a product of cells that vanish.

Inequalities are loosened in proportion to μ too. So each has an interior to iterate in, even if it
holds with equality on the whole model.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .lanes import log
from .problem import Problem, Tables
from .status import Status

FINAL_BARRIER = 1e-10  # in units
VANISHING = 0.25  # a cell of higher rate is zero in the limit
LEEWAY = 0.1  # of the change that μ counts make in an inequality; so it is only a little looser


class State(NamedTuple):
    m: Array
    rate: Array  # d log m / d log μ
    unit: Array  # the smallest count that is resolved to full accuracy
    barrier: Array
    error: Array  # the last relative change
    distance: Array  # squared, from the start to the model
    bend: Array  # the share of that distance which the first step left
    nearest: Array  # the least misfit so far
    least_slope: Array  # the length of the shortest gradient of a constraint
    g2: Array
    iterations: Array
    status: Array
    leeway: Array  # (slacks, B) by how much one count loosens each inequality


def smallest_count(tables: Tables) -> Array:
    smallest = jnp.where(tables.counts > 0, tables.counts, tables.size).min(0)
    return jnp.maximum(smallest, 1e-16 * tables.size)


def follow_path(
    problem: Problem, tables: Tables, state: State, size: Array, lower: Array, coarsen: Array
) -> State:
    """Lower the barrier where asked, or multiply the unit, and move the cells with it.

    ``size`` is the largest relative move of the step just taken.
    """
    doubt = abs(state.rate - jnp.round(2 * state.rate) / 2).max(0) + 0.1 * size
    drop = jnp.where(lower, jnp.clip(0.5 / doubt, 1.5, 9.0), 0.0)
    unit = state.unit * coarsen
    barrier = jnp.maximum(state.barrier * jnp.exp(-drop), FINAL_BARRIER * unit)
    factor = jnp.exp(jnp.log(barrier / state.barrier) * jnp.clip(state.rate, -1.0, 8.0))
    m = problem.rescale(state.m * jnp.where(barrier == state.barrier, 1.0, factor), tables)
    return state._replace(m=m, unit=unit, barrier=barrier)


def take_limit(problem: Problem, tables: Tables, state: State) -> State:
    """Extrapolate converged tables to μ = 0, and find their G².

    Vanishing cells stay at about μ in ``m``, where functions can still be evaluated.
    """
    y, m, rate = tables.counts, state.m, state.rate
    vanishing = (rate > VANISHING) & (y == 0)
    slow = vanishing & (rate < 0.75)  # these put an error of √μ in the others
    mass = jnp.where(slow, problem.mass(m), 0.0)  # follow the path's tangent until that is gone
    length = jnp.where(
        mass.any(0), mass.sum(0) / (mass * rate).sum(0), jnp.where(slow.any(0), 2, 1)
    )
    m = jnp.where(vanishing, m, m * (1 - length * rate))
    m = jnp.where(slow & problem.is_cell, m * jnp.sqrt(state.barrier / tables.size), m)
    rate = jnp.where(slow, 1.0, jnp.where(vanishing, rate, 0.0))
    kept = jnp.where(vanishing, 0.0, m)
    m *= problem.where_held(tables.totals / problem.strata.total(kept), 1.0)
    g2 = deviance(y, fitted_counts(problem, y, m, rate))
    done = state.status == Status.CONVERGED
    m, rate = jnp.where(done, m, state.m), jnp.where(done, rate, state.rate)
    return state._replace(m=m, rate=rate, g2=jnp.where(done, g2, jnp.nan))


def fitted_counts(problem: Problem, y: Array, m: Array, rate: Array) -> Array:
    """The limit itself, with exact zeros."""
    return problem.mass(jnp.where((rate > VANISHING) | problem.made_up(y), 0.0, m))


def deviance(y: Array, m: Array) -> Array:
    """G², in a form that loses no digits when huge counts fit closely."""
    ratio = jnp.where(y > 0, m / jnp.where(y > 0, y, 1.0), 1.0)
    return 2 * jnp.where(y > 0, y * ((ratio - 1) - log(ratio)), m).sum(0)
