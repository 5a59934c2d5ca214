"""Labelled tables that store only their observed cells."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import InputError
from .._solver.compiled import is_traced
from .labelled import with_declared
from .labels import Axis, Labels, require_room
from .records import Column, cell_numbers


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

    _indices: Any  # (observed cells, axes)
    _counts: Any
    _labels: Labels
    _dropped = 0.0

    def __init__(
        self, counts: Any, levels: Mapping[str, Sequence[Hashable]] | Sequence | None = None
    ) -> None:
        from .counts import read_counts

        if isinstance(counts, Table):
            vars(self).update(vars(counts._with_levels(levels)), _dropped=counts.dropped)
            return
        values, labels = read_counts(counts, levels=levels)
        if labels.names is None:
            labels = Labels.declared(levels)
        if labels.shape != values[0].shape:
            raise InputError(
                f"the levels describe a table of shape {labels.shape}, but the counts have shape "
                f"{values[0].shape}"
            )
        vars(self).update(vars(Table._from_array(values[0], labels)))

    def _with_levels(self, levels: Any) -> "Table":
        columns = [
            Column(codes, list(self._labels.levels_of(axis)), self._labels.order(axis))
            for axis, codes in enumerate(np.asarray(self._indices).T)
        ]
        names, columns = with_declared(self.names, columns, levels)
        codes, found, orders, _ = zip(*columns, strict=True)
        return Table._from_records(codes, self._counts, Labels.of(names, found, orders))

    @classmethod
    def _from_cells(cls, indices: Any, counts: Any, labels: Labels) -> "Table":
        table = object.__new__(cls)
        table._indices, table._counts, table._labels = indices, counts, labels
        return table

    @classmethod
    def _from_array(cls, counts: np.ndarray, labels: Labels) -> "Table":
        places = np.flatnonzero(counts)
        indices = np.stack(np.unravel_index(places, counts.shape), 1)
        return cls._from_cells(indices, counts.ravel()[places].astype(float), labels)

    @classmethod
    def _from_records(
        cls, codes: Sequence[np.ndarray], weights: np.ndarray | None, labels: Labels
    ) -> "Table":
        """``codes`` has an array of level numbers for each axis."""
        if labels.cells <= max(2**16, len(codes[0])):
            counts = np.bincount(
                np.ravel_multi_index(tuple(codes), labels.shape), weights, labels.cells
            )
            return cls._from_array(counts.reshape(labels.shape), labels)
        cell = cell_numbers(codes, len(codes[0]))
        first = np.unique(cell, return_index=True)[1]
        counts = np.bincount(cell, weights).astype(float)
        indices = np.stack([code[first] for code in codes], 1).astype(int)
        return cls._from_cells(indices[counts != 0], counts[counts != 0], labels)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._labels.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each axis."""
        return tuple(map(self._labels.name, range(self.ndim)))

    @property
    def levels(self) -> dict[str, list]:
        """The levels of each axis, by its name."""
        return {name: list(self._labels.levels_of(axis)) for axis, name in enumerate(self.names)}

    @property
    def total(self) -> Any:
        return self._counts.sum()

    @property
    def dropped(self) -> float:
        """How many records ``tabulate`` left out for their missing values."""
        return self._dropped

    @property
    def counts(self) -> Any:
        """The full array."""
        require_room(
            self._labels.cells, "the table", "take a margin, or list its cells with to_frame"
        )
        if is_traced(self):
            return jnp.zeros(self.shape).at[tuple(self._indices.T)].set(self._counts)
        counts = np.zeros(self.shape)
        counts[tuple(np.asarray(self._indices).T)] = self._counts
        return counts

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.counts, dtype)

    def margin(self, *axes: Axis) -> "Table":
        """The table of these axes, in this order, summed over the others."""
        positions = self._labels.positions(axes)
        codes = [self._indices[:, axis] for axis in positions]
        return Table._from_records(codes, self._counts, self._labels.of_axes(positions))

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each cell that is not empty."""
        from .._edges.frames import table_frame

        return table_frame(self)

    def __repr__(self) -> str:
        from .._edges.summary import describe_table

        return "<Table, traced>" if is_traced(self) else describe_table(self)

    def _repr_html_(self) -> str:
        from .._edges.frames import html

        return html(self.to_frame())

    def tree_flatten(self) -> tuple[tuple, Labels]:
        return (self._indices, self._counts), self._labels

    @classmethod
    def tree_unflatten(cls, labels: Labels, leaves: tuple) -> "Table":
        return cls._from_cells(leaves[0], leaves[1], labels)
