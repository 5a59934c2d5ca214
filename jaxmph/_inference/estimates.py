"""The value, standard error and covariance of any statistic of a fit."""

import numpy as np

from .._fitting.solved import Solved
from .._runtime.arrays import AnyArray, RowFlags, RowResults, maybe_any
from .._solver.likelihood import Parameters
from .._specification.predictor import Statistic
from . import delta
from .delta import Delta
from .variation import Variation


def estimate(fit: Solved, statistic: Statistic, selected: RowFlags | None = None) -> Delta:
    predictor = fit.setup.predictor
    if statistic.shape == (0,):
        return Delta(*[np.zeros((len(fit), 0))] * len(Delta._fields))
    if _is_theta(fit, statistic):
        return _of_theta(fit)

    def compute() -> Delta:
        variation = Variation(fit.setup.poisson(on_counts=False))
        options = statistic.reverse, statistic.smoothness
        found = fit.per_table(
            delta.delta,
            variation,
            statistic.function,
            fit.setup.patches(statistic),
            options=options,
            selected=selected,
        )
        return Delta(*(_if_identified(fit, statistic, each) for each in found))

    own = selected is None and (statistic is predictor.link or statistic is predictor.beta)
    return fit.remember(id(statistic), compute) if own else compute()


def values(fit: Solved, statistic: Statistic) -> RowResults:
    """``estimate(...).value``, with the costly limits taken only where they are needed."""
    if _is_theta(fit, statistic):
        return _of_theta(fit).value
    found = fit.per_table(delta.plain_value, statistic.function)
    hard = fit.converged & ~fit.xp.isfinite(found).all(1)
    if maybe_any(hard):
        found = fit.xp.where(hard[:, None], estimate(fit, statistic, hard).value, found)
    return _if_identified(fit, statistic, found)


def covariance(
    fit: Solved, statistic: Statistic, residual: bool = False, on_counts: bool = False
) -> AnyArray:
    if _is_theta(fit, statistic):
        return fit.remember("theta", lambda: fit.per_table(delta.parameter_covariance))
    variation, options = (
        Variation(fit.setup.poisson(on_counts)),
        (statistic.reverse, residual, on_counts),
    )
    matrix = fit.per_table(delta.covariance, variation, statistic.function, options=options)
    if on_counts:
        return matrix
    known = fit.xp.isfinite(estimate(fit, statistic).se)
    return fit.xp.where(known[:, None] & known[:, :, None], matrix, np.nan)


def saturated(fit: Solved) -> Solved:
    """The same tables with no constraint."""

    def make() -> Solved:
        m = fit.xp.where(fit.y > 0, fit.y, fit.solution.barrier[:, None])
        solution = fit.solution._replace(m=m, rate=(fit.y == 0).astype(float))
        return Solved(fit.setup.saturated(), fit.y, solution, fit.batch, fit.budget)

    return fit.remember("saturated", make)


def _if_identified(fit: Solved, statistic: Statistic, values: AnyArray) -> AnyArray:
    predictor = fit.setup.predictor
    if statistic is not predictor.beta:
        return values
    return fit.xp.where(predictor.design.identified, values, np.nan)


def _is_theta(fit: Solved, statistic: Statistic) -> bool:
    return fit.setup.problem.parametric and statistic is fit.setup.predictor.beta


def theta_of(fit: Solved) -> AnyArray | None:
    return fit.aim.theta if isinstance(fit.aim, Parameters) else None


def _of_theta(fit: Solved) -> Delta:
    xp, theta = fit.xp, theta_of(fit)
    se = xp.sqrt(xp.diagonal(covariance(fit, fit.setup.predictor.beta), axis1=1, axis2=2))
    return Delta(xp.where(xp.isfinite(se), theta, np.nan), se, xp.full_like(se, np.nan), theta)
