"""Models defined by their parameters: p = f(θ)."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._errors import InputError
from .._functions import probes
from .._functions.capture import capture
from .._functions.marks import Scene, tracing
from .._functions.program import Program
from .._functions.snapshot import Memo
from .._functions.survey import rank
from .._inference.delta import Delta
from .._inference.point import Point
from .._solver.lanes import per_table
from .._solver.normals import has_effect
from .._solver.parametric import solve_parametric
from .._solver.problem import Problem
from .base import BaseModel, read_mask, read_plan
from .design import Design, Names
from .drawing import read_count
from .kernels import BUDGET, run_kernel
from .labels import Labels
from .layout import Space
from .plan import Plan
from .posing import Specification, set_up
from .setup import Setup, Statistic
from .solved import Solved

_setups = Memo[Setup](size=16)


class _Start(eqx.Module):
    arrays: list[np.ndarray]
    names: tuple[str, ...] | None = eqx.field(static=True)

    @classmethod
    def of(cls, start: Any) -> "_Start":
        names = tuple(start) if isinstance(start, Mapping) else None
        try:
            return cls([np.array(x, float) for x in (start.values() if names else [start])], names)
        except (ValueError, TypeError) as error:
            raise InputError(
                "start must be an array of numbers, or a dict of such arrays"
            ) from error


class Parametric(BaseModel):
    """The model p = f(θ), for a plain JAX function that gives probabilities within strata.

    The fit has ``theta`` and ``se_theta``, in the order of ``beta_names``. Let θ range freely, by
    ``jax.nn.softmax`` or ``sigmoid``, so that a maximum on the boundary can be approached.

    Parameters
    ----------
    start
        A value of θ, as an array or a dict of arrays; or a function from the table's shape to one.
    starts, spread
        How many starts to search from, and the largest standard deviation of their distance from
        ``start``.
    structural_zeros
        True for each cell that cannot occur, which ``f`` must give probability 0. The cells that
        it always does are found without this.

    Examples
    --------
    >>> import jax.numpy as jnp, jaxmph as mph
    >>> def genotypes(a): return jnp.array([a**2, 2 * a * (1 - a), (1 - a) ** 2])
    >>> print(mph.Parametric(genotypes, 0.5).fit([10, 40, 50]).theta.round(6))
    [0.3]
    """

    f: Callable
    start: Any
    starts: int = eqx.field(static=True)
    spread: float = eqx.field(static=True)

    def __init__(
        self,
        f: Callable,
        start: Any,
        *,
        plan: Plan | None = None,
        structural_zeros: Any = None,
        starts: int = 32,
        spread: float = 2.0,
    ) -> None:
        if not callable(f):
            raise InputError("f must be a function from the parameters to a table of probabilities")
        self.f, self.plan = f, read_plan(plan)
        self._impossible = None if structural_zeros is None else read_mask(structural_zeros)
        self.start = start if callable(start) else _Start.of(start)
        self.starts, self.spread = read_count(starts, "starts"), float(spread)

    def __hash__(self) -> int:
        return hash((self.plan, self.starts))

    def _set_up(self, labels: Labels, counts: Any = None) -> Setup:
        return _setups.get((self, labels), lambda: _pose(self, labels))

    @staticmethod
    def _fit_rows(
        setup: Setup, y: Any, batch: bool, start: Any = None, budget: int = BUDGET
    ) -> Solved:
        if start is not None:
            raise InputError("a Parametric model takes its start when it is made")
        shared = setup.problem, setup.problem.anchor
        solution, theta = run_kernel(
            solve_parametric, shared, y, np.ones(len(y), bool), batch, (budget,), quick=False
        )
        return _SolvedParameters(setup, y, solution, batch, theta, budget)


class _Family(eqx.Module):
    """From θ to the probabilities of the solver's variables."""

    program: Program
    cells: Any

    def __call__(self, theta: Array) -> Array:
        return self.program(theta)[self.cells]


