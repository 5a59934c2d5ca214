"""Structure in a model that lets the solver avoid a dense Jacobian."""

from dataclasses import replace

import numpy as np

from .. import _tolerances as tol
from .._solver.problem import GroupedLink, Problem, Written
from .._tables.labels import MOST_CELLS
from .._tables.layout import Layout
from . import probes as probing
from .functions import Logs
from .predictor import Statistic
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
    if form.geometry != "loglinear" or form.df is None or problem.grouped or problem.slacks:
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
        structure=GroupedLink(np.linalg.svd(contrasts)[2][form.df :].T, cells),
        written=problem.written or Written(problem.constraints),
        rows=form.df,
        rank=form.df,
    )


def independent_within_strata(
    link: Statistic, owner: np.ndarray, layout: Layout, probes: Probes
) -> bool:
    """Has each stratum the same number of components to itself, with none redundant?"""
    strata, x = len(layout.fixed), probes.points[0]
    size = layout.size // strata
    if (
        strata == 1
        or layout.strata().index is not None
        or owner.min() < 0
        or size * layout.size > MOST_CELLS
    ):
        return False
    if np.ptp(np.bincount(owner, minlength=strata)):
        return False
    directions = np.tile(np.eye(size), strata) * x
    directions -= probes.held * x * probes.totals(directions) / probes.totals(x)
    blocks = probing.slopes(link.function, x, directions)[:, np.argsort(owner, kind="stable")]
    blocks = blocks.T.reshape(strata, -1, size)
    blocks = blocks / np.linalg.norm(blocks, axis=2, keepdims=True)
    return bool(
        np.isfinite(blocks).all()
        and (np.linalg.matrix_rank(blocks, tol.PROBE_RANK) == blocks.shape[1]).all()
    )
