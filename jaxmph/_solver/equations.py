"""The functions of one table that the solver evaluates, and their derivatives from autodiff."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .._runtime.arrays import record, static
from .._runtime.per_table import per_table
from .kinks import on_piece

# A function of the cells. As part of a problem it is a pytree, so that its arrays are data.
Function = Callable[[Array], Array]


@record
class Equations:
    """Each method takes one table's scaled variables and, if it is confined, its piece."""

    constraints: Function
    statistic: Function | None
    cells: int = static()
    slacks: int = static()
    confined: bool = static()
    reverse: bool = static()

    def functions(self, cells: Array) -> tuple[Array, ...]:
        """The constraints and, if there is one, the statistic."""
        values = self.constraints(cells)
        return (values,) if self.statistic is None else (values, self.statistic(cells))

    def rows_at(self, cells: PyTree, *piece: Array) -> tuple[Array, ...]:
        """The same on the piece, whose margins end the constraints."""
        if not self.confined:
            return self.functions(cells)
        choices, idle = piece
        with on_piece(choices) as trail:
            values, *statistic = self.functions(cells)
        return jnp.concatenate([values, jnp.where(idle, 1.0, trail.margins)]), *statistic

    def residuals(self, x: Array, *piece: Array) -> Array:
        """Every constraint, and then the statistic."""
        values, *statistic = self.rows_at(x[: self.cells], *piece)
        if self.slacks:
            values -= jnp.pad(x[self.cells :], (len(values) - self.slacks, 0))
        return jnp.concatenate([values, *statistic])

    def linearised(self, x: Array, *piece: Array) -> tuple[Array, Array]:
        return with_jacobian(self.residuals, self.reverse)(x, *piece)

    def slope(self, direction: Array, x: Array, *piece: Array) -> Array:
        return jax.jvp(lambda x: self.residuals(x, *piece), (x,), (direction,))[1]

    def force(self, x: Array, multipliers: Array, *piece: Array) -> Array:
        """∇(λ'h)."""
        derivative = jax.grad if self.reverse else jax.jacfwd
        return derivative(lambda x: jnp.sum(multipliers * self.residuals(x, *piece)))(x)

    def bend(self, direction: Array, x: Array, multipliers: Array, *piece: Array) -> Array:
        """∇²(λ'h) times a direction."""
        return jax.jvp(lambda x: self.force(x, multipliers, *piece), (x,), (direction,))[1]


def with_jacobian(function: Callable, reverse: bool) -> Callable[..., tuple[Array, Array]]:
    """x ↦ (f(x), ∂f/∂x), in reverse mode where that is allowed and has fewer passes to make.

    Further arguments are passed on to the function.
    """

    def evaluate(x: Array, *others: Array) -> tuple[Array, Array]:
        if reverse:
            values, pullback = jax.vjp(lambda x: function(x, *others), x)
            if values.size == 1:
                return values, pullback(np.ones(1))[0][None]
            if values.size <= x.size:
                return values, jax.vmap(pullback)(np.eye(values.size))[0]
        jacobian, values = jax.jacfwd(lambda x: (function(x, *others),) * 2, has_aux=True)(x)
        return values, jacobian

    return evaluate


def value_of(function: Function, x: Array) -> Array:
    return function(x)


def slope_of(function: Function, direction: Array, x: Array) -> Array:
    return jax.jvp(function, (x,), (direction,))[1]


def gradient_of(function: Function, weights: Array, x: Array) -> Array:
    """Of a weighted sum of the components."""
    return jax.vjp(function, x)[1](weights)[0]


def _in_either_mode(function: Function, x: Array) -> tuple[Array, Array]:
    return with_jacobian(function, reverse=True)(x)


def _in_forward_mode(function: Function, x: Array) -> tuple[Array, Array]:
    return with_jacobian(function, reverse=False)(x)


def jacobian_of(reverse: bool) -> Callable[[Function, Array], tuple[Array, Array]]:
    return _in_either_mode if reverse else _in_forward_mode


def values_at(function: Function, x: Array) -> Array:
    """For a chunk of tables."""
    return per_table(value_of, function)(x)


def _no_values(x: Array) -> Array:
    return x[:0]


no_values = jax.tree_util.Partial(_no_values)
