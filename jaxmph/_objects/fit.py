"""The result of fitting a model to one table or many."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from .._errors import InputError
from .._inference import cells, delta, statistics
from .._inference.point import Point
from .._solver.blocks import ONE_TABLE, batch_sizes, over_blocks
from .._solver.chunks import map_selected
from .._solver.compiled import array_module, compiled, is_traced, maybe_any
from .._solver.schedule import Solution
from .._solver.status import Status
from .setup import Setup, Statistic

MOST_COVARIANCES = 2**27


class Estimate(NamedTuple):
    """A function of a fit, with its delta-method standard error."""

    estimate: Any
    se: Any


def _map_tables(
    kernel: Callable, shared: tuple, point: Point, selected: Any, width: int, options: tuple
) -> Any:
    return map_selected(lambda point: kernel(*shared, point, *options), point, selected, width)


_for_batch = compiled("kernel", "width", "options")(_map_tables)
_for_one = compiled("kernel", "width", "options", quick=True)(_map_tables)


def _field(compute: Callable[["Fit"], Any]) -> Any:
    """A result that is computed, with a row for each table, when it is first read."""

    @functools.wraps(compute)
    def read(fit: "Fit") -> Any:
        if compute.__name__ in fit._cache:
            return fit._cache[compute.__name__]
        value = fit._present(compute)
        if not is_traced(value):
            fit._cache[compute.__name__] = value
        return value

    return property(read)


@jax.tree_util.register_pytree_node_class
class Fit:
    """A maximum-likelihood fit. For a batch, every field has a leading axis of tables.

    Cell quantities have the table's shape. An undefined value is NaN, as is every result of a
    table that was not solved. Costly fields are computed when they are first read.
    """

    def __init__(self, setup: Setup, counts: Any, solution: Solution, batch: bool) -> None:
        self._setup, self._counts, self._solution, self._batch = setup, counts, solution, batch
        self._cache: dict[Any, Any] = {}

    # How the fit ended

    @_field
    def status(self) -> Any:
        """A ``Status`` code."""
        return self._solution.status

    @_field
    def converged(self) -> Any:
        """Whether the optimality conditions were checked and hold."""
        return self._solved

    @_field
    def iterations(self) -> Any:
        """Iterations of every kind, restarts included."""
        return self._solution.iterations

    @_field
    def several_maxima(self) -> Any:
        """Whether restarts found another local maximum. The fit is the best of them."""
        return self._solution.rival < np.inf

    @_field
    def unique(self) -> Any:
        """False if other fitted counts are just as likely, as when empty cells can trade mass."""
        solution = self._solution
        unique = self._solved & (solution.rival > solution.g2 * (1 + 1e-7) + 1e-12)
        filled = unique & ((self._y == 0) & (self._m > 0)).any(1)
        if not maybe_any(filled):
            return unique
        return unique & ~self._per_table(cells.is_flat, self._setup.problem, selected=filled)

    # Cells

    @_field
    def observed(self) -> Any:
        """The counts."""
        return self._setup.layout.scatter(self._counts)

    @_field
    def fitted(self) -> Any:
        """The fitted counts m, with exact zeros."""
        return self._as_table(self._m)

    @_field
    def p(self) -> Any:
        """The fitted probabilities within each stratum; NaN in an empty one."""
        return self._as_table(self._m / self._setup.layout.totals(self._m))

    @_field
    def se_fitted(self) -> Any:
        """Standard errors of the fitted counts."""
        return self._as_table(self._cells().se_fitted)

    @_field
    def se_p(self) -> Any:
        """Standard errors of the fitted probabilities."""
        return self._as_table(self._cells().se_p)

    @_field
    def residuals(self) -> Any:
        """y - m."""
        return self._as_table(self._y - self._m)

    @_field
    def pearson_residuals(self) -> Any:
        """(y - m) / √m."""
        xp, m = self._xp, self._m
        return self._as_table((self._y - m) / xp.sqrt(xp.where(m == 0, 1.0, m)))

    @_field
    def adjusted_residuals(self) -> Any:
        """y - m over its standard error."""
        return self._as_table(self._cells().adjusted_residuals)

    # Goodness of fit

    @_field
    def g2(self) -> Any:
        """The likelihood-ratio statistic."""
        return self._solution.g2

    @_field
    def x2(self) -> Any:
        """Pearson's statistic."""
        return statistics.pearson(self._y, self._m, self._xp)

    def power_divergence(self, power: float = 2 / 3) -> Any:
        """The Cressie-Read statistic: power 1 gives X² and power 0 gives G²."""
        return self._present(lambda f: statistics.power_divergence(f._y, f._m, power, f._xp))

    @_field
    def wald(self) -> Any:
        """The Wald statistic of the constraints at the data."""
        problem, df = self._setup.problem, self._setup.df
        if problem.slacks or not problem.rows:
            return self._if_solved(np.nan if problem.slacks else 0.0)
        return self._per_table(statistics.wald, problem, problem.rows if df is None else df)

    @_field
    def df(self) -> Any:
        """The rank of the equality constraints in the interior of the model."""
        return self._df().astype(int)

    @_field
    def effective_df(self) -> Any:
        """df less the constraints that fitted zeros make vacuous."""
        return self._effective_df()

    @_field
    def p_value(self) -> Any:
        """The χ² tail of G² on the effective df."""
        traced = self._xp is not np
        tail = statistics.chi_squared_tail(self._solution.g2, self._effective_df(), traced)
        return self._unless_inequalities(tail)

    @_field
    def log_likelihood(self) -> Any:
        """The maximised log-likelihood, with its constants."""
        return self._log_likelihood()

    @_field
    def aic(self) -> Any:
        """-2 log-likelihood + 2k, for k free parameters."""
        return self._penalised(2.0)

    @_field
    def bic(self) -> Any:
        """-2 log-likelihood + k log Σy."""
        return self._penalised(self._xp.log(self._y.sum(-1)))

    @_field
    def multipliers(self) -> Any:
        """λ in y - m + D H λ = 0: one for each component of h, the link and the inequalities."""
        return self._setup.problem.constraints.spread(self._cells().multipliers)  # type: ignore

    # The link

    @_field
    def beta(self) -> Any:
        """The coefficients: NaN if X leaves one unidentified, infinite if zeros drive it off."""
        return self._coefficients().value

    @_field
    def se_beta(self) -> Any:
        """Standard errors of the coefficients."""
        return self._coefficients().se

    @_field
    def fitted_link(self) -> Any:
        """L(m), flattened."""
        return self._delta(self._setup.link).value

    @_field
    def se_fitted_link(self) -> Any:
        """Standard errors of the fitted link."""
        return self._delta(self._setup.link).se

    @_field
    def observed_link(self) -> Any:
        """L(y), flattened."""
        return self._saturated()._delta(self._setup.link).value

    @_field
    def se_observed_link(self) -> Any:
        """Standard errors of the observed link."""
        return self._saturated()._delta(self._setup.link).se

    @_field
    def link_residuals(self) -> Any:
        """L(y) - L(m) over its standard error."""
        value, _, se = self._delta(self._setup.link)
        difference = self._saturated()._delta(self._setup.link).value - value
        return self._xp.where(se == 0, 0.0, difference / self._xp.where(se == 0, 1.0, se))

    # Other functions of the fit

    def estimate(self, function: Callable) -> Estimate:
        """Any function of the fit, on the model's scale, with its standard error."""
        statistic = self._setup.statistic(function)

        def compute(fit: Fit) -> Estimate:
            value, se, _ = fit._delta(statistic, remember=False)
            return Estimate(*(x.reshape(len(x), *statistic.shape) for x in (value, se)))

        return self._present(compute)

    def covariance(self, of: str | Callable = "fitted") -> Any:
        """The covariance matrix of a quantity, flattened in row-major order.

        ``of`` is "fitted", "p", "residuals", "beta", "link", "link_residuals" or a function.
        """
        setup = self._setup
        statistic = setup.statistic(of) if callable(of) else setup.quantity(of)
        size = math.prod(statistic.shape)
        if size * max(size, setup.layout.size) * len(self._counts) > MOST_COVARIANCES:
            raise InputError(
                f"a {size} by {size} covariance matrix for each table is too large; use the "
                "standard errors, or pass a function with fewer components"
            )
        on_counts = of in ("fitted", "residuals")
        problem, poisson = setup.problem, setup.poisson(on_counts)
        residual = of in ("residuals", "link_residuals")

        def compute(fit: Fit) -> Any:
            matrix = fit._per_table(
                delta.covariance, problem, poisson, statistic.function, options=(statistic.reverse, residual, on_counts)
            )
            if on_counts:
                return matrix
            unknown = 0 * (fit._coefficients() if of == "beta" else fit._delta(statistic, False)).se
            return matrix + unknown[:, None] + unknown[:, :, None]

        return self._present(compute)

    def summary(self, *, cells: bool = False) -> str:
        """The analysis as text, with every cell if ``cells`` is true."""
        from .._edges.summary import summarise

        return summarise(self, cells)

    def __len__(self) -> int:
        if not self._batch:
            raise TypeError("a single fit has no length")
        return len(self._counts)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Fit":
        """One table of a batch, or several."""
        rows = np.arange(len(self))[index]
        counts, solution = jax.tree.map(lambda x: x[rows.reshape(-1)], (self._counts, self._solution))
        return Fit(self._setup, counts, solution, batch=rows.ndim > 0)

    def __repr__(self) -> str:
        if self._xp is not np:
            return "<Fit, traced>"
        if self._batch or self._counts.ndim > 2:
            return f"<Fit of {self.converged.size} tables, {self.converged.sum()} converged>"
        return f"<Fit G²={self.g2:.6g}, df={self.df}, {Status(self.status).name.lower()}>"

    # What follows works with a row for each table.

    @property
    def _xp(self) -> Any:
        return array_module((self._counts, self._solution.m))

    @property
    def _solved(self) -> Any:
        return self._solution.status == Status.CONVERGED

    @property
    def _y(self) -> Any:
        return self._counts[:, : self._setup.layout.size]

    @property
    def _m(self) -> Any:
        def exact() -> Any:
            size, setup = self._setup.layout.size, self._setup
            zero = self._solution.rate[:, :size] > 0
            if len(setup.layout.fixed) > 1 or setup.problem.needed is None:
                zero |= (setup.layout.totals(self._y) == 0) & setup.probes.held
            return self._xp.where(zero, 0.0, self._solution.m[:, :size]) + self._if_solved(0.0)[:, None]

        return self._remember("m", exact)

    def _if_solved(self, value: Any) -> Any:
        return self._xp.where(self._solved, value, np.nan)

    def _unless_inequalities(self, value: Any) -> Any:
        return value + np.nan if self._setup.problem.slacks else value

    def _as_table(self, values: Any) -> Any:
        return self._setup.layout.scatter(values, self._if_solved(0.0)[:, None])

    def _df(self) -> Any:
        if self._setup.df is None:
            return self._xp.nan_to_num(self._cells().df)
        return np.full(len(self._counts), self._setup.df)

    def _effective_df(self) -> Any:
        if self._xp is not np or self._setup.df is None or self._setup.problem.slacks:
            return self._cells().effective_df
        with_zeros = self._solved & (self._solution.rate > 0).any(1)
        if not (self._setup.df and with_zeros.any()):
            return self._if_solved(self._setup.df)
        cells = self._cells(None if with_zeros.all() else with_zeros)
        return np.where(with_zeros, cells.effective_df, self._if_solved(self._setup.df))

    def _log_likelihood(self) -> Any:
        layout = self._setup.layout
        totals = layout.stratum_totals(self._y)[:, layout.fixed]
        return statistics.log_likelihood(self._y, self._m, totals, self._xp is not np)

    def _penalised(self, weight: Any) -> Any:
        layout = self._setup.layout
        parameters = layout.size - layout.fixed.sum() - self._df()
        return self._unless_inequalities(weight * parameters - 2 * self._log_likelihood())

    def _cells(self, selected: Any = None) -> cells.Cells:
        def compute() -> cells.Cells:
            shared = self._setup.problem, self._setup.poisson(on_counts=True)
            return self._per_table(cells.describe_cells, *shared, selected=selected)

        return self._remember("cells", compute) if selected is None else compute()

    def _delta(self, statistic: Statistic | None, remember: bool = True) -> delta.Delta:
        if statistic is None:  # a model with no link
            return delta.Delta(*[np.zeros((len(self._counts), 0))] * 3)

        def compute() -> delta.Delta:
            shared = self._setup.problem, self._setup.poisson(on_counts=False), statistic.function
            return self._per_table(delta.delta, *shared, options=(statistic.reverse,))

        return self._remember(id(statistic), compute) if remember else compute()

    def _coefficients(self) -> delta.Delta:
        found, design = self._delta(self._setup.beta), self._setup.design
        if design is None:
            return found
        return delta.Delta(*(self._xp.where(design.identified, x, np.nan) for x in found))

    def _saturated(self) -> "Fit":
        """The same tables with no constraint."""

        def make() -> Fit:
            setup = dataclasses.replace(self._setup, problem=self._setup.problem.unconstrained(), df=0)
            y, barrier = self._y, self._solution.barrier[:, None]
            solution = self._solution._replace(m=self._xp.where(y > 0, y, barrier), rate=1.0 * (y == 0))
            return Fit(setup, y, solution, self._batch)

        return self._remember("saturated", make)

    def _per_table(self, kernel: Callable, *shared: Any, options: tuple = (), selected: Any = None) -> Any:
        """``kernel(*shared, point, *options)`` for each solved table, and NaN for the others."""
        solution, problem = self._solution, self._setup.problem
        point = Point(self._counts, solution.m, solution.rate, solution.barrier)
        sizes = batch_sizes(problem) if self._batch else ONE_TABLE
        run = _for_batch if self._batch or problem.cells > 2000 else _for_one

        def job(point: Point, selected: Any) -> Any:
            return run(shared=shared, point=point, selected=selected, kernel=kernel, width=sizes.width, options=options)

        return over_blocks(job, point, self._solved if selected is None else selected, sizes.block)

    def _remember(self, key: Any, compute: Callable[[], Any]) -> Any:
        if key in self._cache:
            return self._cache[key]
        value = compute()
        if not is_traced(value):  # a traced value must not outlive its trace
            self._cache[key] = value
        return value

    def _present(self, compute: Callable[["Fit"], Any]) -> Any:
        """``compute(self)`` as users see it: read-only, and with no leading axis for one table."""
        if self._counts.ndim > 2:  # this fit has come out of a user's vmap
            return jax.vmap(lambda fit: fit._present(compute))(self)
        with np.errstate(all="ignore"):
            result = compute(self)

        def tidy(x: Any) -> Any:
            if isinstance(x, np.ndarray):
                x = x.view()
                x.flags.writeable = False
            return x if self._batch else x[0]

        return tidy(result) if isinstance(result, np.ndarray) else jax.tree.map(tidy, result)

    def tree_flatten(self) -> tuple[tuple, tuple]:
        setup = self._setup
        traced = setup.arrays() if is_traced(setup.arrays()) else None
        return (self._counts, self._solution, traced), (setup, self._batch)

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: tuple) -> "Fit":
        (setup, batch), (counts, solution, arrays) = static, leaves
        return cls(setup if arrays is None else setup.with_arrays(arrays), counts, solution, batch)
