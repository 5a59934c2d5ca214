"""Tell a level that holds totals from a category."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .labels import Order
from .records import MISSING, Column, cell_numbers

TOTAL_WORDS = re.compile(r"total|\b(all|overall|sum|summe|somme|suma|totaal)\b|gesamt", re.I)
ROUNDING = 1e-9
NEAR = 0.1  # a "total" this close to the sum is one that was mistyped or rounded


class Total(NamedTuple):
    level: int
    certain: bool  # it is the last level, the exact sum, and called a total


def find_total(columns: Sequence[Column], counts: np.ndarray, axis: int) -> Total | None:
    """A level, of three or more, that is the sum of the others and comes last or is named so."""
    column, others = columns[axis], [*columns[:axis], *columns[axis + 1 :]]
    if len(column.levels) < 3 or column.order != Order.UNDECLARED:
        return None
    # The corner where two totals meet is often left out, so it is not compared.
    inner = ~np.any([_is_called_total(other)[other.codes] for other in others], 0)
    for compared in (np.ones(len(counts), bool), np.broadcast_to(inner, counts.shape)):
        codes = [other.codes[compared] for other in others]
        if total := _total_among(column, column.codes[compared], codes, counts[compared]):
            return total
    return None


def _is_called_total(column: Column) -> np.ndarray:
    """For each level, and then for a missing one."""
    return np.array([bool(TOTAL_WORDS.search(str(level))) for level in [*column.levels, ""]])


def _total_among(
    column: Column, codes: np.ndarray, others: list[np.ndarray], counts: np.ndarray
) -> Total | None:
    sums = np.bincount(codes - MISSING, counts, len(column.levels) + 1)[1:]
    level = int(sums.argmax())
    if not sums[level] or abs(counts.sum() - 2 * sums[level]) > NEAR * sums[level]:
        return None
    own = codes == level
    if any((other[own] == MISSING).all() for other in others):  # a line such as "Total,,50"
        others = []
    rows = cell_numbers(others, len(codes))
    excess = abs(np.bincount(rows, np.where(own, counts, -counts))).sum() / sums[level]
    first_records = np.unique(codes[codes != MISSING], return_index=True)[1]
    last, named = own.argmax() == first_records.max(), _is_called_total(column)[level]
    if excess < ROUNDING and (last or named):
        return Total(level, bool(last and named))
    if excess < NEAR and "total" in str(column.levels[level]).casefold():
        return Total(level, False)
    return None


def suspect_total(name: object, level: object, declaration: str) -> str:
    return (
        f"the level {level!r} of {name!r} looks like totals, since it matches the sum of the "
        f"others; remove it, or if it is a category declare the levels with {declaration}"
    )


def require_no_totals(names: Sequence, columns: Sequence[Column], counts: np.ndarray) -> None:
    for axis, (name, column) in enumerate(zip(names, columns, strict=True)):
        if total := find_total(columns, counts, axis):
            remedy = "tabulate(..., levels=) or Table(frame, levels)"
            raise InputError(suspect_total(name, column.levels[total.level], remedy))
