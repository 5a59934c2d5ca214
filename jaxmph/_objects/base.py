"""What every kind of model can do: fit, bootstrap and simulate."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np

from .._errors import InputError
from .._solver.compiled import is_traced
from . import bootstrap, study
from .drawing import read_budget
from .fit import Fit
from .kernels import BUDGET
from .labels import Labels
from .methods import read_method
from .plan import Plan
from .routes import analyse, read_start
from .setup import Setup
from .solved import Solved
from .solving import report_failures, require_solved
from .streaming import Workers


class BaseModel(eqx.Module):
    plan: Plan = eqx.field(static=True)
    _impossible: Any = eqx.field(static=True, repr=False)

    @property
    def structural_zeros(self) -> np.ndarray | None:
        if self._impossible is None:
            return None
        return np.frombuffer(self._impossible[1], bool).reshape(self._impossible[0])

    @abc.abstractmethod
    def _set_up(self, labels: Labels, counts: Any = None) -> Setup: ...

    @staticmethod
    @abc.abstractmethod
    def _fit_rows(
        setup: Setup, y: Any, batch: bool, start: Any = None, budget: int = BUDGET
    ) -> Solved: ...

    def fit(self, y: Any, *, start: Any = None, max_iterations: int = BUDGET) -> Fit:
        """Fit one table. This also works under ``jax.jit``, ``jax.vmap`` and ``jax.grad``.

        ``start`` is a table of counts or probabilities to try as well as the usual starts, and
        ``max_iterations`` is the budget of each start.
        """
        return Fit([require_solved(_solve(self, y, False, start, max_iterations)[0])], batch=False)

    def fit_many(self, ys: Any, *, start: Any = None, max_iterations: int = BUDGET) -> Fit:
        """Fit each table along the first axis. One that fails gets its status and NaN results."""
        fits = Fit(_solve(self, ys, True, start, max_iterations), batch=True)
        report_failures(fits.status, True, "tables")
        return fits

    def bootstrap(
        self,
        y: Any,
        statistic: Callable | str | None = None,
        *,
        replicates: int,
        key: Any,
        test: str = "g2",
        source: str = "fitted",
        threads: int | None = None,
        client: Any = None,
        progress: bool | None = None,
        max_iterations: int = BUDGET,
    ) -> bootstrap.Bootstrap:
        """Draw tables under the plan, and refit each.

        Parameters
        ----------
        statistic
            A function of the table, or "beta", to evaluate on each refit.
        test
            "g2" or "x2": the statistic of the p-value.
        source
            Draw from the "fitted" table, or from the "observed" one, which gives no p-value.
        threads, client
            How many threads to use (by default all), or a Dask client to use instead.
        progress
            Whether to show a bar; by default long runs do on a terminal or in a notebook.
        """
        fit = _solve(self, y, False, None, max_iterations)[0]
        fit = require_solved(concrete(fit, "bootstrap"))
        workers = Workers(threads, client, progress)
        return bootstrap.bootstrap(
            self._fit_rows, fit, statistic, replicates, key, test, source, workers
        )

    def study(
        self,
        p: Any,
        n: Any,
        statistic: Callable | str | None = None,
        *,
        replicates: int,
        key: Any,
        methods: Sequence[str] | str = (),
        value: Any = None,
        alternative: str = "two-sided",
        level: float = 0.95,
        summary: Callable[[Fit], Mapping] | None = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool | None = None,
        max_iterations: int = BUDGET,
    ) -> study.Study:
        """Simulate this model's analysis of tables drawn from the true probabilities ``p``.

        A model with constraints gets the rejection rates of G² and X² at 1 - ``level``.

        Parameters
        ----------
        n
            The sample sizes. Each is the size of every stratum, or a size for each stratum.
        statistic
            A function of the table, or "beta": gives its bias, variance and mean squared error.
        methods
            Interval methods: gives the coverage and mean width of each.
        value
            Gives the rejection rate of the test ``statistic = value`` by each method, or by score.
        summary
            A function from a batch of fits to named arrays, with a row for each fit: gives their
            means.
        """
        names = (
            [methods]
            if isinstance(methods, str)
            else list(methods) or ["score"] * (value is not None)
        )
        questions = study.Questions(
            statistic, [read_method(name, alternative) for name in names], value, level, summary
        )
        workers, budget = Workers(threads, client, progress), read_budget(max_iterations)
        return study.study(self, p, n, questions, replicates, key, workers, budget)


def _solve(model: BaseModel, y: Any, batch: bool, start: Any, budget: int) -> list[Solved]:
    budget = read_budget(budget)

    def job(setup: Setup, y: Any, batch: bool) -> Solved:
        return model._fit_rows(setup, y, batch, read_start(setup, start, y), budget)

    set_up = functools.partial(type(model)._set_up, model)  # an Equinox bound method costs 20 µs
    return analyse([set_up], y, batch, job, whole=start is not None)


def concrete(fit: Solved, action: str) -> Solved:
    if is_traced(fit.solution.m):
        raise InputError(
            f"{action} decides its steps from the data, so call it outside jit, vmap and grad"
        )
    return fit.on_host()


def read_plan(plan: Any) -> Plan:
    if not isinstance(plan, Plan | None):
        raise InputError("plan must be a Plan, such as Plan.by(0) for fixed row totals")
    return plan or Plan()


def read_mask(mask: Any) -> tuple[tuple[int, ...], bytes] | None:
    try:
        flags = np.asarray(mask)
    except ValueError:
        flags = np.array(None)
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise InputError("structural_zeros must have True or False for each cell of the table")
    return flags.shape, flags.astype(bool).tobytes()
