"""Results as tidy pandas data frames, and as HTML for notebooks."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from .._objects.bootstrap import Bootstrap
from .._objects.fit import Fit
from .._objects.labels import Labels, Order
from .._objects.methods import check_choice
from .._objects.results import ChiBar, Comparison, Interval, Profile, Test, shown_fields
from .._objects.table import Table
from .._solver.status import Status
from . import columns, summary

BATCH_FIELDS = ("g2", "x2", "df", "effective_df", "p_value", "iterations")


def _with_levels(labels: Labels, indices: np.ndarray, values: dict) -> pd.DataFrame:
    """A column for each axis, then the values; a value whose name an axis has gets a suffix."""
    levels = {
        labels.name(axis): pd.Categorical.from_codes(
            codes,
            pd.Index(list(labels.levels_of(axis)), dtype=object).infer_objects(),
            labels.order(axis) != Order.UNDECLARED,
        )
        for axis, codes in enumerate(np.asarray(indices).T)
    }
    return pd.DataFrame(
        levels | {name + "_" * (name in levels): column for name, column in values.items()}
    )


def table_frame(table: Table) -> pd.DataFrame:
    return _with_levels(table._labels, table._indices, {"count": np.asarray(table._counts)})


def _status_names(codes: Any) -> np.ndarray:
    return np.array([status.name.lower() for status in Status])[np.asarray(codes)]


def _long(found: dict, shape: tuple[int, ...], batch: bool) -> pd.DataFrame:
    """Broadcast the columns to one shape, whose first axis is the tables of a batch."""
    tables = {"table": np.indices(shape)[0]} if batch else {}
    return pd.DataFrame(
        {name: np.broadcast_to(x, shape).ravel() for name, x in (tables | found).items()}
    )


def fit_frame(fit: Fit, part: str | None) -> pd.DataFrame:
    batch = np.ndim(fit.g2) > 0
    part = part or ("tests" if batch else "cells")
    check_choice(part, ("cells", "coefficients", "links", "tests"), "part")
    labels = fit._parts[0].setup.layout.labels
    if part == "cells" and batch:
        indices = np.tile(np.indices(labels.shape).reshape(len(labels.shape), -1).T, (len(fit), 1))
        values = {name: getattr(fit, name).ravel() for name in columns.CELLS}
        return _with_levels(
            labels, indices, {"table": np.arange(len(fit)).repeat(labels.cells)} | values
        )
    if part == "cells":
        return _with_levels(labels, *columns.cells(fit))
    if part == "tests" and batch:
        found = {"status": _status_names(fit.status)} | {
            name: getattr(fit, name) for name in BATCH_FIELDS
        }
        return _long(found, (len(fit),), batch)
    found = getattr(columns, part)(fit)
    return _long(found, np.shape(list(found.values())[1]), batch)


def result_frame(result: Any) -> pd.DataFrame:
    if isinstance(result, Profile):
        return pd.DataFrame({"value": result.values, "statistic": result.statistic})
    if isinstance(result, Comparison):
        tails = [result.p_value, result.p_value_score, result.p_value_wald]
        found = {
            "test": ["G²", "score", "Wald"],
            "statistic": [result.g2, result.score, result.wald],
        }
        return pd.DataFrame(found | {"df": result.df, "p_value": tails})
    if isinstance(result, ChiBar):
        found = {"test": ["A", "B"], "statistic": [result.statistic_a, result.statistic_b]}
        return pd.DataFrame(found | {"p_value": [result.p_value_a, result.p_value_b]})
    shown = shown_fields(result)
    if isinstance(result, Bootstrap):
        names, batch = result._run.fit.setup.names_of(result._run.statistic), False
    elif isinstance(result, Interval | Test):
        names, batch = result._names, result._batch
        shown["status"] = _status_names(result.status)
    else:
        return pd.DataFrame(shown)
    shape = np.shape(result.estimate)
    if own := shape[batch:]:
        shown = {"component": np.reshape(names or np.arange(np.prod(own)), own)} | shown
    return _long(shown, shape, batch)


def html(frame: pd.DataFrame) -> str:
    return frame.to_html(index=False, escape=True, max_rows=60, float_format="{:.6g}".format)


def fit_html(fit: Fit) -> str:
    if np.ndim(fit.g2) or not fit.converged:
        return f"<pre>{escape(fit.summary())}</pre>"
    with_coefficients = fit.beta_names and not summary.undeclared_order(fit)
    parts = ["tests", "coefficients"] if with_coefficients else ["tests"]
    notes = "".join(f"<p>{escape(note)}</p>" for note in summary.notes(fit))
    tables = "".join(html(fit.to_frame(part)) for part in parts)
    return f"<p><b>{escape(summary.heading(fit))}</b></p>{tables}{notes}"


def write_csv(frame: Any, path: Any) -> None:
    """Write a data frame, or a result's ``to_frame()``, so that no label is read as a formula.

    Text that a spreadsheet would evaluate gets a leading apostrophe. Row labels are written
    unless they are just 0, 1, 2, ... with no name.
    """

    def as_text(value: Any) -> Any:
        risky = isinstance(value, str) and value.lstrip(" ").startswith(
            ("=", "+", "-", "@", "\t", "\r", "\n")
        )
        return f"'{value}" if risky else value

    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_frame()
    frame = frame.apply(
        lambda column: column if column.dtype.kind in "biuf" else column.astype(object).map(as_text)
    )
    numbered = not any(frame.index.names) and frame.index.equals(pd.RangeIndex(len(frame)))
    frame = frame.rename(index=as_text, columns=as_text).rename_axis(index=as_text, columns=as_text)
    frame.to_csv(path, index=not numbered)
