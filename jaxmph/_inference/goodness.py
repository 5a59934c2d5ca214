"""How well a model fits: degrees of freedom, tests, likelihoods, and whether the fit is unique."""

import numpy as np

from .. import _tolerances as tol
from .._fitting.solved import Solved
from .._runtime.arrays import RowFlags, RowValues, is_traced, maybe_any
from .._solver.barrier import vanishes
from . import cells, statistics
from .variation import Variation


def by_cell(fit: Solved, selected: RowFlags | None = None) -> cells.ByCell:
    def compute() -> cells.ByCell:
        variation = Variation(fit.setup.poisson(on_counts=True))
        return fit.per_table(cells.describe_cells, variation, selected=selected)

    return fit.remember("cells", compute) if selected is None else compute()


def df(fit: Solved) -> RowValues:
    if fit.setup.df is None:
        return fit.xp.nan_to_num(by_cell(fit).df)
    return np.full(len(fit), fit.setup.df)


def effective_df(fit: Solved) -> RowValues:
    """Only a fit with zeros can have fewer than the model."""
    full = fit.setup.df
    if is_traced(fit.solution.m) or full is None or fit.setup.problem.slacks:
        return by_cell(fit).effective_df
    with_zeros = fit.converged & vanishes(fit.solution.rate).any(1)
    if not (full and with_zeros.any()):
        return fit.if_solved(full)
    found = by_cell(fit, None if with_zeros.all() else with_zeros)
    return fit.xp.where(with_zeros, found.effective_df, fit.if_solved(full))


def x2(fit: Solved) -> RowValues:
    return statistics.pearson(fit.y, fit.m, fit.xp)


def wald(fit: Solved) -> RowValues:
    problem, full = fit.setup.problem, fit.setup.df
    if problem.slacks or problem.parametric:
        return fit.if_solved(np.nan)
    if not problem.rows:
        return fit.if_solved(0.0)
    return fit.per_table(statistics.wald, problem.rows if full is None else full)


def p_value(fit: Solved, statistic: RowValues) -> RowValues:
    """The χ² tail on the effective df, which does not hold under inequalities."""
    if fit.setup.problem.slacks:
        return fit.if_solved(np.nan)
    return statistics.chi_squared_tail(statistic, effective_df(fit), fit.xp)


def log_likelihood(fit: Solved) -> RowValues:
    layout = fit.setup.layout
    totals = layout.stratum_totals(fit.y)[:, layout.fixed]
    return statistics.log_likelihood(fit.y, fit.m, totals, fit.xp)


def information_criterion(fit: Solved, penalty: RowValues | float) -> RowValues:
    if fit.setup.problem.slacks:
        return fit.if_solved(np.nan)
    layout = fit.setup.layout
    parameters = float(layout.space.possible_cells) - layout.fixed.sum() - df(fit)
    return penalty * parameters - 2 * log_likelihood(fit)


def unique(fit: Solved) -> RowFlags:
    return fit.converged & ~_tied(fit) & ~_flat(fit)


def several_maxima(fit: Solved) -> RowFlags:
    """Two points of one ridge do not count."""
    found, tied = fit.solution.rival < np.inf, _tied(fit)
    return found & ~(tied & _flat(fit)) if maybe_any(tied) else found


def _tied(fit: Solved) -> RowFlags:
    return fit.solution.rival <= fit.solution.g2 * (1 + tol.SAME_G2) + tol.ZERO_G2


def _flat(fit: Solved) -> RowFlags:
    filled = fit.converged & ((fit.y == 0) & (fit.m > 0)).any(1)
    if not maybe_any(filled) or fit.setup.problem.parametric:
        return fit.xp.zeros_like(filled)
    return fit.remember("flat", lambda: fit.per_table(cells.is_flat, selected=filled))
