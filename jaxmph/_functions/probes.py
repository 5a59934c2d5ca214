"""Learn about functions from their values at fixed tables, so that every verdict is reproducible."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from .._solver.compiled import compiled
from .._solver.problem import Function, Geometry, with_jacobian

COUNT = 8
Evaluate = Callable[[np.ndarray], np.ndarray]  # from (points, cells) to (points, components)


@compiled(quick=True)
def _values(function: Function, points: Array) -> Array:
    return jax.vmap(function)(points)


@compiled("reverse", quick=True)
def _linearised(function: Function, point: Array, reverse: bool) -> tuple[Array, Array]:
    return with_jacobian(function, reverse)(point)


def values(function: Function, points: np.ndarray) -> np.ndarray:
    return np.asarray(_values(function, points))


def linearised(function: Function, point: np.ndarray, reverse: bool) -> tuple[np.ndarray, np.ndarray]:
    result, jacobian = _linearised(function, point, reverse=reverse)
    return np.asarray(result), np.asarray(jacobian)


class Probes(NamedTuple):
    """Tables with the same stratum totals, from nearly flat to very uneven."""

    points: np.ndarray  # (COUNT, cells)
    stratum: np.ndarray  # of each cell
    held: np.ndarray  # for each cell: is its stratum's total imposed?

    def totals(self, x: np.ndarray) -> np.ndarray:
        firsts = np.flatnonzero(np.diff(self.stratum, prepend=-1))
        return np.add.reduceat(x, firsts, axis=-1)[..., self.stratum]

    def rescale(self, x: np.ndarray) -> np.ndarray:
        return x * np.where(self.held, self.totals(self.points[0]) / self.totals(x), 1.0)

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
        points = centre * np.exp(np.geomspace(0.003, 0.3, COUNT)[:, None] * noise)
    probes = Probes(points, stratum, held)
    if on_probabilities:
        return probes._replace(points=points / probes.totals(points))
    return probes._replace(points=probes.rescale(points))


def geometry(evaluate: Evaluate, probes: Probes) -> tuple[Geometry, bool]:
    """Is the function linear in m or in log m? If neither, is it nearer to the second?"""
    first, second = probes.points, np.roll(probes.points, 1, axis=0)
    here, there = evaluate(first), np.roll(evaluate(first), 1, axis=0)
    spread = abs(here - there).max(0) + 1e-4 * abs(here).max(0) + 1e-300

    def bend(middle: np.ndarray) -> np.ndarray:
        return (evaluate(middle) - 0.6 * here - 0.4 * there) / spread

    straight = bend(0.6 * first + 0.4 * second)
    if (abs(straight) < 1e-10).all():
        return "linear", False
    exponential = bend(probes.rescale(first**0.6 * second**0.4))
    if (abs(exponential) < 1e-10).all():
        return "loglinear", True
    return "curved", bool(np.nansum(exponential**2) < 0.3 * np.nansum(straight**2))


def rank(rows: np.ndarray, lengths: np.ndarray) -> int:
    scaled = rows / np.where(lengths > 0, lengths, 1.0)[:, None]
    if scaled.shape[1] > 4 * len(scaled):
        scaled = np.linalg.qr(scaled.T, mode="r")
    return int((np.linalg.svd(scaled, compute_uv=False) > 1e-9).sum())


def project_on_model(
    linearise: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], probes: Probes, x: np.ndarray
) -> np.ndarray | None:
    """A table well inside the model h = 0 near ``x``, by Levenberg-Marquardt, if one is found."""
    start = x
    for _ in range(100):
        residuals, jacobian = linearise(x)
        lengths = np.sqrt(jacobian**2 @ x * x.sum())
        lengths = np.where(lengths > 0, lengths, 1.0)
        residuals = residuals / lengths
        rows = probes.keep_totals(jacobian, x) * np.sqrt(x.sum()) / lengths[:, None]
        if not np.isfinite(rows.sum() + residuals.sum()) or (x < 1e-9 * start).any():
            return None
        if abs(residuals).max() < 1e-13:
            return x
        damped = rows @ rows.T + (0.1 * residuals @ residuals + 1e-13) * np.eye(len(rows))
        move = -np.linalg.solve(damped, residuals) @ rows * np.sqrt(x.sum() / x)
        x = probes.rescale(x * np.exp(move / max(1.0, abs(move).max())))
    return None
