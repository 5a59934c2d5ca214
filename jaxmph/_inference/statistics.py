"""Test statistics of a fit. Those with an ``xp`` run in NumPy or JAX, over the last axis."""

import dataclasses
import importlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._solver.bends import on_corner
from .._solver.frame import frame_at
from .._solver.linalg import dot
from .._solver.problem import Problem
from .point import Point


def pearson(y: Any, m: Any, xp: Any = jnp, axis: int = -1) -> Any:
    return ((y - m) ** 2 / xp.where((m == 0) & (y == 0), 1.0, m)).sum(axis)


def power_divergence(y: Any, m: Any, power: float, xp: Any = jnp, axis: int = -1) -> Any:
    """The Cressie-Read family: 1 is X², 0 is G², and -1 is G² with the roles exchanged."""
    if power == 1:
        return pearson(y, m, xp, axis)
    ratio = xp.log(xp.where(y > 0, y, 1.0) / xp.where(y > 0, m, 1.0))
    if power == -1:
        terms = y * (-ratio * xp.exp(-ratio) - xp.expm1(-ratio))
    else:
        growth = ratio if power == 0 else xp.expm1(power * ratio) / power
        terms = y * (growth + xp.expm1(-ratio)) / (power + 1)
    empty = m / (power + 1) if power > -1 else xp.where(m == 0, 0.0, m + xp.inf)
    return 2 * xp.where(y > 0, terms, empty).sum(axis)


def wald(problem: Problem, df: Array, point: Point) -> Array:
    """h'(H'VH)⁻h at the data; NaN if that is not finite or has too low a rank."""
    y = point.counts
    tables = problem.tables(y)
    # Away from the model, constraints that are redundant on it may not be.
    problem = dataclasses.replace(problem, rank=None)
    m = jnp.where(y > 0, y, 1e-100 * tables.size)
    frame = frame_at(problem, tables, m, m, careful=True, support=y > 0)
    distance = frame.whiten(frame.values)
    rank = jnp.round(frame.leverage().sum(0))
    empty = problem.strata.total(y) == 0
    finite = jnp.isfinite(problem.values(jnp.where(empty, m, y), tables).sum(0))
    defined = finite & (rank >= df) & ~on_corner(problem, tables, m)
    return jnp.where(defined, dot(distance, distance), jnp.nan)


def _libraries(traced: bool) -> tuple[Any, Any]:
    return (jnp, jax.scipy.special) if traced else (np, importlib.import_module("scipy.special"))


def chi_squared_tail(statistic: Any, df: Any, traced: bool) -> Any:
    """P(χ² ≥ statistic), and 1 on no degrees of freedom."""
    xp, special = _libraries(traced)
    safe = xp.where(df > 0, xp.maximum(statistic, 0.0), 1.0)
    return xp.where(df > 0, special.gammaincc(xp.maximum(df, 1.0) / 2, safe / 2), 1 + 0 * statistic)


def log_poisson(y: Any, m: Any, traced: bool) -> Any:
    """The log of each Poisson probability; Stirling's series keeps the digits of huge counts."""
    xp, special = _libraries(traced)
    big, safe = xp.maximum(y, 1e3), xp.where(y > 0, y, 1.0)
    series = -xp.log(2 * xp.pi * big) / 2 - 1 / (12 * big) + 1 / (360 * big**3)
    saturated = xp.where(y > 1e3, series, y * xp.log(safe) - y - special.gammaln(y + 1))
    return saturated - power_divergence(y[..., None], m[..., None], 0, xp) / 2


def log_likelihood(y: Any, m: Any, fixed_totals: Any, traced: bool) -> Any:
    """Poisson terms for every cell, less those of the totals that were fixed."""
    return log_poisson(y, m, traced).sum(-1) - log_poisson(fixed_totals, fixed_totals, traced).sum(
        -1
    )
