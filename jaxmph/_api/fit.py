"""The result of fitting a model to one table or many."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from .._errors import InputError
from .._fitting.apart import AnySolved
from .._fitting.solved import Solved
from .._inference import estimates
from .._inference.fields import CELLS, Fields, only_table, setup_of
from .._options import check_choice
from .._reports.frames import fit_frame, fit_html
from .._reports.summary import summarise
from .._runtime.arrays import AnyArray, is_traced
from .._solver.status import Status
from .._tables.cells import Cells
from .._tables.table import Table, table_of

if TYPE_CHECKING:
    import pandas as pd

MOST_COVARIANCES = 2**27


class _Pair(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray


class Estimate(_Pair):
    """A function of a fit and its delta-method standard error, which unpack as a pair."""

    direction = ""  # the event and the groups, if the function has any

    def __repr__(self) -> str:
        pair = super().__repr__()
        return f"{pair[:-1]}, direction={self.direction!r})" if self.direction else pair


@jax.tree_util.register_pytree_node_class
class Fit(Fields):
    """A maximum-likelihood fit. For a batch, every field has a leading axis of tables.

    Cell quantities have the table's shape. An undefined value is NaN, as is every result of a
    table that was not solved. Costly fields are computed when they are first read.
    """

    def estimate(self, function: Callable) -> Estimate:
        """Any function of the fit, on the model's scale, with its delta-method standard error.

        Both have the shape of the function's result, after any axis of tables.
        """
        pinned = setup_of(self).pinned(function)

        def compute(fit: Solved) -> Estimate:
            statistic = fit.setup.statistic(pinned)
            found, shape = estimates.estimate(fit, statistic), (len(fit), *statistic.shape)
            return Estimate(found.value.reshape(shape), found.se.reshape(shape))

        whole = setup_of(self).statistic(pinned)
        found = self._present(compute, whole.function)
        found.direction = whole.direction
        return found

    def covariance(self, of: str | Callable = "fitted") -> Float[np.ndarray, "*batch size size"]:
        """The covariance matrix of a quantity, flattened in row-major order.

        ``of`` is "fitted", "p", "residuals", "beta", "link", "link_residuals" or a function.
        """

        pinned = setup_of(self).pinned(of)

        def compute(fit: Solved) -> AnyArray:
            statistic = (
                fit.setup.quantity(of) if isinstance(of, str) else fit.setup.statistic(pinned)
            )
            size = math.prod(statistic.shape)
            if size * max(size, fit.setup.layout.size) * len(self._solved) > MOST_COVARIANCES:
                raise InputError(
                    f"a {size} by {size} covariance matrix for each table is too large; use the "
                    "standard errors, or pass a function with fewer components"
                )
            return estimates.covariance(
                fit, statistic, of in ("residuals", "link_residuals"), of in ("fitted", "residuals")
            )

        return self._present(
            compute, () if isinstance(of, str) else setup_of(self).statistic(pinned).function
        )

    def sparse(self, field: str = "fitted") -> Table:
        """A cell quantity as a Table of the cells with mass, for a table too large to hold."""
        check_choice(field, CELLS, "field")
        fit = only_table(self, "sparse")
        shown, layout = np.flatnonzero(fit.m[0] > 0), fit.setup.layout
        with np.errstate(all="ignore"):
            return table_of(
                Cells(layout.indices(shown), CELLS[field](fit)[0, shown], layout.labels)
            )

    def summary(self, *, cells: bool = False) -> str:
        """The analysis as text, with every cell if ``cells`` is true."""
        return summarise(self, cells)

    def to_frame(self, part: str | None = None) -> "pd.DataFrame":
        """A tidy pandas data frame of the "cells", "coefficients", "links" or "tests".

        The default is the cells for one table, and the tests for a batch.
        """
        return fit_frame(self, part)

    def __reduce__(self) -> tuple:
        return Fit, (self._solved,)

    def __len__(self) -> int:
        if not self._solved.batch:
            raise TypeError("a single fit has no length")
        return len(self._solved)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice | np.ndarray | list) -> "Fit":
        """One table of a batch, or several."""
        return Fit(self._solved.rows(np.asarray(np.arange(len(self))[index])))

    def __repr__(self) -> str:
        if is_traced(self):
            return "<Fit, traced>"
        if np.ndim(self.g2):
            return f"<Fit of {self.converged.size} tables, {self.converged.sum()} converged>"
        return f"<Fit G²={self.g2:.6g}, df={self.df}, {Status(int(self.status)).name.lower()}>"

    def _repr_html_(self) -> str:
        return fit_html(self)

    def tree_flatten(self) -> tuple[tuple[AnySolved], None]:
        return (self._solved,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[AnySolved]) -> "Fit":
        return cls(*leaves)
