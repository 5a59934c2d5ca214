"""The form of a set of constraints: geometry, rank on the model, and which cells they involve."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._solver.equations import Function
from .._solver.problem import Geometry
from .._tracing.once import Once
from .._tracing.program import Program
from . import probes as probing
from .probes import Evaluate, Probes

Linearise = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Form(NamedTuple):
    df: int | None = None  # None if the constraints are not finite at the probes
    geometry: Geometry = "curved"
    logarithmic: bool = False
    anchor: np.ndarray | None = None  # a table well inside the model
    needed: np.ndarray | None = None  # for each cell: do the constraints involve its stratum?
    real: np.ndarray | None = None  # False for a constraint that is zero on every table
    noise: np.ndarray | None = None  # the most rounding that each of those can show


def survey(
    evaluate: Evaluate, linearise: Linearise, equalities: int, probes: Probes, smooth: bool
) -> Form:
    usable = probes.points[np.isfinite(evaluate(probes.points)).all(1)]
    if not len(usable) or not np.isfinite(jacobian := linearise(x := usable[0])[1]).all():
        return Form()
    real = ~only_rounding(evaluate, probes, x, jacobian)
    if smooth:  # what is exactly zero here may be rounding noise when compiled another way
        real &= evaluate(probes.points).any(0) | jacobian.any(1)

    def linearise_equalities(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = linearise(x)
        return (values * real)[:equalities], (jacobian * real[:, None])[:equalities]

    def rank_at(x: np.ndarray) -> int:
        jacobian = linearise_equalities(x)[1]
        return rank(probes.keep_totals(jacobian, x), np.sqrt(jacobian**2 @ x))

    involved = (probes.keep_totals(jacobian, x) ** 2 > tol.INVOLVED * (jacobian**2 @ x)[:, None])[
        real
    ].any(0)
    needed = (probes.totals(involved * 1) > 0) & probes.held
    shape, logarithmic = geometry(lambda x: evaluate(x) * real, probes, smooth)
    # Curved constraints can be redundant on the model alone, so their rank is taken there.
    df, anchor = -1, None
    for start in usable[:3] if shape == "curved" and equalities else []:
        found = _project_on_model(linearise_equalities, probes, start)
        if found is not None and (here := rank_at(found)) > df:
            df, anchor = here, found
        if df == equalities:
            break
    if anchor is None:
        df = rank_at(x) if equalities else 0
    form = Form(df, shape, logarithmic, anchor, needed)
    if real.all():
        return form
    seen = np.nanmax(abs(evaluate(probes.points)), axis=0)
    return form._replace(
        real=real, noise=np.where(real, 0.0, tol.LEAST_NOISE + tol.NOISE_RANGE * seen)
    )


def geometry(evaluate: Evaluate, probes: Probes, smooth: bool) -> tuple[Geometry, bool]:
    """Is the function linear in m or in log m? If neither, is it nearer to the second?"""
    first, second = probes.points, np.roll(probes.points, 1, axis=0)
    here = evaluate(first)
    there = np.roll(here, 1, axis=0)
    spread = abs(here - there).max(0) + tol.LEAST_SPREAD * abs(here).max(0) + tol.TINY

    def bend(middle: np.ndarray) -> np.ndarray:
        return (evaluate(middle) - 0.6 * here - 0.4 * there) / spread

    straight = bend(0.6 * first + 0.4 * second)
    if smooth and (abs(straight) < tol.STRAIGHT).all():
        return "linear", False
    exponential = bend(probes.rescale(first**0.6 * second**0.4))
    if smooth and (abs(exponential) < tol.STRAIGHT).all():
        return "loglinear", True
    return "curved", bool(np.nansum(exponential**2) < tol.NEARER_LOGS * np.nansum(straight**2))


def geometry_of(
    function: Function, programs: Sequence[Program], probes: Probes
) -> Callable[[], tuple[Geometry, bool]]:
    """The geometry of a function, found when it is first asked for."""
    smooth = all(program.in_one_piece for program in programs)
    return Once(lambda: geometry(lambda x: probing.values(function, x), probes, smooth))


def rank(rows: np.ndarray, lengths: np.ndarray) -> int:
    scaled = rows / np.where(lengths > 0, lengths, 1.0)[:, None]
    if scaled.shape[1] > 4 * len(scaled):
        scaled = np.linalg.qr(scaled.T, mode="r")
    return int((np.linalg.svd(scaled, compute_uv=False) > tol.PROBE_RANK).sum())


def owners(
    function: Function, x: np.ndarray, groups: Sequence[np.ndarray], among: np.ndarray | bool = True
) -> list[np.ndarray]:
    """For each grouping of the cells: the one group that each component depends on, or else -1."""
    weights = among * x * np.random.default_rng(4).uniform(0.2, 1.8, (2, len(x)))
    directions = np.concatenate([weights, *(weights * group for group in groups)])
    plain, *marked = probing.slopes(function, x, directions).reshape(len(groups) + 1, 2, -1)
    ratios = [each / plain for each in marked]
    return [
        np.where((abs(r - r[0].round()) < tol.ONE_GROUP).all(0), r[0].round(), -1).astype(int)
        for r in ratios
    ]


def only_rounding(
    evaluate: Evaluate, probes: Probes, x: np.ndarray, jacobian: np.ndarray
) -> np.ndarray:
    """Which components are zero on every table, with rounding noise for value and gradient?"""
    moves = x * np.random.default_rng(3).normal(size=probes.points.shape)
    moves[0] = 0
    nearby, predicted = evaluate(x + tol.PROBE_STEP * moves), tol.PROBE_STEP * moves @ jacobian.T
    change = nearby - nearby[0]
    erratic = abs(change - predicted).max(0) > 0.5 * abs(predicted).max(0)
    noise = abs(change).max(0) + abs(predicted).max(0) / tol.PROBE_STEP
    return erratic & (np.nanmax(abs(evaluate(probes.points)), axis=0) <= tol.NOISE_MARGIN * noise)


def _project_on_model(linearise: Linearise, probes: Probes, x: np.ndarray) -> np.ndarray | None:
    """A table well inside the model h = 0 near ``x``, by Levenberg-Marquardt, if one is found."""
    start = x
    for _ in range(100):
        residuals, jacobian = linearise(x)
        lengths = np.sqrt(jacobian**2 @ x * x.sum())
        lengths = np.where(lengths > 0, lengths, 1.0)
        residuals = residuals / lengths
        rows = probes.keep_totals(jacobian, x) * np.sqrt(x.sum()) / lengths[:, None]
        if not np.isfinite(rows.sum() + residuals.sum()) or (x < tol.COLLAPSED * start).any():
            return None
        if abs(residuals).max() < tol.ON_MODEL:
            return x
        damped = rows @ rows.T + (
            tol.PROJECTION_DAMPING * residuals @ residuals + tol.ON_MODEL
        ) * np.eye(len(rows))
        move = -np.linalg.solve(damped, residuals) @ rows * np.sqrt(x.sum() / x)
        x = probes.rescale(x * np.exp(move / max(1.0, abs(move).max())))
    return None
