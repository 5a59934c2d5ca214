"""Whatever users give as one table or a batch, in the one form that models take."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import InputError
from .._runtime.arrays import AnyArray, is_traced
from .._runtime.devices import Device
from .._runtime.parts import home_of
from .cells import Cells
from .labels import Labels
from .numbers import read_array
from .table import Table, cells_of


class Counts(NamedTuple):
    tables: AnyArray | list[Cells]  # an array with a leading axis, unless Tables were given
    labels: Labels
    batch: bool
    home: Device | None = None  # of a batch that came as a JAX array

    @property
    def traced(self) -> bool:
        return not isinstance(self.tables, list | np.ndarray) and is_traced(self.tables)

    def full(self) -> AnyArray:
        if isinstance(self.tables, list):
            return np.stack([cells.full() for cells in self.tables])
        return self.tables

    def listed(self) -> list[Cells]:
        if isinstance(self.tables, list):
            return self.tables
        return [Cells.of_array(np.asarray(table), self.labels) for table in self.tables]

    def observed_cells(self) -> float:
        """How many are not empty, on average."""
        if isinstance(self.tables, list):
            return sum(len(cells.counts) for cells in self.tables) / len(self.tables)
        return np.count_nonzero(self.tables) / len(self.tables)


def read_counts(y: object, *, batch: bool = False, name: str = "counts") -> Counts:
    if not jax.config.jax_enable_x64:  # type: ignore
        raise InputError("jaxmph needs 64-bit floats, but jax_enable_x64 has been switched off")
    if isinstance(y, Table):
        if batch:
            raise InputError(
                "a batch needs several tables: a list of Tables, or an array with a leading axis"
            )
        return _read_labelled([y], batch)
    if batch and isinstance(y, list | tuple) and any(map(has_labels, y)):
        return _read_labelled(y, batch)
    home = home_of(y) if batch and isinstance(y, jax.Array) and not is_traced(y) else None
    return Counts(*read_array(y, batch=batch, name=name), batch, home)


def has_labels(table: object) -> bool:
    return isinstance(table, Table) or hasattr(table, "to_numpy")


def _read_labelled(tables: Sequence, batch: bool) -> Counts:
    if is_traced(tables):
        return Counts(
            jnp.stack([table.counts for table in tables]), cells_of(tables[0]).labels, batch
        )
    read = [_read_cells(table) for table in tables]
    first = read[0].labels
    for number, (_, _, ours) in enumerate(read):
        if (ours.names, ours.levels, ours.orders) != (first.names, first.levels, first.orders):
            raise InputError(
                f"table {number} has other axes or levels than the first; declare them with levels="
            )
    return Counts(read, first, batch)


def _read_cells(table: object) -> Cells:
    if not isinstance(table, Table):
        counts, labels = read_array(table)
        return Cells.of_array(np.asarray(counts[0]), labels)
    indices, counts, labels = cells_of(table)
    if not (counts >= 0).all() or np.isinf(counts).any():
        raise InputError("a Table holds counts that are negative or not finite")
    return Cells(np.asarray(indices), np.asarray(counts), labels)
