"""The library names whose results depend on nothing but their arguments.

This is an allow-list. A function that uses anything else is traced at each call.
"""

import builtins
import functools
import itertools
import math
import operator
import types
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from .._runtime.arrays import DuckTyped

_WHOLE_MODULES = (
    jnp, jnp.linalg, jax.lax, jax.nn, jax.ops, jax.scipy.special, math, operator, itertools,
)  # fmt: skip
# Of those, these read files, settings or attributes that no snapshot follows.
_EXCEPT = {"load", "fromfile", "get_printoptions", "printoptions", "attrgetter", "methodcaller"}
_CHOSEN = {
    jax: "vmap jit grad jacfwd jacrev hessian Array",
    functools: "partial reduce",
    np: """
        append arange argsort array asarray column_stack concatenate cumsum delete diag diag_indices
        diff eye flatnonzero float64 full hstack identity indices int64 ix_ kron linspace ndindex
        nonzero ones outer prod ravel repeat reshape stack sum tile tri tril tril_indices triu
        triu_indices vstack where zeros
    """,
    builtins: """
        abs all any bool dict divmod enumerate filter float int isinstance len list map max min pow
        range reversed round set slice sorted str sum tuple zip Exception TypeError ValueError
        AssertionError
    """,
}


@functools.cache
def _by_identity() -> dict[int, Any]:
    found = [
        value
        for module in _WHOLE_MODULES
        for name, value in vars(module).items()
        if callable(value) and not name.startswith("_") and name not in _EXCEPT
    ]
    found += [getattr(module, name) for module, names in _CHOSEN.items() for name in names.split()]
    found += [value for value in vars(np).values() if isinstance(value, np.ufunc)]
    return {id(value): value for value in found}


def is_pure(value: DuckTyped) -> bool:
    return id(value) in _by_identity()


def is_distribution(module: types.ModuleType) -> bool:
    """Is it one of JAX's densities, such as ``jax.scipy.stats.norm``? They take long to import."""
    return module.__name__.startswith("jax.scipy.stats.")


def is_part_of_jax(value: DuckTyped) -> bool:
    return type(value) is types.ModuleType and value.__name__.startswith("jax._src.")


def trusts_its_globals(function: types.FunctionType) -> bool:
    """Is it our own, or a wrapper that JAX made, as ``vmap`` does? Then only its closure varies."""
    module = function.__globals__.get("__name__", "")
    made_by_jax = module in ("jax._src.api", "jax._src.traceback_util")
    return module.partition(".")[0] == "jaxmph" or (
        made_by_jax and "<locals>" in function.__code__.co_qualname
    )
