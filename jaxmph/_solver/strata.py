"""Sums within strata, without a dense Z."""

import jax
import numpy as np
from jax import Array

from .._runtime.arrays import AnyArray, RowResults, Rows, array_module, record, static
from .._runtime.namespace import on_numpy, xp

SHORT = 16  # cells: NumPy sums such runs far more slowly than BLAS multiplies them


@record
class Strata:
    """A partition of the first ``cells`` variables into consecutive runs."""

    index: AnyArray | None  # each cell's stratum; None when all strata have one size
    count: int = static()
    cells: int = static()

    def total(self, x: Array) -> Array:
        """Each variable's stratum total, broadcastable to ``x`` of shape (..., variables, B)."""
        if x.shape[-2] > self.cells:  # each slack variable stands alone
            cells, slacks = x[..., : self.cells, :], x[..., self.cells :, :]
            return xp.concatenate([xp.broadcast_to(self.total(cells), cells.shape), slacks], -2)
        if self.count == 1:
            return x.sum(-2, keepdims=True)
        if self.index is None:
            size = self.cells // self.count
            if on_numpy() and x.shape[-1] == 1 and size <= SHORT:
                return (x.reshape(-1, size) @ np.ones((size, size))).reshape(x.shape)
            grouped = x.reshape(*x.shape[:-2], self.count, size, x.shape[-1])
            return grouped.sum(-2).repeat(size, -2)
        if on_numpy():
            firsts = np.searchsorted(self.index, np.arange(self.count))
            return xp.take(np.add.reduceat(x, firsts, -2), self.index, -2)
        sums = jax.ops.segment_sum(xp.moveaxis(x, -2, 0), self.index, self.count, True)
        return xp.moveaxis(sums[self.index], 0, -2)


def stratum_sums(x: AnyArray, stratum: np.ndarray) -> RowResults:
    """From (..., variables) to (..., strata), for variables that are ordered by ``stratum``."""
    count = int(stratum[-1]) + 1
    if count == 1:
        return x.sum(-1, keepdims=True)
    if isinstance(x, np.ndarray):
        return np.add.reduceat(x, np.searchsorted(stratum, np.arange(count)), axis=-1)
    return xp.moveaxis(jax.ops.segment_sum(xp.moveaxis(x, -1, 0), stratum, count, True), 0, -1)


def with_totals(x: AnyArray, like: AnyArray, stratum: np.ndarray, held: AnyArray) -> Rows:
    """Rows rescaled so that the strata of the ``held`` variables have the totals of ``like``."""
    library = array_module((x, like))
    own, wanted = (stratum_sums(each, stratum)[..., stratum] for each in (x, like))
    return x * library.where(held, wanted / library.where(own > 0, own, 1.0), 1.0)
