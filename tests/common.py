"""Tables and functions that several test files share."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

# Stuart (1953), Biometrika 40, 105-110: unaided vision of 7477 women, right eye by left eye.
VISION = np.array(
    [[1520, 266, 124, 66], [234, 1512, 432, 78], [117, 362, 1772, 205], [36, 82, 179, 492]]
)
GRADES = ["low", "medium", "high"]
RATINGS = [[4, 3, 1], [3, 20, 6], [1, 4, 9]]  # gamma is 11/17


def records(counts, rows, columns, seed=3):
    """A shuffled frame with a line for each subject of a two-way table."""
    pairs = [(rows[i], columns[j]) for (i, j), n in np.ndenumerate(counts) for _ in range(n)]
    return pd.DataFrame(pairs, columns=["A", "B"]).sample(frac=1, random_state=seed)


def close(got, want, tolerance=1e-7):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def homogeneity(p):
    return (p.sum(1) - p.sum(0))[:-1]


def kappa(p):
    chance = p.sum(0) @ p.sum(1)
    return (jnp.trace(p) - chance) / (1 - chance)


def local_log_odds_ratios(m):
    return jnp.diff(jnp.diff(jnp.log(m), axis=0), axis=1)


def independence_design(rows, columns):
    i, j = np.indices((rows, columns)).reshape(2, -1)
    return np.column_stack([np.ones(i.size), np.eye(rows)[i, 1:], np.eye(columns)[j, 1:]])


def independent(y):
    y = np.asarray(y, float)
    return y.sum(-1, keepdims=True) * y.sum(-2, keepdims=True) / y.sum((-1, -2), keepdims=True)


def random_tables(seed, shape, n, count):
    rng = np.random.default_rng(seed)
    return rng.multinomial(n, rng.dirichlet(np.ones(np.prod(shape)), count)).reshape(count, *shape)


# Functions of a 3 x 3 table that between them meet every rule of the two interpreters.
FUNCTIONS = [
    lambda p: p.sum(0) - p.sum(1),
    lambda p: p.T.reshape(-1)[::2] ** 2,
    lambda p: jnp.log(p / p.sum(1, keepdims=True)),
    lambda p: p @ np.arange(6.0).reshape(3, 2),
    lambda p: jnp.einsum("ij,kj->ik", p, p),
    lambda p: jnp.cumsum(p, 0) + jax.lax.cumsum(p, 1, reverse=True),
    lambda p: p[np.array([2, 0]), np.array([1, 1])],
    lambda p: jnp.zeros(2).at[np.array([0, 1, 0])].add(p[0]),
    lambda p: jnp.concatenate([p[0], jnp.ones(2), jnp.diag(p)]),
    lambda p: jnp.where(p > 1, p, jnp.maximum(p.T, 0.7)),
    lambda p: jnp.linalg.det(p) + jnp.sort(p[1]) @ abs(p[0] - 1),
    lambda p: jax.lax.fori_loop(0, 3, lambda _, x: jnp.sqrt(x), p),
    jax.grad(lambda p: jnp.trace(p @ jax.jit(jnp.exp)(p))),
]
