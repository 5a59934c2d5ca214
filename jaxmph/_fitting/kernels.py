"""Run the solver, or a piece of inference, over any number of tables."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from .._options import BUDGET
from .._runtime.arrays import RowFlags, Rows, is_traced
from .._runtime.blocks import Sizes, block_sizes
from .._runtime.chunks import map_selected
from .._runtime.devices import resident
from .._runtime.parts import run_parts
from .._runtime.pooling import take_rows
from .._runtime.stages import stage
from .._solver.pieces import solve
from .._solver.problem import Problem
from .._solver.solution import Block, Solution
from .point import Point


class Attempt(NamedTuple):
    """What the solver was given, and what it found."""

    problem: Problem
    block: Block
    solution: Solution

    @property
    def point(self) -> Point:
        return point_of(self.block.counts, self.solution)._replace(piece=self.block.piece)


def sizes_for(problem: Problem, batch: bool, *arrays: PyTree) -> Sizes:
    return block_sizes(*problem.footprint, batch, (problem, arrays))


@stage("kernel", "sizes", "options")
def _map_tables(
    shared: tuple, data: PyTree, selected: RowFlags, kernel: Callable, sizes: Sizes, options: tuple
) -> PyTree:
    return map_selected(lambda data: kernel(*shared, data, *options), data, selected, sizes)


def run_kernel(
    kernel: Callable,
    shared: tuple,
    data: PyTree,
    selected: RowFlags,
    batch: bool,
    options: tuple = (),
    needs_jax: bool = False,
) -> PyTree:
    """``kernel(*shared, data, *options)`` for each selected table, and NaN for the others.

    The first of ``shared`` is the problem. Options are compiled in.
    """
    sizes = sizes_for(shared[0], batch, data)
    sizes = sizes if needs_jax else sizes.for_quick_work
    how = {"kernel": kernel, "sizes": sizes, "options": options, "needs_jax": needs_jax}
    return _map_tables(shared, data, selected, busy=selected, **how)


def run_solver(
    problem: Problem,
    block: Block,
    batch: bool,
    selected: RowFlags | None = None,
    budget: int = BUDGET,
    restart: bool = True,
) -> Attempt:
    sizes = sizes_for(problem, batch, block)
    wanted: RowFlags = every_row(block.counts) if selected is None else selected

    def solve_rows(rows: slice) -> Solution:
        return solve(problem, *take_rows((block, wanted), rows), budget, sizes, restart)

    count, size = len(wanted), sizes.portion
    if not problem.smoothness.in_pieces or count <= size or is_traced((problem, block)):
        return Attempt(problem, block, solve(problem, block, wanted, budget, sizes, restart))
    # A search over pieces holds much for each table, so it takes few at a time.
    portions = [(slice(first, first + size), None) for first in range(0, count, size)]
    found = run_parts(solve_rows, portions, count)
    return Attempt(problem, block, jax.tree.map(lambda *each: np.concatenate(each), *found))


def every_row(rows: Rows) -> RowFlags:
    return (jnp if resident() else np).ones(len(rows), bool)


def point_of(counts: Rows, solution: Solution) -> Point:
    return Point(counts, solution.m, solution.rate, solution.barrier)
