"""The one rule for order and direction, and a record of how functions used it."""

import csv
import enum
import io
import itertools
import shlex
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .._errors import InputError
from .._runtime.arrays import AnyArray, DuckTyped, is_traced
from .._tables.labels import NUMBERED, Labels, Order, ascend_by_nature
from .._tracing.marks import scene

Scores = ArrayLike | Mapping[Hashable, float] | None
MOST_SHOWN = 30  # levels in a message


class Need(enum.Enum):
    """What a function must know of an axis."""

    ORDER = "the order of"
    EVENT = "which level is the event in"
    GROUP = "which group comes first in"


def reading_order(labels: Labels, axis: int, need: Need) -> np.ndarray | None:
    """The positions of the levels from first to last, or None if nothing settles that."""
    levels = labels.levels_of(axis)
    if labels.order(axis) != Order.UNDECLARED or len(levels) == 1:
        return np.arange(len(levels))
    if need == Need.ORDER and ascend_by_nature(levels):
        return np.array(sorted(range(len(levels)), key=lambda i: levels[i]))  # type: ignore
    if need != Need.ORDER and set(levels) == {0, 1}:
        return np.array([levels.index(1), levels.index(0)])
    return None


def matching(labels: Labels, first: int, second: int, function: str) -> np.ndarray:
    """Where each level of the first axis lies on the second."""
    ours, theirs = labels.levels_of(first), labels.levels_of(second)
    if labels.names is None and len(ours) != len(theirs):
        raise InputError(
            f"{function} needs axes with the same levels, as in a square table, but the table has "
            f"shape {labels.shape}"
        )
    both_declared = labels.order(first) == labels.order(second) == Order.DECLARED
    if set(ours) != set(theirs) or (both_declared and ours != theirs):
        raise InputError(labels.unmatched(function, first, second))
    places = {level: place for place, level in enumerate(theirs)}
    return np.array([places[level] for level in ours])


def require_aligned(labels: Labels, function: str, axes: Iterable[int]) -> None:
    """For a function that may set any two of these axes side by side, position by position."""
    for first, second in itertools.combinations(axes, 2):
        ours, theirs = labels.levels_of(first), labels.levels_of(second)
        if ours != theirs and set(ours) == set(theirs):
            raise InputError(labels.unmatched(function, first, second))


class Reading(NamedTuple):
    """A function's use of an axis."""

    function: str
    need: Need
    axis: str
    levels: tuple | None  # as the function took them; None if nothing settled that


def levels_in_order(labels: Labels, axis: int, need: Need, function: str) -> np.ndarray:
    """``reading_order``, noted in the scene. If it is unsettled, the check comes after tracing."""
    order, here = reading_order(labels, axis, need), scene.get()
    if here and here.log is not None and labels.order(axis) != Order.POSITIONAL:
        levels = None if order is None else tuple(labels.levels_of(axis)[i] for i in order)
        here.log.append(Reading(function, need, labels.name(axis), levels))
    return np.arange(labels.shape[axis]) if order is None else order


def scores_of_axis(labels: Labels, axis: int, given: DuckTyped, function: str) -> AnyArray:
    """Those given, by label or from first to last; else the levels' numbers, or 1, 2, ..."""
    length = labels.shape[axis]
    if given is None and labels.order(axis) == Order.NUMBERED:
        raise InputError(NUMBERED)
    if given is None and (numbers := labels.numbers(axis)) is not None:
        return numbers
    own = None
    if given is not None and hasattr(given, "keys"):
        own, given = zip(*given.items(), strict=True)
    xp = jnp if is_traced(given) else np
    scores = np.arange(1.0, length + 1) if given is None else xp.asarray(given, float)
    if scores.shape != (length,):
        raise InputError(
            f"{function} needs one score for each of the {length} levels of {labels.name(axis)}"
        )
    return scores[places_in(own, labels, axis, function)]


def places_in(given: Sequence | None, labels: Labels, axis: int, function: str) -> np.ndarray:
    """Where each level lies among values that have the labels ``given``, or else are in order."""
    levels, here = labels.levels_of(axis), scene.get()
    numbered = given is None or list(given) == list(range(len(given)))
    if given is not None and set(given) == set(levels) and labels.order(axis) != Order.POSITIONAL:
        return np.array([list(given).index(level) for level in levels])
    if not numbered and labels.order(axis) in (Order.DECLARED, Order.UNDECLARED):
        raise InputError(
            f"the values given to {function} have the levels {list(given or ())}, but "
            f"{labels.name(axis)!r} has {list(levels)}"
        )
    if not numbered and labels.names is None and here and here.log is not None:
        raise InputError(
            f"{function} is called on an array that has lost its labels, so it cannot match "
            "values by label; apply it with within or on_margin, or give them as a list"
        )
    return np.argsort(levels_in_order(labels, axis, Need.ORDER, function))


def direction_of(readings: Sequence[Reading]) -> str:
    """The events and the groups, in words."""
    events, groups = {}, {}
    for _, need, axis, levels in readings:
        if levels and need == Need.EVENT:
            events[f"{axis}={levels[0]}"] = None
        if levels and need == Need.GROUP:
            others = levels[1] if len(levels) == 2 else "each other level"
            groups[f"{axis}={levels[0]} against {others}"] = None
    parts = {"event": events, "groups": groups}
    return "; ".join(f"{title} {', '.join(found)}" for title, found in parts.items() if found)


def unsettled(readings: Sequence[Reading]) -> list[Reading]:
    return [reading for reading in readings if reading.levels is None]


def refusal(readings: Sequence[Reading], labels: Labels) -> str:
    """Say what these unsettled readings lack, and the line that declares it."""
    needs = {reading.axis: reading.need for reading in readings}
    lines, options, indirect = [], [], False
    for name, need in needs.items():
        axis = labels.position(name)
        order, levels = reading_order(labels, axis, need), list(labels.levels_of(axis))
        if order is not None:  # the rule settles it, but the function could not see the labels
            levels, indirect = [levels[i] for i in order], True
        levels = levels if len(levels) <= MOST_SHOWN else [*levels[:MOST_SHOWN], "..."]
        lines.append(f"{name!r}: {levels}")
        options.append(f"--levels {_as_option(name, levels)}")
    lacking = " and ".join(f"{need.value} {name!r}" for name, need in needs.items())
    cause = (
        "is called on an array that has lost its labels. Apply it with within or on_margin, or put"
        if indirect
        else "no order was declared. Put"
    )
    first = "" if set(needs.values()) == {Need.ORDER} else ", the event or the first group first,"
    return (
        f"{readings[0].function} depends on {lacking}, but {cause} the levels in the right "
        f"order{first} in tabulate(..., levels={{{', '.join(lines)}}}) or Table(frame, levels), "
        f"or on the command line with {' '.join(options)}"
    )


def _as_option(name: str, levels: list) -> str:

    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(levels)
    return shlex.quote(f"{name}={line.getvalue()}")
