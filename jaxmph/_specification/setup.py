"""A model made ready for tables of one shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np

from .._errors import InputError
from .._runtime.arrays import is_traced
from .._solver.equations import Function
from .._solver.problem import AtValue, Problem
from .._tables.layout import Layout
from .._tracing.snapshot import Memo
from .checks import capture_checked, require_order_zero, require_settled
from .functions import AtStructuralZeros, Component, Constraints, OfCells, WholeTable
from .limits import MOST_COVARYING_CELLS, require_piece_room
from .ordering import direction_of
from .patches import Patches, patches_of
from .predictor import Asked, Predictor, Statistic
from .probes import Probes
from .survey import geometry_of

Scale = Literal["p", "m"] | None
LONG_STATISTIC = 2**20  # entries of its Jacobian


class Description(NamedTuple):
    """What reports and warnings say of a model."""

    family: str  # "MPH", "HLP", "parametric" or "neither"
    direction: str  # the event and the groups of its functions
    layers: tuple[int, ...] | None  # the axes that tell its 2 x 2 tables apart, if they are known


@dataclass(frozen=True, eq=False, kw_only=True)
class Setup:
    layout: Layout
    scale: Scale
    probes: Probes
    problem: Problem
    shortcut: Problem | None  # if another problem has the same solutions, and finds them sooner
    constraints: Constraints  # as the user wrote them; the problem may hold a faster equivalent
    df: int | None  # None if the functions' data are traced, so that they could not be probed
    predictor: Predictor
    description: Description
    statistics: Memo[Statistic] = field(default_factory=lambda: Memo(16))
    _patches: Memo[tuple[Function, Patches | None]] = field(default_factory=lambda: Memo(8))

    @property
    def whole(self) -> "Setup":
        """The setup for all the cells."""
        return self

    @property
    def exact_search(self) -> bool:
        """Is a solution on these cells sure to hold for the whole table?"""
        return True

    @cached_property
    def traced(self) -> bool:
        return is_traced(self.arrays())

    def arrays(self) -> tuple:
        """The parts that a user's transformation may be tracing."""
        return self.problem, self.constraints, self.predictor.arrays()

    def with_arrays(self, arrays: tuple) -> Self:
        problem, constraints, predictor = arrays
        predictor = self.predictor.with_arrays(predictor)
        return replace(self, problem=problem, constraints=constraints, predictor=predictor)

    def saturated(self) -> Self:
        """No constraint, under the same plan."""
        return replace(self, problem=self.problem.unconstrained(), shortcut=None, df=0)

    def poisson(self, on_counts: bool) -> np.ndarray:
        """The variables whose totals the solver imposes, but which vary for these functions."""
        random = self.probes.held & ~self.layout.fixed[self.layout.stratum]
        return np.pad(random & (on_counts or self.scale != "p"), (0, self.problem.slacks))

    def statistic(self, function: Asked) -> Statistic:
        """Capture and check a user's function of the table, or look up "beta" or "link"."""
        if isinstance(function, str):
            return self._named(function, ())
        if isinstance(function, Statistic):
            return function
        if not callable(function):
            raise InputError(f"the statistic must be a function of the table, not {function!r}")
        return self.statistics.get(function, lambda: self._capture(function))

    def pinned(self, function: Asked) -> Asked:
        """The statistic as it is now, for use however its variables change later."""
        return function if isinstance(function, str) else self.whole.statistic(function)

    def patches(self, statistic: Statistic) -> Patches | None:
        """How a statistic's gradients can be overlaid, if it is long enough for that to matter."""
        function, size, problem = statistic.function, math.prod(statistic.shape), self.problem
        if size * problem.cells <= LONG_STATISTIC or not self.layout.complete or problem.parametric:
            return None
        if not statistic.smoothness.smooth or self.traced or is_traced(function):
            return None

        def find() -> tuple[Function, Patches | None]:
            with np.errstate(all="ignore"):  # the function is kept, so that its id cannot recur
                return function, patches_of(function, size, problem, self.probes)

        return self._patches.get((id(function), problem.in_blocks), find)[1]

    def quantity(self, name: str) -> Statistic:
        """A quantity that has a covariance matrix, by its name."""
        space = replace(self.layout.space, margins=None)
        size, place = (space.labels.cells,), replace(self.layout, space=space).placement
        if name in ("fitted", "residuals", "p") and size[0] > MOST_COVARYING_CELLS:
            raise InputError(
                f"the covariance matrix of {size[0]} cells is too large; use the standard errors, "
                "or pass a function"
            )
        if name in ("fitted", "residuals", "p"):
            return Statistic(
                WholeTable(place(0.0), self.problem.strata if name == "p" else None), size, True
            )
        return self._named(
            "link" if name == "link_residuals" else name, ("fitted", "residuals", "p")
        )

    def problem_with(self, statistic: Statistic, component: int) -> Problem:
        """The model's problem with one more constraint, on a component of a statistic."""
        geometry, logarithmic = statistic.form()
        if self.problem.rows:
            geometry = geometry if geometry == self.problem.geometry else "curved"
            logarithmic = self.problem.logarithmic
        problem = self.problem
        own = self.constraints.functions.smoothness  # even a saturated link is evaluated
        smoothness = own.joined(statistic.smoothness)
        require_piece_room(smoothness, problem.rows - problem.block_rows, self.layout.size)
        return replace(
            problem,
            smoothness=smoothness,
            goal=AtValue(Component(statistic.function, np.int64(component))),
            geometry=geometry,
            logarithmic=logarithmic,
            reverse=self.problem.reverse and statistic.reverse,
        )

    def _named(self, name: str, others: Sequence[str]) -> Statistic:
        if name not in self.predictor.choices:
            choices = "".join(f", {key!r}" for key in (*others, *self.predictor.choices))
            raise InputError(
                f"this model has no {name!r}; give one of: a function of the table{choices}"
            )
        return self.predictor.named(name)

    def _capture(self, function: Callable) -> Statistic:
        layout = self.layout
        program, readings = capture_checked(function, "the statistic", layout, self.probes)
        require_settled(readings, layout)
        placed = OfCells(layout.placement(), (program,))
        if layout.space.impossible is not None:
            placed = AtStructuralZeros(placed, OfCells(layout.placement(0.0), (program,)))
        if self.scale is None:
            require_order_zero(placed, program, self.probes)
        form = geometry_of(placed, [program], self.probes)
        return Statistic(
            placed,
            program.shape,
            program.reversible,
            form,
            program.smoothness,
            direction_of(readings),
        )
