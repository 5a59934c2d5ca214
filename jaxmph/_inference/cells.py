"""Variances and multipliers cell by cell, with no cells-by-cells matrix."""

from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._fitting.point import Neighbourhood, Point
from .._runtime.arrays import RowResults, RowValues, Variables
from .._runtime.namespace import xp
from .._solver.direction import local_model
from .._solver.linalg import dot, patternless
from .._solver.problem import Problem
from .variation import Variation


class ByCell(NamedTuple):
    se_fitted: RowResults
    se_p: RowResults
    adjusted_residuals: RowResults
    effective_df: RowValues
    df: RowValues
    multipliers: RowResults
    score_norm: RowValues


def describe_cells(problem: Problem, variation: Variation, point: Point) -> ByCell:
    near = Neighbourhood.of(problem, point)
    frame, y, m = near.frame, point.counts, near.fitted
    totals = problem.strata.total(m)
    p = xp.where(m > 0, m / xp.where(totals > 0, totals, 1.0), 0.0)
    leverage = xp.where(m > 0, frame.leverage(), 0.0)  # R_ii / m_i
    fixed_share = variation.fixed_share(problem, p)
    within = leverage if problem.all_held else frame.leverage(within_strata=True)
    variance = leverage * m
    adjusted = (y - m) / xp.sqrt(xp.where(leverage > tol.NO_VARIANCE, variance, 1.0))
    no_variance = near.no_variance

    def off_corners(value: Array) -> Array:
        return xp.where(no_variance, xp.nan, value)

    score = xp.where(m > 0, frame.tangent(near.gradient), 0.0)
    return ByCell(
        se_fitted=off_corners(_root(m, 1 - leverage - fixed_share)),
        se_p=off_corners(_root(m, 1 - within - p) / totals),
        adjusted_residuals=off_corners(xp.where(leverage > tol.NO_VARIANCE, adjusted, 0.0)),
        effective_df=xp.round(leverage.sum(0)),
        df=xp.round(frame.leverage().sum(0)) - problem.slacks,
        multipliers=off_corners(frame.multipliers(near.gradient)),
        score_norm=off_corners(xp.sqrt(dot(score, score))),
    )


def _root(m: Variables, share: Variables) -> Array:
    some = (share > tol.NO_VARIANCE) & (m > 0)
    return xp.where(some, xp.sqrt(xp.where(some, m * share, 1.0)), 0.0)


def is_flat(problem: Problem, point: Point) -> Array:
    """Is there a direction in the model along which only the barrier curves the likelihood?"""
    tables = problem.tables(point.counts)
    pseudo = tables.pseudo_counts(point.barrier)
    model = local_model(problem, tables, point.m, pseudo, second_order=True, ridge=tol.FAINT_RIDGE)
    filled = (pseudo > 0) & (point.rate == 0) & problem.is_cell
    filled = filled & (problem.strata.total(point.counts) > 0)
    push = xp.where(filled, patternless(len(pseudo)), 0.0)
    push = push * model.frame.stretch
    response = model.respond(push[None], xp.zeros_like(model.frame.coordinates(push))[None])[0][0]
    return dot(push, response) > tol.FLAT_RESPONSE * tables.size
