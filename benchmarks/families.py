"""The model families of the stress run, each with a source of independent answers."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import jaxmph as mph


class Family(NamedTuple):
    h: Callable
    shape: tuple[int, ...]
    strata: tuple[int, ...] = ()  # the axes whose levels are strata
    scale: str = "p"
    fixed: bool = True
    exact: Callable | None = None  # tables -> fitted counts; otherwise SciPy from many starts
    logs_of_margins: bool = False

    def model(self):
        return mph.Model(self.h, plan=mph.Plan.by(*self.strata, fixed=self.fixed), scale=self.scale)


def kappa(p):
    chance = p.sum(0) @ p.sum(1)
    return (jnp.trace(p) - chance) / (1 - chance)


def gamma(p):
    rows, columns = (np.triu(np.ones((k, k)), 1) for k in p.shape)
    concordant, discordant = (p * (rows @ p @ columns.T)).sum(), (p * (rows @ p @ columns)).sum()
    return (concordant - discordant) / (concordant + discordant)


def homogeneity(p):
    return (p.sum(1) - p.sum(0))[:-1]


def shift(p):
    """Written carelessly, with a difference that rounds away the smallest tails."""
    below = jnp.cumsum(jnp.stack([p.sum(1), p.sum(0)]), 1)[:, :-1]
    logits = jnp.log(below) - jnp.log(p.sum() - below)
    return jnp.diff(logits[0] - logits[1])


def interactions(m):
    """The highest-order local log odds ratios."""
    logs = jnp.log(m)
    for axis in range(m.ndim):
        logs = jnp.diff(logs, axis=axis)
    return logs


def minors(p):
    (i, k), (j, m) = (np.triu_indices(size, 1) for size in p.shape)
    return p[i][:, j] * p[k][:, m] - p[i][:, m] * p[k][:, j]


def variance(p):
    scores = jnp.arange(len(p))
    return p @ scores**2 - (p @ scores) ** 2


def proportional_odds(p):
    below, above = jnp.cumsum(p, 1)[:, :-1], jnp.cumsum(p[:, ::-1], 1)[:, ::-1][:, 1:]
    return jnp.diff(jnp.diff(jnp.log(below / above), axis=0), axis=1)


def independent(y):
    return y.sum(2, keepdims=True) * y.sum(1, keepdims=True) / y.sum((1, 2), keepdims=True)


def proportional_fitting(y):
    """The table with the same two-way margins and no three-way term, approached from above."""
    m = np.ones(y.shape)
    for axis in [1, 2, 3] * 1500:
        margin = m.sum(axis, keepdims=True)
        m *= y.sum(axis, keepdims=True) / np.where(margin > 0, margin, 1)
    return m


def hardy_weinberg(y):
    n = y.sum(1)
    a = (2 * y[:, 0] + y[:, 1]) / (2 * n)
    return (n * np.array([a**2, 2 * a * (1 - a), (1 - a) ** 2])).T


FAMILIES = {
    "marginal homogeneity": Family(homogeneity, (4, 4)),
    "symmetry, redundant": Family(
        lambda m: m - m.T,
        (3, 3),
        scale="m",
        fixed=False,
        exact=lambda y: (y + y.swapaxes(1, 2)) / 2,
    ),
    "mean far from the data": Family(lambda p: p @ jnp.arange(6.0) - 4.5, (6,)),
    "equal row means": Family(lambda p: jnp.diff(p @ jnp.arange(4.0)), (3, 4), strata=(0,)),
    "independence": Family(interactions, (3, 4), exact=independent),
    "no three-way term": Family(
        interactions, (3, 2, 2), scale="m", fixed=False, exact=proportional_fitting
    ),
    "marginal logit shift": Family(shift, (4, 4), logs_of_margins=True),
    "proportional odds": Family(proportional_odds, (2, 4), strata=(0,)),
    "kappa = 0.4": Family(lambda p: kappa(p) - 0.4, (3, 3)),
    "kappa = 0.85": Family(lambda p: kappa(p) - 0.85, (4, 4)),
    "kappa = -0.1": Family(lambda p: kappa(p) + 0.1, (3, 3)),
    "gamma = 0.3": Family(lambda p: gamma(p) - 0.3, (4, 4)),
    "common risk ratio": Family(
        lambda p: jnp.diff(p[:, 0, 0] / p[:, 1, 0]), (2, 2, 2), strata=(0, 1)
    ),
    "all 2x2 minors": Family(minors, (3, 3), exact=independent),
    "Hardy-Weinberg": Family(lambda p: p[1] ** 2 - 4 * p[0] * p[2], (3,), exact=hardy_weinberg),
    "variance = 1": Family(lambda p: variance(p) - 1, (6,)),
    "Simpson index = 0.45": Family(lambda p: p @ p - 0.45, (5,)),
}
