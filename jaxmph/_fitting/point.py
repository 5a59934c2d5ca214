"""A fit, as inference sees it."""

from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Values, Variables
from .._runtime.namespace import xp
from .._solver.barrier import fitted_counts, vanishes
from .._solver.bends import on_corner
from .._solver.frame import Frame, frame_at
from .._solver.likelihood import Aim, Tables
from .._solver.problem import Problem


class Point(NamedTuple):
    """The fit is the limit of ``m``, whose vanishing cells are tiny but positive."""

    counts: Variables
    m: Variables
    rate: Variables
    barrier: Values
    aim: Aim = ()
    piece: tuple = ()


class Neighbourhood(NamedTuple):
    problem: Problem
    tables: Tables
    point: Point
    frame: Frame
    fitted: Variables  # with exact zeros

    @classmethod
    def of(cls, problem: Problem, point: Point) -> "Neighbourhood":
        y, m, rate, barrier, aim, piece = point
        tables = problem.tables(y, aim, piece)
        # An inactive slack is free to move, and an active one is not.
        slack = xp.where(vanishes(rate), barrier * tol.ACTIVE_WEIGHT, barrier)
        floor = tables.pseudo_counts(barrier)
        weights = xp.where(problem.is_cell, xp.maximum(m, floor), slack)
        frame = frame_at(problem, tables, m, weights, careful=True)
        return cls(problem, tables, point, frame, fitted_counts(problem, y, m, rate))

    @property
    def gradient(self) -> Array:
        """Of the log-likelihood with its barrier, in the frame."""
        targets = self.tables.targets(self.point.barrier)
        return (targets - self.problem.mass(self.point.m)) / self.frame.root

    @property
    def no_variance(self) -> Array:
        """Does the fit lie on a corner of the model, where it is not normal in large samples?"""
        return on_corner(self.problem, self.tables, self.point.m, self.point.rate)
