"""Gathers and scatters on NumPy. Each finds flat positions in its array, and then uses them.

The definitions are XLA's. The position just past the array stands for an index out of range.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import lax
from jax.extend import core

from .lanes import shape_of
from .rules import of_one_width

Array = np.ndarray


class _Windows(NamedTuple):
    """A window of an array at each index. The first three fields are axes of the array."""

    indexed: tuple[int, ...]  # in the order of an index's entries
    spanned: tuple[int, ...]  # those that the result keeps
    paired: dict[int, int]  # each with the axis of the indices that it runs along with
    offsets: tuple[int, ...]  # the axes of the result that the spanned ones become
    shape: tuple[int, ...]  # of the array
    result: tuple[int, ...]
    clip: bool

    def positions(self, indices: Array) -> Array:
        outer = [axis for axis in range(len(self.result)) if axis not in self.offsets]
        starts = np.expand_dims(np.moveaxis(indices, -2, 0), [1 + axis for axis in self.offsets])
        along = [x[..., None] for x in np.indices(self.result, sparse=True)]
        windows = dict(zip(self.spanned, self.offsets, strict=True))
        flat, outside = np.zeros((*self.result, 1), int), np.zeros(1, bool)
        for axis, length in enumerate(self.shape):
            level = along[windows[axis]] if axis in windows else 0
            if axis in self.paired:
                level = along[outer[self.paired[axis]]]
            if axis in self.indexed:
                start = starts[self.indexed.index(axis)].astype(int)
                last = length - (self.result[windows[axis]] if axis in windows else 1)
                outside = outside | (start < 0) | (start > last)
                level = level + start.clip(0, last)
            flat = flat * length + level
        return flat if self.clip else np.where(outside, math.prod(self.shape), flat)


def _flattened(x: Array, filler: object) -> Array:
    flat = x.reshape(-1, x.shape[-1])
    return np.concatenate([flat, np.full((1, x.shape[-1]), filler, x.dtype)])


def _take(positions: Array, x: Array, filler: object = None) -> Array:
    flat = x.reshape(-1, x.shape[-1]) if filler is None else _flattened(x, filler)
    if positions.shape[-1] == 1:
        return flat.take(positions[..., 0], 0)
    return flat[positions, np.arange(x.shape[-1])]


def _add(positions: Array, x: Array, updates: Array) -> Array:
    width = max(each.shape[-1] for each in (positions, updates))
    places, size = positions * width + np.arange(width), math.prod(x.shape[:-1]) * width
    sums = np.bincount(places.ravel(), np.broadcast_to(updates, places.shape).ravel(), size)
    return x + sums[:size].reshape(*x.shape[:-1], width).astype(x.dtype, copy=False)


def _set(positions: Array, x: Array, updates: Array) -> Array:
    positions, x, updates = of_one_width(positions, x, updates)
    flat = _flattened(x, 0)
    flat[positions, np.arange(x.shape[-1])] = updates
    return flat[:-1].reshape(x.shape)


class Indexing(NamedTuple):
    locate: Callable[..., Array]
    indices: slice  # the operands that it takes
    operation: Callable[..., Array]
    arrays: tuple[int, ...]  # the operands that it takes after the positions


def _windows(equation: core.JaxprEqn, result: core.Var | core.Literal, clip: bool) -> _Windows:
    """Gathers and scatters name their axes differently, but list them in the same order."""
    offsets, dropped, indexed, own, others = equation.params["dimension_numbers"]
    shape, paired = shape_of(equation.invars[0]), dict(zip(own, others, strict=True))
    spanned = tuple(axis for axis in range(len(shape)) if axis not in (*dropped, *own))
    return _Windows(tuple(indexed), spanned, paired, tuple(offsets), shape, shape_of(result), clip)


def _gather(equation: core.JaxprEqn) -> Indexing:
    fills = equation.params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    take = functools.partial(_take, filler=equation.params["fill_value"] if fills else None)
    return Indexing(
        _windows(equation, equation.outvars[0], not fills).positions, slice(1, 2), take, (0,)
    )


def _scatter(operation: Callable, equation: core.JaxprEqn) -> Indexing:
    clip = equation.params["mode"] == lax.GatherScatterMode.CLIP
    return Indexing(
        _windows(equation, equation.invars[2], clip).positions, slice(1, 2), operation, (0, 2)
    )


def _one_window(equation: core.JaxprEqn, window: core.Var | core.Literal) -> Callable[..., Array]:
    shape = shape_of(equation.invars[0])
    axes = tuple(range(len(shape)))
    windows = _Windows(axes, axes, {}, axes, shape, shape_of(window), clip=True)
    return lambda *starts: windows.positions(np.stack(of_one_width(*starts)))


def _dynamic_slice(equation: core.JaxprEqn) -> Indexing:
    return Indexing(_one_window(equation, equation.outvars[0]), slice(1, None), _take, (0,))


def _dynamic_update(equation: core.JaxprEqn) -> Indexing:
    return Indexing(_one_window(equation, equation.invars[1]), slice(2, None), _set, (0, 1))


INDEXING: dict[str, Callable[[core.JaxprEqn], Indexing]] = {
    "gather": _gather,
    "scatter": functools.partial(_scatter, _set),
    "scatter-add": functools.partial(_scatter, _add),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
}
