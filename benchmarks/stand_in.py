"""Run the GPU's schedule on a CPU, and count what decides its speed. The tests use this too."""

import contextlib
import ctypes
import dataclasses
import threading
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from jaxmph._runtime import compiled, devices
from jaxmph._solver import iterate
from jaxmph._solver.status import RUNNING
from jaxmph._specification import posing
from jaxmph._tracing.snapshot import Memo

H100 = 60 * 2**30  # bytes that JAX takes on one
BUFFER_SLOT = 20  # tp_as_buffer is this many pointers into a CPython type


def make_devices():
    """Call this before JAX starts."""
    jax.config.update("jax_num_cpu_devices", 3)


@contextlib.contextmanager
def gpus(count=1, memory=H100):
    """The first CPU devices play GPUs. So JAX's default is a GPU, and it refuses to mix arrays
    from two devices, as on the real thing."""
    *others, host = jax.local_devices(backend="cpu")
    machine = devices.Machine(host, tuple(others[:count]))
    with (
        mock.patch.object(devices, "_machine", lambda: machine),
        mock.patch.object(devices, "ASSUMED_MEMORY", memory),
        mock.patch.object(posing, "_setups", Memo(size=32)),  # those have arrays on the wrong CPU
    ):
        yield machine.accelerators


class _Reading(threading.local):
    what = "an array"

    @contextlib.contextmanager
    def of(self, what):
        earlier, self.what = self.what, what
        try:
            yield
        finally:
            self.what = earlier


_reading = _Reading()


@dataclasses.dataclass
class Traffic:
    trips: int = 0  # times that Python waited for a GPU; a tree that is fetched at once is one
    bytes: int = 0


@contextlib.contextmanager
def traffic():
    """Count every copy from a GPU to the host, meant or not."""
    found, lock = Traffic(), threading.Lock()
    kind, device_get = type(jnp.zeros(())), jax.device_get
    value = kind._value

    def counted_value(array):
        on_gpu = array.devices() <= set(devices.accelerators())
        if on_gpu and array._npy_value is None and _reading.what != "lanes":
            with lock:
                found.bytes += array.nbytes
                found.trips += _reading.what != "the rest of a tree"
            if _reading.what == "a tree":
                _reading.what = "the rest of a tree"
        return value.fget(array)

    def counted_get(tree):
        with _reading.of("a tree"):
            return device_get(tree)

    # NumPy reads a CPU's arrays as buffers, unseen. A GPU's have none, so take that way away.
    slot = ctypes.c_void_p.from_address(id(kind) + BUFFER_SLOT * ctypes.sizeof(ctypes.c_void_p))
    buffer, slot.value = slot.value, None
    try:
        with (
            mock.patch.object(kind, "_value", property(counted_value)),
            mock.patch.object(jax, "device_get", counted_get),
        ):
            yield found
    finally:
        slot.value = buffer


@dataclasses.dataclass
class Lanes:
    steps: int = 0
    lanes: int = 0
    useful: int = 0  # those that held a table which was still running

    def add(self, running):
        self.steps, self.lanes = self.steps + 1, self.lanes + running.size
        with _reading.of("lanes"):
            self.useful += int(np.asarray(running).sum())


@contextlib.contextmanager
def lanes():
    """Count the steps on a GPU, of "scoring" and of "newton". Their code is compiled afresh."""
    advance, found = iterate._advance, {"scoring": Lanes(), "newton": Lanes()}

    def counted(problem, tables, old, second_order, budget):
        if devices.resident():
            name = "newton" if second_order else "scoring"
            jax.debug.callback(lambda running: found[name].add(running), old.status == RUNNING)
        return advance(problem, tables, old, second_order, budget)

    compiled.compiled.cache_clear()
    try:
        with mock.patch.object(iterate, "_advance", counted):
            yield found
            jax.effects_barrier()
    finally:
        compiled.compiled.cache_clear()
