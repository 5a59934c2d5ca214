"""What the solver is asked: maximise Σ (y log m - m) subject to h(m) = 0 and some totals.

The variables are the possible cells, ordered by stratum, and then one slack for each inequality.
A slack is an empty cell that costs nothing: g(m) ≥ 0 is g(m) - s = 0 with s ≥ 0.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .kinks import Smoothness, on_piece
from .lanes import per_table
from .strata import Strata

# A function of the cells. As part of a problem it is a pytree, so that its arrays are data.
Function = Callable[[Array], Array]
Geometry = Literal["linear", "loglinear", "curved"]

# What functions of counts see of the made-up total of an empty stratum: nothing beside any count.
UNSEEN = 1e-30


class Tables(NamedTuple):
    """The data of a chunk of tables."""

    counts: Array  # (variables, B), zero for slacks
    totals: Array  # each variable's observed stratum total; that of an empty stratum is made up
    size: Array  # (B,) the total count
    aim: Any  # the value that a problem's statistic is held at, or what its end needs
    # For a problem on one piece: the choices, and the margins that are zero on every table.
    piece: tuple[Array, ...] = ()

    def pseudo_counts(self, barrier: Array) -> Array:
        return jnp.where(self.counts > 0, 0.0, barrier)


class GroupedLink(eqx.Module):
    """Says that the constraints are a link, to be held in the span of X rather than at zero.

    The cells fall in equal consecutive groups, and so do the components that depend on them.
    The groups are the strata, or else single cells, and then the model must itself keep the
    imposed totals, as a loglinear model does.
    """

    span: Any  # (components, rank of X)
    groups: int = eqx.field(static=True)


class Written(eqx.Module):
    """The constraints as the user wrote them, where the solver works with an equivalent."""

    constraints: Function
    noise: Any = 0.0  # for each, the rounding error that it has if it is zero on every table


class Problem(eqx.Module):
    """A model for tables of one shape."""

    constraints: Function  # the equalities, then the inequalities
    strata: Strata
    held: Any  # (variables,) is its stratum's total imposed? None means all are
    needed: Any  # (variables,) must its stratum have counts? None means none must
    anchor: Any  # (variables,) a table in the interior of the model, if one is known
    rows: int = eqx.field(static=True)  # how many constraints
    slacks: int = eqx.field(static=True)
    on_probabilities: bool = eqx.field(static=True)
    rank: int | None = eqx.field(static=True)  # of the constraints on the model, if redundant
    geometry: Geometry = eqx.field(static=True)
    logarithmic: bool = eqx.field(static=True)  # nearer to linear in log m than in m?
    reverse: bool = eqx.field(static=True)  # may derivatives use reverse mode?
    link: GroupedLink | None = None
    written: Written | None = None
    sees_totals: bool = eqx.field(static=True, default=False)  # may functions depend on them?
    smoothness: Smoothness = eqx.field(static=True, default=Smoothness())
    # Is it confined to one piece? Then the margins of its kinks are its last inequalities.
    confined: bool = eqx.field(static=True, default=False)
    # In place of constraints, p = family(θ). The aim is then θ, and the anchor holds its starts.
    family: Function | None = None
    # One more constraint: that this scalar equals the aim or, given an end, that the test
    # statistic end(problem, tables, m) equals its critical value.
    statistic: Function | None = None
    end: Callable[["Problem", Tables, Array], Array] | None = eqx.field(static=True, default=None)

    @property
    def cells(self) -> int:
        return self.strata.cells

    @property
    def is_cell(self) -> np.ndarray:
        return (np.arange(self.cells + self.slacks) < self.cells)[:, None]

    def unconstrained(self) -> "Problem":
        """The saturated model under the same plan."""
        held = None if self.held is None else self.held[: self.cells]
        nothing = jax.tree_util.Partial(_no_constraints)
        changes = {"rows": 0, "slacks": 0, "rank": None, "needed": None, "geometry": "linear"}
        changes |= {"link": None, "family": None, "written": None, "smoothness": Smoothness()}
        return dataclasses.replace(self, constraints=nothing, held=held, **changes)

    @property
    def margins(self) -> int:
        """How many of the inequalities confine it to a piece."""
        return self.smoothness.margins if self.confined else 0

    def confine(self, confined: bool = True) -> "Problem":
        """The same problem on one piece, which the tables name; or on all of them again."""
        more = self.smoothness.margins * confined - self.margins
        if not more:
            return self
        variables = self.cells + self.slacks + more

        def resized(x: Any) -> Array:
            return jnp.pad(x, (0, max(more, 0)))[:variables]

        return dataclasses.replace(
            self,
            held=resized(jnp.ones(self.cells, bool) if self.held is None else self.held),
            needed=None if self.needed is None else resized(self.needed),
            anchor=resized(self.anchor),
            rows=self.rows + more,
            slacks=self.slacks + more,
            rank=None if self.rank is None else self.rank + more,
            confined=confined,
        )

    def mass(self, m: Array) -> Array:
        """The expected counts among the variables."""
        return jnp.where(self.is_cell, m, 0.0) if self.slacks else m

    def tables(self, counts: Array, aim: Any = None, piece: tuple = ()) -> Tables:
        size = counts.sum(0)
        totals = self.strata.total(counts)
        size = jnp.where(size > 0, size, 1.0)
        return Tables(counts, jnp.where(totals > 0, totals, size), size, aim, piece)

    def where_held(self, x: Array, otherwise: Array | float) -> Array:
        return x if self.held is None else jnp.where(self.held[:, None], x, otherwise)

    def made_up(self, counts: Array) -> Array:
        """The cells of empty strata whose totals are imposed. They hold mass only as a device."""
        return self.where_held(self.strata.total(counts) == 0, False)

    def rescale(self, m: Array, tables: Tables) -> Array:
        """Give ``m`` the totals that are imposed."""
        return m * self.where_held(tables.totals / self.strata.total(m), 1.0)

    def scale(self, tables: Tables) -> Array | float:
        """The factor that takes the variables to the functions' argument."""
        if self.sees_totals and self.strata.count > 1:
            return jnp.where(self.made_up(tables.counts), UNSEEN, 1.0)
        if not self.on_probabilities:
            return 1.0
        # Dividing by the observed totals, which are imposed, keeps a linear function of p linear.
        return jnp.where(self.is_cell, 1 / tables.totals, 1.0) if self.slacks else 1 / tables.totals

    def functions(self, cells: Array) -> tuple[Array, ...]:
        """The constraints at one table's scaled cells and, if there is one, the statistic."""
        return tuple(f(cells) for f in (self.constraints, self.statistic) if f is not None)

    def rows_at(self, cells: Any, *piece: Array) -> tuple[Array, ...]:
        """The same on the piece that it is confined to, whose margins end the constraints."""
        if not self.confined:
            return self.functions(cells)
        choices, idle = piece
        with on_piece(choices) as trail:
            values, *statistic = self.functions(cells)
        return jnp.concatenate([values, jnp.where(idle, 1.0, trail.margins)]), *statistic

    def residuals(self, x: Array, *piece: Array) -> Array:
        """Every constraint at one table's scaled variables, and then the statistic."""
        values, *statistic = self.rows_at(x[: self.cells], *piece)
        if self.slacks:
            values -= jnp.pad(x[self.cells :], (len(values) - self.slacks, 0))
        return jnp.concatenate([values, *statistic])

    def values(self, m: Array, tables: Tables) -> Array:
        """The residuals, of shape (q, B)."""
        return per_table(self.residuals)(m * self.scale(tables), *tables.piece)

    def linearise(self, m: Array, tables: Tables) -> tuple[Array, Array]:
        """The residuals and their Jacobian in m, of shape (q, variables, B)."""
        scale = self.scale(tables)
        if self.link is None:
            linearised = per_table(with_jacobian(self.residuals, self.reverse))
            values, jacobian = linearised(m * scale, *tables.piece)
            return values, jacobian * scale
        groups, components = self.link.groups, len(self.link.span)

        def overlaid(x: Array) -> Array:  # the groups share no cells, so one pass serves them all
            link, statistic = jnp.split(self.residuals(x), [components])
            return jnp.concatenate([link.reshape(groups, -1).sum(0), statistic])

        jacobian = per_table(with_jacobian(overlaid, self.reverse))(m * scale)[1]
        return self.values(m, tables), jacobian * scale

    def force(self, x: Array, multipliers: Array, *piece: Array) -> Array:
        """∇(λ'h) at one table's scaled variables."""
        derivative = jax.grad if self.reverse else jax.jacfwd
        return derivative(lambda x: jnp.sum(multipliers * self.residuals(x, *piece)))(x)

    def curvature(self, m: Array, tables: Tables, multipliers: Array) -> Function:
        """The map from directions (k, variables, B) to their products with ∇²(λ'h)."""
        scale = self.scale(tables)

        def products(x: Array, multipliers: Array, directions: Array, *piece: Array) -> Array:
            product = jax.linearize(lambda x: self.force(x, multipliers, *piece), x)[1]
            return jax.vmap(product)(directions)

        mapped = per_table(products)
        return lambda v: scale * mapped(m * scale, multipliers, v * scale, *tables.piece)


def _no_constraints(x: Array) -> Array:
    return x[:0]


def with_jacobian(function: Callable, reverse: bool) -> Callable[..., tuple[Array, Array]]:
    """x ↦ (f(x), ∂f/∂x), in reverse mode where that is allowed and has fewer passes to make.

    Further arguments are passed on to the function.
    """

    def evaluate(x: Array, *others: Array) -> tuple[Array, Array]:
        if reverse:
            values, pullback = jax.vjp(lambda x: function(x, *others), x)
            if values.size <= x.size:
                return values, jax.vmap(pullback)(np.eye(values.size))[0]
        jacobian, values = jax.jacfwd(lambda x: (function(x, *others),) * 2, has_aux=True)(x)
        return values, jacobian

    return evaluate
