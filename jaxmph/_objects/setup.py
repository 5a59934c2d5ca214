"""A model made ready for tables of one shape: traced, checked and posed as a problem."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from .._errors import InputError
from .._functions import probes as probing
from .._functions.homogeneity import Scaling
from .._functions.probes import Probes
from .._functions.program import Program, capture, table_example
from .._functions.snapshot import Memo
from .._solver.compiled import is_traced, on_device
from .._solver.problem import Function, Problem
from .design import Design, complement, decompose
from .functions import AtStructuralZeros, Cells, Coefficients, Constraints, OfCells
from .labels import Labels
from .layout import Layout
from .plan import Plan

Scale = Literal["p", "m"] | None
CHOICES = (
    'pass scale="p" if it is written for probabilities within strata, or scale="m" if it is '
    "meant for expected counts"
)


class Specification(NamedTuple):
    """What a Model was given."""

    h: Callable | None
    link: Callable | None
    X: Any
    inequality: Callable | None
    plan: Plan
    scale: Scale
    structural_zeros: np.ndarray | None


class Statistic(NamedTuple):
    function: Function
    shape: tuple[int, ...]
    reverse: bool


@dataclass(frozen=True, eq=False)
class Setup:
    layout: Layout
    scale: Scale
    problem: Problem
    df: int | None  # None if the functions' data are traced, so that they could not be probed
    family: str  # "MPH", "HLP", or neither
    link: Statistic | None
    beta: Statistic | None
    design: Design | None
    probes: Probes
    statistics: Memo[Statistic]

    @cached_property
    def traced(self) -> bool:
        return is_traced(self.arrays())

    def arrays(self) -> tuple:
        """The parts that a user's transformation may be tracing."""
        link, beta = (each and each.function for each in (self.link, self.beta))
        return self.problem, link, beta, self.design

    def with_arrays(self, arrays: tuple) -> "Setup":
        problem, link, beta, design = arrays
        link = self.link and self.link._replace(function=link)
        beta = self.beta and self.beta._replace(function=beta)
        return replace(self, problem=problem, link=link, beta=beta, design=design)

    def link_names(self) -> list[str]:
        return [f"L[{i}]" for i in range(self.link.shape[0] if self.link else 0)]

    def coefficient_names(self) -> list[str]:
        return [f"beta[{i}]" for i in range(self.beta.shape[0] if self.beta else 0)]

    def poisson(self, on_counts: bool) -> np.ndarray:
        """The variables whose totals the solver imposes, but which vary for these functions."""
        random = self.probes.held & ~self.layout.fixed[self.layout.stratum]
        return np.pad(random & (on_counts or self.scale != "p"), (0, self.problem.slacks))

    def quantity(self, name: str) -> Statistic:
        """A quantity that has a covariance matrix, by its name."""
        size, place = (int(np.prod(self.layout.labels.shape)),), self.layout.placement(0.0)
        counts = Statistic(Cells(place, None), size, True)
        known = {"fitted": counts, "residuals": counts}
        known["p"] = Statistic(Cells(place, self.problem.strata), size, True)
        if self.link and self.beta:
            known |= {"beta": self.beta, "link": self.link, "link_residuals": self.link}
        if name not in known:
            raise InputError(f"this model has no {name!r}; give a function or one of {', '.join(known)}")
        return known[name]

    def statistic(self, function: Callable, role: str = "the statistic") -> Statistic:
        """Capture and check any other function of the table."""
        if not callable(function):
            raise InputError(f"{role} must be a function of the table, not {function!r}")
        return self.statistics.get(function, lambda: self._capture(function, role))

    def _capture(self, function: Callable, role: str) -> Statistic:
        program = capture(function, table_example(self.layout.labels.shape), role)
        placed = OfCells(self.layout.placement(), (program,))
        if self.scale is None and not is_traced(program):
            with np.errstate(all="ignore"):
                scaling = Scaling.of(lambda x: probing.values(placed, x), self.probes)
                _require(scaling.of_order_zero(), program, role, "changes when strata are rescaled")
        if self.layout.size < np.prod(self.layout.labels.shape):
            placed = AtStructuralZeros(placed, OfCells(self.layout.placement(0.0), (program,)))
        return Statistic(placed, program.shape, program.reversible)


_setups = Memo[Setup](size=32)


