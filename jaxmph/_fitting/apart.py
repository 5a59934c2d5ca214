"""A batch held in parts, each where it was solved. Only what is read is brought together."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from .._runtime.arrays import array_module, count_set, is_traced, record, static
from .._runtime.devices import Device, Residence
from .._runtime.parts import joined, run_parts
from .._runtime.pooling import take_rows
from .solved import Solved

T = TypeVar("T")


@record
class Part:
    solved: Solved
    tables: int = static()  # on an accelerator, blank rows follow them
    residence: Residence | None = static(default=None)

    @classmethod
    def of(cls, solved: Solved) -> "Part":
        return cls(solved, len(solved))

    def without_blanks(self) -> "Part":
        """On the host, unless it is traced."""
        if self.residence is None:
            return self
        return Part.of(take_rows(self.solved.on_host(), slice(self.tables)))


@record
class SolvedApart:
    """Each part is some thousands of tables, or one large table on its own working set."""

    parts: list[Part]
    home: Device | None = static(default=None)  # of a JAX batch, whose results are JAX arrays there
    batch: ClassVar[bool] = True

    def __len__(self) -> int:
        return sum(part.tables for part in self.parts)

    def __reduce__(self) -> tuple:
        return SolvedApart, ([part.without_blanks() for part in self.parts],)

    @property
    def first(self) -> Solved:
        """It stands for the others in whatever depends only on the model."""
        return self.parts[0].solved

    def gather(self, compute: Callable[[Solved], T], reads: PyTree = ()) -> T:
        """``compute`` gives a tree of arrays with a row for each table. If any array that it
        ``reads`` is traced, it must stay on this thread and in that trace."""
        counts = [part.tables for part in self.parts]
        if is_traced((self.first, reads)):
            return _joined([compute(part.without_blanks().solved) for part in self.parts])

        def compute_part(part: Part) -> T:
            found = compute(part.solved)
            return jax.device_get(found) if self.home is None else found

        if not self.first.batch:  # a large table has its own use for the cores
            found = list(map(compute_part, self.parts))
        else:
            found = self._each(compute_part)
        return jax.tree.map(lambda *pieces: joined(list(pieces), counts, self.home), *found)

    def any_failed(self) -> bool:
        def fails(part: Part) -> bool:
            return count_set(part.solved.converged) < part.tables

        return any(self._each(fails))

    def _each(self, work: Callable[[Part], T]) -> list[T]:
        return run_parts(work, [(part, part.residence) for part in self.parts], len(self))

    def rows(self, rows: np.ndarray) -> "Solved | SolvedApart":
        """A batch, or one table if ``rows`` has no axis. They are brought to the host."""
        if not rows.size:
            return dataclasses.replace(self, parts=[Part.of(self.first.rows(rows).on_host())])
        if not self.first.batch:
            if not rows.ndim:
                return self.parts[rows].solved
            return dataclasses.replace(self, parts=[self.parts[row] for row in rows])
        starts = np.cumsum([0, *(part.tables for part in self.parts)])
        owners = np.searchsorted(starts, rows, "right") - 1
        if not rows.ndim:
            return self.parts[owners].solved.rows(np.asarray(rows - starts[owners])).on_host()
        pieces = [
            self.parts[owner].solved.rows(rows[owners == owner] - starts[owner]).on_host()
            for owner in np.unique(owners)
        ]
        chosen = _joined(pieces).rows(np.argsort(np.argsort(owners, kind="stable")))
        return dataclasses.replace(self, parts=[Part.of(chosen)])


AnySolved = Solved | SolvedApart


def _joined(trees: list[T]) -> T:
    return jax.tree.map(lambda *pieces: array_module(pieces).concatenate(pieces), *trees)
