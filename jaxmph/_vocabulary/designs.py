"""Named columns of X for the ready-made models. Each column has the shape of the link."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._errors import InputError
from .._specification.design import require_design_room
from .._specification.ordering import matching
from .._tables.labels import Labels

Columns = dict[str, np.ndarray]


def hierarchical(labels: Labels, terms: Iterable[Sequence[int]]) -> Columns:
    """Every term and all that it contains, coded against each axis's first level."""
    terms = list(terms)
    for term in terms:  # one long term has too many parts even to list
        require_design_room(labels.cells, math.prod(labels.shape[axis] for axis in term))
    contained = {
        part
        for term in terms
        for size in range(len(term) + 1)
        for part in itertools.combinations(sorted(term), size)
    }
    count = sum(math.prod(labels.shape[axis] - 1 for axis in term) for term in contained)
    require_design_room(labels.cells, count)
    columns = {}
    for term in sorted(contained | {()}, key=lambda term: (len(term), term)):
        for levels in itertools.product(*(range(1, labels.shape[axis]) for axis in term)):
            chosen = dict(zip(term, levels, strict=True))
            column = np.zeros(labels.shape)
            column[tuple(chosen.get(axis, slice(None)) for axis in range(column.ndim))] = 1
            columns[
                ":".join(level_name(labels, *pair) for pair in chosen.items()) or "Intercept"
            ] = column
    return columns


def main_effects(labels: Labels, more: int = 0) -> Columns:
    """``more`` is the number of columns that the caller will add."""
    require_design_room(labels.cells, 1 + sum(length - 1 for length in labels.shape) + more)
    return hierarchical(labels, [[axis] for axis in range(len(labels.shape))])


def level_name(labels: Labels, axis: int, level: int) -> str:
    return f"{labels.name(axis)}[{labels.levels_of(axis)[level]}]"


def two_way(name: str, labels: Labels, square: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each cell; in a square table, both count the rows' levels."""
    if len(labels.shape) != 2:
        raise InputError(f"{name} needs a two-way table, not one of shape {labels.shape}")
    rows, columns = np.indices(labels.shape)
    return rows, np.argsort(matching(labels, 0, 1, name))[columns] if square else columns
