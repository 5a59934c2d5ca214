"""See when h says that some quantity is the same along an axis, as differences between layers do.

Each difference ties two blocks, so that all are joined. But the quantity itself, which the function
computed on its way, is a link with a common value for its coefficient.
"""

import itertools
import math
from typing import Literal, NamedTuple, get_args

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, array_module
from .._runtime.lanes import shape_of
from .._runtime.per_table import rows_on_host
from .._solver.kinks import Smoothness
from .._tables.placement import AnyPlacement
from .._tracing.program import Program

Kind = Literal["neighbours", "first", "last", "mean"]  # what each value is compared with
MOST_TRIED = 32  # values, from the function's end


class Inner(eqx.Module):
    """A value that a program computes on its way, to be used like the program itself."""

    program: Program
    source: int = eqx.field(static=True)
    size: int = eqx.field(static=True)

    @property
    def smoothness(self) -> Smoothness:
        return self.program.smoothness

    def __call__(self, argument: PyTree) -> Array:
        return jnp.ravel(self.program.run(argument)(self.source))


class Contrast(NamedTuple):
    """The differences along an axis of a value of this shape, times a factor."""

    shape: tuple[int, ...]
    axis: int
    kind: Kind
    keeps_own: bool  # is the first or last value's difference from itself among them?
    factor: float = 1.0

    @property
    def classes(self) -> np.ndarray:
        """Components with the same number are equal."""
        lengths = [1 if axis == self.axis else n for axis, n in enumerate(self.shape)]
        return np.broadcast_to(np.arange(math.prod(lengths)).reshape(lengths), self.shape).ravel()

    def of(self, rows: np.ndarray) -> AnyArray:
        x = np.asarray(self._along_last(rows))
        others = {"neighbours": np.roll(x, 1, -1), "first": x[..., :1], "last": x[..., -1:]}
        return self._as_rows(x - others.get(self.kind, x.mean(-1, keepdims=True))) * self.factor

    def multipliers(self, rows: AnyArray) -> AnyArray:
        """Those of the differences, from those of the values, which sum to zero along the axis."""
        x = self._along_last(rows)
        return self._as_rows(x - x.cumsum(-1) if self.kind == "neighbours" else x) / self.factor

    def _along_last(self, rows: AnyArray) -> AnyArray:
        return array_module(rows).moveaxis(rows.reshape(len(rows), *self.shape), 1 + self.axis, -1)

    def _as_rows(self, x: AnyArray) -> AnyArray:
        if not self.keeps_own:
            x = x[..., :-1] if self.kind == "last" else x[..., 1:]
        return array_module(x).moveaxis(x, -1, 1 + self.axis).reshape(len(x), -1)


def _values(place: AnyPlacement, inners: list[Inner], x: Array) -> list[Array]:
    program = inners[0].program
    read = program.run(place(x))
    return [
        jnp.ravel(read(source))
        for source in (program.steps.result, *(each.source for each in inners))
    ]


def find_contrast(
    program: Program, place: AnyPlacement, points: np.ndarray
) -> tuple[Inner, Contrast] | None:
    shapes = {
        source: shape_of(atom)
        for step in program.steps.steps
        for source, atom in zip(step.outputs, step.equation.outvars, strict=True)
        if program.size <= math.prod(shape_of(atom)) <= 2 * program.size
        and getattr(atom.aval, "dtype", None) == np.float64
    }
    sources = list(shapes)[-MOST_TRIED:]
    if not sources:
        return None
    inners = [Inner(program, source, math.prod(shapes[source])) for source in sources]
    h, *values = rows_on_host(_values, place, inners)(points)
    for inner, value in zip(inners, values, strict=True):  # the earliest is the most local
        shape = shapes[inner.source]
        for axis, kind, keeps_own in itertools.product(
            range(len(shape)), get_args(Kind), (False, True)
        ):
            contrast = Contrast(shape, axis, kind, keeps_own)
            if (kind, keeps_own) in (("neighbours", True), ("mean", False)):
                continue
            if (differences := contrast.of(value)).shape == h.shape:
                factor = float((differences * h).sum() / (differences**2).sum())
                if (
                    factor
                    and abs(factor * differences - h).max() <= tol.EXACT_REWRITING * abs(h).max()
                ):
                    return inner, contrast._replace(factor=factor)
    return None
