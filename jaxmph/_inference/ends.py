"""The test statistics that intervals invert, and the ends that need no search."""

import dataclasses
from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._fitting.point import Neighbourhood, Point
from .._runtime.arrays import Rows, Variables
from .._runtime.namespace import xp
from .._runtime.per_table import per_table
from .._solver.bends import on_corner
from .._solver.equations import Function, jacobian_of, values_at
from .._solver.frame import Frame, frame_at
from .._solver.likelihood import Tables
from .._solver.linalg import dot, patternless
from .._solver.problem import Problem
from .statistics import power_divergence


class Baseline(NamedTuple):
    """What a test needs, table by table, beside the data and the fit under test."""

    reference: Rows  # the model's own fit
    inflation: Rows | None = None  # of each cell's variance, in the score test


@dataclasses.dataclass(frozen=True)
class TestStatistic:
    """Compares a table m, fitted with the statistic held at some value, with the model's fit."""

    form: str  # "score", "difference" or "nested"
    power: float = 1.0

    def __call__(self, problem: Problem, tables: Tables, m: Variables) -> tuple[Array, Array]:
        """As the end of a problem: its value, and its gradient in m."""
        model, baseline = problem.model, tables.end.baseline
        y, cells = tables.counts[: problem.cells], m[: problem.cells]
        if self.form == "score":
            score = Score.at(model, model.tables(y), cells)
            value, gradient = score.statistic(baseline.inflation), score.gradient()
            if baseline.inflation is not None:  # near enough, since it only steers
                gradient = gradient * xp.where(value > 0, value / score.statistic(), 1.0)
        else:
            value = self.of(model, y, cells, baseline)
            data = baseline.reference if self.form == "nested" else y
            gradient = 2 * (1 - (data / cells) ** (self.power + 1)) / (self.power + 1)
            gradient = xp.where(model.made_up(y), 0.0, gradient)
        return value, xp.concatenate([gradient, xp.zeros_like(m[problem.cells :])])

    def of(
        self,
        model: Problem,
        y: Variables,
        m: Variables,
        baseline: Baseline,
        zeros: Array | bool = False,
    ) -> Array:
        """``zeros`` marks the cells that are tiny in ``m`` and vanish in the limit."""
        if self.form == "score":
            return Score.at(model, model.tables(y), m, zeros).statistic(baseline.inflation)
        reference = baseline.reference
        m = xp.where(model.made_up(y) | (zeros & (reference == 0)), 0.0, m)
        if self.form == "nested":
            return power_divergence(reference, m, self.power, axis=0)
        return power_divergence(y, m, self.power, axis=0) - power_divergence(
            y, reference, self.power, axis=0
        )


class Score(NamedTuple):
    """Rao's test of a table m of the model: X², less its part off the model."""

    problem: Problem
    tables: Tables
    m: Variables
    zeros: Array | bool  # the cells that are left out
    frame: Frame | None  # a saturated model needs none
    residuals: Variables  # Pearson's
    along: Variables  # their part along the model

    @classmethod
    def at(
        cls, problem: Problem, tables: Tables, m: Variables, zeros: Array | bool = False
    ) -> "Score":
        y = tables.counts
        if problem.strata.count > 1:  # an empty table has no test at all
            zeros = zeros | problem.made_up(y)
        difference = xp.where(zeros, 0.0, y - m)
        if problem.rows == 0:
            residuals = difference / xp.sqrt(m)
            return cls(problem, tables, m, zeros, None, residuals, residuals)
        weights = m + xp.where(y > 0, 0.0, tol.LEAST_INFORMATION * tables.smallest_count)
        frame = frame_at(problem, tables, m, weights, careful=True)
        residuals = difference / frame.root
        return cls(problem, tables, m, zeros, frame, residuals, frame.tangent(residuals))

    def statistic(self, inflation: Array | None = None) -> Array:
        shares = self.along**2
        total = shares.sum(0)
        if inflation is None:
            return total
        # The score has one direction, and each cell has that same share of its variance.
        return total**2 / xp.where(total > 0, dot(shares, inflation), 1.0)

    def gradient(self) -> Array:
        """Of the statistic in m. It is a minimum over multipliers, so those can be held fixed."""
        problem, tables, m, zeros, frame, residuals, along = self
        root = xp.sqrt(m) if frame is None else frame.root
        share, force = along / root, (along - residuals) * root / m
        gradient = share * (2 * (force - xp.where(zeros, 0.0, 1.0)) - share)
        if frame is None or problem.geometry == "linear":
            return gradient
        curvature = problem.curvature(m, tables, frame.multipliers(residuals))
        return gradient + 2 * curvature((m * share)[None])[0]


