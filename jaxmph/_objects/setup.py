"""A model made ready for tables of one shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from .._errors import InputError
from .._functions import probes as probing
from .._functions.probes import Probes
from .._functions.snapshot import Memo
from .._functions.survey import geometry_of
from .._solver.compiled import is_traced
from .._solver.kinks import Smoothness
from .._solver.problem import Function, Geometry, Problem
from .checks import capture_checked, require_order_zero, require_settled
from .design import Design, complement
from .functions import AtStructuralZeros, Cells, Component, Constraints, OfCells
from .layout import Layout, Subset
from .ordering import direction_of
from .placement import replace_placements

T = TypeVar("T")
Scale = Literal["p", "m"] | None
MOST_CONSTRAINTS = 5000
MOST_DERIVATIVES = 2**27
MOST_MARGINS = 4096


class Statistic(NamedTuple):
    """A function of the solver's variables, flattened."""

    function: Function
    shape: tuple[int, ...]
    reverse: bool  # may its derivatives use reverse mode?
    form: Callable[[], tuple[Geometry, bool]] = lambda: ("curved", False)
    smoothness: Smoothness = Smoothness()
    direction: str = ""  # the event and the groups


Asked = Callable | str | Statistic  # a user's function, a name, or a function already captured


def _unwatched(*_: Any) -> None:
    pass


@dataclass(frozen=True, eq=False)
class Setup:
    layout: Layout
    scale: Scale
    problem: Problem
    constraints: Constraints  # as the user wrote them; the problem may hold a faster equivalent
    df: int | None  # None if the functions' data are traced, so that they could not be probed
    family: str  # "MPH", "HLP", "parametric" or "neither"
    probes: Probes
    link: Statistic | None = None
    beta: Statistic | None = None
    design: Design | None = None
    shortcut: Problem | None = None  # has the same solutions, and finds them sooner
    layers: tuple[int, ...] | None = None  # the axes that tell its 2 x 2 tables apart, if known
    direction: str = ""  # the event and the groups of the model's functions
    undeclared: str = ""  # the refusal of the link and β, if only they depend on an unknown order
    watch: Callable[..., None] = _unwatched  # is told of every solution
    exact_search: bool = True  # is a solution on these cells sure to hold for the whole table?
    whole: "Setup | None" = None  # the setup that this one restricts to a working set
    _statistics: Memo[Statistic] = field(default_factory=lambda: Memo(16))

    @cached_property
    def traced(self) -> bool:
        return is_traced(self.arrays())

    def arrays(self) -> tuple:
        """The parts that a user's transformation may be tracing."""
        link, beta = (each and each.function for each in (self.link, self.beta))
        return self.problem, self.constraints, link, beta, self.design

    def with_arrays(self, arrays: tuple) -> "Setup":
        problem, constraints, link, beta, design = arrays
        link = self.link and self.link._replace(function=link)
        beta = self.beta and self.beta._replace(function=beta)
        return replace(
            self, problem=problem, constraints=constraints, link=link, beta=beta, design=design
        )

    def on_cells(self, layout: Subset) -> "Setup":
        """The same model with other variables."""
        problem, firsts = (
            self.problem,
            np.searchsorted(self.layout.stratum, range(len(layout.fixed))),
        )

        def moved(flags: Any) -> Any:
            return (
                None
                if flags is None
                else np.pad(np.asarray(flags)[firsts][layout.stratum], (0, problem.slacks))
            )

        placements = Memo[Any](4)
        setup = self.with_arrays(
            replace_placements(
                self.arrays(),
                lambda filler: placements.get(
                    filler is None or float(filler), lambda: layout.placement(filler)
                ),
            )
        )
        probes = probing.make_probes(
            layout.stratum, self.probes.held[firsts][layout.stratum], self.scale == "p"
        )
        problem = replace(
            setup.problem,
            strata=layout.strata(),
            held=moved(problem.held),
            needed=moved(problem.needed),
            anchor=np.pad(probes.points[0], (0, problem.slacks)),
        )
        return replace(
            setup, layout=layout, problem=problem, probes=probes, shortcut=None, whole=self
        )

    def poisson(self, on_counts: bool) -> np.ndarray:
        """The variables whose totals the solver imposes, but which vary for these functions."""
        random = self.probes.held & ~self.layout.fixed[self.layout.stratum]
        return np.pad(random & (on_counts or self.scale != "p"), (0, self.problem.slacks))

    def statistic(self, function: Asked) -> Statistic:
        """Capture and check a user's function of the table, or look up "beta" or "link"."""
        if isinstance(function, str):
            return self._named(function, {})
        if self.whole is not None:
            statistic = self.whole.statistic(function)
            placed = replace_placements(statistic.function, self.layout.placement)
            return statistic._replace(function=placed)
        if isinstance(function, Statistic):
            return function
        if not callable(function):
            raise InputError(f"the statistic must be a function of the table, not {function!r}")
        return self._statistics.get(function, lambda: self._capture(function))

    def pinned(self, function: Asked | None) -> Asked | None:
        """The statistic as it is now, for use however its variables change later."""
        if function is None or isinstance(function, str):
            return function
        return (self.whole or self).statistic(function)

    def quantity(self, name: str) -> Statistic:
        """A quantity that has a covariance matrix, by its name."""
        space = replace(self.layout.space, margins=None)
        size, place = (space.labels.cells,), replace(self.layout, space=space).placement
        if name in ("fitted", "residuals", "p") and size[0] > 2**14:
            raise InputError(
                f"the covariance matrix of {size[0]} cells is too large; use the standard errors, "
                "or pass a function"
            )
        if name in ("fitted", "residuals", "p"):
            return Statistic(
                Cells(place(0.0), self.problem.strata if name == "p" else None), size, True
            )
        return self._named(
            "link" if name == "link_residuals" else name, ("fitted", "residuals", "p")
        )

    def names_of(self, statistic: Asked | None) -> list[str] | None:
        """The names of a statistic's components, if it has any."""
        if self.design is None or not isinstance(statistic, str):
            return None
        names = self.design.names
        return names.coefficients if statistic == "beta" else names.components()

    def problem_with(self, statistic: Statistic, component: int) -> Problem:
        """The model's problem with one more constraint, on a component of a statistic."""
        geometry, logarithmic = statistic.form()
        if self.problem.rows:
            geometry = geometry if geometry == self.problem.geometry else "curved"
            logarithmic = self.problem.logarithmic
        problem = self.problem
        if problem.link is not None and statistic.smoothness.margins:
            problem = _ungrouped(problem)
        own = self.constraints.functions.smoothness  # even a saturated link is evaluated
        smoothness = own.joined(statistic.smoothness)
        require_piece_room(smoothness, problem.rows, self.layout.size)
        return replace(
            problem,
            smoothness=smoothness,
            statistic=Component(statistic.function, np.int64(component)),
            geometry=geometry,
            logarithmic=logarithmic,
            reverse=self.problem.reverse and statistic.reverse,
        )

    def _named(self, name: str, others: Any) -> Statistic:
        known = {"beta": self.beta, "link": self.link}
        known = {key: value for key, value in known.items() if value is not None}
        if name not in known:
            choices = "".join(f", {key!r}" for key in (*others, *known))
            raise InputError(
                f"this model has no {name!r}; give one of: a function of the table{choices}"
            )
        return self.reportable(known[name])

    def reportable(self, statistic: T) -> T:
        """The link or β, unless it depends on an order that was not declared."""
        if self.undeclared:
            raise InputError(self.undeclared)
        return statistic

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


