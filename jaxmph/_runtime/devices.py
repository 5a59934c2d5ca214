"""The device and the memory that this process may use."""

import functools
import math
from typing import TypeVar

import jax.core

from .._errors import InputError
from .arrays import is_traced

T = TypeVar("T")


def on_device(tree: T) -> T:
    """Move arrays once, rather than at every call."""
    if is_traced(tree):
        return tree
    with jax.core.eval_context():
        return jax.device_put(tree)


def accelerator_memory() -> int:
    """The bytes that JAX may use on the default device; 0 for a CPU."""
    return _device_memory()


@functools.cache
def _device_memory() -> int:
    device = jax.local_devices()[0]
    return (
        0 if device.platform == "cpu" else (device.memory_stats() or {}).get("bytes_limit", 2**32)
    )


def require_memory(numbers: int, remedy: str) -> None:
    import proclimits

    budget = proclimits.get_memory_budget()  # that of the container, if there is one
    memory = budget.limit if budget else proclimits.get_machine_memory_bytes() or math.inf
    if 8 * numbers > memory / 2:
        raise InputError(
            f"the result would take {8 * numbers / 2**30:,.0f} GiB, more than half of the "
            f"memory that this process may use; {remedy}"
        )
