"""The one executor that shares blocks of work among the cores or accelerators."""

import collections
import contextlib
import contextvars
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

import jax

from .devices import accelerator_memory

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

T = TypeVar("T")
BLOCKS_AHEAD = 4  # for each thread, so that none waits while results are taken in order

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


def with_threads(count: int, job: Callable[..., T], *arguments: object) -> T:
    """``job(*arguments)``, in which any batch has this many threads."""
    token = _allowed.set(count)
    try:
        return job(*arguments)
    finally:
        _allowed.reset(token)


@functools.lru_cache(maxsize=1)
def _executor(workers: int, process: int) -> ThreadPoolExecutor:
    """Another size replaces it. So does a fork, since threads do not survive one."""
    return ThreadPoolExecutor(workers)


def in_threads(job: Callable[[int], T], numbers: Sequence[int], workers: int) -> Iterator[T]:
    """``job`` of each number, in order. Compiled code runs without Python's lock.

    A job on the executor does all its own work, so that none ever waits for another.
    """
    if workers == 1 or len(numbers) < 2:
        return (with_threads(workers, job, number) for number in numbers)
    devices, executor = jax.local_devices(), _executor(workers, os.getpid())

    def on_a_device(position: int) -> T:
        if len(devices) == 1:
            return with_threads(1, job, numbers[position])
        with jax.default_device(devices[position % len(devices)]):
            return with_threads(1, job, numbers[position])

    futures = (executor.submit(on_a_device, i) for i in range(len(numbers)))
    return in_order(futures, lambda: BLOCKS_AHEAD * workers)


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


class _OneBlasThread:
    """Threads triple the time of a small factorisation. The limit is the whole process's, so the
    first to enter sets it and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                libraries = _blas("scipy.linalg" in sys.modules)
                self._limit.enter_context(libraries.limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


one_blas_thread = _OneBlasThread()


@functools.cache
def _blas(with_scipy: bool) -> "ThreadpoolController":
    """SciPy loads a library of its own, which JAX uses too."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
