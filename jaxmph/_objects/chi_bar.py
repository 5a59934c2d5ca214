"""Chi-bar-squared tests of a model's inequalities."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._errors import FitError, InputError
from .._inference.statistics import chi_squared_tail
from .._solver.status import Status
from .drawing import read_count, read_key
from .functions import OfCells
from .posing import Specification
from .results import ChiBar
from .setup import Setup, Statistic
from .solved import Solved
from .solving import fit_rows, warn_unless_certified


def three_models(given: Specification) -> list[Specification]:
    """The inequalities as equalities, as they are, and left out."""
    h, inequality = given.h, given.inequality
    if inequality is None:
        raise InputError("chi_bar needs a model with inequality=")

    def both(table: Any) -> Any:
        return [jnp.ravel(jnp.asarray(function(table))) for function in (h, inequality) if function]

    return [given._replace(h=both, inequality=None), given, given._replace(inequality=None)]


def chi_bar(key: Any, draws: int, budget: int) -> Callable[..., ChiBar | Solved]:
    """A job that gives the tests, or else the fit that failed."""
    seed, draws = read_key(key).tolist(), read_count(draws, "draws")

    def job(
        equal: Setup, ordered: Setup, free: Setup, y: np.ndarray, batch: bool
    ) -> ChiBar | Solved:
        functions = ordered.constraints.functions
        program = functions.programs[-1]
        inequalities = Statistic(
            OfCells(functions.place, (program,)), program.shape, program.reversible
        )
        if not program.smoothness.smooth:
            raise InputError(
                "chi_bar needs smooth inequalities; write them without max, min or abs, or use "
                "bootstrap"
            )
        warn_unless_certified(ordered.exact_search)
        fits = [fit_rows(setup, y, batch, budget=budget) for setup in (equal, ordered, free)]
        if fits[0].solution.status[0] == Status.INFEASIBLE and fits[1].converged[0]:
            raise InputError(
                "chi_bar needs inequalities that can all hold with equality at once, and these "
                "cannot; use bootstrap"
            )
        if not all(fit.converged[0] for fit in fits):
            return next(fit for fit in fits if not fit.converged[0])
        at_equal = Solved(free, y, fits[0].solution, batch)
        if not free.problem.smoothness.smooth and np.isnan(at_equal.cells().se_fitted).any():
            raise FitError(Status.NOT_SMOOTH.message)
        weights = _weights(
            np.nan_to_num(at_equal.covariance(inequalities, False, False)[0]), seed, draws
        )
        a, b = np.maximum(-np.diff([fit.solution.g2[0] for fit in fits]), 0.0)
        df = np.arange(len(weights))
        return ChiBar(a, _tail(a, weights, df), b, _tail(b, weights, df[::-1]), weights)

    return job


def _tail(statistic: float, weights: np.ndarray, df: np.ndarray) -> float:
    if statistic < 1e-9:
        return 1.0
    return float(weights @ np.where(df > 0, chi_squared_tail(statistic, df, traced=False), 0.0))


def _weights(covariance: np.ndarray, seed: list[int], draws: int) -> np.ndarray:
    """For each j, the chance that N(0, V) projects on a face of the cone of dimension j."""
    from scipy.optimize import nnls

    spread = np.sqrt(np.diag(covariance))
    varying = spread > 1e-9 * spread.max()
    correlation = (covariance / np.outer(spread, spread).clip(1e-300))[varying][:, varying]
    values, vectors = np.linalg.eigh(correlation)
    kept = values > 1e-10
    normals = np.ascontiguousarray((vectors[:, kept] * np.sqrt(values[kept])).T)
    rank, rng = len(normals), np.random.default_rng(seed)
    counts = np.zeros(rank + 1)
    for first in range(0, draws if rank else 0, 10_000):
        for z in rng.standard_normal((min(10_000, draws - first), rank)):
            counts[rank - np.count_nonzero(nnls(normals, z, maxiter=100 * len(spread))[0])] += 1
    return counts / draws if rank else np.ones(1)
