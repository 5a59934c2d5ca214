"""Write a result to a file."""

from pathlib import Path
from typing import IO

import pandas as pd

from .._runtime.arrays import DuckTyped


def write_csv(frame: DuckTyped, path: str | Path | IO[str]) -> None:
    """Write a data frame, or a result's ``to_frame()``, so that no label is read as a formula.

    Text that a spreadsheet would evaluate gets a leading apostrophe. Row labels are written
    unless they are just 0, 1, 2, ... with no name.
    """

    def as_text(value: object) -> object:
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
