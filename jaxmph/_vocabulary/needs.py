"""Ready-made functions say what they need of a table, and find out what they can of its labels."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .._errors import InputError
from .._runtime.arrays import AnyArray, DuckTyped
from .._specification.ordering import (
    Need,
    Scores,
    levels_in_order,
    matching,
    places_in,
    scores_of_axis,
)
from .._specification.posing import Specification, set_up
from .._tables.counts import has_labels, read_counts
from .._tables.labels import Axis, Labels
from .._tables.layout import Space
from .._tables.placement import Received, margin_of
from .._tracing.marks import Mark, calls, scene, tracing

F = TypeVar("F", bound=Callable)


class _Wants(NamedTuple):
    shape: tuple | None
    square: bool
    result: str | None
    margins: bool


def ready_made(
    *,
    shape: tuple | None = None,
    square: bool = False,
    result: str | None = "invariant",
    margins: bool = False,
) -> Callable[[F], F]:
    """Give a function a float array of ``shape`` (None for any length), or a clear error.

    ``result`` is how it must respond to rescaled strata to be estimable. With ``margins``, it may
    also receive the tuple of a model's margins.
    """

    def decorate(function: F) -> F:
        wants = _Wants((None, None) if square else shape, square, result, margins)

        # cloudpickle copies the globals that this mentions, so the scene must not be among them.
        @functools.wraps(function)
        def checked(table: object, *arguments: object, **options: object) -> Array:
            return _call(function, wants, table, arguments, options)

        return cast(F, checked)

    return decorate


def _call(
    function: Callable, wants: _Wants, table: DuckTyped, arguments: tuple, options: dict
) -> Array:
    if has_labels(table):
        return _of_labelled(lambda table: _call(function, wants, table, arguments, options), table)
    here, name = scene.get(), function.__name__
    with tracing(here and here._replace(function=name)):
        if not (wants.margins and here and here.margins and isinstance(table, tuple)):
            table = _as_table(name, table, wants.shape)
        if wants.square:
            found = _call_on_square(
                lambda square: function(square, *arguments, **options), table, name
            )
        else:
            found = function(table, *arguments, **options)
    if here and here.stratified and wants.result and not isinstance(table, tuple):
        call = next(calls)
        Mark(name, call, "total").put_on(table.sum())
        Mark(name, call, wants.result).put_on(found)
    return found


def _call_on_square(function: Callable, table: PyTree, name: str) -> Array:
    """Its columns are put in the order of its rows."""
    labels, (_, columns) = labels_of(table), shared_levels(table, (0, 1), name)
    if labels.levels is None or labels.levels[0] == labels.levels[1]:
        return function(table)
    square = replace(labels, levels=(labels.levels[0],) * 2)
    return call_on_part(function, table[:, columns], square)


def _of_labelled(function: Callable, table: object) -> Array:
    counts = read_counts(table)
    setup = set_up(Specification(scale="m"), counts.labels)
    statistic, x = setup.statistic(function), setup.layout.variables(counts.full(), False)[0]
    return statistic.function(jnp.asarray(x)).reshape(statistic.shape)


def _as_table(name: str, table: DuckTyped, shape: tuple | None) -> Array:
    here = scene.get()
    if here and here.margins and isinstance(table, tuple):
        if len(table) > 1:
            raise InputError(
                f"{name} needs one table, but margins= gives {len(table)}; pick one with on_margin"
            )
        table = next(iter(table))
    if not (isinstance(table, Array) and table.dtype == float):
        table = jnp.asarray(
            np.asarray(table, float) if isinstance(table, np.ndarray) else table, float
        )
    if shape is not None and (
        table.ndim != len(shape)
        or any(want not in (None, got) for want, got in zip(shape, table.shape, strict=True))
    ):
        wanted = f"a {len(shape)}-way table" if None in shape else f"a table of shape {shape}"
        raise InputError(
            f"{name} needs {wanted}, not one of shape {table.shape}; use on_margin or within to "
            "apply it to part of a larger table"
        )
    return table


def current_space() -> Space:
    """The cells and strata of the table that a model's function is being traced for."""
    here = scene.get()
    assert here is not None
    return here.space


