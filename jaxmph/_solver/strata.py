"""Sums within strata, without a dense Z."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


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
