"""Decide when compiling pays. Work is counted in compilations, and never timed, so the same
program takes the same route on every run."""

import contextlib
import contextvars
import functools
import uuid
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple, TypeVar

from .progress import watching

T = TypeVar("T")

CALLS = 100  # on NumPy, for a few tables each, take about as long as one compilation
STEPS_FOR_A_CALL = 60  # of its loops; one that takes more counts for more
NUMBERS_FOR_A_CALL = 2**19  # in the tables of a batch add the time of one such call
LARGE_BATCH, HUGE_BATCH = 1000, 20_000  # tables; the third such batch is compiled, or the second
# The two routes differ in the last digits, so a key's results keep to one for as long as they can.
SIMULATION_CREDIT = 1 / 10
MOST_ACCOUNTS = 1024


class Job(NamedTuple):
    """One call by the user."""

    name: uuid.UUID
    blocks: int = 1  # that are like the present one
    simulation: bool = False
    tables: int = 1  # in its batch, of which a later stage may see only a few

    @classmethod
    def new(cls, blocks: int = 1, simulation: bool = False) -> "Job":
        return cls(uuid.uuid4(), blocks, simulation)


class _Block(NamedTuple):
    job: Job
    work: dict["Account", float]  # so far, by account


_block = contextvars.ContextVar[_Block | None]("block", default=None)


@contextlib.contextmanager
def block_of(job: Job) -> Iterator[None]:
    token = _block.set(_Block(job, {}))
    try:
        yield
    finally:
        _block.reset(token)


@contextlib.contextmanager
def one_job(tables: int = 1) -> Iterator[None]:
    """Whatever is solved in here is not a repetition, and shows its progress as one."""
    if _block.get():
        yield
        return
    with block_of(Job.new()._replace(tables=tables)), watching():
        yield


def for_blocks(function: Callable[[int], T], count: int) -> Callable[[int], T]:
    """``function``, which is about to be called for this many blocks, on any thread."""
    job = present.job if (present := _block.get()) else Job.new()

    def run(number: int) -> T:
        with block_of(job._replace(blocks=job.blocks * count)):
            return function(number)

    return run


class Account:
    """The work that one stage has done for one shape of problem."""

    def __init__(self) -> None:
        self.repaid = False
        self._credits: dict[Hashable, float] = {}  # by job

    def pays(self, tables: int, numbers: int) -> bool:
        """Note a call on a batch of ``tables``, of which those that need work hold ``numbers``."""
        return self.charge(1 + numbers / NUMBERS_FOR_A_CALL, tables)

    def charge(self, calls: float, tables: int = 1) -> bool:
        """Note the work of so many calls, and tell whether the work done or in sight repays."""
        work = calls / CALLS
        job, done = _block.get() or _Block(Job.new(), {})
        credits = self._credits
        self.repaid = self.repaid or sum(credits.copy().values()) - credits.get(job.name, 0) >= 1
        tables = max(tables * job.blocks, job.tables)
        least = 1 if tables >= HUGE_BATCH else 1 / 2 if tables >= LARGE_BATCH else 0
        credit = max(credits.get(job.name, 0) + work, least)
        credits[job.name] = SIMULATION_CREDIT if job.simulation else credit
        done[self] = done.get(self, 0) + work
        return self.repaid or done[self] * job.blocks >= 1


@functools.lru_cache(maxsize=MOST_ACCOUNTS)
def account_of(call: Hashable) -> Account:
    return Account()
