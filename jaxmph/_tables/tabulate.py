"""Make a Table from records."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError, InputWarning, warn
from .._runtime.arrays import DuckTyped
from .cells import Cells
from .labels import is_number
from .numbers import warn_of_fractions
from .records import MISSING, Column, Series, columns_of, find_column, read_column
from .roles import column_of_counts, require_no_identifier
from .table import Table, table_of
from .totals import require_no_totals


def tabulate(
    data: DuckTyped,
    variables: Sequence[str | int] | str | None = None,
    *,
    counts: Hashable = None,
    levels: Sequence | Mapping[Any, Sequence] | None = None,
    missing: str = "error",
) -> Table:
    """Count the records of a pandas or polars data frame, a dict of columns or a 2-D array.

    Parameters
    ----------
    variables
        The columns that become the axes, in order. The default is all but ``counts``.
    counts
        A column of frequencies. Without it each record counts once.
    levels
        One sequence for all the variables, or a mapping from some of them to their own. Otherwise
        the levels are a column's categories, or its sorted values. This, or ordered categories,
        declares their order, in which the event or the first group comes first.
    missing
        For records with a null or empty text: "error", or "drop", which says how many it dropped.

    Examples
    --------
    >>> import jaxmph as mph
    >>> ratings = {"A": ["low", "high", "high"], "B": ["low", "low", "high"]}
    >>> mph.tabulate(ratings, levels=["low", "high"]).counts.tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    if missing not in ("error", "drop"):
        raise InputError(f'missing must be "error" or "drop", not {missing!r}')
    series = columns_of(data)
    counts = None if counts is None else find_column(counts, series)
    names = _variables(series, variables, counts)
    if counts is None:
        _require_records(series, None if variables is None else names)
    weights = None if counts is None else _weights(series[counts], counts)
    if isinstance(levels, Mapping):
        declared = {find_column(name, series): each for name, each in levels.items()}
    else:
        declared = dict.fromkeys(names, levels)
    columns = [read_column(series[name], name, declared.get(name)) for name in names]
    for name, column in zip(names, columns, strict=True):
        if not column.categorical:
            remedy = "list the variables that you want, or declare its levels"
            require_no_identifier(name, column, variables is None and counts is None, remedy)
    if weights is not None:
        require_no_totals(names, columns, weights)
    if missing == "error":
        _require_complete(names, columns, weights)
    if not hasattr(type(data), "columns"):
        names = [f"axis{name}" if isinstance(name, int) else name for name in names]
    table = count_complete(names, columns, weights)
    if table.dropped:
        warn(describe_dropped(table), InputWarning)
    return table


def count_complete(names: Sequence, columns: Sequence[Column], weights: np.ndarray | None) -> Table:
    """The table of the records that have a level in every column."""
    complete, dropped = np.all([column.codes != MISSING for column in columns], 0), 0.0
    if not complete.any():
        raise InputError("every record has a missing value")
    if not complete.all():
        dropped = (~complete).sum() if weights is None else weights[~complete].sum()
        columns = [column.rows(complete) for column in columns]
        weights = None if weights is None else weights[complete]
    return table_of(Cells.of_columns(names, columns, weights), float(dropped))


def describe_dropped(table: Table) -> str:
    everyone = table.dropped + table.total
    return f"dropped {table.dropped:,.10g} of {everyone:,.10g} records, which have missing values"


def missing_records(column: Column, weights: np.ndarray | None) -> np.ndarray:
    """A line of long counts that has no label and no count leaves nobody out."""
    absent = column.codes == MISSING
    return absent if weights is None else absent & (weights > 0)


def _variables(series: dict, variables: Sequence[Hashable] | None, counts: Hashable) -> list:
    if variables is None:
        names = [name for name in series if name != counts]
    else:
        listed = [variables] if isinstance(variables, str) else variables
        names = [find_column(name, series) for name in listed]
    if not names or counts in names:
        raise InputError("tabulate needs at least one variable, other than the column of counts")
    return names


def _require_records(series: dict, variables: list | None) -> None:
    if (name := column_of_counts(series, variables)) is not None:
        raise InputError(
            f"the column {name!r} looks like counts; pass counts={name!r}, or if each row is one "
            "record, pass only the columns that you want and list them in variables"
        )


def _require_complete(names: list, columns: list[Column], weights: np.ndarray | None) -> None:
    for name, column in zip(names, columns, strict=True):
        if (absent := missing_records(column, weights)).any():
            raise InputError(
                f"{name!r} is missing in {absent.sum()} of {len(absent)} records, first in record "
                f'{absent.argmax()}; pass missing="drop" to leave them out, or give them a label'
            )


def _weights(series: Series, name: Hashable) -> np.ndarray:
    values = given = np.asarray(series)
    if values.dtype.kind not in "biuf":
        values = np.array([x if is_number(x) else np.nan for x in given.tolist()], float)
    if (bad := ~((values >= 0) & (values < np.inf))).any():
        raise InputError(
            f"the counts in {name!r} must be finite numbers, at least 0, but record {bad.argmax()} "
            f"has {given.tolist()[bad.argmax()]!r}"
        )
    warn_of_fractions(values, lambda flags: f"record {flags.argmax()}")
    return values.astype(float)
