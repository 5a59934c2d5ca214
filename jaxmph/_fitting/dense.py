"""Fit tables on the variables of a setup, as they stand."""

import jax
import numpy as np

from .. import _tolerances as tol
from .._runtime.arrays import RowFlags, Rows, array_module, is_traced, maybe_any
from .._runtime.pooling import pooled
from .._solver.kinks import Smoothness
from .._solver.likelihood import Parameters
from .._solver.parametric import solve_parametric
from .._solver.problem import Problem
from .._solver.solution import Block, Solution, failing
from .._solver.status import Status
from .._solver.strata import with_totals
from .._specification.setup import Setup
from .implicit import solve_differentiably
from .kernels import Attempt, every_row, run_kernel, run_solver, sizes_for
from .regularity import is_singular
from .solved import Solved

CREEPING = 12  # iterations


def fit_rows(setup: Setup, y: Rows, batch: bool, budget: int, start: Rows | None = None) -> Solved:
    """Fit rows of variables, without raising or warning."""
    if setup.problem.parametric:
        return _fit_parameters(setup, y, batch, budget)
    return conclude(setup, attempt_fit(setup, y, batch, budget, start), batch, budget)


def attempt_fit(
    setup: Setup, y: Rows, batch: bool, budget: int, start: Rows | None = None
) -> Attempt:
    problem, block = setup.shortcut or setup.problem, Block(y, start)
    if problem.slacks:
        block = jax.tree.map(lambda x: array_module(x).pad(x, [(0, 0), (0, problem.slacks)]), block)
    if not (is_traced(block) or setup.traced):
        return run_solver(problem, block, batch, budget=budget)
    sizes = sizes_for(problem, batch, block)
    return Attempt(problem, block, solve_differentiably(problem, block, budget, sizes))


def conclude(setup: Setup, attempt: Attempt, batch: bool, budget: int) -> Solved:
    problem, block, solution = attempt
    if setup.df or (setup.df is None and problem.rows > problem.slacks):
        solution = unless_singular(attempt, batch)
    return Solved(setup, block.counts, solution, batch, budget)


def _fit_parameters(setup: Setup, y: Rows, batch: bool, budget: int) -> Solved:
    solution, theta = run_kernel(
        solve_parametric, (setup.problem,), y, every_row(y), batch, (budget,), needs_jax=True
    )
    return Solved(setup, y, solution, batch, budget, Parameters(theta))


def unless_singular(attempt: Attempt, batch: bool) -> Solution:
    """Fail the tables at whose fit the number of equalities is not the df."""
    problem, block, solution = attempt
    if problem.geometry != "curved":
        return solution
    # Newton only creeps towards a point with no slope, so a quick fit is regular unless it began
    # there. One that gave up on the way is told why.
    selected = (solution.iterations >= CREEPING) | (solution.g2 < tol.ZERO_G2)
    if problem.smoothness != Smoothness():  # a corner can be reached at once
        selected = array_module(selected).ones_like(selected)
    if not maybe_any(selected):
        return solution
    data = block.counts, solution, selected
    if is_traced((problem, data)):
        problem, data = jax.lax.stop_gradient((problem, data))
        return failing(solution, _singular(problem, data, batch), Status.SINGULAR)
    none = array_module(selected).zeros_like(selected)
    singular = pooled(lambda _, data: _singular(problem, data, batch), none, data, selected)
    return failing(solution, singular, Status.SINGULAR)


def _singular(problem: Problem, data: tuple[Rows, Solution, RowFlags], batch: bool) -> RowFlags:
    y, solution, selected = data
    gave_up = (solution.unfinished >= 0) & (solution.status == Status.ITERATION_LIMIT)
    selected = selected & ((solution.status == Status.CONVERGED) | gave_up)
    # Zeros can take a constraint's slope away. If the data are the fit, p is 1 on any df.
    selected = selected & ~((solution.g2 < tol.ZERO_G2) & (y[:, : problem.cells] == 0).any(1))
    if not maybe_any(selected):
        return selected
    return run_kernel(is_singular, (problem,), (y, solution.m, solution.rate), selected, batch)


def generic_fit(fit: Solved) -> Solved:
    """The fit of a table with no zeros and no ties, and the totals of one that was solved."""
    layout, y = fit.setup.layout, np.asarray(fit.y[fit.converged.argmax()])[None]
    generic = (y + (y.mean() or 1.0)) * np.random.default_rng(0).uniform(0.5, 1.5, y.shape)
    sampled = layout.totals(y)[0] > 0
    return fit_rows(
        fit.setup, with_totals(generic, y, layout.stratum, sampled), fit.batch, fit.budget
    )
