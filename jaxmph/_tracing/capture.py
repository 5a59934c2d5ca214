"""Trace a user's function into a program, and explain why if that fails."""

import functools
import itertools
from collections.abc import Callable, Hashable

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jaxtyping import PyTree

from .._errors import InputError, InputWarning, warn
from .._runtime.arrays import DuckTyped, Jaxpr, is_traced
from .corners import find_corners, library_rule
from .frozen import frozen, thawed
from .indices import require_indices_in_range
from .marks import Mark
from .program import Program, Steps
from .steps import Atom, Source, Step, describe, needed_for, primitives_of

# JAX remembers jitted helpers and named branches; a new value here makes it look at them again.
_epoch = jax.make_user_context(0)
_epochs = itertools.count(1)
_FOLDED = (0.0, 1.0, -1.0, 2.0)  # literals that the compiler can simplify stay in the steps


def capture(
    function: Callable, example: PyTree, role: str
) -> tuple[Program, list[tuple[Mark, Program]]]:
    """Trace ``function`` afresh at the shapes in ``example``. Errors call it by its ``role``.

    Also gives a program for each value that a ready-made function marked.
    """
    retrace = functools.partial(_retrace, frozen(function), example, role)
    program, marked = _flatten(_trace(function, example, role), role, retrace)
    require_indices_in_range(program, example, role)
    return program, marked


def _retrace(function: bytes | Callable, example: PyTree, role: str, digest: str) -> Steps:
    """The steps of a pickled program; its numbers travel beside them."""
    retrace = functools.partial(_retrace, function, example, role)
    steps = _flatten(_trace(thawed(function), example, role), role, retrace)[0].steps
    if steps.digest != digest:
        raise InputError(
            f"this result cannot be unpickled: {role} no longer does what it did when the result "
            "was made, or JAX has another version; fit the model again"
        )
    return steps


def _trace(function: Callable, example: PyTree, role: str) -> Jaxpr:
    def fresh(argument: PyTree) -> Array:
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
            return jax.make_jaxpr(fresh)(example)
    except InputError:
        raise
    except Exception as error:
        raise InputError(_explain(error, role, example)) from error


def _explain(error: Exception, role: str, example: PyTree) -> str:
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


def _flatten(
    closed: Jaxpr, role: str, retrace: Callable
) -> tuple[Program, list[tuple[Mark, Program]]]:
    """Inline the jitted helpers and lift out the numbers."""
    steps, numbers, positions = [], [], itertools.count()
    given, marked = [next(positions) for _ in closed.in_avals], []

    def lift(value: DuckTyped) -> int:
        if not isinstance(value, jax.Array):
            value = np.array(value)  # a copy, as the user may edit the original
        _check_precision(value, role)
        numbers.append(value)
        given.append(next(positions))
        return given[-1]

    def inline(closed: Jaxpr, arguments: list) -> list:
        jaxpr = closed.jaxpr
        sources: dict = dict(zip(jaxpr.constvars, map(lift, closed.consts), strict=True))
        sources.update(zip(jaxpr.invars, arguments, strict=True))

        def find(atom: Atom, keep: bool = False) -> Source:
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
            elif library_rule(equation).startswith("relu"):  # a kink behind a derivative rule
                outputs = inline(equation.params["call_jaxpr"], inputs)
            elif mark := Mark.read(equation):
                outputs = inputs
                marked.append((mark, inputs[0], equation.outvars[0].aval.shape))
            else:
                outputs = [next(positions) for _ in equation.outvars]
                steps.append(Step(equation, tuple(inputs), tuple(outputs)))
            sources.update(zip(equation.outvars, outputs, strict=True))
        return [find(atom) for atom in jaxpr.outvars]

    arguments = list(given)
    (result,) = inline(closed, arguments)
    lifted = dict(zip(given[len(arguments) :], numbers, strict=True))

    def program(result: Source, shape: tuple[int, ...]) -> Program:
        kept = needed_for(result, steps)
        parts = kept, given, result, find_corners(kept, arguments, lifted)
        rules = _derivative_rules(Program(tuple(numbers), Steps(*parts), shape), closed.in_avals)
        return Program(tuple(numbers), Steps(*parts, rules, retrace), shape)

    marks = [(mark, program(source, shape)) for mark, source, shape in marked]
    return program(result, closed.out_avals[0].shape), marks


def _derivative_rules(program: Program, arguments: list) -> Hashable:
    """What any hand-written derivative rules do. Tracing them now also fixes them as they are."""
    primitives = primitives_of(program.steps.steps)
    if not any(name.startswith(("custom_jvp", "custom_vjp")) for name in primitives):
        return None

    def derivative(program: Program, point: list) -> PyTree:
        if any(name.startswith("custom_vjp") for name in primitives):
            values, pullback = jax.vjp(program, point)
            return pullback(values)
        return jax.jvp(program, (point,), (point,))

    point = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments]
    with _epoch(next(_epochs)):
        closed = jax.make_jaxpr(derivative)(program, point)
    return object() if is_traced(closed.consts) else describe(closed)


def _check_precision(value: DuckTyped, role: str) -> None:
    if value.dtype == np.float32 and not isinstance(value, jax.core.Tracer):
        scaled = np.asarray(value, float) * 1024
        if (scaled != scaled.round()).any():
            warn(
                f"{role} reads a float32 array, good to only 7 digits; make it after importing "
                "jaxmph, or with NumPy",
                InputWarning,
            )
