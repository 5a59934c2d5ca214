"""Find the blocks of a model from its functions and its design, if solving in blocks pays."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._runtime.arrays import DuckTyped
from .._runtime.namespace import using
from .._runtime.per_table import remembering
from .._solver.frame import Frame, frame_at
from .._solver.linalg import dot
from .._solver.problem import Problem
from .._solver.structure import Arrangement, Blocks
from . import probes as probing
from .dependence import dependence
from .design import Design
from .functions import Constraints, OfCells
from .limits import MOST_DERIVATIVES
from .probes import Probes
from .shortcuts import is_long
from .sparse import Grouping, SparseRows, cheapest_grouping, ranks_within, sparse_matrix
from .survey import only_rounding

MANY_CONSTRAINTS = 32  # fewer are solved as quickly together
WORTH_IT = 4  # times less arithmetic
FEW_BLOCKS = 3  # gain nothing
POOLED = 50  # blocks for each free parameter
MOST_PROJECTIONS = 20  # steps to the model; where a slope vanishes they would take more


class Parts(NamedTuple):
    free: Problem  # the saturated model
    functions: OfCells  # h, the link and the inequalities
    equalities: int  # the length of h
    slacks: int
    design: Design
    probes: Probes

    @property
    def links(self) -> int:
        return self.functions.size - self.equalities - self.slacks


class Found(NamedTuple):
    problem: Problem  # with only its geometry still to be set
    df: int
    needed: np.ndarray  # for each cell: do the constraints involve its stratum?
    noise: np.ndarray  # for each row: the rounding that it may have, if it is zero on every table


class _Plan(NamedTuple):
    """Rows are those of h, of the reduced link, and of the inequalities."""

    cell: np.ndarray  # the block of each, or -1
    row: np.ndarray  # the same, with -1 for the border
    used: np.ndarray  # for each row; the others repeat these, or are zero on every table
    keeps_totals: bool


class BlockFinder:
    def __init__(self, parts: Parts, loglinear: bool) -> None:
        """``loglinear`` says that the link's model is so, with the totals that are imposed."""
        self.free, self.functions, self.equalities, self.slacks, self.design, self.probes = parts
        self.links, self.loglinear = parts.links, loglinear
        self.tied, self.span = _without_free_rows(self.design.span)

    def found(self) -> Found | None:
        df, cells = self.equalities + self.design.df, self.free.cells
        lone = not (self.equalities or self.slacks or self.design.eliminated)
        if df < MANY_CONSTRAINTS and not (lone and is_long(df, self.span.shape[1])):
            return None
        plans = [plan for plan in self._plans(df) if self._cost(plan) < np.inf]
        if not plans:
            return None
        plan = min(plans, key=self._cost)
        # A long link that gives each cell or stratum its own components pays even when small.
        simple = lone and is_long(df, self.span.shape[1]) and _is_simple(plan, self.probes)
        if not simple and (df < MANY_CONSTRAINTS or WORTH_IT * self._cost(plan) > cells * df**2):
            return None
        with using(np), remembering():
            return self._confirmed(plan)

    @property
    def _link(self) -> slice:
        return slice(self.equalities, self.equalities + len(self.design.span))

    def _rows(self) -> DuckTyped:
        """The sparse matrix that takes the functions to the rows."""
        from scipy.sparse import block_diag, eye_array

        size, eliminated = self.links, self.design.eliminated
        link = eye_array(size) if eliminated is None else eliminated.reduction.matrix(size)
        return block_diag([eye_array(self.equalities), link, eye_array(self.slacks)], "csr")

    def _plans(self, df: int) -> list[_Plan]:
        cells, stratum = np.arange(self.free.cells), self.probes.stratum
        if self.links == len(cells) and (self.loglinear or not self.probes.held.any()):
            plan = self._plan(cells, passes=1, keeps_totals=True)
            if plan is not None:
                return [plan]
        plans = [self._plan(stratum, df)] if stratum[-1] else []
        if not plans or plans[0] is None or self._cost(plans[0]) > len(cells) * MANY_CONSTRAINTS**2:
            plans.append(self._plan(cells, df) if df >= MANY_CONSTRAINTS else None)
        return [plan for plan in plans if plan is not None]

    def _plan(self, group: np.ndarray, passes: int, keeps_totals: bool = False) -> _Plan | None:
        """The cheapest in which no ``group`` of cells is divided."""
        rows, of_link = self._rows(), np.zeros(self.functions.size, bool)
        of_link[self.equalities : len(of_link) - self.slacks] = True
        pattern, unknown = dependence(
            self.functions, self.probes.points[0], group, ~of_link, passes
        )
        if unknown[of_link].any():
            return None
        used = abs(rows) @ (unknown | (pattern.sum(1) > 0)) > 0
        if not (used[self._link].all() and used[self._link.stop :].all()):
            return None
        used[self._link] = self.tied
        # A block has no slack, and only a loglinear link is known to keep the totals. A few rows
        # of h stay outside too, where they may constrain the coefficients.
        with_h = self.equalities >= MANY_CONSTRAINTS and not keeps_totals
        local = of_link | ((np.arange(len(of_link)) < self.equalities) & with_h)
        pattern = (abs(rows) * used[:, None]) @ (pattern * local[:, None]).astype(float)
        pattern.eliminate_zeros()

        def plan_of(groups: Grouping) -> _Plan:
            involved = np.bincount(groups.ties + 1, minlength=groups.number + 1) > 0
            involved[0] = False
            numbers = np.where(involved, np.cumsum(involved) - 1, -1)
            return _Plan(
                numbers[groups.items[group] + 1], numbers[groups.ties + 1], used, keeps_totals
            )

        return plan_of(cheapest_grouping(pattern, lambda groups: self._cost(plan_of(groups))))

    def _spanning(self, plan: _Plan) -> np.ndarray:
        """The strata whose totals join the border."""
        kept = plan.keeps_totals or _holds_strata(plan.cell, self.probes.stratum)
        return np.unique(self.probes.stratum[self.probes.held & (not kept)])

    def _cost(self, plan: _Plan) -> float:
        """The multiplications in one step."""
        if (plan.row[self._link][self.tied] < 0).any() or (plan.row < 0).all():
            return np.inf
        count, cells, shared = plan.row.max() + 1.0, self.free.cells, self.span.shape[1]
        size, slots = (np.bincount(x[x >= 0]).max() for x in (plan.cell, plan.row))
        border = float((plan.used & (plan.row < 0)).sum() + len(self._spanning(plan)))
        if max(count * slots * max(size, shared), cells * border) > MOST_DERIVATIVES:
            return np.inf
        return count * slots * (size * slots + shared**2) + cells * border**2

    def _problem(self, plan: _Plan) -> tuple[Problem, np.ndarray]:
        """Also gives the place of each row that is used among its constraints."""
        blocks, places = lay_out(plan.cell, np.where(plan.used, plan.row, -1), self.probes.stratum)
        border, spanning = plan.used & (plan.row < 0), self._spanning(plan)
        places[border] = blocks.rows + np.arange(border.sum())
        span = np.zeros((self.span.shape[1], blocks.rows))
        span[:, places[self._link][self.tied]] = self.span.T
        members = spanning[:, None] == self.probes.stratum if len(spanning) else None
        blocks = replace(blocks, span=span, spanning=members)
        shape = blocks.rows + int(border.sum()), len(places)
        in_order = np.array_equal(places, np.arange(shape[0])) and not self.design.eliminated
        matrix = (
            sparse_matrix(1.0, places[plan.used], np.flatnonzero(plan.used), shape) @ self._rows()
        )
        constraints = Constraints(
            self.functions, None, 0, in_blocks=None if in_order else SparseRows.of(matrix)
        )
        return replace(
            self.free, constraints=constraints, structure=blocks, rows=shape[0], rank=shape[0]
        ), places

    def _equalities(self, plan: _Plan) -> _Plan:
        return plan._replace(used=plan.used & (np.arange(len(plan.used)) < self._link.stop))

    def _confirmed(self, plan: _Plan) -> Found | None:
        """Drop the rows that repeat others, and see that the rest are independent on the model."""
        x, equalities = self.probes.points[0], self._equalities(plan)
        problem, places = self._problem(equalities)
        frame = _frame(problem, x)
        own = _own_shares(problem, frame, x)[places]
        repeated = equalities.used & ~(own > tol.PROBE_RANK)
        if (
            repeated[self._link].any()
            or not np.isfinite(np.asarray(frame.values)).all()
            or not self._is_real(plan)
        ):
            return None
        if repeated.any() and not (equalities.used & ~repeated & (plan.row >= 0)).any():
            return None
        if self.equalities:
            fewer = equalities._replace(used=equalities.used & ~repeated)
            reduced, kept = self._problem(fewer)
            if (x := _on_model(reduced, x)) is None:
                return None
            frame = _frame(reduced, x)
            written = probing.values(self.functions, np.stack([x, self.probes.points[-1]]))
            here, elsewhere = abs(written[:, : self.equalities])
            if (here > tol.OWN_SLOPE * elsewhere.max()).any():
                return None
            if not (_own_shares(reduced, frame, x)[kept[fewer.used]] > tol.OWN_SLOPE).all():
                return None
        df = int((equalities.used & ~repeated).sum()) - self.span.shape[1]
        if repeated.any() or self.slacks:
            problem = self._problem(plan._replace(used=plan.used & ~repeated))[0]
        involved = self.probes.totals(np.asarray(frame.leverage())[:, 0]) > tol.PROBE_RANK
        free = len(x) - len(np.unique(self.probes.stratum[self.probes.held])) - df
        blocks = replace(problem.blocks, pooled=problem.blocks.count >= POOLED * free)
        problem = replace(
            problem, structure=blocks, anchor=x, rows=problem.rows - self.slacks, rank=df
        )
        needed = self.probes.held & (involved | bool(self.slacks))
        return Found(problem.with_slacks(self.slacks), df, needed, tol.LEAST_NOISE * ~plan.used)

    def _is_real(self, plan: _Plan) -> bool:
        """Is every row of the border more than rounding?"""
        border = np.flatnonzero(plan.used & (plan.row < 0))
        if not len(border):
            return True
        rows = Constraints(self.functions, None, 0, in_blocks=SparseRows.of(self._rows()[border]))
        x = self.probes.points[0]
        jacobian = probing.linearised(rows, x, self.free.reverse)[1]
        return not only_rounding(lambda x: probing.values(rows, x), self.probes, x, jacobian).any()


