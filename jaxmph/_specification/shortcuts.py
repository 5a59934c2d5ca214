"""Restate many loglinear constraints as a link, which the solver takes cell by cell."""

from dataclasses import replace

import numpy as np

from .. import _tolerances as tol
from .._solver.problem import Problem, Written
from .._solver.structure import Blocks
from . import probes as probing
from .functions import Logs
from .probes import Probes
from .survey import Form

FEW_CONSTRAINTS = 6
MOST_REWRITTEN_CELLS = 1024  # the rewriting needs a full SVD


def is_long(df: int, free: int) -> bool:
    """Is it cheaper to follow the directions that are free than those that are constrained?"""
    return df > max(free, FEW_CONSTRAINTS)


def as_loglinear_link(problem: Problem, form: Form, probes: Probes) -> Problem | None:
    """Many constraints that are linear in log m, as the few directions that they leave free."""
    cells, x = problem.cells, probes.points[0]
    if form.geometry != "loglinear" or form.df is None or problem.in_blocks or problem.slacks:
        return None
    if not is_long(form.df, cells - form.df) or cells > MOST_REWRITTEN_CELLS:
        return None
    values, jacobian = probing.linearised(problem.constraints, x, problem.reverse)
    lengths = np.linalg.norm(jacobian * x, axis=1).clip(tol.TINY)
    values, contrasts = values / lengths, jacobian * x / lengths[:, None]
    shift = np.linalg.lstsq(contrasts, values, rcond=tol.PROBE_RANK)[0]
    keeps_totals = abs(probes.held * probes.totals(contrasts)).max() < tol.EXACT_REWRITING
    if not keeps_totals or abs(contrasts @ shift - values).max() > tol.EXACT_REWRITING:
        return None
    return replace(
        problem,
        constraints=Logs(np.log(x) - shift),
        structure=Blocks(np.linalg.svd(contrasts)[2][form.df :], None, None, cells, 1, False),
        written=problem.written or Written(problem.constraints),
        rows=cells,
        rank=form.df,
    )
