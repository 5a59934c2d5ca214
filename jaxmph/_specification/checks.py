"""Is a model homogeneous, and do its ready-made parts suit the table's labels and plan?"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._errors import InputError
from .._solver.equations import Function
from .._tables.layout import Layout
from .._tables.placement import Received
from .._tracing.capture import capture
from .._tracing.marks import Mark, Scene, tracing
from .._tracing.program import Program, with_stand_ins
from . import probes as probing
from .design import Design
from .functions import OfCells
from .homogeneity import Scaling
from .order_checks import order_dependent, readings_of_marks, same_values
from .ordering import Reading, refusal, unsettled
from .probes import Probes

CHOICES = (
    'pass scale="p" if it is written for probabilities within strata, or scale="m" if it is '
    "meant for expected counts"
)
RESCALED = "changes when strata are rescaled"


class Check(NamedTuple):
    role: str
    passed: np.ndarray  # for each component
    cause: str

    def require(self, program: Program, remedy: str = CHOICES) -> None:
        if not self.passed.all():
            component = int(self.passed.argmin())
            if len(program.shape) > 1 and self.passed.size == program.size:
                component = tuple(map(int, np.unravel_index(component, program.shape)))
            raise InputError(f"component {component} of {self.role} {self.cause}; {remedy}")


def require_order_zero(function: Function, program: Program, probes: Probes) -> None:
    with np.errstate(all="ignore"):
        scaling = Scaling.of(lambda x: probing.values(with_stand_ins(function), x), probes)
        Check("the statistic", scaling.of_order_zero(), RESCALED).require(program)


def homogeneity_checks(
    h: Scaling, link: Scaling, inequality: Scaling, design: Design | None
) -> list[Check]:
    """The first two make a model MPH if it has no link, and all four make it HLP."""
    unlike = (
        "is not homogeneous: rescaling the strata does not just multiply it by a power of one "
        "stratum's factor"
    )
    checks = [
        Check("h", h.homogeneous(), unlike),
        Check("inequality", inequality.homogeneous(), unlike),
    ]
    if design is None:
        return checks
    outside = link.shift_outside(design)
    return [
        *checks,
        Check("link", link.additive(), "is not an HLP link: L(m) is not a(γ) + L(p)"),
        Check(
            "link",
            (outside == 0) | (outside < outside.max(initial=0.0)),
            "moves outside the span of X when strata are rescaled, so the model is not "
            "homogeneous (a loglinear model needs a term for each stratum)",
        ),
    ]


def scene_of(layout: Layout, table: Received | None, log: list) -> Scene:
    space, stratified = layout.space, len(layout.fixed) > 1
    return Scene(
        space.labels, stratified, space.margins, table, log if space.labels.names else None, space
    )


def capture_checked(
    function: Callable, role: str, layout: Layout, probes: Probes
) -> tuple[Program, list[Reading]]:
    """Capture a function, and check whatever ready-made functions it calls.

    Also gives how those read the table's axes. A reading is unsettled only if it changes the value.
    """
    log: list = []

    def in_scene(table: Received) -> ArrayLike:
        with tracing(scene_of(layout, table, log)):
            return function(table)

    program, marked = capture(in_scene, layout.space.example(), role)
    readings = [entry for entry in log if isinstance(entry, Reading)]
    parts = {mark: with_stand_ins(part) for mark, part in marked}
    calls: dict[int, list[Mark]] = defaultdict(list)
    for mark in dict.fromkeys([*parts, *(entry for entry in log if isinstance(entry, Mark))]):
        calls[mark.call].append(mark)
    gradients = {}
    if parts:
        summed = OfCells(layout.placement(), tuple(parts.values()), summed=True)
        jacobian = probing.linearised(summed, probes.points[0], program.reversible)[1]
        gradients = dict(zip(parts, jacobian, strict=True))
    with np.errstate(all="ignore"):
        for marks in calls.values():
            readings += readings_of_marks(marks, gradients, layout)
            results = [mark for mark in marks if mark.need in ("invariant", "homogeneous")]
            totals = [gradients[mark] for mark in marks if mark.need == "total"]
            if results and all(_is_plain_sum(gradient) for gradient in totals):
                _check_estimable(results[0].function, results[0], parts[results[0]], layout, probes)
    settled = [reading for reading in readings if reading.levels is not None]
    if len(settled) == len(readings):
        return program, readings
    placed = OfCells(layout.placement(), (with_stand_ins(program),))
    values = probing.values(placed, probes.points)

    def unchanged(reordered: OfCells) -> bool:
        return same_values(values, probing.values(reordered, probes.points))

    return program, settled + order_dependent(readings, placed, layout, unchanged)


def require_settled(readings: list[Reading], layout: Layout) -> None:
    if lacking := unsettled(readings):
        raise InputError(refusal(lacking, layout.labels))


def _is_plain_sum(gradient: np.ndarray) -> bool:
    """A user who has weighted the strata has supplied what the plan leaves unknown."""
    return bool(np.allclose(gradient[gradient != 0], gradient.max()))


def _check_estimable(
    name: str, mark: Mark, result: Program, layout: Layout, probes: Probes
) -> None:
    placed = OfCells(layout.placement(), (result,))
    scaling = Scaling.of(lambda x: probing.values(placed, x), probes)
    if not (scaling.of_order_zero() if mark.need == "invariant" else scaling.homogeneous()).all():
        raise InputError(
            f"{name} is not estimable under this plan: it mixes strata, and so changes with their "
            "sizes; apply it within each stratum, or use a plan with one stratum"
        )
