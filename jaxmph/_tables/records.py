"""Read the columns of any data frame as level numbers and levels."""

import math
import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputError
from .._runtime.arrays import DuckTyped
from .labels import Labels, Order, ascend_by_nature

Series = DuckTyped  # a NumPy array or a narwhals series
MISSING = -1
MOST_LEVELS = 100_000
Levels = Mapping[Any, Sequence] | Sequence | None  # for some variables by name, or one list for all


class Column(NamedTuple):
    codes: np.ndarray  # each record's level number, or MISSING
    levels: list
    order: Order = Order.UNDECLARED
    categorical: bool = False  # were the levels listed, so that unused ones count?

    def with_levels(self, levels: Sequence) -> "Column":
        """The same records on other levels; any value that these leave out becomes missing."""
        places = {level: place for place, level in enumerate(levels)}
        renumbered = [places.get(old, MISSING) for old in self.levels]
        if renumbered == list(range(len(renumbered))):
            return self._replace(levels=list(levels))
        return self._replace(
            codes=np.array([*renumbered, MISSING])[self.codes], levels=list(levels)
        )

    def as_shown(self) -> "Column":
        """With the levels that occur, in their order of appearance."""
        codes = dict.fromkeys(self.codes[self.codes != MISSING].tolist())
        return self.with_levels([self.levels[code] for code in codes])

    def used_levels(self) -> list:
        used = np.zeros(len(self.levels) + 1, bool)
        used[self.codes] = True
        return [self.levels[code] for code in np.flatnonzero(used[:MISSING])]

    def rows(self, kept: np.ndarray) -> "Column":
        """Some of the records, read as if they were all."""
        part = self._replace(codes=self.codes[kept])
        return part if self.categorical else part.with_levels(part.used_levels())


def columns_of(data: DuckTyped) -> dict[Any, Any]:
    """Each column as a NumPy array or a narwhals series."""
    if isinstance(data, Mapping):
        _require_one_index(data)
        columns = {name: as_series(values) for name, values in data.items()}
    elif hasattr(type(data), "columns"):
        import narwhals as nw

        try:
            frame = nw.from_native(data)
        except (TypeError, ValueError) as error:
            raise InputError(f"cannot read this data frame: {error}") from error
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        columns = {name: frame.get_column(name) for name in frame.columns}
    elif hasattr(data, "categories") or str(getattr(data, "dtype", "")) == "category":
        columns = {getattr(data, "name", None) or "axis0": as_series(data)}
    else:
        records = as_series(data)
        if records.ndim != 2:
            raise InputError(
                "tabulate needs a data frame, or a 2-D array with a row for each record and a "
                f"column for each variable, not one of shape {records.shape}"
            )
        columns = dict(enumerate(records.T))
    if any(len(column.shape) != 1 for column in columns.values()):
        raise InputError("each column must be a sequence, with one value for each record")
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError("the columns have different lengths")
    if not columns or not len(next(iter(columns.values()))):
        raise InputError("there are no records")
    return columns


def _require_one_index(data: Mapping) -> None:
    """pandas would pair such columns by their index, and we pair them by position."""
    indexes = [values.index for values in data.values() if hasattr(values, "iloc")]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            raise InputError(
                "the columns have one index in different orders; put them in a data frame to pair "
                "them by index, or pass their .values to pair them by position"
            )


def as_series(values: DuckTyped) -> Series:
    if isinstance(values, np.ndarray | list | tuple | range):
        if hasattr(values, "mask"):
            return np.where(np.ma.getmaskarray(values), None, np.asarray(values, object))  # type: ignore
        return np.asarray(values, None if isinstance(values, np.ndarray) else object)
    import narwhals as nw

    if type(values).__module__.startswith("pandas") and values.ndim == 1:
        import pandas as pd

        values = pd.Series(values)  # an Index or a Categorical keeps its type
    series = nw.from_native(values, series_only=True, pass_through=True)
    return series if isinstance(series, nw.Series) else np.asarray(values)


def read_column(series: Series, name: Hashable, declared: Sequence | None = None) -> Column:
    """The levels are those declared, or else the categories, or else the sorted values."""
    try:
        column = _factorise(series)
    except TypeError as error:
        raise InputError(f"{name!r} holds values that cannot be labels: {error}") from error
    if declared is not None:
        return declare(column, name, declared)
    labelled = [level for level in column.levels if not is_blank(level)]
    return column.with_levels(labelled if column.categorical else sort_levels(labelled))


