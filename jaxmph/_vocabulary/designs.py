"""Named columns of X for the ready-made models. Each column has the shape of the link."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._errors import InputError
from .._runtime.arrays import AnyArray
from .._specification.design import SparseColumn, require_design_room
from .._specification.ordering import matching
from .._tables.labels import Labels

Columns = dict[str, SparseColumn]


def hierarchical(labels: Labels, terms: Iterable[Sequence[int]]) -> Columns:
    """Every term and all that it contains, coded against each axis's first level."""
    terms = list(terms)
    for term in terms:  # one long term has too many parts even to list
        count = math.prod(labels.shape[axis] for axis in term)
        require_design_room(labels.cells, count, entries=count)
    contained = {()} | {
        part
        for term in terms
        for size in range(len(term) + 1)
        for part in itertools.combinations(sorted(term), size)
    }
    counts = {term: math.prod(labels.shape[axis] - 1 for axis in term) for term in contained}
    entries = sum(
        count * labels.cells // math.prod(labels.shape[axis] for axis in term)
        for term, count in counts.items()
    )
    require_design_room(labels.cells, sum(counts.values()), entries)
    cells, columns = np.arange(labels.cells).reshape(labels.shape), {}
    for term in sorted(contained, key=lambda term: (len(term), term)):
        by_level = np.moveaxis(cells, term, range(len(term)))
        for levels in itertools.product(*(range(1, labels.shape[axis]) for axis in term)):
            name = ":".join(level_name(labels, *pair) for pair in zip(term, levels, strict=True))
            columns[name or "Intercept"] = SparseColumn(labels.cells, np.ravel(by_level[levels]))
    return columns


def main_effects(labels: Labels) -> Columns:
    return hierarchical(labels, [[axis] for axis in range(len(labels.shape))])


def indicators(codes: np.ndarray, names: Sequence[str], values: AnyArray | float = 1.0) -> Columns:
    """A column for each name, with the ``values`` of the components that have its number."""
    require_design_room(codes.size, len(names), entries=codes.size)
    values, codes = np.broadcast_to(values, codes.shape).ravel(), codes.ravel()
    order = np.argsort(codes, kind="stable")
    parts = np.split(order, np.searchsorted(codes[order], range(len(names) + 1)))[1:-1]
    return {
        name: SparseColumn(len(codes), rows, values[rows])
        for name, rows in zip(names, parts, strict=True)
    }


def level_name(labels: Labels, axis: int, level: int) -> str:
    return f"{labels.name(axis)}[{labels.levels_of(axis)[level]}]"


def two_way(name: str, labels: Labels, square: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each cell; in a square table, both count the rows' levels."""
    if len(labels.shape) != 2:
        raise InputError(f"{name} needs a two-way table, not one of shape {labels.shape}")
    rows, columns = np.indices(labels.shape)
    return rows, np.argsort(matching(labels, 0, 1, name))[columns] if square else columns