def _without_free_rows(span: DuckTyped) -> tuple[np.ndarray, np.ndarray]:
    """A row that has a coefficient to itself is no constraint. Flag the others, and span them."""
    tied = (span**2).sum(1) < 1 - tol.IN_SPAN
    if tied.all():
        return tied, span
    values, vectors = np.linalg.eigh(span[tied].T @ span[tied])  # each is 0 or 1
    return tied, span[tied] @ vectors[:, values > 0.5]


def lay_out(cell: np.ndarray, row: np.ndarray, stratum: np.ndarray) -> tuple[Blocks, np.ndarray]:
    """From the block of each cell and row, or -1: the blocks, and the place of each row in them."""
    count = int(cell.max()) + 1

    def places_of(block: np.ndarray) -> np.ndarray:
        return np.where(block < 0, -1, ranks_within(block) * count + block)

    places, rows = places_of(cell), places_of(row)
    size, slots = (int(each.max()) // count + 1 for each in (places, rows))
    cells = np.full((size, count), -1)
    cells.flat[places[cell >= 0]] = np.flatnonzero(cell >= 0)
    in_runs = np.array_equal(cells.T.ravel(), np.arange(len(cell)))
    arrangement = None if in_runs else Arrangement(cells, places)
    span = np.zeros((0, slots * count))
    return Blocks(span, arrangement, None, count, size, _holds_strata(cell, stratum)), rows


def _holds_strata(block: np.ndarray, stratum: np.ndarray) -> bool:
    return not np.diff(block)[np.diff(stratum) == 0].any()


def _is_simple(plan: _Plan, probes: Probes) -> bool:
    by_stratum = np.array_equal(plan.cell, probes.stratum) and probes.stratum[-1] >= FEW_BLOCKS
    return plan.keeps_totals or by_stratum


def _frame(problem: Problem, x: DuckTyped) -> Frame:
    return frame_at(problem, problem.tables(x[:, None]), x[:, None], x[:, None], careful=True)


def _own_shares(problem: Problem, frame: Frame, x: DuckTyped) -> np.ndarray:
    """For each constraint, the share of its gradient's length that earlier ones do not have."""
    blocks, first, border = problem.blocks, frame.of_blocks, frame.layers[1:]
    assert first is not None
    rows = problem.linearise(x[:, None], problem.tables(x[:, None]))[1][: blocks.slots]
    rows = blocks.split(rows * frame.stretch)

    def shares(normals: DuckTyped, lengths: DuckTyped) -> np.ndarray:
        inverse = normals.transform.diagonal(0, 0, 1).T * lengths
        return np.where(inverse == 0, 0.0, 1 / inverse).ravel()

    parts = [shares(first.local, np.sqrt(dot(rows, rows)))]
    return np.concatenate(parts + [shares(layer, frame.lengths) for layer in border])


def _on_model(problem: Problem, x: np.ndarray) -> np.ndarray | None:
    """A table of the model with the same totals, by Gauss-Newton, if one is soon found."""
    start = x
    for _ in range(MOST_PROJECTIONS):
        frame = _frame(problem, x)
        move = np.asarray(-frame.lift(frame.whiten(frame.values)) / frame.root)[:, 0]
        if not np.isfinite(move).all() or (x < tol.COLLAPSED * start).any():
            return None
        if abs(move).max() < tol.ON_BLOCKS:
            return x
        moved = x * np.exp(move.clip(-1, 1))
        x = np.asarray(problem.rescale(moved[:, None], problem.tables(start[:, None])))[:, 0]  # type: ignore
    return None
