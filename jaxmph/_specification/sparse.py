"""Sparse patterns and matrices: how they fall into groups, and how JAX multiplies by them."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._runtime.arrays import AnyArray, DuckTyped, array_module, record

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@record
class SparseRows:
    """A matrix with a few entries in each row, as a function of the last axis."""

    columns: Int[Any, "entries rows"]
    weights: Float[Any, "entries rows"]  # zero where a row has fewer

    @classmethod
    def of(cls, matrix: DuckTyped) -> "SparseRows":
        """From one of SciPy's."""
        matrix = matrix.tocsr()
        counts = np.diff(matrix.indptr)
        rows = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(rows)) - matrix.indptr[rows], rows
        shape = counts.max(initial=1), len(counts)
        columns, weights = np.zeros(shape, int), np.zeros(shape)
        columns[places], weights[places] = matrix.indices, matrix.data
        return cls(columns, weights)

    def __call__(self, x: AnyArray) -> AnyArray:
        xp = array_module(x)
        terms = xp.where(self.weights == 0, 0.0, x.take(self.columns, -1, mode="clip"))
        return (self.weights * terms).sum(-2)

    def transposed(self, x: AnyArray, size: int) -> AnyArray:
        """The transpose, of which the result has this ``size``."""
        xp, terms = array_module(x), self.weights * x[..., None, :]
        sums = xp.zeros((*x.shape[:-1], size))
        if isinstance(sums, np.ndarray):
            np.add.at(sums, (..., self.columns), terms)
            return sums
        return sums.at[..., self.columns].add(terms)

    def matrix(self, size: int) -> "csr_array":
        entries, rows = np.nonzero(self.weights)
        places = rows, self.columns[entries, rows]
        return sparse_matrix(self.weights[entries, rows], *places, (self.weights.shape[1], size))


def sparse_matrix(
    values: np.ndarray | float, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> DuckTyped:
    from scipy.sparse import csr_array

    return csr_array((np.broadcast_to(values, len(rows)).astype(float), (rows, columns)), shape)


def from_parts(parts: list[Sequence[np.ndarray]], shape: tuple[int, int]) -> DuckTyped:
    """Each part has some values, their rows and their columns."""
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sparse_matrix(values, rows, columns, shape)


def ranks_within(group: np.ndarray) -> np.ndarray:
    """How many earlier items are in the same group."""
    order = np.argsort(group, kind="stable")
    ranks = np.empty(len(group), int)
    ranks[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
    return ranks


def first_columns(pattern: DuckTyped) -> np.ndarray:
    """Of each row of a sparse matrix; that of an empty row means nothing."""
    return np.concatenate([pattern.indices, [0]])[pattern.indptr[:-1]]


def connected(first: np.ndarray, second: np.ndarray, size: int) -> np.ndarray:
    """Number the groups of items that these pairs join, in the order of their first members.

    SciPy's routine takes longer to import than most fits take.
    """
    leader = np.arange(size)
    while (leader[first] != leader[second]).any():
        pairs = leader[first], leader[second]
        np.minimum.at(leader, np.maximum(*pairs), np.minimum(*pairs))
        while (leader[leader] != leader).any():
            leader = leader[leader]
    return np.unique(leader, return_inverse=True)[1]


class Grouping(NamedTuple):
    """Items, and the ties that join some of them."""

    items: np.ndarray  # the group of each
    ties: np.ndarray  # the same, or -1 for one that is left for the border

    @property
    def number(self) -> int:
        return int(self.items.max()) + 1


def cheapest_grouping(pattern: DuckTyped, cost: Callable[[Grouping], float]) -> Grouping:
    """For a sparse pattern of ties by items: leave out the longest ties, and join by the rest."""
    pattern = pattern.tocsr()
    lengths, size = np.diff(pattern.indptr), pattern.shape[1]
    tie = np.repeat(np.arange(len(lengths)), lengths)
    first = first_columns(pattern)

    def up_to(longest: int) -> Grouping:
        used = lengths[tie] <= longest
        group = connected(first[tie[used]], pattern.indices[used], size)
        return Grouping(group, np.where((lengths > 0) & (lengths <= longest), group[first], -1))

    distinct = np.union1d(lengths, [0])
    octaves = np.ceil(2 * np.log2(distinct + 1))  # of half a doubling, so that few are tried
    return min(map(up_to, distinct[np.append(np.diff(octaves) > 0, True)]), key=cost)
