"""What every kind of model can do: fit, bootstrap and simulate."""

import abc
import functools
from collections.abc import Callable, Mapping, Sequence

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike

from .._errors import InputError
from .._fitting.apart import AnySolved
from .._fitting.failures import report_failures, require_solved
from .._fitting.solve import solve
from .._fitting.solved import Solved
from .._inference.methods import read_method
from .._options import BUDGET, read_budget, read_count, read_key
from .._runtime.arrays import DuckTyped, Key, is_traced
from .._runtime.parts import GivenDevice
from .._simulation.bootstrap import Bootstrap, bootstrap
from .._simulation.study import Questions, Study, study
from .._simulation.workers import Workers
from .._specification.setup import Setup
from .._tables.counts import Counts, read_counts
from .._tables.plan import Plan
from .fit import Fit


class BaseModel(eqx.Module):
    plan: Plan = eqx.field(static=True)
    _impossible: tuple[tuple[int, ...], bytes] | None = eqx.field(static=True, repr=False)

    @property
    def structural_zeros(self) -> np.ndarray | None:
        if self._impossible is None:
            return None
        return np.frombuffer(self._impossible[1], bool).reshape(self._impossible[0])

    @abc.abstractmethod
    def _set_up(self, counts: Counts) -> Setup: ...

    def fit(
        self,
        y: ArrayLike,
        *,
        start: ArrayLike | None = None,
        device: GivenDevice = None,
        max_iterations: int = BUDGET,
    ) -> Fit:
        """Fit one table. This also works under ``jax.jit``, ``jax.vmap`` and ``jax.grad``.

        Parameters
        ----------
        y
            Counts of any shape: an array, a ``Table``, or a pandas or xarray object.
        start
            Counts or probabilities of that shape, to try as well as the usual starts.
        device
            "cpu", "gpu" or JAX devices. By default only a long job goes to a GPU.
        max_iterations
            The budget of each start.

        Returns
        -------
        Fit
            The maximum-likelihood fit. If there is none, ``FitError`` is raised.
        """
        return Fit(solve_model(self, y, max_iterations, start=start, device=device))

    def fit_many(
        self,
        ys: ArrayLike,
        *,
        start: ArrayLike | None = None,
        device: GivenDevice = None,
        max_iterations: int = BUDGET,
    ) -> Fit:
        """Fit each table of ``ys``, an array of shape (tables, *table) or a list of tables.

        Every field of the ``Fit`` has that leading axis. A table that fails gets its status and
        NaN results. The fields are JAX arrays if ``ys`` is one. The options are those of ``fit``.
        """
        solved = solve_model(self, ys, max_iterations, batch=True, start=start, device=device)
        fits = Fit(solved)
        if solved.any_failed():
            report_failures(fits.status, True, "tables")
        return fits

    def bootstrap(
        self,
        y: ArrayLike,
        statistic: Callable | str | None = None,
        *,
        replicates: int,
        key: Key,
        test: str = "g2",
        source: str = "fitted",
        threads: int | None = None,
        client: DuckTyped = None,
        device: GivenDevice = None,
        progress: bool | None = None,
        max_iterations: int = BUDGET,
    ) -> Bootstrap:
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
        device
            "cpu", "gpu" or JAX devices. By default only a long run goes to a GPU.
        progress
            Whether to show a bar; by default long runs do on a terminal or in a notebook.

        Returns
        -------
        Bootstrap
            Its ``values`` have shape (replicates, *statistic).
        """
        fit = on_host(solve_model(self, y, max_iterations), "bootstrap").first
        return bootstrap(
            fit,
            statistic,
            replicates=read_count(replicates, "replicates"),
            key=np.asarray(read_key(key)),
            test=test,
            source=source,
            workers=Workers(threads, client, progress, device),
        )

    def study(
        self,
        p: ArrayLike,
        n: ArrayLike,
        statistic: Callable | str | None = None,
        *,
        replicates: int,
        key: Key,
        methods: Sequence[str] | str = (),
        value: ArrayLike | None = None,
        alternative: str = "two-sided",
        level: float = 0.95,
        summary: Callable[[Fit], Mapping] | None = None,
        threads: int | None = None,
        client: DuckTyped = None,
        device: GivenDevice = None,
        progress: bool | None = None,
        max_iterations: int = BUDGET,
    ) -> Study:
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

        Returns
        -------
        Study
            A row for each sample size, quantity, method and component.
        """
        names = [methods] if isinstance(methods, str) else list(methods)
        if value is not None and not names:
            names = ["score"]
        chosen = [read_method(name, alternative) for name in names]
        own = None if summary is None else functools.partial(_summary_of_fits, summary)
        truth = read_counts(p, name="probabilities")
        return study(
            self._set_up(truth._replace(tables=truth.full())),
            truth,
            n,
            Questions(statistic, chosen, value, level, own),
            replicates=read_count(replicates, "replicates"),
            key=np.asarray(read_key(key)),
            workers=Workers(threads, client, progress, device),
            budget=read_budget(max_iterations),
        )


def solve_model(
    model: BaseModel,
    y: object,
    max_iterations: int,
    *,
    batch: bool = False,
    start: object = None,
    device: GivenDevice = None,
) -> AnySolved:
    """Read the counts, set the model up for them, and solve. One table that fails raises."""
    budget, counts = read_budget(max_iterations), read_counts(y, batch=batch)
    setup = type(model)._set_up(model, counts)  # an Equinox bound method would cost 20 µs
    solved = solve(setup, counts, budget, start, device)
    if not batch:
        require_solved(solved.first)
    return solved


def on_host(solved: AnySolved, action: str) -> AnySolved:
    if is_traced(solved.first.solution.m):
        raise InputError(
            f"{action} decides its steps from the data, so call it outside jit, vmap and grad"
        )
    return solved.on_host() if isinstance(solved, Solved) else solved


def _summary_of_fits(summary: Callable[[Fit], Mapping], solved: AnySolved) -> Mapping:
    return summary(Fit(solved))


def read_plan(plan: object) -> Plan:
    if not isinstance(plan, Plan | None):
        raise InputError("plan must be a Plan, such as Plan.by(0) for fixed row totals")
    return plan or Plan()


def read_mask(mask: ArrayLike) -> tuple[tuple[int, ...], bytes] | None:
    try:
        flags = np.asarray(mask)
    except ValueError:
        flags = np.array(None)
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise InputError("structural_zeros must have True or False for each cell of the table")
    return flags.shape, flags.astype(bool).tobytes()