def test_at(problem: Problem, data: tuple[Point, Baseline], test: TestStatistic) -> Array:
    """The test statistic at a fit. A corner has no score."""
    (y, m, rate, *_), baseline = data
    found = test.of(problem, y, m, baseline, rate > 0)
    if test.form != "score":
        return found
    return xp.where(on_corner(problem, problem.tables(y), m), xp.nan, found)


def value_at(problem: Problem, function: Function, point: Point) -> Array:
    scale = problem.scale(problem.tables(point.counts))
    return values_at(function, point.m * scale)[0]


def at_edge(problem: Problem, function: Function, point: Point, reverse: bool) -> Array:
    """For a statistic with no variance: do fitted zeros stop it falling? Do they stop it rising?"""
    near = Neighbourhood.of(problem, point)
    scale, vanishing = problem.scale(near.tables), point.rate > 0
    value, gradient = per_table(jacobian_of(reverse), function)(point.m * scale)
    slopes = near.frame.tangent(gradient[0] * scale * near.frame.stretch) * near.frame.root
    slopes = xp.where(vanishing, slopes, 0.0)
    largest = abs(slopes).max(0)
    leading = abs(slopes) > tol.LEADING_SLOPE * largest
    # Cells with no effect one at a time may have one together, so fill those in and look.
    filler = (
        tol.EDGE_FILLER
        * near.tables.smallest_count
        * (1.2 + xp.sin(xp.arange(len(slopes)) ** 2.0))[:, None]
    )
    filled = problem.rescale(xp.where(vanishing & ~leading, filler, point.m), near.tables)
    change = values_at(function, filled * scale)[0] - value[0]
    margin = tol.EDGE_MARGIN * largest + tol.TEST_ROUNDING * abs(value[0])
    # Nor is a point with no slope an edge, if the cells with mass can still bend the statistic.
    move = near.frame.tangent(patternless(len(slopes)) * near.frame.root) / near.frame.root
    moved = point.m * xp.exp(xp.where(vanishing, 0.0, tol.EDGE_FILLER * move))
    bend = values_at(function, problem.rescale(moved, near.tables) * scale)[0] - value[0]
    level = (largest > 0) & (abs(bend) <= margin + tol.ROUNDING * abs(value[0]))
    return xp.stack(
        [
            level & ~(leading & (side * slopes > 0)).any(0) & (side * change < margin)
            for side in (-1, 1)
        ]
    )


def compare_nested(
    smaller: Problem, larger: Problem, points: tuple[Point, Point], df: int
) -> tuple[Array, Array, Array]:
    """The score and Wald statistics, and how far the smaller fit is from the larger model."""
    inner, outer = points
    tables = larger.tables(inner.counts)
    frame = Neighbourhood.of(larger, inner).frame
    outside = xp.linalg.norm(frame.whiten(frame.values), axis=0) / xp.sqrt(tables.size)

    frame, own = (Neighbourhood.of(problem, outer).frame for problem in (larger, smaller))
    if not smaller.in_blocks:
        rows = smaller.linearise(outer.m, tables)[1] * frame.stretch
        values = xp.concatenate([frame.values, own.values])
        distance = frame.with_rows(rows, df, careful=True).whiten(values)[-df:]
    else:  # nested links have nested normals, so the nearest table is one of the larger model's
        distance = own.whiten(own.values)
    finite = xp.isfinite(smaller.values(xp.where(outer.rate > 0, 0.0, outer.m), tables).sum(0))
    finite = finite & (~on_corner(larger, tables, outer.m) & ~on_corner(smaller, tables, outer.m))
    return (
        xp.where(
            on_corner(larger, tables, inner.m),
            xp.nan,
            Score.at(larger, tables, inner.m).statistic(),
        ),
        xp.where(finite, dot(distance, distance), xp.nan),
        outside,
    )
