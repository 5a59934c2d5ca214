"""The names of a table's axes and levels."""

import numbers
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from .._errors import InputError

Axis = int | str


@dataclass(frozen=True)
class Labels:
    """An array has only a shape; a labelled table has the rest too."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    levels: tuple[tuple[Hashable, ...], ...] | None = None
    ordered: tuple[bool, ...] | None = None  # is the order of an axis's levels meaningful?
    _immutable: ClassVar[bool] = True

    def position(self, axis: Axis) -> int:
        if isinstance(axis, numbers.Integral):
            if -len(self.shape) <= int(axis) < len(self.shape):
                return int(axis) % len(self.shape)
            raise InputError(f"axis {axis} does not exist in a table of shape {self.shape}")
        if self.names is None:
            raise InputError(
                f"axis {axis!r} is given by name, but the table has no names; give its position, "
                "or make the table with tabulate"
            )
        if axis not in self.names:
            raise InputError(f"the table has no axis {axis!r}; its axes are {', '.join(self.names)}")
        return self.names.index(axis)

    def positions(self, axes: Axis | Sequence[Axis]) -> tuple[int, ...]:
        found = tuple(map(self.position, [axes] if isinstance(axes, str | numbers.Integral) else axes))  # type: ignore
        if len(set(found)) < len(found):
            raise InputError(f"an axis is repeated in {axes}")
        return found

    def name(self, axis: int) -> str:
        return f"axis{axis}" if self.names is None else self.names[axis]

    def levels_of(self, axis: int) -> Sequence[Hashable]:
        return range(self.shape[axis]) if self.levels is None else self.levels[axis]

    def cell(self, index: Sequence[int] | np.ndarray) -> str:
        """A cell, as messages and summaries name it."""
        if self.levels is None:
            return f"({', '.join(str(int(i)) for i in index)})"
        return f"({', '.join(f'{self.name(a)}={self.levels[a][i]}' for a, i in enumerate(index))})"
