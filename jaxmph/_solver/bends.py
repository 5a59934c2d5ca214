"""Tell from a few nearby values whether a function has a corner at a table."""

from collections.abc import Callable

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Variables
from .._runtime.namespace import constant, for_each, replaced, xp
from .barrier import vanishes
from .likelihood import Tables
from .optima import scatter
from .problem import Problem


def small_step(m: Variables, change: Array) -> Array:
    """``change`` scaled so that no cell moves by more than the share BESIDE."""
    largest = abs(change / m).max(0)
    return tol.BESIDE * change / xp.where(largest > 0, largest, 1.0)


def has_corner(function: Callable[[Array], Array], m: Variables, step: Variables) -> Array:
    """For each component: over ten times the step, does it bend by ten times as much, or no more?
    A smooth function bends a hundred times as much."""
    m, step = constant((m, step))
    here, *others = for_each(lambda t: function(m + t * step), xp.array([0.0, 1, -1, 10, -10]))
    near, far = abs(others[0] + others[1] - 2 * here), abs(others[2] + others[3] - 2 * here)
    return (far > tol.VISIBLE * _size(function, m)) & (far < tol.SMOOTH_GROWTH * near)


def _size(function: Callable[[Array], Array], m: Variables) -> Array:
    """About the size of each component's terms, from a long step that heeds no constraint."""
    noise = scatter(len(m), 2)
    aside = m * xp.exp(0.3 * noise) + 0.1 * m.mean(0) * abs(noise)
    here, there = for_each(function, xp.stack([m, aside]))
    return abs(here) + xp.nan_to_num(abs(there - here))


def any_way(problem: Problem, tables: Tables, m: Variables, seed: int = 0) -> Array:
    """A small step in no special direction, which keeps the imposed totals."""
    change = m * scatter(len(m), seed)
    drift = problem.strata.total(change) / problem.strata.total(m)
    return problem.mass(small_step(m, change - m * problem.where_held(drift, 0.0)))


def corners_at(problem: Problem, tables: Tables, m: Variables) -> Array:
    return has_corner(lambda m: problem.values(m, tables), m, any_way(problem, tables, m))


def on_corner(
    problem: Problem, tables: Tables, m: Variables, rate: Variables | None = None
) -> Array:
    """Has an equality, or an active inequality, a corner at ``m``?"""
    if problem.smoothness.smooth or not problem.rows:
        return xp.zeros(m.shape[-1], bool)
    corners = corners_at(problem, tables, m)
    if problem.slacks:
        assert rate is not None
        own = slice(-problem.slacks, None)
        corners = replaced(corners, own, corners[own] & vanishes(rate[problem.cells :]))
    return corners.any(0)
