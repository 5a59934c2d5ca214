"""Find the table in a text: its separator, its header, and the titles and footnotes around it."""

import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._errors import InputError
from .._runtime.arrays import DuckTyped
from .._tables.records import Column
from .spelling import clean, number_in

HEAD = 200  # the lines that are looked at for the layout
TAIL = 20_000  # the characters that are looked at for footnotes
MOST_TITLES = 10
CAPTION = re.compile(r"^[*#†]|^(table|source|notes?)\b|: |\.$", re.I)
SENTENCE = 4  # words


class Sheet(NamedTuple):
    header: list[str]
    header_line: int
    body: pd.DataFrame  # by line and position, with NaN for a blank
    row_names: bool  # is the first column one that the header is too short for?
    separator: str
    notes: list[str]

    def text(self, position: int, rows: slice | np.ndarray = slice(None)) -> Column:
        """The levels are the different texts in a column; a blank is the empty text."""
        cells: Any = self.body[position].array[rows]
        return text_column(cells if cells.dtype == "category" else pd.Categorical(cells))


def text_column(cells: pd.Categorical) -> Column:
    texts = ["", *(clean(str(text)) for text in cells.categories)]
    column = Column(np.add(cells.codes, 1, dtype=np.intp), texts)
    return column.with_levels(list(dict.fromkeys(column.used_levels())))


