"""The design matrix X of a link."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .. import _tolerances as tol
from .._errors import InputError
from .._runtime.arrays import AnyArray, DuckTyped, array_module, is_traced
from .._tables.labels import is_number
from .._tables.records import MISSING, columns_of, read_column
from .elimination import MANY_COLUMNS, Eliminated, eliminate
from .sparse import SparseRows, sparse_matrix

GivenDesign = ArrayLike | Mapping[str, ArrayLike] | str | Callable | None
MOST_ENTRIES, MOST_COEFFICIENTS = 2**27, 2**19


def require_design_room(components: int, coefficients: int, entries: int | None = None) -> None:
    """Call this before making the columns. Sparse ones hold only so many ``entries``."""
    entries = int(components) * int(coefficients) if entries is None else entries
    if entries > MOST_ENTRIES or coefficients > MOST_COEFFICIENTS:
        raise InputError(
            f"a design of {coefficients:,} coefficients for {components:,} components of the link "
            f"is too large; it may have {MOST_COEFFICIENTS:,} coefficients and {MOST_ENTRIES:,} "
            "entries, so merge levels or drop terms"
        )


class SparseColumn(NamedTuple):
    """A column of X that is zero but in some rows."""

    length: int
    rows: np.ndarray
    values: np.ndarray | float = 1.0


def matrix_of(columns: Iterable[DuckTyped]) -> DuckTyped:
    """X from columns that are all arrays or all sparse. Only many sparse ones stay sparse."""
    listed = list(columns)
    if not any(isinstance(column, SparseColumn) for column in listed):
        return read_design(np.column_stack([np.ravel(column) for column in listed]))
    shape, counts = (listed[0].length, len(listed)), [len(each.rows) for each in listed]
    require_design_room(*shape, entries=sum(counts))
    places = np.concatenate([each.rows for each in listed]), np.repeat(range(len(listed)), counts)
    values = np.concatenate([np.full(len(each.rows), each.values) for each in listed])
    if len(listed) >= MANY_COLUMNS:
        return sparse_matrix(values, *places, shape)
    matrix = np.zeros(shape)
    matrix[places] = values
    return matrix


@dataclasses.dataclass(frozen=True, eq=False)
class Names:
    components: Callable[[], list[str]]  # finding them takes a compilation, so it waits
    coefficients: list[str]

    def keeping(self, kept: np.ndarray) -> "Names":
        return Names(lambda: np.array(self.components(), object)[kept].tolist(), self.coefficients)


class Design(eqx.Module):
    """L is in the model if its reduction is in the span, which with no reduction is that of X."""

    inverse: AnyArray  # takes the reduced link to the shared coefficients
    identified: AnyArray  # for each coefficient
    span: Float[Any, "reduced rank"]  # orthonormal; padded with zeros if X is traced
    names: Names = eqx.field(static=True)
    eliminated: Eliminated | None = None

    @property
    def df(self) -> int:
        return len(self.span) - self.span.shape[1]

    @property
    def reduction(self) -> SparseRows | None:
        return None if self.eliminated is None else self.eliminated.reduction

    def outside(self, links: np.ndarray) -> np.ndarray:
        """What the span of X leaves of each row."""
        left = unexplained(links, self.span, self.reduction)
        return np.asarray(
            left if self.reduction is None else self.reduction.transposed(left, links.shape[-1])
        )

    def residuals(self, links: np.ndarray) -> np.ndarray:
        """The same, with rounding noise set to zero."""
        left = self.outside(links)
        rounding = abs(left).max(0) <= tol.LINK_ROUNDING * abs(links).max(initial=0.0)
        return np.where(rounding, 0.0, left)

    def complement(self, components: int) -> AnyArray:
        """U', whose rows span what is orthogonal to X."""
        span = self.span
        if is_traced(span):  # the rank is unknown, so give a redundant set
            xp = array_module(span)
            rest = xp.eye(len(span)) - span @ span.T
            return xp.where((xp.diag(rest) > tol.IN_SPAN)[:, None], rest, 0.0)
        if not self.df:
            return np.zeros((0, components))
        rest = np.linalg.qr(span, mode="complete")[0][:, span.shape[1] :].T.copy()
        return rest if self.reduction is None else self.reduction.transposed(rest, components)


def unexplained(links: AnyArray, span: AnyArray, reduction: SparseRows | None) -> AnyArray:
    """What the span leaves of the reduced links, which lie along the last axis."""
    reduced = links if reduction is None else reduction(links)
    return reduced - reduced @ span @ span.T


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


def decompose(X: DuckTyped, names: Names) -> Design:
    """For a NumPy, JAX or sparse matrix."""
    xp = array_module(X)
    lengths = xp.sqrt((X**2).sum(0))
    lengths = xp.where(lengths > 0, lengths, 1.0)  # so that the rank ignores the columns' units
    found = None if is_traced(X) or X.shape[1] < MANY_COLUMNS else eliminate(X / lengths, lengths)
    if found is not None:
        require_design_room(found.reduction.weights.shape[1], found.shared.shape[1])
        border = found.reduction.matrix(X.shape[0]) @ found.shared
    else:
        require_design_room(*X.shape)
        border = X / lengths
    border = border.toarray() if hasattr(border, "toarray") else border
    wide = found is not None and len(border) < border.shape[1]
    left, singular, right = xp.linalg.svd(border, full_matrices=wide)
    kept, used = singular > tol.DESIGN_RANK, right[: len(singular)]
    inverse = (used.T * xp.where(kept, 1 / xp.where(kept, singular, 1.0), 0.0)) @ left.T
    inverse *= abs(inverse) > tol.INVERSE_ROUNDING * abs(inverse).max(1, keepdims=True, initial=0.0)
    span = left * kept if is_traced(X) else left[:, kept]
    if found is None:
        return Design(
            inverse / lengths[:, None], (kept @ right**2) > 1 - tol.IDENTIFIED, span, names
        )
    # A change in the shared coefficients that the link cannot see drags the local ones along.
    changes = found.loadings.matrix(len(right)) @ right[kept.sum() :].T
    unseen = np.linalg.qr(changes * lengths[:, None])[0]
    identified = found.identified & ((unseen**2).sum(1) < tol.IDENTIFIED)
    eliminated = Eliminated(found.reduction, found.local, found.loadings)
    return Design(inverse, identified, span, names, eliminated)
