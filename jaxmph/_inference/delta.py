"""Any function of a fit: its value in the limit at fitted zeros, and its delta-method variance."""

from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._fitting.point import Neighbourhood, Point
from .._runtime.arrays import RowResults, Variables, maybe_any
from .._runtime.chunks import tables_first, tables_last
from .._runtime.namespace import constant, for_each, on_numpy, xp
from .._runtime.per_table import per_table
from .._solver.bends import has_corner, small_step
from .._solver.equations import Function, jacobian_of, values_at
from .._solver.kinks import Smoothness
from .._solver.linalg import apply
from .._solver.normals import has_effect
from .._solver.optima import scatter
from .._solver.problem import Problem
from .._specification.patches import Patches
from .gradients import Sums, over_gradients, sums_by_patch, sums_of
from .variation import Variation


class Delta(NamedTuple):
    value: RowResults
    se: RowResults
    residual_se: RowResults  # of the function at the data less the function at the fit
    interior: RowResults  # that tables as likely as the fit come near; NaN on an empty stratum


def delta(
    problem: Problem,
    variation: Variation,
    function: Function,
    patches: Patches | None,
    point: Point,
    reverse: bool,
    smoothness: Smoothness,
) -> Delta:
    near = Neighbourhood.of(problem, point)
    if patches is None:
        sums = over_gradients(lambda rows: sums_of(near, variation, rows), near, function, reverse)
    else:
        sums = sums_by_patch(near, variation, patches, reverse)
    value, interior = _limit(near, function, sums)
    known = xp.isfinite(value) & ~xp.isnan(sums.variance) & ~near.no_variance
    if smoothness.cusps or not smoothness.smooth:
        any_way = (
            variation.parts(near.frame, scatter(len(point.m), 0) * near.frame.root)[0]
            * near.frame.stretch
        )
        step = small_step(point.m, any_way)
        known = known & ~has_corner(lambda m: evaluate(near, function, m), point.m, step)
    floor = tol.VARIANCE_ROUNDING * sums.square
    varies = (sums.variance > floor) & (sums.variance > tol.FROM_MASS * sums.total_variance)
    constrained = sums.residual_variance > floor + tol.NO_VARIANCE * sums.variance
    se, residual_se = (
        xp.where(known, xp.where(some, xp.sqrt(xp.where(some, variance, 1.0)), 0.0), xp.nan)
        for variance, some in [(sums.variance, varies), (sums.residual_variance, constrained)]
    )
    return Delta(value, se, residual_se, interior)


def covariance(
    problem: Problem,
    variation: Variation,
    function: Function,
    point: Point,
    reverse: bool,
    residual: bool,
    on_counts: bool,
) -> Array:
    """The covariance matrix of a function of the fit, or of its residual."""
    near = Neighbourhood.of(problem, point)
    stretch = near.frame.stretch / (problem.scale(near.tables) if on_counts else 1.0)
    factor = over_gradients(
        lambda gradients: variation.parts(near.frame, gradients * stretch)[residual],
        near,
        function,
        reverse,
    )
    factor = factor * (near.fitted > 0)
    return xp.where(near.no_variance, xp.nan, apply(factor, factor))


def plain_value(problem: Problem, function: Function, point: Point) -> Array:
    """The function at the exact fit, with no limit taken; NaN if a stratum is empty."""
    exact = xp.where(point.rate > 0, 0.0, point.m) * problem.scale(problem.tables(point.counts))
    empty = (problem.strata.total(point.counts) == 0)[: problem.cells].any(0)
    return xp.where(empty, xp.nan, values_at(function, exact[: problem.cells]))


def evaluate(near: Neighbourhood, function: Function, m: Variables) -> Array:
    return values_at(function, (m * near.problem.scale(near.tables))[: near.problem.cells])


def _limit(near: Neighbourhood, function: Function, sums: Sums) -> tuple[Array, Array]:
    """The function at the exact fit or, where that is not finite, its limit from the interior.

    Also gives its value just inside.
    """
    m, rate = near.point.m, near.point.rate
    if not maybe_any(rate > 0):
        exact = xp.where(sums.on_empty, xp.nan, evaluate(near, function, m))
        return exact, exact
    nearby = [xp.where(rate > 0, 0.0, m), m, m * 10**rate, m * 100**rate]
    values = for_each(lambda m: evaluate(near, function, m), xp.stack(nearby))
    exact, close, farther, farthest = constant(values)
    change = close - farther
    moving = abs(change) > tol.MOVING * sums.leverage
    diverges = moving & (abs(change) > tol.DIVERGING * abs(farther - farthest))
    dies_away = moving & ~diverges
    # A ratio of vanishing cells has a limit only if the model ties them together.
    loose = sums.total_variance * near.point.barrier > tol.LOOSE_RATIO * sums.leverage**2
    if near.problem.rows == 0:
        ambiguous = sums.rising & sums.falling
        diverges, dies_away, loose = (
            diverges & ~ambiguous,
            dies_away & ~ambiguous,
            loose | (moving & ambiguous),
        )
    limit = xp.where(dies_away, 0.0, xp.where(loose, xp.nan, close))
    limit = xp.where(diverges, xp.sign(change) * xp.inf, limit)
    value = xp.where(xp.isfinite(exact) | ~xp.isfinite(close), exact, limit)
    # Only the interior value is differentiated, being finite.
    interior = close if on_numpy() else evaluate(near, function, m)
    value = value + xp.where(xp.isfinite(interior), interior - constant(interior), 0.0)
    return xp.where(sums.on_empty, xp.nan, value), xp.where(sums.on_empty, xp.nan, close)


def parameter_covariance(problem: Problem, point: Point) -> Array:
    """The inverse information, with NaN for the parameters that it leaves unidentified."""
    totals = xp.broadcast_to(problem.strata.total(point.counts), point.m.shape)
    theta = problem.tables(point.counts, point.aim).theta
    jacobian = per_table(jacobian_of(False), problem.family.function)(theta)[1]
    scaled = tables_first(jacobian * (totals / xp.sqrt(point.m))[:, None])
    lengths = xp.maximum(xp.linalg.norm(scaled, axis=1, keepdims=True), tol.TINY_LENGTH)
    scaled = xp.where(has_effect(lengths.T).T, xp.nan_to_num(scaled / lengths), 0.0)
    _, singular, right = xp.linalg.svd(scaled, full_matrices=False)
    kept = (singular > tol.THETA_RANK)[..., None]
    factor = right * xp.where(kept, 1 / singular[..., None], 0.0) / lengths
    identified = (kept * right**2).sum(1, keepdims=True) > 1 - tol.THETA_IDENTIFIED
    factor = xp.where(identified, factor, xp.nan)
    return tables_last(factor.swapaxes(1, 2) @ factor)
