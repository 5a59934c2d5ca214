"""Three ways to hold an orthonormal set of directions that constraints forbid."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, Gradients
from .._runtime.namespace import settled, xp
from .linalg import apply, dot, orthonormalise

Project = Centre = Callable[[Array], Array]


class DenseNormals(NamedTuple):
    """One row over all the variables for each independent constraint."""

    basis: Array  # (r, variables, B)
    transform: Array  # (r, q, B) takes the constraints to that basis

    @classmethod
    def of(
        cls, rows: Gradients, lengths: Array, project: Project, rank: int | None, careful: bool
    ) -> "DenseNormals":
        """The normals that ``rows`` add to those which ``project`` removes."""
        rows = settled(project(rows))
        basis, transform = orthonormalise(rows, lengths, rank)
        if rank:
            # A subset of redundant constraints can hold where the rest fail, so fit all of them.
            scale = xp.where(lengths > 0, 1 / xp.where(lengths > 0, lengths, 1.0), 0.0)
            overlaps = apply(rows, basis) * scale
            transform = orthonormalise(overlaps, xp.zeros_like(basis[:, 0]))[0] * scale
            basis = apply(rows.swapaxes(0, 1), transform)
        if careful or rank:
            basis, again = orthonormalise(project(basis), xp.ones_like(basis[:, 0]))
            transform = apply(transform.swapaxes(0, 1), again)
        return cls(basis, transform)

    @property
    def sizes(self) -> tuple[int, int]:
        """How many coordinates and how many constraints."""
        return self.transform.shape[0], self.transform.shape[1]

    def coordinates(self, u: Array) -> Array:
        return apply(self.basis, u)

    def lift(self, coordinates: Array) -> Array:
        return apply(self.basis.swapaxes(0, 1), coordinates)

    def whiten(self, values: Array) -> Array:
        return apply(self.transform, values)

    def weigh(self, coordinates: Array) -> Array:
        """The transpose of ``whiten``."""
        return apply(self.transform.swapaxes(0, 1), coordinates)

    def leverage(self, centre: Centre, _: Array) -> Array:
        """The diagonal of the projection on the normals, between two applications of ``centre``.

        The second argument is that diagonal for the projection on every direction.
        """
        return (centre(self.basis) ** 2).sum(0)


class LinkNormals(NamedTuple):
    """For L = Xβ where each group of cells has its own few components of L.

    The normals are those of holding all of L, group by group, less the directions that β frees.
    Neither U nor the full Jacobian is formed.
    """

    local: DenseNormals  # with the groups beside the tables on the last axis
    freed: Array  # (coefficients, components, B) orthonormal, in the local coordinates
    groups: int

    @classmethod
    def of(cls, rows: Gradients, span: AnyArray, groups: int, careful: bool) -> "LinkNormals":
        """``rows`` (slots, cells, B) overlays the groups' gradients; ``span`` is a basis of X."""
        rows = _split(rows, groups)
        local = DenseNormals.of(rows, xp.sqrt(dot(rows, rows)), lambda x: x, None, careful)
        columns = xp.broadcast_to(span.T[:, :, None], (*span.T.shape, rows.shape[-1] // groups))
        columns = _join(local.whiten(_split(columns, groups)), groups)
        freed = DenseNormals.of(columns, xp.zeros_like(columns[:, 0]), lambda x: x, None, careful)
        return cls(local, freed.basis, groups)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.freed.shape[1], self.freed.shape[1]

    def coordinates(self, u: Array) -> Array:
        return self._bind(self._locally(self.local.coordinates, u))

    def lift(self, coordinates: Array) -> Array:
        return self._locally(self.local.lift, coordinates)

    def whiten(self, values: Array) -> Array:
        return self._bind(self._locally(self.local.whiten, values))

    def weigh(self, coordinates: Array) -> Array:
        return self._locally(self.local.weigh, self._bind(coordinates))

    def leverage(self, centre: Centre, everything: Array) -> Array:
        held = _join(self.local.basis, self.groups)
        freed = (centre(self.lift(self.freed)) ** 2).sum(0)
        if self.groups < held.shape[1]:  # the groups are the strata
            return (centre(held) ** 2).sum(0) - freed
        return everything - freed

    def _locally(self, operation: Project, x: Array) -> Array:
        return _join(operation(_split(x, self.groups)), self.groups)

    def _bind(self, coordinates: Array) -> Array:
        return coordinates - apply(self.freed.swapaxes(0, 1), apply(self.freed, coordinates))


def has_effect(lengths: AnyArray) -> AnyArray:
    """For the lengths of parameters' columns, on the first axis: is each more than rounding?"""
    return lengths > tol.NO_EFFECT * lengths.max(0)


class SpanNormals(NamedTuple):
    """For p = f(θ): every direction that keeps the totals but that θ does not free."""

    freed: DenseNormals
    keep_totals: Project

    @classmethod
    def of(cls, columns: Array, keep_totals: Project) -> "SpanNormals":
        lengths = xp.sqrt(dot(columns, columns))
        columns = xp.where(has_effect(lengths)[:, None], columns, 0.0)
        lengths = tol.LOOSE_RANK * lengths  # θ is found less exactly than a table
        return cls(DenseNormals.of(columns, lengths, keep_totals, None, careful=True), keep_totals)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.freed.basis.shape[1], self.freed.basis.shape[1]

    def coordinates(self, u: Array) -> Array:
        return self.keep_totals(u) - self.freed.lift(self.freed.coordinates(u))

    def lift(self, coordinates: Array) -> Array:
        return coordinates

    def whiten(self, values: Array) -> Array:
        return values

    def weigh(self, coordinates: Array) -> Array:
        return coordinates

    def leverage(self, centre: Centre, everything: Array) -> Array:
        return everything - self.freed.leverage(centre, everything)


def _split(x: Array, groups: int) -> Array:
    """From (..., groups * size, B) to (..., size, groups * B)."""
    *leading, length, tables = x.shape
    x = x.reshape(*leading, groups, length // groups, tables).swapaxes(-3, -2)
    return x.reshape(*leading, length // groups, groups * tables)


def _join(x: Array, groups: int) -> Array:
    *leading, size, width = x.shape
    x = x.reshape(*leading, size, groups, width // groups).swapaxes(-3, -2)
    return x.reshape(*leading, groups * size, width // groups)
