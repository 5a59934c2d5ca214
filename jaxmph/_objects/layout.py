"""How the solver's variables correspond to the cells of a table."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._errors import InputError
from .._solver.compiled import array_module, is_traced
from .._solver.strata import Strata
from .labels import Labels
from .plan import Stratification

# What functions see in a structural zero: nothing beside any count, yet its log is finite.
IMPOSSIBLE = 1e-100


class Placement(eqx.Module):
    """Puts the variables into the table that users' functions receive."""

    source: Any  # for each cell, its variable, or -1 if it has none; None if they are in order
    filler: Any
    shape: tuple[int, ...] = eqx.field(static=True)

    def __call__(self, x: Array) -> Array:
        if self.source is not None:
            x = jnp.where(self.source < 0, self.filler, x.at[self.source].get(mode="clip"))
        return x.reshape(self.shape)


@dataclass(frozen=True, eq=False)
class Layout:
    """The variables are the possible cells, ordered by stratum."""

    labels: Labels
    cells: np.ndarray  # the row-major position of each variable
    stratum: np.ndarray  # of each variable
    names: list  # of the strata
    fixed: np.ndarray  # for each stratum

    @classmethod
    def of(cls, labels: Labels, plan: Stratification, impossible: np.ndarray | None) -> "Layout":
        codes = np.broadcast_to(plan.codes, labels.shape).ravel()
        cells = np.argsort(codes, kind="stable")
        if impossible is not None:
            if impossible.shape != labels.shape:
                raise InputError(
                    f"structural_zeros has shape {impossible.shape}, but the table has shape "
                    f"{labels.shape}; give True or False for each cell"
                )
            cells = cells[~impossible.ravel()[cells]]
            if cells.size == 0:
                raise InputError("every cell is a structural zero")
        present, stratum = np.unique(codes[cells], return_inverse=True)
        return cls(labels, cells, stratum, [plan.names[k] for k in present], plan.fixed[present])

    @property
    def size(self) -> int:
        return len(self.cells)

    @property
    def possible_cells(self) -> int:
        return self.size

    def index(self, variable: int | np.integer) -> np.ndarray:
        return np.array(np.unravel_index(self.cells[variable], self.labels.shape))

    @cached_property
    def in_order(self) -> bool:
        return np.array_equal(self.cells, np.arange(math.prod(self.labels.shape)))

    @cached_property
    def _source(self) -> np.ndarray:
        source = np.full(math.prod(self.labels.shape), -1)
        source[self.cells] = np.arange(self.size)
        return source

    def strata(self) -> Strata:
        even = np.ptp(np.bincount(self.stratum)) == 0
        return Strata(None if even else self.stratum, len(self.fixed), self.size)

    def placement(self, filler: float = IMPOSSIBLE) -> Placement:
        if self.in_order:
            return Placement(None, None, self.labels.shape)
        return Placement(self._source, np.float64(filler), self.labels.shape)

    def stratum_totals(self, x: Any) -> Any:
        """From (N, variables) to (N, strata)."""
        if is_traced(x):
            return jax.ops.segment_sum(x.T, self.stratum, len(self.fixed), True).T
        return np.add.reduceat(x, np.searchsorted(self.stratum, range(len(self.fixed))), axis=-1)

    def totals(self, x: Any) -> Any:
        """The total of each variable's stratum."""
        return self.stratum_totals(x)[..., self.stratum]

    def gather(self, tables: Any) -> Any:
        """From (N, *shape) to (N, variables)."""
        flat = tables.reshape(len(tables), math.prod(self.labels.shape))
        return flat if self.in_order else flat[:, self.cells]

    def scatter(self, values: Any, fill: Any = 0.0) -> Any:
        """From (..., variables) to (..., *shape)."""
        values = values[..., : self.size]
        if not self.in_order:
            values = array_module(values).where(self._source < 0, fill, values[..., self._source])
        return values.reshape(*values.shape[:-1], *self.labels.shape)
