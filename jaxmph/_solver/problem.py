"""What the solver is asked: maximise Σ (y log m - m) subject to h(m) = 0 and some totals."""

import dataclasses
from collections.abc import Callable
from typing import Literal

import numpy as np
from jax import Array
from jaxtyping import Float

from .._runtime.arrays import AnyArray, Values, Variables, array_module, record, static
from .._runtime.per_table import per_direction, per_table
from .equations import Equations, Function, no_values, with_jacobian
from .kinks import Smoothness
from .likelihood import Tables
from .sampling import Sampling
from .structure import Blocks
from .systems import DENSE_ON_NUMPY

Geometry = Literal["linear", "loglinear", "curved"]
STATE_VECTORS = 8  # arrays of variables that any iteration holds

# How the constraints are given


@record
class General:
    """Each constraint is a row of a dense Jacobian."""


@record
class Family:
    """In place of constraints, p = function(θ)."""

    function: Function
    starts: Float[AnyArray, "starts parameters"]


@record
class Written:
    """The constraints as the user wrote them, where the solver works with an equivalent."""

    constraints: Function
    noise: AnyArray | float = (
        0.0  # for each, the rounding error that it has if it is zero on every table
    )


# What is sought


@record
class Maximum:
    """The likeliest table of the model."""


@record
class AtValue:
    """The likeliest one at which a scalar statistic has the tables' ``value``."""

    statistic: Function


@record
class AtEnd:
    """The same at the value where a test of it reaches the tables' critical value."""

    statistic: Function
    test: Callable[["Problem", Tables, Variables], tuple[Values, Variables]] = static()


