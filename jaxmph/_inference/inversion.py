"""Invert a test: the values of one scalar statistic that it accepts, for each table of a fit."""

import dataclasses
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._fitting.dense import unless_singular
from .._fitting.kernels import Attempt, point_of, run_kernel, run_solver
from .._fitting.solve import Refits
from .._fitting.solved import Solved
from .._runtime.arrays import RowFlags, maybe_any
from .._runtime.devices import resident
from .._runtime.pooling import take_rows
from .._solver.likelihood import EndAim, Value
from .._solver.problem import AtEnd, Problem
from .._solver.solution import Block, Solution
from .._solver.status import RUNNING, Status
from .._specification.layers import variance_inflation
from .._specification.predictor import Asked
from .._tables.layout import Layout
from . import ends
from .bracketing import Search
from .delta import Delta
from .ends import Baseline, TestStatistic

SIDES = np.array([-1.0, 1.0])
BRANCHES = 3  # of maxima that are followed to an end, before a search takes over
BEYOND = (0.05, 0.4)  # times an end's distance from the estimate
SIDE_BY_SIDE, SMALL_TABLE = 24, 16  # so many fits of so few cells cost little more than one
_Start = tuple[Layout, np.ndarray] | None  # the variables, and some tables on them
Which = np.ndarray | slice  # of the fit's tables
EVERY = slice(None)


class Ends(NamedTuple):
    values: np.ndarray  # (tables, 2)
    status: np.ndarray
    connected: np.ndarray


class Subject(NamedTuple):
    """One component of a statistic, and its test."""

    statistic: Asked
    component: int
    test: TestStatistic
    layered: bool  # is the variance inflated layer by layer, as by Miettinen and Nurminen?

    def problem(self, fit: Solved) -> Problem:
        return fit.setup.problem_with(fit.setup.statistic(self.statistic), self.component)

    def baseline(self, fit: Solved, rows: Which) -> Baseline:
        inflation = variance_inflation(fit.setup, fit.y)[rows] if self.layered else None
        return Baseline(take_rows(fit.m, rows), inflation)


def _on_variables(start: _Start, fit: Solved) -> np.ndarray | None:
    """A start is of no use once the working set has moved."""
    return start[1] if start and start[0] is fit.setup.layout else None


class _AtValues(NamedTuple):
    subject: Subject
    rows: Which
    values: np.ndarray
    selected: np.ndarray | None = None
    start: _Start = None

    def attempt(self, fit: Solved) -> Attempt:
        block = Block(
            take_rows(fit.counts, self.rows), _on_variables(self.start, fit), Value(self.values)
        )
        return run_solver(self.subject.problem(fit), block, fit.batch, self.selected, fit.budget)


class _AtEnds(NamedTuple):
    subject: Subject
    rows: Which
    sides: np.ndarray
    critical: float
    start: _Start = None
    selected: RowFlags | None = None

    def attempt(self, fit: Solved) -> Attempt:
        subject, rows, problem = self.subject, self.rows, self.subject.problem(fit)
        critical = fit.xp.full_like(self.sides, self.critical)
        aim = EndAim(self.sides, critical, subject.baseline(fit, rows))
        start = _on_variables(self.start, fit)
        if start is None and problem.rows:
            start = take_rows(fit.solution.m, rows)
        block = Block(take_rows(fit.counts, rows), start, aim)
        problem = dataclasses.replace(problem, goal=AtEnd(problem.statistic, subject.test))
        return run_solver(problem, block, fit.batch, self.selected, fit.budget, restart=False)


