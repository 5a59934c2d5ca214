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
from .pacing import for_blocks
from .progress import report
from .threads import in_threads, worker_count

T = TypeVar("T")


CPU_BLOCK, CPU_WIDTH, DEVICE_BLOCK, DEVICE_WIDTH = 2**12, 64, 2**18, 2**16  # the largest
CACHED_NUMBERS = 2**15  # a table that holds more runs alone
BLOCK_NUMBERS = 2**16  # counts in a CPU's block
NUMPY_NUMBERS = 2**19  # in a chunk on NumPy
BYTES_FOR_A_NUMBER = 8 * 40  # with the copies that XLA makes
SHARED_COPY = 2**18  # a smaller array is copied sooner by one thread


class Sizes(NamedTuple):
    block: int  # tables in one compiled call
    width: int  # tables that iterate together in it
    numbers: int  # that the iteration of one table holds

    @property
    def at_once(self) -> int:
        """Tables that iterate together on NumPy."""
        return max(NUMPY_NUMBERS // self.numbers, 1)

    @property
    def portion(self) -> int:
        """Tables that one thread takes. The rows of a single table's analysis stay together."""
        return self.block if self.block > 1 else self.at_once

    def saved(self, tables: int) -> int:
        """The numbers on which compiled code gains. On a large table NumPy does about as well."""
        return tables * min(self.numbers, CACHED_NUMBERS)


def block_sizes(variables: int, numbers: int) -> Sizes:
    """For a batch of tables whose iteration holds this many ``numbers``.

    A CPU wants chunks that stay in its cache, and a GPU the largest that its memory holds.
    """
    if memory := accelerator_memory():
        width = _power_of_two(min(memory / (BYTES_FOR_A_NUMBER * numbers), DEVICE_WIDTH))
        return Sizes(min(4 * width, DEVICE_BLOCK), width, numbers)
    width = CPU_WIDTH if numbers <= CACHED_NUMBERS else 1
    block = _power_of_two(min(BLOCK_NUMBERS / variables, CPU_BLOCK))
    return Sizes(max(2 * width, block), width, numbers)


def _power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)


def in_whole_blocks(job: Callable[[list], T], arrays: list[AnyArray], size: int) -> T:
    """``job`` of exactly ``size`` rows at a time, with rows of zeros to fill the last block."""
    count = len(arrays[0])
    if count == size:
        return job(arrays)
    xp, parts = array_module(arrays), []

    def filled(x: AnyArray) -> AnyArray:
        return xp.concatenate([x, xp.zeros((size - len(x), *x.shape[1:]), x.dtype)])

    for first in range(0, max(count, 1), size):
        parts.append(_like(job([filled(x[first : first + size]) for x in arrays]), xp))
    if len(parts) == 1:
        return jax.tree.map(lambda x: x[:count], parts[0])
    return jax.tree.map(lambda *each: xp.concatenate(each)[:count], *parts)


def over_blocks(job: Callable[[Any, Any], T], data: PyTree, selected: RowFlags, size: int) -> T:
    """Apply ``job(data, selected)`` block by block. The results stay where the data are."""
    count, xp = len(selected), array_module(data)
    if count <= size or is_traced((data, selected)):
        return _like(job(data, selected), xp)

    def one_block(first: int) -> T:
        return _like(job(*jax.tree.map(lambda x: x[first : first + size], (data, selected))), xp)

    firsts = range(0, count, size)
    run = for_blocks(one_block, len(firsts))
    if xp is not np:
        return jax.tree.map(lambda *parts: xp.concatenate(parts), *map(run, firsts))
    whole = []  # made on this thread, whose memory the allocator keeps for reuse
    for first, part in zip(firsts, in_threads(run, firsts, worker_count()), strict=True):
        report(f"{first:,} of {count:,} tables")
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
