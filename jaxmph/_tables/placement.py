"""From the solver's variables to what users' functions receive: a table, or some margins."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from .._runtime.arrays import AnyArray

T = TypeVar("T")
Margins = tuple[tuple[int, ...], ...] | None
Received = Array | tuple[Array, ...]  # a table, or some of its margins
Filler = Float[Any, ""]  # for structural zeros, or None if there are none


class Placement(eqx.Module):
    """Every possible cell is a variable."""

    source: (
        AnyArray | None
    )  # for each cell, its variable, or -1 if it has none; None if they are in order
    filler: Filler
    shape: tuple[int, ...] = eqx.field(static=True)
    margins: Margins = eqx.field(static=True)

    def __call__(self, x: Array) -> Received:
        if self.source is not None:
            x = jnp.where(self.source < 0, self.filler, x.at[self.source].get(mode="clip"))
        return _as_received(x.reshape(self.shape), self.margins)


class SparsePlacement(eqx.Module):
    """Only some cells are variables, beside a background that is spread over each stratum.

    They make some pieces, which are the table or else its margins. Places run through them all.
    """

    target: AnyArray  # (pieces, variables) each variable's places; out of range for a background
    background: AnyArray  # for each place, the variable that is its background
    share: AnyArray  # of that variable
    shapes: tuple[tuple[int, ...], ...] = eqx.field(static=True)
    impossible: AnyArray | None
    filler: Filler
    margins: Margins = eqx.field(static=True)
    direct: bool = eqx.field(static=True)  # are the pieces the margins themselves?

    def parts(self, x: Array) -> tuple[Array, ...]:
        sizes = [math.prod(shape) for shape in self.shapes]
        spread = jnp.broadcast_to(self.share * x[self.background], sum(sizes))
        places = spread.at[self.target].add(x, mode="drop")
        return tuple(map(lax.reshape, lax.split(places, sizes), self.shapes))

    def __call__(self, x: Array | tuple[Array, ...]) -> Received:
        """From the variables, or from the pieces if they are made already."""
        parts = x if isinstance(x, tuple) else self.parts(x)
        if self.direct:
            return parts
        table = (
            parts[0]
            if self.impossible is None
            else jnp.where(self.impossible, self.filler, parts[0])
        )
        return _as_received(table, self.margins)


AnyPlacement = Callable[[Array], Received]


def _as_received(table: Array, margins: Margins) -> Received:
    return table if margins is None else tuple(margin_of(table, axes) for axes in margins)


def margin_of(table: Array, axes: tuple[int, ...]) -> Array:
    """The marginal table, with its axes in the order given."""
    summed = table.sum(tuple(axis for axis in range(table.ndim) if axis not in axes))
    return summed.transpose([sorted(axes).index(axis) for axis in axes])


def replace_placements(tree: T, make: Callable[[Any], Any]) -> T:
    """The same functions, with each placement swapped for ``make(its filler)``."""

    def is_placement(x: object) -> bool:
        return isinstance(x, Placement | SparsePlacement)

    return jax.tree.map(
        lambda x: make(x.filler) if is_placement(x) else x, tree, is_leaf=is_placement
    )
