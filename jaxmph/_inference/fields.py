"""The numbers of a fit, as users read them."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from .._errors import InputError
from .._fitting.apart import AnySolved, SolvedApart
from .._fitting.solved import Solved
from .._runtime.arrays import AnyArray, Rows, is_traced
from .._solver.barrier import vanishes
from .._specification.setup import Setup
from . import estimates, goodness
from .delta import Delta
from .methods import CRESSIE_READ
from .statistics import power_divergence

# The quantities that have a value for each cell.
CELLS: dict[str, Callable[[Solved], Rows]] = {
    "observed": lambda fit: fit.y,
    "fitted": lambda fit: fit.m,
    "se_fitted": lambda fit: goodness.by_cell(fit).se_fitted,
    "p": lambda fit: fit.m / fit.setup.layout.totals(fit.m),
    "se_p": lambda fit: goodness.by_cell(fit).se_p,
    "residuals": lambda fit: fit.y - fit.m,
    "pearson_residuals": lambda fit: (
        (fit.y - fit.m) / fit.xp.sqrt(fit.xp.where(fit.m == 0, 1.0, fit.m))
    ),
    "adjusted_residuals": lambda fit: goodness.by_cell(fit).adjusted_residuals,
}


class Fields:
    """Each is computed when it is first read, and has a leading axis for a batch."""

    def __init__(self, solved: AnySolved) -> None:
        self._solved = solved
        self._cache: dict[str, Any] = {}

    @property
    def status(self) -> Int[np.ndarray, "*batch"]:
        """A ``Status`` code."""
        return self._field("status", lambda fit: fit.solution.status)

    @property
    def converged(self) -> Bool[np.ndarray, "*batch"]:
        """Whether the optimality conditions were checked and hold."""
        return self._field("converged", lambda fit: fit.converged)

    @property
    def iterations(self) -> Int[np.ndarray, "*batch"]:
        """Iterations of every kind, restarts included."""
        return self._field("iterations", lambda fit: fit.solution.iterations)

    @property
    def several_maxima(self) -> Bool[np.ndarray, "*batch"]:
        """Whether restarts found another maximum."""
        return self._field("several_maxima", goodness.several_maxima)

    @property
    def unique(self) -> Bool[np.ndarray, "*batch"]:
        """False if other fitted counts are just as likely."""
        return self._field("unique", goodness.unique)

    @property
    def certified(self) -> Bool[np.ndarray, "*batch"]:
        """False if the search for cells that need mass was heuristic."""
        return self._field("certified", lambda fit: fit.converged & fit.certified)

    @property
    def active(self) -> Bool[np.ndarray, "*batch inequalities"]:
        """For each inequality, whether it holds with equality."""
        return self._field("active", _active)

    @property
    def observed(self) -> Float[np.ndarray, "*table"]:
        """The counts."""
        return self._cell_field("observed")

    @property
    def fitted(self) -> Float[np.ndarray, "*table"]:
        """The fitted counts m, with exact zeros."""
        return self._cell_field("fitted")

    @property
    def se_fitted(self) -> Float[np.ndarray, "*table"]:
        """Standard errors of the fitted counts."""
        return self._cell_field("se_fitted")

    @property
    def p(self) -> Float[np.ndarray, "*table"]:
        """The fitted probabilities within each stratum; NaN in an empty one."""
        return self._cell_field("p")

    @property
    def se_p(self) -> Float[np.ndarray, "*table"]:
        """Standard errors of the fitted probabilities."""
        return self._cell_field("se_p")

    @property
    def residuals(self) -> Float[np.ndarray, "*table"]:
        """y - m."""
        return self._cell_field("residuals")

    @property
    def pearson_residuals(self) -> Float[np.ndarray, "*table"]:
        """(y - m) / √m."""
        return self._cell_field("pearson_residuals")

    @property
    def adjusted_residuals(self) -> Float[np.ndarray, "*table"]:
        """y - m over its standard error."""
        return self._cell_field("adjusted_residuals")

    @property
    def g2(self) -> Float[np.ndarray, "*batch"]:
        """The likelihood-ratio statistic."""
        return self._field("g2", lambda fit: fit.solution.g2)

    @property
    def x2(self) -> Float[np.ndarray, "*batch"]:
        """Pearson's statistic."""
        return self._field("x2", goodness.x2)

    @property
    def wald(self) -> Float[np.ndarray, "*batch"]:
        """The Wald statistic of the constraints at the data."""
        return self._field("wald", goodness.wald)

    @property
    def df(self) -> Int[np.ndarray, "*batch"]:
        """The rank of the equalities, in the interior of the model."""
        return self._field("df", lambda fit: goodness.df(fit).astype(int))

    @property
    def effective_df(self) -> Float[np.ndarray, "*batch"]:
        """df less the constraints that zeros make vacuous."""
        return self._field("effective_df", goodness.effective_df)

    @property
    def p_value(self) -> Float[np.ndarray, "*batch"]:
        """The χ² tail of G² on the effective df."""
        return self._field("p_value", lambda fit: goodness.p_value(fit, fit.solution.g2))

    @property
    def log_likelihood(self) -> Float[np.ndarray, "*batch"]:
        """The maximised log-likelihood, with its constants."""
        return self._field("log_likelihood", goodness.log_likelihood)

    @property
    def aic(self) -> Float[np.ndarray, "*batch"]:
        """-2 log-likelihood + 2k, for k free parameters."""
        return self._field("aic", lambda fit: goodness.information_criterion(fit, 2.0))

    @property
    def bic(self) -> Float[np.ndarray, "*batch"]:
        """-2 log-likelihood + k log Σy."""
        return self._field(
            "bic", lambda fit: goodness.information_criterion(fit, fit.xp.log(fit.y.sum(-1)))
        )

    @property
    def multipliers(self) -> Float[np.ndarray, "*batch constraints"]:
        """λ in y - m + DHλ = 0: one for each component of h, the link and the inequalities."""
        return self._field(
            "multipliers",
            lambda fit: fit.setup.constraints.spread(goodness.by_cell(fit).multipliers),
        )

    @property
    def beta(self) -> Float[np.ndarray, "*batch coefficients"]:
        """Coefficients: NaN if unidentified, infinite if zeros drive them off."""
        return self._field("beta", lambda fit: _beta(fit).value)

    @property
    def se_beta(self) -> Float[np.ndarray, "*batch coefficients"]:
        """Standard errors of the coefficients."""
        return self._field("se_beta", lambda fit: _beta(fit).se)

    @property
    def fitted_link(self) -> Float[np.ndarray, "*batch components"]:
        """L(m), flattened."""
        return self._field("fitted_link", lambda fit: _link(fit).value)

    @property
    def se_fitted_link(self) -> Float[np.ndarray, "*batch components"]:
        """Standard errors of the fitted link."""
        return self._field("se_fitted_link", lambda fit: _link(fit).se)

    @property
    def observed_link(self) -> Float[np.ndarray, "*batch components"]:
        """L(y), flattened."""
        return self._field("observed_link", lambda fit: _link(estimates.saturated(fit)).value)

    @property
    def se_observed_link(self) -> Float[np.ndarray, "*batch components"]:
        """Standard errors of the observed link."""
        return self._field("se_observed_link", lambda fit: _link(estimates.saturated(fit)).se)

    @property
    def link_residuals(self) -> Float[np.ndarray, "*batch components"]:
        """L(y) - L(m) over its standard error."""
        return self._field("link_residuals", _link_residuals)

    @property
    def theta(self) -> Float[np.ndarray, "*batch coefficients"] | None:
        """The parameters of a ``Parametric`` model, flattened."""
        return self._field("theta", estimates.theta_of)

    @property
    def se_theta(self) -> Float[np.ndarray, "*batch coefficients"] | None:
        """Their standard errors."""
        return self._field(
            "se_theta", lambda fit: _beta(fit).se if fit.setup.problem.parametric else None
        )

    @property
    def identified(self) -> Bool[np.ndarray, "*batch coefficients"]:
        """For each coefficient or parameter."""
        return self._field("identified", lambda fit: ~fit.xp.isnan(_beta(fit).value))

    @property
    def beta_names(self) -> list[str]:
        """The name of each coefficient or parameter."""
        return list(setup_of(self).predictor.design.names.coefficients)

    @property
    def link_names(self) -> list[str]:
        """The name of each component of the link."""
        return setup_of(self).predictor.design.names.components()

    def power_divergence(self, power: float = CRESSIE_READ) -> Float[np.ndarray, "*batch"]:
        """The statistic of Cressie and Read (1984): power 1 gives X² and power 0 gives G²."""
        return self._present(lambda fit: power_divergence(fit.y, fit.m, power, fit.xp), power)

    def _field(self, name: str, compute: Callable[[Solved], object]) -> np.ndarray:
        if name in self._cache:
            return self._cache[name]
        value = self._present(compute)
        if not is_traced(value):
            self._cache[name] = value
        return value

    def _cell_field(self, name: str) -> np.ndarray:
        def in_table(fit: Solved) -> AnyArray:
            elsewhere = 0.0 if name == "observed" else fit.if_solved(0.0)[:, None]
            return fit.setup.layout.scatter(CELLS[name](fit), elsewhere)

        return self._field(name, in_table)

    def _present(self, compute: Callable[[Solved], object], reads: PyTree = ()) -> PyTree:
        return _present(self._solved, compute, reads)


