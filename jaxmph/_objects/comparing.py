"""Test a model against a larger one."""

import numpy as np

from .._errors import InputError
from .._inference import ends
from .._inference.statistics import chi_squared_tail
from .kernels import run_kernel
from .results import Comparison
from .setup import Setup
from .solved import Solved
from .solving import fit_rows, generic_fit, warn_unless_certified


def compare(
    inner: Setup, outer: Setup, y: np.ndarray, batch: bool, budget: int
) -> Comparison | Solved:
    """The comparison, or else the fit that failed."""
    if inner.problem.slacks or outer.problem.slacks:
        raise InputError("models with inequalities are compared by chi_bar or bootstrap")
    smaller, larger = (fit_rows(setup, y, batch, budget=budget) for setup in (inner, outer))
    if not (smaller.converged[0] and larger.converged[0]):
        return larger if smaller.converged[0] else smaller
    df = int(smaller.df()[0] - larger.df()[0])
    if df <= 0:
        raise InputError(
            f"the models are not nested this way round: the first has {smaller.df()[0]} df and "
            f"the second {larger.df()[0]}; call compare on the one with more constraints"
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
    if statistics(generic, generic)[2][0] > 1e-6 or outside[0] > 1e-4:
        raise InputError(
            "the models are not nested: tables that satisfy the first break the second"
        )
    warn_unless_certified([smaller.certified, larger.certified])
    found = np.concatenate([np.maximum(smaller.solution.g2 - larger.solution.g2, 0), score, wald])
    # The zeros of the smaller fit can make constraints of both models vacuous.
    effective = int(
        (smaller.effective_df() - Solved(outer, y, smaller.solution, batch).effective_df())[0]
    )
    return Comparison(*found, effective, *chi_squared_tail(found, effective, traced=False))  # type: ignore
