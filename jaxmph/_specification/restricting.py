"""A model's setup on some of the cells of a large table."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._runtime.arrays import AnyArray
from .._solver.problem import Written
from .._tables import searching
from .._tables.layout import Subset
from .._tables.placement import AnyPlacement, Filler, replace_placements
from .._tracing.snapshot import Memo
from . import probes as probing
from .functions import Affine
from .predictor import Asked, Statistic
from .setup import Setup


@dataclass(frozen=True, eq=False, kw_only=True)
class Restricted(Setup):
    unrestricted: Setup

    @property
    def whole(self) -> Setup:
        return self.unrestricted

    @cached_property
    def exact_search(self) -> bool:  # type: ignore[override]
        return searching.is_exact(self.layout.labels.shape, self.layout.space.pieces)

    def statistic(self, function: Asked) -> Statistic:
        if isinstance(function, str):
            return super().statistic(function)
        statistic = self.whole.statistic(function)
        return statistic._replace(
            function=replace_placements(statistic.function, self.layout.placement)
        )


def restrict(whole: Setup, layout: Subset) -> Restricted:
    firsts = np.searchsorted(whole.layout.stratum, range(len(layout.fixed)))
    slacks = (0, whole.problem.slacks)

    def by_stratum(flags: AnyArray) -> np.ndarray:
        return np.asarray(flags)[firsts][layout.stratum]

    placements = Memo[AnyPlacement](4)  # one for each filler, shared by all the functions

    def placement(filler: Filler) -> AnyPlacement:
        return placements.get(filler is None or float(filler), lambda: layout.placement(filler))

    problem, constraints, predictor = replace_placements(whole.arrays(), placement)
    probes = probing.make_probes(layout.stratum, by_stratum(whole.probes.held), whole.scale == "p")
    problem = replace(
        problem,
        strata=layout.strata(),
        held=np.pad(by_stratum(problem.held), slacks),
        needed=np.pad(by_stratum(problem.needed), slacks),
        anchor=np.pad(probes.points[0], slacks),
    )
    if problem.geometry == "linear" and problem.rows:  # so that the table is built just once
        values, jacobian = probing.linearised(constraints, probes.points[0], problem.reverse)
        affine = Affine(jacobian, values - jacobian @ probes.points[0])
        problem = replace(
            problem, constraints=affine, written=problem.written or Written(constraints)
        )
    return Restricted(
        layout=layout,
        scale=whole.scale,
        probes=probes,
        problem=problem,
        shortcut=None,
        constraints=constraints,
        df=whole.df,
        predictor=whole.predictor.with_arrays(predictor),
        description=whole.description,
        unrestricted=whole,
    )
