"""A stage is a function of many tables that runs at once on NumPy, until compiling it pays.

Its first argument is shared by the tables, and the other positional ones have a row for each.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.core
import numpy as np
from jaxtyping import PyTree

from .arrays import RowFlags
from .blocks import Sizes, even_share, filled, over_blocks
from .compiled import Call, compiled
from .devices import resident
from .namespace import on_numpy, steps_taken, using
from .pacing import STEPS_FOR_A_CALL, account_of
from .per_table import remembering
from .progress import report
from .threads import one_blas_thread, stop_if_abandoned

T = TypeVar("T")
FEW_NUMBERS = 2048  # for one table this small, quick code is fast enough
LARGEST_KEPT = 31 * 2**20  # bytes; just under the most that glibc adapts to
SHARED_NUMBERS = 2**25  # in one table, for BLAS to gain by its threads


class _Bound(NamedTuple):
    function: Callable
    static: tuple[tuple[str, object], ...]

    def __call__(self, shared: PyTree, rows: tuple, scalars: dict) -> PyTree:
        return self.function(shared, *rows, **scalars, **dict(self.static))


def stage(*static: str, nests: bool = False) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """``static`` names the keywords that are compiled in. A stage that ``nests`` others is one
    program on a CPU, and on an accelerator just calls them.

    A call gives the ``sizes`` of its blocks, flags the ``busy`` tables, and may say what ``effort``
    each takes or that the function ``needs_jax``. Under a transformation it is a plain ``jit``.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        plain = jax.jit(function, static_argnames=static)

        @functools.wraps(function)
        def call(
            shared: PyTree,
            *rows: PyTree,
            sizes: Sizes,
            busy: RowFlags,
            effort: int = 1,
            needs_jax: bool = False,
            **scalars: object,
        ) -> T:
            if sizes.on_cpu and not resident():  # an accelerator has handed these tables over
                sizes = sizes.on_cpu
            fixed = {name: sizes if name == "sizes" else scalars.pop(name) for name in static}
            if on_numpy() or (nests and sizes.on_cpu):
                return function(shared, *rows, **scalars, **fixed)
            leaves, structure = jax.tree.flatten((shared, rows, scalars))
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return plain(shared, *rows, **scalars, **fixed)
            stop_if_abandoned()
            last = len(leaves) - len(scalars)
            own = slice(last - len(jax.tree.leaves(rows)), last)
            shapes = sizes, tuple(getattr(leaf, "shape", ()) for leaf in leaves[: own.start])
            whole = Call(_Bound(function, tuple(fixed.items())), structure, shapes)
            if sizes.on_cpu:
                return compiled(whole, on_cpu=False)(*leaves)
            _keep_freed_memory()
            if needs_jax or _pays(whole, sizes, busy, effort):
                return _run_compiled(whole, leaves, own, sizes)
            return _run_at_once(whole, leaves, own, sizes)

        return call

    return decorate


def _pays(call: Call, sizes: Sizes, busy: RowFlags, effort: int) -> bool:
    account = account_of(call)
    return account.repaid or account.pays(
        len(busy), effort * sizes.saved(int(np.count_nonzero(np.asarray(busy))))
    )


def _run_at_once(call: Call, leaves: list, rows: slice, sizes: Sizes) -> PyTree:
    leaves = [np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
    before, after, steps = leaves[: rows.start], leaves[rows.stop :], []

    def one_block(block: list[np.ndarray]) -> PyTree:
        earlier = steps_taken()
        with using(np), remembering(), np.errstate(all="ignore"):
            found = call.function(*call.structure.unflatten([*before, *block, *after]))
        steps.append(steps_taken() - earlier)
        return found

    # The last digits depend on which tables are together, so the threads must not decide that.
    with one_blas_thread if sizes.numbers < SHARED_NUMBERS else contextlib.nullcontext():
        found = over_blocks(one_block, leaves[rows], sizes.portion)
    calls = sum(steps) / STEPS_FOR_A_CALL
    if calls > 1 and sizes.numbers < FEW_NUMBERS:  # compiling shortens only a small table's steps
        account_of(call).charge(calls - 1)
    return found


@functools.cache
def _keep_freed_memory() -> None:
    """glibc hands arrays back to the system until it has seen a larger one freed, and the page
    faults for fresh ones would be a third of the time."""
    np.empty(LARGEST_KEPT, np.uint8)


def _run_compiled(call: Call, leaves: list, rows: slice, sizes: Sizes) -> PyTree:
    report()
    code = compiled(call, quick=sizes.block == 1 and sizes.numbers < FEW_NUMBERS)
    before, after = leaves[: rows.start], leaves[rows.stop :]
    arrays = [np.asarray(x) for x in leaves[rows]]
    count = len(arrays[0])

    def one_block(block: list[np.ndarray]) -> PyTree:
        return code(*before, *(filled(x, sizes.block) for x in block), *after)

    if count == sizes.block == 1:
        return jax.tree.map(np.asarray, code(*leaves))
    if sizes.block == 1:
        return over_blocks(one_block, arrays, 1, alone=count <= sizes.portion)
    return over_blocks(one_block, arrays, even_share(count, sizes))
