"""Intervals, tests and profiles of a user's statistic, and comparisons of nested models.

Results here have a leading axis of tables, and failures are left in their status for ``present``.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError, InputWarning, warn
from .._inference import ends
from .._inference.statistics import chi_squared_tail
from .._solver.status import Status
from .inversion import Inversion
from .kernels import run_kernel
from .methods import Method
from .results import Comparison, Interval, Profile, Test
from .setup import Setup, Statistic
from .solved import Solved
from .solving import fit_rows, report_failures


class _Component(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    inversion: Inversion | None  # None for a Wald method


def _components(fit: Solved, statistic: Statistic, method: Method) -> Iterator[_Component]:
    if fit.setup.problem.slacks:
        raise InputError(
            "under inequalities the test statistics are not χ²; use bootstrap or chi_bar"
        )
    if fit.theta is not None and method.test is not None:
        raise InputError('a Parametric model has only "wald" and bootstrap intervals')
    estimates, errors, _ = fit.delta(statistic)
    still = (errors == 0).any(0) & ~(errors > 0).any(0)
    if still.any() and (constant := still & (_generic_fit(fit).delta(statistic).se[0] == 0)).any():
        which = (
            f"component {constant.argmax()} of the statistic"
            if statistic.shape
            else "the statistic"
        )
        raise InputError(
            f"the model or the plan holds {which} constant, so it has no interval or test"
        )
    for index, (estimate, se) in enumerate(zip(estimates.T, errors.T, strict=True)):
        inversion = method.test and Inversion(
            fit, fit.setup.problem_with(statistic, index), method.test, estimate, se
        )
        yield _Component(estimate, se, inversion)


def _generic_fit(fit: Solved) -> Solved:
    """The fit of a table with no zeros and no ties, and the totals of one that was solved."""
    layout, y = fit.setup.layout, fit.y[[fit.converged.argmax()]]
    generic = (y + (y.mean() or 1.0)) * np.random.default_rng(0).uniform(0.5, 1.5, y.shape)
    totals = layout.totals(y)
    generic *= np.where(totals > 0, totals / layout.totals(generic), 1.0)
    return fit_rows(dataclasses.replace(fit.setup, watch=Setup.watch), generic, fit.batch)


def _shaped(fit: Solved, statistic: Statistic, columns: list) -> list[np.ndarray]:
    """From a tuple of arrays for each component, to arrays (tables, *shape of the statistic)."""
    return [np.stack(x, 1).reshape(len(fit), *statistic.shape) for x in zip(*columns, strict=True)]


def _status(fit: Solved, status: np.ndarray) -> np.ndarray:
    return np.where(fit.converged, status, fit.solution.status)


def intervals(fit: Solved, function: Callable | str, method: Method, level: float) -> Interval:
    statistic, z = fit.setup.statistic(function), method.quantile(level)
    wanted = np.array([method.alternative != "less", method.alternative != "greater"])
    columns = []
    for estimate, se, inversion in _components(fit, statistic, method):
        if inversion is None:
            forward, slope, inverse = method.transform
            half = z * se * slope(estimate)
            values = np.stack([inverse(forward(estimate) + side * half) for side in (-1, 1)], 1)
            defined = np.isfinite(forward(estimate) + half)
            values = np.where(defined[:, None], np.where(wanted, values, [-np.inf, np.inf]), np.nan)
            status, connected = (
                np.where(defined, Status.CONVERGED, Status.UNDEFINED),
                defined | True,
            )
        else:
            # A one-sided level under 1/2 puts the end on the far side of the estimate.
            critical = z**2 / method.factor(fit.y.sum(1))
            values, status, connected = inversion.ends(critical, wanted if z >= 0 else ~wanted)
            if z < 0:
                values = np.where(wanted, values[:, ::-1], -values[:, ::-1])
        columns.append((estimate, *values.T, connected, _status(fit, status)))
    estimate, lower, upper, connected, status = _shaped(fit, statistic, columns)
    return Interval(
        estimate,
        lower,
        upper,
        level,
        method.name,
        connected,
        status,
        fit.setup.names_of(function),
        True,
    )


def _test_statistic(
    fit: Solved, part: _Component, method: Method, rows: np.ndarray, values: np.ndarray
) -> np.ndarray:
    estimate = part.estimate[rows]
    if part.inversion is not None:
        found = part.inversion.profile(rows, np.where(np.isnan(estimate), np.nan, values))
        return np.maximum(found, 0.0) * method.factor(fit.y.sum(1)[rows])
    forward, slope, _ = method.transform
    z = (forward(estimate) - forward(values)) / (part.se[rows] * slope(estimate))
    return np.where(values == estimate, 0.0, z**2)


def tests(fit: Solved, function: Callable | str, value: Any, method: Method) -> Test:
    from scipy.special import ndtr

    statistic, rows = fit.setup.statistic(function), np.arange(len(fit))
    try:
        values = np.broadcast_to(np.asarray(value, float), statistic.shape).ravel()
    except (ValueError, TypeError):
        values = np.array(np.nan)
    if np.isnan(values).any():
        raise InputError(
            f"value must be a number, or an array of the statistic's shape {statistic.shape}"
        )
    columns = []
    for part, tested in zip(_components(fit, statistic, method), values, strict=True):
        tested = np.full(len(rows), tested)
        found = _test_statistic(fit, part, method, rows, tested)
        z = np.where(found == 0, 0.0, np.sign(part.estimate - tested) * np.sqrt(found))
        tails = {"two-sided": 2 * ndtr(-abs(z)), "less": ndtr(z), "greater": ndtr(-z)}
        failure = np.where(
            np.isnan(part.estimate) | (part.inversion is None),
            Status.UNDEFINED,
            Status.ITERATION_LIMIT,
        )
        status = _status(fit, np.where(np.isnan(z), failure, Status.CONVERGED))
        columns.append((part.estimate, tested, found, z, tails[method.alternative], status))
    estimate, tested, found, z, p_value, status = _shaped(fit, statistic, columns)
    if not fit.batch and method.test and np.isinf(found).any():
        warn(
            f"the data rule out the value {value} altogether; check that it is within the "
            "statistic's range",
            InputWarning,
        )
    return Test(
        estimate,
        tested,
        found,
        z,
        p_value,
        method.alternative,
        method.name,
        status,
        fit.setup.names_of(function),
        True,
    )


def present(parts: list, batch: bool) -> Any:
    """Join the parts, report failures, and drop the leading axis for one table."""
    names = [name for name, x in vars(parts[0]).items() if isinstance(x, np.ndarray)]
    arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    status = arrays["status"]
    report_failures(status, batch or not status.all(), f"{type(parts[0]).__name__.lower()}s")
    return dataclasses.replace(
        parts[0], _batch=batch, **{name: x if batch else x[0] for name, x in arrays.items()}
    )


def profile_grid(interval: Interval, values: Any) -> np.ndarray:
    if np.size(interval.estimate) != 1:
        raise InputError(
            f"a profile needs a scalar statistic, not one of shape {np.shape(interval.estimate)}"
        )
    if values is not None:
        return np.array(values, float).ravel()
    marks = np.array([interval.lower, interval.estimate, interval.upper]).ravel()
    marks = marks[np.isfinite(marks)] if np.isfinite(marks).any() else np.zeros(1)
    margin = np.ptp(marks) / 4 or max(abs(marks[0]), 1.0)
    return np.linspace(marks[0] - margin, marks[-1] + margin, 61)


def profile(
    fit: Solved, function: Callable | str, values: np.ndarray, method: Method
) -> np.ndarray:
    (part,) = _components(fit, fit.setup.statistic(function), method)
    return _test_statistic(fit, part, method, np.zeros(len(values), int), values)


def profile_result(
    values: np.ndarray, found: np.ndarray, method: Method, interval: Interval
) -> Profile:
    report_failures(np.isnan(found) * Status.ITERATION_LIMIT, True, "values")
    return Profile(values, found, method.quantile(interval.level) ** 2, interval)


def compare(inner: Setup, outer: Setup, y: np.ndarray, batch: bool) -> Comparison | Solved:
    """The comparison, or else the fit that failed."""
    if inner.problem.slacks or outer.problem.slacks:
        raise InputError("models with inequalities are compared by chi_bar or bootstrap")
    smaller, larger = fit_rows(inner, y, batch), fit_rows(outer, y, batch)
    if not (smaller.converged[0] and larger.converged[0]):
        return larger if smaller.converged[0] else smaller
    df = int(smaller.df()[0] - larger.df()[0])
    if df <= 0:
        raise InputError(
            f"the models are not nested this way round: the first has {smaller.df()[0]} df and "
            f"the second {larger.df()[0]}; call compare on the one with more constraints"
        )

    def statistics(first: Solved, second: Solved) -> tuple:
        points = first.point, second.point
        return run_kernel(
            ends.compare_nested,
            (inner.problem, outer.problem),
            points,
            first.converged,
            False,
            (df,),
        )

    generic = _generic_fit(smaller)
    score, wald, outside = statistics(smaller, larger)
    if statistics(generic, generic)[2][0] > 1e-6 or outside[0] > 1e-4:
        raise InputError(
            "the models are not nested: tables that satisfy the first break the second"
        )
    found = np.concatenate([np.maximum(smaller.solution.g2 - larger.solution.g2, 0), score, wald])
    # The zeros of the smaller fit can make constraints of both models vacuous.
    effective = int(
        (smaller.effective_df() - Solved(outer, y, smaller.solution, batch).effective_df())[0]
    )
    return Comparison(*found, effective, *chi_squared_tail(found, effective, traced=False))  # type: ignore
