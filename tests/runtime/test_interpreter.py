"""On NumPy, a function and its derivatives give what JAX gives."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import FUNCTIONS, close
from jax import lax
from jax.scipy import special

from jaxmph._runtime.per_table import on_host

PICKS = np.array([[2, 0], [1, 1]])
WITH_RULES = [
    lambda p: lax.pad(p, 0.5, [(1, -1, 1), (-1, 2, 0)]),
    lambda p: jnp.tile(p[::-1, 1:], (2, 1)).prod(0) + jnp.cumprod(p, 1)[0, 1:],
    lambda p: jnp.take_along_axis(p, jnp.argsort(-p, 1), 1) * p[p[:, 0].argmin()],
    lambda p: p.at[PICKS[0], PICKS[1]].set(p[0, 1:] ** -2).at[p[0].argmax()].add(p[2]),
    lambda p: (
        p.at[np.array([0, 7])]
        .get(mode="fill", fill_value=3.0)
        .at[np.array([9])]
        .add(p[:1], mode="drop")
    ),
    lambda p: lax.dynamic_update_slice(p, lax.dynamic_slice(p, (p[0].argmax(), 1), (2, 2)), (0, 1)),
    lambda p: jax.vmap(lambda row, i: row[i] * row)(p, p.argmax(1)),
    lambda p: jax.ops.segment_sum(p, np.array([1, 1, 0]), 2),
    lambda p: jnp.einsum("ij,ik,k->ikj", p, p, np.arange(3.0)),
    lambda p: (
        jnp.signbit(p - 1) * jnp.exp2(p) + special.gammaln(p) + special.erf(p) + special.xlogy(p, p)
    ),
    lambda p: jax.nn.softmax(p) + jax.nn.sigmoid(p) + special.logsumexp(p, 0) + jnp.arctanh(p / 2),
    lambda p: jnp.clip(p, 0.8, 1.2) + p**p + lax.rsqrt(p) + jnp.arctan2(p, p.T) + jnp.log1p(p),
    lambda p: p * ((p * 10).astype(int) // 3 + lax.div(-p.argmax(), 2)) + p % 0.3,
    lambda p: jnp.stack(jnp.unstack(p, axis=1)[:2]) + jnp.triu(p)[1:] + jnp.diagonal(p, 1)[:, None],
    jax.checkpoint(lambda p: jnp.roll(p, 1) * (p > 1).any(0) * p.min(1)),
]


def tables(width):
    return np.random.default_rng(0).uniform(0.5, 1.5, (3, 3, width))


@pytest.mark.parametrize("function", [*FUNCTIONS, *WITH_RULES, lambda p: special.ndtri(p / 2)])
def test_values_and_derivatives_are_those_of_jax(function):
    def everything(p):
        return function(p), jax.jacfwd(function)(p), jax.hessian(lambda p: function(p).sum())(p)

    want = jax.jit(jax.vmap(everything, -1, -1))(tables(5))
    with np.errstate(all="ignore"):
        jax.tree.map(
            functools.partial(close, tolerance=1e-10), on_host(everything)(tables(5)), want
        )
        alone = on_host(everything)(tables(5)[..., :1])
    jax.tree.map(lambda one, five: close(one, five[..., :1], 1e-10), alone, want)


def test_only_an_operation_with_no_rule_compiles(compilations):
    x = tables(3)
    with np.errstate(all="ignore"):
        for function in WITH_RULES:
            on_host(function)(x)
    assert not compilations
    close(on_host(jnp.linalg.inv)(x), np.linalg.inv(x.T).T)
    assert compilations
