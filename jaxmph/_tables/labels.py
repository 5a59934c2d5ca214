"""The names of a table's axes and levels."""

import enum
import math
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TypeGuard

import numpy as np

from .._errors import InputError

Axis = int | str
Axes = Axis | Sequence[Axis]
GivenMargins = Iterable[Axes] | None
MOST_CELLS = 2**24
NUMBERED = (
    "the index of this Series is 0, 1, 2, ..., which may be its labels or only its positions; "
    "name the index with rename_axis if they are labels, or pass its .to_numpy()"
)


class Order(enum.Enum):
    """Whether the order in which an axis's levels are laid out means anything."""

    DECLARED = 1
    UNDECLARED = 2
    POSITIONAL = 3  # the axis has no labels
    NUMBERED = 4  # 0, 1, 2, ... from a pandas Series, which may or may not be labels


def as_axes(axes: Axes) -> tuple[Axis, ...]:
    """One axis, or several."""
    return tuple(axes) if isinstance(axes, Iterable) and not isinstance(axes, str) else (axes,)


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real | Decimal)


def ascend_by_nature(levels: Sequence) -> bool:
    """Are these numbers, dates or intervals, rather than text?"""
    if any(isinstance(level, str | bytes | tuple | frozenset) for level in levels):
        return False
    try:
        sorted(levels)
    except TypeError:
        return False
    return True


@dataclass(frozen=True, eq=False)
class Labels:
    """An array has only a shape; a labelled table has the rest too."""

    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None
    levels: tuple[tuple[Hashable, ...], ...] | None = None
    orders: tuple[Order, ...] | None = None

    @cached_property
    def _fingerprint(self) -> tuple:
        """The levels go by their text, since Python holds 0, 0.0 and False equal."""
        return self.shape, self.names, repr(self.levels), self.orders

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return hash(self._fingerprint)

    @classmethod
    def of(cls, names: Sequence, levels: Sequence[Sequence], orders: Sequence[Order]) -> "Labels":
        names = tuple(map(str, names))
        levels = tuple(
            tuple(x.item() if isinstance(x, np.generic) else x for x in each) for each in levels
        )
        for what, values in [
            ("an axis name", names),
            *((f"a level of {n!r}", each) for n, each in zip(names, levels, strict=True)),
        ]:
            if len(set(values)) < len(values):
                repeated = next(x for i, x in enumerate(values) if x in values[:i])
                raise InputError(f"{repeated!r} appears twice as {what}")
        return cls(tuple(map(len, levels)), names, levels, tuple(orders))

    @classmethod
    def declared(cls, levels: object) -> "Labels":
        if not isinstance(levels, Mapping):
            raise InputError(
                "for an array with no labels, levels must map the name of each axis to its levels"
            )
        return cls.of(list(levels), list(levels.values()), [Order.DECLARED] * len(levels))

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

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
            raise InputError(
                f"the table has no axis {axis!r}; its axes are {', '.join(self.names)}"
            )
        return self.names.index(axis)

    def positions(self, axes: Axes) -> tuple[int, ...]:
        found = tuple(map(self.position, as_axes(axes)))
        if len(set(found)) < len(found):
            raise InputError(f"an axis is repeated in {axes}")
        return found

    def name(self, axis: int) -> str:
        return f"axis{axis}" if self.names is None else self.names[axis]

    def levels_of(self, axis: int) -> Sequence[Hashable]:
        return range(self.shape[axis]) if self.levels is None else self.levels[axis]

    def order(self, axis: int) -> Order:
        return Order.POSITIONAL if self.orders is None else self.orders[axis]

    def numbers(self, axis: int) -> np.ndarray | None:
        """The levels, if they are numbers."""
        if self.order(axis) != Order.POSITIONAL and all(map(is_number, self.levels_of(axis))):
            return np.array(self.levels_of(axis), float)
        return None

    def of_axes(self, axes: Sequence[int]) -> "Labels":
        if self.names is None:
            return Labels(tuple(self.shape[axis] for axis in axes))
        return Labels.of(
            [*map(self.name, axes)], [*map(self.levels_of, axes)], [*map(self.order, axes)]
        )

    def cell(self, index: Sequence[int] | np.ndarray) -> str:
        """A cell, as messages and summaries name it."""
        if self.levels is None:
            return f"({', '.join(str(int(i)) for i in index)})"
        return f"({', '.join(f'{self.name(a)}={self.levels[a][i]}' for a, i in enumerate(index))})"

    def unmatched(self, function: str, first: int, second: int) -> str:
        """Say that two axes do not share their levels."""
        ours, theirs = list(self.levels_of(first)), list(self.levels_of(second))
        odd = [level for level in ours + theirs if (level in ours) != (level in theirs)]
        return (
            f"{function} needs {self.name(first)!r} and {self.name(second)!r} to have the same "
            "levels "
            f"in the same order, but they have {ours} and "
            f"{theirs}{f', so {odd} are unmatched' if odd else ''}; "
            "give one list for both with levels= in tabulate or Table, or with --levels on the "
            "command line"
        )


def require_room(
    cells: int, what: str, remedy: str = "pass margins= to the model and a Table from tabulate"
) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"{what} has {cells:,} cells, and at most {MOST_CELLS:,} can be held in full; {remedy}"
        )
