"""Bring together the tables that still need work, from all blocks, where that work goes fastest."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .arrays import RowFlags, count_set
from .blocks import filled, tail_of
from .devices import resident, residing

T = TypeVar("T")
Job = Callable[[T, Any], T]
FEWEST_MOVED = 256  # rows; moves come in powers of four from here, so that few are compiled


def pooled(job: Job[T], state: T, data: PyTree, busy: RowFlags, lanes_each: Array | int = 1) -> T:
    """``job(state, data)``, which changes only the busy rows and may be spared the others.

    An accelerator keeps the tables if they fill enough of its lanes, at ``lanes_each``.
    """
    if isinstance(busy, jax.core.Tracer):
        return job(state, data)
    count, residence = count_set(busy), resident()
    if not count:
        return state
    if residence:
        if count * lanes_each > tail_of(residence):
            return job(state, data)
        return on_cpu(job, state, data, busy, count)
    if count == len(busy):
        return job(state, data)
    rows = np.flatnonzero(busy)
    taken = take_rows((state, data), rows)

    def with_rows(old: np.ndarray, given: np.ndarray, new: np.ndarray) -> np.ndarray:
        if new is given:
            return old
        whole = np.array(old)
        whole[rows] = new
        return whole

    return jax.tree.map(with_rows, state, taken[0], job(*taken))


def on_cpu(job: Job[T], state: T, data: PyTree, busy: RowFlags, count: int) -> T:
    """The same for ``count`` busy rows on an accelerator. Only those cross over and back."""
    size = FEWEST_MOVED
    while size < count:
        size *= 4
    rows, taken = _take((state, data), busy, size=min(size, len(busy)))
    taken = jax.tree.map(lambda x: x[:count], jax.device_get(taken))
    with residing(None):
        found = job(*taken)
    return _put(state, rows, jax.tree.map(lambda x: filled(x, len(rows)), found))


def take_rows(tree: T, rows: np.ndarray | slice) -> T:
    """NumPy's ``take`` is thrice as fast as its indexing."""
    return jax.tree.map(lambda x: x[rows] if isinstance(rows, slice) else x.take(rows, 0), tree)


@functools.partial(jax.jit, static_argnames="size")
def _take(tree: T, flags: Array, size: int) -> tuple[Array, T]:
    rows = jnp.flatnonzero(flags, size=size, fill_value=len(flags))
    return rows, jax.tree.map(lambda x: x.take(rows, 0, mode="clip"), tree)


@jax.jit
def _put(tree: T, rows: Array, new: T) -> T:
    return jax.tree.map(lambda x, y: x.at[rows].set(y.astype(x.dtype), mode="drop"), tree, new)
