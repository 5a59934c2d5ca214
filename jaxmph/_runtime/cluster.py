"""Run the blocks of an experiment on a Dask cluster."""

import functools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from jaxtyping import PyTree

from .._errors import InputError
from .arrays import DuckTyped
from .threads import BLOCKS_AHEAD, in_order, with_threads


def on_cluster(
    client: DuckTyped, experiment: object, numbers: Iterable[int], size: int
) -> Iterator[Any]:
    if not hasattr(client, "nthreads"):
        raise InputError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    import cloudpickle

    # Sent as bytes, so that a worker imports jaxmph, and with it float64, before it sees an array.
    payload = cloudpickle.dumps(experiment)

    def ahead() -> int:  # asked again for each block, since workers come and go
        return BLOCKS_AHEAD * max(sum(client.nthreads().values()), 1)

    return in_order(
        (client.submit(_run, payload, number, size, pure=False) for number in numbers), ahead
    )


def _run(payload: bytes, number: int, size: int) -> PyTree:
    return with_threads(1, _unpack(payload).block, number, size)


_unpack = functools.lru_cache(maxsize=4)(pickle.loads)
