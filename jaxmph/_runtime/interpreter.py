"""Run a traced function on NumPy, for many tables at once, with nothing compiled.

Every value has one more axis, the last, which holds the tables or has length 1.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jax.extend import core

from .arrays import DuckTyped, Jaxpr
from .indexing import INDEXING
from .lanes import shape_of
from .rules import ELEMENTWISE, RULES

_COPIES = {"copy", "name", "stop_gradient", "optimization_barrier"}
# Derivatives have been taken by now, so these are plain calls.
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}


class Unsupported(Exception):
    """An operation has no rule."""


class _Instruction(NamedTuple):
    operation: Callable
    inputs: tuple[int, ...]  # places in the list of values
    outputs: int | tuple[int, ...]

    @property
    def places(self) -> tuple[int, ...]:
        return (self.outputs,) if isinstance(self.outputs, int) else self.outputs


class Routine:
    """The first ``shared`` arguments are the same for all the tables."""

    def __init__(self, closed: Jaxpr, shared: int) -> None:
        self._places, self._literals, self._instructions = itertools.count(), {}, []
        arguments = [next(self._places) for _ in closed.in_avals]
        self._shared, self._mapped = arguments[:shared], arguments[shared:]
        self._results = self._inline(closed, arguments)
        self._size = next(self._places)
        varying, once, each_time = set(self._mapped), [], []
        for instruction in _needed(self._instructions, self._results):
            if varying.isdisjoint(instruction.inputs):
                once.append(instruction)
            else:
                each_time.append(instruction)
                varying.update(instruction.places)
        later = [place for instruction in each_time for place in instruction.inputs]
        self._once = _with_releases(once, [*self._results, *later])
        self._each_time = _with_releases(each_time, self._results)

    def given(self, shared: Sequence[np.ndarray]) -> Callable[[Sequence[np.ndarray]], list]:
        """The function of the other arguments."""
        start = [self._literals.get(place) for place in range(self._size)]
        for place, value in zip(self._shared, shared, strict=True):
            start[place] = value[..., None]
        _execute(self._once, start)

        def run(arguments: Sequence[np.ndarray]) -> list:
            values = start.copy()
            for place, value in zip(self._mapped, arguments, strict=True):
                values[place] = value
            _execute(self._each_time, values)
            return [values[place] for place in self._results]

        return run

    def _literal(self, value: DuckTyped, kind: DuckTyped) -> int:
        place = next(self._places)
        self._literals[place] = np.asarray(value, kind.dtype)[..., None]
        return place

    def _inline(self, closed: Jaxpr, arguments: list[int]) -> list[int]:
        jaxpr = getattr(closed, "jaxpr", closed)
        places = dict(zip(jaxpr.invars, arguments, strict=True))
        for atom, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            places[atom] = self._literal(value, atom.aval)

        def find(atom: core.Var | core.Literal) -> int:
            if isinstance(atom, core.Literal):
                return self._literal(atom.val, atom.aval)
            return places[atom]

        for equation in jaxpr.eqns:
            outputs = self._translate(equation, [find(atom) for atom in equation.invars])
            places.update(zip(equation.outvars, outputs, strict=True))
        return [find(atom) for atom in jaxpr.outvars]

    def _translate(self, equation: core.JaxprEqn, inputs: list[int]) -> list[int]:
        name, parameters = equation.primitive.name, equation.params
        if name in _COPIES:
            return inputs
        if name in _CALLS:
            return self._inline(parameters.get("jaxpr") or parameters["call_jaxpr"], inputs)
        if name == "cond" and (platforms := parameters.get("branches_platforms")):
            ours = next(i for i, each in enumerate(platforms) if each is None or "cpu" in each)
            return self._inline(parameters["branches"][ours], inputs[1:])
        if name == "bitcast_convert_type" and shape_of(equation.invars[0]) == shape_of(
            equation.outvars[0]
        ):
            return self._add(lambda x: x.view(parameters["new_dtype"]), inputs)
        if name in INDEXING:  # the positions come first, since they seldom vary
            locate, indices, operation, arrays = INDEXING[name](equation)
            positions = self._add(locate, inputs[indices])
            return self._add(operation, positions + [inputs[i] for i in arrays])
        count = len(equation.outvars) if equation.primitive.multiple_results else None
        rule = functools.partial(RULES[name], **parameters) if name in RULES else None
        return self._add(rule or ELEMENTWISE.get(name, _no_rule), inputs, count)

    def _add(self, operation: Callable, inputs: list[int], count: int | None = None) -> list[int]:
        outputs = [next(self._places) for _ in range(1 if count is None else count)]
        where = outputs[0] if count is None else tuple(outputs)
        self._instructions.append(_Instruction(operation, tuple(inputs), where))
        return outputs


def _no_rule(*_: np.ndarray) -> None:
    raise Unsupported


def _needed(instructions: list[_Instruction], results: list[int]) -> list[_Instruction]:
    needed, kept = set(results), []
    for instruction in reversed(instructions):
        if not needed.isdisjoint(instruction.places):
            if instruction.operation is _no_rule:
                raise Unsupported
            kept.append(instruction)
            needed.update(instruction.inputs)
    return kept[::-1]


def _with_releases(instructions: list[_Instruction], kept: list[int]) -> list[tuple]:
    """Add to each instruction the values that it is the last to read."""
    read_later, program = set(kept), []
    for instruction in reversed(instructions):
        program.append((*instruction, set(instruction.inputs) - read_later))
        read_later.update(instruction.inputs)
    return program[::-1]


def _execute(program: list[tuple], values: list) -> None:
    for operation, inputs, outputs, released in program:
        found = operation(*[values[place] for place in inputs])
        if isinstance(outputs, int):
            values[outputs] = found
        else:
            for place, value in zip(outputs, found, strict=True):
                values[place] = value
        for place in released:
            values[place] = None
