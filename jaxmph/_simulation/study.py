"""Simulation studies: size, power, coverage and accuracy, each with its Monte Carlo error."""

import dataclasses
import functools
import hashlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .. import _tolerances as tol
from .._errors import FitWarning, InputError, warn
from .._fitting.apart import AnySolved
from .._fitting.dense import fit_rows
from .._fitting.solved import Solved
from .._inference import estimates, goodness, intervals
from .._inference.methods import Method
from .._inference.results import Result, result
from .._options import check_level
from .._runtime.arrays import RowResults, Rows
from .._runtime.devices import residing
from .._specification.layers import warn_if_inconsistent
from .._specification.predictor import Asked
from .._specification.setup import Setup
from .._tables.counts import Counts
from .._tables.drawing import population_of
from .._tables.layout import Layout
from .._text import text_table
from .experiment import Experiment, Replicates
from .moments import Sums, sums_of
from .sources import RandomDraws
from .workers import Interrupted, Workers

RATES = ("rejection", "coverage")


@result
class Study(Result):
    """A tidy table: each field is a column, with a row for each figure.

    ``mc_error`` is the Monte Carlo standard error. ``failed`` counts the replicates that gave no
    value; for a rate, ``low`` and ``high`` are what it would be had they all gone one way.
    """

    n: np.ndarray
    quantity: np.ndarray
    method: np.ndarray
    component: np.ndarray
    estimate: np.ndarray
    mc_error: np.ndarray
    replicates: np.ndarray
    failed: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __repr__(self) -> str:
        return "\n".join(
            text_table({name: x for name, x in vars(self).items() if name not in ("low", "high")})
        )


class Questions(NamedTuple):
    statistic: Asked | None
    methods: Sequence[Method]
    value: ArrayLike | None
    level: float
    summary: Callable[[AnySolved], Mapping] | None


Measure = tuple[str, str]  # a quantity and a method


def _reduce(questions: Questions, truth: np.ndarray, drawn: Replicates) -> OrderedDict:
    """The sums of each measure."""
    found = drawn.distinct.gather(functools.partial(_measure, questions, truth))
    sums = OrderedDict((key, sums_of(x, drawn.repeats.weights)) for key, x in found.items())
    if questions.summary is not None:  # it sees every replicate, since it may be random itself
        fits = drawn.each()
        with residing(None):
            for key, values in _summarise(questions.summary, fits).items():
                sums[key] = sums_of(values, np.ones(len(fits)))
    return sums


def _measure(questions: Questions, truth: np.ndarray, fit: Solved) -> OrderedDict:
    """For each measure, a value for each table and component; NaN if it failed."""
    statistic, methods, value, level, _ = questions
    xp, found = fit.xp, OrderedDict()  # JAX would sort the keys of a plain dict

    def rejects(p_value: np.ndarray) -> np.ndarray:
        return xp.where(xp.isnan(p_value), np.nan, p_value <= 1 - level)

    if fit.setup.df and not fit.setup.problem.slacks:
        for name, test in {"g2": fit.solution.g2, "x2": goodness.x2(fit)}.items():
            found["rejection", name] = rejects(goodness.p_value(fit, test))
    if statistic is not None:
        found["error", ""] = estimates.values(fit, fit.setup.statistic(statistic)) - truth
        for method in methods:
            interval = intervals.bounds(fit, statistic, method, level)
            lower, upper = (end.reshape(len(fit), -1) for end in (interval.lower, interval.upper))
            slack = tol.ROUNDING * np.where(np.isfinite(truth), abs(truth), 0.0)
            covers = (lower - slack <= truth) & (truth <= upper + slack)
            found["coverage", method.name] = xp.where(
                xp.isnan(lower) | xp.isnan(upper), np.nan, covers
            )
            found["width", method.name] = upper - lower
            if value is not None:
                found["rejection", method.name] = rejects(
                    intervals.verdicts(fit, statistic, value, method).p_value
                )
    return found


def _summarise(summary: Callable[[AnySolved], Mapping], fits: AnySolved) -> dict:
    own, converged, found = summary(fits), fits.gather(lambda fit: fit.converged), {}
    for name, values in (own if isinstance(own, Mapping) else {"summary": own}).items():
        if np.shape(values)[:1] != (len(fits),):
            raise InputError(
                f"summary receives a batch of fits, and must give {name!r} a row for each"
            )
        found[name, "summary"] = np.where(converged, np.asarray(values, float).T, np.nan).T
    return found


def _figures(key: Measure, sums: Sums) -> dict[str, tuple]:
    """For each figure of one measure: its estimate and the variance of one replicate's share."""
    raw, central, count = sums.raw(), sums.central(), sums.known
    if key != ("error", ""):
        return {key[0]: (raw[1], central[2])}
    return {
        "bias": (raw[1], central[2]),
        "variance": (central[2] * count / (count - 1), central[4] - central[2] ** 2),
        "mse": (raw[2], raw[4] - raw[2] ** 2),
    }


