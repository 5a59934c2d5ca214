"""The parametric bootstrap."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._errors import FitError, FitWarning, InputError, warn
from .._solver.status import Status
from .drawing import population_of, read_count, read_key, require_memory
from .methods import check_choice, check_level
from .results import BootstrapInterval, Result, result
from .setup import Asked
from .solved import Solved
from .solving import warn_unless_certified
from .streaming import Experiment, Interrupted, Workers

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
    estimate: Any
    se: Any
    bias: Any
    bias_error: Any = dataclasses.field(repr=False)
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
                tails = _bca_tails(tails, difference, run.acceleration())
            if method == "studentised":
                values = np.where(
                    difference == 0, 0.0, difference / run.standard_errors(self.replicates)
                )
            ends = np.array([_quantiles(*each) for each in zip(values.T, tails, strict=True)]).T
            if method == "basic":
                ends = 2 * estimate - ends[::-1, ::-1]
            if method == "studentised":
                ends = (
                    estimate
                    - run.fit.delta(run.fit.setup.statistic(run.statistic)).se[0] * ends[::-1, ::-1]
                )
        lower, upper = ends.reshape(2, 3, *np.shape(self.estimate))
        status = np.where(
            np.isnan(lower[1]) | np.isnan(upper[1]), Status.UNDEFINED, Status.CONVERGED
        )
        if status.all():
            raise FitError(
                f"the {method} interval is undefined here: the estimate or its standard error is "
                "not finite, or lies outside the replicates"
            )
        bounds = (lower[0], lower[2]), (upper[0], upper[2])
        names = run.fit.setup.names_of(run.statistic)
        return BootstrapInterval(
            self.estimate,
            lower[1],
            upper[1],
            level,
            method,
            (status >= 0)[()],
            run.fit.certified,
            self.direction,
            status[()],
            names,
            False,
            *bounds,
        )


@dataclasses.dataclass(frozen=True)
class _Run:
    """What the intervals that need more than the values can compute it from."""

    fit: Solved
    statistic: Asked | None
    experiment: Experiment
    workers: Workers

    def _with(self, reduce: Callable, replicates: int = 0) -> Experiment:
        return dataclasses.replace(
            self.experiment, reduce=functools.partial(reduce, self.statistic), replicates=replicates
        )

    def standard_errors(self, replicates: int) -> np.ndarray:
        """The same key gives the same replicates, so their errors need not have been kept."""
        blocks = self.workers.run([self._with(_standard_errors, self.experiment.replicates)])
        return np.concatenate([block for _, block in blocks])[:replicates]

    def acceleration(self) -> np.ndarray:
        """From the delete-one jackknife within strata, with each cell weighted by its count."""
        y, layout = self.fit.y[0], self.fit.setup.layout
        cells = np.flatnonzero((y > 0) & (layout.totals(y) > 1))
        experiment, found = self._with(_values), []
        for part in np.array_split(cells, len(cells) * len(y) // 2**22 + 1):
            found.append(experiment.fit(np.maximum(y - (part[:, None] == np.arange(len(y))), 0.0)))
        values, weights, n = np.concatenate(found), y[cells, None], layout.totals(y)[cells, None]
        means = np.zeros((len(layout.fixed), values.shape[1]))
        np.add.at(means, layout.stratum[cells], weights * values / n)
        influence = (n - 1) / n * (means[layout.stratum[cells]] - values)
        spread = (weights * influence**2).sum(0)
        return np.where(spread == 0, 0.0, (weights * influence**3).sum(0) / (6 * spread**1.5))


def _values(statistic: Asked, fit: Solved) -> Any:
    return fit.values(fit.setup.statistic(statistic))


def _standard_errors(statistic: Asked, fit: Solved) -> Any:
    return fit.delta(fit.setup.statistic(statistic)).se


def _reduce(statistic: Asked | None, test: str, fit: Solved) -> tuple[Any, Any]:
    found = fit.solution.g2 if test == "g2" else fit.pearson()
    return found, found[:, None] if statistic is None else _values(statistic, fit)


def _tied(values: np.ndarray, reference: Any) -> np.ndarray:
    """Equal up to the solver's error."""
    finite = np.where(np.isfinite(values), abs(values), 0.0)
    return (values == reference) | (
        abs(values - reference) <= 1e-8 * finite + 1e-9 * finite.mean(0)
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
    ranks = [np.clip(np.ceil(tails * n - 1e-9), 1, n) for n in (len(values), len(known))]
    return padded[np.clip([ranks[0] - failed, ranks[1], ranks[0]], 0, len(known) + 1).astype(int)]


def bootstrap(
    fit_rows: Callable[..., Solved],
    fit: Solved,
    statistic: Asked | None,
    replicates: int,
    key: Any,
    test: str,
    source: str,
    workers: Workers,
) -> Bootstrap:
    check_choice(test, ("g2", "x2"), "test")
    check_choice(source, ("fitted", "observed"), "source")
    replicates, layout = read_count(replicates, "replicates"), fit.setup.layout
    statistic = fit.setup.pinned(statistic)
    shape = () if statistic is None else fit.setup.statistic(statistic).shape
    require_memory(replicates * int(np.prod(shape)), "ask for fewer replicates")
    reduce = functools.partial(_reduce, statistic, test)
    with np.errstate(all="ignore"):
        observed, estimate = (x[0] for x in reduce(fit))
    population = population_of((fit.m if source == "fitted" else fit.y)[0], layout)
    cells = None if layout.complete else layout.cells
    setup = fit.setup.whole or fit.setup
    experiment = Experiment(
        setup, fit_rows, fit.budget, cells, population, read_key(key), 0, replicates, reduce
    )
    run = _Run(fit, statistic, experiment, workers)
    warn_unless_certified(fit.certified)
    values, tally = np.empty((replicates, len(estimate))), (0, 0, 0)
    threshold = observed * (1 - 1e-7) - 1e-9

    def conclude() -> Bootstrap:
        done, extreme, unsolved = tally
        kept = values[:done]
        wanted = (
            ~np.isnan(estimate) | np.isnan(estimate).all()
        )  # unidentified coefficients stay NaN
        p_value = (
            (1 + extreme) / (1 + done - unsolved)
            if source == "fitted" and done > unsolved
            else np.nan
        )
        with np.errstate(all="ignore"):
            known = ~np.isnan(kept)
            count = known.sum(0)
            mean = kept.sum(0, where=known) / count
            se = np.sqrt(((kept - mean) ** 2).sum(0, where=known) / (count - 1))
            centre, se, bias, bias_error = [
                x.reshape(shape)[()] for x in (estimate, se, mean - estimate, se / np.sqrt(count))
            ]
        return Bootstrap(
            p_value,
            float(np.sqrt(p_value * (1 - p_value) / max(done - unsolved, 1))),
            tuple((1 + extreme + more) / (1 + done) + 0 * p_value for more in (0, unsolved)),  # type: ignore
            centre,
            se,
            bias,
            bias_error,
            done,
            int((~known[:, wanted]).any(1).sum()),
            "" if statistic is None else fit.setup.statistic(statistic).direction,
            kept.reshape(done, *shape),
            run,
        )

    try:
        for _, (tests, block) in workers.run([experiment]):
            values[tally[0] : tally[0] + len(block)] = block
            tally = (
                tally[0] + len(block),
                tally[1] + int((tests >= threshold).sum()),
                tally[2] + int(np.isnan(tests).sum()),
            )
    except KeyboardInterrupt:
        raise Interrupted(conclude()) from None
    found = conclude()
    if found.failed:
        low, high = found.p_value_bounds
        reach = (
            f"the p-value could lie anywhere from {low:.4g} to {high:.4g}, and "
            if tally[2] and low == low
            else ""
        )
        warn(
            f"{found.failed} of {replicates} replicates failed or have an undefined statistic; "
            f"{reach}an interval's lower_bounds and upper_bounds show how far they could move it",
            FitWarning,
        )
    return found