def _present(solved: AnySolved, compute: Callable[[Solved], object], reads: PyTree) -> PyTree:
    """Read-only, and with no leading axis for one table."""
    if solved.first.counts.ndim > 2:  # it has come out of a user's vmap
        return jax.vmap(lambda each: _present(each, compute, reads))(solved)

    def shown(x: AnyArray) -> AnyArray:
        if not (is_traced(x) or (isinstance(solved, SolvedApart) and solved.home)):
            x = np.asarray(x).view()
            x.flags.writeable = False
        return x if solved.batch else x[0]

    with np.errstate(all="ignore"):
        return jax.tree.map(shown, solved.gather(compute, reads))


def setup_of(fields: Fields) -> Setup:
    return fields._solved.first.setup


def only_table(fields: Fields, action: str) -> Solved:
    if np.ndim(fields.g2) or is_traced(fields._solved):
        raise InputError(
            f"{action} needs the fit of one table, outside jit; for a batch, pick one as in fits[0]"
        )
    return fields._solved.first.on_host()


def _beta(fit: Solved) -> Delta:
    return estimates.estimate(fit, fit.setup.predictor.named("beta"))


def _link(fit: Solved) -> Delta:
    return estimates.estimate(fit, fit.setup.predictor.named("link"))


def _link_residuals(fit: Solved) -> AnyArray:
    value, _, se, _ = _link(fit)
    difference = _link(estimates.saturated(fit)).value - value
    return fit.xp.where(se == 0, 0.0, difference / fit.xp.where(se == 0, 1.0, se))


def _active(fit: Solved) -> AnyArray:
    return vanishes(fit.solution.rate[:, fit.setup.layout.size :]) & fit.converged[:, None]
