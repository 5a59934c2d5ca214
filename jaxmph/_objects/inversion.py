"""Invert a test: the values of one scalar statistic that it accepts, for each table of a fit."""

import dataclasses
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from .._inference import ends
from .._inference.ends import Baseline, EndAim, TestStatistic
from .._solver.problem import Problem
from .._solver.schedule import Block, Solution
from .._solver.status import Status
from .bracketing import Search
from .kernels import point_of, run_kernel, run_solver
from .solved import Solved
from .solving import unless_singular

NO_EVIDENCE = 1e-7  # a test statistic under this is zero
ROUNDING = 1e-14  # in a test statistic, for each count
SAME_TEST = 1e-6  # between two routes to one G² or test statistic


class Ends(NamedTuple):
    values: np.ndarray  # (tables, 2)
    status: np.ndarray
    connected: np.ndarray


@dataclasses.dataclass(frozen=True)
class Inversion:
    fit: Solved
    problem: Problem  # the model's, with the statistic added
    test: TestStatistic
    baseline: Baseline
    centre: np.ndarray  # the estimate or, where that is 0/0, one of the values that fit best
    se: np.ndarray
    loose: np.ndarray  # is the estimate 0/0?

    @cached_property
    def status(self) -> np.ndarray:
        """For each table, whether the test can be used. It must be zero at the model's own fit."""
        fit, defined = self.fit, ~np.isnan(self.centre)
        found = self._test_at(np.arange(len(fit)), fit.solution, defined)
        zero = abs(found) <= SAME_TEST * (1 + fit.solution.g2) + ROUNDING * fit.y.sum(1)
        failure = np.where(np.isnan(found), Status.NOT_SMOOTH, Status.UNVERIFIED)
        return np.where(defined, np.where(zero, Status.CONVERGED, failure), Status.UNDEFINED)

    def tested(
        self, rows: np.ndarray, values: np.ndarray, for_p_value: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The test statistic of each table in ``rows`` at its value, infinite out of range, and
        its status. A p-value also needs the test to have one df."""
        usable, at_centre = self.status[rows] == Status.CONVERGED, values == self.centre[rows]
        block = Block(self.fit.counts[rows], None, values)
        solution = self._solve(self.problem, block, usable & np.isfinite(values) & ~at_centre)
        if for_p_value:
            solution = unless_singular(self.problem, block, solution, self.fit.batch)
        solved = solution.status == Status.CONVERGED
        found = np.maximum(self._test_at(rows, solution, solved), 0.0)
        found = np.where((solution.status == Status.INFEASIBLE) | np.isinf(values), np.inf, found)
        found = np.where(at_centre | (self.loose[rows] & (found < NO_EVIDENCE)), 0.0, found)
        failure = np.where(solution.status > 0, solution.status, Status.NOT_SMOOTH)
        status = np.where(np.isnan(found), failure, Status.CONVERGED)
        return np.where(usable, found, np.nan), np.where(usable, status, self.status[rows])

    def ends(self, critical: float, wanted: np.ndarray) -> Ends:
        """``wanted`` says which of the lower and upper ends to find; the others are infinite."""
        status, sides = self.status.copy(), np.array([-1.0, 1.0])
        usable = (status == Status.CONVERGED)[:, None]
        values = np.where(wanted, self.centre[:, None], sides * np.inf)
        open_ = usable & wanted & (values != sides * np.inf) & ~self._at_edge() & (critical > 0)
        connected = np.ones(len(values), bool)
        doubtful = self.loose.copy()
        rows, columns = np.nonzero(open_ & ~self.loose[:, None])
        if len(rows):
            values[rows, columns], sure = self._direct(rows, sides[columns], critical)
            doubtful[rows[~sure]] = True
        rows, columns = np.nonzero(open_ & doubtful[:, None])
        if len(rows):
            values[rows, columns], whole = self._search(
                rows, sides[columns], critical, values[rows, columns]
            )
            connected[rows[~whole]] = False
            smooth = self.problem.smoothness.smooth
            failure = Status.ITERATION_LIMIT if smooth else Status.NOT_SMOOTH
            status[rows[np.isnan(values[rows, columns])]] = failure
        return Ends(np.where(usable, values, np.nan), status, connected)

    def _solve(
        self, problem: Problem, block: Block, selected: Any = None, restart: bool = True
    ) -> Solution:
        solution = run_solver(problem, block, self.fit.batch, selected, self.fit.budget, restart)
        self.fit.setup.watch(problem, block, solution)
        return solution

    def _baseline_of(self, rows: np.ndarray) -> Baseline:
        return jax.tree.map(lambda x: x[rows], self.baseline)

    def _test_at(self, rows: np.ndarray, solution: Solution, selected: Any) -> np.ndarray:
        fit = self.fit
        data = point_of(fit.counts[rows], solution), self._baseline_of(rows)
        shared = (fit.setup.problem,)
        return run_kernel(ends.test_at, shared, data, selected, fit.batch, (self.test,))

    def _at_edge(self) -> np.ndarray:
        fit, setup = self.fit, self.fit.setup
        still = self.se == 0
        # One piece's slopes say nothing of the next piece's.
        if not (still.any() and setup.layout.complete and self.problem.smoothness.smooth):
            return np.zeros((len(still), 2), bool)
        shared = setup.problem, setup.poisson(on_counts=False), self.problem.statistic
        return fit.per_table(ends.at_edge, *shared, options=(self.problem.reverse,), selected=still)

    def _direct(
        self, rows: np.ndarray, sides: np.ndarray, critical: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve for each end as one more equation. Also tells which ends need no search."""
        fit = self.fit
        aim = EndAim(sides, np.full(len(rows), critical), self._baseline_of(rows))
        block = Block(fit.counts[rows], fit.solution.m[rows] if self.problem.rows else None, aim)
        solution = self._solve(
            dataclasses.replace(self.problem, end=self.test), block, restart=False
        )
        shared, solved = (
            (fit.setup.problem, self.problem.statistic),
            solution.status == Status.CONVERGED,
        )
        values = run_kernel(
            ends.value_at, shared, point_of(block.counts, solution), solved, fit.batch
        )
        sure = (sides * (values - self.centre[rows]) > 0) & (
            fit.solution.rival[rows] > fit.solution.g2[rows] + 10 * critical
        )
        # Is the table at the end the best one there?
        if not self.problem.smoothness.smooth and sure.any():
            found = self.tested(rows[sure], values[sure])[0]
            sure[sure] = abs(found - critical) < SAME_TEST * (1 + critical)
        elif (check := sure & solution.suspect).any():
            best = self._solve(
                self.problem, Block(block.counts[check], solution.m[check], values[check])
            )
            g2 = solution.g2[check]
            sure[check] = (abs(best.g2 - g2) < SAME_TEST * (1 + g2)) & (
                (best.rival == np.inf) | (best.rival < g2 + SAME_TEST)
            )
        return values, sure

    def _search(
        self, rows: np.ndarray, sides: np.ndarray, critical: float, guesses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Search once for each distinct table and side, since small tables repeat."""
        keys = np.column_stack([self.fit.counts[rows], sides])
        _, first, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        rows = rows[first]

        def relative_test(ends: np.ndarray, values: np.ndarray) -> np.ndarray:
            return self.tested(rows[ends], values)[0] / critical

        def levels_off(ends: np.ndarray, values: np.ndarray) -> np.ndarray:
            return self.tested(rows[ends], values, for_p_value=True)[1] == Status.SINGULAR

        centre, se, sizes = self.centre[rows], self.se[rows], self.fit.y[rows].sum(1)
        search = Search.around(
            relative_test, levels_off, centre, se, guesses[first], sides[first], sizes
        )
        values, connected = search.outermost(self.loose[rows])
        return values[inverse.ravel()], connected[inverse.ravel()]
