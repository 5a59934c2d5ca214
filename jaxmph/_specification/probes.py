"""Learn about functions from their values at fixed tables, so every verdict is reproducible."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._runtime.per_table import rows_on_host
from .._solver.equations import Function, jacobian_of, slope_of, value_of
from .._solver.strata import stratum_sums, with_totals

COUNT = 8
Evaluate = Callable[[np.ndarray], np.ndarray]  # from (points, cells) to (points, components)


def values(function: Function, points: np.ndarray) -> np.ndarray:
    return rows_on_host(value_of, function)(points)


def slopes(function: Function, point: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return rows_on_host(slope_of, function)(directions, point[None])


def linearised(
    function: Function, point: np.ndarray, reverse: bool
) -> tuple[np.ndarray, np.ndarray]:
    result, jacobian = rows_on_host(jacobian_of(reverse), function)(point[None])
    return result[0], jacobian[0]


class Probes(NamedTuple):
    """Tables with the same stratum totals, from nearly flat to very uneven."""

    points: np.ndarray  # (COUNT, cells)
    stratum: np.ndarray  # of each cell
    held: np.ndarray  # for each cell: is its stratum's total imposed?

    def totals(self, x: np.ndarray) -> np.ndarray:
        return stratum_sums(x, self.stratum)[..., self.stratum]

    def rescale(self, x: np.ndarray) -> np.ndarray:
        return with_totals(x, self.points[0], self.stratum, self.held)

    def more(self, count: int) -> np.ndarray:
        """Further tables, scattered about the first."""
        noise = np.random.default_rng(5).normal(0, 0.3, (count, len(self.stratum)))
        return self.rescale(self.points[0] * np.exp(noise))

    def keep_totals(self, jacobian: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Rows of ∂h/∂m times √m, less their parts along the imposed totals."""
        return np.sqrt(x) * (jacobian - self.held * self.totals(jacobian * x) / self.totals(x))


def make_probes(
    stratum: np.ndarray, held: np.ndarray, on_probabilities: bool, centre: np.ndarray | None = None
) -> Probes:
    """Probes about the flat table, or closely about ``centre``."""
    noise = np.random.default_rng(0).normal(size=(COUNT, len(stratum)))
    if centre is None:
        points = 13.7 * np.exp(np.linspace(0.3, 1.5, COUNT)[:, None] * noise)
    else:
        points = centre * np.exp(np.geomspace(tol.CLOSEST_PROBE, 0.3, COUNT)[:, None] * noise)
    probes = Probes(points, stratum, held)
    if on_probabilities:
        return probes._replace(points=points / probes.totals(points))
    return probes._replace(points=probes.rescale(points))
