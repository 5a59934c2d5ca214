"""Check the options that several methods share."""

import numbers
from collections.abc import Collection

import jax
import jax.numpy as jnp
import numpy as np

from ._errors import InputError
from ._runtime.arrays import AnyArray, DuckTyped, is_traced

BUDGET = 200  # iterations, for each start


def check_level(level: object) -> None:
    if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie strictly between 0 and 1, such as 0.95, not {level!r}")


def check_choice(value: object, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")


def read_key(key: DuckTyped) -> AnyArray:
    """Two 32-bit words; an integer gives those of ``jax.random.key`` of it."""
    if isinstance(key, numbers.Integral):
        return np.array(divmod(int(key) % 2**64, 2**32), np.uint32)
    if (
        isinstance(key, jax.Array)
        and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
        and not key.ndim
    ):
        key = jax.random.key_data(key)[-2:]
    if getattr(key, "shape", None) != (2,) or key.dtype != np.uint32:
        raise InputError(f"key must be an integer or one JAX key, not {key!r}")
    return key if is_traced(key) else np.asarray(key)


def read_count(value: object, name: str) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not (float(value) >= 1 and float(value).is_integer())
    ):
        raise InputError(f"{name} must be a positive whole number, not {value!r}")
    return int(value)  # type: ignore


def read_budget(max_iterations: int) -> int:
    return read_count(max_iterations, "max_iterations")
