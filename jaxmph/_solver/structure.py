"""Blocks and a border: the shape of most large models.

Each block is a few cells with constraints of their own, such as a layer, a subject or a symmetric
pair. The blocks are tied by a few coefficients, and by a few constraints on all the cells.
"""

from typing import Any

from jax import Array
from jaxtyping import Bool, Float, Int

from .. import _tolerances as tol
from .._runtime.arrays import record, static
from .._runtime.namespace import on_numpy, xp


@record
class Arrangement:
    """Blocks that are not equal runs of consecutive cells."""

    cells: Int[Any, "size count"]  # -1 where a block is smaller
    places: Int[Any, " cells"]  # of each cell in that array, flattened; -1 if it is in no block


@record
class Blocks:
    """The constraints begin with ``slots`` rows for each block, slot by slot; a slot that a block
    does not need is zero. They are held in the ``span`` of the coefficients, rather than at zero.
    The other constraints are the border."""

    span: Float[Any, "coefficients rows"]  # orthonormal
    arrangement: Arrangement | None
    # The cells of each imposed total that spans blocks, unless the constraints keep it as a
    # loglinear model does.
    spanning: Bool[Any, "totals cells"] | None
    count: int = static()
    size: int = static()  # the cells of the largest
    holds_strata: bool = static()  # does every stratum lie inside one block?
    # Is the model a regression, with many blocks for each parameter that it leaves free?
    pooled: bool = static(default=False)
    implied: int = static(default=0)  # how many spanning totals, the last, follow from the rest

    @property
    def rows(self) -> int:
        return self.span.shape[1]

    @property
    def slots(self) -> int:
        return self.rows // self.count

    @property
    def keeps_totals(self) -> bool:
        """Is it left to the constraints themselves to keep any totals that are imposed?"""
        return self.spanning is None and not self.holds_strata

    def split(self, x: Array) -> Array:
        """From (..., variables, B) to (..., size, count * B)."""
        leading, width = x.shape[:-2], x.shape[-1]
        if self.arrangement is None:
            x = x[..., : self.count * self.size, :].reshape(*leading, self.count, self.size, width)
            x = xp.swapaxes(x, -3, -2).copy()  # so that NumPy's loops run along the blocks
        else:
            x = _taken(x, self.arrangement.cells)
        return x.reshape(*leading, self.size, self.count * width)

    def join(self, x: Array, variables: int) -> Array:
        """The reverse, with zero for the variables of no block."""
        leading, width = x.shape[:-2], x.shape[-1] // self.count
        x = x.reshape(*leading, self.size, self.count, width)
        if self.arrangement is None:
            x = xp.swapaxes(x, -3, -2)
        x = x.reshape(*leading, self.count * self.size, width)
        if self.arrangement is not None:
            x = _taken(x, self.arrangement.places)
        others = variables - x.shape[-2]
        return xp.concatenate([x, xp.zeros((*leading, others, width))], -2) if others else x

    def sums(self, x: Array) -> Array:
        """From (..., variables, B) to (..., count * B)."""
        if on_numpy() and self.arrangement is None and x.shape[-2:] == (self.count * self.size, 1):
            return x.reshape(*x.shape[:-2], self.count, self.size) @ xp.ones(self.size)
        return self.split(x).sum(-2)

    def by_slot(self, x: Array) -> Array:
        """From (..., rows, B) to (..., slots, count * B)."""
        return x.reshape(*x.shape[:-2], self.slots, self.count * x.shape[-1])

    def by_row(self, x: Array) -> Array:
        return x.reshape(*x.shape[:-2], self.rows, x.shape[-1] // self.count)

    def overlaid(self, values: Array) -> Array:
        """For one table: the sum of each slot over the blocks, and then the border. The blocks
        share no cells, so the gradient of a sum holds those of all its terms."""
        own, border = xp.split(values, [self.rows])
        return xp.concatenate([own.reshape(self.slots, self.count).sum(1), border])

    def explains(self, slopes: Array, gradients: Array, change: Array) -> Array:
        """For each row: is its true slope along a change that of its overlaid gradient?"""
        terms, slopes = gradients * change, self.by_slot(slopes)
        stray = abs(slopes - self.sums(terms)) > tol.SAME_SLOPE * self.sums(abs(terms))
        # Rounding in other blocks may have been laid over a slot that is not used.
        return self.by_row(~stray | (slopes == 0))

    def unexplained(self, values: Array) -> Array:
        """What the coefficients leave of the blocks' rows, and then the border as it is."""
        own = values[: self.rows]
        return xp.concatenate([own - self.span.T @ (self.span @ own), values[self.rows :]])


def _taken(x: Array, index: Array) -> Array:
    return xp.where(index[..., None] < 0, 0.0, xp.take(x, index, -2, mode="clip"))
