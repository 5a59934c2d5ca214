"""A model's functions, composed into functions of the solver's variables."""

import functools
import math
from typing import cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, array_module
from .._solver.equations import Function
from .._solver.kinks import Smoothness, as_written
from .._solver.strata import Strata
from .._tables.placement import AnyPlacement
from .._tracing.program import Program
from .contrasts import Contrast
from .design import unexplained
from .elimination import Eliminated
from .sparse import SparseRows


class OfCells(eqx.Module):
    """Some captured functions, side by side."""

    place: AnyPlacement
    programs: tuple[Program, ...]
    kept: np.ndarray | None = None  # the components wanted, if not all
    summed: bool = eqx.field(static=True, default=False)  # give only the sum of each

    @property
    def smoothness(self) -> Smoothness:
        each = (program.smoothness for program in self.programs)
        return functools.reduce(Smoothness.joined, each, Smoothness())

    @property
    def size(self) -> int:
        return (
            sum(program.size for program in self.programs) if self.kept is None else len(self.kept)
        )

    def __call__(self, x: Array) -> Array:
        argument = self.place(x)
        parts = [program(argument) for program in self.programs]
        parts = [part.sum(keepdims=True) if self.summed else part for part in parts]
        values = jnp.concatenate(parts) if parts else jnp.zeros(0)
        return values if self.kept is None else values[self.kept]


class Constraints(eqx.Module):
    """h, then U'L, then the inequalities; or else the rows of blocks, and then their border."""

    functions: OfCells  # h, the link and the inequalities
    complement: AnyArray | None  # U'
    equalities: int = eqx.field(static=True)  # the length of h
    real: np.ndarray | None = (
        None  # False for a constraint that is zero on every table, but for rounding
    )
    in_blocks: SparseRows | None = None  # takes the functions to those rows, unless they are them
    # If h is this contrast, then the functions hold the value that it compares.
    contrast: Contrast | None = eqx.field(static=True, default=None)

    def __call__(self, x: Array) -> Array:
        values = self.functions(x)
        if self.complement is not None:
            ends = [self.equalities, self.equalities + self.complement.shape[1]]
            h, link, inequalities = jnp.split(values, ends)
            values = jnp.concatenate([h, self.complement @ link, inequalities])
        if self.in_blocks is not None:
            values = jnp.asarray(self.in_blocks(values))
        return values if self.real is None else jnp.where(self.real, values, 0.0)

    def spread(self, multipliers: AnyArray) -> AnyArray:
        """Restate multipliers (N, constraints) with one for each component of the functions."""
        xp = array_module(multipliers)
        if self.in_blocks is not None:
            multipliers = self.in_blocks.transposed(multipliers, self.functions.size)
        if self.contrast is not None:
            compared, inequalities = xp.split(multipliers, [math.prod(self.contrast.shape)], axis=1)
            return xp.hstack([self.contrast.multipliers(compared), inequalities])
        if self.complement is None:
            return multipliers
        ends = [self.equalities, self.equalities + len(self.complement)]
        h, link, inequalities = xp.split(multipliers, ends, axis=1)
        return xp.hstack([h, link @ xp.asarray(self.complement), inequalities])


class Unexplained(eqx.Module):
    """h, what X leaves of the link, and the inequalities, with no matrix of links by links."""

    functions: OfCells
    span: AnyArray
    reduction: SparseRows | None
    ends: tuple[int, int] = eqx.field(static=True)  # of h and of the link

    def __call__(self, x: Array) -> Array:
        h, link, inequalities = jnp.split(self.functions(x), self.ends)
        left = unexplained(link, self.span, self.reduction)
        rounding = abs(left) <= tol.LINK_ROUNDING * abs(link).max(initial=0.0)
        return jnp.concatenate([h, jnp.where(rounding, 0.0, left), inequalities])


class WholeTable(eqx.Module):
    """The table itself, or its probabilities within strata."""

    place: AnyPlacement
    strata: Strata | None

    def __call__(self, x: Array) -> Array:
        if self.strata is not None:
            x = x / self.strata.total(x[:, None])[:, 0]
        return jnp.ravel(cast(Array, self.place(x)))


class Coefficients(eqx.Module):
    """β = X⁺L."""

    link: Function
    inverse: AnyArray
    eliminated: Eliminated | None

    def __call__(self, x: Array) -> Array:
        link, eliminated = self.link(x), self.eliminated
        if eliminated is None:
            return jnp.matmul(self.inverse, link)
        shared = jnp.append(self.inverse @ eliminated.reduction(link), 0.0)  # never empty
        return jnp.add(eliminated.local(link), eliminated.loadings(shared))


class AtStructuralZeros(eqx.Module):
    """A statistic that is infinite wherever true zeros in the impossible cells make it so."""

    nearly: OfCells
    exactly: OfCells

    def __call__(self, x: Array) -> Array:
        with as_written():
            exact = self.exactly(jax.lax.stop_gradient(x))
        return jnp.where(jnp.isinf(exact), exact, self.nearly(x))


class Component(eqx.Module):
    """One component of a function; which one is data, so all share their compiled code."""

    function: Function
    index: np.integer | Array

    def __call__(self, x: Array) -> Array:
        values = self.function(x)
        return (
            values
            if len(values) == 1
            else jnp.where(jnp.arange(len(values)) == self.index, values, 0.0).sum(keepdims=True)
        )


class Affine(eqx.Module):
    matrix: AnyArray
    offset: AnyArray

    def __call__(self, x: Array) -> Array:
        return jnp.matmul(self.matrix, x) + self.offset


class Logs(eqx.Module):
    offset: AnyArray

    def __call__(self, x: Array) -> Array:
        return jnp.log(x) - self.offset


class Shifted(eqx.Module):
    function: Function
    offset: AnyArray

    def __call__(self, x: Array) -> Array:
        return self.function(x) - self.offset


class Mapped(eqx.Module):
    function: Function
    matrix: SparseRows

    def __call__(self, x: Array) -> Array:
        return jnp.asarray(self.matrix(self.function(x)))
