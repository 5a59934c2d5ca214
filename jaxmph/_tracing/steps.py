"""The steps of a traced function, and what makes two lists of steps the same."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

from .._runtime.arrays import AnyArray, DuckTyped

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
Atom = core.Var | core.Literal
Source = int | core.Literal  # a number is a position in the list of values


class Step(NamedTuple):
    equation: core.JaxprEqn
    inputs: tuple[Source, ...]
    outputs: tuple[int, ...]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    def apply(self, *operands: AnyArray) -> list:
        primitive = self.equation.primitive
        result = primitive.bind(*operands, **primitive.get_bind_params(self.equation.params))
        return result if primitive.multiple_results else [result]


def jax_callers(equation: core.JaxprEqn) -> Iterator[tuple[str, str]]:
    """The file and name of each of JAX's own functions between the user's line and an operation."""
    traceback = equation.source_info.traceback
    for frame in traceback.frames if traceback else ():
        if not frame.file_name.startswith(JAX_FOLDER):
            return
        yield frame.file_name.removeprefix(JAX_FOLDER).replace(os.sep, "/"), frame.function_name


def needed_for(result: Source, steps: list[Step]) -> list[Step]:
    needed, kept = {result} if isinstance(result, int) else set(), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            kept.append(step)
            needed.update(source for source in step.inputs if isinstance(source, int))
    return kept[::-1]


def jaxprs_in(value: DuckTyped) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for part in value:
            yield from jaxprs_in(part)
    elif hasattr(value, "eqns"):
        yield value


def equations_within(equation: core.JaxprEqn) -> Iterator[Any]:
    yield equation
    for jaxpr in jaxprs_in(list(equation.params.values())):
        for inner in jaxpr.eqns:
            yield from equations_within(inner)


def primitives_of(steps: list[Step]) -> set[str]:
    """The names of all the operations, those inside loops and branches too."""
    return {each.primitive.name for step in steps for each in equations_within(step.equation)}


def describe_step(step: Step) -> Hashable:
    parameters = step.equation.params
    if step.name.startswith("custom_"):  # the rules are new objects each time
        parameters = dict(enumerate(jaxprs_in(list(parameters.values()))))
    return step.equation.primitive, describe((step.inputs, step.outputs, *parameters.items()))


def describe(value: DuckTyped) -> Hashable:
    if isinstance(value, core.Literal):
        return str(value.aval), np.asarray(value.val).tobytes()
    if hasattr(value, "eqns"):  # its text leaves out the arrays that it holds
        equations = [inner for equation in value.eqns for inner in equations_within(equation)]
        jaxprs = [value, *jaxprs_in([list(equation.params.values()) for equation in equations])]
        arrays = [const for jaxpr in jaxprs for const in getattr(jaxpr, "consts", ())]
        arrays += [x.val for each in equations for x in each.invars if isinstance(x, core.Literal)]
        return str(value), tuple(np.asarray(array).tobytes() for array in arrays)
    return tuple(map(describe, value)) if isinstance(value, tuple | list) else value


def digest(description: Hashable) -> str:
    """The same in every process, since it leaves out addresses."""
    return hashlib.sha256(re.sub(r"0x[0-9a-f]+", "", repr(description)).encode()).hexdigest()