def set_up(given: Specification, labels: Labels, counts: Any) -> Setup:
    """``counts`` matter only to functions that are not finite away from the data."""

    def make() -> Setup:
        with np.errstate(all="ignore"):
            return _make(given, labels, counts)

    return _setups.get((*given, labels), make)


def _make(given: Specification, labels: Labels, counts: Any) -> Setup:
    layout = Layout.of(labels, given.plan._stratify(labels), given.structural_zeros)
    example = table_example(labels.shape)
    roles = {"h": given.h, "link": given.link, "inequality": given.inequality}
    programs = {role: capture(f, example, role) for role, f in roles.items() if f is not None}
    sizes = [programs[role].size if role in programs else 0 for role in roles]
    functions = OfCells(layout.placement(), tuple(programs.values()))
    held = layout.fixed[layout.stratum] | (given.scale != "m")
    probes = probing.make_probes(layout.stratum, held, given.scale == "p")
    X = given.X
    if "link" in programs and X is not None and len(X) != sizes[1]:
        raise InputError(f"X has {len(X)} rows, but the link has {sizes[1]} components")

    probed = bool(programs) and not is_traced((programs, X))
    if probed and not np.isfinite(probing.values(functions, probes.points)).all(1).any():
        if not is_traced(counts) and len(counts):
            centre = layout.gather(counts).mean(0)
            centre += 1e-3 * centre.mean() + (not centre.any())
            probes = probing.make_probes(layout.stratum, held, given.scale == "p", centre)
    possible = np.ones(sizes[1], bool)
    if probed and given.structural_zeros is not None:
        possible = _possible_links(functions, layout, probes, programs, sizes)
        if not possible.all():
            kept = np.concatenate([np.ones(sizes[0], bool), possible, np.ones(sizes[2], bool)])
            functions = OfCells(functions.place, functions.programs, np.flatnonzero(kept))
            X, sizes[1] = None if X is None else X[possible], int(possible.sum())

    link = beta = design = None
    if "link" in programs:
        program, whole = programs["link"], possible.all()
        placed = OfCells(functions.place, (program,), None if whole else np.flatnonzero(possible))
        design = decompose(X)
        link = Statistic(placed, (sizes[1],), program.reversible)
        beta = Statistic(Coefficients(placed, design.inverse), (X.shape[1],), program.reversible)
    basis = None if design is None else complement(design)
    constraints = Constraints(functions, basis, sizes[0])
    rows = sizes[0] + (0 if basis is None else len(basis)) + sizes[2]
    reverse = all(program.reversible for program in programs.values())

    family, form = "MPH", Form(df=None if rows else 0)
    if probed:
        family = _family(given.scale, functions, programs, sizes, design, probes, layout)
    if probed and rows:
        form = _survey(constraints, rows - sizes[2], probes, reverse)
    needed = form.needed if rows else None
    if rows and form.needed is None:
        needed = held
    redundant = form.df is not None and form.df < rows - sizes[2]

    def padded(flags: np.ndarray) -> np.ndarray:
        return np.pad(flags, (0, sizes[2]))

    problem = Problem(
        constraints=constraints,
        strata=layout.strata(),
        held=None if held.all() and not sizes[2] else padded(held),
        needed=None if needed is None else padded(needed),
        anchor=np.pad(probes.points[0] if form.anchor is None else form.anchor, (0, sizes[2])),
        rows=rows,
        slacks=sizes[2],
        on_probabilities=given.scale == "p",
        rank=form.df + sizes[2] if redundant and form.df is not None else None,
        geometry=form.geometry,
        logarithmic=form.logarithmic,
        reverse=reverse,
    )
    return Setup(
        layout, given.scale, on_device(problem), form.df, family, link, beta, design, probes, Memo(16)
    )


def _possible_links(
    functions: OfCells, layout: Layout, probes: Probes, programs: dict[str, Program], sizes: list[int]
) -> np.ndarray:
    """Link components that structural zeros make infinite are left out, with their rows of X."""
    nearly = probing.values(functions, probes.points)
    nearer = probing.values(OfCells(layout.placement(1e-120), functions.programs), probes.points)
    finite = ~(abs(nearer - nearly) > 1e-6 * abs(nearly) + 1e-30).any(0)
    h, link, inequality = np.split(finite, np.cumsum(sizes[:2]))
    for role, flags in {"h": h, "inequality": inequality}.items():
        if role in programs:
            _require(flags, programs[role], role, "is infinite because of a structural zero", "leave it out")
    return link


