"""Intervals, tests and profiles of a user's statistic."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from .._errors import InputError, InputWarning, warn
from .._fitting.apart import AnySolved
from .._fitting.dense import generic_fit
from .._fitting.failures import report_failures, warn_unless_certified
from .._fitting.solve import Refits
from .._fitting.solved import Solved
from .._runtime.arrays import array_module, count_set, maybe_any
from .._runtime.devices import resident, residing
from .._runtime.pacing import one_job
from .._runtime.pooling import on_cpu
from .._runtime.progress import report
from .._runtime.repeats import distinct
from .._solver.likelihood import special_functions
from .._solver.status import RUNNING, Status
from .._specification.predictor import Asked, Statistic
from . import estimates
from .inversion import EVERY, Ends, Inversion, Subject, Which
from .methods import Method
from .results import Interval, Profile, Test

PROFILE_POINTS = 61
MOSTLY_DISTINCT = 0.95  # then picking out the distinct tables costs more than it saves


class Bounds(NamedTuple):
    """Each is (tables, *shape of the statistic), and a failure is left in the status."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    connected: np.ndarray
    status: np.ndarray


class Verdicts(NamedTuple):
    """The same for tests."""

    estimate: np.ndarray
    value: np.ndarray
    statistic: np.ndarray
    z: np.ndarray
    p_value: np.ndarray
    status: np.ndarray


Found = TypeVar("Found", Bounds, Verdicts)


def interval(solved: AnySolved, statistic: Asked, method: Method, level: float) -> Interval:
    statistic = solved.first.setup.pinned(statistic)
    with one_job(len(solved)):
        found = solved.gather(lambda fit: bounds(fit, statistic, method, level))
    return Interval(level=level, **_presented(found, solved, statistic, method, "intervals"))


def test(solved: AnySolved, statistic: Asked, value: ArrayLike, method: Method) -> Test:
    statistic = solved.first.setup.pinned(statistic)
    with one_job(len(solved)):
        found = solved.gather(lambda fit: verdicts(fit, statistic, value, method))
    if not solved.batch and method.test and np.isinf(found.statistic).any():
        warn(
            f"the data rule out the value {value} altogether; check that it is within the "
            "statistic's range",
            InputWarning,
        )
    return Test(
        alternative=method.alternative, **_presented(found, solved, statistic, method, "tests")
    )


@one_job()
def profile(
    fit: Solved, statistic: Asked, values: ArrayLike | None, method: Method, level: float
) -> Profile:
    statistic = fit.setup.pinned(statistic)
    ends = interval(fit, statistic, method, level)
    grid = _grid(ends, values)
    with np.errstate(all="ignore"):
        (part,) = _components(fit, statistic, method)
        found, status = _test_statistic(
            part, method, np.zeros(len(grid), int), grid, for_p_value=False
        )
    report_failures(status, True, "values")
    return Profile(grid, found, method.quantile(level) ** 2, ends)


def _presented(
    found: Bounds | Verdicts, solved: AnySolved, statistic: Asked, method: Method, what: str
) -> dict[str, Any]:
    """Report failures, drop the leading axis for one table, and add what describes them all."""
    fit = solved.first
    report_failures(found.status, solved.batch or not found.status.all(), what)
    certified = fit.certified if method.test is None else fit.setup.exact_search
    warn_unless_certified(certified)
    return {name: x if solved.batch else x[0] for name, x in found._asdict().items()} | {
        "method": method.name,
        "certified": certified,
        "direction": fit.setup.statistic(statistic).direction,
        "_names": fit.setup.predictor.names_of(statistic),
        "_batch": solved.batch,
    }


