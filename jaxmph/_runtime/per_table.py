"""Apply a function of one table to a chunk of them. This is how the solver calls users' functions,
and the only place where it asks JAX for derivatives.

Under JAX the function is traced in place. On NumPy it is traced once for its shapes and then
interpreted, for any number of tables.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import is_dataclass
from typing import NamedTuple

import jax
import jax.core
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .arrays import AnyArray, DuckTyped
from .compiled import Call, compiled
from .interpreter import Routine, Unsupported
from .lanes import over_lanes
from .namespace import on_numpy

MOST_TRACED = 256  # functions that are kept
LONG_TABLE = 2048  # with this many numbers, a table alone keeps NumPy's loops long
WIDEST_COMPILED = 1024  # tables in one call of a function that cannot be interpreted
FEW_TABLES = 16  # loops across fewer are too short for NumPy

_prepared = contextvars.ContextVar[dict | None]("prepared", default=None)


def per_table(function: Callable, *shared: PyTree) -> Callable[..., PyTree]:
    """Map ``function(*shared, *arguments)`` over the last axis of the arguments.

    The function is known by its identity, so it must not be a closure.
    """
    if on_numpy():
        return on_host(function, *shared)
    return over_lanes(functools.partial(function, *shared))


def per_row(function: Callable, *shared: PyTree) -> Callable[..., PyTree]:
    """The same over the first axis."""
    if not on_numpy():
        return jax.vmap(functools.partial(function, *shared))
    return rows_on_host(function, *shared)


def per_direction(function: Callable, *shared: PyTree) -> Callable[..., PyTree]:
    """As ``per_table``, but the first argument and the result have a leading axis too."""

    def along_each(directions: Array, *others: Array) -> Array:
        return jax.vmap(lambda direction: function(*shared, direction, *others))(directions)

    def as_more_tables(directions: np.ndarray, *others: np.ndarray) -> np.ndarray:
        count, size, width = directions.shape
        repeated = (x if width == 1 else np.tile(x, count) for x in others)
        found = on_host(function, *shared)(directions.swapaxes(0, 1).reshape(size, -1), *repeated)
        return found.reshape(len(found), count, width).swapaxes(0, 1)

    return as_more_tables if on_numpy() else over_lanes(along_each)


def rows_on_host(function: Callable, *shared: PyTree) -> Callable[..., PyTree]:
    @np.errstate(all="ignore")
    def mapped(*rows: AnyArray) -> PyTree:
        columns = (np.ascontiguousarray(np.moveaxis(np.asarray(x), 0, -1)) for x in rows)
        return jax.tree.map(lambda x: np.moveaxis(x, -1, 0), on_host(function, *shared)(*columns))

    return mapped


def on_host(function: Callable, *shared: PyTree) -> Callable[..., PyTree]:
    def mapped(*arguments: np.ndarray) -> PyTree:
        examples = tuple((x.shape[:-1], x.dtype) for x in arguments)
        known = _prepared.get()
        if known is None:
            return _prepare(function, shared, examples)(arguments)
        key = function, examples, *map(_identity, shared)
        if key not in known:
            known[key] = _prepare(function, shared, examples), shared  # kept, so that no id recurs
        return known[key][0](arguments)

    return mapped


def _identity(tree: PyTree) -> Hashable:
    """A record is often made afresh from the same parts."""
    return (type(tree), *map(id, vars(tree).values())) if is_dataclass(tree) else id(tree)


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """In here, whatever depends only on the shared arguments is computed once."""
    token = _prepared.set({})
    try:
        yield
    finally:
        _prepared.reset(token)


def _prepare(function: Callable, shared: tuple, examples: tuple) -> Callable[[tuple], PyTree]:
    leaves, structure = jax.tree.flatten((*shared, *[0] * len(examples)))
    leaves = [np.asarray(leaf) for leaf in leaves[: len(leaves) - len(examples)]]
    call = Call(function, structure, (*((x.shape, x.dtype) for x in leaves), *examples))
    routine, results = _traced(call, len(leaves))
    if routine is None:
        return functools.partial(_run_compiled, call, leaves)
    run = routine.given(leaves)

    def interpreted(arguments: tuple) -> PyTree:
        width = max(x.shape[-1] for x in arguments)
        if 1 < width < FEW_TABLES and arguments[0].size > LONG_TABLE * width:
            alone = [run([x[..., [i % x.shape[-1]]] for x in arguments]) for i in range(width)]
            found = [np.concatenate(parts, -1) for parts in zip(*alone, strict=True)]
        else:
            found = run(arguments)
        return results.unflatten(_with_width(x, width) for x in found)

    return interpreted


def _with_width(x: np.ndarray, width: int) -> np.ndarray:
    return x if x.shape[-1] == width else np.broadcast_to(x, (*x.shape[:-1], width))


@functools.lru_cache(maxsize=MOST_TRACED)
def _traced(call: Call, shared: int) -> tuple[Routine | None, DuckTyped]:
    """The routine, unless the function has an operation with no rule, and its results' tree."""
    examples = [jax.ShapeDtypeStruct(*each) for each in call.shapes]  # type: ignore
    with jax.core.eval_context():
        closed, shapes = jax.make_jaxpr(lambda *x: call(*x), return_shape=True)(*examples)
    try:
        return Routine(closed, shared), jax.tree.structure(shapes)
    except Unsupported:
        return None, None


class _OverLanes(NamedTuple):
    call: Call
    width: int

    def __call__(self, leaves: list, arguments: list[Array]) -> PyTree:
        return over_lanes(functools.partial(self.call, *leaves))(*arguments)


def _run_compiled(call: Call, leaves: list, arguments: tuple) -> PyTree:
    """Widths are rounded up to a power of four, so that few are compiled."""
    width = max(x.shape[-1] for x in arguments)
    padded = min(4 ** (((width - 1).bit_length() + 1) // 2), WIDEST_COMPILED)
    code, found = compiled(_OverLanes(call, padded), quick=True), []
    for first in range(0, width, padded):
        found.append(
            code(leaves, [x.take(first + np.arange(padded), -1, mode="clip") for x in arguments])
        )
    return jax.tree.map(lambda *each: np.concatenate(each, -1)[..., :width], *found)
