"""Sums within strata, without a dense Z."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._runtime.arrays import AnyArray, RowResults, Rows, array_module


class Strata(eqx.Module):
    """A partition of the first ``cells`` variables into consecutive runs."""

    index: ArrayLike | None  # each cell's stratum; None when all strata have one size
    count: int = eqx.field(static=True)
    cells: int = eqx.field(static=True)

    def total(self, x: Array) -> Array:
        """Each variable's stratum total, broadcastable to ``x`` of shape (..., variables, B)."""
        if x.shape[-2] > self.cells:  # each slack variable stands alone
            cells, slacks = jnp.split(x, [self.cells], -2)
            return jnp.concatenate([jnp.broadcast_to(self.total(cells), cells.shape), slacks], -2)
        if self.count == 1:
            return x.sum(-2, keepdims=True)
        if self.index is None:
            grouped = x.reshape(*x.shape[:-2], self.count, self.cells // self.count, x.shape[-1])
            return jnp.broadcast_to(grouped.sum(-2, keepdims=True), grouped.shape).reshape(x.shape)
        sums = jax.ops.segment_sum(jnp.moveaxis(x, -2, 0), self.index, self.count, True)
        return jnp.moveaxis(sums[self.index], 0, -2)


def stratum_sums(x: AnyArray, stratum: np.ndarray) -> RowResults:
    """From (..., variables) to (..., strata), for variables that are ordered by ``stratum``."""
    count = int(stratum[-1]) + 1
    if count == 1:
        return x.sum(-1, keepdims=True)
    if isinstance(x, np.ndarray):
        return np.add.reduceat(x, np.searchsorted(stratum, range(count)), axis=-1)
    return jnp.moveaxis(jax.ops.segment_sum(jnp.moveaxis(x, -1, 0), stratum, count, True), 0, -1)


def with_totals(x: AnyArray, like: AnyArray, stratum: np.ndarray, held: AnyArray) -> Rows:
    """Rows rescaled so that the strata of the ``held`` variables have the totals of ``like``."""
    xp = array_module((x, like))
    own, wanted = (stratum_sums(each, stratum)[..., stratum] for each in (x, like))
    return x * xp.where(held, wanted / xp.where(own > 0, own, 1.0), 1.0)
