"""The executor that shares work among the cores."""

import collections
import contextlib
import contextvars
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

T = TypeVar("T")
Item = TypeVar("Item")
BLOCKS_AHEAD = 4  # for each thread, so that none waits while results are taken in order


class _Crew(NamedTuple):
    threads: int  # for the whole job
    share: int  # of those, for this part of it
    stopped: threading.Event | None = None  # the caller has gone; only the executor's jobs have one


_crew = contextvars.ContextVar[_Crew | None]("crew", default=None)


def _present_crew() -> _Crew:
    return _crew.get() or _Crew(count := cores(), count)


def fair_share() -> int:
    """The threads that other parts of the job leave free for this one."""
    return _present_crew().share


@functools.cache
def _container_cores() -> float:
    import proclimits

    return proclimits.get_cpu_limit() or math.inf


def cores() -> int:
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(own, _container_cores()))


def _with_crew(crew: _Crew, job: Callable[..., T], *arguments: object) -> T:
    token = _crew.set(crew)
    try:
        return job(*arguments)
    finally:
        _crew.reset(token)


@functools.lru_cache(maxsize=2)
def _executor(workers: int, process: int) -> ThreadPoolExecutor:
    """One for the cores, and one to drive accelerators. Threads do not survive a fork."""
    return ThreadPoolExecutor(workers)


def in_threads(
    job: Callable[[Item], T],
    items: Iterable[Item],
    count: int,
    threads: int | None = None,
    drivers: int | None = None,
) -> Iterator[T]:
    """``job`` of each of ``count`` items, in order. Compiled code runs without Python's lock.

    ``drivers`` is how many run at once, if they mostly wait for an accelerator.
    """
    outer = _present_crew()
    threads = threads or outer.threads
    # A job on the executor must never wait for one that has yet to start.
    if outer.stopped or count < 2 or (drivers or threads) == 1:
        crew = outer if outer.stopped else _Crew(threads, threads)
        yield from (_with_crew(crew, job, item) for item in items)
        return
    stopped = threading.Event()
    crew = _Crew(threads, math.ceil(threads / min(drivers or count, count)), stopped)
    executor = _executor(drivers or threads, os.getpid())
    futures = (executor.submit(_with_crew, crew, job, item) for item in items)
    try:
        yield from in_order(futures, lambda: drivers or BLOCKS_AHEAD * threads)
    finally:
        stopped.set()


def share_out(job: Callable[[int], object], count: int, alone: bool = False) -> None:
    """``job`` of each number, by this thread and by any that are idle meanwhile."""
    crew, numbers = _present_crew(), iter(range(count))

    def work() -> None:
        for number in numbers:
            stop_if_abandoned()
            job(number)

    wanted = 0 if alone else min(crew.threads, count) - 1
    helpers = [
        _executor(crew.threads, os.getpid()).submit(_with_crew, crew, work) for _ in range(wanted)
    ]
    try:
        work()
    finally:
        collections.deque(numbers, maxlen=0)  # after an error, the helpers find nothing left
        started = [helper for helper in helpers if not helper.cancel()]
    for helper in started:
        helper.result()


def stop_if_abandoned() -> None:
    """After Ctrl-C or an error, the other parts of a job must not run on."""
    if (crew := _crew.get()) and crew.stopped and crew.stopped.is_set():
        raise CancelledError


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
