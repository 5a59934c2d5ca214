"""The devices and the memory that this process may use, and where the present tables are."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.core

from .._errors import InputError

Device = Any  # jax.Device, which is not a type to a checker
ASSUMED_MEMORY = 2**32  # bytes, on an accelerator that does not tell


class Residence(NamedTuple):
    """Tables that stay on an accelerator. Every array has ``block`` rows, so that each step is
    compiled once, and a row with no table has NaN counts."""

    device: Device
    block: int
    memory: int  # bytes that the iteration of one chunk may take


_residence = contextvars.ContextVar[Residence | None]("residence", default=None)


def resident() -> Residence | None:
    return _residence.get()


@contextlib.contextmanager
def residing(residence: Residence | None) -> Iterator[None]:
    """Work on an accelerator or, with None, on the CPU whatever JAX's default is."""
    device = residence.device if residence else cpu()
    token = _residence.set(residence)
    try:
        with (
            jax.default_device(device) if accelerators() else contextlib.nullcontext(),
            jax.core.eval_context(),  # data stays data, even beneath a user's jit
        ):
            yield
    finally:
        _residence.reset(token)


class Machine(NamedTuple):
    cpu: Device
    accelerators: tuple[Device, ...]


@functools.cache
def _machine() -> Machine:
    others = tuple(device for device in jax.local_devices() if device.platform != "cpu")
    try:
        return Machine(jax.local_devices(backend="cpu")[0], others)
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return Machine(others[0], others)


def cpu() -> Device:
    return _machine().cpu


def accelerators() -> tuple[Device, ...]:
    return _machine().accelerators


def chosen_default() -> Device | None:
    """The device of ``jax.default_device``, if one is set."""
    chosen = jax.config.jax_default_device  # type: ignore
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen


def default_accelerator() -> Device | None:
    """The accelerator that code traced now is meant for."""
    if not accelerators():
        return None
    device = chosen_default() or jax.local_devices()[0]
    return device if device in accelerators() else None


def free_memory(device: Device) -> int:
    """The bytes that JAX can still take on an accelerator."""
    stats = device.memory_stats() or {}
    return stats.get("bytes_limit", ASSUMED_MEMORY) - stats.get("bytes_in_use", 0)


def require_memory(numbers: int, remedy: str) -> None:
    import proclimits

    budget = proclimits.get_memory_budget()  # that of the container, if there is one
    memory = budget.limit if budget else proclimits.get_machine_memory_bytes() or math.inf
    if 8 * numbers > memory / 2:
        raise InputError(
            f"the result would take {8 * numbers / 2**30:,.0f} GiB, more than half of the "
            f"memory that this process may use; {remedy}"
        )
