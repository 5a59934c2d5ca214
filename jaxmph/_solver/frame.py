"""The model near one table, in coordinates where the information is the identity.

A relative change d of the cells has coordinates u = √w d for weights w close to m. There the
constraints and totals span the normal space, and the model's tangent space is its complement.
"""

import functools
import itertools
import operator
from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import Gradients, Residuals, Variables
from .._runtime.namespace import replaced, settled, xp
from .._runtime.per_table import per_table
from .equations import jacobian_of
from .likelihood import Tables
from .linalg import apply, dot
from .normals import BlockNormals, Centring, DenseNormals, KeepingTotals, Normals, SpanNormals
from .problem import Problem
from .strata import Strata


class Frame(NamedTuple):
    strata: Strata
    root: Variables  # √w
    stretch: Variables  # ∂m/∂u
    along: Variables  # the gradient of its stratum's total
    share: Variables  # that over its sum of squares within the stratum; 0 if the total is free
    values: Residuals  # h(m)
    lengths: Array  # of the gradients of the last constraints: all but those of blocks
    layers: tuple[Normals, ...] = ()  # each is orthogonal to those before
    couplings: tuple[Array | None, ...] = ()  # each layer's gradients in the earlier coordinates

    def misfits(self, values: Residuals) -> Array:
        """The distance to each single constraint, redundant ones included."""
        residuals = values[len(values) - len(self.lengths) :]
        met = xp.where(xp.isfinite(self.lengths), 0.0, xp.nan)  # even if it has no slope
        return xp.where(residuals == 0, met, abs(residuals) / self.lengths)

    def keep_totals(self, u: Array) -> Array:
        """Remove the part of ``u`` that changes an imposed total."""
        return u - self.share * self.strata.total(self.along * u)

    def coordinates(self, u: Array) -> Array:
        """The components of ``u`` along the normals."""
        return _joined([layer.coordinates(u) for layer in self.layers])

    def lift(self, coordinates: Array) -> Array:
        """The change with these components along the normals and no others."""
        parts = zip(self.layers, self._parts(coordinates, 0), strict=True)
        return functools.reduce(operator.add, (layer.lift(part) for layer, part in parts))

    def tangent(self, u: Array) -> Array:
        """Project ``u`` on the model's tangent space."""
        return self.keep_totals(u) - self.lift(self.coordinates(u))

    def whiten(self, values: Residuals) -> Array:
        """Constraint values as distances along the normals."""
        found: list[Array] = []
        for layer, coupling, part in zip(
            self.layers, self.couplings, self._parts(values, 1), strict=True
        ):
            earlier = 0.0 if coupling is None else apply(coupling, _joined(found))
            found.append(layer.whiten(part - earlier))
        return _joined(found)

    def multipliers(self, gradient: Array) -> Array:
        """The λ that comes nearest to gradient + J'λ = 0."""
        left, found = -self.coordinates(gradient), []
        for layer, coupling in zip(self.layers[::-1], self.couplings[::-1], strict=True):
            earlier = left.shape[-2] - layer.sizes[0]
            found.insert(0, layer.weigh(left[..., earlier:, :]))
            if coupling is not None:
                left = left[..., :earlier, :] - apply(coupling.swapaxes(0, 1), found[0])
        return _joined(found)

    def leverage(self, within_strata: bool = False) -> Array:
        """The share of each cell's variance that the constraints take, or of each probability's."""
        unit = self.along / xp.sqrt(self.strata.total(self.along**2) + tol.TINY)
        centre = Centring(self.strata, unit, within_strata)
        return functools.reduce(operator.add, (layer.leverage(centre) for layer in self.layers))

    @property
    def of_blocks(self) -> BlockNormals | None:
        first = self.layers[0]
        first = first.inner if isinstance(first, KeepingTotals) else first
        return first if isinstance(first, BlockNormals) else None

    def with_rows(self, rows: Gradients, rank: int | None, careful: bool) -> "Frame":
        """Add the gradients of further constraints."""
        project = self.tangent if self.layers else self.keep_totals
        layer = DenseNormals.of(rows, xp.sqrt(dot(rows, rows)), project, rank, careful)
        coupling = self.coordinates(rows) if self.layers else None
        return self._replace(layers=(*self.layers, layer), couplings=(*self.couplings, coupling))

    def _parts(self, x: Array, which: int) -> list[Array]:
        if len(self.layers) == 1:
            return [x]
        ends = itertools.accumulate((layer.sizes[which] for layer in self.layers), initial=0)
        return [x[..., start:stop, :] for start, stop in itertools.pairwise(ends)]


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, -2)


def frame_at(
    problem: Problem, tables: Tables, m: Variables, weights: Variables, careful: bool
) -> Frame:
    """The frame at ``m``.

    A careful frame stays orthogonal when the weights differ by many orders of magnitude.
    """
    root = xp.sqrt(weights)
    stretch = m / root
    # Loglinear normals are exactly orthogonal to √w, which is the stretch but for vanishing cells.
    along = root if problem.in_blocks and problem.blocks.keeps_totals else stretch
    share = problem.where_held(along / problem.strata.total(along**2), 0.0)
    if problem.parametric:
        frame = Frame(problem.strata, root, stretch, along, share, xp.zeros_like(m), m[:0])
        columns = (
            per_table(jacobian_of(False), problem.family.function)(tables.theta)[1].swapaxes(0, 1)
            * problem.strata.total(m)
            / root
        )
        layer = SpanNormals.of(columns, frame.keep_totals)
        return frame._replace(layers=(layer,), couplings=(None,))
    values, jacobian = problem.linearise(m, tables)
    if problem.holds_value:
        values = replaced(values, -1, values[-1] - tables.value)
    rows = settled(jacobian * stretch)
    own = len(rows) - 1 if problem.has_statistic else len(rows)
    first = problem.blocks.slots if problem.in_blocks else 0
    lengths = xp.sqrt(dot(rows[first:], rows[first:]))
    frame = Frame(problem.strata, root, stretch, along, share, values, lengths)
    if problem.in_blocks:
        layer = BlockNormals.of(problem.blocks, rows[:first], frame.keep_totals, careful)
        if problem.blocks.spanning is not None:
            layer = KeepingTotals.of(layer, stretch, careful)
        values = problem.blocks.unexplained(values)
        frame = frame._replace(values=values, layers=(layer,), couplings=(None,))
    if first < own or not (problem.in_blocks or problem.has_statistic):  # there is always a layer
        redundant = not problem.in_blocks and problem.rank < problem.rows
        frame = frame.with_rows(rows[first:own], problem.rank if redundant else None, careful)
    return frame.with_rows(rows[own:], None, careful) if problem.has_statistic else frame
