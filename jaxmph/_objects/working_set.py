"""Solve a large sparse table on a few of its cells, adding those that the maximum needs.

An empty cell stays at zero unless its multiplier is negative. So once no cell outside the working
set has a negative multiplier, the answer on the set is the answer on the whole table.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._errors import FitError, InputError
from .._functions import probes
from .._inference.point import Neighbourhood, Point
from .._solver.lanes import per_table
from .._solver.pieces import at_points
from .._solver.problem import Problem, Written
from .._solver.schedule import Block, Solution
from .._solver.status import Status
from . import pricing
from .functions import Affine, Constraints, Shifted
from .kernels import point_of, run_kernel, run_solver
from .layout import Subset
from .setup import Setup, require_jacobian_room
from .table import Table

T = TypeVar("T")
SMALLEST = 1000  # cells; a smaller table is solved whole
MOST_ROUNDS = 200
TOLERANCE = 1e-7  # on a multiplier, which is 1 for a cell that the constraints ignore


def pays(setup: Setup, observed: Callable[[], float]) -> bool:
    """Should a table with ``observed()`` non-empty cells go this way?"""
    problem, cells = setup.problem, setup.layout.space.possible_cells
    if not setup.layout.complete:
        return True
    eligible = cells > SMALLEST and problem.link is None and not problem.logarithmic
    return eligible and not setup.traced and observed() < cells / 4


def on_working_set(setups: Sequence[Setup], table: Table, job: Callable[..., T]) -> T:
    """``job(*setups, y, batch)`` on ever more cells, until nothing that it solves wants another."""
    with _blas().limit(limits=1, user_api="blas"):  # threads triple the time of a QR this small
        return _grow(setups, table, job)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (JAX uses its LAPACK)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _grow(setups: Sequence[Setup], table: Table, job: Callable[..., T]) -> T:
    space, observed = setups[0].layout.space, table._indices
    if space.impossible is not None and (stray := space.impossible[tuple(observed.T)]).any():
        raise InputError(
            f"cell {space.labels.cell(observed[stray][0])} is a structural zero, but has a count"
        )
    rng, rows = np.random.default_rng(0), max(setup.problem.rows for setup in setups)
    step, kept, ties_left = 64 + 2 * rows, observed, 2
    size = -1
    for number in range(MOST_ROUNDS):
        if len(kept) > size:  # few sizes, so that few are compiled
            size = int(2 ** (math.ceil(2 * math.log2(len(kept) + step)) / 2))
        require_jacobian_room(rows, size)
        cells = pricing.distinct(
            np.concatenate([kept, pricing.random_cells(space, 4 * size, rng)])
        )[:size]
        layouts = [Subset.holding(setup.layout.space, cells) for setup in setups]
        y = np.zeros((1, layouts[0][0].size))
        y[0, layouts[0][1][: len(observed)]] = table._counts
        markets = [_Market(layout, step, rng) for layout, _ in layouts]
        result = job(
            *(m.restrict(setup) for m, setup in zip(markets, setups, strict=True)), y, False
        )
        wanted = [cells for market in markets for cells in market.wanted if len(cells)]
        if not wanted and ties_left:  # the fit must have the largest support that a maximum can
            wanted = [cells for market in markets for cells in market.ties if len(cells)]
            ties_left -= 1
        if not wanted:
            return result
        used = [market.layout.cells[market.used & market.layout.is_cell] for market in markets]
        # Cells that are far from useful are dropped at first; keeping all later ensures an end.
        kept = pricing.distinct(np.concatenate([observed if number < 12 else kept, *used, *wanted]))
    raise FitError(f"the search for empty cells that need mass did not end in {MOST_ROUNDS} rounds")


class _Market:
    """Watches what is solved on one working set, and notes the outside cells that would help."""

    def __init__(self, layout: Subset, step: int, rng: np.random.Generator) -> None:
        self.layout, self.step, self.rng = layout, step, rng
        self.wanted: list[np.ndarray] = []
        self.ties: list[np.ndarray] = []
        self.used = np.zeros(layout.size, bool)
        self.members = layout.cells[layout.is_cell]

    def restrict(self, setup: Setup) -> Setup:
        restricted = setup.on_cells(self.layout)
        problem, true = restricted.problem, restricted.constraints

        def watch(problem: Problem, block: Block, solution: Solution) -> None:
            if problem.statistic is None and solution.status[0] in (
                Status.INFEASIBLE,
                Status.ITERATION_LIMIT,
            ):
                self._seek_feasibility(problem, true, block)
            solved = solution.status == Status.CONVERGED
            if problem.smoothness.in_pieces and problem.end is None and solved.any():
                # On a kink, only a piece has the multipliers.
                problem, block = at_points(problem, block, solution.m)
                block = jax.tree.map(np.asarray, block)
                solution = run_solver(problem, block, False, solved)
            points = point_of(block.counts, solution)._replace(piece=block.piece)
            for row in np.flatnonzero(solution.status == Status.CONVERGED):
                self._price(problem, true, jax.tree.map(lambda x, i=row: x[i : i + 1], points))

        if problem.geometry == "linear" and problem.rows:  # so the table is built just once
            x = restricted.probes.points[0]
            values, jacobian = probes.linearised(true, x, problem.reverse)
            affine = Affine(jacobian, values - jacobian @ x)
            written = problem.written or Written(true)
            problem = dataclasses.replace(problem, constraints=affine, written=written)
        space = self.layout.space
        exact = pricing.is_exact(space.labels.shape, space.pieces)
        return dataclasses.replace(restricted, problem=problem, watch=watch, exact_search=exact)

    def _price(self, problem: Problem, constraints: Any, point: Point) -> None:
        """Note the best outside cells for one solution."""
        layout, space = self.layout, self.layout.space
        problem = dataclasses.replace(problem, end=None)
        shared = problem, constraints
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
        count = self.step + listed * len(self.members)
        cells = pricing.best_cells(space.labels.shape, terms, count, self.members, self.rng)
        cells = pricing.distinct(np.concatenate([self.members, cells]))[len(self.members) :][
            : self.step
        ]
        gain = pricing.total(terms, cells)
        if (gain > TOLERANCE).any():  # near misses come too, as they are often needed next
            self.wanted.append(cells[gain > -0.3])
        filled = (point.rate[0] == 0) & (point.counts[0] == 0)
        if vacuous[0] > 0.5 or filled.sum() <= problem.rows:  # else more support changes nothing
            self.ties.append(cells[gain > -TOLERANCE])
        self.used |= point.rate[0, : layout.size] == 0
        self.used[layout.is_cell] |= pricing.total(terms, self.members) > -0.02

    def _seek_feasibility(self, problem: Problem, constraints: Any, block: Block) -> None:
        """Move the constraints from the data towards the model, and price where they still hold."""
        y = block.counts[0, : self.layout.size]
        x = y + 1e-3 * y.sum() / len(y)
        x = x / self.layout.totals(x) if problem.on_probabilities else x
        gap = probes.values(constraints, np.tile(x, (probes.COUNT, 1)))[0]
        solved, unsolved, last = 1.0, 0.0, None
        for _ in range(8):
            share = (solved + unsolved) / 2
            nearer = dataclasses.replace(
                problem, constraints=Shifted(problem.constraints, share * gap), written=None
            )
            solution = run_solver(nearer, block, False, budget=100, restart=False)
            if solution.status[0] == Status.CONVERGED:
                solved, last = share, (nearer, constraints, point_of(block.counts, solution))
            else:
                unsolved = share
        if last:
            self._price(*last)


def _gains(problem: Problem, constraints: Constraints, point: Point) -> tuple:
    """The gradient of λ'h in each piece; each stratum's scale and what a gain there must exceed;
    and how many constraints involve only vanishing cells."""
    near = Neighbourhood.of(
        problem, jnp.zeros(len(point.m), bool), point._replace(aim=0 * point.barrier)
    )
    tables, scale = near.tables, problem.scale(near.tables) + 0 * point.m
    multipliers = near.frame.multipliers(near.gradient)

    def gains(x: Array, multipliers: Array, *piece: Array) -> tuple[Array, ...]:
        true = dataclasses.replace(problem, constraints=constraints)

        def lagrangian(pieces: Any) -> Array:
            return multipliers @ jnp.concatenate(true.rows_at(pieces, *piece))

        return (jax.grad if problem.reverse else jax.jacfwd)(lagrangian)(
            constraints.functions.place.parts(x[: problem.cells])
        )

    vacuous = jnp.where(point.rate > 0, near.frame.leverage(), 0.0)[: problem.cells].sum(0)
    force = scale * per_table(problem.force)(point.m * scale, multipliers, *point.piece)
    threshold = 1 + problem.where_held(problem.strata.total(point.m * force) / tables.totals, 0.0)
    return per_table(gains)(point.m * scale, multipliers, *point.piece), (scale, threshold), vacuous
