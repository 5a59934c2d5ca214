"""Gather the tables that need work into chunks, with tables on the last axis."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import PyTree

T = TypeVar("T")


def tables_last(tree: T) -> T:
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1), tree)


def tables_first(tree: T) -> T:
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), tree)


def choose(flags: Array, new: T, old: T) -> T:
    """Row by row, ``new`` where flagged and otherwise ``old``."""
    return jax.tree.map(
        lambda a, b: jnp.where(flags.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )


def update_selected(
    update: Callable[[T, Any, Array], T], state: T, data: PyTree, selected: Array, width: int
) -> T:
    """Replace the selected rows of ``state`` by ``update(state, data, is_only_chunk)``.

    ``state`` and ``data`` have a row for each table; ``update`` sees ``width`` at a time.
    """

    def run(chunk: tuple[T, Any], only: Array) -> T:
        return tables_first(update(tables_last(chunk[0]), tables_last(chunk[1]), only))

    size = len(selected)
    if size <= width:
        return choose(selected, run((state, data), jnp.array(True)), state)
    count = selected.sum()
    order = jnp.zeros(size, int).at[jnp.where(selected, selected.cumsum() - 1, size)]
    order = order.set(jnp.arange(size), mode="drop")

    def update_chunk(number: Array, state: T) -> T:
        # The last chunk is filled up with copies of its last table.
        rows = order[jnp.minimum(number * width + jnp.arange(width), count - 1)]
        chunk = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), (state, data))
        new = run(chunk, count <= width)
        return jax.tree.map(lambda x, y: x.at[rows].set(y, mode="promise_in_bounds"), state, new)

    return lax.fori_loop(0, (count + width - 1) // width, update_chunk, state)


def map_selected(function: Callable[[Any], T], data: PyTree, selected: Array, width: int) -> T:
    """``function`` of each selected table; NaN, or zero if not a float, for the others."""
    function = jax.jit(function)  # so that finding the shapes does not trace it again
    size = len(selected)
    chunk = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*x.shape[1:], min(size, width)), x.dtype), data
    )
    blank = jax.tree.map(
        lambda x: jnp.full((size, *x.shape[:-1]), jnp.nan if x.dtype == float else 0, x.dtype),
        jax.eval_shape(function, chunk),
    )
    return update_selected(lambda _, data, __: function(data), blank, data, selected, width)
