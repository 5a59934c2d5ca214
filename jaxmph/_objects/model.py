"""Models defined by constraints."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import numpy as np

from .._errors import InputError
from . import chi_bar, comparing, intervals
from .base import BaseModel, concrete, read_mask, read_plan
from .combining import combine, on_counts
from .design import NamedColumns, read_covariates, read_design
from .drawing import read_budget
from .kernels import BUDGET
from .labels import Labels
from .methods import Method, read_method
from .plan import Plan
from .posing import Specification, set_up
from .results import ChiBar, Comparison, Interval, Profile, Test
from .routes import analyse
from .setup import Scale, Setup
from .solved import Solved
from .solving import fit_rows, require_solved


class Model(BaseModel):
    """A model for a contingency table: h(m) = 0, link(m) = X @ beta and inequality(m) >= 0.

    The three combine freely; with none of them the model is saturated. Each is a plain JAX
    function that receives the table in its own shape and returns an array or a scalar.
    ``first & second`` is the model that has the constraints of both.

    Parameters
    ----------
    X
        A matrix with a row for each component of the link, named columns, or a formula.
    covariates
        For a formula: named columns with a value for each stratum.
    plan
        How the table was sampled. The default is one multinomial.
    scale
        "p" if the functions take probabilities within strata, or "m" if they take expected
        counts. Left out, they take expected counts and must be homogeneous.
    structural_zeros
        True for each cell that cannot occur.
    margins
        Tuples of axes. The functions then receive those marginal tables, as a tuple.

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
    covariates: NamedColumns | None = eqx.field(static=True)
    scale: Scale = eqx.field(static=True)
    margins: tuple[tuple, ...] | None = eqx.field(static=True)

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
        margins: Any = None,
        covariates: Any = None,
    ) -> None:
        for role, function in {"h": h, "link": link, "inequality": inequality}.items():
            if function is not None and not callable(function):
                raise InputError(
                    f"{role} must be a function of the table, not {type(function).__name__}"
                )
        if (link is None) != (X is None):
            raise InputError("link and X go together: the model is link(m) = X @ beta")
        if not (scale is None or (isinstance(scale, str) and scale in ("p", "m"))):
            raise InputError(f'scale must be "p", "m" or left out, not {scale!r}')
        if covariates is not None and not isinstance(X, str):
            raise InputError("covariates are for a formula; give one as X")
        self.h, self.link, self.inequality = h, link, inequality
        self.X = None if X is None else read_design(X)
        self.covariates = None if covariates is None else read_covariates(covariates)
        self.plan, self.scale = read_plan(plan), scale
        self.margins = None if margins is None else _read_margins(margins)
        self._impossible = None if structural_zeros is None else read_mask(structural_zeros)

    def __hash__(self) -> int:  # jax.jit(model.fit) needs one, and X has none
        return hash((self.plan, self.scale))

    def __and__(self, other: "Model") -> "Model":
        return (
            Model(**combine(_given(self), _given(other))._asdict())
            if isinstance(other, Model)
            else NotImplemented
        )

    def interval(
        self,
        statistic: Callable | str,
        y: Any,
        *,
        method: str = "score",
        level: float = 0.95,
        max_iterations: int = BUDGET,
        **options: Any,
    ) -> Interval:
        """A confidence interval for each component of a statistic, or of "beta", under this model.

        Parameters
        ----------
        method
            "score", "likelihood", "wald", "miettinen_nurminen", or "diff_" or "nested_" followed by
            "g2", "x2" or "power".
        alternative
            "two-sided", "less" for an upper bound only, or "greater" for a lower bound only.
        power
            Of the power divergence; the default is 2/3.
        transform, bounds
            For Wald: "log", "fisher", "logit" of the range ``bounds``, or a JAX function and its
            inverse.
        """
        chosen = read_method(method, **options)
        return _invert(
            self, y, False, max_iterations, intervals.intervals, statistic, chosen, level
        )

    def interval_many(
        self,
        statistic: Callable | str,
        ys: Any,
        *,
        method: str = "score",
        level: float = 0.95,
        max_iterations: int = BUDGET,
        **options: Any,
    ) -> Interval:
        """``interval`` for each table along the first axis."""
        chosen = read_method(method, **options)
        return _invert(
            self, ys, True, max_iterations, intervals.intervals, statistic, chosen, level
        )

    def test(
        self,
        statistic: Callable | str,
        y: Any,
        value: Any,
        *,
        method: str = "score",
        max_iterations: int = BUDGET,
        **options: Any,
    ) -> Test:
        """Test ``statistic = value`` under this model. The options are those of ``interval``."""
        chosen = read_method(method, **options)
        return _invert(self, y, False, max_iterations, intervals.tests, statistic, value, chosen)

    def test_many(
        self,
        statistic: Callable | str,
        ys: Any,
        value: Any,
        *,
        method: str = "score",
        max_iterations: int = BUDGET,
        **options: Any,
    ) -> Test:
        """``test`` for each table along the first axis."""
        chosen = read_method(method, **options)
        return _invert(self, ys, True, max_iterations, intervals.tests, statistic, value, chosen)

    def profile(
        self,
        statistic: Callable,
        y: Any,
        values: Any = None,
        *,
        method: str = "score",
        level: float = 0.95,
        max_iterations: int = BUDGET,
        **options: Any,
    ) -> Profile:
        """The test statistic at each of ``values``; by default, across the interval and beyond."""
        chosen: Method = read_method(method, **options)._replace(alternative="two-sided")
        interval = _invert(
            self, y, False, max_iterations, intervals.intervals, statistic, chosen, level
        )
        values = intervals.profile_grid(interval, values)
        ((found, status),) = _each(
            self, y, False, max_iterations, intervals.profile, statistic, values, chosen
        )
        return intervals.profile_result(values, found, status, chosen, interval)

    def compare(self, larger: "Model", y: Any, *, max_iterations: int = BUDGET) -> Comparison:
        """Test this model against a larger one, which has only some of its constraints."""
        if (
            not isinstance(larger, Model)
            or larger.plan != self.plan
            or larger._impossible != self._impossible
        ):
            raise InputError(
                "the models are not nested: both must be Models with the same plan and structural "
                "zeros"
            )
        pair = _given(self), _given(larger)
        set_ups = [functools.partial(_set_up_beside, *each) for each in (pair, pair[::-1])]
        job = functools.partial(comparing.compare, budget=read_budget(max_iterations))
        return _unless_failed(analyse(set_ups, y, False, job)[0])

    def chi_bar(
        self, y: Any, *, key: Any, draws: int = 100_000, max_iterations: int = BUDGET
    ) -> ChiBar:
        """Tests of the inequalities: A, equality against them; B, them against no restriction."""
        set_ups = [functools.partial(set_up, given) for given in chi_bar.three_models(_given(self))]
        job = chi_bar.chi_bar(key, draws, read_budget(max_iterations))
        return _unless_failed(analyse(set_ups, y, False, job)[0])

    def _set_up(self, labels: Labels, counts: Any = None) -> Setup:
        return set_up(_given(self), labels, counts)

    _fit_rows = staticmethod(fit_rows)


