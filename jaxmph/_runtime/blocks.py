"""Split a batch into blocks of one size, so its length never recompiles, and share them out."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from .arrays import AnyArray, RowFlags, array_module, is_traced
from .devices import accelerator_memory
from .threads import in_threads, worker_count

T = TypeVar("T")


class Sizes(NamedTuple):
    block: int  # tables in one compiled call
    width: int  # tables that iterate together


ONE_TABLE = Sizes(1, 1)
CPU, DEVICE = Sizes(2**12, 64), Sizes(2**18, 2**16)  # the largest
CACHED_NUMBERS = 2**15  # a table that holds more runs alone
BLOCK_NUMBERS = 2**16  # counts in a CPU's block
BYTES_FOR_A_NUMBER = 8 * 40  # with the copies that XLA makes
SHARED_COPY = 2**18  # a smaller array is copied sooner by one thread


def block_sizes(variables: int, numbers: int) -> Sizes:
    """For tables whose iteration holds this many ``numbers``.

    A CPU wants chunks that stay in its cache, and a GPU the largest that its memory holds.
    """
    if memory := accelerator_memory():
        width = _power_of_two(min(memory / (BYTES_FOR_A_NUMBER * numbers), DEVICE.block))
        return Sizes(4 * width, width) if width < DEVICE.width else DEVICE
    width = CPU.width if numbers <= CACHED_NUMBERS else 1
    return Sizes(max(2 * width, _power_of_two(min(BLOCK_NUMBERS / variables, CPU.block))), width)


def _power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)


def over_blocks(job: Callable[[Any, Any], T], data: PyTree, selected: RowFlags, size: int) -> T:
    """Apply ``job(data, selected)`` block by block. The results stay where the data are."""
    count, xp = len(selected), array_module(data)
    if is_traced((data, selected)):
        return job(data, selected)
    if count == size:
        return _like(job(data, selected), xp)

    def run(first: int) -> T:
        def cut(x: AnyArray) -> AnyArray:
            part = x[first : first + size]
            missing = size - len(part)
            return (
                xp.concatenate([part, xp.zeros((missing, *x.shape[1:]), x.dtype)])
                if missing
                else part
            )

        found = _like(job(*jax.tree.map(cut, (data, selected))), xp)
        return found if first + size <= count else jax.tree.map(lambda x: x[: count - first], found)

    firsts = range(0, max(count, 1), size)
    if len(firsts) == 1:
        return run(0)
    if xp is not np:
        return jax.tree.map(lambda *parts: xp.concatenate(parts), *map(run, firsts))
    whole = []  # made on this thread, whose memory the allocator keeps for reuse
    for first, part in zip(firsts, in_threads(run, firsts, worker_count()), strict=True):
        if not whole:
            whole.append(jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), part))
        for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
            target[first : first + size] = source
    return whole[0]


def float_copy(x: AnyArray) -> AnyArray:
    """``x.astype(float)``; a large batch is shared among the threads."""
    if not isinstance(x, np.ndarray) or x.size < SHARED_COPY:
        return x.astype(float)
    copy, step = np.empty(x.shape), math.ceil(len(x) / worker_count())
    list(
        in_threads(
            lambda i: np.copyto(copy[i : i + step], x[i : i + step]),
            range(0, len(x), step),
            worker_count(),
        )
    )
    return copy


def _like(tree: T, xp: ModuleType) -> T:
    return jax.tree.map(np.asarray, tree) if xp is np and not is_traced(tree) else tree
