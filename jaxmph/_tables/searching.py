"""Find the cells, among more than can be listed, with the highest sum of one term per margin."""

import math
from collections.abc import Sequence

import numpy as np

from .. import _tolerances as tol
from .layout import Space

Term = tuple[tuple[int, ...], np.ndarray]  # some axes, and an array (variants, *their levels)
Margins = Sequence[tuple[int, ...]]
MOST_JOINT_CELLS = 2**22


def random_cells(space: Space, count: int, rng: np.random.Generator) -> np.ndarray:
    """About ``count`` possible cells that cover the levels of each axis evenly."""
    cells = np.stack([rng.permutation(np.arange(count) % k) for k in space.labels.shape], 1)
    return cells if space.impossible is None else cells[~space.impossible[tuple(cells.T)]]


def covering_cells(space: Space) -> np.ndarray:
    """Cells that fill every margin a few times over, to stand in for the whole table."""
    rng, parts = np.random.default_rng(0), []
    for axes in space.pieces:
        levels = np.tile(
            np.indices([space.labels.shape[a] for a in axes]).reshape(len(axes), -1).T, (3, 1)
        )
        parts.append(random_cells(space, len(levels), rng))
        parts[-1][:, list(axes)] = levels
    return distinct(np.concatenate([*parts, random_cells(space, 64, rng)]))


def distinct(cells: np.ndarray) -> np.ndarray:
    """The first occurrence of each row, in order."""
    cells = np.ascontiguousarray(cells, np.int32)
    rows = cells.view(np.dtype((np.void, 4 * cells.shape[1]))).ravel()
    return cells[np.sort(np.unique(rows, return_index=True)[1])]


def total(terms: Sequence[Term], cells: np.ndarray) -> np.ndarray:
    return np.array([values[0][tuple(cells[:, list(axes)].T)] for axes, values in terms]).sum(0)


def best_cells(
    shape: tuple[int, ...],
    terms: Sequence[Term],
    count: int,
    starts: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Up to ``count`` good cells. The first is the best of all if the search ``is_exact``."""
    margins = [axes for axes, _ in terms]
    if _is_whole_table(shape, margins):
        axes, values = terms[0]
        values = values[0].transpose(np.argsort(axes)).ravel()
        top = np.argpartition(-values, min(count, values.size) - 1)[:count]
        cells = np.stack(np.unravel_index(top, shape), 1)
    elif (order := _elimination_order(shape, margins)) is not None:
        # The best cells of slightly disturbed sums are the near misses of the true one.
        variants = max(1, min(count, MOST_JOINT_CELLS // order[1]))
        heat = np.append(0.0, np.geomspace(tol.COOLEST, 0.3, variants - 1))
        noisy = [
            (
                axes,
                values
                + values.std() * (heat * rng.gumbel(size=(*values.shape[:0:-1], variants))).T,
            )
            for axes, values in terms
        ]
        cells = _eliminate(shape, noisy, order[0])
    else:
        cells = _climb(shape, terms, starts[rng.permutation(len(starts))[: 4 * count]])
    cells = distinct(cells)
    return cells[np.argsort(-total(terms, cells), kind="stable")][:count]


def is_exact(shape: tuple[int, ...], margins: Margins) -> bool:
    return _is_whole_table(shape, margins) or _elimination_order(shape, margins) is not None


def _is_whole_table(shape: tuple[int, ...], margins: Margins) -> bool:
    return len(margins) == 1 and len(margins[0]) == len(shape)


def _elimination_order(shape: tuple[int, ...], margins: Margins) -> tuple[list[int], int] | None:
    """A greedy order in which to maximise out the axes, and its largest array, if that is small."""
    groups, left, order, largest = [set(axes) for axes in margins], set(range(len(shape))), [], 1
    while left:
        joined = {axis: set().union({axis}, *(g for g in groups if axis in g)) for axis in left}
        size, axis = min((math.prod(shape[a] for a in axes), axis) for axis, axes in joined.items())
        if size > MOST_JOINT_CELLS:
            return None
        groups = [group for group in groups if axis not in group] + [joined[axis] - {axis}]
        left.remove(axis)
        order, largest = [*order, axis], max(largest, size)
    return order, largest


def _eliminate(shape: tuple[int, ...], terms: Sequence[Term], order: list[int]) -> np.ndarray:
    """Dynamic programming: the best cell of each variant."""
    variants, choices = len(terms[0][1]), []
    for axis in order:
        involved = [term for term in terms if axis in term[0]]
        rest = tuple(sorted({a for axes, _ in involved for a in axes} - {axis}))
        joint = np.zeros((variants, *(shape[a] for a in rest), shape[axis]))
        for axes, values in involved:
            ranks = [(*rest, axis).index(a) for a in axes]
            lengths = [shape[a] if a in axes else 1 for a in (*rest, axis)]
            joint += values.transpose(0, *(np.argsort(ranks) + 1)).reshape(variants, *lengths)
        terms = [*(term for term in terms if axis not in term[0]), (rest, joint.max(-1))]
        choices.append((axis, rest, joint.argmax(-1)))
    cells = np.zeros((variants, len(shape)), int)
    for axis, rest, best in reversed(choices):
        cells[:, axis] = best[np.arange(variants), *cells[:, list(rest)].T]
    return cells


def _climb(shape: tuple[int, ...], terms: Sequence[Term], cells: np.ndarray) -> np.ndarray:
    """Improve one axis at a time until nothing changes; this may miss the best cell."""
    cells = cells.copy()
    for _ in range(20):
        before = cells.copy()
        for axis, length in enumerate(shape):
            trials = np.repeat(cells, length, 0)
            trials[:, axis] = np.tile(np.arange(length), len(cells))
            if involved := [term for term in terms if axis in term[0]]:
                cells[:, axis] = total(involved, trials).reshape(-1, length).argmax(1)
        if np.array_equal(before, cells):
            break
    return cells
