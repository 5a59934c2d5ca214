"""Cut the rows of a stage into blocks of a fixed size, so that few shapes are compiled."""

import math
import threading
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from .arrays import is_traced
from .devices import Residence, default_accelerator, free_memory, resident
from .pacing import job_tables
from .threads import fair_share, share_out

T = TypeVar("T")

CPU_BLOCK, CPU_WIDTH = 2**12, 64  # the largest
CACHED_NUMBERS = 2**15  # a table that holds more runs alone
BLOCK_NUMBERS = 2**16  # counts in a CPU's block
NUMPY_NUMBERS = 2**19  # in a chunk on NumPy
SMALL_NUMBERS = 2**11  # tables that hold fewer get twice that, so that threads wait less for Python
# Python's share of a long job is less with longer blocks, but a short batch pays for their length.
LONG_BATCH, LONGER = 2**14, 4
LEAST_CHUNKS = 4  # that are worth waking a thread for

DEVICE_WIDTH, DEVICE_NEWTON_WIDTH = 2**18, 2**15  # the largest; Newton has fewer tables to fill it
CHUNKS_IN_A_BLOCK = 4  # at the least, on an accelerator
TAIL_SHARE = 4  # an accelerator gives up its tables once they fill one lane in so many
BYTES_FOR_A_NUMBER = 160  # with the copies that XLA makes; up to 70 were seen on a CPU


class Sizes(NamedTuple):
    block: int  # tables in one compiled call
    width: int  # tables that iterate together in it
    numbers: int  # that the iteration of one table holds
    tail: int = 0  # so few running tables are left for the CPU
    on_cpu: "Sizes | None" = None  # the sizes for those, if these are an accelerator's

    @property
    def at_once(self) -> int:
        """Tables that iterate together on NumPy."""
        room = 2 * NUMPY_NUMBERS if self.numbers < SMALL_NUMBERS else NUMPY_NUMBERS
        return max(room // self.numbers, 1)

    @property
    def portion(self) -> int:
        """Tables that one thread takes on NumPy."""
        return max(self.block, self.at_once)

    @property
    def for_newton(self) -> "Sizes":
        return self._replace(width=min(self.width, DEVICE_NEWTON_WIDTH))

    @property
    def for_quick_work(self) -> "Sizes":
        longer = job_tables() >= LONG_BATCH and self.block > 1 and not self.on_cpu
        return self._replace(block=LONGER * self.block) if longer else self

    def saved(self, tables: int) -> int:
        """The numbers on which compiled code gains. On a large table NumPy does about as well."""
        return tables * min(self.numbers, CACHED_NUMBERS)


def block_sizes(variables: int, numbers: int, batch: bool, arrays: PyTree) -> Sizes:
    """For tables whose iteration holds this many ``numbers``, and work on these ``arrays``.

    A CPU wants chunks that stay in its cache, and an accelerator wide ones that its memory holds.
    """
    width = CPU_WIDTH if numbers <= CACHED_NUMBERS else 1
    block = max(2 * width, cpu_block(variables))
    on_cpu = Sizes(block, width, numbers) if batch else Sizes(1, 1, numbers)
    if residence := resident():
        width = _device_width(residence.memory, numbers, residence.block / CHUNKS_IN_A_BLOCK)
        return Sizes(residence.block, width, numbers, tail_of(residence), on_cpu)
    if batch and (device := default_accelerator()) and is_traced(arrays):
        return on_cpu._replace(width=_device_width(free_memory(device) // 2, numbers, math.inf))
    return on_cpu


def cpu_block(variables: int) -> int:
    return power_of_two(min(BLOCK_NUMBERS / variables, CPU_BLOCK))


def tail_of(residence: Residence) -> int:
    """A step takes an accelerator as long for one table as for thousands, so the CPU finishes the
    last few sooner."""
    return min(residence.block // CHUNKS_IN_A_BLOCK, DEVICE_NEWTON_WIDTH) // TAIL_SHARE


def _device_width(memory: int, numbers: int, most: float) -> int:
    return power_of_two(min(memory / (BYTES_FOR_A_NUMBER * numbers), DEVICE_WIDTH, most))


def power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)


def even_share(count: int, sizes: Sizes) -> int:
    """The rows of each compiled call, if the free threads are to have as many calls each."""
    threads = max(min(fair_share(), count // (LEAST_CHUNKS * sizes.width)), 1)
    calls = threads * math.ceil(max(count, 1) / (sizes.block * threads))
    return min(sizes.width * math.ceil(max(count, 1) / (calls * sizes.width)), sizes.block)


def filled(x: np.ndarray, rows: int) -> np.ndarray:
    """With rows of zeros added."""
    if len(x) == rows:
        return x
    whole = np.zeros((rows, *x.shape[1:]), x.dtype)
    whole[: len(x)] = x
    return whole


def over_blocks(
    job: Callable[[list[np.ndarray]], T], arrays: list[np.ndarray], size: int, alone: bool = False
) -> T:
    """``job`` of ``size`` rows at a time, in threads unless ``alone``. Extra rows that it gives are
    dropped."""
    count = len(arrays[0])
    if count <= size:
        return jax.tree.map(lambda x: np.asarray(x)[:count], job(arrays))
    whole, lock = [], threading.Lock()

    def one_block(number: int) -> None:
        first, last = number * size, min((number + 1) * size, count)
        found = job([x[first:last] for x in arrays])
        with lock:  # the first block to finish shows the shapes
            if not whole:
                whole.append(
                    jax.tree.map(lambda x: np.empty((count, *x.shape[1:]), x.dtype), found)
                )
        for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(found), strict=True):
            target[first:last] = np.asarray(source)[: last - first]

    share_out(one_block, math.ceil(count / size), alone)
    return whole[0]