def _ungrouped(problem: Problem) -> Problem:
    """A grouped link as general constraints, which the inequalities of a piece can join."""
    assert problem.link is not None
    require_jacobian_room(problem.rows, max(problem.cells, len(problem.link.span)))
    basis = complement(np.asarray(problem.link.span))
    return replace(problem, link=None, constraints=replace(problem.constraints, complement=basis))  # type: ignore


def require_piece_room(smoothness: Smoothness, constraints: int, cells: int) -> None:
    if smoothness.margins > MOST_MARGINS:
        raise InputError(
            f"the functions have {smoothness.margins:,} terms in max, min, abs, sort or "
            f"comparisons, and at most {MOST_MARGINS:,} can be followed; write a bound on a "
            "maximum as an inequality for each term, or use a Wald or bootstrap interval"
        )
    if smoothness.margins:
        require_jacobian_room(constraints + smoothness.margins, cells + smoothness.margins)


def require_jacobian_room(constraints: int, cells: int) -> None:
    if constraints > MOST_CONSTRAINTS or constraints * cells > MOST_DERIVATIVES:
        raise InputError(
            f"{constraints} constraints on {cells} cells are too many: the limits are "
            f"{MOST_CONSTRAINTS} constraints and 2^{math.log2(MOST_DERIVATIVES):.0f} for their "
            "product with the cells; pass margins= if the functions need only margins, or write a "
            "model with few parameters as link and X"
        )
