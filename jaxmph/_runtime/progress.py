"""Show that a long job is alive, on a terminal or in a notebook."""

import contextlib
import contextvars
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

from .arrays import DuckTyped

T = TypeVar("T")
Item = TypeVar("Item")
QUIET_SECONDS = 2  # before a bar appears unasked


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


def new_bar(**options: object) -> DuckTyped:
    with warnings.catch_warnings(action="ignore"):  # that a notebook lacks its widgets
        from tqdm.auto import tqdm
    return tqdm(leave=False, **options)  # type: ignore


class _Watch:
    """No one knows how many steps a job will take, so it counts them and says where it is."""

    def __init__(self) -> None:
        self.start, self.steps, self.place, self.bar = time.monotonic(), 0, "", None
        self.lock = threading.Lock()

    def show(self, now: bool) -> None:
        if self.bar is None and time.monotonic() - self.start >= QUIET_SECONDS and is_watched():
            self.bar = new_bar(initial=self.steps, bar_format="jaxmph: {n} steps{postfix}")
        if self.bar is not None:
            seconds = f"{time.monotonic() - self.start:.0f} s"
            self.bar.set_postfix_str(", ".join(filter(None, [seconds, self.place])), refresh=now)
            self.bar.update(self.steps - self.bar.n)


_watch = contextvars.ContextVar[_Watch | None]("watch", default=None)


@contextlib.contextmanager
def watching() -> Iterator[None]:
    token = _watch.set(watch := _Watch())
    try:
        yield
    finally:
        _watch.reset(token)
        if watch.bar is not None:
            watch.bar.close()


def still_watched(work: Callable[[Item], T]) -> Callable[[Item], T]:
    """``work``, which reports to the present watch from any thread."""
    watch = _watch.get()

    def watched(item: Item) -> T:
        token = _watch.set(watch)
        try:
            return work(item)
        finally:
            _watch.reset(token)

    return watched


def report(place: str | None = None) -> None:
    """Note one more step, and perhaps the part of the job that it begins."""
    if (watch := _watch.get()) is not None:
        with watch.lock:
            watch.steps, watch.place = watch.steps + 1, place or watch.place
            watch.show(now=place is not None)
