"""Intervals, tests and profiles of a user's statistic.

Results here have a leading axis of tables, and failures are left in their status for ``present``.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError, InputWarning, warn
from .._inference.ends import Baseline
from .._solver.status import Status
from .inversion import Inversion
from .layers import variance_inflation
from .methods import Method
from .results import Interval, Profile, Test
from .setup import Asked, Statistic
from .solved import Solved
from .solving import generic_fit, report_failures, warn_unless_certified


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
    estimates, errors, _, interiors = fit.delta(statistic)
    still = (errors == 0).any(0) & ~(errors > 0).any(0)
    if still.any() and (constant := still & (generic_fit(fit).delta(statistic).se[0] == 0)).any():
        which = (
            f"component {constant.argmax()} of the statistic"
            if statistic.shape
            else "the statistic"
        )
        raise InputError(
            f"the model or the plan holds {which} constant, so it has no interval or test"
        )
    layered = method.name == "miettinen_nurminen"
    baseline = Baseline(fit.m, variance_inflation(fit.setup, fit.y) if layered else None)
    for index, (estimate, se, interior) in enumerate(
        zip(estimates.T, errors.T, interiors.T, strict=True)
    ):
        if method.test is None:
            yield _Component(estimate, se, None)
            continue
        # At 0/0 many values fit as well as can be, and a search can start from any of them.
        loose = np.isnan(estimate) & np.isfinite(interior)
        centre = np.where(loose, interior, estimate)
        problem = fit.setup.problem_with(statistic, index)
        inversion = Inversion(fit, problem, method.test, baseline, centre, se, loose)
        yield _Component(estimate, se, inversion)


def _certified(fit: Solved, method: Method) -> bool:
    return fit.certified if method.test is None else fit.setup.exact_search


def _shaped(fit: Solved, statistic: Statistic, columns: list) -> list[np.ndarray]:
    """From a tuple of arrays for each component, to arrays (tables, *shape of the statistic)."""
    return [np.stack(x, 1).reshape(len(fit), *statistic.shape) for x in zip(*columns, strict=True)]


def _status(fit: Solved, status: np.ndarray) -> np.ndarray:
    return np.where(fit.converged, status, fit.solution.status)


def intervals(fit: Solved, function: Asked, method: Method, level: float) -> Interval:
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
            values, status, connected = inversion.ends(z**2, wanted if z >= 0 else ~wanted)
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
        _certified(fit, method),
        statistic.direction,
        status,
        fit.setup.names_of(function),
        True,
    )


def _test_statistic(
    part: _Component, method: Method, rows: np.ndarray, values: np.ndarray, for_p_value: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The statistic and its status."""
    if part.inversion is not None:
        return part.inversion.tested(rows, values, for_p_value)
    estimate, se, (forward, slope, _) = part.estimate[rows], part.se[rows], method.transform
    z = (forward(estimate) - forward(values)) / (se * slope(estimate))
    found = np.where(values == estimate, 0.0, z**2)
    return found, np.where(np.isnan(found), Status.UNDEFINED, Status.CONVERGED)


def tests(fit: Solved, function: Asked, value: Any, method: Method) -> Test:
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
        found, status = _test_statistic(part, method, rows, tested, for_p_value=True)
        centre = part.estimate if part.inversion is None else part.inversion.centre
        z = np.where(found == 0, 0.0, np.sign(centre - tested) * np.sqrt(found))
        tails = {"two-sided": 2 * ndtr(-abs(z)), "less": ndtr(z), "greater": ndtr(-z)}
        status = _status(fit, status)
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
        _certified(fit, method),
        statistic.direction,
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
    warn_unless_certified(parts[0].certified)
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
    fit: Solved, function: Asked, values: np.ndarray, method: Method
) -> tuple[np.ndarray, np.ndarray]:
    (part,) = _components(fit, fit.setup.statistic(function), method)
    return _test_statistic(part, method, np.zeros(len(values), int), values, for_p_value=False)


def profile_result(
    values: np.ndarray, found: np.ndarray, status: np.ndarray, method: Method, interval: Interval
) -> Profile:
    report_failures(status, True, "values")
    return Profile(values, found, method.quantile(interval.level) ** 2, interval)
