"""Invert a test: the values of one scalar statistic that it accepts, for each table of a fit."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from .._inference import ends
from .._inference.ends import EndAim, TestStatistic
from .._solver.problem import Problem
from .._solver.schedule import Block, Solution
from .._solver.status import Status
from .kernels import point_of, run_kernel, run_solver
from .solved import Solved

# Where a search looks, as the inverse sinh of the distance from the estimate in standard errors.
GRID = np.array([0.2, 0.5, 0.8, 1.1, 1.4, 1.7, 2, 2.3, 2.6, 3, 3.5, 4.2, 5, 7, 11, 18])


class Ends(NamedTuple):
    values: np.ndarray  # (tables, 2)
    status: np.ndarray
    connected: np.ndarray


@dataclasses.dataclass(frozen=True)
class Inversion:
    fit: Solved
    problem: Problem  # the model's, with the statistic added
    test: TestStatistic
    estimate: np.ndarray
    se: np.ndarray

    def profile(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The test statistic of each table in ``rows`` at its value; infinite out of range."""
        fit = self.fit
        block = Block(fit.counts[rows], None, values)
        solution = self._solve(self.problem, block, np.isfinite(values))
        solved = solution.status == Status.CONVERGED
        data = point_of(block.counts, solution), fit.m[rows]
        found = run_kernel(
            ends.test_at, (fit.setup.problem,), data, solved, fit.batch, (self.test,)
        )
        found = np.where((solution.status == Status.INFEASIBLE) | np.isinf(values), np.inf, found)
        return np.where(values == self.estimate[rows], 0.0, found)

    def ends(self, critical: np.ndarray, wanted: np.ndarray) -> Ends:
        """``wanted`` says which of the lower and upper ends to find; the others are infinite."""
        defined = ~np.isnan(self.estimate)
        sides = np.array([-1.0, 1.0])
        values = np.where(wanted, self.estimate[:, None], sides * np.inf)
        open_ = (
            defined[:, None]
            & wanted
            & (values != sides * np.inf)
            & ~self._at_edge()
            & (critical > 0)[:, None]
        )
        rows, columns = np.nonzero(open_)
        status = np.where(defined, Status.CONVERGED, Status.UNDEFINED)
        connected = np.ones(len(values), bool)
        if len(rows):
            values[open_], sure = self._direct(rows, sides[columns], critical[rows])
            doubtful = np.isin(rows, rows[~sure])
            rows, columns = rows[doubtful], columns[doubtful]
        if len(rows):
            values[rows, columns], whole = self._search(
                rows, sides[columns], critical[rows], values[rows, columns]
            )
            connected[rows[~whole]] = False
            status[rows[np.isnan(values[rows, columns])]] = Status.ITERATION_LIMIT
        return Ends(np.where(defined[:, None], values, np.nan), status, connected)

    def _solve(
        self, problem: Problem, block: Block, selected: Any = None, restart: bool = True
    ) -> Solution:
        solution = run_solver(problem, block, self.fit.batch, selected, restart=restart)
        self.fit.setup.watch(problem, block, solution)
        return solution

    def _at_edge(self) -> np.ndarray:
        fit, setup = self.fit, self.fit.setup
        still = self.se == 0
        if not (still.any() and setup.layout.complete):
            return np.zeros((len(still), 2), bool)
        shared = setup.problem, setup.poisson(on_counts=False), self.problem.statistic
        return fit.per_table(ends.at_edge, *shared, options=(self.problem.reverse,), selected=still)

    def _direct(
        self, rows: np.ndarray, sides: np.ndarray, critical: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Solve for each end as one more equation. Also tells which ends need no search."""
        fit = self.fit
        aim = EndAim(sides, critical, fit.m[rows])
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
        sure = (sides * (values - self.estimate[rows]) > 0) & (
            fit.solution.rival[rows] > fit.solution.g2[rows] + 10 * critical
        )
        if (check := sure & solution.suspect).any():  # is the table at the end the best one there?
            best = self._solve(
                self.problem, Block(block.counts[check], solution.m[check], values[check])
            )
            g2 = solution.g2[check]
            sure[check] = (abs(best.g2 - g2) < 1e-6 * (1 + g2)) & (
                (best.rival == np.inf) | (best.rival < g2 + 1e-6)
            )
        return values, sure

    def _search(
        self, rows: np.ndarray, sides: np.ndarray, critical: np.ndarray, guesses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bracket the outermost accepted value on a grid. Also tells if none within was refused."""
        from scipy.optimize.elementwise import find_root

        estimate, se = self.estimate[rows], self.se[rows]
        finite = np.isfinite(estimate)
        centre = np.where(finite, estimate, 0.0)
        unit = np.where(se > 0, se, abs(guesses - centre) / 2)
        unit = np.where(np.isfinite(unit) & (unit > 0), unit, np.maximum(abs(centre), 1.0) / 10)
        ends_ = np.arange(len(rows))

        def place(x: np.ndarray, end: np.ndarray) -> np.ndarray:
            return centre[end] + sides[end] * unit[end] * np.sinh(x)

        def excess(x: np.ndarray, end: np.ndarray) -> np.ndarray:
            """Above 0 where refused; exactly 9 if out of range and 10 if not solved."""
            end = np.broadcast_to(end, x.shape).astype(int).ravel()
            values = place(x.ravel(), end)
            inside = finite[end] & (x.ravel() <= 0)
            found = self.profile(rows[end], np.where(inside, estimate[end], values))
            root = np.minimum(np.sqrt(np.maximum(found, 0) / critical[end]) - 1, 8)
            return np.where(np.isnan(found), 10, np.where(found == np.inf, 9, root)).reshape(
                x.shape
            )

        grid = np.concatenate([-GRID[::-1], [0.0], GRID])
        if finite.all():
            grid = grid[len(GRID) :]
        table = excess(np.tile(grid, (len(rows), 1)), ends_[:, None])
        accepted = table <= 0
        last = len(grid) - 1 - accepted[:, ::-1].argmax(1)
        connected = ~((table > 0) & (table < 10) & (np.arange(len(grid)) < last[:, None])).any(1)
        unbounded = accepted[:, -1]
        values = np.where(unbounded, sides * np.inf, np.nan)
        end = ends_[accepted.any(1) & ~unbounded]
        if len(end):
            tolerances = {"xatol": 1e-10, "xrtol": 1e-10, "fatol": 1e-10}
            root = find_root(
                excess, (grid[last[end]], grid[last[end] + 1]), args=(end,), tolerances=tolerances
            )
            crossing = abs(root.f_x) < 1e-7
            x = np.where(crossing, root.x, np.minimum(*root.bracket))
            # Short of a crossing, the statistic jumps or its range ends; look just beyond.
            found = crossing | (excess(x + 1e-4, end) < 10)
            x = np.where(finite[end] & (abs(x) < 1e-6) & ~crossing, 0.0, x)
            values[end] = np.where(found & root.success, place(x, end), np.nan)
            # No range ends hundreds of standard errors out: the solver has met a pole.
            values[end] = np.where(
                finite[end] & ~crossing & (x > 7), sides[end] * np.inf, values[end]
            )
        return values, connected
