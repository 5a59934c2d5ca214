"""Models."""

import numbers
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np

from .._errors import InputError
from .._solver.compiled import array_module
from .counts import read_counts
from .design import read_design
from .fit import Fit
from .plan import Plan
from .setup import Scale, Setup, Specification, set_up
from .solving import BUDGET, fit_tables, name_empty_stratum, report_failures, variables


class Model(eqx.Module):
    """A model for a contingency table: h(m) = 0, link(m) = X @ beta and inequality(m) >= 0.

    The three combine freely; with none of them the model is saturated. Each is a plain JAX
    function that receives the table in its own shape and returns an array or a scalar.

    Parameters
    ----------
    plan
        How the table was sampled. The default is one multinomial.
    scale
        "p" if the functions take probabilities within strata, or "m" if they take expected
        counts. Left out, they take expected counts and must be homogeneous.
    structural_zeros
        True for each cell that cannot occur.

    Examples
    --------
    >>> import jaxmph as mph
    >>> symmetric = mph.Model(lambda p: p[0, 1] - p[1, 0], scale="p")
    >>> print(symmetric.fit([[20, 3], [9, 18]]).fitted.round(6))
    [[20.  6.]
     [ 6. 18.]]
    """

    h: Callable | None
    link: Callable | None
    X: Any
    inequality: Callable | None
    plan: Plan = eqx.field(static=True)
    scale: Scale = eqx.field(static=True)
    _impossible: tuple[tuple[int, ...], bytes] | None = eqx.field(static=True, repr=False)

    def __init__(
        self,
        h: Callable | None = None,
        *,
        link: Callable | None = None,
        X: Any = None,
        inequality: Callable | None = None,
        plan: Plan | None = None,
        scale: Scale = None,
        structural_zeros: Any = None,
    ) -> None:
        for role, function in {"h": h, "link": link, "inequality": inequality}.items():
            if function is not None and not callable(function):
                raise InputError(f"{role} must be a function of the table, not {type(function).__name__}")
        if (link is None) != (X is None):
            raise InputError("link and X go together: the model is link(m) = X @ beta")
        if not (scale is None or (isinstance(scale, str) and scale in ("p", "m"))):
            raise InputError(f'scale must be "p", "m" or left out, not {scale!r}')
        if not isinstance(plan, Plan | None):
            raise InputError("plan must be a Plan, such as Plan.by(0) for fixed row totals")
        self.h, self.link, self.inequality = h, link, inequality
        self.X = None if X is None else read_design(X)
        self.plan, self.scale = plan or Plan(), scale
        self._impossible = None if structural_zeros is None else _read_mask(structural_zeros)

    @property
    def structural_zeros(self) -> np.ndarray | None:
        if self._impossible is None:
            return None
        return np.frombuffer(self._impossible[1], bool).reshape(self._impossible[0])

    def fit(self, y: Any, *, start: Any = None, max_iterations: int = BUDGET) -> Fit:
        """Fit one table. This also works under ``jax.jit``, ``jax.vmap`` and ``jax.grad``.

        ``start`` is a table of counts or probabilities to try as well as the usual starts, and
        ``max_iterations`` is the budget of each start.
        """
        return self._fit(y, False, start, max_iterations)

    def fit_many(self, ys: Any, *, start: Any = None, max_iterations: int = BUDGET) -> Fit:
        """Fit each table along the first axis. One that fails gets its status and NaN results."""
        return self._fit(ys, True, start, max_iterations)

    def _fit(self, y: Any, batch: bool, start: Any, budget: int) -> Fit:
        if not isinstance(budget, numbers.Integral) or budget < 1:
            raise InputError(f"max_iterations must be a positive whole number, not {budget!r}")
        setup, counts = self._prepare(y, batch)
        if start is not None:
            start = _read_start(setup, start, counts)
        fit = fit_tables(setup, counts, batch, start, int(budget))
        report_failures(fit._solution.status, batch, "tables", lambda: name_empty_stratum(fit))
        return fit

    def _prepare(self, y: Any, batch: bool) -> tuple[Setup, Any]:
        counts, labels = read_counts(y, batch=batch)
        given = Specification(
            self.h, self.link, self.X, self.inequality, self.plan, self.scale, self.structural_zeros
        )
        setup = set_up(given, labels, counts)
        return setup, variables(setup, counts, batch)


def _read_mask(mask: Any) -> tuple[tuple[int, ...], bytes]:
    try:
        flags = np.asarray(mask)
    except ValueError:
        flags = np.array(None)
    if flags.dtype.kind not in "biuf" or not np.isin(flags, (0, 1)).all():
        raise InputError("structural_zeros must have True or False for each cell of the table")
    return flags.shape, flags.astype(bool).tobytes()


def _read_start(setup: Setup, start: Any, y: Any) -> Any:
    layout = setup.layout
    many = np.ndim(start) > len(layout.labels.shape)
    values, labels = read_counts(start, batch=many, name="starting values")
    if labels.shape != layout.labels.shape or len(values) not in (1, len(y)):
        raise InputError(f"start has shape {np.shape(start)}, but the table has shape {layout.labels.shape}")
    xp, values = array_module((values, y)), layout.gather(values).astype(float)
    totals = layout.totals(values)
    scaled = values * layout.totals(y[:, : layout.size]) / xp.where(totals > 0, totals, 1.0)
    return xp.pad(xp.where(setup.probes.held, scaled, values), [(0, 0), (0, setup.problem.slacks)])
