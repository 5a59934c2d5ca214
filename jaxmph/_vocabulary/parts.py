"""Apply a statistic or link to part of a table."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._errors import InputError
from .._runtime.arrays import DuckTyped
from .._specification.ordering import Need, require_aligned
from .._tables.labels import Axis, Labels, Order
from .._tables.placement import Received
from .._tracing.marks import Scene, tracing
from .needs import (
    axes_of,
    call_on_part,
    labels_of,
    margin,
    mark_levels,
    order_of_levels,
    ready_made,
    rearranged,
)


def on_margin(function: Callable, *axes: Axis) -> Callable:
    """``function`` of the marginal table of these axes, in this order."""

    @ready_made(margins=True, result=None)
    def on_margin(table: Received) -> Array:
        positions = axes_of(table, axes)
        return call_on_part(function, margin(table, positions), labels_of(table).of_axes(positions))

    return with_factors(
        on_margin, lambda labels: factors_of(function, labels.of_axes(labels.positions(axes)))
    )


def within(function: Callable, *axes: Axis) -> Callable:
    """``function`` of the other axes at each level of these, which lead the result."""

    def split(labels: Labels, positions: tuple[int, ...]) -> Labels:
        return labels.of_axes([axis for axis in range(len(labels.shape)) if axis not in positions])

    @ready_made(result=None)
    def within(table: Array) -> Array:
        positions = axes_of(table, axes)
        labels = split(labels_of(table), positions)
        layers = jnp.moveaxis(table, positions, range(len(positions)))
        found = jax.vmap(lambda layer: call_on_part(function, layer, labels))(
            layers.reshape(-1, *labels.shape)
        )
        return found.reshape(*layers.shape[: len(positions)], *found.shape[1:])

    def factors(labels: Labels) -> dict[str, list]:
        positions = labels.positions(axes)
        inner = factors_of(function, split(labels, positions))
        return {name: values * labels.of_axes(positions).cells for name, values in inner.items()}

    within.leading = axes  # type: ignore
    return with_factors(within, factors)


def difference(first: Callable, second: Callable | None = None) -> Callable:
    """One statistic less another. Given only one, its first group less each later one."""

    @ready_made(margins=True, result=None)
    def difference(table: Received) -> Array:
        found = jnp.asarray(first(table))
        if second is not None:
            if found.ndim:
                labels = labels_of(table)
                axes = [
                    i for i, order in enumerate(labels.orders or ()) if order == Order.UNDECLARED
                ]
                require_aligned(labels, "difference", axes)
            return found - second(table)
        if found.ndim == 0 or len(found) < 2:
            raise InputError(
                "difference needs two statistics, or one with several values, as within gives"
            )
        leading = axes_of(table, getattr(first, "leading", ()))
        if leading and labels_of(table).names:
            found = rearranged(found, order_of_levels(table, leading[0], Need.GROUP))
        else:
            mark_levels(Need.GROUP.name, found, [0])
        return found[0] - (found[1] if len(found) == 2 else found[1:])

    return difference


def with_factors(link: DuckTyped, factors: Callable[[Labels], dict[str, list]]) -> Callable:
    """Attach what labels each component beyond the table's own axes, for names and formulas."""
    link.factors = factors
    return link


def factors_of(link: DuckTyped, labels: Labels) -> dict[str, list]:
    return link.factors(labels) if hasattr(link, "factors") else {}


def size_of(link: Callable, labels: Labels) -> int:
    def call(table: Array) -> Array:
        with tracing(Scene(labels, False, None, table)):
            return link(table)

    return int(np.prod(jax.eval_shape(call, jax.ShapeDtypeStruct(labels.shape, np.float64)).shape))
