"""JAX's operations on NumPy arrays whose last axis holds the tables, or has length 1."""

import functools
import importlib
import math
from collections.abc import Callable

import numpy as np

from .arrays import DuckTyped

Array = np.ndarray
SHORT_SUM, LONG_ARRAY = 4, 1024  # NumPy is slow to sum a long array along so short an axis


def _special(name: str) -> Callable[..., Array]:
    return lambda *x: getattr(importlib.import_module("scipy.special"), name)(*x)


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _select(which: Array, *cases: Array) -> Array:
    if which.dtype == bool and len(cases) == 2:
        return np.where(which, cases[1], cases[0])
    return np.choose(which, cases, mode="clip")


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("abs", "add", "ceil", "floor", "sign", "square")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: _special(name) for name in ("erf", "erfc", "digamma")},
    "erf_inv": _special("erfinv"),
    "lgamma": _special("gammaln"),
    "polygamma": lambda order, x: _special("polygamma")(order.astype(int), x),
    "exp2": np.exp2,
    "log2": np.log2,
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "polynomial": lambda x, *terms: functools.reduce(
        lambda y, term: y * x + term, terms[::-1], 0 * x
    ),
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "neg": np.negative,
    "pow": np.power,
    "atan2": np.atan2,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": _select,
    "is_finite": np.isfinite,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shift_right_arithmetic": np.right_shift,
}


def of_one_width(*arrays: Array) -> list[Array]:
    width = max(x.shape[-1] for x in arrays)
    return [x if x.shape[-1] == width else x.repeat(width, -1) for x in arrays]


def _integer_power(x: Array, *, y: int, **_: object) -> Array:
    return x**y if y >= 0 else 1 / x**-y


def _reshape(x: Array, *, new_sizes: tuple, dimensions: tuple | None, **_: object) -> Array:
    x = x if dimensions is None else x.transpose(*dimensions, -1)
    return x.reshape(*new_sizes, x.shape[-1])


def _broadcast(x: Array, *, shape: tuple, broadcast_dimensions: tuple, **_: object) -> Array:
    lengths, wanted = [1] * len(shape), (*shape, x.shape[-1])
    for axis, length in zip(broadcast_dimensions, x.shape, strict=False):
        lengths[axis] = length
    x = x.reshape(*lengths, x.shape[-1])
    return x if x.shape == wanted else np.broadcast_to(x, wanted)


def _slice(
    x: Array, *, start_indices: tuple, limit_indices: tuple, strides: tuple | None, **_: object
) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _split(x: Array, *, sizes: tuple, axis: int, **_: object) -> list[Array]:
    start, parts = 0, []
    for size in sizes:
        parts.append(x[(slice(None),) * axis + (slice(start, start + size),)])
        start += size
    return parts


def _pad(x: Array, filler: Array, *, padding_config: tuple, **_: object) -> Array:
    lengths, inside, kept = [], [], []
    for length, (low, high, between) in zip(x.shape, padding_config, strict=False):
        start, spread = max(low, 0), length + max(length - 1, 0) * between
        lengths.append(start + spread + max(high, 0))
        inside.append(slice(start, start + spread, between + 1))
        kept.append(slice(max(-low, 0), lengths[-1] + min(high, 0)))
    padded = np.full((*lengths, max(x.shape[-1], len(filler))), filler, x.dtype)
    padded[tuple(inside)] = x
    return padded[tuple(kept)]


def _iota(*, dtype: np.dtype, shape: tuple, dimension: int, **_: object) -> Array:
    numbers = np.arange(shape[dimension], dtype=dtype)[:, None]
    return _broadcast(numbers, shape=shape, broadcast_dimensions=(dimension,))


def _sum_along(x: Array, axis: int) -> Array:
    if x.size > LONG_ARRAY and x.shape[-1] == 1 and 1 < x.shape[axis] <= SHORT_SUM:
        return functools.reduce(np.add, list(np.moveaxis(x, axis, 0)))
    return np.add.reduce(x, axis, x.dtype)


