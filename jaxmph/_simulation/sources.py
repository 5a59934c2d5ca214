"""Where the tables of a simulation come from."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._runtime.arrays import Rows
from .._runtime.blocks import cpu_block
from .._tables.drawing import draw
from .._tables.population import Population


class TableSource(Protocol):
    """Numbered tables, any run of which a worker can make alone."""

    @property
    def count(self) -> int:
        """How many tables there are."""
        ...

    @property
    def lot(self) -> int:
        """A run must begin at a multiple of this power of two."""
        ...

    @property
    def outcomes(self) -> float:
        """About how many different tables make up most of them."""
        ...

    def tables(self, first: int, count: int) -> Rows:
        """On an accelerator they fill a block, with NaN after them."""
        ...


@dataclass(frozen=True)
class RandomDraws:
    population: Population
    key: np.ndarray
    stream: tuple[int, ...]  # tells apart the sources that share a key
    count: int

    @property
    def lot(self) -> int:
        return cpu_block(len(self.population.places))

    @property
    def outcomes(self) -> float:
        return self.population.outcomes()

    def tables(self, first: int, count: int) -> Rows:
        return draw(self.population, [*self.key.tolist(), *self.stream], first, count, self.lot)
