"""The parametric bootstrap."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from .. import _tolerances as tol
from .._errors import FitError, FitWarning, InputError, warn
from .._fitting.failures import warn_unless_certified
from .._fitting.solved import Solved
from .._inference import estimates, goodness
from .._inference.results import BootstrapInterval, Result, component_frame, result
from .._options import check_choice, check_level
from .._runtime.arrays import AnyArray, RowResults, RowValues, array_module
from .._runtime.devices import require_memory
from .._solver.status import Status
from .._specification.predictor import Asked
from .._tables.drawing import population_of
from .experiment import Experiment, Replicates
from .moments import POWERS, Sums, sums_of
from .sources import RandomDraws
from .workers import Interrupted, Workers

if TYPE_CHECKING:
    import pandas as pd

JACKKNIFE_NUMBERS = 2**22  # counts held at once
METHODS = ("percentile", "basic", "bca", "studentised")


@result
class Bootstrap(Result):
    """The replicates of a bootstrap, and what follows from them.

    ``values`` holds the statistic of each replicate, or else its G² or X². One that failed is NaN
    and is counted in ``failed``; ``p_value_bounds`` is how far such replicates could move the
    p-value. ``p_value_error`` and ``bias_error`` are Monte Carlo standard errors.
    """

    p_value: float
    p_value_error: float
    p_value_bounds: tuple[float, float] = dataclasses.field(repr=False)
    estimate: np.ndarray
    se: np.ndarray
    bias: np.ndarray
    bias_error: np.ndarray = dataclasses.field(repr=False)
    replicates: int
    failed: int
    direction: str
    values: np.ndarray = dataclasses.field(repr=False)
    _run: "_Run" = dataclasses.field(repr=False)

    def interval(self, method: str = "percentile", *, level: float = 0.95) -> BootstrapInterval:
        """A "percentile", "basic", "bca" or "studentised" interval for the statistic."""
        method = "studentised" if method == "studentized" else method
        check_choice(method, METHODS, "method")
        check_level(level)
        run = self._run
        if run.statistic is None:
            raise InputError('an interval needs a statistic; pass one to bootstrap, or "beta"')
        values, estimate = self.values.reshape(self.replicates, -1), np.ravel(self.estimate)
        tails = np.tile([(1 - level) / 2, (1 + level) / 2], (len(estimate), 1))
        with np.errstate(all="ignore"):
            difference = np.where(_tied(values, estimate), 0.0, values - estimate)
            if method == "bca":
                tails = _bca_tails(tails, difference, run.acceleration(run.statistic))
            if method == "studentised":
                values = np.where(
                    difference == 0,
                    0.0,
                    difference / run.standard_errors(run.statistic, self.replicates),
                )
            ends = np.array([_quantiles(*each) for each in zip(values.T, tails, strict=True)]).T
            if method == "basic":
                ends = 2 * estimate - ends[::-1, ::-1]
            if method == "studentised":
                ends = estimate - _standard_errors(run.statistic, run.fit)[0] * ends[::-1, ::-1]
        lower, upper = ends.reshape(2, 3, *np.shape(self.estimate))
        status = np.where(
            np.isnan(lower[1]) | np.isnan(upper[1]), Status.UNDEFINED, Status.CONVERGED
        )
        if status.all():
            raise FitError(
                f"the {method} interval is undefined here: the estimate or its standard error is "
                "not finite, or lies outside the replicates"
            )
        return BootstrapInterval(
            estimate=self.estimate,
            lower=lower[1],
            upper=upper[1],
            level=level,
            method=method,
            connected=np.ones_like(status, bool)[()],
            certified=run.fit.certified,
            direction=self.direction,
            status=status[()],
            lower_bounds=(lower[0], lower[2]),
            upper_bounds=(upper[0], upper[2]),
            _names=run.names(),
            _batch=False,
        )

    def to_frame(self) -> "pd.DataFrame":
        """A row for each component."""
        return component_frame(self._shown(), self._run.names(), False)


@dataclasses.dataclass(frozen=True)
class _Run:
    """What the intervals that need more than the values can compute it from."""

    fit: Solved
    statistic: Asked | None
    experiment: Experiment
    workers: Workers

    def names(self) -> list[str] | None:
        return self.fit.setup.predictor.names_of(self.statistic)

    def standard_errors(self, statistic: Asked, replicates: int) -> np.ndarray:
        """The same key gives the same replicates, so their errors need not have been kept."""
        reduce = functools.partial(_each_standard_error, statistic)
        source = dataclasses.replace(cast(RandomDraws, self.experiment.source), count=replicates)
        parts = self.workers.run(
            [dataclasses.replace(self.experiment, source=source, reduce=reduce)]
        )
        return np.concatenate([part.result[: part.tables] for part in parts])

    def acceleration(self, statistic: Asked) -> np.ndarray:
        """From the delete-one jackknife within strata, with each cell weighted by its count."""
        y, layout = self.fit.y[0], self.fit.setup.layout
        cells = np.flatnonzero((y > 0) & (layout.totals(y) > 1))
        compute, found = functools.partial(_values, statistic), []
        for part in np.array_split(cells, len(cells) * len(y) // JACKKNIFE_NUMBERS + 1):
            less_one = np.maximum(y - (part[:, None] == np.arange(len(y))), 0.0)
            found.append(self.experiment.fit(less_one).gather(compute))
        values, weights, n = np.concatenate(found), y[cells, None], layout.totals(y)[cells, None]
        means = np.zeros((len(layout.fixed), values.shape[1]))
        np.add.at(means, layout.stratum[cells], weights * values / n)
        influence = (n - 1) / n * (means[layout.stratum[cells]] - values)
        spread = (weights * influence**2).sum(0)
        return np.where(spread == 0, 0.0, (weights * influence**3).sum(0) / (6 * spread**1.5))


def _values(statistic: Asked, fit: Solved) -> AnyArray:
    return estimates.values(fit, fit.setup.statistic(statistic))


def _standard_errors(statistic: Asked, fit: Solved) -> AnyArray:
    return estimates.estimate(fit, fit.setup.statistic(statistic)).se


def _each_standard_error(statistic: Asked, drawn: Replicates) -> AnyArray:
    errors = drawn.distinct.gather(functools.partial(_standard_errors, statistic))
    return drawn.repeats.spread(errors)


def _measure(statistic: Asked | None, test: str, fit: Solved) -> tuple[RowValues, RowResults]:
    """The test statistic of each table, and its values."""
    found = fit.solution.g2 if test == "g2" else goodness.x2(fit)
    return found, found[:, None] if statistic is None else _values(statistic, fit)


class _Totals(NamedTuple):
    """Over some replicates."""

    sums: Sums
    extreme: int = 0
    unsolved: int = 0
    failed: int = 0

    def plus(self, other: "_Totals") -> "_Totals":
        counts = (int(own + more) for own, more in zip(self[1:], other[1:], strict=True))
        return _Totals(self.sums.plus(other.sums) if self.sums.drawn else other.sums, *counts)


class _Reduction(NamedTuple):
    statistic: Asked | None
    test: str
    observed: float  # the data's test statistic
    estimate: np.ndarray

    def __call__(self, drawn: Replicates) -> tuple[_Totals, AnyArray]:
        """The totals, and the values of each replicate."""
        tests, values = drawn.distinct.gather(
            functools.partial(_measure, self.statistic, self.test)
        )
        xp, weights = array_module(values), drawn.repeats.weights
        wanted = ~np.isnan(self.estimate) | np.isnan(self.estimate).all()  # the identified ones
        extreme = tests >= self.observed * (1 - tol.SAME_G2) - tol.ZERO_G2
        flags = extreme, xp.isnan(tests), (xp.isnan(values) & wanted).any(1)
        totals = _Totals(sums_of(values, weights), *((each * weights).sum() for each in flags))
        return totals, drawn.repeats.spread(values)


def _tied(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Equal up to the solver's error."""
    finite = np.where(np.isfinite(values), abs(values), 0.0)
    return (values == reference) | (
        abs(values - reference) <= tol.SAME_REPLICATE * finite + tol.ROUNDING * finite.mean(0)
    )


