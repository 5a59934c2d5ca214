"""Find where a traced function is not smooth, and evaluate its kinks on a chosen piece."""

import math
from typing import Any, NamedTuple, cast

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from .. import _tolerances as tol
from .._runtime.lanes import shape_of
from .._solver.kinks import ORDER, SIGN, WINNER, Smoothness, Trail, in_order, winning
from .steps import JAX_FOLDER, Source, Step, equations_within, jax_callers

_OF_A_DIFFERENCE = {"max", "min", "lt", "le", "gt", "ge"}
_OF_A_WINNER = {"reduce_max", "reduce_min", "argmax", "argmin"}
_KINKS = {"abs", "sign", "sort", *_OF_A_DIFFERENCE, *_OF_A_WINNER}
CORNERS = {*_KINKS, "clamp", "floor", "ceil", "round", "rem", "top_k", "cummax", "cummin"}
CORNERS |= {
    "eigh",
    "eig",
    "svd",
}  # their values come in order, and so have corners where they cross
# JAX differentiates these by asking which operand equals the result. Compiled code may round that
# operand in two ways, and then the slope is wrong, so they always follow a choice.
EXTREMES = {"max", "min", "reduce_max", "reduce_min"}

_COPIES = {"convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "copy"}
_KEEP_POSITIVE = {
    *_COPIES,
    *("add", "mul", "div", "sqrt", "pow", "integer_pow", "square", "dot_general", "cumsum"),
    *("reduce_sum", "transpose", "slice", "gather", "concatenate", "stack", "rev", "max", "min"),
    *("select_n", "split", "unstack"),
}

# These parts of JAX branch for the sake of accuracy, but compute smooth functions.
_SMOOTH_FILES = {"_src/scipy/special.py", "_src/ops/special.py", "_src/lax/other.py"}
_SMOOTH_FUNCTIONS = {"softmax", "_softmax", "_softmax_deprecated", "log_softmax", "hypot"}


class Corners(NamedTuple):
    kinks: frozenset[int]  # the positions of the steps that can follow a piece
    smoothness: Smoothness
    in_one_piece: bool  # free even of harmless branches, so that a few values show its form


def find_corners(steps: list[Step], arguments: list[int], numbers: dict[int, Any]) -> Corners:
    """``arguments`` and the keys of ``numbers`` are positions in the list of values."""
    varying, positive = set(arguments), set(arguments)
    constants = {
        position: np.asarray(value)
        for position, value in numbers.items()
        if not isinstance(value, jax.core.Tracer)  # type: ignore
    }
    kinks, margins, rough, cusps, in_one_piece = set(), 0, False, False, True

    def constant(source: Source) -> np.ndarray:
        known = constants.get(source, np.nan) if isinstance(source, int) else source.val
        return np.asarray(known)

    def is_positive(source: Source) -> bool:
        return (isinstance(source, int) and source in positive) or bool(
            np.all(constant(source) >= 0)
        )

    def is_guard(step: Step) -> bool:
        if step.name == "abs":
            return is_positive(step.inputs[0])
        tiny = any(np.all(abs(constant(source) * 1.0) <= tol.GUARD) for source in step.inputs)
        return step.name in _OF_A_DIFFERENCE and tiny and all(map(is_positive, step.inputs))

    for position, step in enumerate(steps):
        terms = {"gather": step.inputs[:1], "select_n": step.inputs[1:]}.get(step.name, step.inputs)
        if step.name == "exp" or (step.name in _KEEP_POSITIVE and all(map(is_positive, terms))):
            positive.update(step.outputs)
        if not any(isinstance(source, int) and source in varying for source in step.inputs):
            if step.name in _COPIES:
                constants[step.outputs[0]] = constant(step.inputs[0])
            continue
        varying.update(step.outputs)
        if step.name in ("sqrt", "pow", "cbrt") and not is_positive(step.inputs[0]):
            cusps |= not _is_smooth_in_fact(step.equation)
        corners = [each for each in equations_within(step.equation) if _is_corner(each)]
        in_one_piece &= not corners
        if not corners or is_guard(step) or _is_smooth_in_fact(step.equation):
            continue
        if step.name in _KINKS and step.equation.params.get("num_keys", 1) == 1:
            kinks.add(position)
            margins += _operand_size(step)
        else:
            rough |= not all(map(_is_smooth_in_fact, corners))
    return Corners(frozenset(kinks), Smoothness(margins, rough, cusps), in_one_piece)


def _is_corner(equation: core.JaxprEqn) -> bool:
    name = equation.primitive.name
    if not (
        equation.invars
        and jnp.issubdtype(cast(jax.core.ShapedArray, equation.invars[0].aval).dtype, jnp.floating)
    ):
        return False
    if name == "convert_element_type":
        return jnp.issubdtype(equation.params["new_dtype"], jnp.integer)
    return name in CORNERS and math.prod(shape_of(equation.invars[0])) > 0


def library_rule(equation: core.JaxprEqn) -> str:
    """The name of the function of JAX's that a ``custom_jvp`` step calls, if it is one."""
    if equation.primitive.name != "custom_jvp_call":
        return ""
    name, _, place = equation.params["call_jaxpr"].jaxpr.debug_info.func_src_info.partition(" at ")
    return name if place.startswith(JAX_FOLDER) else ""


def _is_smooth_in_fact(equation: core.JaxprEqn) -> bool:
    return bool(library_rule(equation)) or any(
        file in _SMOOTH_FILES or function in _SMOOTH_FUNCTIONS
        for file, function in jax_callers(equation)
    )


def _operand_size(step: Step) -> int:
    operands = step.equation.invars[: 2 if step.name in _OF_A_DIFFERENCE else 1]
    return math.prod(np.broadcast_shapes(*(shape_of(operand) for operand in operands)))


def follow(step: Step, operands: list, trail: Trail) -> list[Array]:
    """The results of a kink's step under the trail's choice, which are smooth in the operands."""
    name, parameters, x = step.name, step.equation.params, operands[0]
    if name == "sort":
        axis = parameters["dimension"]
        order = trail.visit(ORDER, jnp.moveaxis(x, axis, -1))
        return [
            jnp.moveaxis(in_order(jnp.moveaxis(y, axis, -1), order), -1, axis) for y in operands
        ]
    if name in _OF_A_WINNER:
        axes = parameters["axes"]
        x = jnp.moveaxis(x, axes, range(-len(axes), 0))
        x = x.reshape(*x.shape[: x.ndim - len(axes)], -1)
        winner = trail.visit(WINNER, x if name.endswith("max") else -x)
        if name.startswith("arg"):
            return [winner.argmax(-1).astype(parameters["index_dtype"])]
        return [winning(x, winner)]
    if name in ("abs", "sign"):
        sign = trail.visit(SIGN, x)
        return [sign * x if name == "abs" else sign]
    other = operands[1]
    # A tie counts as positive, so the strict comparisons take their difference the other way.
    if name in ("gt", "le"):
        x, other = other, x
    above = trail.visit(SIGN, jnp.subtract(x, other)) > 0
    if name in ("max", "min"):
        first = above if name == "max" else ~above
        return [jnp.where((first | jnp.isnan(x)) & ~jnp.isnan(other), x, other)]
    return [above if name in ("ge", "le") else ~above]
