"""A fit as tidy pandas data frames, and as HTML for notebooks."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np

from .._inference.fields import CELLS, Fields, setup_of
from .._options import check_choice
from .._solver.status import status_names
from .._tables.display import frame_of_cells
from .._text import html, long_frame
from . import columns, summary

if TYPE_CHECKING:
    import pandas as pd

BATCH_FIELDS = ("g2", "x2", "df", "effective_df", "p_value", "iterations")


def fit_frame(fit: Fields, part: str | None) -> "pd.DataFrame":
    batch = np.ndim(fit.g2) > 0
    part = part or ("tests" if batch else "cells")
    check_choice(part, ("cells", "coefficients", "links", "tests"), "part")
    labels = setup_of(fit).layout.labels
    if part == "cells" and batch:
        indices = np.tile(
            np.indices(labels.shape).reshape(len(labels.shape), -1).T, (len(fit.g2), 1)
        )
        values = {name: np.asarray(getattr(fit, name)).ravel() for name in CELLS}
        return frame_of_cells(
            labels, indices, {"table": np.arange(len(fit.g2)).repeat(labels.cells)} | values
        )
    if part == "cells":
        return frame_of_cells(labels, *columns.cells(fit))
    if part == "tests" and batch:
        found = {"status": status_names(fit.status)} | {
            name: getattr(fit, name) for name in BATCH_FIELDS
        }
        return long_frame(found, (len(fit.g2),), batch)
    found = getattr(columns, part)(fit)
    return long_frame(found, np.shape(list(found.values())[1]), batch)


def fit_html(fit: Fields) -> str:
    if np.ndim(fit.g2) or not fit.converged:
        return f"<pre>{escape(summary.summarise(fit, cells=False))}</pre>"
    with_coefficients = fit.beta_names and not summary.undeclared_order(fit)
    parts = ["tests", "coefficients"] if with_coefficients else ["tests"]
    notes = "".join(f"<p>{escape(note)}</p>" for note in summary.notes(fit))
    tables = "".join(html(fit_frame(fit, part)) for part in parts)
    return f"<p><b>{escape(summary.heading(fit))}</b></p>{tables}{notes}"
