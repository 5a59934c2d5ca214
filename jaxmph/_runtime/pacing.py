"""Decide when compiling pays. Work is counted in compilations, and never timed, so the same
program takes the same route on every run."""

import contextlib
import contextvars
import functools
import uuid
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from .progress import watching

CALLS = 100  # on NumPy, for a few tables each, take about as long as one compilation
STEPS_FOR_A_CALL = 60  # of its loops; one that takes more counts for more
NUMBERS_FOR_A_CALL = 2**19  # in the tables of a batch add the time of one such call
LARGE_BATCH, HUGE_BATCH = 1000, 20_000  # tables; the third such batch is compiled, or the second
# The two routes differ in the last digits, so a key's results keep to NumPy for ten runs, unless
# one takes most of the time of compiling.
SIMULATION_CREDIT, LONG_SIMULATION = 1 / 10, 2 / 3
WAITING_DEVICE = 10  # times the cost of work on NumPy, if an accelerator waits for it
MOST_ACCOUNTS = 1024


class Job(NamedTuple):
    """One call by the user."""

    name: uuid.UUID
    blocks: int = 1  # that are like the present one
    simulation: bool = False
    tables: int = 1  # in its batch, of which a later stage may see only a few

    @classmethod
    def new(cls, blocks: int = 1, simulation: bool = False, tables: int = 1) -> "Job":
        return cls(uuid.uuid4(), blocks, simulation, tables)

    def beside_accelerator(self) -> "Job":
        return self._replace(blocks=self.blocks * WAITING_DEVICE)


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
    with block_of(Job.new(tables=tables)), watching():
        yield


def in_parts(count: int, tables: int) -> Job:
    """The present job, as each of so many parts of a batch sees it."""
    job = present.job if (present := _block.get()) else Job.new()
    return job._replace(blocks=job.blocks * count, tables=max(job.tables, tables))


def job_tables() -> int:
    return present.job.tables if (present := _block.get()) else 1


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
        done[self] = done.get(self, 0) + work
        in_sight = done[self] * job.blocks
        if job.simulation:
            long = in_sight >= LONG_SIMULATION or credits.get(job.name) == 1
            credit = 1 if long else SIMULATION_CREDIT
        credits[job.name] = credit
        return self.repaid or in_sight >= 1


@functools.lru_cache(maxsize=MOST_ACCOUNTS)
def account_of(call: Hashable) -> Account:
    return Account()
