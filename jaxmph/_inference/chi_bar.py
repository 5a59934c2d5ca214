"""Chi-bar-squared tests of a model's inequalities."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _tolerances as tol
from .._errors import FitError, InputError
from .._fitting.failures import require_solved, warn_unless_certified
from .._fitting.solved import Solved
from .._runtime.arrays import AnyArray
from .._solver.status import Status
from .._specification.functions import OfCells
from .._specification.posing import Specification, set_up
from .._specification.predictor import Statistic
from .._specification.setup import Setup
from .._tables.counts import Counts
from .._tables.placement import Received
from . import estimates, goodness
from .results import ChiBar
from .statistics import chi_squared_tail

DRAWS_AT_ONCE = 10_000


def set_up_three(given: Specification, counts: Counts) -> list[Setup]:
    """The inequalities as equalities, as they are, and left out."""
    h, inequality = given.h, given.inequality
    if inequality is None:
        raise InputError("chi_bar needs a model with inequality=")

    def both(table: Received) -> list[Array]:
        return [jnp.ravel(jnp.asarray(function(table))) for function in (h, inequality) if function]

    models = given._replace(h=both, inequality=None), given, given._replace(inequality=None)
    setups = [set_up(each, counts.labels, counts.tables) for each in models]
    if not setups[1].constraints.functions.programs[-1].smoothness.smooth:
        raise InputError(
            "chi_bar needs smooth inequalities; write them without max, min or abs, or use "
            "bootstrap"
        )
    return setups


def chi_bar(equal: Solved, ordered: Solved, free: Solved, key: AnyArray, draws: int) -> ChiBar:
    """For the fits of one table under those three."""
    warn_unless_certified(ordered.setup.exact_search)
    if equal.solution.status[0] == Status.INFEASIBLE and ordered.converged[0]:
        raise InputError(
            "chi_bar needs inequalities that can all hold with equality at once, and these "
            "cannot; use bootstrap"
        )
    fits = equal, ordered, free
    for fit in fits:
        require_solved(fit)
    at_equal, functions = equal.under(free.setup), ordered.setup.constraints.functions
    if (
        not free.setup.problem.smoothness.smooth
        and np.isnan(goodness.by_cell(at_equal).se_fitted).any()
    ):
        raise FitError(Status.NOT_SMOOTH.message)
    program = functions.programs[-1]
    inequalities = Statistic(
        OfCells(functions.place, (program,)), program.shape, program.reversible
    )
    weights = _weights(
        np.nan_to_num(estimates.covariance(at_equal, inequalities)[0]), key.tolist(), draws
    )
    a, b = np.maximum(-np.diff([fit.solution.g2[0] for fit in fits]), 0.0)
    df = np.arange(len(weights))
    return ChiBar(a, _tail(a, weights, df), b, _tail(b, weights, df[::-1]), weights)


def _tail(statistic: float, weights: np.ndarray, df: np.ndarray) -> float:
    if statistic < tol.ZERO_G2:
        return 1.0
    return float(weights @ np.where(df > 0, chi_squared_tail(statistic, df), 0.0))


def _weights(covariance: np.ndarray, seed: list[int], draws: int) -> np.ndarray:
    """For each j, the chance that N(0, V) projects on a face of the cone of dimension j."""
    from scipy.optimize import nnls

    spread = np.sqrt(np.diag(covariance))
    varying = spread > tol.VARYING * spread.max()
    correlation = (covariance / np.outer(spread, spread).clip(tol.TINY))[varying][:, varying]
    values, vectors = np.linalg.eigh(correlation)
    kept = values > tol.CORRELATION_RANK
    normals = np.ascontiguousarray((vectors[:, kept] * np.sqrt(values[kept])).T)
    rank, rng = len(normals), np.random.default_rng(seed)
    counts = np.zeros(rank + 1)
    for first in range(0, draws if rank else 0, DRAWS_AT_ONCE):
        for z in rng.standard_normal((min(DRAWS_AT_ONCE, draws - first), rank)):
            counts[rank - np.count_nonzero(nnls(normals, z, maxiter=100 * len(spread))[0])] += 1
    return counts / draws if rank else np.ones(1)
