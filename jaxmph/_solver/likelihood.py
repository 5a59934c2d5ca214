"""The Poisson likelihood Σ (y log m - m): all that the solver knows of how counts arise.

Fixed totals are constraints on it. Empty cells get a pseudo-count, which ``barrier`` takes to zero.
"""

import importlib
from types import ModuleType
from typing import NamedTuple

import jax
import jax.core
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree

from .. import _tolerances as tol
from .._runtime import lanes
from .._runtime.arrays import AnyArray, RowValues, Values, VariableFlags, Variables, array_module
from .._runtime.namespace import xp


class Value(NamedTuple):
    value: RowValues  # that the problem's statistic is held at


class EndAim(NamedTuple):
    side: RowValues  # -1 or 1
    critical: RowValues
    baseline: PyTree  # whatever else the test needs


class Parameters(NamedTuple):
    theta: Float[Array, "parameters tables"]


Aim = tuple[()] | Value | EndAim | Parameters  # what a problem needs of each table, beyond counts


class Tables(NamedTuple):
    """The data of a chunk of tables."""

    counts: Variables  # zero for slacks
    totals: Variables  # each variable's observed stratum total; that of an empty stratum is made up
    size: Values  # the total count
    aim: Aim
    # For a problem on one piece: the choices, and the margins that are zero on every table.
    piece: tuple[Array, ...] = ()

    @property
    def value(self) -> Values:
        assert isinstance(self.aim, Value)
        return self.aim.value

    @property
    def end(self) -> EndAim:
        assert isinstance(self.aim, EndAim)
        return self.aim

    @property
    def theta(self) -> Array:
        assert isinstance(self.aim, Parameters)
        return self.aim.theta

    @property
    def empty(self) -> VariableFlags:
        """The cells that the likelihood would let fall to zero."""
        return self.counts == 0

    @property
    def smallest_count(self) -> Values:
        smallest = xp.where(self.empty, self.size, self.counts).min(0)
        return xp.maximum(smallest, tol.LEAST_UNIT * self.size)

    def pseudo_counts(self, barrier: Values) -> Variables:
        return xp.where(self.empty, barrier, 0.0)

    def targets(self, barrier: Values) -> Variables:
        """The likelihood with its barrier is Σ (targets log m - m)."""
        return self.counts + self.pseudo_counts(barrier)


def _log(x: AnyArray) -> Array:
    return lanes.log(x) if isinstance(x, jax.core.Tracer) else array_module(x).log(x)


def gain(targets: Variables, m: Variables, trial: Variables, added_mass: Variables) -> Values:
    """The rise in that likelihood from ``m`` to ``trial``."""
    return (targets * _log(trial / m) - added_mass).sum(0)


def deviance_terms(y: AnyArray, m: AnyArray, library: ModuleType = xp) -> AnyArray:
    """Each cell's share of G², in a form that loses no digits when huge counts fit closely."""
    ratio = library.where(y > 0, m / library.where(y > 0, y, 1.0), 1.0)
    return 2 * library.where(y > 0, y * ((ratio - 1) - _log(ratio)), m)


def deviance(y: Variables, m: Variables) -> Values:
    return xp.sum(deviance_terms(y, m), 0)


def special_functions(library: ModuleType) -> ModuleType:
    return importlib.import_module("scipy.special") if library is np else jax.scipy.special


def log_poisson(y: AnyArray, m: AnyArray, library: ModuleType) -> AnyArray:
    """The log of each Poisson probability; Stirling's series keeps the digits of huge counts."""
    big, safe = library.maximum(y, tol.STIRLING), library.where(y > 0, y, 1.0)
    series = -library.log(2 * library.pi * big) / 2 - 1 / (12 * big) + 1 / (360 * big**3)
    exact = y * library.log(safe) - y - special_functions(library).gammaln(y + 1)
    return library.where(y > tol.STIRLING, series, exact) - deviance_terms(y, m, library) / 2
