"""A stage is a function of a block of tables that runs at once on NumPy, until compiling it pays.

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
from .blocks import Sizes, in_whole_blocks
from .compiled import Call, compiled
from .namespace import steps_taken, using
from .pacing import STEPS_FOR_A_CALL, account_of
from .per_table import remembering
from .progress import report
from .threads import one_blas_thread

T = TypeVar("T")
FEW_NUMBERS = 2048  # for one table this small, quick code is fast enough
LARGEST_KEPT = 31 * 2**20  # bytes; just under the most that glibc adapts to
SHARED_NUMBERS = 2**25  # in one table, for BLAS to gain by its threads


class _Bound(NamedTuple):
    function: Callable
    static: tuple[tuple[str, object], ...]

    def __call__(self, shared: PyTree, rows: tuple, scalars: dict) -> PyTree:
        return self.function(shared, *rows, **scalars, **dict(self.static))


def stage(*static: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """``static`` names the keywords that are compiled in.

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
            fixed = {name: sizes if name == "sizes" else scalars.pop(name) for name in static}
            leaves, structure = jax.tree.flatten((shared, rows, scalars))
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return plain(shared, *rows, **scalars, **fixed)
            first = len(leaves) - len(scalars) - len(jax.tree.leaves(rows))
            shapes = sizes, tuple(getattr(leaf, "shape", ()) for leaf in leaves[:first])
            whole = Call(_Bound(function, tuple(fixed.items())), structure, shapes)
            if needs_jax or _pays(whole, sizes, busy, effort):
                return _run_compiled(whole, leaves, slice(first, len(leaves) - len(scalars)), sizes)
            return _run_at_once(whole, leaves, sizes)

        return call

    return decorate


def _pays(call: Call, sizes: Sizes, busy: RowFlags, effort: int) -> bool:
    account = account_of(call)
    return account.repaid or account.pays(
        len(busy), effort * sizes.saved(int(np.count_nonzero(np.asarray(busy))))
    )


def _run_at_once(call: Call, leaves: list, sizes: Sizes) -> PyTree:
    _keep_freed_memory()
    on_host = [np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
    threads = one_blas_thread if sizes.numbers < SHARED_NUMBERS else contextlib.nullcontext()
    before = steps_taken()
    with using(np), remembering(), threads, np.errstate(all="ignore"):
        found = call.function(*call.structure.unflatten(on_host))
    calls = (steps_taken() - before) / STEPS_FOR_A_CALL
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
    return in_whole_blocks(lambda block: code(*before, *block, *after), leaves[rows], sizes.block)
