"""Any function of a fit: its value in the limit at fitted zeros, and its delta-method variance."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

from .. import _tolerances as tol
from .._fitting.point import Neighbourhood, Point
from .._runtime.arrays import RowResults, Variables
from .._runtime.lanes import per_table
from .._solver.bends import has_corner, small_step
from .._solver.kinks import Smoothness
from .._solver.linalg import dot
from .._solver.normals import has_effect
from .._solver.optima import scatter
from .._solver.problem import Function, Problem, with_jacobian
from .variation import Variation

AT_ONCE = 2**20  # entries of a Jacobian


class Delta(NamedTuple):
    value: RowResults
    se: RowResults
    residual_se: RowResults  # of the function at the data less the function at the fit
    interior: RowResults  # that tables as likely as the fit come near; NaN on an empty stratum


class _Sums(NamedTuple):
    """What is needed of one component's gradient."""

    variance: Array  # from the cells with mass
    total_variance: Array
    residual_variance: Array
    square: Array  # the variance with no constraint and no fixed total
    leverage: Array  # Σ |∂f/∂ log m|
    rising: Array  # does it rise with some vanishing cell?
    falling: Array
    on_empty: Array  # does it involve an empty stratum?


def delta(
    problem: Problem,
    variation: Variation,
    function: Function,
    point: Point,
    reverse: bool,
    smoothness: Smoothness,
) -> Delta:
    near = Neighbourhood.of(problem, point)
    support, vanishing = near.fitted > 0, (point.rate > 0) & problem.is_cell
    empty = problem.made_up(point.counts)

    def summarise(gradients: Array) -> _Sums:
        u = gradients * near.frame.stretch
        free, residual = variation.of_fit(near.frame, u), variation.of_residuals(near.frame, u)
        slopes = near.frame.keep_totals(u) * near.frame.root
        leverage = abs(gradients * point.m).sum(-2)
        notable = abs(slopes) > tol.NEGLIGIBLE_SLOPE * leverage[:, None]
        return _Sums(
            dot(free, free * support),
            dot(free, free),
            dot(residual, residual * support),
            dot(u, u),
            leverage,
            (vanishing & notable & (slopes > 0)).any(-2),
            (vanishing & notable & (slopes < 0)).any(-2),
            (empty & notable).any(-2),
        )

    sums = _over_gradients(summarise, near, function, reverse)
    value, interior = _limit(near, function, sums)
    known = jnp.isfinite(value) & ~jnp.isnan(sums.variance) & ~near.no_variance
    if smoothness.cusps or not smoothness.smooth:
        any_way = (
            variation.of_fit(near.frame, scatter(len(point.m), 0) * near.frame.root)
            * near.frame.stretch
        )
        step = small_step(point.m, any_way)
        known &= ~has_corner(lambda m: evaluate(near, function, m), point.m, step)
    floor = tol.VARIANCE_ROUNDING * sums.square
    varies = (sums.variance > floor) & (sums.variance > tol.FROM_MASS * sums.total_variance)
    se, residual_se = (
        jnp.where(known, jnp.where(some, jnp.sqrt(jnp.where(some, variance, 1.0)), 0.0), jnp.nan)
        for variance, some in [
            (sums.variance, varies),
            (sums.residual_variance, sums.residual_variance > floor),
        ]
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
    project = variation.of_residuals if residual else variation.of_fit
    stretch = near.frame.stretch / (problem.scale(near.tables) if on_counts else 1.0)
    factor = _over_gradients(
        lambda gradients: project(near.frame, gradients * stretch), near, function, reverse
    )
    factor *= near.fitted > 0
    return jnp.where(near.no_variance, jnp.nan, jnp.einsum("icb,jcb->ijb", factor, factor))


def plain_value(problem: Problem, function: Function, point: Point) -> Array:
    """The function at the exact fit, with no limit taken; NaN if a stratum is empty."""
    exact = jnp.where(point.rate > 0, 0.0, point.m) * problem.scale(problem.tables(point.counts))
    empty = (problem.strata.total(point.counts) == 0)[: problem.cells].any(0)
    return jnp.where(empty, jnp.nan, per_table(function)(exact[: problem.cells]))


def evaluate(near: Neighbourhood, function: Function, m: Variables) -> Array:
    return per_table(function)((m * near.problem.scale(near.tables))[: near.problem.cells])


def _over_gradients(
    reduce: Callable, near: Neighbourhood, function: Function, reverse: bool
) -> PyTree:
    """``reduce`` of the gradients (components, variables, B), a few components at a time."""
    cells, scale = near.problem.cells, near.problem.scale(near.tables)
    x = near.point.m * scale

    def of_variables(x: Array) -> Array:
        return function(x[:cells])

    size = jax.eval_shape(of_variables, x[:, 0]).size
    if not reverse or size * len(x) <= AT_ONCE:
        return reduce(per_table(with_jacobian(of_variables, reverse))(x)[1] * scale)
    pullback = jax.vjp(per_table(of_variables), x)[1]

    def one(component: Array) -> Array:
        seed = jnp.broadcast_to(
            jax.nn.one_hot(component, size, dtype=float)[:, None], (size, x.shape[1])
        )
        return jax.tree.map(lambda a: a[0], reduce((pullback(seed)[0] * scale)[None]))

    return lax.map(one, jnp.arange(size), batch_size=max(1, AT_ONCE // len(x)))


def _limit(near: Neighbourhood, function: Function, sums: _Sums) -> tuple[Array, Array]:
    """The function at the exact fit or, where that is not finite, its limit from the interior.

    Also gives its value just inside.
    """
    m, rate = near.point.m, near.point.rate
    nearby = [jnp.where(rate > 0, 0.0, m), m, m * 10**rate, m * 100**rate]
    values = jax.vmap(lambda m: evaluate(near, function, m))(jnp.stack(nearby))
    exact, close, farther, farthest = lax.stop_gradient(values)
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
    limit = jnp.where(dies_away, 0.0, jnp.where(loose, jnp.nan, close))
    limit = jnp.where(diverges, jnp.sign(change) * jnp.inf, limit)
    value = jnp.where(jnp.isfinite(exact) | ~jnp.isfinite(close), exact, limit)
    interior = evaluate(near, function, m)  # it alone is differentiated, being finite
    value += jnp.where(jnp.isfinite(interior), interior - lax.stop_gradient(interior), 0.0)
    return jnp.where(sums.on_empty, jnp.nan, value), jnp.where(sums.on_empty, jnp.nan, close)


def parameter_covariance(problem: Problem, point: Point) -> Array:
    """The inverse information, with NaN for the parameters that it leaves unidentified."""

    def inverse(theta: Array, m: Variables, totals: Array) -> Array:
        scaled = jax.jacfwd(problem.family.function)(theta) * (totals / jnp.sqrt(m))[:, None]
        lengths = jnp.maximum(jnp.linalg.norm(scaled, axis=0), tol.TINY_LENGTH)
        scaled = jnp.where(has_effect(lengths), scaled, 0.0)
        _, singular, right = jnp.linalg.svd(scaled / lengths, full_matrices=False)
        kept = singular > tol.THETA_RANK
        factor = right * jnp.where(kept, 1 / singular, 0.0)[:, None] / lengths
        factor = jnp.where(kept @ right**2 > 1 - tol.THETA_IDENTIFIED, factor, jnp.nan)
        return factor.T @ factor

    totals = jnp.broadcast_to(problem.strata.total(point.counts), point.m.shape)
    return per_table(inverse)(problem.tables(point.counts, point.aim).theta, point.m, totals)
