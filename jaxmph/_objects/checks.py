"""Is a model homogeneous, and do its ready-made parts suit the table's labels and plan?"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError, InputWarning, warn
from .._functions import probes as probing
from .._functions.capture import capture
from .._functions.homogeneity import Scaling
from .._functions.marks import Mark, Scene, tracing
from .._functions.probes import Probes
from .._functions.program import Program, with_stand_ins
from .._solver.problem import Function
from .functions import OfCells
from .labels import Labels, Order
from .layout import Layout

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
    h: Scaling, link: Scaling, inequality: Scaling, span: np.ndarray | None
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
    if span is None:
        return checks
    outside = link.shift_outside(span)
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


def capture_checked(function: Callable, role: str, layout: Layout, probes: Probes) -> Program:
    """Capture a function, and check whatever ready-made functions it calls."""
    space = layout.space

    def in_scene(table: Any) -> Any:
        labels, stratified = space.labels, len(layout.fixed) > 1
        with tracing(Scene(labels, stratified, space.margins, table, bool(labels.names), space)):
            return function(table)

    program, marked = capture(in_scene, space.example(), role)
    if not marked:
        return program
    marked = [(mark, with_stand_ins(part)) for mark, part in marked]
    calls: dict[tuple, dict[Mark, Program]] = defaultdict(dict)
    for mark, part in marked:
        calls[mark.function, mark.call][mark] = part
    summed = OfCells(layout.placement(), tuple(part for _, part in marked), summed=True)
    gradients = dict(
        zip(
            (mark for mark, _ in marked),
            probing.linearised(summed, probes.points[0], program.reversible)[1],
            strict=True,
        )
    )
    with np.errstate(all="ignore"):
        for (name, _), parts in calls.items():
            _check_levels(
                name, {mark: gradients[mark] for mark in parts if mark.axis is not None}, layout
            )
            results = [
                (mark, part)
                for mark, part in parts.items()
                if mark.need in ("invariant", "homogeneous")
            ]
            totals = [gradients[mark] for mark in parts if mark.need == "total"]
            if results and all(_is_plain_sum(gradient) for gradient in totals):
                _check_estimable(name, *results[0], layout, probes)
    return program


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


def _check_levels(name: str, gradients: dict[Mark, np.ndarray], layout: Layout) -> None:
    """Trace each level that a function sees back to the table's own, and check those."""
    labels = layout.labels
    found: dict[tuple[str, int | None], list[np.ndarray]] = defaultdict(list)
    for mark, gradient in gradients.items():
        cells = layout.indices(np.flatnonzero(gradient > 1e-9 * gradient.max()))
        found[mark.need, mark.axis].append(cells[cells[:, 0] >= 0])
    shared = []
    for (need, _), cells in found.items():
        for axis in range(len(labels.shape)):
            levels = [np.unique(each[:, axis]) for each in cells]
            if len(levels) > 1 and sum(map(len, levels)) == len(np.unique(np.concatenate(levels))):
                if need == "aligned":
                    shared.append(
                        (axis, [[labels.levels_of(axis)[i] for i in each] for each in levels])
                    )
                elif (
                    np.diff(np.concatenate(levels)) > 0
                ).all():  # else the user has reordered them
                    require_order(name, need, labels, axis)
    for axis, levels in shared[1:]:
        if levels != shared[0][1]:
            raise InputError(labels.unmatched(name, shared[0][0], axis))


def require_order(name: str, need: str, labels: Labels, axis: int) -> None:
    order, levels = labels.order(axis), list(labels.levels_of(axis))
    if need == "scored" and list(labels.scores(axis)) != list(range(1, len(levels) + 1)):
        raise InputError(
            f"{name} is called on a rearranged table, so it cannot tell that {labels.name(axis)!r} "
            f"has the scores {levels}; pass scores="
        )
    if need == "spaced" and np.ptp(np.diff(labels.scores(axis))) > 1e-9:
        raise InputError(
            f"{name} is called on a rearranged table, so it cannot tell that {labels.name(axis)!r} "
            f"has the uneven levels {levels}; pass a matrix of weights"
        )
    if need == "event":
        if order != Order.DECLARED:
            warn(
                f"{name} takes the first level of {labels.name(axis)!r}, {levels[0]!r}, as the "
                "event; declare the order with levels= in tabulate, or --levels",
                InputWarning,
            )
    elif order == Order.ALPHABETICAL or (need == "positive" and order == Order.NUMERIC):
        what = (
            "which level is the positive one, and takes the first"
            if need == "positive"
            else "the order of the levels"
        )
        raise InputError(
            f"{name} depends on {what}, but no order was declared for {labels.name(axis)!r}, "
            f"whose levels are {levels}; give the order with levels= in tabulate, or with "
            "--levels on the command line"
        )
