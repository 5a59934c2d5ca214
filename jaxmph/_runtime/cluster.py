"""Run the parts of a job on a Dask cluster."""

import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jaxtyping import PyTree

from .._errors import InputError
from .arrays import DuckTyped
from .threads import BLOCKS_AHEAD, in_order


def on_cluster(client: DuckTyped, function: Callable, tasks: Iterable[tuple]) -> Iterator[Any]:
    """``function(*task)`` for each task, in order."""
    if not hasattr(client, "nthreads"):
        raise InputError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    import cloudpickle

    # Sent as bytes, so that a worker imports jaxmph, and with it float64, before it sees an array.
    payload = cloudpickle.dumps(function)

    def ahead() -> int:  # asked again for each task, since workers come and go
        return BLOCKS_AHEAD * max(sum(client.nthreads().values()), 1)

    return in_order((client.submit(_run, payload, *task, pure=False) for task in tasks), ahead)


def _run(payload: bytes, *task: object) -> PyTree:
    return _unpack(payload)(*task)


_unpack = functools.lru_cache(maxsize=4)(pickle.loads)
