"""Read a pandas crosstab or an xarray DataArray, and refuse a table that includes its totals."""

import numbers
from typing import Any

import numpy as np

from .._errors import InputError
from .labels import Labels, Order

TOTALS = {"all", "total", "totals", "sum", "grand total", "row total", "column total", "overall"}


def labelled_array(y: Any, batch: bool) -> tuple[Any, Labels] | None:
    """The values and labels of a labelled array; None for anything else."""
    if hasattr(y, "dims") and hasattr(y, "get_index"):
        indexes = [y.get_index(name).rename(name) for name in y.dims[batch:]]
        return y.values, _labels(indexes)
    if not hasattr(y, "axes") or not hasattr(y, "to_numpy") or batch:
        return None
    import pandas as pd

    if all(isinstance(index, pd.RangeIndex) for index in y.axes) and not any(
        index.name for index in y.axes
    ):
        return None
    if (
        y.ndim == 2
        and isinstance(y.index, pd.RangeIndex)
        and y.index.name is None
        and y.columns.name is None
    ):
        raise InputError(
            "this data frame has named columns but no row labels, so it looks like records; make "
            "a table of it with tabulate, or pass its .to_numpy() if it holds counts"
        )
    indexes, values = [], y.to_numpy()
    for axis, index in enumerate(y.axes):
        if not isinstance(index, pd.MultiIndex):
            indexes.append(index)
            continue
        # Several variables share this side; combinations that were never seen are empty cells.
        for level in range(index.nlevels):
            _require_no_total_label(index.get_level_values(level).unique(), index.names[level])
        if index.has_duplicates:
            raise InputError(f"the labels {index[index.duplicated()][0]} appear twice")
        used = index.remove_unused_levels()
        parts = [level.rename(name) for level, name in zip(used.levels, used.names, strict=True)]
        if any((codes < 0).any() for codes in used.codes):
            raise InputError("a row or column has a missing label")
        full = np.zeros(
            (int(np.prod([len(part) for part in parts])), *np.delete(values.shape, axis)),
            values.dtype,
        )
        full[np.ravel_multi_index(used.codes, [len(part) for part in parts])] = np.moveaxis(
            values, axis, 0
        )
        indexes, values = [*indexes, *parts], np.moveaxis(full, 0, axis)
    labels = _labels(indexes)
    return values.reshape(labels.shape), labels


def _labels(indexes: list) -> Labels:
    names = [
        f"axis{axis}" if index.name is None else index.name for axis, index in enumerate(indexes)
    ]
    for name, index in zip(names, indexes, strict=True):
        if index.hasnans:
            raise InputError(f"a level of {name!r} is missing; drop it or give it a label")
    levels = [index.tolist() for index in indexes]
    orders = [
        order_of(each, getattr(index, "ordered", False))
        for each, index in zip(levels, indexes, strict=True)
    ]
    return Labels.of(names, levels, orders)


def order_of(levels: list, ordered: bool = False) -> Order:
    """Levels that are not in sorted order were put that way on purpose."""
    numeric = all(isinstance(level, numbers.Real) for level in levels)
    if ordered or levels != sorted(levels, key=None if numeric else str):
        return Order.DECLARED
    return Order.NUMERIC if numeric else Order.ALPHABETICAL


def _require_no_total_label(levels: Any, name: Any) -> None:
    if len(levels) > 2 and levels[-1] == "All":
        raise InputError(_totals_message(levels[-1], name))


def require_no_totals(table: Any) -> None:
    """A total is the sum of the other levels, and is named like one or ends every axis."""
    labels, indices, counts = table._labels, table._indices, table._counts
    found = {}
    for axis, length in enumerate(labels.shape):
        levels, sums = labels.levels_of(axis), np.bincount(indices[:, axis], counts, length)
        for level in np.flatnonzero(np.isclose(2 * sums, sums.sum(), rtol=1e-3) & (sums > 0)):
            named = str(levels[level]).strip().casefold() in TOTALS
            signed = np.where(indices[:, axis] == level, -counts, counts)
            rest = np.unique(np.delete(indices, axis, 1), axis=0, return_inverse=True)[1].ravel()
            if named:
                raise InputError(_totals_message(levels[level], labels.name(axis)))
            if length > 2 and np.allclose(np.bincount(rest, signed), 0):
                found[axis] = levels[level]
    last = {labels.levels_of(axis)[-1] for axis in range(len(labels.shape))}
    everywhere = len(found) == len(labels.shape) > 1 and set(found.values()) == last
    if everywhere and len(last) == 1 and isinstance(found[0], str):
        raise InputError(_totals_message(found[0], labels.name(0)))


def _totals_message(level: Any, name: Any) -> str:
    return (
        f"the level {level!r} of {name!r} holds totals, not a category; remove the totals rows and "
        "columns"
    )