class _Component(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    inversion: Inversion | None  # a Wald method has none


def _components(fit: Solved, function: Asked, method: Method) -> Iterator[_Component]:
    statistic = fit.setup.statistic(function)
    if fit.setup.problem.slacks:
        raise InputError(
            "under inequalities the test statistics are not χ²; use bootstrap or chi_bar"
        )
    if fit.setup.problem.parametric and method.test is not None:
        raise InputError('a Parametric model has only "wald" and bootstrap intervals')
    found, refits = estimates.estimate(fit, statistic), Refits(fit)
    _require_variation(fit, statistic, found.se)
    for index, (estimate, se) in enumerate(zip(found.value.T, found.se.T, strict=True)):
        if found.value.shape[1] > 1:
            report(f"component {index + 1:,} of {found.value.shape[1]:,}")
        if method.test is None:
            yield _Component(estimate, se, None)
        else:
            subject = Subject(function, index, method.test, method.name == "miettinen_nurminen")
            yield _Component(estimate, se, Inversion.of(refits, subject, found))


def _require_variation(fit: Solved, statistic: Statistic, errors: np.ndarray) -> None:
    still = (errors == 0).any(0) & ~(errors > 0).any(0)
    if not maybe_any(still):
        return
    with residing(None):
        constant = np.asarray(still) & (estimates.estimate(generic_fit(fit), statistic).se[0] == 0)
    if constant.any():
        which = f"component {constant.argmax()} of " if statistic.shape else ""
        raise InputError(
            f"the model or the plan holds {which}the statistic constant, so it has no "
            "interval or test"
        )


def _stacked(fit: Solved, function: Asked, components: list[Found]) -> Found:
    """A table that was not solved keeps the status of its fit."""
    shape, xp = (len(fit), *fit.setup.statistic(function).shape), fit.xp
    components = [
        each._replace(status=xp.where(fit.converged, each.status, fit.solution.status).astype(int))
        for each in components
    ]
    return jax.tree.map(lambda *columns: xp.stack(columns, 1).reshape(shape), *components)


@np.errstate(all="ignore")
def bounds(fit: Solved, function: Asked, method: Method, level: float) -> Bounds:
    return _for_each_table(fit, lambda fit: _bounds(fit, function, method, level))


def _for_each_table(fit: Solved, find: Callable[[Solved], Found]) -> Found:
    """An accelerator settles the plain tables, and leaves the others RUNNING for the CPU."""
    if not resident():
        return _once_for_each(fit, find)
    found = find(fit)
    left = (found.status == RUNNING).reshape(len(fit), -1).any(1)
    if count := count_set(left):
        return on_cpu(lambda _, fit: _once_for_each(fit, find), found, fit, left, count)
    return found


def _once_for_each(fit: Solved, find: Callable[[Solved], Found]) -> Found:
    """Small tables repeat, so take each distinct one once."""
    if len(fit) < 2:
        return find(fit)
    firsts, repeats = distinct(fit.y)
    if len(firsts) > MOSTLY_DISTINCT * len(fit):
        return find(fit)
    return jax.tree.map(repeats.spread, find(fit.rows(firsts)))


def _bounds(fit: Solved, function: Asked, method: Method, level: float) -> Bounds:
    z = method.quantile(level)
    wanted = np.array([method.alternative != "less", method.alternative != "greater"])
    components = []
    for part in _components(fit, function, method):
        if part.inversion is None:
            values, status, connected = _wald_ends(part, method, z, wanted)
        elif z >= 0:
            values, status, connected = part.inversion.ends(z**2, wanted)
        else:  # a one-sided level under 1/2 puts the end on the far side of the estimate
            values, status, connected = part.inversion.ends(z**2, ~wanted)
            values = fit.xp.where(wanted, values[:, ::-1], -values[:, ::-1])
        components.append(Bounds(part.estimate, values[:, 0], values[:, 1], connected, status))
    return _stacked(fit, function, components)


def _wald_ends(part: _Component, method: Method, z: float, wanted: np.ndarray) -> Ends:
    forward, slope, inverse = method.transform
    centre, half = forward(part.estimate), z * part.se * slope(part.estimate)
    xp = array_module(centre)
    values = xp.stack([inverse(centre - half), inverse(centre + half)], 1)
    defined = xp.isfinite(centre + half)
    return Ends(
        xp.where(defined[:, None], xp.where(wanted, values, np.array([-np.inf, np.inf])), np.nan),
        xp.where(defined, Status.CONVERGED, Status.UNDEFINED),
        xp.ones_like(defined),
    )


def _test_statistic(
    part: _Component, method: Method, rows: Which, values: np.ndarray, for_p_value: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The statistic and its status."""
    if part.inversion is not None:
        return part.inversion.tested(rows, values, for_p_value)
    estimate, se, (forward, slope, _) = part.estimate[rows], part.se[rows], method.transform
    z = (forward(estimate) - forward(values)) / (se * slope(estimate))
    xp = array_module(z)
    found = xp.where(values == estimate, 0.0, z**2)
    return found, xp.where(xp.isnan(found), Status.UNDEFINED, Status.CONVERGED)


@np.errstate(all="ignore")
def verdicts(fit: Solved, function: Asked, value: ArrayLike, method: Method) -> Verdicts:
    return _for_each_table(fit, lambda fit: _verdicts(fit, function, value, method))


def _verdicts(fit: Solved, function: Asked, value: ArrayLike, method: Method) -> Verdicts:
    values, xp = _read_values(value, fit.setup.statistic(function).shape), fit.xp
    ndtr, components = special_functions(xp).ndtr, []
    for part, tested in zip(_components(fit, function, method), values, strict=True):
        tested = xp.full(len(fit), tested)
        found, status = _test_statistic(part, method, EVERY, tested, for_p_value=True)
        centre = part.estimate if part.inversion is None else part.inversion.centre
        z = xp.where(found == 0, 0.0, xp.sign(centre - tested) * xp.sqrt(found))
        if method.alternative == "two-sided":
            p_value = 2 * ndtr(-abs(z))
        else:
            p_value = ndtr(z if method.alternative == "less" else -z)
        components.append(Verdicts(part.estimate, tested, found, z, p_value, status))
    return _stacked(fit, function, components)


def _read_values(value: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    try:
        values = np.broadcast_to(np.asarray(value, float), shape).ravel()
    except (ValueError, TypeError):
        values = np.array(np.nan)
    if np.isnan(values).any():
        raise InputError(f"value must be a number, or an array of the statistic's shape {shape}")
    return values


def _grid(interval: Interval, values: ArrayLike | None) -> np.ndarray:
    if np.size(interval.estimate) != 1:
        raise InputError(
            f"a profile needs a scalar statistic, not one of shape {np.shape(interval.estimate)}"
        )
    if values is not None:
        return np.array(values, float).ravel()
    marks = np.array([interval.lower, interval.estimate, interval.upper]).ravel()
    marks = marks[np.isfinite(marks)] if np.isfinite(marks).any() else np.zeros(1)
    margin = np.ptp(marks) / 4 or max(abs(marks[0]), 1.0)
    return np.linspace(marks[0] - margin, marks[-1] + margin, PROFILE_POINTS)
