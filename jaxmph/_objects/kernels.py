"""Run the solver, or a piece of inference, over any number of tables."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._inference.point import Point
from .._solver.blocks import ONE_TABLE, batch_sizes, over_blocks
from .._solver.chunks import map_selected
from .._solver.compiled import FEW_CELLS, compiled
from .._solver.pieces import solve
from .._solver.problem import Problem
from .._solver.schedule import Block, Solution

BUDGET = 200


@compiled("kernel", "width", "options")
def _map_tables(
    kernel: Callable, shared: tuple, data: Any, selected: Any, width: int, options: tuple
) -> Any:
    return map_selected(lambda data: kernel(*shared, data, *options), data, selected, width)


def run_kernel(
    kernel: Callable,
    shared: tuple,
    data: Any,
    selected: Any,
    batch: bool,
    options: tuple = (),
    quick: bool = True,
) -> Any:
    """``kernel(*shared, data, *options)`` for each selected table, and NaN for the others.

    The first of ``shared`` is the problem. Options are compiled in.
    """
    sizes = batch_sizes(shared[0]) if batch else ONE_TABLE
    quick = quick and not batch and shared[0].cells < FEW_CELLS

    def job(data: Any, selected: Any) -> Any:
        return _map_tables(
            shared=shared,
            data=data,
            selected=selected,
            kernel=kernel,
            width=sizes.width,
            options=options,
            quick=quick,
        )

    return over_blocks(job, data, selected, sizes.block)


def run_solver(
    problem: Problem,
    block: Block,
    batch: bool,
    selected: Any = None,
    budget: int = BUDGET,
    restart: bool = True,
) -> Solution:
    sizes = batch_sizes(problem) if batch else ONE_TABLE

    def job(block: Block, selected: Any) -> Solution:
        return solve(problem, block, selected, budget, sizes.width, restart)

    selected = np.ones(len(block.counts), bool) if selected is None else selected
    return over_blocks(job, block, selected, sizes.block)


def point_of(counts: Any, solution: Solution) -> Point:
    return Point(counts, solution.m, solution.rate, solution.barrier)
