"""Read the labels of a pandas or xarray object, and put its values where they belong."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .._runtime.arrays import DuckTyped
from .labels import NUMBERED, Labels, Order, require_room
from .records import (
    MISSING,
    Column,
    Levels,
    as_series,
    cell_numbers,
    declare,
    labels_of_columns,
    read_column,
)

MOST_UNNAMED_ROWS = 30  # more, numbered under named columns, are records that lost their order

RECORDS = (
    "this looks like records or long counts, not counts with labelled rows; make a table of it "
    "with tabulate, or if it holds a table of counts, name its index or pass its .to_numpy()"
)

Side = list[tuple[Any, Column]]  # the variables along one axis of the object, and their names


def labelled_array(y: DuckTyped, batch: bool, levels: Levels = None) -> tuple[Any, Labels] | None:
    """The values and labels of a labelled array; None for anything else."""
    if hasattr(y, "dims") and hasattr(y, "get_index"):
        values = y.values
        sides = [
            _side(y.indexes[name].rename(name) if _is_flat(y.indexes[name]) else y.indexes[name])
            if name in y.indexes
            else _unlabelled(name, y.sizes[name])
            for name in y.dims[batch:]
        ]
    elif hasattr(y, "axes") and hasattr(y, "to_numpy"):
        if not batch:
            _require_counts(y)
        indexes = y.axes[batch:]
        if y.ndim == 1 and not batch and _is_default(y.index) and y.name != "count":
            sides = [_unlabelled(None, len(y), Order.NUMBERED)]
        elif y.ndim == 2 and all(map(_is_default, indexes)):
            return None
        else:
            # pandas gives some whole numbers from 0 the same index as it gives no labels.
            whole = all(index.dtype.kind in "iu" for index in indexes)
            sides = [
                _unlabelled(None, len(index)) if _is_default(index) and not whole else _side(index)
                for index in indexes
            ]
        values = y.to_numpy()
    elif hasattr(type(y), "columns") and not batch:
        raise InputError(RECORDS)
    else:
        return None
    variables = [variable for side in sides for variable in side]
    names = [f"axis{i}" if name is None else str(name) for i, (name, _) in enumerate(variables)]
    names, columns = with_declared(names, [column for _, column in variables], levels)
    for name, column in zip(names, columns, strict=True):
        if (column.codes == MISSING).any():
            raise InputError(
                f"a label of {name!r} is missing or empty; leave out any totals and missing "
                "values, or give them a label"
            )
    labels = labels_of_columns(names, columns)
    require_room(labels.cells, "the table", "use tabulate on its long form, with counts=")
    remaining = iter(columns)
    for axis, side in enumerate(sides, batch):
        values = _spread(values, axis, [next(remaining) for _ in side])
    return values.reshape(*values.shape[:batch], *labels.shape), labels


def _is_flat(index: DuckTyped) -> bool:
    return index.nlevels == 1


def _is_default(index: DuckTyped) -> bool:
    """Has pandas only numbered the rows?"""
    return (
        type(index).__name__ == "RangeIndex"
        and index.name is None
        and index.step == 1
        and (index.start == 0)
    )


def _require_counts(y: DuckTyped) -> None:
    if y.ndim == 1:
        records = y.dtype.name == "category"
    else:
        records = _numbers_rows(y.index) and not (_is_default(y.columns) or any(y.columns.names))
        records &= y.columns.dtype.kind not in "iu"
    if records:
        raise InputError(RECORDS)


def _numbers_rows(index: DuckTyped) -> bool:
    """Is this what a default index becomes when records are sorted or filtered?"""
    if index.name is not None or index.dtype.kind not in "iu" or not len(index):
        return False
    from_zero = len(index) > 2 and index.min() == 0 and index.max() < 2 * len(index)
    return _is_default(index) or from_zero or len(index) > MOST_UNNAMED_ROWS


def _unlabelled(name: Hashable, length: int, order: Order = Order.POSITIONAL) -> Side:
    return [(name, Column(np.arange(length), list(range(length)), order))]


def _side(index: DuckTyped) -> Side:
    """Levels stand as they are shown, unless their categories are ordered or no order shows."""
    if index.has_duplicates:
        raise InputError(f"the label {index[index.duplicated()].tolist()[0]!r} appears twice")
    if not len(index):
        raise InputError("the table has no cells")
    listed = [
        read_column(as_series(index.get_level_values(i)), name)
        for i, name in enumerate(index.names)
    ]
    listed = [
        each if each.order == Order.DECLARED else each.with_levels(each.used_levels())
        for each in listed
    ]
    shown = [each if each.order == Order.DECLARED else each.as_shown() for each in listed]
    columns = shown if _is_flat(index) or (_nested(shown) and not _nested(listed)) else listed
    return list(zip(index.names, columns, strict=True))


def _nested(columns: list[Column]) -> bool:
    """Do the rows run through the levels in order? Those of value_counts do not."""
    cells = cell_numbers([column.codes for column in columns], len(columns[0].codes))
    return bool((np.diff(cells) > 0).all())


def _spread(values: np.ndarray, axis: int, columns: list[Column]) -> np.ndarray:
    """A place along this axis for every combination of levels; those not listed are empty."""
    lengths = [len(column.levels) for column in columns]
    places = np.ravel_multi_index([column.codes for column in columns], lengths)
    if np.array_equal(places, np.arange(math.prod(lengths))):
        return values
    listed = np.moveaxis(values, axis, 0)
    full = np.zeros((math.prod(lengths), *listed.shape[1:]), values.dtype)
    full[places] = listed
    return np.moveaxis(full, 0, axis)


def with_declared(
    names: Sequence[str], columns: Sequence[Column], levels: Levels
) -> tuple[list[str], list[Column]]:
    """Apply ``levels`` by label. With an entry for each axis in turn, it names the unnamed."""
    by_name = levels if isinstance(levels, Mapping) else dict.fromkeys(names, levels)
    declared = {str(name): each for name, each in by_name.items()}
    if unknown := [name for name in declared if name not in names]:
        in_turn = len(declared) == len(names) and all(
            old in (new, f"axis{i}")
            for i, (new, old) in enumerate(zip(declared, names, strict=True))
        )
        if not in_turn:
            raise InputError(f"there is no axis {unknown[0]!r}; the axes are {', '.join(names)}")
        names = list(declared)
    return list(names), [
        _declared(column, name, declared.get(name))
        for name, column in zip(names, columns, strict=True)
    ]


def _declared(column: Column, name: str, levels: Sequence | None) -> Column:
    if levels is None:
        return column
    if column.order == Order.NUMBERED and set(levels) == set(column.levels):
        if list(levels) != column.levels:
            raise InputError(NUMBERED)
    elif column.order in (Order.POSITIONAL, Order.NUMBERED):
        if len(levels) != len(column.levels):
            raise InputError(f"{name!r} has {len(column.levels)} levels, not {len(levels)}")
        column = column._replace(levels=list(levels))
    return declare(column, name, levels)
