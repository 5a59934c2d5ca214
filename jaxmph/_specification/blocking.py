"""Find the blocks of a model from its functions and its design, if solving in blocks pays."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._runtime.arrays import DuckTyped
from .._solver.problem import Problem
from .._solver.structure import Arrangement, Blocks
from . import probes as probing
from .dependence import dependence
from .design import Design
from .functions import Constraints, OfCells
from .limits import MOST_DERIVATIVES
from .probes import Probes
from .ranks import is_one_to_one, on_model, ranks_at
from .shortcuts import is_long
from .sparse import Grouping, SparseRows, cheapest_grouping, ranks_within, sparse_matrix
from .survey import only_rounding

MANY_CONSTRAINTS = 32  # fewer are solved as quickly together
WORTH_IT = 4  # times less arithmetic
FEW_BLOCKS = 3  # so few strata gain nothing as blocks
AFFORDABLE = 500  # constraints, for a dense Jacobian to stand in if blocks are in any doubt
POOLED = 50  # blocks for each free parameter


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
    implied: np.ndarray | None = None  # for each spanning total: does it follow from the rest?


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
        return self._confirmed(plan, doubted=not (simple or self.loglinear) and df < AFFORDABLE)

    @property
    def _link(self) -> slice:
        return slice(self.equalities, self.equalities + len(self.design.span))

    def _rows(self) -> DuckTyped:
        """The sparse matrix that takes the functions to the rows."""
        from scipy.sparse import block_diag, eye_array

        reduction = self.design.reduction
        link = eye_array(self.links) if reduction is None else reduction.matrix(self.links)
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
        implied = np.zeros(len(spanning), bool) if plan.implied is None else plan.implied
        spanning = spanning[np.argsort(implied, kind="stable")]
        members = spanning[:, None] == self.probes.stratum if len(spanning) else None
        blocks = replace(blocks, span=span, spanning=members, implied=int(implied.sum()))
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

    def _equalities(self, plan: _Plan) -> tuple[Problem, np.ndarray]:
        """The problem with no inequality, and the places of the rows before those."""
        equal = np.arange(len(plan.used)) < self._link.stop
        problem, places = self._problem(plan._replace(used=plan.used & equal))
        return problem, places[equal]

    def _confirmed(self, plan: _Plan, doubted: bool) -> Found | None:
        """Drop the rows of h and the totals that repeat others, and see that the rest are
        independent. Unless it is ``doubted``, a link alone is taken to be so on the model too."""
        x, noise = self.probes.points[0], tol.LEAST_NOISE * ~plan.used
        problem, places = self._equalities(plan)
        if (ranks := ranks_at(problem, x)) is None or not self._is_real(plan):
            return None
        repeated = np.pad((places >= 0) & (ranks.shares[places] < tol.PROBE_RANK), (0, self.slacks))
        implied = ranks.of_totals < tol.PROBE_RANK
        plan = plan._replace(used=plan.used & ~repeated, implied=implied)
        if repeated[self._link].any() or not (plan.used & (plan.row >= 0)).any():
            return None
        if repeated.any() or implied.any():
            problem, places = self._equalities(plan)
        if doubted or self.equalities or len(implied):
            if (x := on_model(problem, self.probes)) is None or not self._h_holds(x):
                return None
            if (ranks := ranks_at(problem, x)) is None:
                return None
            if (
                np.append(ranks.shares[places[places >= 0]], ranks.of_totals) < tol.OWN_SLOPE
            ).any():
                return None
        if self.slacks:
            problem = self._problem(plan)[0]
        free = len(x) - len(np.unique(self.probes.stratum[self.probes.held])) - ranks.df
        pooled = self.span.shape[1] > 0 and problem.blocks.count >= POOLED * free
        pooled = pooled and (self.loglinear or is_one_to_one(problem, self.probes))
        problem = replace(
            problem,
            structure=replace(problem.blocks, pooled=pooled),
            anchor=x,
            rows=problem.rows - self.slacks,
            rank=ranks.df,
        )
        involved = (self.probes.totals(ranks.leverage) > tol.PROBE_RANK) | bool(self.slacks)
        return Found(problem.with_slacks(self.slacks), ranks.df, self.probes.held & involved, noise)

    def _h_holds(self, x: np.ndarray) -> bool:
        """Do its dropped rows hold too?"""
        values = probing.values(self.functions, np.stack([x, self.probes.points[-1]]))
        here, elsewhere = abs(values[:, : self.equalities])
        return bool((here <= tol.OWN_SLOPE * elsewhere.max(initial=0.0)).all())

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
