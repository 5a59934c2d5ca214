"""Read a table from a CSV, TSV or xlsx file of records, long counts or a crosstab."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._errors import InputError
from .._objects.labelled import TOTALS, order_of
from .._objects.labels import Order
from .._objects.table import Table
from .._objects.tabulate import COUNT_NAMES, tabulate
from .extras import require

NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def read_table(
    path: Path,
    variables: Sequence[str],
    counts: str | None,
    crosstab: bool,
    levels: dict[str | None, list[str]],
) -> Table:
    """``levels`` maps a variable, or None for all of them, to its levels in order."""
    grid = _read_grid(path)
    if crosstab:
        if variables or counts:
            raise InputError("--crosstab takes neither --variables nor --counts")
        return _from_crosstab(grid, levels)
    frame = grid.iloc[1:].set_axis(grid.iloc[0].tolist(), axis=1)
    if frame.columns[0] == "" and not variables and frame.shape[1] > 1:
        raise InputError(
            "the first column has no name: pass --crosstab if the file is a cross-table, or list "
            "the columns that you want with --variables"
        )
    counts = counts and _column_named(counts, frame)
    names = [_column_named(name, frame) for name in variables] or [
        name for name in frame if name != counts
    ]
    if not variables:
        _refuse_doubtful_columns(frame, names, counts)
    declared = {name and _column_named(name, frame): each for name, each in levels.items()}
    columns = {name: frame[_column_named(name, frame)] for name in names}
    weights = None if counts is None else _numbers(frame[counts], f"the column {counts!r}")
    return _tabulate(columns, weights, declared, guessed=not variables)


def _read_grid(path: Path) -> pd.DataFrame:
    """The cells as trimmed text from the header on, indexed by line, without empty rows."""
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            require("openpyxl", "excel")
            sheets = pd.read_excel(
                path, sheet_name=None, header=None, dtype=str, keep_default_na=False
            )
            used = {name: sheet for name, sheet in sheets.items() if sheet.size}
            if len(used) > 1:
                raise InputError(
                    f"{path.name} has data on several sheets ({', '.join(used)}); keep only one"
                )
            grid = next(iter(used.values()), pd.DataFrame())
        else:
            text = path.read_text(encoding="utf-8-sig")
            separator, width = _separator(text)
            options: dict[str, Any] = {"dtype": str, "na_filter": False, "skip_blank_lines": False}
            grid = pd.read_csv(
                io.StringIO(text),
                sep=separator,
                names=range(width),
                skipinitialspace=separator != "\t",
                **options,
            )
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path.name} is not UTF-8 text; save it as CSV UTF-8, or as xlsx"
        ) from error
    except (InputError, ImportError):
        raise
    except Exception as error:
        raise InputError(f"cannot read {path.name}: {error}") from error
    grid = grid.fillna("").apply(
        lambda column: _each_distinct(column, lambda text: " ".join(text.split()))
    )
    filled = (grid != "").to_numpy()
    grid, widths = (
        grid.set_axis(grid.index + 1).loc[filled.any(1), filled.any(0)],
        filled.sum(1)[filled.any(1)],
    )
    if len(grid) < 2:
        raise InputError(f"{path.name} needs a header line and at least one line of data")
    # Title lines fill only their first cell; the header is the first line that fills another.
    titles = int((grid.iloc[:, 1:] != "").any(axis=1).argmax()) if widths.max() > 1 else 0
    return grid.iloc[titles:]


def _separator(text: str) -> tuple[str, int]:
    """The separator that splits most lines into the same number of fields, and the most fields."""
    lines, scores = text[:100_000].splitlines()[:200], {}
    for separator in "\t;|,":
        widths = [len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1]
        scores[separator] = max(Counter(widths).values(), default=0), max(widths, default=1)
    best = max(scores, key=lambda separator: scores[separator][0])
    return (
        (best, scores[best][1])
        if 2 * scores[best][0] > sum(map(bool, lines)) - 3 and scores[best][0]
        else (",", scores[","][1])
    )


def _each_distinct(column: Any, change: Any) -> Any:
    return column.map({text: change(text) for text in column.unique()})


def _column_named(name: str, frame: pd.DataFrame) -> str:
    names = list(frame.columns)
    found = [each for each in names if each == name] or [
        each for each in names if each.casefold() == name.strip().casefold()
    ]
    if len(found) != 1:
        raise InputError(
            f"there is {'more than one' if found else 'no'} column {name!r}; the columns are "
            f"{', '.join(map(repr, names))}"
        )
    return found[0]


def _refuse_doubtful_columns(frame: pd.DataFrame, names: list[str], counts: str | None) -> None:
    """With no --variables every column is a variable, which a count or an identifier is not."""
    for name in names:
        values = frame[_column_named(name, frame)]
        if not name:
            raise InputError(f"line {values.ne('').idxmax()} has a value in a column with no name")
        if counts is None and name.casefold() in COUNT_NAMES | {"weight", "weights", "wt"}:
            raise InputError(
                f"the column {name!r} looks like counts; pass --counts {name}, or list it in "
                "--variables"
            )
        if (
            len(names) > 1
            and len(values) > 3
            and values.is_unique
            and re.search(r"(\b|_)id$", name.casefold())
        ):
            raise InputError(
                f"the column {name!r} is an identifier; list the columns that you want with "
                "--variables"
            )
    if (
        counts is None
        and len(names) > 1
        and frame[names[0]].is_unique
        and all(frame[name].str.fullmatch(NUMBER.pattern).all() for name in names[1:])
    ):
        raise InputError(
            "the file looks like a cross-table or long counts; pass --crosstab, --counts or "
            "--variables"
        )


def _numbers(column: Any, where: str) -> np.ndarray:
    for line, text in column.drop_duplicates().items():
        if (
            not NUMBER.fullmatch(text)
            or text.startswith("-")
            or re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text)
        ):
            raise InputError(
                f"line {line} has {text!r} in {where}, which is not a count beyond doubt; write "
                "plain "
                "digits, with no thousands separator, and 0 for an empty cell"
            )
    return column.astype(float).to_numpy()


def _tabulate(columns: dict[str, Any], weights: Any, declared: dict, guessed: bool) -> Table:
    """Labels that differ only in letter case, or that spell one number, are one level."""
    spellings: dict[Any, Any] = {}

    def level(text: str) -> Any:
        if NUMBER.fullmatch(text):
            return int(float(text)) if float(text).is_integer() and len(text) < 16 else float(text)
        return spellings.setdefault(unicodedata.normalize("NFKC", text).casefold(), text)

    levels = {
        name: [level(text) for text in declared[name if name in declared else None]]
        for name in columns
        if name in declared or None in declared
    }
    data = {}
    for name, column in columns.items():
        if (blank := column == "").any():
            raise InputError(
                f"line {blank.idxmax()} has no value for {name!r}; remove that line, or give the "
                "value a label"
            )
        if (total := column.str.casefold().isin(TOTALS - {"all"})).any() and name not in levels:
            raise InputError(
                f"line {total.idxmax()} has {column[total].iloc[0]!r} for {name!r}, which holds "
                "totals, not a category; remove it"
            )
        for text in column.value_counts().index:  # so that the commonest spelling is kept
            level(text)
        data[name] = _each_distinct(column.astype(object), level)
    weighted = {} if weights is None else {"": weights}
    return tabulate(
        data | weighted,
        None if guessed else list(data),
        counts=None if weights is None else "",
        levels=levels,
    )


def _from_crosstab(grid: pd.DataFrame, declared: dict) -> Table:
    """The corner may name the variables, as in "right/left"."""
    corner, body = grid.iloc[0, 0], grid.iloc[1:]
    first, second, *_ = [*(part.strip() for part in re.split(r"[/\\]", corner, maxsplit=1)), ""]
    names = first or "row", second or "column"
    if any(name not in (None, *names) for name in declared):
        raise InputError(f"the variables of this cross-table are {names[0]!r} and {names[1]!r}")
    counts = np.column_stack(
        [
            _numbers(body.iloc[:, j], f"the column {grid.iloc[0, j]!r}")
            for j in range(1, grid.shape[1])
        ]
    )
    rows, columns = (
        body.iloc[:, 0],
        pd.Series(grid.iloc[0, 1:].tolist(), [grid.index[0]] * counts.shape[1]),
    )
    for labels in (rows, columns):
        if (repeated := labels.str.casefold().duplicated()).any():
            raise InputError(f"the label {labels.iloc[repeated.argmax()]!r} appears twice")
    data: dict = dict(
        zip(names, (rows.repeat(len(columns)), pd.concat([columns] * len(rows))), strict=True)
    )
    found = _tabulate(data, counts.ravel(), declared, guessed=False)
    # Labels that were not in sorted order were put that way on purpose.
    for name, labels in zip(names, (rows, columns), strict=True):
        if (
            None not in declared
            and order_of(labels.tolist()) == Order.DECLARED
            and found._labels.order(names.index(name)) != Order.NUMERIC
        ):
            declared = {name: labels.tolist()} | declared
    return _tabulate(data, counts.ravel(), declared, guessed=False)
