"""Map a function of one table over the last axis, and keep the tables there throughout.

``jax.vmap`` gives the same values, but moves the tables to the front at every reshape or
broadcast, where a CPU cannot vectorise across them. The rules here do not; any other operation
goes through ``vmap``. A rule gets each operand with the tables last, and may decline with None.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jaxtyping import PyTree

from .arrays import DuckTyped, Jaxpr
from .devices import default_accelerator
from .namespace import settled

SMALL = 4096  # multiplications; a larger product is left to a library
_ELEMENTWISE = {
    *("add", "add_any", "sub", "mul", "div", "pow", "max", "min", "select_n", "clamp"),
    *("lt", "le", "gt", "ge", "eq", "ne", "and", "or"),
}


def over_lanes(function: Callable) -> Callable:
    def mapped(*arguments: Array) -> PyTree:
        width = arguments[0].shape[-1]
        if width == 1:
            return jax.tree.map(lambda x: x[..., None], function(*(x[..., 0] for x in arguments)))
        examples = [jax.ShapeDtypeStruct(x.shape[:-1], x.dtype) for x in arguments]
        closed, shapes = jax.make_jaxpr(lambda *x: function(*x), return_shape=True)(*examples)
        results = _evaluate(closed, [(x, True) for x in arguments], width)
        return jax.tree.unflatten(
            jax.tree.structure(shapes), [_spread(*each, width) for each in results]
        )

    return mapped


def _spread(x: Array, mapped: bool, width: int) -> Array:
    return x if mapped else lax.broadcast_in_dim(x, (*np.shape(x), width), tuple(range(np.ndim(x))))


def _evaluate(
    closed: Jaxpr, arguments: list[tuple[Any, bool]], width: int
) -> list[tuple[Any, bool]]:
    """Each value comes with a flag: has it an axis of tables?"""
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.constvars, [(x, False) for x in closed.consts], strict=True))
    values.update(zip(jaxpr.invars, arguments, strict=True))

    def read(atom: core.Var | core.Literal) -> tuple[Any, bool]:
        return (atom.val, False) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        operands = [read(atom) for atom in equation.invars]
        if equation.primitive.name == "jit":
            results = _evaluate(equation.params["jaxpr"], operands, width)
        else:
            results = _apply(equation, operands, width)
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _apply(
    equation: core.JaxprEqn, operands: list[tuple[Any, bool]], width: int
) -> list[tuple[Any, bool]]:
    primitive, name = equation.primitive, equation.primitive.name
    given, flags = [x for x, _ in operands], [flag for _, flag in operands]

    def bind(*operands: Array) -> PyTree:
        return primitive.bind(*operands, **primitive.get_bind_params(equation.params))

    found = None
    if not any(flags):
        found = bind(*given)
    elif name in _ELEMENTWISE:
        shape = (*shape_of(equation.outvars[0]), width)
        takes_scalars = name != "select_n"
        found = bind(
            *(
                x if takes_scalars and not (flag or np.ndim(x)) else _stretch(x, flag, shape)
                for x, flag in operands
            )
        )
    elif name in ("concatenate", "stack", "split", "unstack"):
        found = bind(*(_spread(*each, width) for each in operands))
    elif name in _INDEXING and not flags[1]:
        arrays = [x if i == 1 else _spread(x, flag, width) for i, (x, flag) in enumerate(operands)]
        found = _INDEXING[name](*arrays, **equation.params)
    elif name in _RULES:
        found = _RULES[name](*(_spread(*each, width) for each in operands), **equation.params)
    if found is None:
        found = jax.vmap(bind, [-1 if flag else None for flag in flags], -1)(*given)
    return [(x, any(flags)) for x in (found if primitive.multiple_results else [found])]


def shape_of(atom: core.Var | core.Literal) -> tuple[int, ...]:
    return cast(jax.core.ShapedArray, atom.aval).shape


def _stretch(x: Array, mapped: bool, shape: tuple[int, ...]) -> Array:
    if np.shape(x) == shape:
        return x
    axes = tuple(range(np.ndim(x) - mapped))
    return lax.broadcast_in_dim(x, shape, (*axes, len(shape) - 1) if mapped else axes)


@jax.custom_jvp
def log(x: Array) -> Array:
    """``jnp.log`` to within two units in the last place. On a CPU, XLA takes that one number at a
    time, and it would be a third of an iteration."""
    if x.dtype != float or x.shape[-1] == 1 or default_accelerator():
        return jnp.log(x)
    x = settled(x)
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - np.float64(0.5**0.5).view(np.int64)) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)  # from √½ to √2
    s, series = (mantissa - 1) / (mantissa + 1), 0.0
    for odd in range(21, 1, -2):  # the log of the mantissa is 2 artanh s
        series = (series + 2 / odd) * s * s
    found = exponent * math.log(2) + (2 * s + s * series)
    edge = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return settled(jnp.where((x > 0) & (x < jnp.inf), found, edge))


log.defjvps(lambda change, _, x: change / x)


def _reshape(x: Array, *, new_sizes: tuple, dimensions: tuple | None, **_: object) -> Array | None:
    return lax.reshape(x, (*new_sizes, x.shape[-1])) if dimensions is None else None


def _broadcast(x: Array, *, shape: tuple, broadcast_dimensions: tuple, **_: object) -> Array:
    return lax.broadcast_in_dim(x, (*shape, x.shape[-1]), (*broadcast_dimensions, len(shape)))


def _transpose(x: Array, *, permutation: tuple, **_: object) -> Array:
    return lax.transpose(x, (*permutation, x.ndim - 1))


def _dot(left: Array, right: Array, *, dimension_numbers: tuple, **_: object) -> Array | None:
    """A small product as a multiplication and a sum, rather than a call for each table."""
    (left_summed, right_summed), (left_shared, right_shared) = dimension_numbers
    paired = (*left_summed, *left_shared)
    work = math.prod(left.shape[:-1] + right.shape[:-1]) / max(
        math.prod(left.shape[a] for a in paired), 1
    )
    if work > SMALL or left.dtype != float or right.dtype != float:
        return None
    left = jnp.moveaxis(left, paired, range(len(paired)))
    right = jnp.moveaxis(right, (*right_summed, *right_shared), range(len(paired)))
    own = left.ndim - 1
    left = jnp.expand_dims(left, range(own, own + right.ndim - 1 - len(paired)))
    return (left * jnp.expand_dims(right, range(len(paired), own))).sum(range(len(left_summed)))


def _cumsum(x: Array, *, axis: int, reverse: bool, **_: object) -> Array | None:
    if x.shape[axis] > 8:
        return None
    earlier = np.tri(x.shape[axis], dtype=bool)
    mask = (earlier if reverse else earlier.T).reshape(*earlier.shape, *[1] * (x.ndim - axis - 1))
    return jnp.where(mask, jnp.expand_dims(x, axis + 1), 0).sum(axis)


def _gather(
    x: Array,
    indices: Array,
    *,
    dimension_numbers: DuckTyped,
    slice_sizes: tuple,
    **options: DuckTyped,
) -> Array:
    last = len(dimension_numbers.offset_dims) + indices.ndim - 1
    numbers = dimension_numbers._replace(offset_dims=(*dimension_numbers.offset_dims, last))
    kept = {name: options[name] for name in ("mode", "fill_value")}
    return lax.gather(x, indices, numbers, (*slice_sizes, x.shape[-1]), **kept)


def _scatter_add(
    x: Array,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: DuckTyped,
    mode: DuckTyped,
    **_: object,
) -> Array:
    window = (*dimension_numbers.update_window_dims, updates.ndim - 1)
    return lax.scatter_add(
        x, indices, updates, dimension_numbers._replace(update_window_dims=window), mode=mode
    )


_RULES: dict[str, Callable[..., Array | None]] = {
    "reshape": _reshape,
    "broadcast_in_dim": _broadcast,
    "transpose": _transpose,
    "dot_general": _dot,
    "cumsum": _cumsum,
    "log": lambda x, **_: log(x),
}
_INDEXING: dict[str, Callable[..., Array]] = {"gather": _gather, "scatter-add": _scatter_add}
