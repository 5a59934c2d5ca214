"""The design matrix X of a link."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .. import _tolerances as tol
from .._errors import InputError
from .._runtime.arrays import AnyArray, DuckTyped, array_module, is_traced
from .._tables.labels import is_number
from .._tables.records import MISSING, columns_of, read_column

GivenDesign = ArrayLike | Mapping[str, ArrayLike] | str | Callable | None
MOST_ENTRIES = 2**27


def require_design_room(components: int, coefficients: int) -> None:
    """Call this before making the columns."""
    if int(components) * int(coefficients) > MOST_ENTRIES:
        raise InputError(
            f"a design of {coefficients:,} coefficients for {components:,} components of the link "
            f"is too large; it may have {MOST_ENTRIES:,} entries, so merge levels or drop terms"
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Names:
    components: Callable[[], list[str]]  # finding them takes a compilation, so it waits
    coefficients: list[str]

    def keeping(self, kept: np.ndarray) -> "Names":
        return Names(lambda: np.array(self.components(), object)[kept].tolist(), self.coefficients)


class Design(eqx.Module):
    inverse: AnyArray  # takes the link to β
    identified: AnyArray  # for each coefficient
    span: Float[Any, "components rank"]  # orthonormal; padded with zeros if X is traced
    names: Names = eqx.field(static=True)

    def residuals(self, links: np.ndarray) -> np.ndarray:
        """What the span leaves of each row, with rounding noise set to zero."""
        left = links - links @ self.span @ self.span.T
        rounding = abs(left).max(0) <= tol.LINK_ROUNDING * abs(links).max(initial=0.0)
        return np.where(rounding, 0.0, left)


def read_design(X: DuckTyped) -> AnyArray | str | Callable:
    """A matrix of our own, named columns, a formula or a function of the labels."""
    if isinstance(X, str) or callable(X):
        return X
    if is_traced(X):
        return X.astype(float).reshape(len(X), -1)
    if isinstance(X, Mapping) or hasattr(X, "columns"):
        return NamedColumns(read_columns(X, "X"))
    try:
        matrix = np.array(X, float)
    except (ValueError, TypeError) as error:
        raise InputError("X must be a rectangular matrix of numbers, or a formula") from error
    if matrix.ndim not in (1, 2):
        raise InputError(f"X must be a matrix, but has shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(
            f"X is not finite at {tuple(np.argwhere(~np.isfinite(matrix))[0].tolist())}"
        )
    return matrix if matrix.ndim == 2 else matrix[:, None]


@dataclasses.dataclass(frozen=True, eq=False)
class NamedColumns:
    """Keeps the columns in their order, which a dict in a pytree would lose."""

    columns: dict[str, Any]

    def __call__(self, _: object = None) -> dict[str, Any]:
        return self.columns


def read_columns(data: DuckTyped, role: str) -> dict[str, np.ndarray]:
    if not (isinstance(data, Mapping) or hasattr(data, "columns")):
        raise InputError(f"{role} must be a data frame, or a mapping from names to values")
    columns = {str(name): np.array(data[name]) for name in getattr(data, "columns", data)}
    if len({values.shape for values in columns.values()}) != 1 or any(
        values.ndim != 1 for values in columns.values()
    ):
        raise InputError(f"the columns of {role} must be sequences of one length")
    return columns


def read_covariates(data: DuckTyped) -> NamedColumns:
    """Numbers become arrays, and categories Columns, whose first level is the reference.

    A pandas index of labels is kept under the empty name, to match the rows with strata.
    """
    read_columns(data, "covariates")
    columns: dict[str, Any] = {}
    for name, series in columns_of(data).items():
        column = read_column(series, name)
        if (column.codes == MISSING).any():
            raise InputError(f"covariate {name!r} is missing in row {column.codes.argmin()}")
        if column.categorical or not all(map(is_number, column.levels)):
            columns[str(name)] = column
        else:
            numbers = np.array(column.levels)
            columns[str(name)] = numbers.astype(
                float if numbers.dtype == object else numbers.dtype
            )[column.codes]
    index = getattr(data, "index", None)
    if index is not None and type(index).__name__ != "RangeIndex":
        columns[""] = np.array(index.to_numpy(object))
    return NamedColumns(columns)


def decompose(X: AnyArray, names: Names) -> Design:
    xp = array_module(X)
    lengths = xp.sqrt((X**2).sum(0))
    lengths = xp.where(lengths > 0, lengths, 1.0)  # so that the rank ignores the columns' units
    left, singular, right = xp.linalg.svd(X / lengths, full_matrices=False)
    kept = singular > tol.DESIGN_RANK
    inverse = (right.T * xp.where(kept, 1 / xp.where(kept, singular, 1.0), 0.0)) @ left.T
    inverse *= abs(inverse) > tol.INVERSE_ROUNDING * abs(inverse).max(1, keepdims=True, initial=0.0)
    identified = (kept @ right**2) > 1 - tol.IDENTIFIED
    span = left * kept if is_traced(X) else left[:, kept]
    return Design(inverse / lengths[:, None], identified, span, names)


def complement(span: AnyArray) -> AnyArray:
    """U', whose rows span what is orthogonal to X."""
    if is_traced(span):  # the rank is unknown, so give a redundant set
        xp = array_module(span)
        rest = xp.eye(len(span)) - span @ span.T
        return xp.where((xp.diag(rest) > tol.IN_SPAN)[:, None], rest, 0.0)
    if span.shape[0] == span.shape[1]:
        return np.zeros((0, len(span)))
    return np.linalg.qr(span, mode="complete")[0][:, span.shape[1] :].T.copy()
