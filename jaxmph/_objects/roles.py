"""Notice a column that holds counts or identifiers, where none was said to."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .labels import is_number
from .records import MOST_LEVELS, Column, cell_numbers, read_column

SAMPLED = 5000  # records; enough to meet a repeat if there are any to speak of
SURPRISING = 0.01  # the chance that real records are all different
CROWDED = 0.25  # the share of the cells that have a row
# These settle the matter only where the rows are all different, in a table too sparse to tell.
COUNT_NAMES = {"n", "count", "counts", "freq", "frequency"}
MANY_LEVELS, TOO_MANY_LEVELS = 20, 1000  # for a column that nobody asked for


def column_of_counts(columns: Mapping[Any, Any], variables: Sequence | None) -> Any:
    """The name of a column of numbers beside rows that list cells, not subjects; else None."""
    candidates = [name for name in columns if variables is None or name not in variables]
    if not candidates:
        return None
    records = len(columns[candidates[0]])
    sample = _sample(columns, records)
    classifying = [name for name, column in sample.items() if _could_classify(column)]
    for name in reversed([name for name in candidates if name in sample]):
        named = str(name).casefold() in COUNT_NAMES
        if not _could_count(sample[name]) or (_numbers_rows(sample[name], records) and not named):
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


def _could_count(column: Column) -> bool:
    levels = column.levels
    return all(is_number(x) and x >= 0 for x in levels) and not set(levels) <= {0, 1}


def _could_classify(column: Column) -> bool:
    measured = any(isinstance(level, float) and not level.is_integer() for level in column.levels)
    return 1 < len(column.levels) < len(column.codes) and not measured


def _numbers_rows(column: Column, records: int) -> bool:
    return bool((np.diff(column.codes) > 0).all()) and max(column.levels) <= records


def _distinct(columns: list[Column]) -> bool:
    rows = len(columns[0].codes)
    return cell_numbers([column.codes for column in columns], rows).max() == rows - 1


def _lists_cells(columns: list[Column], named: bool) -> bool:
    """Are the rows all different, where real records hardly could be?"""
    rows = len(columns[0].codes)
    share = rows / math.prod(max(len(column.levels), 1) for column in columns)
    chance = math.exp(-share * (rows - 1) / 2)  # as in the birthday problem
    unlikely = len(columns) <= 2 or share >= CROWDED or chance < SURPRISING
    return rows > 1 and (unlikely or named) and _distinct(columns)


def _all_needed(chosen: list[Column], rest: list[Column]) -> bool:
    return not any(_distinct(chosen[:i] + chosen[i + 1 :] + rest) for i in range(len(chosen)))


def require_no_identifier(name: Any, column: Column, unasked: bool, remedy: str) -> None:
    """``unasked``: it is a variable of single records only because none were chosen."""
    levels, records = len(column.levels), len(column.codes)
    all_different = levels == records > 3
    many = levels > TOO_MANY_LEVELS or (levels >= MANY_LEVELS and levels > records / 3)
    if levels > MOST_LEVELS or (unasked and (all_different or many)):
        raise InputError(
            f"{name!r} has {levels} different values in {records} records, like an identifier or "
            f"a measurement; {remedy}"
        )
