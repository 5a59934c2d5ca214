"""Which groups of cells each component of a function depends on, from a few of its slopes.

Along a direction that moves several groups, a component that involves only one of them betrays
which: weighting each group by its number multiplies the slope by that number. The groups are moved
by their remainders modulo one prime after another, and what has been found is taken off.
"""

from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._runtime.arrays import DuckTyped
from .._solver.equations import Function
from . import probes as probing
from .sparse import from_parts, sparse_matrix

MODULI = (1, 2, 3, 5, 7, 11, 13, 17, 23, 31, 43, 61, 101, 151)
AT_ONCE = 2**22  # numbers in the directions of one pass


class Dependence(NamedTuple):
    pattern: DuckTyped  # sparse, components by groups
    unknown: np.ndarray  # for each component: does it involve too many to tell?


def dependence(
    function: Function, x: np.ndarray, group: np.ndarray, may_stay: np.ndarray, passes: int
) -> Dependence:
    """Stop after about so many ``passes``, or when the few still unknown ``may_stay`` so."""
    rng, count = np.random.default_rng(4), int(group.max()) + 1
    direction = x * rng.uniform(0.2, 1.8, len(x))
    weights = np.stack([np.ones(count), np.arange(count), rng.uniform(1, 2, count)])
    whole = probing.slopes(function, x, direction * weights[:, group])
    shape = whole.shape[1], count
    none = np.zeros(0, int)
    found = sparse_matrix(0.0, none, none, shape)  # the slope along each group
    unknown = whole.any(0)
    for modulus in MODULI:
        if passes <= 0 or (may_stay[unknown].all() and unknown.sum() < modulus):
            break
        passes -= len(weights) * modulus
        step, entries = max(AT_ONCE // (len(weights) * len(x)), 1), []
        for remainders in np.array_split(range(modulus), -(-modulus // step)):
            chosen = np.arange(count) % modulus == remainders[:, None]
            moves = (weights[:, None] * chosen).reshape(-1, count)
            slopes = (
                whole if modulus == 1 else probing.slopes(function, x, direction * moves[:, group])
            )
            left = (slopes.T - found @ moves.T)[unknown].T.reshape(
                len(weights), len(remainders), -1
            )
            values, places, groups = _decoded(left, weights[2], abs(whole[0, unknown]))
            entries.append((values, np.flatnonzero(unknown)[places], groups))
        found = found + from_parts(entries, shape)
        unknown = ~(abs(whole[2] - found @ weights[2]) <= tol.DECODED * (abs(found) @ weights[2]))
    return Dependence((abs(found) * ~unknown[:, None]).tocsr() > 0, unknown)


def _decoded(slopes: np.ndarray, marks: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The slope, component and group of each entry that stands alone."""
    plain, numbered, marked = slopes
    number = np.nan_to_num(numbered / plain).round().clip(0, len(marks) - 1).astype(int)
    alone = abs(marked - plain * marks[number]) < tol.DECODED * abs(plain)
    alone &= abs(plain) > tol.DECODED * sizes  # more than what taking off has left
    return plain[alone], np.nonzero(alone)[1], number[alone]
