"""Tables that have been through the solver. Everything here has a row for each table."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

from .._runtime.arrays import (
    AnyArray,
    RowFlags,
    Rows,
    RowValues,
    array_module,
    is_traced,
    maybe_any,
)
from .._runtime.pooling import take_rows
from .._solver.barrier import vanishes
from .._solver.likelihood import Aim
from .._solver.solution import Solution
from .._solver.status import Status
from .._specification.setup import Setup
from .kernels import point_of, run_kernel
from .point import Point

T = TypeVar("T")


@jax.tree_util.register_pytree_node_class
@dataclass(eq=False)
class Solved:
    """Tables that share their variables."""

    setup: Setup
    counts: Rows  # with zeros for the slacks
    solution: Solution
    batch: bool
    budget: int
    aim: Aim = ()  # θ, if the model has it
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    def __getstate__(self) -> dict:
        return vars(self) | {"_cache": {}}

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def xp(self) -> ModuleType:
        return array_module((self.counts, self.solution.m))

    @property
    def converged(self) -> RowFlags:
        return self.solution.status == Status.CONVERGED

    @property
    def certified(self) -> bool:
        """With no constraints the data are the fit, so no search is made."""
        return self.setup.exact_search or not self.setup.problem.rows

    @property
    def point(self) -> Point:
        return point_of(self.counts, self.solution)._replace(aim=self.aim)

    @property
    def y(self) -> Rows:
        return self.counts[:, : self.setup.layout.size]

    @property
    def m(self) -> Rows:
        """The fitted counts, with exact zeros."""
        return self.remember("m", self._exact)

    def _exact(self) -> Rows:
        layout, xp = self.setup.layout, self.xp
        zero = vanishes(self.solution.rate[:, : layout.size])
        if maybe_any(empty := layout.stratum_totals(self.y) == 0):
            zero |= empty[:, layout.stratum] & self.setup.probes.held
        exact = xp.where(zero, 0.0, self.solution.m[:, : layout.size])
        return xp.where(self.converged[:, None], exact, np.nan)

    def if_solved(self, value: AnyArray | float) -> RowValues:
        return self.xp.where(self.converged, value, np.nan)

    @property
    def first(self) -> "Solved":
        return self

    def gather(self, compute: Callable[["Solved"], T], reads: PyTree = ()) -> T:
        return compute(self)

    def any_failed(self) -> bool:
        return not is_traced(self.solution.status) and maybe_any(self.solution.status)

    def rows(self, rows: np.ndarray) -> "Solved":
        """A batch, or one table if ``rows`` has no axis."""
        counts, solution, aim = take_rows((self.counts, self.solution, self.aim), rows.reshape(-1))
        return Solved(self.setup, counts, solution, rows.ndim > 0, self.budget, aim)

    def under(self, setup: Setup) -> "Solved":
        """The same fitted tables, as points of another model on the same variables."""
        return Solved(setup, self.y, self.solution, self.batch, self.budget)

    def on_host(self) -> "Solved":
        return self if self.xp is np or is_traced(self) else jax.device_get(self)

    def per_table(
        self,
        kernel: Callable,
        *shared: PyTree,
        options: tuple = (),
        selected: RowFlags | None = None,
    ) -> PyTree:
        """``kernel(problem, *shared, point, *options)`` of each solved table, or else NaN."""
        selected = self.converged if selected is None else selected
        return run_kernel(
            kernel, (self.setup.problem, *shared), self.point, selected, self.batch, options
        )

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._cache:
            return self._cache[key]
        value = compute()
        if not is_traced(value):  # a traced value must not outlive its trace
            self._cache[key] = value
        return value

    def tree_flatten(self) -> tuple[tuple, tuple]:
        arrays = self.setup.arrays() if self.setup.traced else ()
        return (self.counts, self.solution, self.aim, arrays), (self.setup, self.batch, self.budget)

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: tuple) -> "Solved":
        (setup, batch, budget), (counts, solution, aim, arrays) = static, leaves
        return cls(
            setup.with_arrays(arrays) if arrays else setup, counts, solution, batch, budget, aim
        )
