"""Notice a column that holds counts or identifiers, where none was said to."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .labels import is_number
from .records import MISSING, MOST_LEVELS, Column, cell_numbers, read_column

SAMPLED = 5000  # records; enough to meet a repeat if there are any to speak of
SURPRISING = 0.01  # the chance that real records are all different
CROWDED = 0.25  # the share of the cells that have a row
# Under these names counts are noticed even in a very sparse table, or a few that are stacked.
COUNT_NAMES = {"n", "count", "counts", "freq", "frequency"}
MOST_STACKED = 4
DIGITS = re.compile(r"(\d+([,' ]\d{3})*)(?:[.,](\d+))?", re.ASCII)
MANY_LEVELS, TOO_MANY_LEVELS = 20, 1000  # for a column that nobody asked for


def column_of_counts(columns: Mapping[Any, Any], variables: Sequence | None) -> Hashable:
    """The name of a column of numbers beside rows that list cells, not subjects; else None."""
    candidates = [name for name in columns if variables is None or name not in variables]
    if not candidates:
        return None
    records = len(columns[candidates[0]])
    sample = _sample(columns, records)
    classifying = [name for name, column in sample.items() if _could_classify(column)]
    numbers = {name: _numbers(sample[name]) for name in candidates if name in sample}
    numbers = {name: each for name, each in numbers.items() if _could_count(each)}
    # Whole numbers are likelier counts than the percentages beside them.
    for name in sorted(reversed(numbers), key=lambda name: (numbers[name] % 1 > 0).any()):
        named = str(name).casefold() in COUNT_NAMES
        if named and variables is None:
            return name
        if _numbers_rows(numbers[name], records) and not named:
            continue
        chosen = [sample[each] for each in variables or sample if each != name and each in sample]
        rest = [
            sample[each] for each in classifying if variables and each not in (name, *variables)
        ]
        if variables is None and any(
            len(each.levels) == len(each.codes) > MANY_LEVELS for each in chosen
        ):
            return None  # an identifier, which is refused as such
        if chosen and _lists_cells(chosen, named):
            return name
        # A response does not tell rows apart, as it would if it were a variable of long counts.
        if rest and _lists_cells(chosen + rest, named) and _all_needed(chosen, rest):
            return name
    return None


def sampled_rows(records: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(records, min(records, SAMPLED), replace=False))


def _sample(columns: Mapping[Any, Any], records: int) -> dict[Any, Column]:
    rows, sample = sampled_rows(records), {}
    for name, series in columns.items():
        try:
            column = read_column(series[rows], name)
        except InputError:  # lists and the like are neither counts nor levels
            continue
        sample[name] = column.with_levels(column.used_levels())
    return sample


def _numbers(column: Column) -> np.ndarray:
    """Of the rows that have a value; NaN for text that is not digits."""

    def number(level: object) -> float:
        if isinstance(level, str) and (digits := DIGITS.fullmatch(level)):
            return float(re.sub(r"\D", "", digits[1]) + "." + (digits[3] or "0"))
        return float(level) if is_number(level) else math.nan

    return np.array([*map(number, column.levels)])[column.codes[column.codes != MISSING]]


def _could_count(numbers: np.ndarray) -> bool:
    return bool((numbers >= 0).all()) and not np.isin(numbers, (0, 1)).all()


def _could_classify(column: Column) -> bool:
    return 1 < len(column.levels) < len(column.codes) and not (_numbers(column) % 1 > 0).any()


def _numbers_rows(numbers: np.ndarray, records: int) -> bool:
    return bool((np.diff(numbers) > 0).all()) and numbers.max() <= records


def _rows_in_a_cell(columns: list[Column]) -> float:
    rows = len(columns[0].codes)
    return rows / (cell_numbers([column.codes for column in columns], rows).max() + 1)


def _distinct(columns: list[Column]) -> bool:
    return _rows_in_a_cell(columns) == 1


def _lists_cells(columns: list[Column], named: bool) -> bool:
    """Are the rows all different, where real records hardly could be?"""
    rows = len(columns[0].codes)
    share = rows / math.prod(max(len(column.levels), 1) for column in columns)
    chance = math.exp(-share * (rows - 1) / 2)  # as in the birthday problem
    unlikely = len(columns) <= 2 or share >= CROWDED or chance < SURPRISING
    if named:
        return _rows_in_a_cell(columns) <= MOST_STACKED
    return rows > 1 and unlikely and _distinct(columns)


def _all_needed(chosen: list[Column], rest: list[Column]) -> bool:
    return not any(_distinct(chosen[:i] + chosen[i + 1 :] + rest) for i in range(len(chosen)))


def require_no_identifier(name: Hashable, column: Column, unasked: bool, remedy: str) -> None:
    """``unasked``: it is a variable of single records only because none were chosen."""
    levels, records = len(column.levels), len(column.codes)
    all_different = levels == records > 3
    many = levels > TOO_MANY_LEVELS or (levels >= MANY_LEVELS and levels > records / 3)
    if levels > MOST_LEVELS or (unasked and (all_different or many)):
        raise InputError(
            f"{name!r} has {levels} different values in {records} records, like an identifier or "
            f"a measurement; {remedy}"
        )