def whole(table: Received) -> Array:
    """For a function that has no use for a tuple of margins."""
    if isinstance(table, tuple):
        raise InputError(f"{_running()} needs one table, not margins; pick one with on_margin")
    return table


def labels_of(table: Received) -> Labels:
    """The table's labels if it is the one that the model gave, and otherwise only its shape."""
    here = scene.get()
    if here and table is here.table:
        return here.labels
    if here and here.margins and isinstance(here.table, tuple):
        for margin, axes in zip(here.table, here.margins, strict=True):
            if table is margin:
                return here.labels.of_axes(axes)
    return Labels(jnp.shape(whole(table)))


def axes_of(table: Received, axes: Sequence[Axis]) -> tuple[int, ...]:
    """Positions; names also serve for any table of the model's shape, such as p / p.sum()."""
    here, labels = scene.get(), labels_of(table)
    alike = here and labels.names is None and labels.shape == here.labels.shape
    return (here.labels if here and alike else labels).positions(axes)


def margin(table: Received, axes: Sequence[int]) -> Array:
    """A margin of the table, or of the first of a model's margins that has these axes."""
    here = scene.get()
    if not (here and here.margins and isinstance(table, tuple)):
        return margin_of(whole(table), tuple(axes))
    for listed, own in zip(table, here.margins, strict=True):
        if set(axes) <= set(own):
            return margin_of(listed, tuple(own.index(axis) for axis in axes))
    raise InputError(f"{here.function} needs the margin {tuple(axes)}; add it to margins=")


def call_on_part(function: Callable, part: Array, labels: Labels) -> Array:
    """Call a function on part of a table, so that it knows that part's labels."""
    here = scene.get()
    with tracing(here and here._replace(labels=labels, margins=None, table=part)):
        return function(part)


def mark_levels(need: str, table: Received, axes: Sequence[int]) -> None:
    """For an array that has lost its labels, so that they can be traced back and checked."""
    here, call = scene.get(), next(calls)
    if here is None or here.log is None or labels_of(table).names:
        return
    table = whole(table)
    for axis in axes:
        rows = jnp.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)
        # Unequal weights, since a row that was divided by its total has a constant sum.
        for level, value in enumerate(rows @ np.linspace(1.0, 2.0, rows.shape[1])):
            here.log.append(Mark(here.function, call, need, axis, level))
            here.log[-1].put_on(value)


def _running() -> str:
    here = scene.get()
    return here.function if here else "the function"


def order_of_levels(table: Received, axis: int, need: Need = Need.ORDER) -> np.ndarray:
    """The positions of an axis's levels, from the first to the last."""
    mark_levels(need.name, table, [axis])
    return levels_in_order(labels_of(table), axis, need, _running())


def rearranged(table: Array, *orders: np.ndarray | None) -> Array:
    """With the levels of each axis in these positions; None leaves an axis as it is."""
    for axis, order in enumerate(orders):
        if order is not None and (np.diff(order) < 0).any():
            table = jnp.stack([jax.lax.index_in_dim(table, i, axis, False) for i in order], axis)
    return table


def in_order(table: Array, *needs: Need | None) -> Array:
    """With the levels of each axis from the first to the last, for what is needed of it."""
    return rearranged(
        table, *(need and order_of_levels(table, axis, need) for axis, need in enumerate(needs))
    )


def shared_levels(table: Received, axes: Sequence[int], name: str) -> list[np.ndarray]:
    """For each axis, the positions on it of the first one's levels."""
    positions = [matching(labels_of(table), axes[0], axis, name) for axis in axes]
    mark_levels("aligned", table, axes)
    return positions


def places_of_levels(table: Received, axis: int, given: Sequence | None) -> np.ndarray:
    """Where each level lies among values that have the labels ``given``, or else are in order."""
    mark_levels(Need.ORDER.name, table, [axis])
    return places_in(given, labels_of(table), axis, _running())


def scores_of(table: Received, axis: int, scores: Scores = None) -> AnyArray:
    """A score for each level: those given, or else the levels' numbers, or else 1, 2, ..."""
    mark_levels("scored" if scores is None else Need.ORDER.name, table, [axis])
    return scores_of_axis(labels_of(table), axis, scores, _running())
