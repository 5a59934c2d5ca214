"""Named columns as plain text, a data frame or HTML."""

import io
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS = 60


def number(value: object, digits: int = 7) -> str:
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.{digits}g}"
    return " ".join(str(value).split())  # a label stays on its own line


def text_table(columns: Mapping[str, Any], most: int | None = MOST_ROWS) -> list[str]:
    """The first column is aligned left and the others right."""
    length = len(next(iter(columns.values())))
    cells = [[title, *map(number, values[:most])] for title, values in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in zip(*cells, strict=True)
    ]
    return lines + ([f"... and {length - most} more rows"] if most and length > most else [])


def tolerate_any_terminal() -> None:
    """Escape the characters that the output's encoding lacks, such as χ, rather than fail."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def long_frame(columns: Mapping[str, Any], shape: tuple[int, ...], batch: bool) -> "pd.DataFrame":
    """The columns broadcast to one shape, whose first axis is the tables of a batch."""
    import pandas as pd

    tables = {"table": np.indices(shape)[0]} if batch else {}
    return pd.DataFrame(
        {name: np.broadcast_to(x, shape).ravel() for name, x in {**tables, **columns}.items()}
    )


def html(frame: "pd.DataFrame") -> str:
    return frame.to_html(index=False, escape=True, max_rows=MOST_ROWS, float_format="{:.6g}".format)
