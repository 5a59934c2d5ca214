"""A user's function as a list of steps plus the numbers that it read.

Two functions with the same steps share their compiled code, whatever their numbers, and a function
captured once gives the same answers even if its closure changes later.
"""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .._runtime.arrays import AnyArray, is_traced
from .._solver.kinks import Smoothness, Trail, current_trail
from .corners import EXTREMES, Corners, follow
from .steps import Source, Step, describe, describe_step, digest, primitives_of

T = TypeVar("T")


class Steps:
    """Equal whenever they compute the same thing from the same numbers."""

    def __init__(
        self,
        steps: list[Step],
        given: list[int],
        result: Source,
        corners: Corners,
        rules: Hashable = None,
        retrace: Callable[[str], "Steps"] | None = None,
    ) -> None:
        """``rules`` describes any derivative rules, and ``retrace`` makes these steps again."""
        self.steps, self.given, self.result, self.corners = steps, given, result, corners
        self._retrace = retrace
        self._key = (
            tuple(map(describe_step, steps)),
            tuple(given),
            describe(result),
            corners,
            rules,
        )
        self._hash = hash(self._key)

    @property
    def digest(self) -> str:
        return digest(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Steps) and self._key == other._key)

    def __deepcopy__(self, _: dict) -> "Steps":
        return self

    def __reduce__(self) -> tuple:
        return self._retrace, (self.digest,)  # JAX's equations cannot be pickled


class Program(eqx.Module):
    """Call it as the function was called; the result is flattened."""

    numbers: tuple[Any, ...]
    steps: Steps = eqx.field(static=True)
    shape: tuple[int, ...] = eqx.field(static=True)  # of the result, before flattening

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reversible(self) -> bool:
        """Can reverse mode pass through it? It cannot through a ``while_loop``."""
        return "while" not in primitives_of(self.steps.steps)

    @property
    def in_one_piece(self) -> bool:
        return self.steps.corners.in_one_piece

    @property
    def smoothness(self) -> Smoothness:
        return self.steps.corners.smoothness

    def __call__(self, argument: PyTree) -> Array:
        return jnp.ravel(self.run(argument)(self.steps.result))

    def run(self, argument: PyTree) -> Callable[[Source], Any]:
        """Take every step, and give a way to read any value."""
        given = [*jax.tree.leaves(argument), *self.numbers]
        values = dict(zip(self.steps.given, given, strict=True))
        trail = current_trail()

        def read(source: Source) -> PyTree:
            return values[source] if isinstance(source, int) else source.val

        for position, step in enumerate(self.steps.steps):
            operands = [read(source) for source in step.inputs]
            if position in self.steps.corners.kinks and (trail or step.name in EXTREMES):
                results = follow(step, operands, trail or Trail(None, None))
            else:
                results = step.apply(*operands)
            values.update(zip(step.outputs, results, strict=True))
        return read


def stand_in(x: AnyArray) -> np.ndarray:
    """Numbers between 0 and 1 with no ties, in the shape and type of ``x``."""
    values = np.random.default_rng(0).uniform(0.5, 1.5, x.shape)
    return (values / (values.sum() + 1)).astype(x.dtype)


def with_stand_ins(functions: T) -> T:
    """Put numbers for those that a user's transformation is tracing, so that checks can be made."""
    return jax.tree.map(lambda x: stand_in(x) if is_traced(x) else x, functions)
