"""The parts of a fit as named columns, for summaries, data frames and JSON alike."""

from typing import Any

import numpy as np

from .. import _tolerances as tol
from .._inference.fields import CELLS, Fields, only_table
from .._inference.statistics import chi_squared_tail

Columns = dict[str, Any]


def tests(fit: Fields) -> Columns:
    values = np.array([fit.g2, fit.x2, fit.wald, fit.power_divergence()])
    df = np.array([fit.effective_df, fit.effective_df, fit.df, fit.effective_df])
    return {
        "test": ["Likelihood ratio G²", "Pearson X²", "Wald W", "Power divergence (2/3)"],
        "statistic": np.where(
            values < tol.TEST_ROUNDING * only_table(fit, "a table of tests").y.sum(), 0.0, values
        ),
        "df": df,
        "p_value": np.where(np.isnan(fit.p_value), np.nan, chi_squared_tail(values, df)),
    }


def coefficients(fit: Fields) -> Columns:
    """For a batch, each column but the first has a row for each table."""
    from scipy.special import ndtr

    with np.errstate(all="ignore"):
        z = np.where(fit.se_beta > 0, fit.beta / fit.se_beta, np.nan)
    return {
        "coefficient": fit.beta_names,
        "estimate": fit.beta,
        "se": fit.se_beta,
        "z": z,
        "p_value": 2 * ndtr(-abs(z)),
    }


def links(fit: Fields) -> Columns:
    return {
        "link": fit.link_names,
        "observed": fit.observed_link,
        "fitted": fit.fitted_link,
        "se": fit.se_fitted_link,
        "residual": fit.link_residuals,
    }


def cells(fit: Fields) -> tuple[np.ndarray, Columns]:
    """The levels of each possible cell, or of each with mass in a large table, and its columns."""
    solved = only_table(fit, "a listing of cells")
    layout = solved.setup.layout
    shown = np.arange(layout.size) if layout.complete else np.flatnonzero(solved.m[0] > 0)
    shown = shown[np.lexsort(layout.indices(shown).T[::-1])]
    with np.errstate(all="ignore"):
        return layout.indices(shown), {
            name: compute(solved)[0, shown] for name, compute in CELLS.items()
        }
