"""Eliminate the columns of X that each belong to a few components, as a layer's intercept does.

Such columns join the components in small groups. In each group they free some directions and
leave others, and the few shared columns need explain only what is left.
"""

from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._runtime.arrays import DuckTyped, record
from .sparse import Grouping, SparseRows, cheapest_grouping, from_parts, ranks_within, sparse_matrix

MANY_COLUMNS = 32
LARGEST_GROUP = 1024
WORTH_IT = 4  # times cheaper than one decomposition of the whole


@record
class Eliminated:
    """β is local(L) + loadings(the shared coefficients)."""

    reduction: SparseRows  # orthonormal rows, for the directions that no local column frees
    local: SparseRows
    loadings: SparseRows


class Elimination(NamedTuple):
    reduction: SparseRows
    local: SparseRows
    loadings: SparseRows
    shared: DuckTyped  # the other columns, with unit length
    identified: np.ndarray  # for each coefficient, as far as its own group can tell


def eliminate(X: DuckTyped, lengths: np.ndarray) -> Elimination | None:
    """For a matrix whose columns had these ``lengths`` and now have unit length, if it pays."""
    from scipy.sparse import csc_array

    X = csc_array(X)
    X.eliminate_zeros()
    components, coefficients = X.shape

    def cost(groups: Grouping) -> float:
        rows, own = np.bincount(groups.items), np.bincount(groups.ties + 1)
        largest = float(max(rows.max(), own[1:].max(initial=0)))
        return (
            components * (largest**2 + float(own[0]) ** 2) if largest <= LARGEST_GROUP else np.inf
        )

    groups = cheapest_grouping(X.T, cost)
    if WORTH_IT * cost(groups) > components * coefficients**2:
        return None
    reduction, inverse, identified = _within_groups(X, groups)
    shared = np.flatnonzero(groups.ties < 0)
    itself = sparse_matrix(1.0, shared, np.arange(len(shared)), (coefficients, len(shared)))
    loadings = itself - inverse @ X[:, shared]
    loadings.data[abs(loadings.data) < tol.INVERSE_ROUNDING] = 0.0
    loadings.eliminate_zeros()
    local, loadings = (SparseRows.of(each / lengths[:, None]) for each in (inverse, loadings))
    return Elimination(SparseRows.of(reduction), local, loadings, X[:, shared], identified)


def _within_groups(X: DuckTyped, groups: Grouping) -> tuple[DuckTyped, DuckTyped, np.ndarray]:
    """The reduction, the inverse of the local columns, and which of those are identified."""
    components, coefficients = X.shape
    local = np.flatnonzero(groups.ties >= 0)
    heights, widths = (
        np.bincount(x, minlength=groups.number) for x in (groups.items, groups.ties[local])
    )
    by_row, by_column = (
        np.argsort(groups.items, kind="stable"),
        local[np.argsort(groups.ties[local], kind="stable")],
    )
    own = X[:, local].tocoo()
    group, row, column = (
        groups.items[own.row],
        ranks_within(groups.items)[own.row],
        ranks_within(groups.ties[local])[own.col],
    )
    reductions, inverses, identified, reduced = [], [], np.ones(coefficients, bool), 0
    for height, width in np.unique(np.column_stack([heights, widths]), axis=0):
        alike = (heights == height) & (widths == width)  # these are decomposed together
        rows = by_row[np.repeat(alike, heights)].reshape(-1, height)
        columns = by_column[np.repeat(alike, widths)].reshape(len(rows), width)
        matrices, here = np.zeros((len(rows), height, width)), alike[group]
        matrices[(np.cumsum(alike) - 1)[group[here]], row[here], column[here]] = own.data[here]
        left, singular, right = np.linalg.svd(matrices)
        kept, right = singular > tol.DESIGN_RANK, right[:, : singular.shape[1]]
        scaled = right * np.where(kept, 1 / np.where(kept, singular, 1.0), 0.0)[..., None]
        inverse = (left[..., : singular.shape[1]] @ scaled).swapaxes(1, 2)
        inverses.append(_entries(inverse, columns[..., None], rows[:, None]))
        identified[columns] = (kept[..., None] * right**2).sum(1) > 1 - tol.IDENTIFIED
        member, direction = np.nonzero(np.arange(height) >= kept.sum(1, keepdims=True))
        numbers = reduced + np.arange(len(member))
        reductions.append(_entries(left[member, :, direction], numbers[:, None], rows[member]))
        reduced += len(member)
    return (
        from_parts(reductions, (reduced, components)),
        from_parts(inverses, (coefficients, components)),
        identified,
    )


def _entries(values: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> list[np.ndarray]:
    """Those that are more than rounding, so that an infinite link spoils no other."""
    real = abs(values) > tol.INVERSE_ROUNDING * abs(values).max(-1, keepdims=True, initial=0.0)
    return [np.broadcast_to(x, values.shape)[real] for x in (values, rows, columns)]