class Row(NamedTuple):
    line: int  # the last one, if a quoted cell runs over several
    cells: list[str]
    spaced: bool  # a space follows a separator, as in a sentence

    @property
    def reach(self) -> int:
        """The number of cells up to the last that is filled."""
        return max((i for i, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


class Shape(NamedTuple):
    """What most rows are like."""

    separator: str
    fields: int
    reach: int
    spaced: bool


def read_sheet(text: str, is_csv: bool, named: Sequence[str], wanted: Sequence[str]) -> Sheet:
    """The header holds the names in ``named``. The ``wanted`` columns, or all, are kept as text."""
    head = [line[1] for line in itertools.islice(re.finditer(r"(.*)\n?", text), HEAD)]
    one_column = len(named) == 1 and named[0] in map(clean, head)
    separator = _separator(head, spaces=not (is_csv or one_column))
    rows = _rows(head, separator)
    if len(rows) < 2:
        raise InputError("the file needs a header line and at least one line of data")
    shape = _shape(rows, separator)
    start = _header_row(rows, shape, named)
    notes = [_skipped(row, f"line {row.line}") for row in rows[:start]]
    header, rows = rows[start], rows[start + 1 :]
    rest = text[sum(len(line) + 1 for line in head[: header.line]) :]
    rest, footnotes = _without_footnotes(rest, shape, rows)
    if len(head) < HEAD:  # the footnotes are among the rows
        rows = rows[: len(rows) - len(footnotes)]
    if not rows:
        raise InputError("the file needs a header line and at least one line of data")
    row_names = _has_row_names(header, rows, shape)
    names = ["", *header.cells] if row_names else header.cells
    if separator == " " and any(len(row.cells) != len(names) for row in rows):
        raise InputError(
            "the lines have different numbers of words, as in R's ftable output or where labels "
            "with spaces lack quotes; save records, or as.data.frame(table), with write.csv"
        )
    empty = [line for line in head + text[-TAIL:].split("\n") if not line.strip(separator)]
    width = max(len(names), *(len(row.cells) for row in rows), *(len(line) + 1 for line in empty))
    folded = {name.casefold() for name in wanted}
    as_text = [j for j, name in enumerate(names) if name.casefold() in folded] or range(width)
    body = _read_body(rest, header.line, separator, width, as_text)
    if row_names and not body[0].dropna().is_unique:
        raise InputError(
            f"the header on line {header.line} has one name fewer than the lines have values, "
            "but their first values repeat and so are not row names; name every column"
        )
    for j in range(len(names), width):
        if (extra := _filled(body[j])).any():
            raise InputError(_too_long(body.index[extra.argmax()]))
    kept = [j for j, name in enumerate(names) if name or _filled(body[j]).any()]
    body = _without_empty_rows(body, as_text[0])[kept].set_axis(range(len(kept)), axis=1)
    return Sheet(
        [names[j] for j in kept], header.line, body, row_names, separator, notes + footnotes
    )


def _filled(cells: DuckTyped) -> np.ndarray:
    cells = cells.astype("category").array
    return np.array([*(bool(str(text).strip()) for text in cells.categories), False])[cells.codes]


def _without_empty_rows(body: pd.DataFrame, position: int) -> DuckTyped:
    """Only the rows that are blank in one column need a look at the others."""
    suspects = body.iloc[np.flatnonzero(~_filled(body[position]))]
    empty = ~np.any([_filled(suspects[j]) for j in suspects], 0)
    return body.drop(suspects.index[empty]) if empty.any() else body


def _rows(lines: list[str], separator: str) -> list[Row]:
    """Those that are not empty."""
    ended = [(line.strip() if separator == " " else line) + "\n" for line in lines]
    reader, rows = csv.reader(ended, delimiter=separator, skipinitialspace=True), []
    try:
        for cells in reader:
            unquoted = re.sub(r'"[^"]*"', '""', lines[reader.line_num - 1])
            spaced = separator in ",;" and bool(re.search(rf"{separator} +\w", unquoted))
            rows.append(Row(reader.line_num, [*map(clean, cells)], spaced))
    except csv.Error as error:
        raise InputError(f"cannot read line {reader.line_num}: {error}") from error
    return [row for row in rows if row.filled]


def _separator(lines: list[str], spaces: bool) -> str:
    """The one that splits most lines alike. Spaces come last, since labels hold them too."""
    filled = sum(bool(line.strip()) for line in lines)
    if 2 * sum(bool(re.match(r'"[^"]*" [^,;|\t]', line)) for line in lines) > filled:
        return " "  # as R writes it

    def alike(separator: str) -> int:
        widths = Counter(len(row.cells) for row in _rows(lines, separator) if len(row.cells) > 1)
        return max(widths.values(), default=0)

    best = max("\t;|,", key=alike)
    if alike(best) > 1 and alike(best) >= min(filled / 2, filled - MOST_TITLES):
        return best
    unsplit = sum(len(row.cells) == 1 for row in _rows(lines, " "))
    return " " if spaces and unsplit <= 1 and filled > 1 + unsplit else ","


def _shape(rows: list[Row], separator: str) -> Shape:
    def commonest(values: list[int]) -> int:
        counts = Counter(values)
        return max(counts, key=lambda value: (counts[value], value))

    wide = [row for row in rows if row.filled > 1]
    table = wide if len(wide) > 1 else rows
    return Shape(
        separator,
        commonest([len(row.cells) for row in table]),
        commonest([row.reach for row in table]),
        2 * sum(row.spaced for row in table) > len(table),
    )


def _header_row(rows: list[Row], shape: Shape, named: Sequence[str]) -> int:
    first = rows[: MOST_TITLES + 1]
    folded = {name.casefold() for name in named}
    for i, row in enumerate(first[:-1]):
        if folded and folded <= {cell.casefold() for cell in row.cells} and row.filled > 1:
            return i
        if shape.reach == 1 and folded == {row.cells[0].casefold()}:
            return i
    for i, row in enumerate(first[:-1]):
        if not _is_title(row, rows[i + 1 :], shape):
            return i
    return 0


def _is_title(row: Row, later: list[Row], shape: Shape) -> bool:
    if row.spaced and not shape.spaced:
        sentence = len(row.cells) != shape.fields or bool(CAPTION.search(", ".join(row.cells)))
        return sentence or not _could_be_data(later[0], later[1:])
    return row.reach < shape.reach and not _has_row_names(row, later, shape)


def _could_be_data(row: Row, later: list[Row]) -> bool:
    return any(
        number_in(cell) is not None or any(other.cells[j : j + 1] == [cell] for other in later)
        for j, cell in enumerate(row.cells)
    )


def _has_row_names(header: Row, rows: list[Row], shape: Shape) -> bool:
    """R's write.table gives them no heading."""
    short = len(header.cells) == shape.fields - 1 and any(row.reach == shape.fields for row in rows)
    return short and (header.filled > 1 or shape.separator == " " or rows[0].cells[0].isdigit())


def _without_footnotes(text: str, shape: Shape, head: list[Row]) -> tuple[str, list[str]]:
    cut = max(len(text) - TAIL, 0)
    lines = text[cut:].rstrip().split("\n")
    seen = Counter(cell for row in head for cell in enumerate(row.cells) if cell[1])
    notes = []
    while len(lines) > 1:
        if rows := _rows(lines[-1:], shape.separator):
            set_apart = not _rows(lines[-2:-1], shape.separator)
            recurs = any(seen[cell] > 1 for cell in enumerate(rows[0].cells))
            if recurs or not _is_footnote(rows[0], shape, set_apart):
                break
            notes.insert(0, _skipped(rows[0], "a footnote"))
        lines.pop()
    return text[:cut] + "\n".join(lines) if notes else text, notes


def _is_footnote(row: Row, shape: Shape, set_apart: bool) -> bool:
    text = ", ".join(filter(None, row.cells))
    if (row.filled == 1 and shape.reach > 1) or (row.spaced and not shape.spaced):
        return set_apart or bool(CAPTION.search(text)) or len(text.split()) >= SENTENCE
    return set_apart and bool(CAPTION.search(text))


def _skipped(row: Row, what: str) -> str:
    return f"skipped {what}: {', '.join(filter(None, row.cells))}"


def _too_long(line: object) -> str:
    return (
        f"line {line} has more values than the header has names; put quotes around a label that "
        "holds the separator"
    )


def _read_body(
    text: str, skipped: int, separator: str, width: int, as_text: Sequence[int]
) -> pd.DataFrame:
    """Columns that are not wanted as text are left to pandas, which reads numbers faster."""
    # A first line of letters keeps pandas from making numbers of the categories.
    letters = separator.join("x" if j in as_text else "0" for j in range(width))
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            body = pd.read_csv(
                io.BytesIO(f"{letters}\n{text}".encode()),
                sep=r"\s+" if separator == " " else separator,
                header=None,
                dtype=dict.fromkeys(as_text, "category"),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace='"' in text,
            )
    except pd.errors.ParserError as error:
        if found := re.search(r"fields in line (\d+)", str(error)):
            raise InputError(_too_long(int(found[1]) + skipped - 1)) from error
        raise InputError(f"cannot read the file, perhaps for a stray quote: {error}") from error
    return body.set_axis(body.index + skipped).iloc[1:]
