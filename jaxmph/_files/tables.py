"""Read a table from a file of records, of long counts or of a crosstab."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._errors import InputError
from .._tables.labels import Order, is_number
from .._tables.numbers import warn_of_fractions
from .._tables.records import MISSING, Column, declare, sort_levels
from .._tables.roles import column_of_counts, require_no_identifier, sampled_rows
from .._tables.table import Table
from .._tables.tabulate import count_complete, describe_dropped, missing_records
from .._tables.totals import find_total, is_called_total, suspect_total
from .sheets import HEAD, Sheet, read_sheet, text_column
from .sources import read_text
from .spelling import (
    MISSING_CODES,
    Spelling,
    count_in,
    decimal_marks_in,
    is_alphabetical,
    number_in,
)

SAME_ORDER = 10  # a factor within which numbers are alike
YEARS = range(1900, 2100)


class Request(NamedTuple):
    """What the command line says of a file."""

    variables: Sequence[str] = ()
    counts: str | None = None
    records: bool = False
    crosstab: bool = False
    levels: dict[str | None, list[str]] = {}  # None stands for every variable
    missing: str = "error"
    encoding: str | None = None
    sheet: str | None = None


class Entries(NamedTuple):
    """A record or a cell in each row, as text."""

    variables: dict[str, Column]
    counts: np.ndarray | None
    lines: pd.Index


def read_table(path: Path, request: Request) -> tuple[Table, list[str]]:
    """The table, and a note of everything that was skipped, merged or dropped."""
    if request.crosstab and (request.variables or request.counts or request.records):
        raise InputError("--crosstab goes with none of --variables, --counts and --records")
    if request.counts and request.records:
        raise InputError("with --records each line counts once, so leave out --counts")
    named = [*request.variables, *filter(None, [request.counts])]
    text = read_text(path, request.encoding, request.sheet)
    sheet = read_sheet(text, path.suffix.lower() == ".csv", named, request.variables and named)
    entries = _crosstab(sheet, request) if request.crosstab else _records(sheet, request)
    table, notes = _count(entries, Spelling(sheet.separator), request)
    return table, sheet.notes + notes


def _counts(sheet: Sheet, position: int, blank: str = "") -> np.ndarray:
    column, counts = sheet.text(position), []
    decimal_marks = decimal_marks_in(column.levels)
    for level, text in enumerate(column.levels):
        try:
            counts.append(count_in(text or blank, sheet.separator, decimal_marks))
        except InputError as error:
            line, name = sheet.body.index[(column.codes == level).argmax()], sheet.header[position]
            raise InputError(f"line {line}, in the column {name!r}, {error}") from None
    return np.array(counts)[column.codes]


def _position(name: str, names: Sequence[str]) -> int:
    found = [j for j, each in enumerate(names) if each == name] or [
        j for j, each in enumerate(names) if each.casefold() == name.casefold()
    ]
    if len(found) != 1:
        raise InputError(
            f"there is {'more than one' if found else 'no'} column {name!r}; the header has "
            f"{', '.join(map(repr, names))}"
        )
    return found[0]


# Records and long counts


def _records(sheet: Sheet, request: Request) -> Entries:
    header = sheet.header
    if not (request.variables or request.counts):
        _require_header(sheet)
    counts = None if request.counts is None else _position(request.counts, header)
    chosen = [_position(name, header) for name in request.variables] or _every_variable(
        sheet, counts
    )
    if not chosen or counts in chosen or len(set(chosen)) < len(chosen):
        raise InputError("list each variable once, and at least one besides the column of counts")
    variables = {header[j]: sheet.text(j) for j in chosen}
    _require_one_header(variables, sheet.body.index)
    if counts is not None:
        weights = _counts(sheet, counts)
        return Entries(variables, weights, sheet.body.index)
    if not request.records:
        _require_records(sheet, chosen if request.variables else None)
    for name, column in variables.items():
        remedy = "list the columns that you want with --variables"
        require_no_identifier(name, column, not request.variables, remedy)
    return Entries(variables, None, sheet.body.index)


def _every_variable(sheet: Sheet, counts: int | None) -> list[int]:
    """All the columns but the counts, and the row numbers that R and pandas write."""
    header = sheet.header
    numbered = not header[0] and (sheet.row_names or _numbers_rows(sheet.text(0, slice(HEAD))))
    chosen = [j for j in range(int(numbered), len(header)) if j != counts]
    for j in chosen:
        if not header[j]:
            raise InputError(
                f"line {sheet.body[j].first_valid_index()} has a value in a column with no name; "
                "pass --crosstab if the file is a cross-table, or list the columns that you want "
                "with --variables"
            )
        _position(header[j], header)
    return chosen


def _numbers_rows(head: Column) -> bool:
    return len(head.levels) == len(head.codes) and all(map(str.isdigit, head.levels))


def _require_header(sheet: Sheet) -> None:
    below = [set(sheet.text(j, slice(HEAD)).levels) for j in sheet.body]

    def like_a_value(name: str, texts: set[str]) -> bool:
        own, *numbers = (number_in(text, sheet.separator) for text in (name, *texts - {""}))
        if own is None or None in numbers:
            return name in texts
        return any(abs(own) <= SAME_ORDER * abs(x or 1) for x in numbers)

    named = [(name, texts) for name, texts in zip(sheet.header, below, strict=True) if name]
    if all(like_a_value(*each) for each in named):
        raise InputError(
            f"line {sheet.header_line} looks like data, or recurs below; the file needs one header "
            "line that names its columns. If this is it, pass --variables, --counts or --crosstab"
        )
    phrase = len(sheet.header) == 1 and " " in sheet.header[0]
    if all(_first_is_odd(sheet.text(j, slice(HEAD)), phrase) for j in sheet.body):
        raise InputError(
            f"line {sheet.header_line} may be a title or the header, since no value on the next "
            "line occurs again; name the columns with --variables"
        )


def _first_is_odd(column: Column, under_phrase: bool) -> bool:
    """Is the first value a word that occurs once, among values that recur?"""
    once = np.flatnonzero(np.bincount(column.codes) == 1)
    first = column.codes[0]
    few = len(once) == 1 or len(column.levels) < len(column.codes) / SAME_ORDER
    return first in once and (few or under_phrase) and number_in(column.levels[first]) is None


def _require_one_header(variables: dict[str, Column], lines: pd.Index) -> None:
    """A name that also occurs beside other values is a level, as in smoker: smoker, non-smoker."""
    if all(name in column.levels for name, column in variables.items()):
        own = [column.codes == column.levels.index(name) for name, column in variables.items()]
        repeats = np.all(own, 0)
        alone = any(np.array_equal(each, repeats) for each in own)
        if alone and (len(own) > 1 or repeats.sum() == 1):
            raise InputError(f"line {lines[repeats.argmax()]} repeats the header; remove it")


def _require_records(sheet: Sheet, chosen: list[int] | None) -> None:
    def sampled(position: int) -> np.ndarray:
        if sheet.body.dtypes[position].kind in "iuf":
            return sheet.body[position].to_numpy()[rows]
        column = sheet.text(position, rows)
        texts = [None if text.casefold() in MISSING_CODES else text for text in column.levels]
        return np.array(texts, object)[column.codes]

    rows = sampled_rows(len(sheet.body))
    named = [j for j, name in enumerate(sheet.header) if name or j in (chosen or ())]
    # A name that several columns share is told apart by its position.
    names = {j: sheet.header[j] if sheet.header.count(sheet.header[j]) == 1 else j for j in named}
    sample = {names[j]: sampled(j) for j in named}
    if (name := column_of_counts(sample, chosen and [names[j] for j in chosen])) is not None:
        raise InputError(
            f"the column {name!r} looks like counts; pass --counts {name}, or --crosstab if the "
            "file is a cross-table, or --records if each line is one record"
        )


# Crosstabs


def _crosstab(sheet: Sheet, request: Request) -> Entries:
    """The corner may name the variables, as in "right/left"."""
    corner, *headings = sheet.header
    if not headings:
        raise InputError(
            "a cross-table needs labels and counts in separate columns, but this has one column; "
            "R's ftable and print output must first be saved with write.csv"
        )
    first, second, *_ = [*(part.strip() for part in re.split(r"[/\\]", corner, maxsplit=1)), ""]
    names = first or "row", second or "column"
    if names[0] == names[1]:
        raise InputError(f"the corner {corner!r} needs two different names")
    sides = sheet.text(0).as_shown(), text_column(pd.Categorical(headings)).as_shown()
    if not second and not request.levels:
        _require_headings(corner, headings, sides[0].levels, sheet)
    for side in sides:
        if len(side.levels) < len(side.codes):
            raise InputError(
                f"the label {side.levels[np.bincount(side.codes).argmax()]!r} appears twice; a "
                "cross-table has one header and one column of labels, so save a table of three or "
                "more variables with a line for each cell"
            )
    # A pivot table leaves its empty cells blank, which its totals can vouch for.
    totalled = [is_called_total(side.levels[-1]) for side in sides]
    grid = _grid(sheet, "0" if any(totalled) else "")
    last_is_sum = [np.allclose(each[:-1, :-1].sum(0), each[-1, :-1]) for each in (grid, grid.T)]
    if (
        not np.logical_and(totalled, last_is_sum).any()
        or sheet.body.iloc[:, 1:].isna().all(axis=1).any()
    ):
        grid = _grid(sheet, "")
    rows, columns = np.indices(grid.shape).reshape(2, -1)
    variables = {
        names[0]: sides[0]._replace(codes=rows),
        names[1]: sides[1]._replace(codes=columns),
    }
    return Entries(variables, grid.ravel(), sheet.body.index[rows])


def _grid(sheet: Sheet, blank: str) -> np.ndarray:
    return np.column_stack([_counts(sheet, j, blank) for j in range(1, len(sheet.header))])


def _require_headings(corner: str, headings: list[str], rows: list[str], sheet: Sheet) -> None:
    """A first line that is all numbers after its first cell could be the first row of counts."""
    found = [number_in(text, sheet.separator) for text in headings]
    numbers = np.array([x for x in found if x is not None], float)
    if not corner or len(numbers) < len(headings):
        return
    steps = np.diff(numbers)
    rising = (steps > 0).all() and (len(numbers) > 2 or numbers[0] == 0)
    in_sequence = rising or (abs(steps) == 1).all() or np.isin(numbers, YEARS).all()
    rows_are_numbers = number_in(rows[0], sheet.separator) is not None
    if number_in(corner, sheet.separator) is not None or not (in_sequence or rows_are_numbers):
        raise InputError(
            f"line {sheet.header_line} looks like counts, but a cross-table needs a header line "
            "and a first column of labels; if that is the header, name both variables in its "
            "corner, as in arm/dose"
        )


# From text to a table


def _count(entries: Entries, spelling: Spelling, request: Request) -> tuple[Table, list[str]]:
    names, counts, lines = list(entries.variables), entries.counts, entries.lines
    texts = list(entries.variables.values())
    own = {_position(name, names): each for name, each in request.levels.items() if name}
    listed = [own.get(axis, request.levels.get(None)) for axis in range(len(names))]
    columns = [_labelled(*each, spelling) for each in zip(names, texts, listed, strict=True)]
    notes = spelling.notes
    if counts is not None:
        warn_of_fractions(counts, lambda flags: f"line {lines[flags.argmax()]}")
        kept = _without_totals(names, columns, counts, listed, notes)
        texts = [text._replace(codes=text.codes[kept]) for text in texts]
        columns, counts, lines = [each.rows(kept) for each in columns], counts[kept], lines[kept]
    for name, text, column in zip(names, texts, columns, strict=True):
        if request.missing == "error" and (absent := missing_records(column, counts)).any():
            raise InputError(_no_value(name, text, absent, lines))
    # Only now, since the rest may be numbers once the totals and missing values are gone.
    complete = np.all([column.codes != MISSING for column in columns], 0)
    if not complete.all():
        columns = [column.with_levels(column.rows(complete).levels) for column in columns]
    columns = [
        _levels(*each, spelling, request) for each in zip(names, columns, listed, strict=True)
    ]
    table = count_complete(names, columns, counts)
    return table, notes + ([describe_dropped(table)] if table.dropped else [])


def _labelled(name: str, text: Column, listed: list[str] | None, spelling: Spelling) -> Column:
    by_frequency = np.argsort(-np.bincount(text.codes), kind="stable")
    labels = spelling.labels(name, [text.levels[i] for i in by_frequency], listed)
    relabelled = text._replace(levels=[labels.get(each) for each in text.levels])
    return relabelled.with_levels([x for x in dict.fromkeys(relabelled.levels) if x is not None])


def _without_totals(
    names: list[str], columns: list[Column], counts: np.ndarray, listed: list, notes: list[str]
) -> np.ndarray:
    """Which entries to keep."""
    kept = np.ones(len(counts), bool)
    for axis, name in enumerate(names):
        # Where two totals meet in a line of their own, the second goes with the first.
        rest = [column.rows(kept) for column in columns]
        total = find_total(rest, counts[kept], axis)
        if total is None or (label := rest[axis].levels[total.level]) in (listed[axis] or ()):
            continue
        if not total.certain:
            raise InputError(suspect_total(name, label, "--levels"))
        notes.append(f"dropped the totals {label!r} of {name!r}")
        kept[kept] = rest[axis].codes != total.level
    return kept


def _no_value(name: str, text: Column, absent: np.ndarray, lines: pd.Index) -> str:
    line, code = lines[absent.argmax()], text.levels[text.codes[absent.argmax()]]
    if not code:
        return (
            f"line {line} has no value for {name!r}; if a blank stands for the label above it, as "
            "merged cells do, fill it in; otherwise pass --missing drop to leave such lines out"
        )
    return (
        f"line {line} has {code!r} for {name!r}, which marks a missing value; pass --missing drop "
        "to leave such lines out, or if it is a category, list it in --levels"
    )


def _levels(
    name: str, column: Column, listed: list[str] | None, spelling: Spelling, request: Request
) -> Column:
    if listed is not None:
        return declare(column, name, listed)._replace(levels=spelling.levels(listed))
    labels, column = column.levels, column._replace(levels=spelling.levels(column.levels))
    if not request.crosstab:
        return column.with_levels(sort_levels(column.levels))
    ascending = all(map(is_number, column.levels)) and column.levels == sorted(column.levels)
    sorted_by_program = ascending or is_alphabetical(labels)
    return column._replace(order=Order.UNDECLARED if sorted_by_program else Order.DECLARED)
