"""How the solver's variables correspond to the cells of a table."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .. import _tolerances as tol
from .._errors import InputError
from .._runtime.arrays import AnyArray, Rows, array_module, is_traced
from .._solver.strata import Strata, stratum_sums
from .labels import GivenMargins, Labels, require_room
from .numbers import first_cell
from .placement import AnyPlacement, Filler, Margins, Placement, SparsePlacement


class Stratification(NamedTuple):
    """A plan, worked out for one shape of table."""

    codes: np.ndarray  # each cell's stratum; axes of length 1 broadcast
    names: list[Hashable]
    fixed: np.ndarray  # for each stratum


@dataclass(frozen=True, eq=False)
class Space:
    """The cells of a table: their labels and strata, and which of them functions can see."""

    labels: Labels
    plan: Stratification
    impossible: np.ndarray | None
    margins: Margins

    @classmethod
    def of(
        cls,
        labels: Labels,
        plan: Stratification,
        impossible: np.ndarray | None,
        margins: GivenMargins,
    ) -> "Space":
        if impossible is not None:
            if impossible.shape != labels.shape:
                raise InputError(
                    f"structural_zeros has shape {impossible.shape}, but the table has shape "
                    f"{labels.shape}; give True or False for each cell"
                )
            if impossible.all():
                raise InputError("every cell is a structural zero")
            present = np.unique(np.broadcast_to(plan.codes, labels.shape)[~impossible])
            codes = np.minimum(np.searchsorted(present, plan.codes), len(present) - 1)
            plan = Stratification(codes, [plan.names[k] for k in present], plan.fixed[present])
        positions = None if margins is None else tuple(map(labels.positions, margins))
        for axes in positions or ():
            require_room(
                math.prod(labels.shape[a] for a in axes),
                f"the margin {axes}",
                "list smaller margins",
            )
            for axis in set(range(len(labels.shape))) - set(axes):
                if np.ptp(plan.codes, axis=axis).any():
                    raise InputError(
                        f"the margin {axes} sums over cells of different strata, so it is not "
                        f"estimable under this plan; include axis {axis} in it"
                    )
        return cls(labels, plan, impossible, positions)

    @cached_property
    def possible_cells(self) -> int:
        return self.labels.cells - (0 if self.impossible is None else int(self.impossible.sum()))

    @property
    def by_margins(self) -> bool:
        """Can the table be handled through its margins alone?"""
        return self.margins is not None and self.impossible is None

    @property
    def pieces(self) -> tuple[tuple[int, ...], ...]:
        """The axes of the arrays that stand for the table when only some cells are variables."""
        return (
            self.margins
            if self.margins and self.by_margins
            else (tuple(range(len(self.labels.shape))),)
        )

    def example(self) -> PyTree:
        """The shapes that functions receive."""
        shape = self.labels.shape
        if self.margins is None:
            return jax.ShapeDtypeStruct(shape, np.float64)
        return tuple(
            jax.ShapeDtypeStruct([shape[a] for a in axes], np.float64) for axes in self.margins
        )

    def stratum_of(self, indices: np.ndarray) -> np.ndarray:
        codes = self.plan.codes
        return codes[tuple((indices * (np.array(codes.shape) > 1)).T)]

    def strata_in(self, axes: tuple[int, ...]) -> np.ndarray:
        """The stratum of each cell of a margin."""
        codes = self.plan.codes[
            tuple(slice(None) if a in axes else 0 for a in range(self.plan.codes.ndim))
        ]
        codes = codes.transpose([sorted(axes).index(axis) for axis in axes])
        return np.broadcast_to(codes, [self.labels.shape[axis] for axis in axes])

    @cached_property
    def backgrounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The stratum of each place in the pieces, and its share of that stratum."""
        if len(self.plan.fixed) == len(self.pieces) == 1 and self.impossible is None:
            size = math.prod(self.labels.shape[axis] for axis in self.pieces[0])
            return np.zeros(1, int), np.full(1, 1 / size)
        strata = [self.strata_in(axes).ravel() for axes in self.pieces]
        weights = None if self.impossible is None else ~self.impossible.ravel()
        shares = [1 / np.bincount(each, weights)[each] for each in strata]
        return np.concatenate(strata), np.concatenate(shares)


