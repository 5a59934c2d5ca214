"""Find whether a long statistic falls into patches of cells, as a link for each stratum does."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from .._runtime.arrays import record
from .._solver.equations import Function, no_values
from .._solver.problem import Problem
from .._solver.structure import Blocks
from .blocking import lay_out
from .dependence import dependence
from .functions import Coefficients, Mapped
from .limits import MOST_DERIVATIVES
from .probes import Probes
from .sparse import SparseRows, connected, first_columns, sparse_matrix

FEW_STRATA = 16  # have their totals taken apart; more are joined to the patches
WORTH_IT = 8  # times fewer passes than one for each component


@record
class Patches:
    """A statistic is local(m) + loadings @ shared(m). Each component of the first reads one patch
    alone, and a patch holds whole blocks of the model."""

    blocks: Blocks
    local: Function  # with its components in the rows of those blocks
    places: Int[Any, " components"]  # their rows
    shared: Function
    loadings: Float[Any, "components shared"]
    spanning: Bool[Any, "strata cells"]  # the strata, unless the patches hold them


def patches_of(function: Function, size: int, problem: Problem, probes: Probes) -> Patches | None:
    local, shared, loadings = function, no_values, np.zeros((size, 0))
    if isinstance(function, Coefficients):
        if function.eliminated is None:
            return None
        local = Mapped(function.link, function.eliminated.local)
        shared = Coefficients(
            Mapped(function.link, function.eliminated.reduction), function.inverse, None
        )
        loadings = function.eliminated.loadings.matrix(len(function.inverse)).toarray()
    stratum, cells = probes.stratum, np.arange(problem.cells)
    many = stratum[-1] >= FEW_STRATA and np.bincount(stratum).max() * WORTH_IT <= size
    for group in [stratum, cells] if many else [cells]:
        found = _found(local, size, group, problem, probes)
        if found is not None:
            blocks, places = found
            matrix = sparse_matrix(1.0, places, np.arange(size), (blocks.rows, size))
            spanning = np.arange(0 if blocks.holds_strata else stratum[-1] + 1)[:, None] == stratum
            return Patches(
                blocks, Mapped(local, SparseRows.of(matrix)), places, shared, loadings, spanning
            )
    return None


def _found(
    function: Function, size: int, group: np.ndarray, problem: Problem, probes: Probes
) -> tuple[Blocks, np.ndarray] | None:
    """Patches that divide no ``group`` of cells, and the places of the components."""
    pattern, unknown = dependence(function, probes.points[0], group, np.zeros(size, bool), size)
    if unknown.any():
        return None
    first = first_columns(pattern)
    read = np.diff(pattern.indptr) > 0
    first[~read] = np.arange(np.count_nonzero(~read)) % (group.max() + 1)  # anywhere will do
    pairs = [(np.repeat(first, np.diff(pattern.indptr)), pattern.indices)]
    if problem.in_blocks:
        cells = _cells_of(problem.blocks)
        leaders = np.broadcast_to(cells[0], cells.shape)
        pairs.append((group[leaders[cells >= 0]], group[cells[cells >= 0]]))
    left, right = map(np.concatenate, zip(*pairs, strict=True))
    patch = connected(left, right, group.max() + 1)
    slots, largest = np.bincount(patch[first]).max(), np.bincount(patch[group]).max()
    entries = slots * largest * (patch.max() + 1)
    if slots * WORTH_IT > size or entries > min(MOST_DERIVATIVES, size * problem.cells / WORTH_IT):
        return None
    blocks, places = lay_out(patch[group], patch[first], probes.stratum)
    return (blocks, places) if blocks.holds_strata or probes.stratum[-1] * WORTH_IT < size else None


def _cells_of(blocks: Blocks) -> np.ndarray:
    if blocks.arrangement is None:
        return np.arange(blocks.count * blocks.size).reshape(blocks.count, blocks.size).T
    return np.asarray(blocks.arrangement.cells)