@dataclasses.dataclass(frozen=True)
class Inversion:
    refits: Refits
    subject: Subject
    smooth: bool  # are the model and the statistic?
    centre: np.ndarray  # the estimate or, where that is 0/0, one of the values that fit best
    se: np.ndarray
    loose: np.ndarray  # is the estimate 0/0?

    @classmethod
    def of(cls, refits: Refits, subject: Subject, found: Delta) -> "Inversion":
        estimate, se, _, interior = (each[:, subject.component] for each in found)
        # At 0/0 many values fit as well as can be, and a search can start from any of them.
        xp = refits.fit.xp
        loose = xp.isnan(estimate) & xp.isfinite(interior)
        smooth = subject.problem(refits.fit).smoothness.smooth
        return cls(refits, subject, smooth, xp.where(loose, interior, estimate), se, loose)

    @property
    def fit(self) -> Solved:
        return self.refits.fit

    @cached_property
    def status(self) -> np.ndarray:
        """For each table, whether the test can be used. It must be zero at the model's own fit."""
        fit, xp = self.fit, self.fit.xp
        defined = ~xp.isnan(self.centre)
        found = self._test_at(EVERY, fit.solution, defined)
        rounding = tol.SAME_TEST * (1 + fit.solution.g2) + tol.TEST_ROUNDING * fit.y.sum(1)
        failure = xp.where(xp.isnan(found), Status.NOT_SMOOTH, Status.UNVERIFIED)
        status = xp.where(abs(found) <= rounding, Status.CONVERGED, failure)
        return xp.where(defined, status, Status.UNDEFINED)

    def tested(
        self, rows: Which, values: np.ndarray, for_p_value: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The test statistic of each table in ``rows`` at its value, infinite out of range, and
        its status. A p-value also needs the test to have one df."""
        xp = self.fit.xp
        if resident() and not self.smooth:
            return xp.full_like(values, np.nan), xp.full_like(self.status, RUNNING)
        usable, at_centre = self.status[rows] == Status.CONVERGED, values == self.centre[rows]
        wanted = usable & xp.isfinite(values) & ~at_centre
        attempt = self.refits.solve(_AtValues(self.subject, rows, values, wanted))
        solution = unless_singular(attempt, self.fit.batch) if for_p_value else attempt.solution
        solved = solution.status == Status.CONVERGED
        found = xp.maximum(self._test_at(rows, solution, solved), 0.0)
        found = xp.where((solution.status == Status.INFEASIBLE) | xp.isinf(values), np.inf, found)
        found = xp.where(at_centre | (self.loose[rows] & (found < tol.NO_EVIDENCE)), 0.0, found)
        failure = xp.where(solution.status > Status.CONVERGED, solution.status, Status.NOT_SMOOTH)
        status = xp.where(xp.isnan(found), failure, Status.CONVERGED)
        return xp.where(usable, found, np.nan), xp.where(usable, status, self.status[rows])

    def ends(self, critical: float, wanted: np.ndarray) -> Ends:
        """``wanted`` says which of the lower and upper ends to find; the others are infinite."""
        usable = (self.status == Status.CONVERGED)[:, None]
        values = self.fit.xp.where(wanted, self.centre[:, None], SIDES * np.inf)
        open_ = usable & wanted & (values != SIDES * np.inf) & ~self._at_edge() & (critical > 0)
        find = self._plain_ends if resident() else self._all_ends
        values, status, connected = find(values, open_, critical)
        return Ends(self.fit.xp.where(usable, values, np.nan), status, connected)

    def _plain_ends(self, values: np.ndarray, open_: np.ndarray, critical: float) -> Ends:
        """Those that one solution settles, with no rows picked out. Other tables stay RUNNING."""
        xp, left, columns = self.fit.xp, self.loose & open_.any(1), []
        for column, side in enumerate(SIDES):
            own, found = open_[:, column] & ~self.loose, values[:, column]
            if self.smooth:
                question = _AtEnds(
                    self.subject, EVERY, xp.full(len(own), side), critical, None, own
                )
                solution, reached, sure = self._reach(question)
                found, own = xp.where(own, reached, found), own & (~sure | solution.suspect)
            left = left | own
            columns.append(found)
        return Ends(xp.stack(columns, 1), xp.where(left, RUNNING, self.status), xp.ones_like(left))

    def _all_ends(self, values: np.ndarray, open_: np.ndarray, critical: float) -> Ends:
        status = self.status.copy()
        connected = np.ones(len(values), bool)
        doubtful, known = self.loose.copy(), np.zeros_like(open_)
        rows, columns = np.nonzero(open_ & ~self.loose[:, None])
        if len(rows):
            values[rows, columns], sure = self._direct(rows, SIDES[columns], critical)
            doubtful[rows[~sure]], known[rows, columns] = True, sure
        rows, columns = np.nonzero(open_ & doubtful[:, None])
        if len(rows):
            values[rows, columns], whole = self._search(
                rows, SIDES[columns], critical, values[rows, columns], known[rows, columns]
            )
            connected[rows[~whole]] = False
            failure = Status.ITERATION_LIMIT if self.smooth else Status.NOT_SMOOTH
            status[rows[np.isnan(values[rows, columns])]] = failure
        return Ends(values, status, connected)

    def _test_at(self, rows: Which, solution: Solution, selected: RowFlags) -> np.ndarray:
        fit = self.fit
        data = point_of(take_rows(fit.counts, rows), solution), self.subject.baseline(fit, rows)
        shared = (fit.setup.problem,)
        return run_kernel(ends.test_at, shared, data, selected, fit.batch, (self.subject.test,))

    def _at_edge(self) -> np.ndarray:
        fit, setup = self.fit, self.fit.setup
        still = self.se == 0
        # One piece's slopes say nothing of the next piece's.
        if not (setup.layout.complete and self.smooth and maybe_any(still)):
            return fit.xp.zeros((len(still), 2), bool)
        problem = self.subject.problem(fit)
        return fit.per_table(
            ends.at_edge, problem.statistic, options=(problem.reverse,), selected=still
        )

    def _direct(
        self, rows: np.ndarray, sides: np.ndarray, critical: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve for each end as one more equation. Also tells which ends need no search."""
        values, sure = np.full(len(rows), np.nan), np.zeros(len(rows), bool)
        open_, start = np.arange(len(rows)), None
        for _ in range(BRANCHES):
            question = _AtEnds(self.subject, rows[open_], sides[open_], critical, start)
            values[open_], sure[open_], beaten, start = self._on_branch(question)
            if not len(open_ := open_[beaten]):
                break
        return values, sure

    def _reach(self, question: _AtEnds) -> tuple[Solution, np.ndarray, np.ndarray]:
        """The tables at the ends, the statistic there, and whether it is where an end can be."""
        attempt = self.refits.solve(question)
        fit, rows, solved = self.fit, question.rows, attempt.solution.status == Status.CONVERGED
        shared = fit.setup.problem, attempt.problem.statistic
        values = run_kernel(ends.value_at, shared, attempt.point, solved, fit.batch)
        unrivalled = fit.solution.rival[rows] > fit.solution.g2[rows] + 10 * question.critical
        outwards = question.sides * (values - self.centre[rows]) > 0
        return attempt.solution, values, outwards & unrivalled

    def _on_branch(self, question: _AtEnds) -> tuple[np.ndarray, np.ndarray, np.ndarray, _Start]:
        """The ends that lie on from the starts, and which are sure. Also gives the ends at which
        another table is likelier, and those tables."""
        solution, values, sure = self._reach(question)
        fit, rows, critical = self.fit, np.asarray(question.rows), question.critical
        # Is the table at the end the best one there?
        if not self.smooth and sure.any():
            found = self.tested(rows[sure], values[sure])[0]
            sure[sure] = abs(found - critical) < tol.SAME_TEST * (1 + critical)
        elif len(check := np.flatnonzero(sure & solution.suspect)):
            start = fit.setup.layout, solution.m[check]
            best = self.refits.solve(
                _AtValues(self.subject, rows[check], values[check], start=start)
            ).solution
            g2 = solution.g2[check]
            rounding = tol.SAME_TEST * (1 + g2)
            sure[check], beaten = abs(best.g2 - g2) < rounding, best.g2 < g2 - rounding
            start = self.fit.setup.layout, best.m[beaten]
            rivalled = check[
                sure[check] & (best.rival < np.inf) & (best.rival > g2 + tol.SAME_TEST)
            ]
            if len(rivalled):
                sure[rivalled] = self._refuses_beyond(rows[rivalled], values[rivalled], critical)
            return values, sure, check[beaten], start
        return values, sure, np.zeros(0, int), None

    def _refuses_beyond(self, rows: np.ndarray, values: np.ndarray, critical: float) -> np.ndarray:
        """Past an end another maximum may become the best, and the test may then fall again."""
        centre = np.where(np.isfinite(self.centre[rows]), self.centre[rows], np.nan)
        beyond = values + np.outer(BEYOND, values - centre)
        found = self.tested(np.tile(rows, len(BEYOND)), beyond.ravel())[0]
        return (found.reshape(beyond.shape) > critical).all(0)

    def _search(
        self,
        rows: np.ndarray,
        sides: np.ndarray,
        critical: float,
        guesses: np.ndarray,
        known: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outermost accepted values, and whether nothing inside them was refused.

        The guesses that are ``known`` have the test at its critical value.
        """

        def relative_test(ends: np.ndarray, values: np.ndarray) -> np.ndarray:
            return self.tested(rows[ends], values)[0] / critical

        def levels_off(ends: np.ndarray, values: np.ndarray) -> np.ndarray:
            return self.tested(rows[ends], values, for_p_value=True)[1] == Status.SINGULAR

        centre, se, sizes = self.centre[rows], self.se[rows], self.fit.y[rows].sum(1)
        search = Search.around(
            relative_test,
            levels_off,
            centre,
            se,
            guesses,
            sides,
            sizes,
            SIDE_BY_SIDE if self.fit.y.shape[1] <= SMALL_TABLE else 1,
        )
        return search.outermost(self.loose[rows], self.smooth, np.where(known, guesses, np.nan))
