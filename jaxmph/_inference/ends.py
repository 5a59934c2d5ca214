"""The test statistics that intervals invert, and the ends that need no search."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .. import _tolerances as tol
from .._fitting.point import Neighbourhood, Point
from .._runtime.arrays import Rows, Variables
from .._runtime.lanes import per_table
from .._solver.bends import on_corner
from .._solver.frame import frame_at
from .._solver.likelihood import Tables
from .._solver.linalg import dot
from .._solver.problem import Function, Maximum, Problem, with_jacobian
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

    def __call__(self, problem: Problem, tables: Tables, m: Variables) -> Array:
        """As the end of a problem."""
        model = dataclasses.replace(problem.confine(False), goal=Maximum())
        cells = slice(problem.cells)
        return self.of(model, tables.counts[cells], m[cells], tables.end.baseline)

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
            return rao(model, model.tables(y), m, baseline.inflation, zeros)
        reference = baseline.reference
        m = jnp.where(model.made_up(y) | (zeros & (reference == 0)), 0.0, m)
        if self.form == "nested":
            return power_divergence(reference, m, self.power, axis=0)
        return power_divergence(y, m, self.power, axis=0) - power_divergence(
            y, reference, self.power, axis=0
        )


def rao(
    problem: Problem,
    tables: Tables,
    m: Variables,
    inflation: Array | None = None,
    zeros: Array | bool = False,
) -> Array:
    """The score statistic for a table m of the model: X², less its part off the model."""
    y = tables.counts
    if problem.strata.count > 1:  # an empty table has no test at all
        zeros |= problem.made_up(y)
    residuals = jnp.where(zeros, 0.0, y - m)
    if problem.rows == 0:
        shares = residuals**2 / m
    else:
        weights = m + jnp.where(y > 0, 0.0, tol.LEAST_INFORMATION * tables.smallest_count)
        frame = frame_at(problem, tables, m, weights, careful=True)
        shares = frame.tangent(residuals / frame.root) ** 2
    total = shares.sum(0)
    if inflation is None:
        return total
    # The score has one direction, and each cell has that same share of its variance.
    return total**2 / jnp.where(total > 0, dot(shares, inflation), 1.0)


def test_at(problem: Problem, data: tuple[Point, Baseline], test: TestStatistic) -> Array:
    """The test statistic at a fit. A corner has no score."""
    (y, m, rate, *_), baseline = data
    found = test.of(problem, y, m, baseline, rate > 0)
    if test.form != "score":
        return found
    return jnp.where(on_corner(problem, problem.tables(y), m), jnp.nan, found)


def value_at(problem: Problem, function: Function, point: Point) -> Array:
    scale = problem.scale(problem.tables(point.counts))
    return per_table(function)(point.m * scale)[0]


def at_edge(problem: Problem, function: Function, point: Point, reverse: bool) -> Array:
    """For a statistic with no variance: do fitted zeros stop it falling? Do they stop it rising?"""
    near = Neighbourhood.of(problem, point)
    scale, vanishing = problem.scale(near.tables), point.rate > 0
    value, gradient = per_table(with_jacobian(function, reverse))(point.m * scale)
    slopes = near.frame.tangent(gradient[0] * scale * near.frame.stretch) * near.frame.root
    slopes = jnp.where(vanishing, slopes, 0.0)
    largest = abs(slopes).max(0)
    leading = abs(slopes) > tol.LEADING_SLOPE * largest
    # Cells with no effect one at a time may have one together, so fill those in and look.
    filler = (
        tol.EDGE_FILLER
        * near.tables.smallest_count
        * (1.2 + jnp.sin(jnp.arange(len(slopes)) ** 2.0))[:, None]
    )
    filled = problem.rescale(jnp.where(vanishing & ~leading, filler, point.m), near.tables)
    change = per_table(function)(filled * scale)[0] - value[0]
    margin = tol.EDGE_MARGIN * largest + tol.TEST_ROUNDING * abs(value[0])
    return jnp.stack(
        [
            (largest > 0) & ~(leading & (side * slopes > 0)).any(0) & (side * change < margin)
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
    outside = jnp.linalg.norm(frame.whiten(frame.values), axis=0) / jnp.sqrt(tables.size)

    frame, own = (Neighbourhood.of(problem, outer).frame for problem in (larger, smaller))
    if not smaller.grouped:
        rows = smaller.linearise(outer.m, tables)[1] * frame.stretch
        values = jnp.concatenate([frame.values, own.values])
        distance = frame.with_rows(rows, df, careful=True).whiten(values)[-df:]
    else:  # nested links have nested normals, so the nearest table is one of the larger model's
        distance = own.whiten(own.values)
    finite = jnp.isfinite(smaller.values(jnp.where(outer.rate > 0, 0.0, outer.m), tables).sum(0))
    finite &= ~on_corner(larger, tables, outer.m) & ~on_corner(smaller, tables, outer.m)
    return (
        jnp.where(on_corner(larger, tables, inner.m), jnp.nan, rao(larger, tables, inner.m)),
        jnp.where(finite, dot(distance, distance), jnp.nan),
        outside,
    )