def _pose(model: Parametric, labels: Labels) -> Setup:
    start = _Start.of(model.start(labels.shape)) if callable(model.start) else model.start
    space = Space.of(labels, model.plan._stratify(labels), model.structural_zeros, None)
    ends = np.cumsum([x.size for x in start.arrays])

    def of_vector(theta: Array) -> Array:
        parts = [
            part.reshape(x.shape)
            for part, x in zip(jnp.split(theta, ends[:-1]), start.arrays, strict=True)
        ]
        with tracing(Scene(labels, False, None, None, space=space)):
            return model.f(dict(zip(start.names, parts, strict=True)) if start.names else parts[0])

    program = capture(of_vector, jax.ShapeDtypeStruct((int(ends[-1]),), np.float64), "f")[0]
    if program.shape != labels.shape:
        raise InputError(
            f"f must return probabilities in the table's shape {labels.shape}, not {program.shape}"
        )
    centre = np.concatenate([x.ravel() for x in start.arrays])
    noise = np.random.default_rng(0).normal(size=(max(model.starts, probes.COUNT), len(centre)))
    nearby = (
        centre
        + noise[: probes.COUNT] * np.append(0.0, np.geomspace(1e-3, 0.5, probes.COUNT - 1))[:, None]
    )
    tables = probes.values(program, nearby)
    usable: Any = np.isfinite(tables).all(1) & (tables >= 0).all(1)
    if not usable[0]:
        raise InputError(
            "f does not return probabilities at start: some are negative or not finite"
        )
    impossible: Any = ~tables[usable].any(0).reshape(labels.shape)
    if space.impossible is not None and (stray := space.impossible & ~impossible).any():
        raise InputError(
            f"cell {labels.cell(np.argwhere(stray)[0])} is a structural zero, but f gives it a "
            "positive probability"
        )
    setup = set_up(
        Specification(
            plan=model.plan, scale="p", structural_zeros=impossible if impossible.any() else None
        ),
        labels,
    )
    layout = setup.layout
    totals = layout.stratum_totals(tables[usable][:, layout.cells])
    if (wrong := abs(totals - 1) > 1e-9).any():
        raise InputError(
            "f does not return probabilities: those of stratum "
            f"{layout.space.plan.names[wrong.any(0).argmax()]!r} "
            f"sum to {totals[wrong][0]:.8g}, not 1; divide by the sum, or use jax.nn.softmax"
        )
    family = _Family(program, layout.cells)
    jacobian = probes.linearised(family, nearby[usable][-1], program.reversible)[1].T
    lengths = np.linalg.norm(jacobian, axis=1)
    lengths = np.where(has_effect(lengths), lengths, lengths.max())
    df = layout.size - len(layout.fixed) - rank(jacobian, lengths)
    widths = np.append(0.0, model.spread * np.geomspace(0.01, 1, model.starts - 1) ** 0.5)
    problem = dataclasses.replace(
        setup.problem,
        family=family,
        rows=df,
        anchor=centre + noise[: model.starts] * widths[:, None],
        geometry="curved",
    )
    names = [
        f"{name}{list(index) if index else ''}"
        for name, x in zip(start.names or ["theta"], start.arrays, strict=True)
        for index in np.ndindex(x.shape)
    ]
    design = Design(None, np.ones(len(names), bool), None, Names(list, names))
    theta = Statistic(None, (len(names),), True)  # type: ignore  # it only stands for θ
    return dataclasses.replace(
        setup,
        problem=problem,
        df=df,
        family="parametric",
        beta=theta,
        design=design,
        _statistics=Memo(16),
    )


def _covariance(problem: Problem, point: Point) -> Array:
    """The inverse information, with NaN for the parameters that it leaves unidentified."""

    def inverse(theta: Array, m: Array, totals: Array) -> Array:
        scaled = jax.jacfwd(problem.family)(theta) * (totals / jnp.sqrt(m))[:, None]  # type: ignore
        lengths = jnp.maximum(jnp.linalg.norm(scaled, axis=0), 1e-150)
        scaled = jnp.where(has_effect(lengths), scaled, 0.0)
        _, singular, right = jnp.linalg.svd(scaled / lengths, full_matrices=False)
        kept = singular > 1e-7
        factor = right * jnp.where(kept, 1 / singular, 0.0)[:, None] / lengths
        factor += jnp.where(kept @ right**2 > 1 - 1e-6, 0.0, jnp.nan)
        return factor.T @ factor

    return per_table(inverse)(point.aim, point.m, problem.strata.total(point.counts) + 0 * point.m)


@jax.tree_util.register_pytree_node_class
class _SolvedParameters(Solved):
    """θ takes the place of β."""

    def wald(self) -> Any:
        return self.if_solved(np.nan)

    def covariance(self, statistic: Statistic, residual: bool, on_counts: bool) -> Any:
        if statistic is not self.setup.beta:
            return super().covariance(statistic, residual, on_counts)
        return self._remember("theta", lambda: self.per_table(_covariance, self.setup.problem))

    def delta(self, statistic: Statistic | None, selected: Any = None) -> Delta:
        if statistic is None or statistic is not self.setup.beta:
            return super().delta(statistic, selected)
        se = self.xp.sqrt(
            self.xp.diagonal(self.covariance(statistic, False, False), axis1=1, axis2=2)
        )
        return Delta(self.theta + 0 * se, se, se + np.nan, self.theta)

    def values(self, statistic: Statistic) -> Any:
        return (
            self.delta(statistic).value
            if statistic is self.setup.beta
            else super().values(statistic)
        )
