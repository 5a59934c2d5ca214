"""Small tables repeat, so find the distinct ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .arrays import RowFlags, RowResults, Rows, RowValues, array_module


class Repeats(NamedTuple):
    """How the tables of a block share rows."""

    weights: RowValues  # the tables that each row stands for
    rows: RowValues | None = None  # of each table; None if each has its own

    def spread(self, values: RowResults) -> RowResults:
        """From a value for each row to one for each table."""
        return values if self.rows is None else values.take(self.rows, 0)


def distinct(y: Rows) -> tuple[np.ndarray, Repeats]:
    """The first table of each kind, and how they repeat."""
    order, new = _ranked(y)
    rows = np.empty(len(y), int)
    rows[order] = new.cumsum() - 1
    return order[new], Repeats(np.bincount(rows).astype(float), rows)


@jax.jit
def distinct_in_place(y: Array) -> tuple[Array, Repeats]:
    """For an accelerator: the same rows, with NaN in place of each repeat."""
    order, new = _ranked(y)
    leaders = order[jax.lax.cummax(jnp.where(new, jnp.arange(len(y)), 0))]
    rows = jnp.zeros(len(y), int).at[order].set(leaders)
    weights = jnp.zeros(len(y)).at[rows].add(~jnp.isnan(y[:, 0]))
    return jnp.where(weights[:, None] > 0, y, jnp.nan), Repeats(weights, rows)


def _ranked(y: Rows) -> tuple[RowValues, RowFlags]:
    """An order in which equal tables are together, and whether each then differs from the last."""
    library = array_module(y)
    keys = library.einsum("tc,c->t", y, np.random.default_rng(0).random(y.shape[1]))
    order = library.argsort(keys)
    ranked = y.take(order, 0)
    changes = library.einsum("tc->t", abs(ranked[1:] - ranked[:-1])) != 0
    return order, library.concatenate([library.ones(1, bool), changes])
