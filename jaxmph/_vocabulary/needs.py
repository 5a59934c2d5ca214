"""Ready-made functions say what they need of a table, and find out what they can of its labels."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._errors import InputError
from .._functions.marks import Mark, Scene, calls, scene, tracing
from .._objects.counts import as_array, read_counts
from .._objects.labels import Axis, Labels
from .._objects.layout import Space
from .._objects.placement import margin_of
from .._objects.posing import Specification, set_up
from .._objects.solving import variables
from .._objects.table import Table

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
        def checked(table: Any, *arguments: Any, **options: Any) -> Any:
            return _call(function, wants, table, arguments, options)

        return cast(F, checked)

    return decorate


def _call(function: Callable, wants: _Wants, table: Any, arguments: tuple, options: dict) -> Any:
    if isinstance(table, Table) or hasattr(table, "to_numpy"):
        return _of_labelled(lambda table: _call(function, wants, table, arguments, options), table)
    here, name = scene.get(), function.__name__
    with tracing(here and here._replace(function=name)):
        if not (wants.margins and here and here.margins and isinstance(table, tuple)):
            table = _as_table(name, table, wants.shape)
        if wants.square:
            needs_shared_levels(table, range(2), name)
        found = function(table, *arguments, **options)
    if here and here.stratified and wants.result and not isinstance(table, tuple):
        call = next(calls)
        Mark(name, call, "total").put_on(table.sum())
        Mark(name, call, wants.result).put_on(found)
    return found


def _of_labelled(function: Callable, table: Any) -> Array:
    counts, labels = read_counts(table)
    setup = set_up(Specification(scale="m"), labels)
    statistic = setup.statistic(function)
    return statistic.function(
        jnp.asarray(variables(setup.layout, as_array(counts), False)[0])
    ).reshape(statistic.shape)


def _as_table(name: str, table: Any, shape: tuple | None) -> Array:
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


def labels_of(table: Any) -> Labels:
    """The table's labels if it is the one that the model gave, and otherwise only its shape."""
    here = scene.get()
    if here and table is here.table:
        return here.labels
    if here and here.margins and isinstance(here.table, tuple):
        for margin, axes in zip(here.table, here.margins, strict=True):
            if table is margin:
                return here.labels.of_axes(axes)
    return Labels(jnp.shape(table))


def axes_of(table: Any, axes: Sequence[Axis]) -> tuple[int, ...]:
    """Positions; names also serve for any table of the model's shape, such as p / p.sum()."""
    here, labels = scene.get(), labels_of(table)
    alike = here and labels.names is None and labels.shape == here.labels.shape
    return (here.labels if here and alike else labels).positions(axes)


def margin(table: Any, axes: Sequence[int]) -> Array:
    """A margin of the table, or of the first of a model's margins that has these axes."""
    here = scene.get()
    if not (here and here.margins and isinstance(table, tuple)):
        return margin_of(table, tuple(axes))
    for listed, own in zip(table, here.margins, strict=True):
        if set(axes) <= set(own):
            return margin_of(listed, tuple(own.index(axis) for axis in axes))
    raise InputError(f"{here.function} needs the margin {tuple(axes)}; add it to margins=")


def call_on_part(function: Callable, part: Array, labels: Labels) -> Any:
    """Call a function on part of a table, so that it knows that part's labels."""
    here = scene.get()
    with tracing(here and Scene(labels, here.stratified, None, part, labelled=here.labelled)):
        return function(part)


def needs(need: str, table: Any, axes: Sequence[int]) -> None:
    """Mark the levels of these axes with one of the needs that ``Mark`` lists."""
    here, call = scene.get(), next(calls)
    if here and here.labelled:
        for axis in axes:
            for level, total in enumerate(margin(table, [axis])):
                Mark(here.function, call, need, axis, level).put_on(total)


def needs_shared_levels(table: Any, axes: Sequence[int], name: str) -> None:
    labels = labels_of(table)
    for axis in axes:
        if labels.names and labels.levels_of(axis) != labels.levels_of(axes[0]):
            raise InputError(labels.unmatched(name, axes[0], axis))
        if labels.shape[axis] != labels.shape[axes[0]]:
            raise InputError(
                f"{name} needs axes with the same levels, but the table has shape {labels.shape}"
            )
    if labels.names is None:
        needs("aligned", table, axes)


def scores_of(table: Any, axis: int, scores: Any = None) -> Any:
    """Those given, or else the axis's levels if they are numbers, or else 1, 2, ..."""
    labels = labels_of(table)
    needs("scored" if scores is None and labels.names is None else "ordered", table, [axis])
    if scores is None:
        return labels.scores(axis)
    if jnp.shape(jnp.asarray(scores)) != (labels.shape[axis],):
        raise InputError(f"scores needs one number for each of {labels.shape[axis]} levels")
    return jnp.asarray(scores, float)
