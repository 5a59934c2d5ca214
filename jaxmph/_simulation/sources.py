"""Where the tables of a simulation come from."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._runtime.arrays import Rows
from .._tables.drawing import draw
from .._tables.population import Population


class TableSource(Protocol):
    """Tables in numbered blocks, any of which a worker can make alone."""

    @property
    def count(self) -> int:
        """How many tables there are."""
        ...

    def block(self, number: int, size: int) -> Rows:
        """The tables from ``number * size`` on; the last block may be short."""
        ...


@dataclass(frozen=True)
class RandomDraws:
    population: Population
    key: np.ndarray
    stream: int  # tells apart the sources that share a key
    count: int

    def block(self, number: int, size: int) -> Rows:
        wanted = min(size, self.count - number * size)
        return draw(self.population, self.key, (self.stream, number), wanted, size)
