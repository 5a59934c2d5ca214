"""Mapping over the last axis gives what ``vmap`` does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from common import FUNCTIONS, close

from jaxmph._runtime.lanes import log, over_lanes


@pytest.mark.parametrize("width", [1, 5])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_and_derivatives_are_those_of_vmap(function, width):
    tables = jnp.asarray(np.random.default_rng(0).uniform(0.5, 1.5, (3, 3, width)))
    for each in (function, jax.jacfwd(function)):
        close(jax.jit(over_lanes(each))(tables), jax.jit(jax.vmap(each, -1, -1))(tables), 1e-12)


def test_log_is_within_two_units_in_the_last_place():
    x = np.concatenate([np.geomspace(1e-300, 1e300, 2000), 1 + np.linspace(-1e-6, 1e-6, 101)])
    assert (abs(jax.jit(log)(x) - np.log(x)) <= 2 * np.spacing(abs(np.log(x)))).all()
    close(log(jnp.array([0, -1, np.inf, np.nan])), [-np.inf, np.nan, np.inf, np.nan])
