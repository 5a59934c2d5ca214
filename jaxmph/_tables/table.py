"""Labelled tables that store only their observed cells."""

from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import DTypeLike

from .._errors import InputError
from .._runtime.arrays import AnyArray, is_traced
from .._text import html
from .cells import Cells
from .display import describe_table, frame_of_cells
from .labels import Axis, Labels
from .numbers import read_array
from .records import Levels

if TYPE_CHECKING:
    import pandas as pd


@jax.tree_util.register_pytree_node_class
class Table:
    """A contingency table with named axes and labelled levels. ``numpy.asarray`` gives the counts.

    Make one from records with ``tabulate``, or from counts as here.

    Parameters
    ----------
    counts
        An array, a pandas or xarray object with labels, or another Table.
    levels
        Each axis's name and its levels in their meaningful order, the event or the first group
        first. An array needs them for every axis in turn. Labelled counts are rearranged by label,
        and may have them for only some axes, or one list for all.

    Examples
    --------
    >>> import jaxmph as mph
    >>> table = mph.Table([[5, 1], [2, 4]], {"drug": ["new", "old"], "cured": ["yes", "no"]})
    >>> table.margin("cured").counts.tolist()
    [7.0, 5.0]
    """

    _cells: Cells
    _dropped: float

    def __init__(self, counts: object, levels: Levels = None) -> None:
        if isinstance(counts, Table):
            self._cells, self._dropped = counts._cells.with_levels(levels), counts.dropped
            return
        values, labels = read_array(counts, levels=levels)
        if labels.names is None:
            labels = Labels.declared(levels)
        if labels.shape != values[0].shape:
            raise InputError(
                f"the levels describe a table of shape {labels.shape}, but the counts have shape "
                f"{values[0].shape}"
            )
        self._cells, self._dropped = Cells.of_array(np.asarray(values[0]), labels), 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self._cells.labels.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(map(self._cells.labels.name, range(self.ndim)))

    @property
    def levels(self) -> dict[str, list]:
        """The levels of each axis, by its name."""
        return {
            name: list(self._cells.labels.levels_of(axis)) for axis, name in enumerate(self.names)
        }

    @property
    def total(self) -> float:
        return self._cells.counts.sum()

    @property
    def dropped(self) -> float:
        """How many records ``tabulate`` left out for their missing values."""
        return self._dropped

    @property
    def counts(self) -> AnyArray:
        """The full array."""
        return self._cells.full()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.counts, dtype)

    def margin(self, *axes: Axis) -> "Table":
        """The table of these axes, in this order, summed over the others."""
        return table_of(self._cells.margin(self._cells.labels.positions(axes)))

    def to_frame(self) -> "pd.DataFrame":
        """A pandas data frame with a row for each cell that is not empty."""
        indices, counts, labels = self._cells
        return frame_of_cells(labels, np.asarray(indices), {"count": np.asarray(counts)})

    def __repr__(self) -> str:
        return "<Table, traced>" if is_traced(self) else describe_table(self._cells, self.dropped)

    def _repr_html_(self) -> str:
        return html(self.to_frame())

    def tree_flatten(self) -> tuple[tuple, Labels]:
        return (self._cells.indices, self._cells.counts), self._cells.labels

    @classmethod
    def tree_unflatten(cls, labels: Labels, leaves: tuple) -> "Table":
        return table_of(Cells(*leaves, labels=labels))


def table_of(cells: Cells, dropped: float = 0.0) -> Table:
    table = object.__new__(Table)
    table._cells, table._dropped = cells, dropped
    return table


def cells_of(table: Table) -> Cells:
    return table._cells
