"""Test a model against a larger one."""

import numpy as np

from .. import _tolerances as tol
from .._errors import InputError
from .._fitting.dense import generic_fit
from .._fitting.failures import warn_unless_certified
from .._fitting.kernels import run_kernel
from .._fitting.solved import Solved
from .._specification.combining import on_counts
from .._specification.posing import Specification, set_up
from .._specification.setup import Setup
from .._tables.counts import Counts
from . import ends, goodness
from .results import Comparison
from .statistics import chi_squared_tail


def set_up_pair(first: Specification, second: Specification, counts: Counts) -> list[Setup]:
    """Two models are compared with the same totals free."""
    setups = [set_up(given, counts.labels, counts.tables) for given in (first, second)]
    if any(setup.problem.slacks for setup in setups):
        raise InputError("models with inequalities are compared by chi_bar or bootstrap")
    if setups[0].probes.held.all() == setups[1].probes.held.all():
        return setups
    return [set_up(on_counts(given), counts.labels, counts.tables) for given in (first, second)]


def compare(smaller: Solved, larger: Solved) -> Comparison:
    """For two fits of one table, on the same variables."""
    inner, outer = smaller.setup, larger.setup
    own, theirs = (int(goodness.df(fit)[0]) for fit in (smaller, larger))
    df = own - theirs
    if df <= 0:
        raise InputError(
            f"the models are not nested this way round: the first has {own} df and "
            f"the second {theirs}; call compare on the one with more constraints"
        )

    def statistics(first: Solved, second: Solved) -> tuple:
        points = first.point, second.point
        return run_kernel(
            ends.compare_nested,
            (inner.problem, outer.problem),
            points,
            first.converged,
            False,
            (df,),
        )

    generic = generic_fit(smaller)
    score, wald, outside = statistics(smaller, larger)
    if statistics(generic, generic)[2][0] > tol.NESTED or outside[0] > tol.NESTED_AT_FIT:
        raise InputError(
            "the models are not nested: tables that satisfy the first break the second"
        )
    warn_unless_certified([smaller.certified, larger.certified])
    found = np.concatenate([np.maximum(smaller.solution.g2 - larger.solution.g2, 0), score, wald])
    # The zeros of the smaller fit can make constraints of both models vacuous.
    effective = int(
        (goodness.effective_df(smaller) - goodness.effective_df(smaller.under(outer)))[0]
    )
    return Comparison(*found, effective, *chi_squared_tail(found, effective))  # type: ignore
