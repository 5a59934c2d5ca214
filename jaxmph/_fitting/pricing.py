"""Find the cells outside a working set whose multipliers are negative, so that they need mass."""

import dataclasses
from typing import cast

import jax
import numpy as np
from jax import Array

from .. import _tolerances as tol
from .._runtime.namespace import xp
from .._runtime.per_table import per_table
from .._solver.equations import Equations
from .._solver.likelihood import Value
from .._solver.pieces import at_points
from .._solver.problem import AtValue, Problem
from .._solver.solution import Block
from .._solver.status import Status
from .._specification import probes
from .._specification.functions import Constraints, Shifted
from .._specification.setup import Setup
from .._tables import searching
from .._tables.layout import Subset
from .._tables.placement import SparsePlacement
from .kernels import Attempt, run_kernel, run_solver, sizes_for
from .point import Neighbourhood, Point

BISECTIONS, SHORT_BUDGET = 8, 100  # in the search for a feasible model between the data and ours


class Market:
    """Notes, for what is solved on one working set, the outside cells that would help."""

    def __init__(self, setup: Setup, step: int, rng: np.random.Generator) -> None:
        assert isinstance(setup.layout, Subset)
        self.setup, self.layout, self.step, self.rng = setup, setup.layout, step, rng
        self.wanted: list[np.ndarray] = []
        self.ties: list[np.ndarray] = []
        self.used = np.zeros(self.layout.size, bool)
        self.members = self.layout.cells[self.layout.is_cell]

    @property
    def used_cells(self) -> np.ndarray:
        return self.layout.cells[self.used & self.layout.is_cell]

    def note(self, attempt: Attempt) -> None:
        problem, block, solution = attempt
        stuck = np.isin(solution.status, (Status.INFEASIBLE, Status.ITERATION_LIMIT))
        if stuck.any() and not problem.seeks_end:  # perhaps only for want of cells
            self._seek_feasibility(problem, block, np.flatnonzero(stuck))
        self._price_solutions(attempt)

    def _price_solutions(self, attempt: Attempt) -> None:
        problem, block, solution = attempt
        solved = solution.status == Status.CONVERGED
        if problem.smoothness.in_pieces and not problem.seeks_end and solved.any():
            # On a kink, only a piece has the multipliers.
            sizes = sizes_for(problem, batch=False)
            block = at_points(problem, block, solution.m, sizes=sizes, busy=solved)
            problem = problem.confine()
            attempt = run_solver(problem, jax.tree.map(np.asarray, block), False, solved)
        for row in np.flatnonzero(attempt.solution.status == Status.CONVERGED):
            self._price(problem, jax.tree.map(lambda x, i=row: x[i : i + 1], attempt.point))

    def _price(self, problem: Problem, point: Point) -> None:
        """Note the best outside cells for one solution."""
        layout, space = self.layout, self.layout.space
        if problem.seeks_end:
            problem = dataclasses.replace(problem, goal=AtValue(problem.statistic))
        shared = problem, self.setup.constraints
        gains, costs, vacuous = run_kernel(_gains, shared, point, np.ones(1, bool), False)
        firsts = np.searchsorted(layout.stratum, range(len(layout.fixed)))
        scale, threshold = (np.broadcast_to(x[0], point.m.shape[1])[firsts] for x in costs)
        terms = []
        for axes, gain in zip(space.pieces, gains, strict=True):
            strata = space.strata_in(axes) if len(scale) > 1 else 0
            terms.append((axes, gain * scale[strata] - threshold[strata] / len(gains)))
        if space.impossible is not None:
            terms = [(terms[0][0], np.where(space.impossible, -np.inf, terms[0][1]))]
        listed = len(terms) == 1 and len(terms[0][0]) == len(space.labels.shape)
        count = self.step + (len(self.members) if listed else 0)
        cells = searching.best_cells(space.labels.shape, terms, count, self.members, self.rng)
        cells = searching.distinct(np.concatenate([self.members, cells]))[len(self.members) :][
            : self.step
        ]
        gain = searching.total(terms, cells)
        if (gain > tol.GAIN).any():  # near misses come too, as they are often needed next
            self.wanted.append(cells[gain > tol.NEAR_MISS])
        filled = (point.rate[0] == 0) & (point.counts[0] == 0)
        if vacuous[0] > 0.5 or filled.sum() <= problem.rows:  # else more support changes nothing
            self.ties.append(cells[gain > -tol.GAIN])
        self.used |= point.rate[0, : layout.size] == 0
        self.used[layout.is_cell] |= searching.total(terms, self.members) > tol.WORTH_KEEPING

    def _seek_feasibility(self, problem: Problem, block: Block, stuck: np.ndarray) -> None:
        """Move the problem towards one that the data meet, and price where it can be solved."""
        y = block.counts[0, : self.layout.size]
        x = y + tol.BLURRED_DATA * y.sum() / len(y)
        x = x / self.layout.totals(x) if problem.argument == "probabilities" else x
        points = np.tile(x, (probes.COUNT, 1))
        gap = probes.values(self.setup.constraints, points)[0]
        if not isinstance(block.aim, Value):
            return self._bisect(problem, block, gap, 0.0)
        # Only the nearest value on each side; farther ones have their turn if the set grows.
        distances = probes.values(problem.statistic, points)[0] - block.aim.value
        for side in (distances[stuck] > 0, distances[stuck] <= 0):
            if side.any():
                row = stuck[side][abs(distances[stuck][side]).argmin()]
                one = jax.tree.map(lambda x, i=row: x[i : i + 1], block)
                self._bisect(problem, one, gap, distances[row])

    def _bisect(self, problem: Problem, block: Block, gap: np.ndarray, distance: float) -> None:
        """The data miss the constraints by ``gap``, and a tested value by ``distance``."""

        def attempt_at(share: float) -> Attempt:
            constraints = Shifted(problem.constraints, share * gap)
            aim = jax.tree.map(lambda value: value + share * distance, block.aim)
            nearer = dataclasses.replace(problem, constraints=constraints, written=None)
            return run_solver(
                nearer, block._replace(aim=aim), False, budget=SHORT_BUDGET, restart=False
            )

        solved, unsolved, nearest = 1.0, 0.0, None
        for _ in range(BISECTIONS):
            attempt = attempt_at(share := (solved + unsolved) / 2)
            if attempt.solution.status[0] == Status.CONVERGED:
                solved, nearest = share, attempt
            else:
                unsolved = share
        self._price_solutions(nearest or attempt_at(1.0))


