"""Split a batch into blocks of one size, so its length never recompiles, and share them out."""

import collections
import contextvars
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from .compiled import array_module, is_traced
from .linalg import DENSE
from .problem import Problem

T = TypeVar("T")


class Sizes(NamedTuple):
    block: int  # tables in one compiled call
    width: int  # tables that iterate together


ONE_TABLE = Sizes(1, 1)
BLOCKS_AHEAD = 4  # for each thread, so that none waits while results are taken in order


def batch_sizes(problem: Problem) -> Sizes:
    """A CPU wants chunks that stay in its cache, and a GPU the largest that its memory holds."""
    margins = problem.smoothness.margins - problem.margins  # that a piece will add
    variables = problem.cells + problem.slacks + margins
    square = variables if problem.geometry == "curved" and variables <= DENSE else 0
    rows = problem.rows + margins if problem.link is None else problem.link.span.shape[1]
    numbers = variables * (rows + square + 8)  # that one table's iteration holds
    if memory := accelerator_memory():
        width = _power_of_two(min(memory / (8 * 40 * numbers), 2**18))
        return Sizes(4 * width, width) if width < 2**16 else Sizes(2**18, 2**16)
    width = 64 if numbers <= 2**15 else 1
    return Sizes(max(2 * width, _power_of_two(min(2**16 / variables, 2**12))), width)


def accelerator_memory() -> int:
    """The bytes that JAX may use on the default device; 0 for a CPU."""
    return _device_memory()


@functools.cache
def _device_memory() -> int:
    device = jax.local_devices()[0]
    return (
        0 if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit", 2**32)
    )


def _power_of_two(most: float) -> int:
    return 1 << max(int(most).bit_length() - 1, 0)


_allowed = contextvars.ContextVar[int | None]("threads", default=None)


def worker_count() -> int:
    """One thread for each core that we may use, or for each accelerator."""
    return _allowed.get() or (jax.local_device_count() if accelerator_memory() else _cores())


@functools.cache
def _container_cores() -> float:
    import proclimits

    return proclimits.get_cpu_limit() or math.inf


def _cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(own, _container_cores()))


def with_threads(count: int, job: Callable[..., T], *arguments: Any) -> T:
    """``job(*arguments)``, in which any batch has this many threads."""
    token = _allowed.set(count)
    try:
        return job(*arguments)
    finally:
        _allowed.reset(token)


def in_threads(job: Callable[[int], T], numbers: Sequence[int], workers: int) -> Iterator[T]:
    """``job`` of each number, in order. Compiled code runs without Python's lock.

    Batches within the jobs share the ``workers``, and add no threads of their own.
    """
    share = max(workers // max(len(numbers), 1), 1)
    if workers == 1 or len(numbers) < 2:
        yield from (with_threads(share, job, number) for number in numbers)
        return
    devices = jax.local_devices()

    def on_device(position: int) -> T:
        if len(devices) == 1:
            return with_threads(share, job, numbers[position])
        with jax.default_device(devices[position % len(devices)]):
            return with_threads(share, job, numbers[position])

    pool = ThreadPoolExecutor(workers)
    try:
        futures = (pool.submit(on_device, i) for i in range(len(numbers)))
        yield from in_order(futures, lambda: BLOCKS_AHEAD * workers)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def in_order(futures: Iterable[Any], ahead: Callable[[], int]) -> Iterator[Any]:
    """The results of futures that are started as they are taken, no more than ``ahead()`` early."""
    waiting: collections.deque = collections.deque()
    try:
        for future in futures:
            waiting.append(future)
            while len(waiting) >= ahead():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()


def over_blocks(job: Callable[[Any, Any], T], data: Any, selected: Any, size: int) -> T:
    """Apply ``job(data, selected)`` block by block. The results stay where the data are."""
    count, xp = len(selected), array_module(data)
    if is_traced((data, selected)):
        return job(data, selected)
    if count == size:
        return _like(job(data, selected), xp)

    def run(first: int) -> T:
        def cut(x: Any) -> Any:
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


def float_copy(x: Any) -> Any:
    """``x.astype(float)``; a large batch is shared among the threads."""
    if not isinstance(x, np.ndarray) or x.size < 2**18:
        return x.astype(float)
    copy, step = np.empty(x.shape), -(-len(x) // worker_count())
    list(
        in_threads(
            lambda i: np.copyto(copy[i : i + step], x[i : i + step]),
            range(0, len(x), step),
            worker_count(),
        )
    )
    return copy


def _like(tree: T, xp: Any) -> T:
    return jax.tree.map(np.asarray, tree) if xp is np and not is_traced(tree) else tree
