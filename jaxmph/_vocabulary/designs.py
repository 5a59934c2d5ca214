"""Named columns of X for the ready-made models. Each column has the shape of the link."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._errors import InputError
from .._objects.checks import require_order
from .._objects.design import require_design_room
from .._objects.labels import Labels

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


def two_way(name: str, labels: Labels, square: bool = False) -> np.ndarray:
    """The row and the column of each cell."""
    if len(labels.shape) != 2:
        raise InputError(f"{name} needs a two-way table, not one of shape {labels.shape}")
    if square and labels.levels and labels.levels[0] != labels.levels[1]:
        raise InputError(labels.unmatched(name, 0, 1))
    if square and labels.shape[0] != labels.shape[1]:
        raise InputError(f"{name} needs a square table, not one of shape {labels.shape}")
    return np.indices(labels.shape)


def scores(name: str, labels: Labels, axis: int, given: Sequence[float] | None) -> np.ndarray:
    require_order(name, "ordered", labels, axis)
    if given is not None and np.shape(given) != (labels.shape[axis],):
        raise InputError(
            f"{name} needs one score for each of the {labels.shape[axis]} levels of "
            f"{labels.name(axis)}"
        )
    return labels.scores(axis) if given is None else np.array(given, float)
