"""Means, variances and their errors, from sums that each part of a simulation makes by itself."""

import math
from typing import NamedTuple

import jax
import numpy as np

from .._runtime.arrays import AnyArray, RowResults, RowValues, array_module
from .._runtime.devices import resident

POWERS = 5  # 0 to 4, which the error of a variance needs


class Sums(NamedTuple):
    """For each component of some values."""

    drawn: RowValues  # how many there are, NaN included
    centre: RowValues
    powers: RowResults  # (POWERS, components) the sums of each power about the centre

    @property
    def known(self) -> AnyArray:
        """How many are not NaN."""
        return self.powers[0]

    def plus(self, other: "Sums") -> "Sums":
        """They stay about the first centre, so that no digits cancel."""
        moved = _shifted(other.powers, other.centre - self.centre)
        return Sums(self.drawn + other.drawn, self.centre, self.powers + moved)

    def raw(self) -> np.ndarray:
        """The mean of each power of the values."""
        return _shifted(self.powers, self.centre) / self.known

    def central(self) -> np.ndarray:
        """The same about their mean; NaN if that is not finite."""
        mean = self.powers[1] / self.known
        return np.where(np.isfinite(mean), _shifted(self.powers, -mean) / self.known, np.nan)


def sums_of(values: RowResults, weights: AnyArray) -> Sums:
    """A row of ``values`` counts as often as its weight says."""
    return (jax.jit(_sums_of) if resident() else _sums_of)(values, weights)


def _sums_of(values: RowResults, weights: AnyArray) -> Sums:
    xp = array_module(values)
    values = values.reshape(len(weights), -1).T.copy()  # NumPy sums along rows fastest
    finite = xp.isfinite(values) * weights
    centre = (xp.where(finite > 0, values, 0.0) * finite).sum(1) / xp.maximum(finite.sum(1), 1)
    terms = [~xp.isnan(values) * weights]
    about = xp.where(terms[0] > 0, values - centre[:, None], 0.0)
    for _ in range(1, POWERS):
        terms.append(terms[-1] * about)
    return Sums(weights.sum(), centre, xp.stack([each.sum(1) for each in terms]))


def _shifted(sums: RowResults, by: RowValues) -> np.ndarray:
    """The sums of powers once ``by`` is added to each value. No shift changes an infinite sum."""
    moved = [
        sum(math.comb(k, j) * sums[j] * by ** (k - j) for j in range(k + 1)) for k in range(POWERS)
    ]
    return np.where(np.isfinite(sums), moved, sums)
