"""One attempt for each row: start it, iterate it to its end, and check the answer."""

import numpy as np
from jax import Array

from .._runtime.arrays import maybe_any
from .._runtime.blocks import Sizes
from .._runtime.chunks import update_selected
from .._runtime.namespace import merged, on_numpy, while_loop, xp
from . import optima
from .barrier import State, take_limit
from .check import last_check
from .iterate import iterate
from .problem import Problem
from .solution import Block, Solution
from .status import RUNNING, SKIPPED, Status


def attempt(
    problem: Problem, block: Block, state: State, numbers: Array | None, budget: Array, sizes: Sizes
) -> State:
    """Iterate until no more than ``sizes.tail`` rows run, gathering the stragglers of each pass.

    Without the ``numbers`` of attempts, it is scoring.
    """
    second_order = numbers is not None

    def update(
        state: State, data: tuple[Block, Array | None], leave: Array, spare: Array | None
    ) -> State:
        block, numbers = data
        if spare is not None:
            state = state._replace(status=xp.where(spare, SKIPPED, state.status))
        tables = problem.tables(block.counts, block.aim, block.piece)
        fresh = (state.iterations == 0) & is_running(state)
        if maybe_any(fresh):
            number = optima.SCORING if numbers is None else numbers
            first = optima.first_state(problem, tables, block.start, state.m, number)
            state = merged(fresh, first, state)
        state = iterate(problem, tables, state, second_order, budget, leave)
        return last_check(problem, tables, take_limit(problem, tables, state), second_order)

    def one_pass(state: State) -> State:
        return update_selected(update, state, (block, numbers), is_running(state), sizes)

    if len(state.status) <= sizes.width and not on_numpy():
        return one_pass(state)
    return while_loop(lambda state: is_running(state).sum() > sizes.tail, one_pass, state)


def is_running(state: State) -> Array:
    return state.status == RUNNING


def blank_state(problem: Problem, counts: Array, status: Array) -> State:
    numbers = dict.fromkeys(State._fields, xp.full(len(counts), np.nan))
    cells = xp.full(counts.shape, np.nan)
    return State(**numbers)._replace(
        m=cells,
        rate=cells,
        iterations=xp.zeros_like(status),
        status=status,
        leeway=cells[:, problem.cells :],
    )


def solution_of(state: State, suspect: Array) -> Solution:
    kept = {name: getattr(state, name) for name in Solution._fields if name in State._fields}
    solved = state.status == Status.CONVERGED
    return Solution(
        **kept | {"g2": xp.where(solved, state.g2, xp.nan)},
        rival=xp.full_like(state.g2, xp.inf),
        unfinished=xp.where(solved, xp.nan, state.g2),
        suspect=suspect,
    )
