"""Trace and check what a Model was given, and pose it as a problem for the solver."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, is_traced, ready_for_cpu
from .._runtime.threads import one_blas_thread
from .._solver.kinks import Smoothness
from .._solver.problem import Problem, Written
from .._solver.sampling import Argument
from .._tables.cells import Cells
from .._tables.labels import MOST_CELLS, Axis, Labels
from .._tables.layout import Layout, Subset
from .._tables.plan import Plan, space_of
from .._tables.searching import covering_cells
from .._tracing.marks import tracing
from .._tracing.program import Program, with_stand_ins
from .._tracing.snapshot import Memo
from . import probes as probing
from .blocking import Parts
from .checks import RESCALED, Check, capture_checked, homogeneity_checks, require_settled, scene_of
from .design import Design, GivenDesign, decompose
from .formulas import design_matrix
from .functions import Coefficients, Constraints, OfCells
from .homogeneity import Passed, Scaling
from .limits import require_jacobian_room, require_piece_room
from .order_checks import MOST_COMPARED, order_dependent, same_constraints
from .ordering import Reading, direction_of, refusal, unsettled
from .predictor import Predictor, Statistic
from .setup import Description, Scale, Setup
from .shortcuts import as_loglinear_link
from .structuring import pose_in_blocks
from .survey import Form, geometry_of, survey

ROLES = ("h", "link", "inequality")
ARGUMENTS: dict[Scale, Argument] = {"p": "probabilities", "m": "counts", None: "homogeneous"}
LISTED_CELLS = 4096  # with margins=, a larger table is never formed


class Specification(NamedTuple):
    """What a Model was given."""

    h: Callable | None = None
    link: Callable | None = None
    X: GivenDesign = None
    covariates: Mapping | None = None
    inequality: Callable | None = None
    plan: Plan = Plan()
    scale: Scale = None
    structural_zeros: np.ndarray | None = None
    margins: tuple[tuple[Axis, ...], ...] | None = None


_setups = Memo[Setup](size=32)


def set_up(
    given: Specification, labels: Labels, counts: AnyArray | list[Cells] | None = None
) -> Setup:
    """``counts`` matter only to functions that are not finite away from the data."""

    def make() -> Setup:
        with np.errstate(all="ignore"), one_blas_thread:
            return _Posing(given, labels, counts).setup()

    return _setups.get((*given, labels, given.margins is not None and is_traced(counts)), make)


class _Posing:
    def __init__(
        self, given: Specification, labels: Labels, counts: AnyArray | list[Cells] | None
    ) -> None:
        space = space_of(given.plan, labels, given.structural_zeros, given.margins)
        listed = not space.by_margins or labels.cells <= LISTED_CELLS or is_traced(counts)
        self.given = given
        self.layout = layout = (
            Layout.of(space) if listed else Subset.holding(space, covering_cells(space))[0]
        )
        held = layout.fixed[layout.stratum] | (given.scale != "m")
        self.probes = probing.make_probes(layout.stratum, held, given.scale == "p")
        self.programs: dict[str, Program] = {}
        self.readings: dict[str, list[Reading]] = {role: [] for role in ROLES}
        for role in ROLES:
            if (function := getattr(given, role)) is not None:
                captured = capture_checked(function, role, layout, self.probes)
                self.programs[role], self.readings[role] = captured
        require_settled(self.readings["inequality"], layout)
        self.sizes = [self.programs[role].size if role in self.programs else 0 for role in ROLES]
        self.functions = OfCells(layout.placement(), tuple(self.programs.values()))
        self.reverse = all(program.reversible for program in self.programs.values())
        self.smooth = all(program.in_one_piece for program in self.programs.values())
        self.smoothness = self.functions.smoothness
        require_piece_room(self.smoothness, self.sizes[0] + self.sizes[2], layout.size)
        self.probed = bool(self.programs) and not is_traced((self.programs, given.X))
        known = isinstance(counts, AnyArray) and not is_traced(counts) and len(counts)
        if self.probed and listed and known:
            self._probe_near(cast(AnyArray, counts))
        if given.scale is None and not layout.fixed.all() and self._link_sees_totals():
            # Its coefficients vary with the Poisson totals, so tests of them must leave those free.
            self.probes = self.probes._replace(held=layout.fixed[layout.stratum])

    def _link_sees_totals(self) -> bool:
        if "link" not in self.programs:
            return False
        order_zero = Scaling.of(self._values, self.probes).of_order_zero()
        return not self._by_role(order_zero)[1].all()

    def setup(self) -> Setup:
        given, layout = self.given, self.layout
        predictor = self._predictor()
        design = predictor.design if "link" in self.programs else None
        self._require_one_model(design)
        lacking = unsettled(self.readings["link"])
        family = self._family(design) if self.programs else "MPH"
        problem, form = self._in_blocks(predictor.design) or self._dense(design)
        constraints = cast(Constraints, problem.constraints)
        needed = (self.probes.held if form.needed is None else form.needed) & (problem.rows > 0)
        problem = replace(
            problem,
            needed=np.pad(needed, (0, problem.slacks)),
            geometry=form.geometry,
            logarithmic=form.logarithmic,
            smoothness=self.smoothness if problem.rows else Smoothness(),
        )
        problem, shortcut = ready_for_cpu((problem, as_loglinear_link(problem, form, self.probes)))
        direction = direction_of([each for role in ROLES for each in self.readings[role]])
        return Setup(
            layout=layout,
            scale=given.scale,
            probes=self.probes,
            problem=problem,
            shortcut=shortcut,
            constraints=constraints,
            df=form.df,
            predictor=predictor._replace(
                undeclared=refusal(lacking, layout.labels) if lacking else ""
            ),
            description=Description(family, direction, self._layers()),
        )

    def _require_one_model(self, design: Design | None) -> None:
        """An undeclared order may change the coefficients, but not the model itself."""
        readings = unsettled(self.readings["h"] + self.readings["link"])
        rows = self.sizes[0] + self.sizes[1]
        count = 2 * rows + probing.COUNT
        small = rows <= MOST_COMPARED and count * self.layout.size <= MOST_CELLS
        if readings and self.probed and small:
            points = self.probes.more(count)

            def constraints(functions: OfCells) -> np.ndarray:
                h, link, _ = self._by_role(probing.values(functions, points))
                return h if design is None else np.hstack([h, design.residuals(link)])

            own = constraints(self.functions)
            readings = order_dependent(
                readings,
                self.functions,
                self.layout,
                lambda reordered: same_constraints(own, constraints(reordered)),
            )
        require_settled(readings, self.layout)

    def _layers(self) -> tuple[int, ...] | None:
        """The axes that tell apart the 2 x 2 tables of a ready-made model for several of them."""
        layers, labels = getattr(self.given.link, "layers", None), self.layout.labels
        return None if layers is None else labels.positions(layers or range(len(labels.shape) - 2))

    def _values(self, points: np.ndarray) -> np.ndarray:
        return probing.values(with_stand_ins(self.functions), points)

    def _by_role(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.cumsum(self.sizes[:2]), axis=-1)

    def _probe_near(self, counts: AnyArray) -> None:
        """Move the probes to the data if the functions are not finite at any of the usual ones."""
        if not np.isfinite(self._values(self.probes.points)).all(1).any():
            centre = self.layout.gather(np.asarray(counts)).mean(0)
            centre += tol.BLURRED_DATA * centre.mean() if centre.any() else 1.0
            self.probes = probing.make_probes(
                self.layout.stratum, self.probes.held, self.given.scale == "p", centre
            )

    def _predictor(self) -> Predictor:
        kept = self._leave_out_impossible()
        if (program := self.programs.get("link")) is None:
            return Predictor.of_parameters([])
        placed = OfCells(self.functions.place, (program,))
        given, log = self.given, []
        with tracing(scene_of(self.layout, None, log)):
            X, names = design_matrix(
                given.X, given.link, given.covariates, placed, self.layout, self.probes
            )
        self.readings["link"] += log
        if kept is not None:
            X, placed, names = X[kept], replace(placed, kept=kept), names.keeping(kept)
        design = decompose(X, names)
        coefficients = Coefficients(placed, design.inverse, design.eliminated)
        link, beta = (
            Statistic(
                function,
                (size,),
                program.reversible,
                geometry_of(function, [program], self.probes),
                program.smoothness,
                direction_of(self.readings["link"]),
            )
            for function, size in zip((placed, coefficients), X.shape, strict=True)
        )
        return Predictor(link, beta, design)

    def _leave_out_impossible(self) -> np.ndarray | None:
        """Drop the link components that structural zeros make infinite; give those kept."""
        if not self.programs or self.given.structural_zeros is None:
            return None
        nearly = self._values(self.probes.points)
        nearer = probing.values(
            with_stand_ins(
                replace(self.functions, place=self.layout.placement(tol.MORE_IMPOSSIBLE))
            ),
            self.probes.points,
        )
        finite: Passed = ~(
            abs(nearer - nearly) > tol.FINITE_AT_ZERO * abs(nearly) + tol.UNSEEN
        ).any(0)
        flags: dict = dict(zip(ROLES, self._by_role(finite), strict=True))  # views of finite
        if self.sizes[1] == self.given.structural_zeros.size:  # such as log(m / 0 exposure)
            never_finite = ~np.isfinite(self._by_role(nearly)[1]).any(0)
            flags["link"] &= ~(never_finite & self.given.structural_zeros.ravel())
        for role in self.programs.keys() - {"link"}:
            Check(role, flags[role], "is infinite because of a structural zero").require(
                self.programs[role], "leave it out"
            )
        if finite.all():
            return None
        self.functions = replace(self.functions, kept=np.flatnonzero(finite))
        self.sizes[1] = int(flags["link"].sum())
        return np.flatnonzero(flags["link"])

    def _family(self, design: Design | None) -> str:
        """Whether the model is MPH or HLP. With no scale given, it must be."""
        family = "MPH" if design is None else "HLP"
        if self.given.scale == "p":
            return family
        scaling = Scaling.of(self._values, self.probes)
        h, link, inequality = (scaling.mapped(lambda x, i=i: self._by_role(x)[i]) for i in range(3))
        checks = homogeneity_checks(h, link, inequality, None if is_traced(design) else design)
        if self.given.scale is None:
            per_cell = (self.layout.space.possible_cells, self.layout.labels.cells)
            if design is not None and self.programs["link"].size not in per_cell:
                checks.append(Check("link", link.of_order_zero(), RESCALED))
            for check in checks:
                if check.role in self.programs:
                    check.require(self.programs[check.role])
        if all(check.passed.all() for check in checks):
            return family
        if design is not None and self.probed and all(check.passed.all() for check in checks[:2]):
            residuals = link.mapped(design.residuals)
            return "MPH" if residuals.homogeneous().all() else "neither"
        return "neither"

    def _saturated(self) -> Problem:
        held = self.probes.held
        return Problem(
            strata=self.layout.strata(),
            held=held,
            needed=held,
            all_held=bool(held.all()),
            slacks=0,
            argument=ARGUMENTS[self.given.scale],
            constraints=self.functions,
            anchor=self.probes.points[0],
            rows=0,
            rank=0,
            geometry="curved",
            logarithmic=False,
            reverse=self.reverse,
        )

    def _dense(self, design: Design | None) -> tuple[Problem, Form]:
        """The general case: a row of the Jacobian for each constraint."""
        h, links, slacks = self.sizes
        known = design.df if design is not None and self.probed else 0
        require_jacobian_room(h + known + slacks, max(self.layout.size, links))
        basis = None if design is None else design.complement(links)
        constraints = Constraints(self.functions, basis, h)
        equalities = h + (0 if basis is None else len(basis))

        def evaluate(points: np.ndarray) -> np.ndarray:
            h, link, inequality = self._by_role(self._values(points))
            return np.hstack([h, link if basis is None else link @ basis.T, inequality])

        def linearise(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return probing.linearised(constraints, x, self.reverse)

        form = Form(df=None if equalities + slacks else 0)
        if self.probed and equalities + slacks:
            form = survey(evaluate, linearise, equalities, self.probes, self.smooth)
        problem = replace(
            self._saturated(),
            constraints=replace(constraints, real=form.real),
            anchor=self.probes.points[0] if form.anchor is None else form.anchor,
            rows=equalities,
            rank=equalities if form.df is None else min(form.df, equalities),
            written=None if form.real is None else Written(constraints, np.asarray(form.noise)),
        )
        return problem.with_slacks(slacks), form

    def _in_blocks(self, design: Design) -> tuple[Problem, Form] | None:
        """The faster route, where it pays. A kink can change which cells a function reads."""
        if not (self.probed and self.layout.complete) or self.smoothness.margins:
            return None
        h, _, slacks = self.sizes
        return pose_in_blocks(
            Parts(self._saturated(), self.functions, h, slacks, design, self.probes), self.smooth
        )
