"""Derivatives of a fit, from its optimality conditions: no pass back through the iterations."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

from .. import _tolerances as tol
from .._runtime.blocks import Sizes
from .._runtime.chunks import tables_first, tables_last
from .._solver.barrier import fitted_counts, vanishes
from .._solver.bends import on_corner
from .._solver.direction import local_model
from .._solver.likelihood import deviance
from .._solver.pieces import solve
from .._solver.problem import Problem
from .._solver.solution import Block, Solution
from .._solver.status import Status
from .kernels import sizes_for


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def solve_differentiably(problem: Problem, block: Block, budget: int, sizes: Sizes) -> Solution:
    """``solve`` for every table, with derivatives in the counts and in the functions' data."""

    def solve_all(problem: Problem, block: Block) -> Solution:
        return solve(problem, block, jnp.ones(len(block.counts), bool), budget, sizes)

    mappable = custom_vmap(solve_all)

    @mappable.def_vmap
    def as_one_batch(
        size: int, mapped: PyTree, problem: Problem, block: Block
    ) -> tuple[Solution, Any]:
        """A user's ``vmap`` over the counts takes the route of ``fit_many``."""
        if any(jax.tree.leaves(mapped[0])) or not all(jax.tree.leaves(mapped[1])):
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(mapped))
            found = jax.vmap(solve_all, axes)(problem, block)
        else:
            merged = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), block)
            found = solve_differentiably(problem, merged, budget, sizes_for(problem, True, merged))
            found = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), found)
        return found, jax.tree.map(lambda _: True, found)

    return mappable(problem, block)


@solve_differentiably.defjvp
def _derivative(
    budget: int, sizes: Sizes, primals: tuple[Problem, Block], tangents: tuple[Problem, Block]
) -> tuple[Solution, Solution]:
    (problem, block), (problem_change, block_change) = primals, tangents
    solution = solve_differentiably(problem, block, budget, sizes)
    m_change, g2_change = _changes(problem, block, solution, problem_change, block_change)

    def no_change(x: Array) -> Array:
        return jnp.zeros_like(x) if x.dtype == float else jax.custom_derivatives.zero_from_primal(x)

    return solution, jax.tree.map(no_change, solution)._replace(m=m_change, g2=g2_change)


@jax.jit  # or a bare ``grad`` would compile each operation by itself
def _changes(
    problem: Problem, block: Block, solution: Solution, problem_change: Problem, block_change: Block
) -> tuple[Array, Array]:
    """Those of the fit and of its G²."""
    y, m, rate = tables_last((block.counts, solution.m, solution.rate))
    vanishing = vanishes(rate)
    y_change = jnp.where(vanishing, 0.0, tables_last(block_change.counts))  # zeros stay zero
    tables = problem.tables(y)
    model = local_model(
        problem, tables, m, tables.pseudo_counts(solution.barrier), True, tol.FAINT_RIDGE
    )
    frame = model.frame
    multipliers = frame.multipliers(model.gradient)

    def conditions(problem: Problem, y: Array) -> tuple[Array, Array, Array]:
        # The table is rescaled with the totals, so that the rest of the change keeps them.
        tables = problem.tables(y)
        moved = problem.rescale(m, tables)
        force = moved * problem.force(moved, tables, multipliers)
        gradient = (y - problem.mass(moved) + force) / frame.root
        return moved, gradient, -frame.whiten(problem.values(moved, tables))

    m_change, gradient, shift = jax.jvp(conditions, (problem, y), (problem_change, y_change))[1]
    normal = frame.lift(shift)
    hessian = model.hessian or (lambda u: u)
    along = lax.custom_linear_solve(
        lambda u: frame.tangent(hessian(frame.tangent(u)) - u) + u,
        frame.tangent(gradient - hessian(normal[None])[0])[None],
        lambda _, b: model.respond(b, jnp.zeros((1, *shift.shape)))[0] + b - frame.tangent(b),
        symmetric=True,
    )[0]
    m_change += frame.stretch * (normal + along)
    # On a corner these are the conditions of one side alone.
    known = (solution.status == Status.CONVERGED) & ~on_corner(problem, tables, m, rate)
    m_change *= jnp.where(known, 1.0, jnp.nan)  # linear in the tangent, as reverse mode needs

    def g2(y: Array, m: Array) -> Array:
        return deviance(y, fitted_counts(problem, y, m, rate))

    return tables_first(m_change), jax.jvp(g2, (y, m), (y_change, m_change))[1]
