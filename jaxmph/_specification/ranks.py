"""What the slopes of a problem in blocks show at the probes."""

from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._runtime.arrays import DuckTyped
from .._runtime.namespace import using
from .._runtime.per_table import remembering
from .._solver.frame import Frame, frame_at
from .._solver.linalg import apply, dot
from .._solver.normals import KeepingTotals
from .._solver.problem import Problem
from .probes import Probes

MOST_PROJECTIONS = 20  # steps to the model; where a slope vanishes they would take more
UNEVEN_PROBES = (-1, -2, -3)


class Ranks(NamedTuple):
    shares: np.ndarray  # of each constraint's gradient, that earlier ones do not have
    of_totals: np.ndarray  # the same for the totals that span blocks, which come after the blocks
    leverage: np.ndarray  # of each cell

    @property
    def df(self) -> int:
        return round(self.leverage.sum())


def ranks_at(problem: Problem, x: DuckTyped) -> Ranks | None:
    """None if the constraints are not finite there."""
    with using(np), remembering():
        frame, blocks = _frame(problem, x), problem.blocks
        rows = problem.linearise(x[:, None], problem.tables(x[:, None]))[1][: blocks.slots]
        rows, (first, *border) = blocks.split(rows * frame.stretch), frame.layers
        lengths, leverage = np.sqrt(np.asarray(dot(rows, rows))), np.asarray(frame.leverage())[:, 0]
    if not np.isfinite(np.asarray(frame.values).sum() + leverage.sum()):
        return None
    assert frame.of_blocks is not None
    shares = [
        _shares(frame.of_blocks.local, lengths),
        *(_shares(each, frame.lengths) for each in border),
    ]
    of_totals = _shares(first.totals, 1.0) if isinstance(first, KeepingTotals) else np.zeros(0)
    return Ranks(np.concatenate(shares), of_totals, leverage)


def _shares(normals: DuckTyped, lengths: DuckTyped) -> np.ndarray:
    inverse = normals.transform.diagonal(0, 0, 1).T * lengths
    return np.where(inverse == 0, 0.0, 1 / inverse).ravel()


def _frame(problem: Problem, x: DuckTyped) -> Frame:
    return frame_at(problem, problem.tables(x[:, None]), x[:, None], x[:, None], careful=True)


def on_model(problem: Problem, probes: Probes) -> np.ndarray | None:
    """A table of the model, by Gauss-Newton from the first probe, if one is soon found."""
    x = start = probes.points[0]
    with using(np), remembering():
        for _ in range(MOST_PROJECTIONS):
            frame = _frame(problem, x)
            move = np.asarray(-frame.lift(frame.whiten(frame.values)) / frame.root)[:, 0]
            if not np.isfinite(move).all() or (x < tol.COLLAPSED * start).any():
                return None
            if abs(move).max() < tol.ON_BLOCKS:
                return x
            x = probes.rescale(x * np.exp(move.clip(-1, 1)))
    return None


def is_one_to_one(problem: Problem, probes: Probes) -> bool:
    """Does no block's link fold back on itself, as p(1 - p) does? At a fold, the determinant of
    its slopes changes sign."""
    blocks, (x, *others) = problem.blocks, probes.points[[0, *UNEVEN_PROBES]]
    with using(np), remembering():
        frame = _frame(problem, x)
        assert frame.of_blocks is not None
        moves = frame.of_blocks.local.basis * blocks.split(frame.stretch)
        unused = np.eye(blocks.slots) * ~np.asarray(moves).any(1).T[:, None]
        for other in others:
            rows = problem.linearise(other[:, None], problem.tables(other[:, None]))[1]
            slopes = np.asarray(apply(blocks.split(rows[: blocks.slots]), moves)).T
            if (np.linalg.slogdet(slopes + unused)[0] < 0).any():
                return False
    return True
