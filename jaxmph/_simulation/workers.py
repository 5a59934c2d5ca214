"""Run the parts of experiments on the cores, on accelerators or on a Dask cluster."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jaxtyping import PyTree

from .._errors import InputError
from .._options import read_count
from .._runtime.arrays import DuckTyped
from .._runtime.cluster import on_cluster
from .._runtime.pacing import Job
from .._runtime.parts import LONG_BLOCKS, Division, GivenDevice, over_parts, read_device
from .._runtime.progress import QUIET_SECONDS, is_watched, new_bar
from .experiment import Experiment


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a simulation. ``partial`` is its result for the replicates that were done."""

    def __init__(self, partial: object) -> None:
        super().__init__("the result for the finished replicates is in this exception's .partial")
        self.partial = partial


class Finished(NamedTuple):
    """One part."""

    position: int  # of its experiment
    tables: int
    result: Any


class _Span(NamedTuple):
    """Replicates of one experiment."""

    position: int
    experiment: Experiment
    numbers: range
    division: Division

    def parts(self) -> Iterator["_Span"]:
        size = self.division.size
        for first in range(0, len(self.numbers), size):
            yield self._replace(numbers=self.numbers[first : first + size])

    def part_count(self) -> int:
        return math.ceil(len(self.numbers) / self.division.size)

    def run(self) -> Finished:
        count = len(self.numbers)
        return Finished(self.position, count, self.experiment.run(self.numbers.start, count))


@dataclasses.dataclass(frozen=True)
class Workers:
    """Where parts run."""

    threads: int | None = None
    client: DuckTyped = None
    progress: bool | None = None
    device: GivenDevice = None

    def __reduce__(self) -> tuple:
        # A connection cannot be copied, and nor can a device.
        device = self.device
        if not isinstance(device, str | None):
            device = "gpu" if read_device(device) else "cpu"
        return Workers, (self.threads, None, self.progress, device)

    def settled_for(self, experiment: Experiment) -> "Workers":
        """With the kind of device made explicit, since the draws depend on it."""
        if self.device is not None:
            return self
        on_cpu = self.client is not None or not experiment.devices(None)
        return dataclasses.replace(self, device="cpu" if on_cpu else "gpu")

    def run(self, experiments: Sequence[Experiment]) -> Iterator[Finished]:
        """Every part of every experiment, in order."""
        threads = None if self.threads is None else read_count(self.threads, "threads")
        spans = [
            _Span(position, each, range(each.source.count), self._divide(each))
            for position, each in enumerate(experiments)
        ]
        fits = max(experiment.fits() for experiment in experiments)
        job = Job.new(sum(span.part_count() for span in spans), simulation=True, tables=fits)
        if self.client is None:
            parts = _run_here(spans, job, threads)
        else:
            parts = _run_remotely(self.client, spans, job, self.device == "gpu")
        shown = is_watched() if self.progress is None else self.progress
        with new_bar(
            total=sum(len(span.numbers) for span in spans),
            unit=" tables",
            unit_scale=True,
            disable=not shown,
            delay=0 if self.progress else QUIET_SECONDS,
        ) as bar:
            for part in parts:
                bar.update(part.tables)
                yield part

    def _divide(self, experiment: Experiment) -> Division:
        if self.client is None:
            return experiment.divide(experiment.devices(read_device(self.device)))
        if self.device == "gpu":
            return Division(max(LONG_BLOCKS))
        if read_device(self.device):
            raise InputError(
                'a cluster\'s workers cannot use your GPUs; for theirs, give device="gpu"'
            )
        return experiment.divide(())


def _run_here(spans: list[_Span], job: Job, threads: int | None) -> Iterator[Finished]:
    """Experiments that use the same devices run together, so that short ones fill the cores."""
    for devices, group in itertools.groupby(spans, lambda span: len(span.division.residences)):
        together = list(group)
        parts = itertools.chain.from_iterable(span.parts() for span in together)
        placed = ((part, part.division.residence(number)) for number, part in enumerate(parts))
        count = sum(span.part_count() for span in together)
        yield from over_parts(_Span.run, placed, count, job, devices, threads)


class _Remote(NamedTuple):
    """What a cluster's workers are sent, once."""

    experiments: list[Experiment]
    job: Job
    on_gpu: bool

    def __call__(self, position: int, numbers: range) -> PyTree:
        experiment, division = self.experiments[position], Division(len(numbers))
        if self.on_gpu:  # only the worker knows its memory
            division = experiment.divide(experiment.devices(read_device("gpu")))
        return list(_run_here([_Span(position, experiment, numbers, division)], self.job, 1))


def _run_remotely(
    client: DuckTyped, spans: list[_Span], job: Job, on_gpu: bool
) -> Iterator[Finished]:
    remote = _Remote([span.experiment for span in spans], job, on_gpu)
    tasks = ((part.position, part.numbers) for span in spans for part in span.parts())
    return itertools.chain.from_iterable(on_cluster(client, remote, tasks))
