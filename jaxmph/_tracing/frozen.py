"""Keep a function as it is now, so that a result can be pickled after its variables change."""

import io
import pickle
from collections.abc import Callable

from .._runtime.arrays import DuckTyped

MOST_BYTES = 2**22  # a function that holds more is not copied at every trace


class _Bounded(io.BytesIO):
    def write(self, data: DuckTyped) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_BYTES:
            raise OverflowError
        return super().write(data)


def frozen(function: Callable) -> bytes | Callable:
    """The pickled function or, if that cannot be had, the function itself."""
    import cloudpickle

    file = _Bounded()
    try:
        cloudpickle.dump(function, file)
    except Exception:  # it fails again, with its own message, if the result is ever pickled
        return function
    return file.getvalue()


def thawed(function: bytes | Callable) -> Callable:
    return pickle.loads(function) if isinstance(function, bytes) else function