@dataclass(frozen=True, eq=False)
class Layout:
    """The variables are the possible cells, ordered by stratum."""

    space: Space
    cells: np.ndarray  # the row-major position of each variable
    stratum: np.ndarray  # of each variable
    complete: ClassVar[bool] = True

    @staticmethod
    def of(space: Space) -> "Layout":
        require_room(space.labels.cells, "the table")
        codes = np.broadcast_to(space.plan.codes, space.labels.shape).ravel()
        cells = np.argsort(codes, kind="stable")
        if space.impossible is not None:
            cells = cells[~space.impossible.ravel()[cells]]
        return Layout(space, cells, codes[cells])

    @property
    def labels(self) -> Labels:
        return self.space.labels

    @property
    def fixed(self) -> np.ndarray:
        return self.space.plan.fixed

    @property
    def size(self) -> int:
        return len(self.stratum)

    def indices(self, variables: slice | int | AnyArray = slice(None)) -> np.ndarray:
        """The levels of these variables' cells, with one column for each axis."""
        return np.stack(np.unravel_index(self.cells[variables], self.labels.shape), -1)

    @cached_property
    def in_order(self) -> bool:
        return np.array_equal(self.cells, np.arange(self.labels.cells))

    @cached_property
    def _source(self) -> np.ndarray:
        source = np.full(self.labels.cells, -1)
        source[self.cells] = np.arange(self.size)
        return source

    def strata(self) -> Strata:
        even = len(self.fixed) == 1 or (self.complete and np.ptp(np.bincount(self.stratum)) == 0)
        return Strata(None if even else self.stratum, len(self.fixed), self.size)

    def placement(self, filler: Filler = tol.IMPOSSIBLE) -> AnyPlacement:
        source = None if self.in_order else self._source
        filler = None if self.in_order else np.float64(filler)
        return Placement(source, filler, self.labels.shape, self.space.margins)

    def stratum_totals(self, x: AnyArray) -> AnyArray:
        """From (N, variables) to (N, strata)."""
        return stratum_sums(x, self.stratum)

    def totals(self, x: AnyArray) -> Rows:
        """The total of each variable's stratum."""
        return self.stratum_totals(x)[..., self.stratum]

    def gather(self, tables: AnyArray) -> Rows:
        """From (N, *shape) to (N, variables)."""
        flat = tables.reshape(len(tables), self.labels.cells)
        return flat if self.in_order else flat[:, self.cells]

    def variables(self, counts: AnyArray, batch: bool) -> Rows:
        """The counts as the solver orders them, in an array of our own."""
        y = self.gather(counts).astype(float)
        if not is_traced(counts):
            self.require_possible(counts, batch)
        elif self.space.impossible is not None:
            stray = (counts != 0) & self.space.impossible
            return jnp.where(stray.reshape(len(y), -1).any(1, keepdims=True), np.nan, y)
        return y

    def require_possible(self, counts: AnyArray, batch: bool) -> None:
        if self.space.impossible is not None and counts[:, self.space.impossible].any():
            counts = np.asarray(counts)
            stray = (counts != 0) & self.space.impossible
            raise stray_count(first_cell(stray, self.labels, batch), counts[stray][0])

    def scatter(self, values: AnyArray, fill: AnyArray | float = 0.0) -> AnyArray:
        """From (..., variables) to (..., *shape)."""
        values = values[..., : self.size]
        if not self.in_order:
            values = array_module(values).where(self._source < 0, fill, values[..., self._source])
        return values.reshape(*values.shape[:-1], *self.labels.shape)


@dataclass(frozen=True, eq=False)
class Subset(Layout):
    """The variables are some cells and, for each stratum, a background spread evenly over it.

    ``cells`` holds their levels, with -1 for a background. The backgrounds keep every margin
    positive during the iteration, and vanish at the maximum.
    """

    complete: ClassVar[bool] = False

    @staticmethod
    def holding(space: Space, indices: np.ndarray) -> tuple["Subset", np.ndarray]:
        """The layout, and the variable of each of the distinct cells given."""
        strata = len(space.plan.fixed)
        stratum = np.concatenate([space.stratum_of(indices), np.arange(strata)])
        order = np.argsort(stratum, kind="stable")
        cells = np.concatenate([indices, np.full((strata, indices.shape[1]), -1)])
        return Subset(space, cells[order], stratum[order]), np.argsort(order)[: len(indices)]

    @cached_property
    def is_cell(self) -> np.ndarray:
        return self.cells[:, 0] >= 0

    def indices(self, variables: slice | int | AnyArray = slice(None)) -> np.ndarray:
        return self.cells[variables]

    def placement(self, filler: Filler = tol.IMPOSSIBLE) -> AnyPlacement:
        space, backgrounds = self.space, np.flatnonzero(~self.is_cell)
        shapes = tuple(tuple(self.labels.shape[axis] for axis in axes) for axes in space.pieces)
        ends = np.cumsum([0, *map(math.prod, shapes)])
        target = [
            first + np.ravel_multi_index(tuple(self.cells[:, list(axes)].T), shape, mode="clip")
            for first, axes, shape in zip(ends[:-1], space.pieces, shapes, strict=True)
        ]
        stratum, share = space.backgrounds
        return SparsePlacement(
            target=np.where(self.is_cell, target, ends[-1]),
            background=backgrounds[stratum],
            share=share,
            shapes=shapes,
            impossible=space.impossible,
            filler=None if space.impossible is None else np.float64(filler),
            margins=space.margins,
            direct=space.by_margins,
        )

    def scatter(self, values: AnyArray, fill: AnyArray | float = 0.0) -> AnyArray:
        require_room(
            self.labels.cells, "the full table", "use fit.sparse(), or estimate its margins"
        )
        table = np.zeros((len(values), self.labels.cells)) + fill
        places = np.ravel_multi_index(tuple(self.cells[self.is_cell].T), self.labels.shape)
        table[:, places] = values[:, : self.size][:, self.is_cell]
        return table.reshape(len(values), *self.labels.shape)


def stray_count(cell: str, count: AnyArray | float) -> InputError:
    return InputError(f"{cell} is a structural zero, but its count is {count:g}")
