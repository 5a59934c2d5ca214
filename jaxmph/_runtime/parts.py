"""Choose the devices for a job, and cut it into parts that run side by side."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._errors import InputError
from .arrays import AnyArray, RowResults
from .blocks import cpu_block, power_of_two
from .devices import Device, Residence, accelerators, chosen_default, free_memory, residing
from .pacing import Job, block_of, in_parts
from .progress import report, still_watched
from .threads import in_threads, share_out

T = TypeVar("T")
Item = TypeVar("Item")
GivenDevice = str | Device | Sequence[Device] | None

LONG_JOB, MANY_TABLES = 2_000_000, 2**13  # counts and tables; a job with fewer stays on the CPU
SPARSE_EFFORT = 4  # a table with a zero takes at least so many times as long
PEEK = 256  # tables that are looked at for zeros

WANTED_PARTS = 8  # on a CPU, if each can have enough blocks to pool their stragglers
FEWEST_BLOCKS, MOST_BLOCKS = 4, 16

SHORT_BLOCKS, LONG_BLOCKS = (1, 2**10, 2**14), (2**18, 2**20)  # few sizes, so that few compile
DRIVERS = 2  # for each accelerator: one part can run while another waits for the CPU
BYTES_FOR_A_COUNT = 8 * 24  # in a block, with the arrays that go with it
KEPT_BYTES, KEPT_SCALARS = 3 * 8, 64  # for each count and each table, once it is solved


class Workload(NamedTuple):
    tables: int  # that must be fitted
    variables: int
    peek: Callable[[], AnyArray]  # gives the first few

    def is_long(self) -> bool:
        counts = self.tables * self.variables
        if self.tables < MANY_TABLES or counts * SPARSE_EFFORT < LONG_JOB:
            return False
        return counts >= LONG_JOB or self.is_sparse()

    def is_sparse(self) -> bool:
        first = np.asarray(self.peek())
        return bool((first.reshape(len(first), -1) == 0).any(1).mean() > 1 / 2)


class Division(NamedTuple):
    size: int  # tables in a part
    residences: tuple[Residence, ...] = ()  # which take the parts in turn; none on the CPU

    def residence(self, number: int) -> Residence | None:
        return self.residences[number % len(self.residences)] if self.residences else None

    def can_keep(self, tables: int, variables: int) -> bool:
        """Is there room for the solved tables to stay, beside the work on further ones?"""
        room = 2 * DRIVERS * sum(residence.memory for residence in self.residences)
        return tables * (KEPT_BYTES * variables + KEPT_SCALARS) <= room


def read_device(device: GivenDevice) -> tuple[Device, ...] | None:
    """The accelerators that the user asks for: none for the CPU, and None to let the job decide."""
    if device is None:
        return None
    if isinstance(device, str):
        if device not in ("cpu", "gpu"):
            raise InputError(f'unknown device {device!r}; give "cpu", "gpu" or JAX devices')
        if device == "gpu" and not accelerators():
            raise InputError(
                "JAX finds no GPU on this machine; install the cuda extra, or leave out device="
            )
        return (_usable() or accelerators()) if device == "gpu" else ()
    given = list(device) if isinstance(device, Sequence) else [device]
    if not given or not all(isinstance(each, jax.Device) for each in given):  # type: ignore
        raise InputError(f'device must be "cpu", "gpu" or JAX devices, not {device!r}')
    chosen = tuple(dict.fromkeys(each for each in given if each in accelerators()))
    if chosen and not set(given) <= set(chosen):
        raise InputError("device must list either this process's GPUs or the CPU, not a mixture")
    if not chosen and any(each.platform != "cpu" for each in given):
        raise InputError(f"device {device!r} belongs to another process")
    return chosen


def _usable() -> tuple[Device, ...]:
    """``jax.default_device`` keeps us off the others."""
    return tuple(each for each in accelerators() if chosen_default() in (None, each))


def choose_devices(asked: tuple[Device, ...] | None, work: Workload) -> tuple[Device, ...]:
    """By the job and the machine alone, so that a key gives the same draws on every call."""
    if asked is not None:
        return asked
    return _usable() if accelerators() and work.is_long() else ()


def divide(work: Workload, devices: tuple[Device, ...], least: int = 1) -> Division:
    """Parts of a power of two, and of ``least`` tables or more. Threads have no say in them."""
    if not devices:
        block = cpu_block(work.variables)
        blocks = power_of_two(work.tables / (WANTED_PARTS * block))
        # Sparse tables fill their own chunks, and a part should end soon for the progress bar.
        most = FEWEST_BLOCKS if blocks > FEWEST_BLOCKS and work.is_sparse() else MOST_BLOCKS
        return Division(max(block * min(max(blocks, FEWEST_BLOCKS), most), least))
    # Half of what is free is left for results. A part has as much for its rows as for its chunk.
    memory = min(map(free_memory, devices)) // (4 * DRIVERS)
    filling = [size for size in LONG_BLOCKS if size * len(devices) <= work.tables]
    holding = [size for size in SHORT_BLOCKS if size >= work.tables]
    block = max(filling or [min(holding or LONG_BLOCKS)])
    room = power_of_two(memory / (BYTES_FOR_A_COUNT * work.variables))
    block = max(min(block, room), least)
    return Division(block, tuple(Residence(device, block, memory) for device in devices))


def over_parts(
    work: Callable[[Item], T],
    items: Iterable[tuple[Item, Residence | None]],
    count: int,
    job: Job,
    devices: int = 0,
    threads: int | None = None,
) -> Iterator[T]:
    """``work`` of each item in its residence, in order, on the cores or on so many ``devices``."""

    def one_part(placed: tuple[Item, Residence | None]) -> T:
        item, residence = placed
        own = job.beside_accelerator() if residence else job
        with residing(residence), block_of(own), np.errstate(all="ignore"):
            return work(item)

    return in_threads(one_part, items, count, threads, DRIVERS * devices or None)


def run_parts(
    work: Callable[[Item], T], placed: Sequence[tuple[Item, Residence | None]], tables: int
) -> list[T]:
    """The same for the parts of a batch of so many ``tables``."""
    devices = len({residence.device for _, residence in placed if residence})
    job, found = in_parts(len(placed), tables), []
    for result in over_parts(still_watched(work), placed, len(placed), job, devices):
        found.append(result)
        if len(placed) > 1:
            report(f"part {len(found):,} of {len(placed):,}")
    return found


def as_block(x: RowResults, first: int, residence: Residence) -> Array:
    """The rows of a batch from ``first`` on, as floats on an accelerator; NaN beyond its end."""
    if isinstance(x, np.ndarray):
        x, first = jax.device_put(x[first : first + residence.block], residence.device), 0
    with jax.default_device(home_of(x)):  # the rest of the batch must not travel
        return jax.device_put(_rows_from(x, first, size=residence.block), residence.device)


@functools.partial(jax.jit, static_argnames="size")
def _rows_from(x: Array, first: int, size: int) -> Array:
    rows = first + jnp.arange(size)
    inside = (rows < len(x)).reshape(-1, *[1] * (x.ndim - 1))
    return jnp.where(inside, x.take(rows, 0, mode="clip").astype(float), jnp.nan)


def home_of(x: Array) -> Device:
    return min(x.devices(), key=lambda device: device.id)


def joined(pieces: list[AnyArray], counts: list[int], home: Device | None) -> AnyArray:
    """The first ``counts`` rows of the pieces as one array: NumPy's, or JAX's at ``home``."""
    if home is None or all(isinstance(x, np.ndarray) for x in pieces):
        rows = [np.asarray(x)[:count] for x, count in zip(pieces, counts, strict=True)]
        whole = rows[0] if len(rows) == 1 else _concatenated(rows)
        return whole if home is None else jax.device_put(whole, home)
    rows = [x if len(x) == count else x[:count] for x, count in zip(pieces, counts, strict=True)]
    return jnp.concatenate(jax.device_put(rows, home))


def _concatenated(pieces: list[np.ndarray]) -> np.ndarray:
    """In threads, or many cores would wait for one."""
    starts = np.cumsum([0, *map(len, pieces)])
    kind = np.result_type(*{x.dtype for x in pieces})
    whole = np.empty((starts[-1], *pieces[0].shape[1:]), kind)
    share_out(lambda i: np.copyto(whole[starts[i] : starts[i + 1]], pieces[i]), len(pieces))
    return whole