def _tabulate(sizes: list, tallies: list[dict[Measure, Sums]]) -> Study:
    rows = []
    for n, tally in zip(sizes, tallies, strict=True):
        for key, sums in tally.items():
            count, drawn = sums.known, np.full_like(sums.known, sums.drawn)
            for quantity, (mean, variance) in _figures(key, sums).items():
                low = (
                    np.nan_to_num(mean) * count / drawn
                    if quantity in RATES
                    else np.where(count == drawn, mean, np.nan)
                )
                error = np.sqrt(np.maximum(variance, 0.0) / count)
                columns = (
                    mean,
                    error,
                    drawn.astype(int),
                    (drawn - count).astype(int),
                    low,
                    low + 1 - count / drawn,
                )
                rows += [
                    (n, quantity, key[1], i, *each)
                    for i, each in enumerate(zip(*columns, strict=True))
                ]
    columns = zip(*rows, strict=True) if rows else [[]] * len(dataclasses.fields(Study))
    return Study(*map(np.array, columns))


def study(
    setup: Setup,
    p: Counts,
    n: ArrayLike,
    questions: Questions,
    *,
    replicates: int,
    key: np.ndarray,
    workers: Workers,
    budget: int,
) -> Study:
    check_level(questions.level)
    probabilities = _read_truth(setup.layout, p)
    _require_a_question(setup, questions)
    if questions.statistic is not None:
        questions = questions._replace(statistic=setup.pinned(questions.statistic))
    sizes, layout, experiments = (
        list(n) if isinstance(n, Iterable) and np.iterable(n) else [n],
        setup.layout,
        [],
    )
    if not sizes:
        raise InputError("n needs at least one sample size")
    for size in sizes:
        totals = _read_sizes(size, len(layout.fixed))
        means = probabilities * totals[layout.stratum]
        warn_if_inconsistent(setup, means)
        reduce = functools.partial(
            _reduce, questions, _truth(setup, means, questions.statistic, budget)
        )
        draws = RandomDraws(population_of(means[0], layout), key, _stream(totals), replicates)
        experiments.append(Experiment(setup, budget, draws, reduce))
    found = _run(experiments, [np.asarray(size).sum().item() for size in sizes], workers)
    if found.failed.any():
        warn(
            f"up to {found.failed.max()} of {replicates} replicates gave no value for a figure; "
            "the columns failed, low and high show how far they could move it",
            FitWarning,
        )
    return found


def _stream(totals: np.ndarray) -> tuple[int, ...]:
    """Named by the sample sizes themselves, so that the rest of the grid does not matter."""
    digest = hashlib.blake2b(totals.astype("<f8").tobytes(), digest_size=8).digest()
    return tuple(np.frombuffer(digest, "<u4").tolist())


@np.errstate(all="ignore")
def _run(experiments: list[Experiment], sizes: list[float], workers: Workers) -> Study:
    tallies: list[dict[Measure, Sums]] = [{} for _ in experiments]
    try:
        for position, _, measures in workers.run(experiments):
            tally = tallies[position]
            tallies[position] = tally | {
                key: tally[key].plus(sums) if key in tally else sums
                for key, sums in measures.items()
            }
    except KeyboardInterrupt:
        raise Interrupted(_tabulate(sizes, tallies)) from None
    return _tabulate(sizes, tallies)


def _read_truth(layout: Layout, p: Counts) -> Rows:
    if not layout.complete:
        raise InputError(
            "a study needs every cell, so it cannot use margins= on a table this large"
        )
    probabilities = layout.variables(p.full(), False)
    totals = layout.stratum_totals(probabilities)[0]
    if (wrong := abs(totals - 1) > tol.SUMS_TO_ONE).any():
        raise InputError(
            f"the probabilities must sum to 1 in each stratum, but those of stratum "
            f"{layout.space.plan.names[wrong.argmax()]!r} sum to {totals[wrong][0]:.8g}"
        )
    return probabilities / totals[layout.stratum]


def _require_a_question(setup: Setup, questions: Questions) -> None:
    if questions.statistic is None and (questions.methods or questions.value is not None):
        raise InputError("methods and value are about a statistic; pass one too")
    if (
        questions.statistic is None
        and questions.summary is None
        and (not setup.df or setup.problem.slacks)
    ):
        raise InputError(
            "there is nothing to study: give a statistic, a summary, or a model with a χ² test"
        )


def _read_sizes(size: ArrayLike, strata: int) -> np.ndarray:
    try:
        sizes = np.broadcast_to(np.asarray(size, float).ravel(), strata)
    except (ValueError, TypeError):
        sizes = np.zeros(1)
    if not ((sizes > 0) & (sizes < np.inf)).all():
        raise InputError(
            f"each entry of n must be a positive size for every stratum, or {strata} such sizes, "
            f"not {size!r}"
        )
    return sizes


def _truth(setup: Setup, means: Rows, statistic: Asked | None, budget: int) -> RowResults:
    """The statistic at the true table; for β, that of the model's best fit to it."""
    if statistic is None:
        return None
    fit = fit_rows(setup if isinstance(statistic, str) else setup.saturated(), means, False, budget)
    truth = estimates.values(fit, fit.setup.statistic(statistic))[0]
    if np.isnan(truth).all():
        raise InputError("the statistic is undefined at the true probabilities")
    return truth
