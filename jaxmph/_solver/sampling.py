"""The solver's variables, and the totals that are imposed on them.

The variables are the possible cells, ordered by stratum, and then one slack for each inequality.
A slack is an empty cell that costs nothing: g(m) ≥ 0 is g(m) - s = 0 with s ≥ 0.
"""

from typing import Literal

import numpy as np
from jax import Array
from jaxtyping import Bool

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, Variables, record, static
from .._runtime.namespace import xp
from .likelihood import Aim, Tables
from .status import RUNNING, Status
from .strata import Strata

# What functions receive: probabilities within strata, expected counts, or expected counts whose
# totals make no difference to them.
Argument = Literal["probabilities", "counts", "homogeneous"]


@record
class Sampling:
    strata: Strata
    held: Bool[AnyArray, " variables"]  # is its stratum's total imposed?
    needed: Bool[AnyArray, " variables"]  # must its stratum have counts?
    all_held: bool = static()  # then no code is compiled for ``held``
    slacks: int = static()
    argument: Argument = static()

    @property
    def cells(self) -> int:
        return self.strata.cells

    @property
    def is_cell(self) -> np.ndarray:
        return (np.arange(self.cells + self.slacks) < self.cells)[:, None]

    def mass(self, m: Variables) -> Array:
        """The expected counts among the variables."""
        return xp.where(self.is_cell, m, 0.0) if self.slacks else m

    def tables(self, counts: Variables, aim: Aim = (), piece: tuple = ()) -> Tables:
        size = counts.sum(0)
        totals = self.strata.total(counts)
        size = xp.where(size > 0, size, 1.0)
        return Tables(counts, xp.where(totals > 0, totals, size), size, aim, piece)

    def where_held(self, x: Array, otherwise: Array | float) -> Array:
        return x if self.all_held else xp.where(self.held[:, None], x, otherwise)

    def made_up(self, counts: Variables) -> Array:
        """The cells of empty strata whose totals are imposed. They hold mass only as a device."""
        return self.where_held(self.strata.total(counts) == 0, False)

    def rescale(self, m: Variables, tables: Tables) -> Array:
        """Give ``m`` the totals that are imposed."""
        return m * self.where_held(tables.totals / self.strata.total(m), 1.0)

    def scale(self, tables: Tables) -> Array | float:
        """The factor that takes the variables to the functions' argument."""
        if self.argument == "counts" and self.strata.count > 1:
            return xp.where(self.made_up(tables.counts), tol.UNSEEN, 1.0)
        if self.argument != "probabilities":
            return 1.0
        # Dividing by the observed totals, which are imposed, keeps a linear function of p linear.
        return xp.where(self.is_cell, 1 / tables.totals, 1.0) if self.slacks else 1 / tables.totals

    def input_status(self, counts: Variables) -> Array:
        """``RUNNING`` for the tables that can be fitted."""
        lacking = (self.needed[:, None] & (self.strata.total(counts) == 0)).any(0)
        status = xp.where(lacking, Status.EMPTY_STRATUM, RUNNING)
        return xp.where(((counts >= 0) & (counts < xp.inf)).all(0), status, Status.INVALID_COUNTS)