def _family(
    scale: Scale,
    functions: OfCells,
    programs: dict[str, Program],
    sizes: list[int],
    design: Design | None,
    probes: Probes,
    layout: Layout,
) -> str:
    """Whether the model is MPH or HLP; with no scale given, it must be."""
    family = "HLP" if "link" in programs else "MPH"
    if scale == "p":
        return family
    *values, factors = Scaling.of(lambda x: probing.values(functions, x), probes)
    parts = zip(*(np.split(x, np.cumsum(sizes[:2]), axis=1) for x in values), strict=True)
    h, link, inequality = (Scaling(*part, factors) for part in parts)
    unlike = "is not homogeneous: rescaling the strata does not just multiply it by a power of one stratum's factor"
    checks = [("h", h.homogeneous(), unlike), ("inequality", inequality.homogeneous(), unlike)]
    if design is not None:
        outside = link.shift_outside(design.span)
        checks += [
            ("link", link.additive(), "is not an HLP link: L(m) is not a(γ) + L(p)"),
            (
                "link",
                (outside == 0) | (outside < outside.max(initial=0.0)),
                "moves outside the span of X when strata are rescaled, so the model is not "
                "homogeneous (a loglinear model needs a term for each stratum)",
            ),
        ]
        if scale is None and programs["link"].size not in (layout.size, np.prod(layout.labels.shape)):
            checks.append(("link", link.of_order_zero(), "changes when strata are rescaled"))
    for role, passed, cause in checks:
        if scale is None and role in programs:
            _require(passed, programs[role], role, cause)
    if all(passed.all() for _, passed, _ in checks):
        return family
    if design is not None and checks[0][1].all() and checks[1][1].all():
        basis = complement(design)
        if Scaling(*(x @ basis.T for x in link[:3]), factors).homogeneous().all():
            return "MPH"
    return "neither"


def _require(passed: np.ndarray, program: Program, role: str, cause: str, remedy: str = CHOICES) -> None:
    if not passed.all():
        index = np.unravel_index(passed.argmin(), program.shape if passed.size == program.size else passed.shape)
        component = tuple(map(int, index)) if len(index) > 1 else int(passed.argmin())
        raise InputError(f"component {component} of {role} {cause}; {remedy}")


class Form(NamedTuple):
    df: int | None
    geometry: Any = "curved"
    logarithmic: bool = False
    anchor: np.ndarray | None = None
    needed: np.ndarray | None = None


def _survey(constraints: Constraints, equalities: int, probes: Probes, reverse: bool) -> Form:
    """The constraints' geometry, their rank on the model, and the strata that they involve."""

    def evaluate(points: np.ndarray) -> np.ndarray:
        values = probing.values(constraints.functions, points)
        if (basis := constraints.complement) is None:
            return values
        ends = [constraints.equalities, constraints.equalities + basis.shape[1]]
        h, link, inequalities = np.split(values, ends, axis=1)
        return np.hstack([h, link @ basis.T, inequalities])

    def linearise(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, jacobian = probing.linearised(constraints, x, reverse)
        return values[:equalities], jacobian[:equalities]

    def rank_at(x: np.ndarray) -> int:
        jacobian = linearise(x)[1]
        return probing.rank(probes.keep_totals(jacobian, x), np.sqrt(jacobian**2 @ x))

    usable = probes.points[np.isfinite(evaluate(probes.points)).all(1)]
    if not len(usable):
        return Form(df=None)
    x = usable[0]
    jacobian = probing.linearised(constraints, x, reverse)[1]
    if not np.isfinite(jacobian).all():
        return Form(df=None)
    rows = probes.keep_totals(jacobian, x)
    involved = (rows**2 > 1e-20 * (jacobian**2 @ x)[:, None]).any(0)
    needed = (probes.totals(involved * 1) > 0) & probes.held
    geometry, logarithmic = probing.geometry(evaluate, probes)
    ranks = {}
    if geometry == "curved" and equalities:
        for number, start in enumerate(usable[:3]):
            if (anchor := probing.project_on_model(linearise, probes, start)) is not None:
                ranks[rank_at(anchor), -number] = anchor
                if max(ranks)[0] == equalities:
                    break
    if ranks:
        return Form(max(ranks)[0], geometry, logarithmic, ranks[max(ranks)], needed)
    return Form(rank_at(x) if equalities else 0, geometry, logarithmic, None, needed)
