"""Models defined by constraints."""

from collections.abc import Callable

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike

from .._errors import InputError
from .._fitting.failures import require_solved
from .._fitting.solve import solve_together
from .._inference import chi_bar, comparing, intervals
from .._inference.methods import CRESSIE_READ, UNIT_RANGE, Transformation, read_method
from .._inference.results import ChiBar, Comparison, Interval, Profile, Test
from .._options import BUDGET, read_budget, read_count, read_key
from .._runtime.arrays import DuckTyped, Key
from .._runtime.parts import GivenDevice
from .._specification.combining import combine
from .._specification.design import GivenDesign, NamedColumns, read_covariates, read_design
from .._specification.posing import Specification, set_up
from .._specification.setup import Scale, Setup
from .._tables.counts import Counts, read_counts
from .._tables.labels import GivenMargins, as_axes
from .._tables.plan import Plan
from .base import BaseModel, on_host, read_mask, read_plan, solve_model


class Model(BaseModel):
    """A model for a contingency table: h(m) = 0, link(m) = X @ beta and inequality(m) >= 0.

    The three combine freely; with none of them the model is saturated. Each is a plain JAX
    function that receives the table in its own shape and returns an array or a scalar.
    ``first & second`` is the model that has the constraints of both. These are the MPH and
    HLP models of Lang (Annals of Statistics 32, 2004; JASA 100, 2005).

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
    X: GivenDesign
    inequality: Callable | None
    covariates: NamedColumns | None = eqx.field(static=True)
    scale: Scale = eqx.field(static=True)
    margins: tuple[tuple, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        h: Callable | None = None,
        *,
        link: Callable | None = None,
        X: GivenDesign = None,
        inequality: Callable | None = None,
        plan: Plan | None = None,
        scale: Scale = None,
        structural_zeros: ArrayLike | None = None,
        margins: GivenMargins = None,
        covariates: DuckTyped = None,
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
        y: ArrayLike,
        *,
        method: str = "score",
        level: float = 0.95,
        alternative: str = "two-sided",
        power: float = CRESSIE_READ,
        transform: Transformation = None,
        bounds: tuple[float, float] = UNIT_RANGE,
        max_iterations: int = BUDGET,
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

        Returns
        -------
        Interval
            Its ends have the statistic's shape. They hold the values that the method's test
            accepts, as in Lang (Statistics in Medicine 27, 2008).
        """
        chosen = read_method(method, alternative, power, transform, bounds)
        solved = on_host(solve_model(self, y, max_iterations), "an interval or test")
        return intervals.interval(solved, statistic, chosen, level)

    def interval_many(
        self,
        statistic: Callable | str,
        ys: ArrayLike,
        *,
        method: str = "score",
        level: float = 0.95,
        alternative: str = "two-sided",
        power: float = CRESSIE_READ,
        transform: Transformation = None,
        bounds: tuple[float, float] = UNIT_RANGE,
        device: GivenDevice = None,
        max_iterations: int = BUDGET,
    ) -> Interval:
        """``interval`` for each table of ``ys``; the ends have shape (tables, *statistic)."""
        chosen = read_method(method, alternative, power, transform, bounds)
        solved = solve_model(self, ys, max_iterations, batch=True, device=device)
        solved = on_host(solved, "an interval or test")
        return intervals.interval(solved, statistic, chosen, level)

    def test(
        self,
        statistic: Callable | str,
        y: ArrayLike,
        value: ArrayLike,
        *,
        method: str = "score",
        alternative: str = "two-sided",
        power: float = CRESSIE_READ,
        transform: Transformation = None,
        bounds: tuple[float, float] = UNIT_RANGE,
        max_iterations: int = BUDGET,
    ) -> Test:
        """Test ``statistic = value`` under this model. The options are those of ``interval``.

        Each component is tested alone, on 1 df, so ``value`` and the fields of the ``Test`` have
        the statistic's shape.
        """
        chosen = read_method(method, alternative, power, transform, bounds)
        solved = on_host(solve_model(self, y, max_iterations), "an interval or test")
        return intervals.test(solved, statistic, value, chosen)

    def test_many(
        self,
        statistic: Callable | str,
        ys: ArrayLike,
        value: ArrayLike,
        *,
        method: str = "score",
        alternative: str = "two-sided",
        power: float = CRESSIE_READ,
        transform: Transformation = None,
        bounds: tuple[float, float] = UNIT_RANGE,
        device: GivenDevice = None,
        max_iterations: int = BUDGET,
    ) -> Test:
        """``test`` for each table of ``ys``; the fields have shape (tables, *statistic)."""
        chosen = read_method(method, alternative, power, transform, bounds)
        solved = solve_model(self, ys, max_iterations, batch=True, device=device)
        solved = on_host(solved, "an interval or test")
        return intervals.test(solved, statistic, value, chosen)

    def profile(
        self,
        statistic: Callable,
        y: ArrayLike,
        values: ArrayLike | None = None,
        *,
        method: str = "score",
        level: float = 0.95,
        alternative: str = "two-sided",
        power: float = CRESSIE_READ,
        transform: Transformation = None,
        bounds: tuple[float, float] = UNIT_RANGE,
        max_iterations: int = BUDGET,
    ) -> Profile:
        """The test statistic of a scalar ``statistic`` at each of ``values``, as a ``Profile``.

        By default they span the interval and a little more. The options are those of ``interval``,
        but a profile is always two-sided.
        """
        chosen = read_method(method, alternative, power, transform, bounds)._replace(
            alternative="two-sided"
        )
        solved = on_host(solve_model(self, y, max_iterations), "an interval or test")
        return intervals.profile(solved.first, statistic, values, chosen, level)

    def compare(self, larger: "Model", y: ArrayLike, *, max_iterations: int = BUDGET) -> Comparison:
        """Test this model against a larger one, which has only some of its constraints.

        The ``Comparison`` has the G², score and Wald tests for the one table ``y``.
        """
        if (
            not isinstance(larger, Model)
            or larger.plan != self.plan
            or not np.array_equal(
                np.asarray(larger.structural_zeros), np.asarray(self.structural_zeros)
            )
        ):
            raise InputError(
                "the models are not nested: both must be Models with the same plan and structural "
                "zeros"
            )
        counts = read_counts(y)
        setups = comparing.set_up_pair(_given(self), _given(larger), counts)
        fits = solve_together(setups, counts, read_budget(max_iterations))
        for fit in fits:
            require_solved(fit)
        return comparing.compare(*fits)

    def chi_bar(
        self, y: ArrayLike, *, key: Key, draws: int = 100_000, max_iterations: int = BUDGET
    ) -> ChiBar:
        """Tests of the inequalities: A, equality against them; B, them against no restriction.

        The ``ChiBar`` has both p-values for the one table ``y``, from mixtures of χ² whose weights
        are estimated from this many normal ``draws``.
        """
        key, draws, counts = read_key(key), read_count(draws, "draws"), read_counts(y)
        setups = chi_bar.set_up_three(_given(self), counts)
        equal, ordered, free = solve_together(setups, counts, read_budget(max_iterations))
        return chi_bar.chi_bar(equal, ordered, free, key, draws)

    def _set_up(self, counts: Counts) -> Setup:
        return set_up(_given(self), counts.labels, counts.tables)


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


def _read_margins(margins: DuckTyped) -> tuple[tuple, ...]:
    if isinstance(margins, str) or not np.iterable(margins):
        raise InputError("margins must list tuples of axes, as in margins=[(0,), (1, 2)]")
    found = tuple(map(as_axes, margins))
    if not found or not all(found):
        raise InputError("margins must list at least one margin, each with at least one axis")
    return found
