"""Check a model p = f(θ), and pose it as a problem for the solver."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _tolerances as tol
from .._errors import InputError
from .._runtime.arrays import AnyArray, DuckTyped
from .._solver.normals import has_effect
from .._solver.problem import Family
from .._tables.labels import Labels
from .._tables.plan import Plan, space_of
from .._tracing.capture import capture
from .._tracing.marks import Scene, tracing
from .._tracing.program import Program
from .._tracing.snapshot import Memo
from . import probes
from .posing import Specification, set_up
from .predictor import Predictor
from .setup import Setup
from .survey import rank

_setups = Memo[Setup](size=16)


class Start(eqx.Module):
    arrays: list[np.ndarray]
    names: tuple[str, ...] | None = eqx.field(static=True)

    @classmethod
    def of(cls, start: DuckTyped) -> "Start":
        names = tuple(start) if isinstance(start, Mapping) else None
        try:
            return cls([np.array(x, float) for x in (start.values() if names else [start])], names)
        except (ValueError, TypeError) as error:
            raise InputError(
                "start must be an array of numbers, or a dict of such arrays"
            ) from error


class ParametricSpecification(NamedTuple):
    """What a Parametric model was given."""

    f: Callable
    start: Start | Callable
    plan: Plan
    structural_zeros: np.ndarray | None
    starts: int
    spread: float


def set_up_parametric(given: ParametricSpecification, labels: Labels) -> Setup:
    return _setups.get((*given, labels), lambda: _pose(given, labels))


class _Probabilities(eqx.Module):
    """From θ to the probabilities of the solver's variables."""

    program: Program
    cells: AnyArray

    def __call__(self, theta: Array) -> Array:
        return self.program(theta)[self.cells]


def _pose(model: ParametricSpecification, labels: Labels) -> Setup:
    start = model.start if isinstance(model.start, Start) else Start.of(model.start(labels.shape))
    space = space_of(model.plan, labels, model.structural_zeros, None)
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
        + noise[: probes.COUNT]
        * np.append(0.0, np.geomspace(tol.NEAREST_PROBE, 0.5, probes.COUNT - 1))[:, None]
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
    if (wrong := abs(totals - 1) > tol.ROUNDING).any():
        raise InputError(
            "f does not return probabilities: those of stratum "
            f"{layout.space.plan.names[wrong.any(0).argmax()]!r} "
            f"sum to {totals[wrong][0]:.8g}, not 1; divide by the sum, or use jax.nn.softmax"
        )
    family = _Probabilities(program, layout.cells)
    jacobian = probes.linearised(family, nearby[usable][-1], program.reversible)[1].T
    lengths = np.linalg.norm(jacobian, axis=1)
    lengths = np.where(has_effect(lengths), lengths, lengths.max())
    df = layout.size - len(layout.fixed) - rank(jacobian, lengths)
    widths = np.append(
        0.0, model.spread * np.geomspace(tol.NEAREST_START, 1, model.starts - 1) ** 0.5
    )
    problem = dataclasses.replace(
        setup.problem,
        structure=Family(family, centre + noise[: model.starts] * widths[:, None]),
        rows=df,
        rank=df,
        geometry="curved",
    )
    names = [
        f"{name}{list(index) if index else ''}"
        for name, x in zip(start.names or ["theta"], start.arrays, strict=True)
        for index in np.ndindex(x.shape)
    ]
    return dataclasses.replace(
        setup,
        problem=problem,
        df=df,
        predictor=Predictor.of_parameters(names),
        description=setup.description._replace(family="parametric"),
        statistics=Memo(16),
    )
