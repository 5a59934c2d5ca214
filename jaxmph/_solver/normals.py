"""Ways to hold an orthonormal set of directions that constraints forbid."""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, Gradients, Variables
from .._runtime.namespace import on_numpy, settled, xp
from .linalg import apply, dot, orthonormalise
from .strata import Strata
from .structure import Blocks

Project = Callable[[Array], Array]
Terms = list[tuple[float, Array]]  # (sign, rows), which add sign times rows' rows to a projection


class Centring(NamedTuple):
    """If it is ``active``, it removes from each row its part along every stratum's total."""

    strata: Strata
    unit: Variables  # those directions, side by side
    active: bool

    def __call__(self, rows: Array) -> Array:
        return rows - self.unit * self.strata.total(self.unit * rows) if self.active else rows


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
        if rank or (careful and not (on_numpy() and _plainly_apart(rows, lengths, transform))):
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

    def leverage(self, centre: Centring) -> Array:
        """The diagonal of the projection on the normals, between two applications of ``centre``."""
        return (centre(self.basis) ** 2).sum(0)

    def dense_terms(self) -> Terms:
        """The projection on the normals, but for any part that stays within blocks."""
        return [(1.0, self.basis)]


def _plainly_apart(rows: Gradients, lengths: Array, transform: Array) -> bool:
    lengths = lengths if lengths.any() else xp.sqrt(dot(rows, rows))
    return bool(abs(transform * lengths).max(initial=0.0) < 1 / tol.PLAINLY_APART)


class BlockNormals(NamedTuple):
    """Those of holding every row of each block, less the directions that the coefficients free.

    Time and memory grow only as the number of blocks.
    """

    blocks: Blocks
    local: DenseNormals  # with the blocks beside the tables on the last axis
    freed: Array  # (coefficients, rows, B) orthonormal, in the local coordinates
    variables: int

    @classmethod
    def of(cls, blocks: Blocks, rows: Gradients, project: Project, careful: bool) -> "BlockNormals":
        """``rows`` (slots, variables, B) overlays the blocks' gradients."""
        variables, width = rows.shape[1:]
        own = blocks.split(project(rows) if blocks.holds_strata else rows)
        local = DenseNormals.of(own, xp.sqrt(blocks.sums(rows * rows)), _as_it_is, None, careful)
        columns = xp.broadcast_to(blocks.span[:, :, None], (*blocks.span.shape, width))
        columns = blocks.by_row(local.whiten(blocks.by_slot(columns)))
        freed = DenseNormals.of(columns, xp.zeros_like(columns[:, 0]), _as_it_is, None, careful)
        return cls(blocks, local, freed.basis, variables)

    @property
    def sizes(self) -> tuple[int, int]:
        return self.blocks.rows, self.blocks.rows

    def coordinates(self, u: Array) -> Array:
        return self._bind(self.blocks.by_row(self.local.coordinates(self.blocks.split(u))))

    def lift(self, coordinates: Array) -> Array:
        return self.blocks.join(self.local.lift(self.blocks.by_slot(coordinates)), self.variables)

    def whiten(self, values: Array) -> Array:
        return self._bind(self.blocks.by_row(self.local.whiten(self.blocks.by_slot(values))))

    def weigh(self, coordinates: Array) -> Array:
        return self.blocks.by_row(self.local.weigh(self.blocks.by_slot(self._bind(coordinates))))

    def leverage(self, centre: Centring) -> Array:
        blocks, basis = self.blocks, self.local.basis
        held, freed = (
            blocks.join(basis, self.variables),
            (centre(self.lift(self.freed)) ** 2).sum(0),
        )
        if blocks.holds_strata or not centre.active:
            return (centre(held) ** 2).sum(0) - freed
        # Centring mixes the blocks, so expand the square. It needs each stratum's own projection.
        strata, unit = centre.strata, centre.unit
        numbers = xp.broadcast_to(xp.arange(len(unit))[:, None], unit.shape).astype(float)
        middles = strata.total(numbers) / strata.total(xp.ones_like(unit))
        stratum = blocks.split(xp.broadcast_to(middles, unit.shape))
        along = apply((stratum[:, None] == stratum).astype(float), basis * blocks.split(unit))
        projected = unit * blocks.join((basis * along).sum(0), self.variables)
        return (held**2).sum(0) - 2 * projected + unit**2 * strata.total(projected) - freed

    def dense_terms(self) -> Terms:
        return [(-1.0, self.lift(self.freed))]

    def within_blocks(self, u: Array) -> Array:
        """The rest of that projection."""
        return self.lift(self.blocks.by_row(self.local.coordinates(self.blocks.split(u))))

    def _bind(self, coordinates: Array) -> Array:
        return coordinates - apply(self.freed.swapaxes(0, 1), apply(self.freed, coordinates))


class KeepingTotals(NamedTuple):
    """The normals of blocks, turned so that they keep some totals that span the blocks.

    Turning would make them dense. So each total is instead one more coordinate, which is held at
    zero, and the coordinates are more than the directions that they describe.
    """

    inner: BlockNormals
    totals: DenseNormals  # what they add to the inner normals
    units: Gradients  # the directions of all of them, even of those that are implied
    coupling: Array  # (rows, totals, B) those in the inner coordinates

    @classmethod
    def of(cls, inner: BlockNormals, stretch: Variables, careful: bool) -> "KeepingTotals":
        members = inner.blocks.spanning
        assert members is not None
        members = xp.pad(members, [(0, 0), (0, len(stretch) - members.shape[1])])
        rows = members[..., None] * stretch
        units = rows / xp.sqrt(dot(rows, rows) + tol.TINY)[:, None]
        needed = units[: len(units) - inner.blocks.implied]

        def beside_blocks(u: Array) -> Array:
            return u - inner.lift(inner.coordinates(u))

        totals = DenseNormals.of(needed, xp.ones_like(needed[:, 0]), beside_blocks, None, careful)
        return cls(inner, totals, units, inner.coordinates(needed).swapaxes(0, 1))

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.coupling) + len(self.totals.basis), len(self.coupling)

    def coordinates(self, u: Array) -> Array:
        u = u - apply(self.units.swapaxes(0, 1), apply(self.units, u))
        return xp.concatenate([self.inner.coordinates(u), self.totals.coordinates(u)], -2)

    def lift(self, coordinates: Array) -> Array:
        own, added = self._parts(coordinates)
        return self.inner.lift(own) + self.totals.lift(added)

    def whiten(self, values: Array) -> Array:
        own = self.inner.whiten(values)
        added = self.totals.whiten(-apply(self.coupling.swapaxes(0, 1), own))
        return xp.concatenate([own, added], -2)

    def weigh(self, coordinates: Array) -> Array:
        own, added = self._parts(coordinates)
        return self.inner.weigh(own - apply(self.coupling, self.totals.weigh(added)))

    def leverage(self, centre: Centring) -> Array:
        together = self.inner.leverage(centre) + self.totals.leverage(centre)
        return together - (centre(self.units) ** 2).sum(0)

    def dense_terms(self) -> Terms:
        return [*self.inner.dense_terms(), *self.totals.dense_terms(), (-1.0, self.units)]

    def _parts(self, coordinates: Array) -> tuple[Array, Array]:
        rows = len(self.coupling)
        return coordinates[..., :rows, :], coordinates[..., rows:, :]


def _as_it_is(x: Array) -> Array:
    return x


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

    def leverage(self, centre: Centring) -> Array:
        return 1 - centre.unit**2 - self.freed.leverage(centre)


Normals = DenseNormals | BlockNormals | KeepingTotals | SpanNormals
