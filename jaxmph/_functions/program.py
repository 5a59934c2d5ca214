"""A user's function as a list of steps plus the numbers that it read.

Two functions with the same steps share their compiled code, whatever their numbers, and a function
captured once gives the same answers even if its closure changes later.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from .._errors import InputError, InputWarning, warn
from .marks import Mark

# JAX remembers jitted helpers and named branches; a new value here makes it look at them again.
_epoch = jax.make_user_context(0)
_epochs = itertools.count(1)
_KINKS = {
    *(
        "lt",
        "le",
        "gt",
        "ge",
        "max",
        "min",
        "abs",
        "sign",
        "clamp",
        "floor",
        "ceil",
        "round",
        "rem",
    ),
    *("sort", "top_k", "argmax", "argmin", "reduce_max", "reduce_min", "cummax", "cummin"),
}
_FOLDED = (0.0, 1.0, -1.0, 2.0)  # literals that the compiler can simplify stay in the steps


class Step(NamedTuple):
    equation: Any
    inputs: tuple[int | core.Literal, ...]  # a number is a position in the list of values
    outputs: tuple[int, ...]


class Steps:
    """Equal whenever they compute the same thing from the same numbers."""

    def __init__(self, steps: list[Step], given: list[int], result: int | core.Literal) -> None:
        self.steps, self.given, self.result = steps, given, result
        self._key = (tuple(map(_describe_step, steps)), tuple(given), _describe(result))
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Steps) and self._key == other._key)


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
        return not any(
            equation.primitive.name == "while"
            for step in self.steps.steps
            for equation in _equations_within(step.equation)
        )

    @property
    def in_one_piece(self) -> bool:
        """Is it free of max, abs, where and the like? Then a few values show its form."""
        varying = set(self.steps.given[: len(self.steps.given) - len(self.numbers)])
        for equation, inputs, outputs in self.steps.steps:
            if any(isinstance(source, int) and source in varying for source in inputs):
                varying.update(outputs)
                if any(each.primitive.name in _KINKS for each in _equations_within(equation)):
                    return False
        return True

    def __call__(self, argument: Any) -> Array:
        given = [*jax.tree.leaves(argument), *self.numbers]
        values = dict(zip(self.steps.given, given, strict=True))

        def read(source: int | core.Literal) -> Any:
            return values[source] if isinstance(source, int) else source.val

        for equation, inputs, outputs in self.steps.steps:
            primitive, operands = equation.primitive, [read(source) for source in inputs]
            result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
            values.update(
                zip(outputs, result if primitive.multiple_results else [result], strict=True)
            )
        return jnp.ravel(read(self.steps.result))


def capture(
    function: Callable, example: Any, role: str
) -> tuple[Program, list[tuple[Mark, Program]]]:
    """Trace ``function`` afresh at the shapes in ``example``. Errors call it by its ``role``.

    Also gives a program for each value that a ready-made function marked.
    """

    def fresh(argument: Any) -> Array:
        result = function(argument)
        if result is None:
            raise InputError(f"{role} returned None; it needs a return statement")
        if isinstance(result, list | tuple) and len({jnp.shape(part) for part in result}) > 1:
            result = jnp.concatenate([jnp.ravel(jnp.asarray(part)) for part in result])
        result = jnp.asarray(result)
        if result.dtype.kind in "bc":
            raise InputError(
                f"{role} must return real numbers, not {result.dtype}; write a - b, not a == b "
                "or a >= b"
            )
        return result.astype(float)

    try:
        with _epoch(next(_epochs)):
            closed = jax.make_jaxpr(fresh)(example)
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explain(error, role, example)) from error
    return _flatten(closed, role)


def _explain(error: Exception, role: str, example: Any) -> str:
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return f"JAX cannot trace {role}: it passes the table to NumPy; use jax.numpy instead"
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return (
            f"JAX cannot trace {role}: it needs the table's values in Python, as `if`, float(), "
            "math.log and masks such as p[p > 0] do; use jax.numpy functions such as jnp.where"
        )
    shapes = " and ".join(str(x.shape) for x in jax.tree.leaves(example))
    reason = str(error).partition("\n")[0]
    return f"{role} failed on a table of shape {shapes}: {type(error).__name__}: {reason}"


def _flatten(closed: Any, role: str) -> tuple[Program, list[tuple[Mark, Program]]]:
    """Inline the jitted helpers and lift out the numbers."""
    steps, numbers, positions = [], [], itertools.count()
    given, marked = [next(positions) for _ in closed.in_avals], []

    def lift(value: Any) -> int:
        if not isinstance(value, jax.Array):
            value = np.array(value)  # a copy, as the user may edit the original
        _check_precision(value, role)
        numbers.append(value)
        given.append(next(positions))
        return given[-1]

    def inline(closed: Any, arguments: list) -> list:
        jaxpr = closed.jaxpr
        sources: dict = dict(zip(jaxpr.constvars, map(lift, closed.consts), strict=True))
        sources.update(zip(jaxpr.invars, arguments, strict=True))

        def find(atom: Any, keep: bool = False) -> int | core.Literal:
            if not isinstance(atom, core.Literal):
                return sources[atom]
            value = np.asarray(atom.val, atom.aval.dtype)  # type: ignore
            stays = keep or (value.ndim == 0 and (value.dtype != float or value in _FOLDED))
            return atom if stays else lift(value)

        for equation in jaxpr.eqns:
            name = equation.primitive.name
            inputs = [find(atom, keep=name == "pow") for atom in equation.invars]
            if name == "jit":
                outputs = inline(equation.params["jaxpr"], inputs)
            elif mark := Mark.read(equation):
                outputs = inputs
                marked.append((mark, inputs[0], equation.outvars[0].aval.shape))
            else:
                outputs = [next(positions) for _ in equation.outvars]
                steps.append(Step(equation, tuple(inputs), tuple(outputs)))
            sources.update(zip(equation.outvars, outputs, strict=True))
        return [find(atom) for atom in jaxpr.outvars]

    (result,) = inline(closed, list(given))
    _check_indices(steps, role)

    def program(result: int | core.Literal, shape: tuple[int, ...]) -> Program:
        needed, kept = {result} if isinstance(result, int) else set(), []
        for step in reversed(steps):
            if not needed.isdisjoint(step.outputs):
                kept.append(step)
                needed.update(source for source in step.inputs if isinstance(source, int))
        return Program(tuple(numbers), Steps(kept[::-1], given, result), shape)

    marks = [(mark, program(source, shape)) for mark, source, shape in marked]
    return program(result, closed.out_avals[0].shape), marks


def _check_precision(value: Any, role: str) -> None:
    if value.dtype == np.float32 and not isinstance(value, jax.core.Tracer):
        scaled = np.asarray(value, float) * 1024
        if (scaled != scaled.round()).any():
            warn(
                f"{role} reads a float32 array, good to only 7 digits; make it after importing "
                "jaxmph, or with NumPy",
                InputWarning,
            )


def _check_indices(steps: list[Step], role: str) -> None:
    """JAX clamps an index that is out of range, which would silently fit another model."""
    known: dict[int, Any] = {}
    for equation, inputs, outputs in steps:
        values = [known.get(x) if isinstance(x, int) else x.val for x in inputs]
        name = equation.primitive.name
        if name == "dynamic_slice":
            lengths, sizes = equation.invars[0].aval.shape, equation.params["slice_sizes"]
            for axis, (first, length, size) in enumerate(
                zip(values[1:], lengths, sizes, strict=True)
            ):
                if first is not None and size == 1 and not 0 <= first < length:
                    raise InputError(
                        f"{role} uses an index that is out of range for axis {axis} of an array "
                        f"of shape {lengths}; indices start at 0"
                    )
        elif name in _INDEX_ARITHMETIC and all(value is not None for value in values):
            known[outputs[0]] = _INDEX_ARITHMETIC[name](*values)


_INDEX_ARITHMETIC: dict[str, Callable] = {
    "add": np.add,
    "lt": np.less,
    "select_n": lambda which, *cases: cases[int(which)],
    "convert_element_type": lambda value: value,
}


def _jaxprs_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple | list):
        for part in value:
            yield from _jaxprs_in(part)
    elif hasattr(value, "eqns"):
        yield value


def _equations_within(equation: Any) -> Iterator[Any]:
    yield equation
    for jaxpr in _jaxprs_in(list(equation.params.values())):
        for inner in jaxpr.eqns:
            yield from _equations_within(inner)


def _describe_step(step: Step) -> Hashable:
    parameters = step.equation.params
    if step.equation.primitive.name.startswith("custom_"):  # the rules are new objects each time
        parameters = dict(enumerate(_jaxprs_in(list(parameters.values()))))
    return step.equation.primitive, _describe((step.inputs, step.outputs, *parameters.items()))


def _describe(value: Any) -> Hashable:
    if isinstance(value, core.Literal):
        return str(value.aval), np.asarray(value.val).tobytes()
    if hasattr(value, "eqns"):  # its text leaves out the arrays that it holds
        equations = [inner for equation in value.eqns for inner in _equations_within(equation)]
        jaxprs = [value, *_jaxprs_in([list(equation.params.values()) for equation in equations])]
        arrays = [const for jaxpr in jaxprs for const in getattr(jaxpr, "consts", ())]
        arrays += [x.val for each in equations for x in each.invars if isinstance(x, core.Literal)]
        return str(value), tuple(np.asarray(array).tobytes() for array in arrays)
    return tuple(map(_describe, value)) if isinstance(value, tuple | list) else value
