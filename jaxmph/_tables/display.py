"""A table as text, or as a data frame."""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from .._text import MOST_ROWS, number, text_table
from .cells import Cells
from .labels import Labels, Order

if TYPE_CHECKING:
    import pandas as pd

MOST_COLUMNS = 20


def describe_shape(labels: Labels) -> str:
    shape, names = labels.shape, labels.names
    if len(shape) > 6:
        return f"a table of {len(shape)} variables and {labels.cells:,} cells"
    size = f"{shape[0]}-cell" if len(shape) == 1 else " x ".join(map(str, shape))
    return f"a {size} table" + (f" of {' by '.join(map(number, names))}" if names else "")


def describe_table(cells: Cells, dropped: float) -> str:
    """The counts, with the last axis across; or for a large table, the levels."""
    labels = cells.labels
    levels = {labels.name(axis): labels.levels_of(axis) for axis in range(len(labels.shape))}
    left_out = f", {number(dropped)} dropped" if dropped else ""
    lines = [f"<Table: {describe_shape(labels)}, total {cells.counts.sum():.10g}{left_out}>"]
    if labels.cells // labels.shape[-1] > MOST_ROWS or labels.shape[-1] > MOST_COLUMNS:
        for name, own in levels.items():
            more = f", ... ({len(own):,} levels)" if len(own) > MOST_COLUMNS else ""
            lines.append(f"{number(name)}: {', '.join(map(number, own[:MOST_COLUMNS]))}{more}")
        return "\n".join(lines)
    across, headings = levels.popitem()
    rows = [", ".join(map(number, row)) for row in itertools.product(*levels.values())]
    corner = f"{', '.join(map(number, levels))} \\ {number(across)}".removeprefix(" \\ ")
    body = {
        f" {number(level)}": [number(count, 10) for count in column]
        for level, column in zip(headings, cells.full().reshape(len(rows), -1).T, strict=True)
    }
    return "\n".join(lines + text_table({corner: rows} | body))


def frame_of_cells(labels: Labels, indices: np.ndarray, values: dict) -> "pd.DataFrame":
    """A column for each axis, then the values; a value whose name an axis has gets a suffix."""
    import pandas as pd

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
