"""Test statistics of a fit. Those with a ``library`` run in NumPy or JAX, over the last axis."""

import dataclasses
from types import ModuleType

import numpy as np
from jax import Array

from .. import _tolerances as tol
from .._fitting.point import Point
from .._runtime.arrays import AnyArray, Rows, RowValues
from .._runtime.namespace import xp
from .._solver.bends import on_corner
from .._solver.frame import frame_at
from .._solver.likelihood import deviance_terms, log_poisson, special_functions
from .._solver.linalg import dot
from .._solver.problem import Problem


def pearson(y: AnyArray, m: AnyArray, library: ModuleType = xp, axis: int = -1) -> RowValues:
    return ((y - m) ** 2 / library.where((m == 0) & (y == 0), 1.0, m)).sum(axis)


def power_divergence(
    y: AnyArray, m: AnyArray, power: float, library: ModuleType = xp, axis: int = -1
) -> RowValues:
    """The Cressie-Read family: 1 is X², 0 is G², and -1 is G² with the roles exchanged."""
    if power == 1:
        return pearson(y, m, library, axis)
    if power == 0:
        return deviance_terms(y, m, library).sum(axis)
    ratio = library.log(library.where(y > 0, y, 1.0) / library.where(y > 0, m, 1.0))
    if power == -1:
        terms = y * (-ratio * library.exp(-ratio) - library.expm1(-ratio))
    else:
        growth = library.expm1(power * ratio) / power
        terms = y * (growth + library.expm1(-ratio)) / (power + 1)
    empty = m / (power + 1) if power > -1 else library.where(m > 0, library.inf, m)
    return 2 * library.where(y > 0, terms, empty).sum(axis)


def wald(problem: Problem, df: Array, point: Point) -> Array:
    """h'(H'VH)⁻h at the data; NaN if that is not finite or has too low a rank."""
    y = point.counts
    tables = problem.tables(y)
    # Away from the model, constraints that are redundant on it may not be.
    problem = dataclasses.replace(problem, rank=problem.rows)
    # Empty cells keep a trace of variance, or a row that has no other would swamp the rest.
    m = tables.targets(tol.FINAL_BARRIER * tables.smallest_count)
    frame = frame_at(problem, tables, m, m, careful=True)
    distance = frame.whiten(frame.values)
    rank = xp.round(xp.where(y > 0, frame.leverage(), 0.0).sum(0))
    empty = problem.strata.total(y) == 0
    finite = xp.isfinite(problem.values(xp.where(empty, m, y), tables).sum(0))
    defined = finite & (rank >= df) & ~on_corner(problem, tables, m)
    return xp.where(defined, dot(distance, distance), xp.nan)


def chi_squared_tail(statistic: RowValues, df: RowValues, library: ModuleType = np) -> AnyArray:
    """P(χ² ≥ statistic), and 1 on no degrees of freedom."""
    safe = library.where(df > 0, library.maximum(statistic, 0.0), 1.0)
    tail = special_functions(library).gammaincc(library.maximum(df, 1.0) / 2, safe / 2)
    return library.where(df > 0, tail, library.where(library.isfinite(statistic), 1.0, library.nan))


def log_likelihood(y: Rows, m: Rows, fixed_totals: AnyArray, library: ModuleType) -> RowValues:
    """Poisson terms for every cell, less those of the totals that were fixed."""
    return log_poisson(y, m, library).sum(-1) - log_poisson(
        fixed_totals, fixed_totals, library
    ).sum(-1)
