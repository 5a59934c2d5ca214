"""Find the outermost value that a test accepts, from nothing but the test at chosen values."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol

# Positions are the inverse sinh of the distance from the centre, in standard errors.
GRID = np.array([0.2, 0.5, 0.8, 1.1, 1.4, 1.7, 2, 2.3, 2.6, 3, 3.5, 4.2, 5, 7, 11, 18])
STAGES = (0.8, 1.7, 3.0)  # the grid is tried as far as each of these in turn
POLE = 7  # no range ends beyond this position: the solver has met a pole
FLAT = 5  # a test that is still zero at this position stays so
ROOT_TOLERANCES = {"xatol": tol.ROOT, "xrtol": tol.ROOT, "fatol": tol.ROOT}
LEAST_PARTS = 8  # of a bracket, for dividing it to be as quick as finding a root
USUAL_EDGES = (0.0, 1.0, -1.0)
# The excess is the root of the test over its critical value, less 1, and then these codes.
LARGEST, OUT_OF_RANGE, UNSOLVED = 8, 9, 10


class Search(NamedTuple):
    """Each array has an entry for each end that is sought."""

    # Of some ends and a value for each: the test over its critical value; NaN if it is not solved.
    test: Callable[[np.ndarray, np.ndarray], np.ndarray]
    # Of the same: has the statistic no slope there? Then its range ends.
    levels_off: Callable[[np.ndarray, np.ndarray], np.ndarray]
    origin: np.ndarray
    unit: np.ndarray
    sides: np.ndarray
    finite: np.ndarray  # is the origin the estimate? If that is infinite, the origin is zero
    beyond: np.ndarray  # how far to look past a supposed end of the range
    at_once: int  # values that cost little more than one

    @classmethod
    def around(
        cls,
        test: Callable,
        levels_off: Callable,
        centre: np.ndarray,
        se: np.ndarray,
        guesses: np.ndarray,
        sides: np.ndarray,
        sizes: np.ndarray,
        at_once: int,
    ) -> "Search":
        finite = np.isfinite(centre)
        origin = np.where(finite, centre, 0.0)
        unit = np.where(se > 0, se, abs(guesses - origin) / 2)
        unit = np.where(np.isfinite(unit) & (unit > 0), unit, np.maximum(abs(origin), 1.0) / 10)
        beyond = np.clip(tol.JUST_BEYOND * np.sqrt(sizes), tol.JUST_BEYOND, tol.FARTHEST_BEYOND)
        return cls(test, levels_off, origin, unit, sides, finite, beyond, at_once)

    def outermost(
        self, loose: np.ndarray, continuous: bool, roots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends, and whether nothing inside each was refused. ``loose`` marks 0/0 estimates.

        ``roots`` holds any values at which the test is already known to be critical.
        """
        ends = np.arange(len(self.origin))
        grid = np.concatenate([[] if self.finite.all() else -GRID[::-1], [0.0], GRID])
        table = self._outwards(grid, continuous)
        unbounded = (table[:, -1] <= 0) | (loose & (table[:, grid == FLAT][:, 0] == -1))
        accepted = table <= 0
        last = len(grid) - 1 - accepted[:, ::-1].argmax(1)
        refused = (table > 0) & (table < UNSOLVED)
        connected = ~(refused & (np.arange(len(grid)) < last[:, None])).any(1)
        values = np.where(unbounded, self.sides * np.inf, np.nan)
        ends = ends[accepted.any(1) & ~unbounded]
        cut_off = ends[table[ends, last[ends] + 1] >= OUT_OF_RANGE]
        values[cut_off] = self._usual_edge(cut_off, grid[last[cut_off]], grid[last[cut_off] + 1])
        x = np.arcsinh(self.sides * (roots - self.origin) / self.unit)[ends]
        found = ends[(grid[last[ends]] <= x) & (x <= grid[last[ends] + 1])]
        values[found] = roots[found]
        ends = ends[np.isnan(values[ends])]
        if len(ends):
            values[ends] = self._between(ends, grid[last[ends]], grid[last[ends] + 1])
        return values, connected

    def _outwards(self, grid: np.ndarray, continuous: bool) -> np.ndarray:
        """The excess of each end at each position.

        Values out of range cost most. A statistic with no jumps can come back into range only
        through a pole, and then it does so at the farthest position too.
        """
        table = np.full((len(self.origin), len(grid)), float(OUT_OF_RANGE))
        ends, columns = np.arange(len(table)), np.arange(len(grid) - 1)
        parts = (
            np.split(columns, np.searchsorted(grid, STAGES, "right")) if continuous else [columns]
        )
        parts[0] = np.append(parts[0], -1)
        for part in parts:
            if len(ends):
                found = self._excess(np.tile(grid[part], (len(ends), 1)), ends[:, None])
                table[np.ix_(ends, part)] = found
            last = table[ends, part.max()]
            gone = (last == OUT_OF_RANGE) & (table[ends, -1] == OUT_OF_RANGE)
            ends = ends[~(gone & (table[ends] <= 0).any(1))]
        return table

    def _value(self, x: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return self.origin[ends] + self.sides[ends] * self.unit[ends] * np.sinh(x)

    def _excess(self, x: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Above 0 where the value at a position is refused."""
        ends, flat = np.broadcast_to(ends, x.shape).astype(int).ravel(), x.ravel()
        flat = np.where(self.finite[ends], np.maximum(flat, 0.0), flat)
        found = self.test(ends, self._value(flat, ends))
        root = np.minimum(np.sqrt(found) - 1, LARGEST)
        coded = np.where(np.isnan(found), UNSOLVED, np.where(found == np.inf, OUT_OF_RANGE, root))
        return coded.reshape(x.shape)

    def _usual_edge(self, ends: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
        """The end if the range stops at a round number in its bracket, which bisection would
        reach only slowly and never exactly; otherwise NaN."""
        values = np.full(len(ends), np.nan)
        for edge in USUAL_EDGES:
            x = np.arcsinh(self.sides[ends] * (edge - self.origin[ends]) / self.unit[ends])
            tried = np.flatnonzero((inner - tol.AT_CENTRE <= x) & (x <= outer + tol.AT_CENTRE))
            if len(tried):
                around = np.stack([x - tol.AT_CENTRE, x + tol.AT_CENTRE, x + self.beyond[ends]], 1)[
                    tried
                ]
                within, past, beyond = self._excess(around, ends[tried, None]).T
                values[tried[(within <= 0) & (past > 0) & (beyond == OUT_OF_RANGE)]] = edge
        return values

    def _between(self, ends: np.ndarray, inner: np.ndarray, outer: np.ndarray) -> np.ndarray:
        divide = self.at_once >= LEAST_PARTS * len(ends)
        x, excess, inner = (self._divided if divide else self._root)(ends, inner, outer)
        crossing = abs(excess) < tol.CROSSING
        x = np.where(crossing, x, inner)
        # Short of a crossing, the statistic jumps or its range ends; look just beyond.
        found = crossing.copy()
        if not crossing.all():
            beyond = (x + self.beyond[ends])[~crossing]
            found[~crossing] = self._excess(beyond, ends[~crossing]) < UNSOLVED
        if not found.all():
            found[~found] = self.levels_off(ends[~found], self._value(x, ends)[~found])
        stops = self.finite[ends] & ~crossing
        x = np.where(stops & (abs(x) < tol.AT_CENTRE), 0.0, x)
        values = np.where(found, self._value(x, ends), np.nan)
        return np.where(~crossing & (x > POLE), self.sides[ends] * np.inf, values)

    def _root(
        self, ends: np.ndarray, inner: np.ndarray, outer: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The position of each root, its excess, and the last accepted position."""
        from scipy.optimize.elementwise import find_root

        root = find_root(self._excess, (inner, outer), args=(ends,), tolerances=ROOT_TOLERANCES)
        found = root.x, root.f_x, np.minimum(*root.bracket)
        return tuple(np.where(root.success, each, np.nan) for each in found)

    def _divided(
        self, ends: np.ndarray, inner: np.ndarray, outer: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The same from many values at once. At a jump, or at the end of the range, a root finder
        could only bisect."""
        parts, rows, excess = self.at_once // len(ends), np.arange(len(ends)), -np.ones(len(ends))
        while (outer - inner).max() > tol.NARROW_BRACKET:
            grid = np.linspace(inner, outer, parts + 1, axis=1)
            table = np.column_stack([excess, self._excess(grid[:, 1:-1], ends[:, None])])
            last = parts - 1 - (table <= 0)[:, ::-1].argmax(1)
            inner, outer, excess = grid[rows, last], grid[rows, last + 1], table[rows, last]
        return inner, excess, inner
