"""Small matrix products, written so that they vectorise across the tables of a chunk.

Left alone, XLA makes one library call for each table. A rewrite returns None to decline.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

SMALL = 4096  # multiplications


def _dot_general(left: Array, right: Array, *, dimension_numbers: tuple, **_: Any) -> Array | None:
    (left_summed, right_summed), (left_shared, right_shared) = dimension_numbers
    paired = len(left_summed) + len(left_shared)
    if left.dtype != float or right.dtype != float:
        return None
    if left.size * right.size > SMALL * math.prod(
        left.shape[a] for a in (*left_summed, *left_shared)
    ):
        return None
    left = jnp.moveaxis(left, (*left_summed, *left_shared), range(paired))
    right = jnp.moveaxis(right, (*right_summed, *right_shared), range(paired))
    rank = left.ndim + right.ndim - paired
    left, right = (
        jnp.expand_dims(left, range(left.ndim, rank)),
        jnp.expand_dims(right, range(paired, left.ndim)),
    )
    return (left * right).sum(range(len(left_summed)))


def product(matrix: Array, vector: Array) -> Array:
    return (matrix * vector).sum(1) if matrix.size <= SMALL else matrix @ vector


REWRITES: dict[str, Callable[..., Array | None]] = {"dot_general": _dot_general}