def _bca_tails(tails: np.ndarray, difference: np.ndarray, acceleration: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr, ndtri

    below = ((difference < 0).sum(0) + (difference == 0).sum(0) / 2) / (~np.isnan(difference)).sum(
        0
    )
    bias = ndtri(below)[:, None]
    shifted = bias + ndtri(tails)
    return ndtr(bias + shifted / np.maximum(1 - acceleration[:, None] * shifted, 0.0))


def _quantiles(values: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """Quantiles if failed replicates were lowest, were left out, and were highest."""
    known = np.sort(values[~np.isnan(values)])
    failed = len(values) - len(known)
    if not len(known) or np.isnan(tails).any():
        return np.full((3, 2), np.nan)
    padded = np.concatenate([[-np.inf], known, [np.inf]])
    ranks = [np.clip(np.ceil(tails * n - tol.ROUNDING), 1, n) for n in (len(values), len(known))]
    return padded[np.clip([ranks[0] - failed, ranks[1], ranks[0]], 0, len(known) + 1).astype(int)]


class _Tally:
    """The replicates so far."""

    def __init__(self, run: _Run, estimate: np.ndarray, tested: bool) -> None:
        """Only replicates drawn from the fit are ``tested``, and give a p-value."""
        setup, size = run.fit.setup, len(estimate)
        self._run, self._estimate, self._tested = run, estimate, tested
        self._statistic = None if run.statistic is None else setup.statistic(run.statistic)
        self._shape = self._statistic.shape if self._statistic else ()
        require_memory(run.experiment.source.count * size, "ask for fewer replicates")
        self._values = np.empty((run.experiment.source.count, size))
        self.totals = _Totals(Sums(np.zeros(()), np.zeros(size), np.zeros((POWERS, size))))

    @property
    def done(self) -> int:
        return int(self.totals.sums.drawn)

    def add(self, totals: _Totals, values: np.ndarray) -> None:
        count = int(totals.sums.drawn)
        self._values[self.done : self.done + count] = values[:count]
        self.totals = self.totals.plus(totals)  # last, so that an interrupt finds all in step

    def _p_values(self) -> tuple[float, float, float]:
        """Without the replicates that were not solved, and then with them all on either side."""
        extreme, done, unsolved = 1 + self.totals.extreme, 1 + self.done, self.totals.unsolved
        if not self._tested or self.done == unsolved:
            return np.nan, np.nan, np.nan
        return extreme / (done - unsolved), extreme / done, (extreme + unsolved) / done

    def result(self) -> Bootstrap:
        sums, _, unsolved, failed = self.totals
        values, estimate, count = self._values[: self.done], self._estimate, sums.known
        mean, variance = sums.raw()[1], sums.central()[2] * count / (count - 1)
        se = np.sqrt(np.maximum(variance, 0.0))
        p_value, low, high = self._p_values()

        def shaped(x: np.ndarray) -> np.ndarray:
            return x.reshape(self._shape)[()]

        return Bootstrap(
            p_value=p_value,
            p_value_error=math.sqrt(p_value * (1 - p_value) / max(self.done - unsolved, 1)),
            p_value_bounds=(low, high),
            estimate=shaped(estimate),
            se=shaped(se),
            bias=shaped(mean - estimate),
            bias_error=shaped(se / np.sqrt(count)),
            replicates=self.done,
            failed=failed,
            direction=self._statistic.direction if self._statistic else "",
            values=values.reshape(self.done, *self._shape),
            _run=self._run,
        )


def bootstrap(
    fit: Solved,
    statistic: Asked | None,
    *,
    replicates: int,
    key: np.ndarray,
    test: str,
    source: str,
    workers: Workers,
) -> Bootstrap:
    check_choice(test, ("g2", "x2"), "test")
    check_choice(source, ("fitted", "observed"), "source")
    statistic = None if statistic is None else fit.setup.pinned(statistic)
    population = population_of((fit.m if source == "fitted" else fit.y)[0], fit.setup.layout)
    with np.errstate(all="ignore"):
        observed, estimate = (x[0] for x in _measure(statistic, test, fit))
        reduce = _Reduction(statistic, test, observed, estimate)
        draws = RandomDraws(population, key, (0,), replicates)
        experiment = Experiment(fit.setup, fit.budget, draws, reduce)
        workers = workers.settled_for(experiment)
        tally = _Tally(_Run(fit, statistic, experiment, workers), estimate, source == "fitted")
        warn_unless_certified(fit.certified)
        try:
            for part in workers.run([experiment]):
                tally.add(*part.result)
        except KeyboardInterrupt:
            raise Interrupted(tally.result()) from None
        found = tally.result()
    if found.failed:
        _warn_of_failures(found, moves_p_value=tally.totals.unsolved > 0)
    return found


def _warn_of_failures(found: Bootstrap, moves_p_value: bool) -> None:
    low, high = found.p_value_bounds
    reach = f"the p-value could lie anywhere from {low:.4g} to {high:.4g}, and "
    warn(
        f"{found.failed} of {found.replicates} replicates failed or have an undefined statistic; "
        f"{reach if moves_p_value and not np.isnan(low) else ''}an interval's lower_bounds and "
        "upper_bounds show how far they could move it",
        FitWarning,
    )
