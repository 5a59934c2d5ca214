"""The result of fitting a model to one table or many."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from .._errors import InputError
from .._inference import statistics
from .._solver.compiled import is_traced
from .._solver.status import Status
from .methods import check_choice
from .solved import Solved
from .table import Table

MOST_COVARIANCES = 2**27

# The quantities that have a value for each cell.
CELLS: dict[str, Callable[[Solved], Any]] = {
    "observed": lambda s: s.y,
    "fitted": lambda s: s.m,
    "se_fitted": lambda s: s.cells().se_fitted,
    "p": lambda s: s.m / s.setup.layout.totals(s.m),
    "se_p": lambda s: s.cells().se_p,
    "residuals": lambda s: s.y - s.m,
    "pearson_residuals": lambda s: (s.y - s.m) / s.xp.sqrt(s.xp.where(s.m == 0, 1.0, s.m)),
    "adjusted_residuals": lambda s: s.cells().adjusted_residuals,
}


class _Pair(NamedTuple):
    estimate: Any
    se: Any


class Estimate(_Pair):
    """A function of a fit and its delta-method standard error, which unpack as a pair."""

    direction = ""  # the event and the groups, if the function has any

    def __repr__(self) -> str:
        pair = super().__repr__()
        return f"{pair[:-1]}, direction={self.direction!r})" if self.direction else pair


def _field(compute: Callable[[Solved], Any], doc: str) -> Any:
    """A result that is computed when it is first read."""

    def read(fit: "Fit") -> Any:
        if compute not in fit._cache:
            value = fit._present(compute)
            if is_traced(value):
                return value
            fit._cache[compute] = value
        return fit._cache[compute]

    return property(read, doc=doc)


def _cell_field(name: str, doc: str) -> Any:
    def compute(s: Solved) -> Any:
        return s.setup.layout.scatter(
            CELLS[name](s), 0.0 if name == "observed" else s.if_solved(0.0)[:, None]
        )

    return _field(compute, doc)


def _beta(s: Solved) -> Any:
    return s.delta(s.setup.reportable(s.setup.beta))


def _link(s: Solved) -> Any:
    return s.delta(s.setup.reportable(s.setup.link))


def _link_residuals(s: Solved) -> Any:
    value, _, se, _ = _link(s)
    difference = _link(s.saturated()).value - value
    return s.xp.where(se == 0, 0.0, difference / s.xp.where(se == 0, 1.0, se))


def _active(s: Solved) -> Any:
    return (s.solution.rate[:, s.setup.layout.size :] > 0) & s.converged[:, None]


@jax.tree_util.register_pytree_node_class
class Fit:
    """A maximum-likelihood fit. For a batch, every field has a leading axis of tables.

    Cell quantities have the table's shape. An undefined value is NaN, as is every result of a
    table that was not solved. Costly fields are computed when they are first read.
    """

    def __init__(self, parts: Sequence[Solved], batch: bool) -> None:
        # Large tables each have their own working set, and so their own part.
        self._parts, self._batch = list(parts), batch
        self._cache: dict[Any, Any] = {}

    status = _field(lambda s: s.solution.status, "A ``Status`` code.")
    converged = _field(
        lambda s: s.converged, "Whether the optimality conditions were checked and hold."
    )
    iterations = _field(
        lambda s: s.solution.iterations, "Iterations of every kind, restarts included."
    )
    several_maxima = _field(lambda s: s.several_maxima(), "Whether restarts found another maximum.")
    unique = _field(lambda s: s.unique(), "False if other fitted counts are just as likely.")
    certified = _field(
        lambda s: s.converged & s.certified,
        "False if the search for cells that need mass was heuristic.",
    )
    active = _field(_active, "For each inequality, whether it holds with equality.")

    observed = _cell_field("observed", "The counts.")
    fitted = _cell_field("fitted", "The fitted counts m, with exact zeros.")
    se_fitted = _cell_field("se_fitted", "Standard errors of the fitted counts.")
    p = _cell_field("p", "The fitted probabilities within each stratum; NaN in an empty one.")
    se_p = _cell_field("se_p", "Standard errors of the fitted probabilities.")
    residuals = _cell_field("residuals", "y - m.")
    pearson_residuals = _cell_field("pearson_residuals", "(y - m) / √m.")
    adjusted_residuals = _cell_field("adjusted_residuals", "y - m over its standard error.")

    g2 = _field(lambda s: s.solution.g2, "The likelihood-ratio statistic.")
    x2 = _field(lambda s: s.pearson(), "Pearson's statistic.")
    wald = _field(lambda s: s.wald(), "The Wald statistic of the constraints at the data.")
    df = _field(
        lambda s: s.df().astype(int), "The rank of the equalities, in the interior of the model."
    )
    effective_df = _field(
        lambda s: s.effective_df(), "df less the constraints that zeros make vacuous."
    )
    p_value = _field(
        lambda s: s.tail(s.solution.g2, s.effective_df()), "The χ² tail of G² on the effective df."
    )
    log_likelihood = _field(
        lambda s: s.log_likelihood(), "The maximised log-likelihood, with its constants."
    )
    aic = _field(lambda s: s.penalised(2.0), "-2 log-likelihood + 2k, for k free parameters.")
    bic = _field(lambda s: s.penalised(s.xp.log(s.y.sum(-1))), "-2 log-likelihood + k log Σy.")
    multipliers = _field(
        lambda s: s.setup.constraints.spread(s.cells().multipliers),
        "λ in y - m + DHλ = 0: one for each component of h, the link and the inequalities.",
    )

    beta = _field(
        lambda s: _beta(s).value,
        "Coefficients: NaN if unidentified, infinite if zeros drive them off.",
    )
    se_beta = _field(lambda s: _beta(s).se, "Standard errors of the coefficients.")
    fitted_link = _field(lambda s: _link(s).value, "L(m), flattened.")
    se_fitted_link = _field(lambda s: _link(s).se, "Standard errors of the fitted link.")
    observed_link = _field(lambda s: _link(s.saturated()).value, "L(y), flattened.")
    se_observed_link = _field(
        lambda s: _link(s.saturated()).se, "Standard errors of the observed link."
    )
    link_residuals = _field(_link_residuals, "L(y) - L(m) over its standard error.")

    theta = _field(lambda s: s.theta, "The parameters of a ``Parametric`` model, flattened.")
    se_theta = _field(
        lambda s: None if s.theta is None else s.delta(s.setup.beta).se, "Their standard errors."
    )
    identified = _field(
        lambda s: ~s.xp.isnan(s.delta(s.setup.beta).value), "For each coefficient or parameter."
    )

    @property
    def beta_names(self) -> list[str]:
        """The name of each coefficient or parameter."""
        design = self._parts[0].setup.design
        return [] if design is None else list(design.names.coefficients)

    @property
    def link_names(self) -> list[str]:
        """The name of each component of the link."""
        design = self._parts[0].setup.design
        return [] if design is None else design.names.components()

    def power_divergence(self, power: float = 2 / 3) -> Any:
        """The Cressie-Read statistic: power 1 gives X² and power 0 gives G²."""
        return self._present(lambda s: statistics.power_divergence(s.y, s.m, power, s.xp))

    def estimate(self, function: Callable) -> Estimate:
        """Any function of the fit, on the model's scale, with its standard error."""
        pinned = self._parts[0].setup.pinned(function) or function

        def compute(s: Solved) -> Estimate:
            statistic = s.setup.statistic(pinned)
            return Estimate(*(x.reshape(len(x), *statistic.shape) for x in s.delta(statistic)[:2]))

        found = self._present(compute)
        found.direction = self._parts[0].setup.statistic(pinned).direction
        return found

    def covariance(self, of: str | Callable = "fitted") -> Any:
        """The covariance matrix of a quantity, flattened in row-major order.

        ``of`` is "fitted", "p", "residuals", "beta", "link", "link_residuals" or a function.
        """

        def compute(s: Solved) -> Any:
            statistic = s.setup.quantity(of) if isinstance(of, str) else s.setup.statistic(of)
            size = math.prod(statistic.shape)
            if size * max(size, s.setup.layout.size) * len(s) > MOST_COVARIANCES:
                raise InputError(
                    f"a {size} by {size} covariance matrix for each table is too large; use the "
                    "standard errors, or pass a function with fewer components"
                )
            return s.covariance(
                statistic, of in ("residuals", "link_residuals"), of in ("fitted", "residuals")
            )

        return self._present(compute)

    def sparse(self, field: str = "fitted") -> Table:
        """A cell quantity as a Table of the cells with mass, for a table too large to hold."""
        check_choice(field, CELLS, "field")
        s = self._one("sparse")
        shown, layout = np.flatnonzero(s.m[0] > 0), s.setup.layout
        with np.errstate(all="ignore"):
            return Table._from_cells(
                layout.indices(shown), CELLS[field](s)[0, shown], layout.labels
            )

    def summary(self, *, cells: bool = False) -> str:
        """The analysis as text, with every cell if ``cells`` is true."""
        from .._edges.summary import summarise

        return summarise(self, cells)

    def to_frame(self, part: str | None = None) -> Any:
        """A tidy pandas data frame of the "cells", "coefficients", "links" or "tests".

        The default is the cells for one table, and the tests for a batch.
        """
        from .._edges.frames import fit_frame

        return fit_frame(self, part)

    def __reduce__(self) -> tuple:
        return Fit, (self._parts, self._batch)

    def __len__(self) -> int:
        if not self._batch:
            raise TypeError("a single fit has no length")
        return sum(map(len, self._parts))

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> "Fit":
        """One table of a batch, or several."""
        rows = np.arange(len(self))[index]
        if len(self._parts) == 1:
            return Fit([self._parts[0].rows(rows)], rows.ndim > 0)
        return Fit([self._parts[row] for row in rows.reshape(-1)], rows.ndim > 0)

    def __repr__(self) -> str:
        if is_traced(self._parts):
            return "<Fit, traced>"
        if np.ndim(self.g2):
            return f"<Fit of {self.converged.size} tables, {self.converged.sum()} converged>"
        return f"<Fit G²={self.g2:.6g}, df={self.df}, {Status(int(self.status)).name.lower()}>"

    def _repr_html_(self) -> str:
        from .._edges.frames import fit_html

        return fit_html(self)

    def _one(self, action: str) -> Solved:
        if np.ndim(self.g2) or is_traced(self._parts):
            raise InputError(
                f"{action} needs the fit of one table, outside jit; for a batch, pick one as in "
                "fits[0]"
            )
        return self._parts[0].on_host()

    def _present(self, compute: Callable[[Solved], Any]) -> Any:
        """``compute`` as users see it: read-only, and with no leading axis for one table."""
        if self._parts[0].counts.ndim > 2:  # this fit has come out of a user's vmap
            return jax.vmap(lambda fit: fit._present(compute))(self)

        def join(*pieces: Any) -> Any:
            x = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
            if not is_traced(x):
                x = np.asarray(x).view()
                x.flags.writeable = False
            return x if self._batch else x[0]

        with np.errstate(all="ignore"):
            return jax.tree.map(join, *map(compute, self._parts))

    def tree_flatten(self) -> tuple[list, bool]:
        return self._parts, self._batch

    @classmethod
    def tree_unflatten(cls, batch: bool, parts: tuple) -> "Fit":
        return cls(parts, batch)
