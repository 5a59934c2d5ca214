"""A fit, as inference sees it."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._solver.barrier import VANISHING, fitted_counts
from .._solver.bends import on_corner
from .._solver.frame import Frame, frame_at
from .._solver.problem import Problem, Tables


class Point(NamedTuple):
    """The fit is the limit of ``m``, whose vanishing cells are tiny but positive."""

    counts: Array
    m: Array
    rate: Array
    barrier: Array
    aim: Any = None  # as in Tables
    piece: tuple = ()


class Neighbourhood(NamedTuple):
    problem: Problem
    tables: Tables
    point: Point
    frame: Frame
    fitted: Array  # with exact zeros
    poisson: Any  # (variables, 1) is the total random, although the solver imposed it?

    @classmethod
    def of(cls, problem: Problem, poisson: Array, point: Point) -> "Neighbourhood":
        y, m, rate, barrier, aim, piece = point
        tables = problem.tables(y, aim, piece)
        # An inactive slack is free to move, and an active one is not.
        slack = jnp.where(rate > VANISHING, barrier * 1e12, barrier)
        floor = jnp.where(y > 0, 0.0, barrier)
        weights = jnp.where(problem.is_cell, jnp.maximum(m, floor), slack)
        frame = frame_at(problem, tables, m, weights, careful=True)
        return cls(
            problem, tables, point, frame, fitted_counts(problem, y, m, rate), poisson[:, None]
        )

    @property
    def gradient(self) -> Array:
        """Of the log-likelihood with its barrier, in the frame."""
        targets = self.point.counts + self.tables.pseudo_counts(self.point.barrier)
        return (targets - self.problem.mass(self.point.m)) / self.frame.root

    @property
    def no_variance(self) -> Array:
        """Does the fit lie on a corner of the model, where it is not normal in large samples?"""
        return on_corner(self.problem, self.tables, self.point.m, self.point.rate)

    def free_part(self, u: Array) -> Array:
        """Project on the directions in which the fitted counts vary."""
        return self.frame.tangent(u) + jnp.where(self.poisson, u - self.frame.keep_totals(u), 0.0)

    def residual_part(self, u: Array) -> Array:
        """Project on the directions in which the residuals vary."""
        return self.frame.keep_totals(u) - self.frame.tangent(u)
