"""How functions respond when each stratum is rescaled. No verdict depends on their magnitude."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from .. import _tolerances as tol
from .design import Design
from .probes import COUNT, Evaluate, Probes

Passed = Bool[Any, " components"]


class Scaling(NamedTuple):
    """A function's values at the probes, as they are and rescaled."""

    plain: np.ndarray  # (probes, components)
    doubled: np.ndarray  # with every stratum doubled
    mixed: np.ndarray  # with each stratum multiplied by its own factor
    factors: np.ndarray

    @classmethod
    def of(cls, evaluate: Evaluate, probes: Probes) -> "Scaling":
        strata = probes.stratum[-1] + 1
        factors = np.exp(np.random.default_rng(1).permutation(np.linspace(2.3, -1.2, strata)))
        # The probes' totals are made to differ, or dependence on them could pass unseen.
        sizes = np.exp(np.random.default_rng(2).uniform(-1, 1, (COUNT, strata)))
        points = probes.points * sizes[:, probes.stratum]
        scaled = [points * by for by in (1.0, 2.0, factors[probes.stratum])]
        found = np.array([evaluate(each) for each in scaled])
        nudge = 1 + tol.LEAST_NUDGE * np.random.default_rng(3).normal(size=points.shape)
        moved = abs(np.array([evaluate(each * nudge) for each in scaled]) - found).max((0, 1))
        only_rounding = moved > tol.ERRATIC * abs(found).max((0, 1))
        usable = np.isfinite(found[0]) & ~only_rounding
        plain, doubled, mixed = (np.where(usable, values, 0.0) for values in found)
        return cls(plain, doubled, mixed, factors)

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Scaling":
        """The same for a function of the components."""
        return Scaling(change(self.plain), change(self.doubled), change(self.mixed), self.factors)

    def of_order_zero(self) -> np.ndarray:
        """For each component: is it unchanged?"""
        return self._matches(self.doubled, 1.0) & self._matches(self.mixed, 1.0)

    def homogeneous(self) -> np.ndarray:
        """For each component: is it multiplied by a power of one stratum's factor?"""
        largest = abs(self.plain).argmax(0), np.arange(self.plain.shape[1])
        doubled, mixed = (values[largest] / self.plain[largest] for values in self[1:3])
        logs = np.sort(np.log(self.factors))
        wanted = np.nan_to_num(np.log(mixed) / np.log2(doubled))
        nearest = logs[np.searchsorted((logs[1:] + logs[:-1]) / 2, wanted)]
        power = self._matches(self.doubled, doubled)
        power &= self._matches(self.mixed, np.exp(nearest * np.log2(doubled)))
        return self.of_order_zero() | power

    def additive(self) -> Passed:
        """For each component: does it shift by an amount that depends on the factors alone?"""
        usable = self.plain != 0
        first = usable.argmax(0), np.arange(self.plain.shape[1])
        shifts = [
            np.where(usable, x - self.plain - (x - self.plain)[first], 0.0) for x in self[1:3]
        ]
        return (abs(np.array(shifts)) <= tol.HOMOGENEOUS * self._magnitude()).all((0, 1))

    def shift_outside(self, design: Design) -> np.ndarray:
        """For each component: how far its shift lies outside the span of X; 0 if negligible."""
        shifts = np.concatenate([self.doubled - self.plain, self.mixed - self.plain])
        shifts = shifts[(np.tile(self.plain, (2, 1)) != 0).all(1)]
        outside = abs(design.outside(shifts)).max(0, initial=0.0)
        return np.where(
            outside > tol.HOMOGENEOUS * self._magnitude().max(initial=0.0), outside, 0.0
        )

    def _magnitude(self) -> np.ndarray:
        return abs(self.plain).max(0)

    def _matches(self, values: np.ndarray, factor: np.ndarray | float) -> Passed:
        return (abs(values / factor - self.plain) <= tol.HOMOGENEOUS * self._magnitude()).all(0)
