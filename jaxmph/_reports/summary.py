"""The printed analysis of a fit."""

import numpy as np

from .._errors import InputError
from .._fitting.failures import UNCERTIFIED
from .._inference import goodness
from .._inference.fields import Fields, only_table, setup_of
from .._runtime.arrays import is_traced
from .._solver.status import Status
from .._specification.layers import inconsistency
from .._tables.display import describe_shape
from .._text import number, text_table
from . import columns

FAMILIES = {
    "MPH": "MPH model",
    "HLP": "HLP model",
    "parametric": "Parametric model",
    "neither": "Constrained model (neither MPH nor HLP)",
}


def summarise(fit: Fields, cells: bool) -> str:
    if is_traced(fit):
        raise InputError("summary() needs numbers, so call it outside jit, vmap and grad")
    sections = [[heading(fit)]]
    if np.ndim(fit.g2):
        sections.append(_batch(fit))
    elif not fit.converged:
        sections.append([f"Not solved: {Status(int(fit.status)).message}"])
    else:
        criteria = (
            f"Log-likelihood {number(fit.log_likelihood)}, AIC {number(fit.aic)}, BIC "
            f"{number(fit.bic)}"
        )
        sections.append([*text_table(columns.tests(fit)), criteria])
        if not undeclared_order(fit):
            sections.append(_coefficients(fit))
            sections.append(text_table(columns.links(fit)) if fit.link_names else [])
        sections += [_cells(fit) if cells else [], notes(fit), _progress(fit)]
    return "\n\n".join("\n".join(section) for section in sections if section)


def undeclared_order(fit: Fields) -> str:
    """Why the fit has no coefficients to show, if that is so."""
    return setup_of(fit).predictor.undeclared


def heading(fit: Fields) -> str:
    setup = setup_of(fit)
    strata, fixed = len(setup.layout.fixed), int(setup.layout.fixed.sum())
    if strata == 1:
        plan = "one multinomial sample" if fixed else "one Poisson sample"
    else:
        plan = f"{strata} strata, {fixed} with fixed totals and {strata - fixed} Poisson"
    return f"{FAMILIES[setup.description.family]} for {describe_shape(setup.layout.labels)}: {plan}"


def _batch(fit: Fields) -> list[str]:
    codes, counts = np.unique(fit.status, return_counts=True)
    lines = text_table({"status": [Status(code).name.lower() for code in codes], "tables": counts})
    if (g2 := np.asarray(fit.g2)[np.asarray(fit.converged)]).size:
        quantiles = ", ".join(number(value, 4) for value in np.quantile(g2, [0.05, 0.5, 0.95]))
        lines.append(f"G² has mean {number(g2.mean(), 4)} and 5, 50 and 95% points {quantiles}")
    return lines


def _coefficients(fit: Fields) -> list[str]:
    if not len(fit.beta):
        return []
    found = columns.coefficients(fit)
    found["estimate"] = [
        "unidentified" if np.isnan(b) else f"{b:.7f}" if 1e-2 < abs(b) < 1e4 else number(b)
        for b in found["estimate"]
    ]
    found["se"] = [f"{se:.8f}" if 1e-2 < se < 1e3 else number(se) for se in found["se"]]
    found["z"] = [f"{z:.6f}" for z in found["z"]]
    found["p_value"] = [number(p) if p < 1e-4 else f"{p:.9f}" for p in found["p_value"]]
    return text_table(found)


def _cells(fit: Fields) -> list[str]:
    indices, found = columns.cells(fit)
    labels = setup_of(fit).layout.labels
    del found["residuals"], found["pearson_residuals"]
    return text_table({"cell": [labels.cell(index) for index in indices]} | found, None)


def notes(fit: Fields) -> list[str]:
    solved = only_table(fit, "a summary")
    layout, m, slacks = solved.setup.layout, solved.m[0], solved.setup.problem.slacks
    adjusted, cells = (
        goodness.by_cell(solved).adjusted_residuals[0, : layout.size],
        layout.space.possible_cells,
    )
    found = []
    if solved.setup.description.direction:
        found.append(f"Direction: {solved.setup.description.direction}.")
    if undeclared_order(fit):
        found.append(
            f"The tests hold in any order, but not the coefficients: {undeclared_order(fit)}"
        )
    if np.isnan(adjusted).any():
        found.append(
            "The fit lies on a corner of max, min or abs, where standard errors do not exist."
        )
    elif adjusted.any():
        low, high = (
            f"{number(adjusted[i], 4)} in cell {number(layout.labels.cell(layout.indices(i)))}"
            for i in (adjusted.argmin(), adjusted.argmax())
        )
        found.append(f"Adjusted residuals run from {low} to {high}.")
    if slacks:
        found.append(
            f"{fit.active.sum()} of {slacks} inequalities are active, and standard errors treat "
            "those as equalities. G² is not χ² here: use chi_bar or bootstrap for a test."
        )
    elif fit.df and (m >= 5).sum() < 0.5 * cells:
        found.append("Most fitted counts are under 5, so χ² p-values may be rough; try bootstrap.")
    if zeros := cells - int((m > 0).sum()):
        vacuous = not slacks and fit.effective_df < fit.df
        fall = f", which lowers df from {fit.df} to {fit.effective_df:.0f}" if vacuous else ""
        found.append(f"{zeros:,} {'cells are' if zeros > 1 else 'cell is'} fitted at zero{fall}.")
    if not fit.unique:
        found.append("The fitted counts are not unique: other tables of the model are as likely.")
    if fit.several_maxima:
        rival = number(solved.solution.rival[0])
        found.append(f"Several maxima were found. This is the best; the next has G² = {rival}.")
    if not fit.certified:
        found.append(f"The fit is not certified: {UNCERTIFIED}.")
    if message := inconsistency(solved.setup, solved.y):
        found.append(f"{message}.")
    return found


def _progress(fit: Fields) -> list[str]:
    solved = only_table(fit, "a summary")
    step, score = solved.solution.error[0], goodness.by_cell(solved).score_norm[0]
    return [
        f"Converged in {fit.iterations} iterations; last step size {step:.2g}, score norm "
        f"{score:.2g}."
    ]
