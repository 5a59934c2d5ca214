"""Variances and multipliers cell by cell, with no cells-by-cells matrix."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._solver.direction import local_model
from .._solver.linalg import dot
from .._solver.problem import Problem
from .point import Neighbourhood, Point

ROUNDING = 1e-13  # a share of a cell's variance below this is none


class Cells(NamedTuple):
    se_fitted: Array
    se_p: Array
    adjusted_residuals: Array
    effective_df: Array
    df: Array
    multipliers: Array
    score_norm: Array


def describe_cells(problem: Problem, poisson: Array, point: Point) -> Cells:
    near = Neighbourhood.of(problem, poisson, point)
    frame, y, m = near.frame, point.counts, near.fitted
    totals = problem.strata.total(m)
    p = jnp.where(m > 0, m / jnp.where(totals > 0, totals, 1.0), 0.0)
    leverage = jnp.where(m > 0, frame.leverage(), 0.0)  # R_ii / m_i
    fixed_share = jnp.where(near.poisson, 0.0, problem.where_held(p, 0.0))
    within = leverage if problem.held is None else frame.leverage(within_strata=True)
    variance = leverage * m
    adjusted = (y - m) / jnp.sqrt(jnp.where(leverage > ROUNDING, variance, 1.0))
    no_variance = near.no_variance

    def off_corners(value: Array) -> Array:
        return jnp.where(no_variance, jnp.nan, value)

    score = jnp.where(m > 0, frame.tangent(near.gradient), 0.0)
    return Cells(
        se_fitted=off_corners(_root(m, 1 - leverage - fixed_share)),
        se_p=off_corners(_root(m, 1 - within - p) / totals),
        adjusted_residuals=off_corners(jnp.where(leverage > ROUNDING, adjusted, 0.0)),
        effective_df=jnp.round(leverage.sum(0)),
        df=jnp.round(frame.leverage().sum(0)) - problem.slacks,
        multipliers=off_corners(frame.multipliers(near.gradient)),
        score_norm=off_corners(jnp.sqrt(dot(score, score))),
    )


def _root(m: Array, share: Array) -> Array:
    some = (share > ROUNDING) & (m > 0)
    return jnp.where(some, jnp.sqrt(jnp.where(some, m * share, 1.0)), 0.0)


def is_flat(problem: Problem, point: Point) -> Array:
    """Is there a direction in the model along which only the barrier curves the likelihood?"""
    tables = problem.tables(point.counts)
    pseudo = tables.pseudo_counts(point.barrier)
    model = local_model(problem, tables, point.m, pseudo, second_order=True, ridge=1e-9)
    filled = (pseudo > 0) & (point.rate == 0) & problem.is_cell
    filled &= problem.strata.total(point.counts) > 0
    push = jnp.where(filled, jnp.sin(jnp.arange(1.0, len(pseudo) + 1) ** 2)[:, None], 0.0)
    push *= model.frame.stretch
    response = model.respond(push[None], 0 * model.frame.coordinates(push)[None])[0][0]
    return dot(push, response) > 1e5 * tables.size
