"""Tell from a few nearby values whether a function has a corner at a table."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from .barrier import VANISHING
from .optima import scatter
from .problem import Problem, Tables

BESIDE = 1e-6  # a relative step that leaves a kink: above the solver's error, below any real margin
VISIBLE = 1e-9  # a bend below this share of a function's size is rounding


def small_step(m: Array, change: Array) -> Array:
    """``change`` scaled so that no cell moves by more than the share BESIDE."""
    largest = abs(change / m).max(0)
    return BESIDE * change / jnp.where(largest > 0, largest, 1.0)


def has_corner(function: Callable[[Array], Array], m: Array, step: Array) -> Array:
    """For each component: over ten times the step, does it bend by ten times as much, or no more?
    A smooth function bends a hundred times as much."""
    m, step = lax.stop_gradient((m, step))
    here, *others = jax.vmap(lambda t: function(m + t * step))(jnp.array([0.0, 1, -1, 10, -10]))
    near, far = abs(others[0] + others[1] - 2 * here), abs(others[2] + others[3] - 2 * here)
    return (far > VISIBLE * _size(function, m)) & (far < 30 * near)


def _size(function: Callable[[Array], Array], m: Array) -> Array:
    """About the size of each component's terms, from a long step that heeds no constraint."""
    noise = scatter(len(m), 2)
    aside = m * jnp.exp(0.3 * noise) + 0.1 * m.mean(0) * abs(noise)
    here, there = jax.vmap(function)(jnp.stack([m, aside]))
    return abs(here) + jnp.nan_to_num(abs(there - here))


def any_way(problem: Problem, tables: Tables, m: Array, seed: int = 0) -> Array:
    """A small step in no special direction, which keeps the imposed totals."""
    change = m * scatter(len(m), seed)
    drift = problem.strata.total(change) / problem.strata.total(m)
    return problem.mass(small_step(m, change - m * problem.where_held(drift, 0.0)))


def corners_at(problem: Problem, tables: Tables, m: Array) -> Array:
    return has_corner(lambda m: problem.values(m, tables), m, any_way(problem, tables, m))


def on_corner(problem: Problem, tables: Tables, m: Array, rate: Array | None = None) -> Array:
    """Has an equality, or an active inequality, a corner at ``m``?"""
    if problem.smoothness.smooth or not problem.rows:
        return jnp.zeros(m.shape[-1], bool)
    corners = corners_at(problem, tables, m)
    if problem.slacks:
        assert rate is not None
        corners = corners.at[-problem.slacks :].min(rate[problem.cells :] > VANISHING)
    return corners.any(0)
