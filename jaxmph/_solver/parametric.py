"""Maximum likelihood for p = f(θ): search from many starts with Adam, then polish by Newton."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .. import _tolerances as tol
from .equations import Function, values_at
from .likelihood import deviance
from .problem import Problem
from .solution import Solution
from .status import RUNNING, Status

SEARCH_STEPS = 150
STARTS_POLISHED = 4  # of the starts


class _Polish(NamedTuple):
    theta: Array
    loss: Array
    damping: Array
    error: Array
    iterations: Array


def solve_parametric(problem: Problem, counts: Array, budget: int) -> tuple[Solution, Array]:
    """The solution and θ for a chunk of tables."""
    family, starts = problem.family.function, problem.family.starts
    tables = problem.tables(counts)

    def fit(y: Array, totals: Array) -> tuple[_Polish, Array]:
        def loss(theta: Array) -> Array:
            p = family(theta)
            found = deviance(y, p * totals) / (2 * totals.max())
            return jnp.where((p >= 0).all() & ~jnp.isnan(found), found, jnp.inf)

        thetas, losses = jax.vmap(lambda theta: _search(loss, theta))(starts)
        polished = jax.vmap(lambda theta: _polish(loss, theta, budget))(
            thetas[jnp.argsort(losses)[:STARTS_POLISHED]]
        )
        # A lower maximum is no answer while a higher point is still unsettled.
        settled = polished.error < tol.SETTLED
        best = jnp.argmin(polished.loss - tol.PREFER_SETTLED * settled)
        others = settled & (polished.loss > polished.loss[best] + tol.OTHER_MAXIMUM)
        rival = 2 * totals.max() * jnp.where(others, polished.loss, jnp.inf).min()
        return jax.tree.map(lambda x: x[best], polished), rival

    best, rival = jax.vmap(fit, -1, -1)(
        counts, jnp.broadcast_to(tables.totals, counts.shape) * (problem.strata.total(counts) > 0)
    )
    m, unit = values_at(family, best.theta) * tables.totals, tables.smallest_count
    barrier = tol.FINAL_BARRIER * unit
    vanishing = tables.empty & (m < tol.FITTED_ZERO * tables.size)
    # An empty stratum tells nothing, so it takes no part in df or standard errors.
    empty = problem.made_up(counts)
    vanishing |= empty
    status = jnp.where(best.error < tol.SETTLED, Status.CONVERGED, Status.ITERATION_LIMIT)
    escaping = (best.error < tol.LEVEL) & (tables.empty & (m < tol.GONE * tables.size)).any(0)
    status = jnp.where(escaping & (status != Status.CONVERGED), Status.NO_MAXIMUM, status)
    status = jnp.where(best.loss < jnp.inf, status, Status.NOT_FINITE)
    given = problem.input_status(counts)
    status = jnp.where(given == RUNNING, status, given).astype(jnp.int32)
    solved = status == Status.CONVERGED
    g2 = jnp.where(solved, deviance(counts, jnp.where(vanishing, 0.0, m)), jnp.nan)
    solution = Solution(
        m=jnp.where(vanishing, jnp.maximum(jnp.where(empty, tol.GONE * m, m), tol.IMPOSSIBLE), m),
        rate=vanishing.astype(float),
        barrier=barrier,
        g2=g2,
        rival=rival,
        unfinished=jnp.full_like(g2, jnp.nan),
        error=best.error,
        iterations=best.iterations,
        status=status,
        suspect=jnp.zeros_like(solved),
    )
    return solution, jnp.where(solved, best.theta, jnp.nan)


def _search(loss: Function, theta: Array) -> tuple[Array, Array]:
    """Adam, with shorter steps whenever one leaves the set where f gives probabilities."""
    import optax

    adam = optax.adam(
        optax.cosine_decay_schedule(tol.ADAM_RATE, SEARCH_STEPS, tol.LAST_ADAM_SHARE),
        b1=0.8,
        b2=0.9,
    )

    def step(carry: tuple, _: None) -> tuple[tuple, None]:
        trial, theta, value, state, length = carry
        found, gradient = jax.value_and_grad(loss)(trial)
        valid = jnp.isfinite(found + gradient.sum())
        theta, value = jnp.where(valid, trial, theta), jnp.where(valid, found, value)
        update, state = adam.update(jnp.where(valid, gradient, 0.0), state)
        length = jnp.where(valid, length, length / 2)
        return (theta + length * update, theta, value, state, length), None  # type: ignore

    start = theta, theta, jnp.array(jnp.inf), adam.init(theta), jnp.array(1.0)
    return lax.scan(step, start, length=SEARCH_STEPS)[0][1:3]


def _polish(loss: Function, theta: Array, budget: int) -> _Polish:
    """Newton, damped by the size of the gradient so that unidentified directions do no harm."""

    def step(state: _Polish) -> _Polish:
        hessian, gradient = jax.jacfwd(lambda x: (jax.grad(loss)(x),) * 2, has_aux=True)(
            state.theta
        )
        scale = 1 / jnp.sqrt(jnp.maximum(abs(jnp.diag(hessian)), tol.LEAST_CURVATURE))
        values, vectors = jnp.linalg.eigh(jnp.nan_to_num(hessian * scale * scale[:, None]))
        slope = (gradient * scale) @ vectors
        error = jnp.linalg.norm(slope)
        move = -slope / (abs(values) + state.damping * error + tol.TINY)
        saddle = (values[0] < -tol.SADDLE) & (error < tol.SADDLE)
        move = move.at[0].add(jnp.where(saddle, 0.1 / state.damping, 0.0))
        trial = state.theta + scale * (vectors @ move)
        found = loss(trial)
        better = found <= state.loss + tol.MERIT_ROUNDING * (1 + state.loss)
        return _Polish(
            jnp.where(better, trial, state.theta),
            jnp.where(better, found, state.loss),
            jnp.where(better, jnp.maximum(state.damping / 3, tol.LEAST_DAMPING), 5 * state.damping),
            jnp.where(saddle, 1.0, error),
            state.iterations + 1,
        )

    start = _Polish(theta, loss(theta), jnp.array(1.0), jnp.array(jnp.inf), jnp.int32(0))
    return lax.while_loop(
        lambda s: (s.error >= tol.POLISHED) & (s.iterations < budget) & (s.loss < jnp.inf),
        step,
        start,
    )
