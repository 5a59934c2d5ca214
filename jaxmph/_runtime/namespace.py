"""One source for two libraries. ``xp`` is NumPy while a stage runs at once, and otherwise JAX.

Code that uses ``xp`` takes its loops from here too. It never writes ``x += y``, which would change
a NumPy array that others hold.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from .arrays import DuckTyped, is_traced, maybe_any
from .devices import default_accelerator
from .progress import report

T = TypeVar("T")


class _Namespace(threading.local):
    library: ModuleType = jnp
    steps: int = 0  # of the loops that have run on NumPy

    def __getattr__(self, name: str) -> DuckTyped:
        return getattr(self.library, name)


_namespace = _Namespace()
if TYPE_CHECKING:
    import jax.numpy as xp
else:
    xp = _namespace


def on_numpy() -> bool:
    return _namespace.library is np


def steps_taken() -> int:
    return _namespace.steps


@contextlib.contextmanager
def using(library: ModuleType) -> Iterator[None]:
    earlier, _namespace.library = _namespace.library, library
    try:
        yield
    finally:
        _namespace.library = earlier


def settled(x: Array) -> Array:
    """Compute ``x`` once. On a CPU, XLA would otherwise recompute it inside each of its uses."""
    return x if on_numpy() or default_accelerator() else lax.optimization_barrier(x)


def constant(tree: T) -> T:
    """The same values, with no derivative."""
    return tree if on_numpy() else lax.stop_gradient(tree)


def merged(flags: Array, new: T, old: T) -> T:
    """Table by table on the last axis, ``new`` where flagged and otherwise ``old``."""
    if on_numpy() and flags.all():
        return new
    return jax.tree.map(lambda a, b: xp.where(flags, a, b), new, old)


def replaced(x: Array, index: object, values: Array | float) -> Array:
    """A copy of ``x`` with ``values`` at ``index``."""
    if not on_numpy():
        return jnp.asarray(x).at[index].set(values)
    copy: DuckTyped = np.array(x)
    copy[index] = values
    return copy


def while_loop(unfinished: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    if not on_numpy():
        return lax.while_loop(unfinished, step, state)
    while unfinished(state):
        state = step(state)
        _namespace.steps += 1
        report()
    return state


def while_any(flags: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
    """A loop over stages, which is part of the program only if it is being traced."""
    if is_traced(state):
        return lax.while_loop(lambda state: flags(state).any(), step, state)
    while maybe_any(flags(state)):
        state = step(state)
    return state


def for_loop(count: Array | int, step: Callable[[Array, T], T], state: T, unroll: int = 1) -> T:
    if not on_numpy():
        return lax.fori_loop(0, count, step, state, unroll=unroll if unroll > 1 else None)
    for number in xp.arange(count):
        state = step(number, state)
    return state


def scan(step: Callable[[T, Array], tuple[T, PyTree]], state: T, count: int) -> PyTree:
    """What ``step(state, number)`` gives beside the next state, stacked."""
    if not on_numpy():
        return lax.scan(step, state, jnp.arange(count))[1]
    results = []
    for number in xp.arange(count):
        state, result = step(state, number)
        results.append(result)
    return _stacked(results)


def either(condition: Array, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    if not on_numpy():
        return lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()


def for_each(function: Callable[[Array], PyTree], items: Array) -> PyTree:
    """``function`` of each of a few items, stacked."""
    if not on_numpy():
        return jax.vmap(function)(items)
    return _stacked([function(item) for item in items])


def _stacked(results: list) -> PyTree:
    return jax.tree.map(lambda *parts: np.stack(parts), *results)