def declare(column: Column, name: Hashable, levels: Sequence) -> Column:
    if isinstance(levels, str | set | frozenset) or not np.iterable(levels):
        raise InputError(f"the levels of {name!r} must be a list, in order, not {levels!r}")
    levels = levels.tolist() if hasattr(levels, "tolist") else list(levels)  # type: ignore
    known = set(levels)
    if unknown := [x for x in column.used_levels() if x not in known and not is_blank(x)]:
        raise InputError(
            f"{name!r} has the values {unknown[:5]}, which are not among its levels {levels[:20]}"
        )
    return column.with_levels(levels)._replace(order=Order.DECLARED, categorical=True)


def is_blank(level: object) -> bool:
    return isinstance(level, str) and not level.strip()


def sort_levels(levels: Sequence) -> list:
    return sorted(levels, key=None if ascend_by_nature(levels) else str)  # type: ignore


def _factorise(series: Series) -> Column:
    """Over the categories, or else the values that occur in no particular order."""
    whole = isinstance(series, np.ndarray) and series.dtype.kind in "biu"
    if whole and int(series.max()) - int(series.min()) < MOST_LEVELS:  # needs no pandas
        codes = series.astype(np.int64) - int(series.min())
        present = np.bincount(codes) > 0
        values = (np.flatnonzero(present) + int(series.min())).astype(series.dtype)
        return Column((np.cumsum(present) - 1)[codes], values.tolist())
    if not isinstance(series, np.ndarray) and series.implementation.is_polars():
        return _factorise_polars(series)
    import pandas as pd

    native: Any = pd.Series(series) if isinstance(series, np.ndarray) else series.to_native()
    if str(getattr(native, "dtype", "")).startswith("dictionary"):  # pyarrow's categories
        native = native.array.__arrow_array__()
    native = native if isinstance(native, pd.Series) else native.to_pandas()
    if isinstance(native.dtype, pd.CategoricalDtype):
        order = Order.DECLARED if native.dtype.ordered else Order.UNDECLARED
        codes = native.cat.codes.to_numpy(np.int32)
        return Column(codes, native.cat.categories.tolist(), order, categorical=True)
    codes, values = pd.factorize(native)
    column = Column(codes, values.tolist())
    # pyarrow and masked columns tell NaN from null.
    return column.with_levels([level for level in column.levels if level == level])


def _factorise_polars(series: Series) -> Column:
    """Only an Enum lists its levels; a Categorical has just those that occur."""
    import narwhals as nw

    if series.dtype.is_float() or series.dtype == nw.Boolean:
        return _factorise(series.to_numpy())
    listed = list(series.dtype.categories) if series.dtype == nw.Enum else None
    series = series.cast(nw.String) if series.dtype in (nw.Enum, nw.Categorical) else series
    if not (series.dtype == nw.String or series.dtype.is_integer()):
        return _factorise(np.fromiter(series.to_list(), object))
    values = listed or series.drop_nulls().unique().to_list()
    codes = series.replace_strict(values, range(len(values)), return_dtype=nw.Int32)
    order = Order.DECLARED if listed else Order.UNDECLARED
    return Column(codes.fill_null(MISSING).to_numpy(), values, order, categorical=bool(listed))


def find_column(name: Hashable, columns: Mapping) -> Hashable:
    if name in columns:
        return name
    if isinstance(name, numbers.Integral) and -len(columns) <= int(name) < len(columns):
        return list(columns)[int(name)]
    raise InputError(f"there is no column {name!r}; the columns are {', '.join(map(str, columns))}")


def cell_numbers(codes: Sequence[np.ndarray], records: int) -> np.ndarray:
    """Number the combinations of levels that occur, in row-major order."""
    key, span = np.zeros(records, np.int64), 1
    for code in codes:
        length = int(code.max(initial=0)) - MISSING + 1
        if math.log2(span * length) >= 62:  # renumber the combinations so far, lest they overflow
            key, span = np.unique(key, return_inverse=True)[1], records
        key, span = key * length + (code - MISSING), span * length
    return np.unique(key, return_inverse=True)[1]


def labels_of_columns(names: Sequence, columns: Sequence[Column]) -> Labels:
    return Labels.of(names, [each.levels for each in columns], [each.order for each in columns])