@record
class Problem(Sampling):
    """A model for tables of one shape, and what is sought under it."""

    constraints: Function  # the equalities, then the inequalities
    anchor: Float[AnyArray, " variables"]  # a table to start from, inside the model if one is known
    rows: int = static()  # how many constraints
    rank: int = static()  # how many of them are independent on the model
    geometry: Geometry = static()
    logarithmic: bool = static()  # nearer to linear in log m than in m?
    reverse: bool = static()  # may derivatives use reverse mode?
    smoothness: Smoothness = static(default=Smoothness())
    structure: General | Blocks | Family = General()
    goal: Maximum | AtValue | AtEnd = Maximum()
    written: Written | None = None  # if they differ from ``constraints``
    # Is it confined to one piece? Then the margins of its kinks are its last inequalities.
    confined: bool = static(default=False)

    @property
    def in_blocks(self) -> bool:
        return isinstance(self.structure, Blocks)

    @property
    def blocks(self) -> Blocks:
        assert isinstance(self.structure, Blocks)
        return self.structure

    @property
    def block_rows(self) -> int:
        """The constraints that come before the border."""
        return self.structure.rows if isinstance(self.structure, Blocks) else 0

    @property
    def pooled(self) -> bool:
        return isinstance(self.structure, Blocks) and self.structure.pooled

    @property
    def scores_with_rates(self) -> bool:
        """Does scoring find which cells vanish? Among many blocks, some cell is always tiny."""
        return self.in_blocks and self.logarithmic

    @property
    def settles_zeros(self) -> bool:
        """Is scoring exact enough to take those cells to zero itself?"""
        return self.scores_with_rates and self.geometry == "loglinear"

    @property
    def parametric(self) -> bool:
        return isinstance(self.structure, Family)

    @property
    def family(self) -> Family:
        assert isinstance(self.structure, Family)
        return self.structure

    @property
    def has_statistic(self) -> bool:
        return not isinstance(self.goal, Maximum)

    @property
    def statistic(self) -> Function:
        assert not isinstance(self.goal, Maximum)
        return self.goal.statistic

    @property
    def holds_value(self) -> bool:
        return isinstance(self.goal, AtValue)

    @property
    def seeks_end(self) -> bool:
        return isinstance(self.goal, AtEnd)

    def end_test(self, tables: Tables, m: Variables) -> tuple[Values, Variables]:
        """The test statistic, and its gradient in m."""
        assert isinstance(self.goal, AtEnd)
        return self.goal.test(self, tables, m)

    @property
    def model(self) -> "Problem":
        """With no statistic, and on all its pieces."""
        return dataclasses.replace(self.confine(False), goal=Maximum())

    @property
    def is_free(self) -> bool:
        """Then the data are the fit."""
        return self.rows == 0 and not self.has_statistic

    def unconstrained(self) -> "Problem":
        """The saturated model under the same plan."""
        return dataclasses.replace(
            self.with_slacks(0),
            constraints=no_values,
            needed=np.zeros(self.cells, bool),
            rows=0,
            rank=0,
            geometry="linear",
            smoothness=Smoothness(),
            structure=General(),
            written=None,
        )

    def with_slacks(self, slacks: int) -> "Problem":
        """With room for this many inequalities. The constraints themselves are left as they are."""
        more = slacks - self.slacks
        if not more:
            return self

        def resized(x: AnyArray) -> AnyArray:
            return array_module(x).pad(x, (0, max(more, 0)))[: self.cells + slacks]

        return dataclasses.replace(
            self,
            held=resized(self.held),
            all_held=False,
            needed=resized(self.needed),
            anchor=resized(self.anchor),
            rows=self.rows + more,
            rank=self.rank + more,
            slacks=slacks,
        )

    @property
    def footprint(self) -> tuple[int, int]:
        """The variables of one table, and about how many numbers its iteration holds."""
        margins = self.smoothness.margins - self.margins  # that a piece will add
        variables = self.cells + self.slacks + margins
        square = variables if self.geometry == "curved" and variables <= DENSE_ON_NUMPY else 0
        rows = self.rows - self.block_rows + margins
        if self.in_blocks:
            rows = rows + self.blocks.slots + len(self.blocks.span)
        return variables, variables * (rows + square + STATE_VECTORS)

    @property
    def margins(self) -> int:
        """How many of the inequalities confine it to a piece."""
        return self.smoothness.margins if self.confined else 0

    def confine(self, confined: bool = True) -> "Problem":
        """The same problem on one piece, which the tables name; or on all of them again."""
        margins = self.smoothness.margins if confined else 0
        if margins == self.margins:
            return self
        resized = self.with_slacks(self.slacks - self.margins + margins)
        return dataclasses.replace(resized, confined=confined)

    @property
    def equations(self) -> Equations:
        statistic = self.statistic if self.has_statistic else None
        return Equations(
            self.constraints, statistic, self.cells, self.slacks, self.confined, self.reverse
        )

    def values(self, m: Variables, tables: Tables) -> Array:
        """The residuals, of shape (q, B)."""
        return per_table(Equations.residuals, self.equations)(m * self.scale(tables), *tables.piece)

    def linearise(self, m: Variables, tables: Tables) -> tuple[Array, Array]:
        """The residuals and their Jacobian in m, of shape (q, variables, B).

        The gradients of the blocks are overlaid, with one row for each slot.
        """
        scale, shared = self.scale(tables), [self.blocks] if self.in_blocks else []
        linearised = per_table(
            _overlaid if shared else Equations.linearised, self.equations, *shared
        )
        values, jacobian = linearised(m * scale, *tables.piece)
        return values, jacobian * scale

    def slope(self, m: Variables, tables: Tables, change: Variables) -> Array:
        """The residuals' derivative along a change, which owes nothing to any structure."""
        scale, slope = self.scale(tables), per_table(Equations.slope, self.equations)
        return slope(change * scale, m * scale, *tables.piece)

    def force(self, m: Variables, tables: Tables, multipliers: Array) -> Array:
        """∇(λ'h) in m."""
        scale, force = self.scale(tables), per_table(Equations.force, self.equations)
        return scale * force(m * scale, multipliers, *tables.piece)

    def curvature(self, m: Variables, tables: Tables, multipliers: Array) -> Function:
        """The map from directions (k, variables, B) to their products with ∇²(λ'h)."""
        scale, bend = self.scale(tables), per_direction(Equations.bend, self.equations)
        return lambda v: scale * bend(v * scale, m * scale, multipliers, *tables.piece)


def _overlaid(equations: Equations, blocks: Blocks, x: Array, *piece: Array) -> tuple[Array, Array]:
    overlaid = with_jacobian(
        lambda x: blocks.overlaid(equations.residuals(x, *piece)), equations.reverse
    )
    return equations.residuals(x, *piece), overlaid(x)[1]