def _gains(problem: Problem, constraints: Constraints, point: Point) -> tuple:
    """The gradient of λ'h in each piece; each stratum's scale and what a gain there must exceed;
    and how many constraints involve only vanishing cells."""
    near = Neighbourhood.of(problem, point._replace(aim=Value(xp.zeros_like(point.barrier))))
    tables, scale = near.tables, xp.broadcast_to(problem.scale(near.tables), point.m.shape)
    multipliers = near.frame.multipliers(near.gradient)
    vacuous = xp.where(point.rate > 0, near.frame.leverage(), 0.0)[: problem.cells].sum(0)
    force = problem.force(point.m, tables, multipliers)
    threshold = 1 + problem.where_held(problem.strata.total(point.m * force) / tables.totals, 0.0)
    true = dataclasses.replace(problem.equations, constraints=constraints)
    gains = per_table(_gains_by_piece, true)(point.m * scale, multipliers, *point.piece)
    return gains, (scale, threshold), vacuous


def _gains_by_piece(true: Equations, x: Array, multipliers: Array, *piece: Array) -> tuple:
    def lagrangian(pieces: tuple[Array, ...]) -> Array:
        return multipliers @ xp.concatenate(true.rows_at(pieces, *piece))

    place = cast(SparsePlacement, cast(Constraints, true.constraints).functions.place)
    return (jax.grad if true.reverse else jax.jacfwd)(lagrangian)(place.parts(x[: true.cells]))
