"""Draw tables under a plan: with NumPy on a CPU, where it is faster, and with JAX on a device."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .. import _tolerances as tol
from .._runtime.arrays import AnyArray, array_module
from .._solver.likelihood import log_poisson


class Population(NamedTuple):
    """Expected counts, arranged with a row for each stratum."""

    p: AnyArray  # (strata, cells in the largest); the likeliest is last, and takes any rounding
    totals: AnyArray
    fixed: AnyArray
    places: AnyArray  # of each variable in the flattened rows

    @classmethod
    def of(cls, m: AnyArray, stratum: np.ndarray, fixed: np.ndarray) -> "Population":
        xp, sizes = array_module(m), np.bincount(stratum)
        slots = np.arange(len(stratum)) - np.searchsorted(stratum, stratum)
        source = np.full((len(sizes), sizes.max()), -1)
        source[stratum, slots] = np.arange(len(stratum))
        rows = xp.where(source < 0, 0.0, m[source])
        totals = rows.sum(1)
        # Cells that tie must do so exactly, or the last digits of a fit would change the draws.
        fraction, exponent = xp.frexp(rows / xp.where(totals > 0, totals, 1.0)[:, None])
        p = xp.ldexp(xp.round(fraction / tol.DRAWN_SHARE) * tol.DRAWN_SHARE, exponent)
        order = xp.argsort(p, 1, stable=True)
        p = xp.take_along_axis(p / xp.maximum(p.sum(1, keepdims=True), tol.TINY), order, 1)
        places = stratum * sizes.max() + xp.argsort(order, 1)[stratum, slots]
        return cls(p, xp.where(fixed, xp.round(totals), totals), fixed, places)

    def outcomes(self) -> float:
        """Roughly, one over the chance that two draws are the same table."""

        def log_spread(means: AnyArray) -> AnyArray:  # the same for a Poisson count
            return np.log1p(4 * np.pi * means) / 2 * -np.expm1(-2 * means)

        cells = log_spread(self.p * self.totals[:, None]).sum()
        with np.errstate(over="ignore"):
            return float(np.exp(cells - log_spread(self.totals[self.fixed]).sum()))


def draw_on_host(population: Population, seed: list[int], count: int) -> np.ndarray:
    """(count, variables) of integers."""
    rng = np.random.default_rng(seed)
    p, totals, fixed, places = population
    sizes = np.broadcast_to(totals.astype(np.int64), (count, len(totals)))
    if not fixed.all():
        events, mean = 0, np.broadcast_to(totals, sizes.shape)
        if totals.max() > tol.HUGE_MEAN:
            # NumPy loses digits at huge means, so count off most events by the time that they
            # take, which is gamma. Overshooting has a chance under 1e-25.
            events = np.floor(np.maximum(mean - 12 * np.sqrt(mean) - 30, 0.0))
            mean = np.maximum(mean - rng.standard_gamma(events), 0.0)
        sizes = np.where(fixed, sizes, (events + rng.poisson(mean)).astype(np.int64))
    return rng.multinomial(np.asarray(sizes, np.int64), p).reshape(count, p.size).take(places, 1)


@functools.partial(jax.jit, static_argnames=("lot", "rows"))
def draw_lots_on_device(
    population: Population, seed: Array, first: int, count: int, lot: int, rows: int
) -> Array:
    """``rows`` that hold ``count`` tables from number ``first`` on, and then NaN. Each ``lot`` of
    tables has a stream of its own, so they do not depend on how many are drawn at once."""

    def one_lot(number: Array) -> Array:
        return draw_on_device(population, jnp.append(seed, number.astype(seed.dtype)), count=lot)

    tables = jax.vmap(one_lot)(first // lot + jnp.arange(rows // lot)).reshape(rows, -1)
    return jnp.where(jnp.arange(rows)[:, None] < count, tables, jnp.nan)


@functools.partial(jax.jit, static_argnames="count")
def draw_on_device(population: Population, seed: Array, count: int) -> Array:
    """(count, variables) of whole floats."""
    p, totals, fixed, places = population
    key = jax.random.wrap_key_data(seed[:2], impl="threefry2x32")
    for word in seed[2:]:
        key = jax.random.fold_in(key, word)
    first, second = jax.random.split(key)
    sizes = jnp.broadcast_to(totals, (count, len(totals)))
    sizes = lax.cond(
        fixed.all(), lambda: sizes, lambda: jnp.where(fixed, sizes, _poisson(first, sizes))
    )
    # The share of what is left, from the least likely cell up, so that the last takes the rest.
    left = lax.cumsum(jnp.asarray(p), 1, reverse=True)
    shares = jnp.where(left > 0, p / jnp.where(left > 0, left, 1.0), 1.0).T

    def next_cell(remaining: Array, cell: tuple[Array, Array]) -> tuple[Array, Array]:
        drawn = jax.random.binomial(cell[0], remaining, jnp.broadcast_to(cell[1], remaining.shape))
        return remaining - drawn, drawn

    counts = lax.scan(next_cell, sizes, (jax.random.split(second, len(shares)), shares))[1]
    return counts.transpose(1, 2, 0).reshape(count, p.size)[:, places]


def _poisson(key: Array, mean: Array) -> Array:
    """Hörmann's transformed rejection. ``jax.random.poisson`` works in float32, and goes wrong
    above a mean of about 1e5."""
    wanted, mean = mean, jnp.maximum(mean, 10.0)  # a smaller mean is reached by thinning
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a, bound = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)

    def propose(state: tuple[Array, Array]) -> tuple[Array, Array]:
        counts, key = state
        key, own = jax.random.split(key)
        u, v = jax.random.uniform(own, (2, *mean.shape))
        edge = 0.5 - abs(u - 0.5)
        k = jnp.floor((2 * a / edge + b) * (u - 0.5) + mean + 0.43)
        chance = log_poisson(jnp.maximum(k, 0.0), mean, jnp)
        accepted = (k >= 0) & (jnp.log(v * bound / (a / edge**2 + b)) <= chance)
        return jnp.where((counts < 0) & accepted, k, counts), key

    counts, key = lax.while_loop(
        lambda state: (state[0] < 0).any(),
        propose,
        (jnp.where(jnp.isfinite(mean), -1.0, jnp.nan), key),
    )
    return jnp.where(
        wanted < mean, jax.random.binomial(key, counts, jnp.minimum(wanted / mean, 1.0)), counts
    )
