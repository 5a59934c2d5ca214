"""Gather the tables that need work into chunks, with tables on the last axis."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from .blocks import Sizes
from .namespace import on_numpy, xp

T = TypeVar("T")
Update = Callable[[T, Any, Array, Array | None], T]
NARROW = 32  # tables: NumPy gains nothing by narrowing a chunk further


def tables_last(tree: T) -> T:
    return jax.tree.map(lambda x: x.transpose(*range(1, x.ndim), 0), tree)


def tables_first(tree: T) -> T:
    return jax.tree.map(lambda x: x.transpose(-1, *range(x.ndim - 1)), tree)


def choose(flags: Array, new: T, old: T) -> T:
    """Row by row, ``new`` where flagged and otherwise ``old``."""
    return jax.tree.map(
        lambda a, b: xp.where(flags.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )


def update_selected(update: Update[T], state: T, data: PyTree, selected: Array, sizes: Sizes) -> T:
    """Replace the selected rows of ``state`` by ``update(state, data, leave, spare)``.

    ``state`` and ``data`` have a row for each table, and ``update`` sees a chunk at a time. It may
    ``leave`` so many of them unfinished, to be gathered again. Any ``spare`` lanes only fill it up.
    """
    if on_numpy():
        return _update_at_once(update, state, data, selected, sizes.at_once)

    def run(chunk: tuple[T, Any], only: Array, spare: Array | None) -> T:
        leave = jnp.where(only, sizes.tail, width // 3)
        return tables_first(update(tables_last(chunk[0]), tables_last(chunk[1]), leave, spare))

    size, width = len(selected), sizes.width
    if size <= width:
        return choose(selected, run((state, data), jnp.array(True), None), state)
    count, order = selected.sum(), flagged_rows(selected)

    def update_chunk(number: Array, state: T) -> T:
        places = number * width + jnp.arange(width)
        rows = order[jnp.minimum(places, count - 1)]
        chunk = jax.tree.map(lambda x: x.at[rows].get(mode="promise_in_bounds"), (state, data))
        new = run(chunk, count <= width, places >= count)
        rows = jnp.where(places < count, rows, size)
        return jax.tree.map(lambda x, y: x.at[rows].set(y, mode="drop"), state, new)

    return lax.fori_loop(0, (count + width - 1) // width, update_chunk, state)


def flagged_rows(flags: Array) -> Array:
    """Their numbers, in order. Under JAX zeros follow, to keep the length."""
    if on_numpy():
        return xp.flatnonzero(flags)
    size = len(flags)
    places = jnp.where(flags, flags.cumsum() - 1, size)
    return jnp.zeros(size, int).at[places].set(jnp.arange(size), mode="drop")


def _chunks(selected: Array, width: int) -> list[np.ndarray]:
    rows = np.flatnonzero(selected)
    return [rows[first : first + width] for first in range(0, len(rows), width)]


def _columns(tree: T, rows: np.ndarray) -> T:
    return jax.tree.map(np.ascontiguousarray, tables_last(jax.tree.map(lambda x: x[rows], tree)))


def _put(tree: PyTree, rows: np.ndarray, columns: PyTree) -> None:
    for whole, part in zip(*map(jax.tree.leaves, (tree, tables_first(columns))), strict=True):
        whole[rows] = part


def _update_at_once(update: Callable, state: T, data: PyTree, selected: Array, width: int) -> T:
    state = jax.tree.map(np.array, state)
    for rows in _chunks(selected, width):
        leave = len(rows) // 3 if len(rows) > NARROW else 0
        _put(state, rows, update(*_columns((state, data), rows), leave, None))
    return state


def map_selected(function: Callable[[Any], T], data: PyTree, selected: Array, sizes: Sizes) -> T:
    """``function`` of each selected table; NaN, or zero if not a float, for the others."""
    size = len(selected)

    def blank(x: Array) -> Array:
        return xp.full((size, *x.shape[:-1]), np.nan if x.dtype == float else 0, x.dtype)

    if on_numpy():
        chunks = _chunks(selected, sizes.at_once)
        if not chunks:  # a table of zeros shows the shapes
            zeros = jax.tree.map(lambda x: np.zeros((*x.shape[1:], 1), x.dtype), data)
            return jax.tree.map(blank, function(zeros))
        found = [function(_columns(data, rows)) for rows in chunks]
        whole = jax.tree.map(blank, found[0])
        for rows, columns in zip(chunks, found, strict=True):
            _put(whole, rows, columns)
        return whole
    function = jax.jit(function)  # so that finding the shapes does not trace it again
    chunk = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((*x.shape[1:], min(size, sizes.width)), x.dtype), data
    )
    blanks = jax.tree.map(blank, jax.eval_shape(function, chunk))
    return update_selected(lambda _, data, *__: function(data), blanks, data, selected, sizes)
