"""Solved tables, and what follows from them. Everything here has a row for each table."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._inference import cells, delta, statistics
from .._inference.point import Point
from .._solver.compiled import array_module, is_traced, maybe_any
from .._solver.schedule import Solution
from .._solver.status import Status
from .kernels import BUDGET, point_of, run_kernel
from .setup import Setup, Statistic


@jax.tree_util.register_pytree_node_class
class Solved:
    def __init__(
        self,
        setup: Setup,
        counts: Any,
        solution: Solution,
        batch: bool,
        theta: Any = None,
        budget: int = BUDGET,
    ) -> None:
        self.setup, self.counts, self.solution, self.batch = setup, counts, solution, batch
        self.theta, self.budget = theta, budget
        self._cache: dict[Any, Any] = {}

    def __getstate__(self) -> dict:
        return vars(self) | {"_cache": {}}

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def xp(self) -> Any:
        return array_module((self.counts, self.solution.m))

    @property
    def converged(self) -> Any:
        return self.solution.status == Status.CONVERGED

    @property
    def certified(self) -> bool:
        """With no constraints the data are the fit, so no search is made."""
        return self.setup.exact_search or not self.setup.problem.rows

    @property
    def point(self) -> Point:
        return point_of(self.counts, self.solution)._replace(aim=self.theta)

    @property
    def y(self) -> Any:
        return self.counts[:, : self.setup.layout.size]

    @property
    def m(self) -> Any:
        """The fitted counts, with exact zeros."""

        def exact() -> Any:
            layout, held = self.setup.layout, self.setup.probes.held
            zero = self.solution.rate[:, : layout.size] > 0
            if maybe_any(empty := layout.stratum_totals(self.y) == 0):
                zero |= empty[:, layout.stratum] & held
            return (
                self.xp.where(zero, 0.0, self.solution.m[:, : layout.size])
                + self.if_solved(0.0)[:, None]
            )

        return self._remember("m", exact)

    def if_solved(self, value: Any) -> Any:
        return self.xp.where(self.converged, value, np.nan)

    def unless_inequalities(self, value: Any) -> Any:
        return value + np.nan if self.setup.problem.slacks else value

    def rows(self, rows: np.ndarray) -> "Solved":
        counts, solution, theta = jax.tree.map(
            lambda x: x[rows.reshape(-1)], (self.counts, self.solution, self.theta)
        )
        return type(self)(self.setup, counts, solution, rows.ndim > 0, theta, self.budget)

    def on_host(self) -> "Solved":
        return self if self.xp is np else jax.tree.map(np.asarray, self)

    def df(self) -> Any:
        if self.setup.df is None:
            return self.xp.nan_to_num(self.cells().df)
        return np.full(len(self), self.setup.df)

    def effective_df(self) -> Any:
        df = self.setup.df
        if is_traced(self.solution.m) or df is None or self.setup.problem.slacks:
            return self.cells().effective_df
        with_zeros = self.converged & (self.solution.rate > 0).any(1)
        if not (df and with_zeros.any()):
            return self.if_solved(df)
        found = self.cells(None if with_zeros.all() else with_zeros)
        return self.xp.where(with_zeros, found.effective_df, self.if_solved(df))

    def pearson(self) -> Any:
        return statistics.pearson(self.y, self.m, self.xp)

    def wald(self) -> Any:
        problem, df = self.setup.problem, self.setup.df
        if problem.slacks or not problem.rows:
            return self.if_solved(np.nan if problem.slacks else 0.0)
        return self.per_table(statistics.wald, problem, problem.rows if df is None else df)

    def tail(self, statistic: Any, df: Any) -> Any:
        return self.unless_inequalities(
            statistics.chi_squared_tail(statistic, df, self.xp is not np)
        )

    def log_likelihood(self) -> Any:
        layout = self.setup.layout
        totals = layout.stratum_totals(self.y)[:, layout.fixed]
        return statistics.log_likelihood(self.y, self.m, totals, self.xp is not np)

    def penalised(self, weight: Any) -> Any:
        layout = self.setup.layout
        parameters = float(layout.space.possible_cells) - layout.fixed.sum() - self.df()
        return self.unless_inequalities(weight * parameters - 2 * self.log_likelihood())

    def unique(self) -> Any:
        return self.converged & ~self._tied() & ~self._flat()

    def several_maxima(self) -> Any:
        """Two points of one ridge do not count."""
        found, tied = self.solution.rival < np.inf, self._tied()
        return found & ~(tied & self._flat()) if maybe_any(tied) else found

    def _tied(self) -> Any:
        return self.solution.rival <= self.solution.g2 * (1 + 1e-7) + 1e-9

    def _flat(self) -> Any:
        filled = self.converged & ((self.y == 0) & (self.m > 0)).any(1)
        if not maybe_any(filled) or self.theta is not None:
            return filled & False
        return self._remember(
            "flat", lambda: self.per_table(cells.is_flat, self.setup.problem, selected=filled)
        )

    def cells(self, selected: Any = None) -> cells.Cells:
        def compute() -> cells.Cells:
            shared = self.setup.problem, self.setup.poisson(on_counts=True)
            return self.per_table(cells.describe_cells, *shared, selected=selected)

        return self._remember("cells", compute) if selected is None else compute()

    def delta(self, statistic: Statistic | None, selected: Any = None) -> delta.Delta:
        if statistic is None:  # the link of a model that has none
            return delta.Delta(*[np.zeros((len(self), 0))] * len(delta.Delta._fields))

        def compute() -> delta.Delta:
            shared = self.setup.problem, self.setup.poisson(on_counts=False), statistic.function
            options = statistic.reverse, statistic.smoothness
            found = self.per_table(delta.delta, *shared, options=options, selected=selected)
            return (
                delta.Delta(*map(self._identified, found))
                if statistic is self.setup.beta
                else found
            )

        own = selected is None and (statistic is self.setup.link or statistic is self.setup.beta)
        return self._remember(id(statistic), compute) if own else compute()

    def values(self, statistic: Statistic) -> Any:
        """``delta(statistic).value``, with the costly limits taken only where they are needed."""
        found = self.per_table(delta.plain_value, self.setup.problem, statistic.function)
        hard = self.converged & ~self.xp.isfinite(found).all(1)
        if maybe_any(hard):
            found = self.xp.where(hard[:, None], self.delta(statistic, hard).value, found)
        return self._identified(found) if statistic is self.setup.beta else found

    def covariance(self, statistic: Statistic, residual: bool, on_counts: bool) -> Any:
        shared = self.setup.problem, self.setup.poisson(on_counts), statistic.function
        matrix = self.per_table(
            delta.covariance, *shared, options=(statistic.reverse, residual, on_counts)
        )
        if on_counts:
            return matrix
        unknown = 0 * self.delta(statistic).se
        return matrix + unknown[:, None] + unknown[:, :, None]

    def saturated(self) -> "Solved":
        """The same tables with no constraint."""

        def make() -> Solved:
            setup = dataclasses.replace(
                self.setup, problem=self.setup.problem.unconstrained(), df=0
            )
            y, barrier = self.y, self.solution.barrier[:, None]
            solution = self.solution._replace(
                m=self.xp.where(y > 0, y, barrier), rate=1.0 * (y == 0)
            )
            return Solved(setup, y, solution, self.batch)

        return self._remember("saturated", make)

    def per_table(
        self, kernel: Callable, *shared: Any, options: tuple = (), selected: Any = None
    ) -> Any:
        """``kernel(*shared, point, *options)`` for each solved table, and NaN for the others."""
        selected = self.converged if selected is None else selected
        return run_kernel(kernel, shared, self.point, selected, self.batch, options)

    def _identified(self, values: Any) -> Any:
        design = self.setup.design
        return values if design is None else self.xp.where(design.identified, values, np.nan)

    def _remember(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key in self._cache:
            return self._cache[key]
        value = compute()
        if not is_traced(value):  # a traced value must not outlive its trace
            self._cache[key] = value
        return value

    def tree_flatten(self) -> tuple[tuple, tuple]:
        arrays = self.setup.arrays() if self.setup.traced else None
        return (self.counts, self.solution, self.theta, arrays), (
            self.setup,
            self.batch,
            self.budget,
        )

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: tuple) -> "Solved":
        (setup, batch, budget), (counts, solution, theta, arrays) = static, leaves
        return cls(
            setup if arrays is None else setup.with_arrays(arrays),
            counts,
            solution,
            batch,
            theta,
            budget,
        )