def _given(model: Model) -> Specification:
    covariates = None if model.covariates is None else model.covariates.columns
    return Specification(
        model.h,
        model.link,
        model.X,
        covariates,
        model.inequality,
        model.plan,
        model.scale,
        model.structural_zeros,
        model.margins,
    )


def _set_up_beside(
    given: Specification, other: Specification, labels: Labels, counts: Any
) -> Setup:
    """Two models are compared with the same totals free."""
    own, theirs = (set_up(each, labels, counts) for each in (given, other))
    alike = own.probes.held.all() == theirs.probes.held.all()
    return own if alike else set_up(on_counts(given), labels, counts)


def _each(
    model: Model, y: Any, batch: bool, budget: int, analysis: Callable, *arguments: Any
) -> list:
    """``analysis(fit, *arguments)`` for each part of the tables; one table must be solved."""

    def job(setup: Setup, y: Any, many: bool) -> tuple[Solved, Any]:
        fit = concrete(fit_rows(setup, y, many, budget=read_budget(budget)), "an interval or test")
        with np.errstate(all="ignore"):
            return fit, analysis(fit, *arguments)

    parts = analyse([model._set_up], y, batch, job)
    if not batch:
        require_solved(parts[0][0])
    return [found for _, found in parts]


def _invert(
    model: Model, y: Any, batch: bool, budget: int, analysis: Callable, *arguments: Any
) -> Any:
    return intervals.present(_each(model, y, batch, budget, analysis, *arguments), batch)


def _unless_failed(found: Any) -> Any:
    return require_solved(found) if isinstance(found, Solved) else found


def _read_margins(margins: Any) -> tuple[tuple, ...]:
    if isinstance(margins, str) or not np.iterable(margins):
        raise InputError("margins must list tuples of axes, as in margins=[(0,), (1, 2)]")
    found = tuple(
        tuple(axes) if np.iterable(axes) and not isinstance(axes, str) else (axes,)
        for axes in margins
    )
    if not found or not all(found):
        raise InputError("margins must list at least one margin, each with at least one axis")
    return found
