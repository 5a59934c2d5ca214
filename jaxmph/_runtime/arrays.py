"""The kinds of array, and which library handles them.

Two layouts occur. Users and the code around the solver have a *row* for each table. Inside a
*chunk* the tables are on the last axis, so that each operation runs across them.
"""

import dataclasses
from types import ModuleType
from typing import Any, TypeVar, dataclass_transform

import jax.core
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from .devices import resident, residing

T = TypeVar("T")
AnyArray = np.ndarray | Array
Key = int | AnyArray  # an integer, or a JAX key
# From a user or an optional library, and known only by the attributes that it turns out to have.
DuckTyped = Any
Jaxpr = Any  # with its constants; JAX has changed the name of that class

# A row for each table: NumPy around compiled code, and JAX within it or under a transformation.
RowResults = Float[Any, "tables *shape"]
Rows = Float[Any, "tables variables"]
RowValues = Float[Any, " tables"]
RowFlags = Bool[Any, " tables"]

# A chunk.
Variables = Float[Array, "variables tables"]
VariableFlags = Bool[Array, "variables tables"]
Residuals = Float[Array, "constraints tables"]
Gradients = Float[Array, "constraints variables tables"]
Values = Float[Array, " tables"]
Flags = Bool[Array, " tables"]


def static(*, default: DuckTyped = dataclasses.MISSING) -> DuckTyped:
    """A field of a ``record`` that is compiled in."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def record(kind: type[T]) -> type[T]:
    """A frozen dataclass that is a pytree. An Equinox module would do, but looking up its methods
    would double the time of an iteration on NumPy."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(kind))


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def maybe_any(flags: RowFlags) -> bool:
    """False only if no flag is set, which cannot be known under a transformation."""
    return isinstance(flags, jax.core.Tracer) or count_set(flags) > 0


def count_set(flags: RowFlags) -> int:
    """An accelerator does its own counting, and sends back one number."""
    on_accelerator = resident() and isinstance(flags, jax.Array)
    return int(
        jax.numpy.count_nonzero(flags) if on_accelerator else np.count_nonzero(np.asarray(flags))
    )


def ready_for_cpu(tree: T) -> T:
    """Convert arrays once, rather than at every call. An accelerator can still be given them."""
    if is_traced(tree):
        return tree
    with residing(None):
        return jax.device_put(jax.device_get(tree))


def array_module(tree: PyTree) -> ModuleType:
    """NumPy for data on the host, since each eager JAX operation would compile; otherwise JAX."""
    return jax.numpy if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(tree)) else np
