"""The parts of a fit as named columns, for summaries, data frames and JSON alike."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from .._inference.statistics import chi_squared_tail
from .._objects.fit import CELLS, Fit

Columns = dict[str, Any]


def tests(fit: Fit) -> Columns:
    values = np.array([fit.g2, fit.x2, fit.wald, fit.power_divergence()])
    df = np.array([fit.effective_df, fit.effective_df, fit.df, fit.effective_df])
    return {
        "test": ["Likelihood ratio G²", "Pearson X²", "Wald W", "Power divergence (2/3)"],
        "statistic": np.where(values < 1e-14 * fit._one("this").y.sum(), 0.0, values),
        "df": df,
        "p_value": chi_squared_tail(values, df, traced=False) + 0 * fit.p_value,
    }


def coefficients(fit: Fit) -> Columns:
    """For a batch, each column but the first has a row for each table."""
    with np.errstate(all="ignore"):
        z = np.where(fit.se_beta > 0, fit.beta / fit.se_beta, np.nan)
    return {
        "coefficient": fit.beta_names,
        "estimate": fit.beta,
        "se": fit.se_beta,
        "z": z,
        "p_value": 2 * ndtr(-abs(z)),
    }


def links(fit: Fit) -> Columns:
    return {
        "link": fit.link_names,
        "observed": fit.observed_link,
        "fitted": fit.fitted_link,
        "se": fit.se_fitted_link,
        "residual": fit.link_residuals,
    }


def cells(fit: Fit) -> tuple[np.ndarray, Columns]:
    """The levels of each possible cell, or of each with mass in a large table, and its columns."""
    solved = fit._one("a listing of cells")
    layout = solved.setup.layout
    shown = np.arange(layout.size) if layout.complete else np.flatnonzero(solved.m[0] > 0)
    shown = shown[np.lexsort(layout.indices(shown).T[::-1])]
    with np.errstate(all="ignore"):
        return layout.indices(shown), {
            name: compute(solved)[0, shown] for name, compute in CELLS.items()
        }