def _sum(x: Array, *, axes: tuple, **_: object) -> Array:
    return _sum_along(x, axes[0]) if len(axes) == 1 else np.add.reduce(x, tuple(axes), x.dtype)


def _reduction(operation: np.ufunc, **options: DuckTyped) -> Callable[..., Array]:
    return lambda x, *, axes, **_: operation.reduce(x, tuple(axes), **options)


def _running(operation: np.ufunc) -> Callable[..., Array]:
    def accumulate(x: Array, *, axis: int, reverse: bool, **_: object) -> Array:
        if reverse:
            return np.flip(operation.accumulate(np.flip(x, axis), axis, x.dtype), axis)
        return operation.accumulate(x, axis, x.dtype)

    return accumulate


def _position(find: Callable) -> Callable[..., Array]:
    return lambda x, *, axes, index_dtype, **_: find(x, axes[0]).astype(index_dtype)


def _sort(*arrays: Array, dimension: int, num_keys: int, **_: object) -> list[Array]:
    wide = of_one_width(*arrays)
    order = np.lexsort(wide[:num_keys][::-1], dimension)
    return [np.take_along_axis(x, order, dimension) for x in wide]


def _dot(left: Array, right: Array, *, dimension_numbers: tuple, **options: DuckTyped) -> Array:
    (left_summed, right_summed), (left_shared, right_shared) = dimension_numbers
    kind = options["preferred_element_type"] or left.dtype
    left, shared, left_own = _as_matrices(left.astype(kind, copy=False), left_shared, left_summed)
    right, _, right_own = _as_matrices(right.astype(kind, copy=False), right_shared, right_summed)
    if left.shape[-1] == 1:
        product = _times_shared(left, right)
    elif right.shape[-1] == 1:
        product = _times_shared(right, left).swapaxes(1, 2)
    else:
        product = np.einsum("skit,skjt->sijt", left, right)
    return product.reshape(*shared, *left_own, *right_own, product.shape[-1])


def _as_matrices(x: Array, shared: tuple, summed: tuple) -> tuple[Array, list[int], list[int]]:
    """(shared, summed, own, tables), and the lengths that make up the first and the third."""
    own = [axis for axis in range(x.ndim - 1) if axis not in (*shared, *summed)]
    lengths = [[x.shape[axis] for axis in axes] for axes in (shared, summed, own)]
    matrices = x.transpose(*shared, *summed, *own, -1)
    return matrices.reshape(*map(math.prod, lengths), x.shape[-1]), lengths[0], lengths[2]


def _times_shared(matrices: Array, others: Array) -> Array:
    count, summed, own, width = others.shape
    product = matrices[..., 0].swapaxes(1, 2) @ others.reshape(count, summed, own * width)
    return product.reshape(count, matrices.shape[2], own, width)


RULES: dict[str, Callable] = {
    "integer_pow": _integer_power,
    "convert_element_type": lambda x, *, new_dtype, **_: x.astype(new_dtype, copy=False),
    "reshape": _reshape,
    "squeeze": lambda x, *, dimensions, **_: x.squeeze(dimensions),
    "broadcast_in_dim": _broadcast,
    "transpose": lambda x, *, permutation, **_: x.transpose(*permutation, -1),
    "rev": lambda x, *, dimensions, **_: np.flip(x, dimensions),
    "tile": lambda x, *, reps, **_: np.tile(x, (*reps, 1)),
    "slice": _slice,
    "split": _split,
    "unstack": lambda x, *, axis, **_: list(np.moveaxis(x, axis, 0)),
    "concatenate": lambda *x, dimension, **_: np.concatenate(of_one_width(*x), dimension),
    "stack": lambda *x, axis, **_: np.stack(of_one_width(*x), axis),
    "pad": _pad,
    "iota": _iota,
    "reduce_sum": _sum,
    "reduce_prod": _reduction(np.multiply),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "reduce_and": _reduction(np.bitwise_and),
    "reduce_or": _reduction(np.bitwise_or),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "cumsum": _running(np.add),
    "cumprod": _running(np.multiply),
    "sort": _sort,
    "dot_general": _dot,
}
