"""The printed analysis of a fit."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr

from .._errors import InputError
from .._inference.statistics import chi_squared_tail
from .._solver.status import Status
from .text import number, text_table

if TYPE_CHECKING:
    from .._objects.fit import Fit

FAMILIES = {"MPH": "MPH model", "HLP": "HLP model", "neither": "Constrained model (neither MPH nor HLP)"}


def summarise(fit: "Fit", cells: bool) -> str:
    if fit._xp is not np:
        raise InputError("summary() needs numbers, so call it outside jit, vmap and grad")
    heading = [f"{FAMILIES[fit._setup.family]} for {_describe_plan(fit)}"]
    if np.ndim(fit.g2):
        sections = [heading, _batch(fit)]
    elif not fit.converged:
        sections = [heading, [f"Not solved: {Status(fit.status).message}"]]
    else:
        sections = [heading, _tests(fit), _coefficients(fit), _links(fit)]
        sections += [text_table(cell_columns(fit), None) if cells else [], _notes(fit), _progress(fit)]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _describe_plan(fit: "Fit") -> str:
    layout = fit._setup.layout
    strata, fixed = len(layout.fixed), int(layout.fixed.sum())
    if strata == 1:
        plan = "one multinomial sample" if fixed else "one Poisson sample"
    else:
        plan = f"{strata} strata, {fixed} with fixed totals and {strata - fixed} Poisson"
    return f"a {' x '.join(map(str, layout.labels.shape))} table: {plan}"


def _batch(fit: "Fit") -> list[str]:
    codes, counts = np.unique(fit.status, return_counts=True)
    lines = text_table({"status": [Status(code).name.lower() for code in codes], "tables": counts})
    if (g2 := np.asarray(fit.g2)[np.asarray(fit.converged)]).size:
        quantiles = ", ".join(number(value, 4) for value in np.quantile(g2, [0.05, 0.5, 0.95]))
        lines.append(f"G² has mean {number(g2.mean(), 4)} and 5, 50 and 95% points {quantiles}")
    return lines


def _tests(fit: "Fit") -> list[str]:
    names = ["Likelihood ratio G²", "Pearson X²", "Wald W", "Power divergence (2/3)"]
    values = np.array([fit.g2, fit.x2, fit.wald, fit.power_divergence()])
    df = np.array([fit.effective_df, fit.effective_df, fit.df, fit.effective_df])
    tails = chi_squared_tail(values, df, traced=False) + 0 * fit.p_value
    shown = np.where(values < 1e-14 * fit._y.sum(), 0.0, values)
    return [
        *text_table({"": names, "statistic": shown, "df": df, "p-value": tails}),
        f"Log-likelihood {number(fit.log_likelihood)}, AIC {number(fit.aic)}, BIC {number(fit.bic)}",
    ]


def coefficient_columns(fit: "Fit") -> dict:
    with np.errstate(all="ignore"):
        z = np.where(fit.se_beta > 0, fit.beta / fit.se_beta, np.nan)
    names = fit._setup.coefficient_names()
    return {"coefficient": names, "estimate": fit.beta, "se": fit.se_beta, "z": z, "p_value": 2 * ndtr(-abs(z))}


def link_columns(fit: "Fit") -> dict:
    return {
        "link": fit._setup.link_names(),
        "observed": fit.observed_link,
        "fitted": fit.fitted_link,
        "se": fit.se_fitted_link,
        "residual": fit.link_residuals,
    }


def cell_columns(fit: "Fit") -> dict:
    labels = fit._setup.layout.labels
    fields = ("observed", "fitted", "se_fitted", "p", "se_p", "adjusted_residuals")
    names = [labels.cell(index) for index in np.ndindex(labels.shape)]
    return {"cell": names} | {field: getattr(fit, field).ravel() for field in fields}


def _coefficients(fit: "Fit") -> list[str]:
    if not len(fit.beta):
        return []
    columns = coefficient_columns(fit)
    columns["se"] = [number(se, 7) for se in columns["se"]]
    columns["z"] = [f"{z:.6f}" for z in columns["z"]]
    columns["estimate"] = [f"{b:.7f}" if 1e-2 < abs(b) < 1e4 else number(b) for b in columns["estimate"]]
    columns["p_value"] = [number(p) if p < 1e-4 else f"{p:.9f}" for p in columns["p_value"]]
    return text_table(columns)


def _links(fit: "Fit") -> list[str]:
    return text_table(link_columns(fit)) if fit._setup.link else []


def _notes(fit: "Fit") -> list[str]:
    layout, m = fit._setup.layout, fit._m[0]
    adjusted = fit._cells().adjusted_residuals[0, : layout.size]
    notes = []
    if adjusted.any():
        low, high = (
            f"{number(adjusted[i], 4)} in cell {layout.labels.cell(layout.index(i))}"
            for i in (adjusted.argmin(), adjusted.argmax())
        )
        notes.append(f"Adjusted residuals run from {low} to {high}.")
    if fit._setup.problem.slacks:
        notes.append(
            f"{fit.active.sum()} of {fit.active.size} inequalities are active, and standard errors "
            "treat those as equalities. G² is not χ² here: use chi_bar or bootstrap for a test."
        )
    elif fit.df and (m >= 5).sum() < 0.5 * layout.possible_cells:
        notes.append("Most fitted counts are under 5, so χ² p-values are rough; try bootstrap.")
    if zeros := layout.possible_cells - int((m > 0).sum()):
        vacuous = not fit._setup.problem.slacks and fit.effective_df < fit.df
        fall = f", which lowers df from {fit.df} to {fit.effective_df:.0f}" if vacuous else ""
        notes.append(f"{zeros} {'cells are' if zeros > 1 else 'cell is'} fitted at zero{fall}.")
    if not fit.unique:
        notes.append("The fitted counts are not unique: other tables of the model are as likely.")
    if fit.several_maxima:
        rival = number(fit._solution.rival[0])
        notes.append(f"Several maxima were found. This is the best; the next has G² = {rival}.")
    return notes


def _progress(fit: "Fit") -> list[str]:
    step, score = fit._solution.error[0], fit._cells().score_norm[0]
    return [f"Converged in {fit.iterations} iterations; last step size {step:.2g}, score norm {score:.2g}."]
