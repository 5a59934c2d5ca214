"""Tell a level that holds totals from a category."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _tolerances as tol
from .._errors import InputError
from .labels import Order
from .records import MISSING, Column, cell_numbers

TOTAL = re.compile(r"((grand|row|column|col)[ _]?)?totals?", re.I)
# These are also names of categories, so only the sums can tell. ALL is a leukaemia.
MAYBE_TOTAL = re.compile(
    r"((row|column|col)[ _]?)?sums?|(?-i:[Aa]ll)|overall|(ins)?gesamt(ergebnis)?|summe|somme|suma"
    r"|total[et]|totaal|total g[eé]n[eé]ral",
    re.I,
)


class Total(NamedTuple):
    level: int
    certain: bool  # it is the last level, the exact sum, and called a total


def is_called_total(level: object) -> bool:
    return any(words.fullmatch(str(level)) for words in (TOTAL, MAYBE_TOTAL))


def find_total(columns: Sequence[Column], counts: np.ndarray, axis: int) -> Total | None:
    """A level that is the sum of the others and comes last, or that is called a total."""
    column, others = columns[axis], [*columns[:axis], *columns[axis + 1 :]]
    if column.order != Order.UNDECLARED or not column.levels:
        return None
    several = len(column.levels) + (column.codes == MISSING).any() >= 3
    beside_partial = any("partial" in str(level).casefold() for level in column.levels)
    called = [
        i for i, x in enumerate(column.levels) if TOTAL.fullmatch(str(x)) and not beside_partial
    ]
    level = _sum_of_others(column, others, counts)
    if level is not None and (several or level in called):
        first_records = np.unique(column.codes, return_index=True)[1]
        last = (column.codes == level).argmax() == first_records.max()
        named = is_called_total(column.levels[level])
        if last or named:
            return Total(level, bool(last and named))
    return Total(called[0], False) if several and called else None


def _sum_of_others(column: Column, others: list[Column], counts: np.ndarray) -> int | None:
    """The level that equals the sum of the others in every row."""
    # The corner where two totals meet is often left out, so it may be passed over.
    inner = np.ones(len(counts), bool)
    for other in others:
        inner &= ~np.array([*map(is_called_total, other.levels), False])[other.codes]
    for compared in (counts, counts * inner):
        sums = np.bincount(column.codes - MISSING, compared, len(column.levels) + 1)[1:]
        level = len(sums) - 1 - int(sums[::-1].argmax())
        if not sums[level] or abs(compared.sum() - 2 * sums[level]) > tol.ROUNDING * sums[level]:
            continue
        own = column.codes == level
        if own.sum() == 1 and any(_stands_alone(other, own) for other in others):
            return level  # a line such as "Total,,50"
        rows = cell_numbers([other.codes for other in others], len(counts))
        excess = np.bincount(rows, np.where(own, compared, -compared))
        if (abs(excess) <= tol.ROUNDING * sums[level]).all():
            return level
    return None


def _stands_alone(column: Column, record: np.ndarray) -> bool:
    code = column.codes[record][0]
    return code == MISSING or (len(column.levels) > 2 and (column.codes == code).sum() == 1)


def suspect_total(name: object, level: object, declaration: str) -> str:
    return (
        f"the level {level!r} of {name!r} looks like totals, by its name or as the sum of the "
        f"others; remove it, or if it is a category declare the levels with {declaration}"
    )


def require_no_totals(names: Sequence, columns: Sequence[Column], counts: np.ndarray) -> None:
    for axis, (name, column) in enumerate(zip(names, columns, strict=True)):
        if total := find_total(columns, counts, axis):
            remedy = "tabulate(..., levels=) or Table(frame, levels)"
            raise InputError(suspect_total(name, column.levels[total.level], remedy))
