"""Find which levels a ready-made function read, and whether their order matters to the result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import equinox as eqx
import numpy as np
from jax import Array

from .. import _tolerances as tol
from .._errors import InputError
from .._runtime.arrays import AnyArray
from .._tables.labels import Labels, Order
from .._tables.layout import Layout
from .._tables.placement import AnyPlacement, Margins, Received
from .._tracing.marks import Mark
from .functions import OfCells
from .ordering import Need, Reading, reading_order, require_aligned, unsettled

MOST_COMPARED = 1000  # constraints; past this, an undeclared order is refused untested

Seen = list[np.ndarray]  # for each level that a function saw, the table's own levels in it


def readings_of_marks(
    marks: Sequence[Mark], gradients: dict[Mark, np.ndarray], layout: Layout
) -> list[Reading]:
    """For one call on an array with no labels, which the function read by position."""
    labels, function = layout.labels, marks[0].function
    slopes: dict[tuple, list] = defaultdict(list)
    for mark in marks:
        if mark.axis is not None:
            slopes[mark.need, mark.axis].append(gradients.get(mark))
    readings, aligned = [], []
    for (need, _), each in slopes.items():
        if each[0] is None:  # in a loop or a branch, so it could have read any axis
            readings += _read_blindly(function, need, labels)
            continue
        for axis, seen in _origins(each, layout).items():
            if need == "aligned":
                aligned.append((axis, [[labels.levels_of(axis)[i] for i in s] for s in seen]))
            else:
                readings += _read_by_position(function, need, labels, axis, seen)
    for axis, levels in aligned[1:]:
        if levels != aligned[0][1]:
            raise InputError(labels.unmatched(function, aligned[0][0], axis))
    return readings


def _origins(gradients: list[np.ndarray], layout: Layout) -> dict[int, Seen]:
    """The axes along which these values come from different levels."""
    # Dividing by a total involves every cell, but only a level's own cells raise it.
    for strength in (np.abs, np.positive):
        cells = [
            layout.indices(np.flatnonzero(strength(each) > tol.NEGLIGIBLE_SLOPE * abs(each).max()))
            for each in gradients
        ]
        found = {}
        for axis in range(len(layout.labels.shape)):
            seen = [np.unique(each[each[:, 0] >= 0, axis]) for each in cells]
            together = np.concatenate(seen)
            if len(together) > 1 and len(seen) > 1 and len(set(together)) == len(together):
                found[axis] = seen
        if found:
            return found
    return {}


def _read_blindly(function: str, need: str, labels: Labels) -> list[Reading]:
    axes = range(len(labels.shape))
    if need != "aligned":
        whole = [list(np.arange(length)[:, None]) for length in labels.shape]
        found = [_read_by_position(function, need, labels, axis, whole[axis]) for axis in axes]
        return unsettled([reading for each in found for reading in each])
    require_aligned(labels, function, axes)
    return []


def _read_by_position(
    function: str, marked: str, labels: Labels, axis: int, seen: Seen
) -> list[Reading]:
    if labels.order(axis) == Order.POSITIONAL:
        return []
    need = Need.__members__.get(marked, Need.ORDER)
    order, positions = reading_order(labels, axis, need), np.concatenate(seen)
    if order is None:
        return [Reading(function, need, labels.name(axis), None)]
    follows_rule = _rises(np.argsort(order)[positions])
    # Where the table is laid out by the rule, any other arrangement is the user's own.
    if not (follows_rule or _rises(order)):
        return [Reading(function, need, labels.name(axis), None)]
    if follows_rule:
        _require_plain_scores(function, marked, labels, axis, order)
    levels = tuple("+".join(str(labels.levels_of(axis)[i]) for i in each) for each in seen)
    return [Reading(function, need, labels.name(axis), levels)]


def _rises(positions: np.ndarray) -> bool:
    return bool((np.diff(positions) > 0).all())


def _require_plain_scores(
    function: str, marked: str, labels: Labels, axis: int, order: np.ndarray
) -> None:
    """With no labels to hand, a function takes the scores to be 1, 2, ..."""
    if (numbers := labels.numbers(axis)) is None:
        return
    scores = numbers[order]
    cause = (
        f"{function} is called on a rearranged table, so it cannot tell that "
        f"{labels.name(axis)!r} has the"
    )
    if marked == "scored" and not np.array_equal(scores, np.arange(1, len(scores) + 1)):
        raise InputError(f"{cause} scores {scores.tolist()}; pass scores=")
    if marked == "spaced" and not np.allclose(np.diff(scores, 2), 0):
        raise InputError(f"{cause} uneven levels {scores.tolist()}; pass a matrix of weights")


class _Reordered(eqx.Module):
    """What functions receive, had the levels of one axis been laid out in another order."""

    place: AnyPlacement
    order: AnyArray
    axis: int = eqx.field(static=True)
    margins: Margins = eqx.field(static=True)

    def __call__(self, x: Array) -> Received:
        placed = self.place(x)
        if not isinstance(placed, tuple):
            return placed.take(self.order, self.axis)
        return tuple(
            margin.take(self.order, axes.index(self.axis)) if self.axis in axes else margin
            for margin, axes in zip(placed, self.margins or (), strict=True)
        )


def order_dependent(
    readings: Sequence[Reading],
    functions: OfCells,
    layout: Layout,
    unchanged: Callable[[OfCells], bool],
) -> list[Reading]:
    """The unsettled readings whose axes cannot be reordered with ``functions`` unchanged."""

    def matters(name: str) -> bool:
        axis = layout.labels.position(name)
        levels = list(range(layout.labels.shape[axis]))
        orders = {(1, 0, *levels[2:]), (*levels[1:], 0)}  # these two generate all the others
        places = (
            _Reordered(functions.place, np.array(order), axis, layout.space.margins)
            for order in orders
        )
        return not all(unchanged(replace(functions, place=place)) for place in places)

    open_readings = unsettled(readings)
    axes = {name for name in {reading.axis for reading in open_readings} if matters(name)}
    return [reading for reading in open_readings if reading.axis in axes]


def same_values(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.isfinite(first).any()) and np.allclose(
        first, second, tol.SAME_VALUE, 0.0, equal_nan=True
    )


def same_constraints(first: np.ndarray, second: np.ndarray) -> bool:
    """Given values at more points than there are constraints: is one set a mix of the other?"""
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        return False
    first, second = (each / np.where(each.any(0), abs(each).max(0), 1) for each in (first, second))
    left = second - first @ np.linalg.lstsq(first, second, rcond=tol.SAME_VALUE**1.5)[0]
    return bool((abs(left) < tol.SAME_VALUE).all())
