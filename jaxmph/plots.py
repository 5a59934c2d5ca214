"""Pictures of results. Each draws on ``ax``, or on a new figure, and returns the axes."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ._api.fit import Fit
from ._errors import InputError
from ._extras import require
from ._inference.fields import only_table
from ._inference.results import Interval, Profile, component_names
from ._runtime.arrays import DuckTyped
from ._simulation.bootstrap import Bootstrap
from ._simulation.study import Study
from ._tables.labels import Labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

__all__ = ["bootstrap", "forest", "links", "profile", "residuals", "study"]

INK, ACCENT = "#1f4e79", "#b5452f"
MOST_CELLS = 10_000
MOST_TICKS = 40


def _axes(ax: "Axes | None", height: float = 4.2) -> "Axes":
    if ax is None:
        pyplot = require("matplotlib.pyplot", "plot")
        ax = cast("Axes", pyplot.subplots(figsize=(6.8, height), layout="constrained")[1])
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _text(label: object) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return str(label).replace("$", r"\$")


def _ticks(axis: "Axis", names: list, **style: DuckTyped) -> None:
    step = math.ceil(len(names) / MOST_TICKS)
    axis.set_ticks(range(0, len(names), step), [_text(name) for name in names[::step]], **style)


def _combinations(labels: Labels, axes: range) -> tuple[list[str], str]:
    names = [
        ", ".join(str(labels.levels_of(axis)[i]) for axis, i in zip(axes, index, strict=True))
        for index in np.ndindex(*(labels.shape[axis] for axis in axes))
    ]
    return names, _text(", ".join(map(labels.name, axes)))


def residuals(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """A heat map of the counts, shaded by adjusted residuals. Rows combine the leading axes."""
    labels = only_table(fit, "a heat map").setup.layout.labels
    if labels.cells > MOST_CELLS:
        raise InputError(f"a heat map shows at most {MOST_CELLS:,} cells, not {labels.cells:,}")
    split = (len(labels.shape) + 1) // 2 if len(labels.shape) > 1 else 0
    (rows, row_title), (columns, column_title) = (
        _combinations(labels, axes) for axes in (range(split), range(split, len(labels.shape)))
    )
    shade, counts = (x.reshape(len(rows), -1) for x in (fit.adjusted_residuals, fit.observed))
    ax, limit = _axes(ax), max(3.0, abs(shade).max())
    image = ax.imshow(shade, cmap="RdBu", vmin=-limit, vmax=limit, aspect="auto")
    for (i, j), count in np.ndenumerate(counts if max(counts.shape) <= 16 else np.zeros((0, 0))):
        ax.text(
            j,
            i,
            f"{count:g}",
            ha="center",
            va="center",
            color="white" if abs(shade[i, j]) > 0.6 * limit else "black",
        )
    slanted = {"rotation": 30, "ha": "right"} if sum(map(len, columns)) > 45 else {}
    _ticks(ax.xaxis, columns, **slanted)
    _ticks(ax.yaxis, rows)
    ax.set(xlabel=column_title, ylabel=row_title)
    ax.figure.colorbar(image, ax=ax, label="adjusted residual")
    return ax


def links(fit: Fit, ax: "Axes | None" = None) -> "Axes":
    """The observed link with two standard errors each way, and the fitted link."""
    only_table(fit, "a plot of links")
    if not fit.link_names:
        raise InputError("this model has no link to plot")
    places = np.arange(len(fit.link_names))
    ax = _axes(ax, min(10, 1.6 + 0.26 * len(places)))
    observed = np.where(np.isfinite(fit.observed_link), fit.observed_link, np.nan)
    ax.errorbar(
        observed,
        places,
        xerr=2 * fit.se_observed_link,
        fmt="o",
        color=INK,
        mfc="white",
        label="observed ± 2 se",
    )
    ax.plot(fit.fitted_link, places, "x", color=ACCENT, label="fitted", zorder=3)
    _mark_infinite(ax, fit.observed_link, places)
    _ticks(ax.yaxis, fit.link_names)
    ax.set(xlabel="link", ylim=(len(places) - 0.5, -0.5))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def _mark_infinite(ax: "Axes", values: np.ndarray, places: np.ndarray) -> None:
    for edge, value, marker in [(0, -np.inf, "<"), (1, np.inf, ">")]:
        if (at := places[values == value]).size:
            ax.plot(
                [edge] * len(at),
                at,
                marker,
                color=INK,
                transform=ax.get_yaxis_transform(),
                clip_on=False,
            )


def profile(result: Profile, ax: "Axes | None" = None) -> "Axes":
    """The test statistic along its values, with the critical value and the interval."""
    ax, interval = _axes(ax), result.interval
    ax.plot(
        result.values, np.where(np.isfinite(result.statistic), result.statistic, np.nan), color=INK
    )
    ax.axhline(result.critical, color=ACCENT, linestyle="--", label="critical value")
    ends = np.clip(
        np.ravel([interval.lower, interval.upper]), result.values.min(), result.values.max()
    )
    ax.axvspan(*ends, color=INK, alpha=0.12, label=f"{100 * interval.level:g}% interval")
    ax.set(
        xlabel="value of the statistic",
        ylabel=f"{interval.method} statistic",
        ylim=(0, 3 * result.critical),
    )
    ax.legend(frameon=False, loc="upper center")
    return ax


def forest(
    intervals: Interval | Mapping[Any, Interval],
    ax: "Axes | None" = None,
    *,
    reference: float | None = None,
) -> "Axes":
    """A row for each component of an interval, or of each named one. Arrows mean infinity."""
    names, parts = [], []
    for name, interval in (
        intervals.items() if isinstance(intervals, Mapping) else [("", intervals)]
    ):
        parts.append(np.reshape([interval.lower, interval.estimate, interval.upper], (3, -1)))
        count = parts[-1].shape[1]
        own = (
            component_names(interval)
            if len(component_names(interval) or ()) == count
            else range(count)
            if count > 1
            else [""]
        )
        names += [f"{name} {each}".strip() for each in own or ()]
    found, places = np.concatenate(parts, 1), np.arange(len(names))
    shown = np.append(found[np.isfinite(found)], [] if reference is None else [reference])
    room = (np.ptp(shown) if shown.size else 0.0) / 12 or 1.0
    limits = (
        shown.min(initial=np.inf if shown.size else 0) - room,
        shown.max(initial=-np.inf if shown.size else 0) + room,
    )
    ax = _axes(ax, min(10, 1.3 + 0.32 * len(names)))
    ax.hlines(places, *np.clip(found[[0, 2]], *limits), color=INK)
    ax.plot(found[1], places, "s", color=INK)
    for end in found[[0, 2]]:
        _mark_infinite(ax, end, places)
    if reference is not None:
        ax.axvline(reference, color=ACCENT, linestyle="--")
    _ticks(ax.yaxis, names)
    ax.set(xlabel="estimate and interval", xlim=limits, ylim=(len(names) - 0.5, -0.5))
    return ax


def bootstrap(result: Bootstrap, ax: "Axes | None" = None, *, component: int = 0) -> "Axes":
    """A histogram of the replicates, with the observed value."""
    values = result.values.reshape(result.replicates, -1)[:, component]
    finite, ax = values[np.isfinite(values)], _axes(ax)
    left_out = f" ({len(values) - len(finite):,} not finite)" if len(finite) < len(values) else ""
    ax.hist(finite, bins=50, color=INK, alpha=0.75)
    ax.axvline(np.ravel(result.estimate)[component], color=ACCENT, label="observed")
    ax.set(xlabel="value", ylabel=f"replicates{left_out}")
    ax.legend(frameon=False)
    return ax


def study(result: Study, quantity: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """One quantity against the sample size, with two Monte Carlo errors each way.

    The default is the coverage, or else the rejection rate, or else the first quantity.
    """
    known = list(dict.fromkeys(result.quantity.tolist()))
    quantity = quantity or next(each for each in ["coverage", "rejection", *known] if each in known)
    if quantity not in known:
        raise InputError(f"the study has no {quantity!r}; it has {', '.join(known)}")
    ax, chosen = _axes(ax), result.quantity == quantity
    for method, component in dict.fromkeys(
        zip(result.method[chosen], result.component[chosen], strict=True)
    ):
        rows = chosen & (result.method == method) & (result.component == component)
        name = (method or quantity) + (f" [{component}]" if result.component[chosen].any() else "")
        ax.errorbar(
            result.n[rows],
            result.estimate[rows],
            2 * result.mc_error[rows],
            marker="o",
            capsize=2,
            label=_text(name),
        )
    ax.set(
        xlabel="sample size", ylabel=_text({"rejection": "rejection rate"}.get(quantity, quantity))
    )
    ax.legend(frameon=False)
    return ax
