"""Make a Table from records."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._errors import InputError
from .counts import warn_of_fractions
from .labelled import order_of, require_no_totals
from .labels import Labels, Order
from .table import Table

MOST_LEVELS = 100_000
COUNT_NAMES = {"n", "count", "counts", "freq", "frequency"}


def tabulate(
    data: Any,
    variables: Sequence[str | int] | str | None = None,
    *,
    counts: str | int | None = None,
    levels: Sequence | Mapping[Any, Sequence] | None = None,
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
        the levels are a column's declared categories, or its sorted values.

    Examples
    --------
    >>> import jaxmph as mph
    >>> ratings = {"A": ["low", "high", "high"], "B": ["low", "low", "high"]}
    >>> mph.tabulate(ratings, levels=["low", "high"]).counts.tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    columns = _columns(data)
    weights = None
    if counts is not None:
        counts = _find(counts, columns)
        weights = _weights(columns[counts], counts)
    chosen = [variables] if isinstance(variables, str) else variables
    names = (
        [name for name in columns if name != counts]
        if chosen is None
        else [_find(v, columns) for v in chosen]
    )
    if not names or counts in names:
        raise InputError("tabulate needs at least one variable, other than the column of counts")
    if chosen is None and counts is None:
        for name in names:
            if str(name).casefold() in COUNT_NAMES and isinstance(
                np.asarray(columns[name][:1])[0], numbers.Real
            ):
                raise InputError(
                    f"the column {name!r} looks like counts; pass counts={name!r}, or list it in "
                    "variables"
                )
    if isinstance(levels, str):
        raise InputError(f"levels must be a list of levels, not the text {levels!r}")
    declared = (
        {_find(name, columns): list(each) for name, each in levels.items()}
        if isinstance(levels, Mapping)
        else dict.fromkeys(names, None if levels is None else list(levels))
    )
    encoded = [
        _encode(columns[name], name, declared.get(name), weights is None and chosen is None)
        for name in names
    ]
    codes, found, orders = zip(*encoded, strict=True)
    names = [
        f"axis{name}" if isinstance(name, int) and not hasattr(type(data), "columns") else name
        for name in names
    ]
    table = Table._from_records(codes, weights, Labels.of(names, found, orders))
    if weights is not None:
        require_no_totals(table)
    return table


def _columns(data: Any) -> dict[Any, Any]:
    """Each column as a NumPy array or a narwhals series."""
    if isinstance(data, Mapping):
        columns = {name: _column(values) for name, values in data.items()}
    elif isinstance(data, np.ndarray | list | tuple) or not hasattr(type(data), "columns"):
        records = np.asarray(data) if hasattr(data, "dtype") else np.array(data, object)
        if records.ndim != 2:
            raise InputError(
                "tabulate needs a data frame, or a 2-D array with a row for each record and a "
                f"column for each variable, not one of shape {records.shape}"
            )
        columns = dict(enumerate(records.T))
    else:
        import narwhals as nw

        try:
            frame = nw.from_native(data)
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot read this data frame: {error}") from error
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        columns = {name: frame.get_column(name) for name in frame.columns}
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError("the columns have different lengths")
    if not columns or not len(next(iter(columns.values()))):
        raise InputError("there are no records")
    return columns


def _column(values: Any) -> Any:
    import narwhals as nw

    series = nw.from_native(values, series_only=True, pass_through=True)
    return (
        series
        if isinstance(series, nw.Series)
        else np.asarray(values, None if hasattr(values, "dtype") else object)
    )


def _find(name: Any, columns: dict) -> Any:
    if name in columns:
        return name
    if isinstance(name, numbers.Integral) and -len(columns) <= int(name) < len(columns):
        return list(columns)[int(name)]
    raise InputError(f"there is no column {name!r}; the columns are {', '.join(map(str, columns))}")


def _weights(column: Any, name: Any) -> np.ndarray:
    values = np.asarray(column)
    if values.dtype.kind not in "biuf":
        values = np.array(
            [x if isinstance(x, numbers.Real) else np.nan for x in values.tolist()], float
        )
    if (bad := ~((values >= 0) & (values < np.inf))).any():
        raise InputError(
            f"the counts in {name!r} must be finite numbers, at least 0, but record {bad.argmax()} "
            f"has {np.asarray(column, object)[bad.argmax()]!r}"
        )
    warn_of_fractions(values, lambda flags: f"record {flags.argmax()}")
    return values.astype(float)


def _encode(
    column: Any, name: Any, declared: list | None, guessed: bool
) -> tuple[np.ndarray, list, Order]:
    """Each record's level number, the levels, and where their order came from."""
    codes, values, categories = _factorise(column)
    if (missing := codes < 0).any():
        raise InputError(
            f"{name!r} is missing in {missing.sum()} of {len(codes)} records, first in record "
            f"{missing.argmax()}; drop those records, or give the missing values a label"
        )
    if (
        declared is None
        and categories is None
        and _looks_like_identifier(len(values), len(codes), guessed)
    ):
        raise InputError(
            f"{name!r} has {len(values)} different values in {len(codes)} records, like an "
            "identifier or a measurement; list the variables that you want, or declare its levels"
        )
    if declared is not None or categories is not None:
        levels, order = (declared, Order.DECLARED) if declared is not None else categories  # type: ignore
    elif all(isinstance(value, numbers.Real) for value in values):
        levels, order = sorted(values), Order.NUMERIC
    else:
        levels, order = sorted(values, key=str), Order.ALPHABETICAL
    positions = {level: number for number, level in enumerate(levels)}
    if unknown := [value for value in values if value not in positions]:
        raise InputError(
            f"{name!r} has the values {unknown[:5]}, which are not among its levels {levels[:20]}"
        )
    return np.array([positions[value] for value in values], np.int32)[codes], levels, order


def _looks_like_identifier(values: int, records: int, guessed: bool) -> bool:
    return values > MOST_LEVELS or (
        guessed and values >= 20 and (values > records / 3 or values > 1000)
    )


def _factorise(column: Any) -> tuple[np.ndarray, list, tuple[list, Order] | None]:
    """Codes (-1 if missing) into the values that occur, and any categories that were declared."""
    whole = isinstance(column, np.ndarray) and column.dtype.kind in "biu"
    if whole and int(column.max()) - int(column.min()) < MOST_LEVELS:  # needs no pandas
        codes = column.astype(np.int64) - int(column.min())
        present = np.bincount(codes) > 0
        values = (np.flatnonzero(present) + int(column.min())).astype(column.dtype)
        return (np.cumsum(present) - 1)[codes], values.tolist(), None
    import narwhals as nw
    import pandas as pd

    categories = None
    if isinstance(column, nw.Series):
        native = column.to_native()
        if column.dtype == nw.Enum or (
            column.dtype == nw.Categorical and isinstance(native, pd.Series)
        ):
            declared: Any = native.cat if isinstance(native, pd.Series) else column.dtype
            levels = list(declared.categories)
            categories = levels, order_of(levels, nw.is_ordered_categorical(column))
        if (
            not isinstance(native, pd.Series)
            and not column.dtype.is_numeric()
            and column.dtype != nw.Boolean
        ):
            column = column.cast(nw.String) if column.dtype in (nw.Enum, nw.Categorical) else column
            values = column.drop_nulls().unique().to_list()
            codes = column.replace_strict(
                values, range(len(values)), return_dtype=nw.Int32
            ).fill_null(-1)
            return codes.to_numpy(), values, categories
        column = native if isinstance(native, pd.Series) else column.to_numpy()
    codes, values = pd.factorize(column)
    return np.asarray(codes), values.tolist(), categories
