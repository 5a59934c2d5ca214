"""A table as the list of its cells that are not empty."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from .._runtime.arrays import AnyArray, is_traced
from .indexed import with_declared
from .labels import Labels, require_room
from .records import Column, Levels, cell_numbers, labels_of_columns

BINNED_CELLS = 2**16  # up to this many are counted in a full array


class Cells(NamedTuple):
    indices: Int[Any, "cells axes"]
    counts: Float[Any, " cells"]
    labels: Labels

    @classmethod
    def of_array(cls, counts: np.ndarray, labels: Labels) -> "Cells":
        places = np.flatnonzero(counts)
        indices = np.stack(np.unravel_index(places, counts.shape), 1)
        return cls(indices, counts.ravel()[places].astype(float), labels)

    @classmethod
    def of_records(
        cls, codes: Sequence[np.ndarray], weights: np.ndarray | None, labels: Labels
    ) -> "Cells":
        """``codes`` has an array of level numbers for each axis."""
        if labels.cells <= max(BINNED_CELLS, len(codes[0])):
            counts = np.bincount(
                np.ravel_multi_index(tuple(codes), labels.shape), weights, labels.cells
            )
            return cls.of_array(counts.reshape(labels.shape), labels)
        cell = cell_numbers(codes, len(codes[0]))
        first = np.unique(cell, return_index=True)[1]
        counts = np.bincount(cell, weights).astype(float)
        indices = np.stack([code[first] for code in codes], 1).astype(int)
        return cls(indices[counts != 0], counts[counts != 0], labels)

    def full(self) -> AnyArray:
        require_room(
            self.labels.cells, "the table", "take a margin, or list its cells with to_frame"
        )
        if is_traced((self.indices, self.counts)):
            return jnp.zeros(self.labels.shape).at[tuple(self.indices.T)].set(self.counts)
        counts = np.zeros(self.labels.shape)
        counts[tuple(np.asarray(self.indices).T)] = self.counts
        return counts

    def margin(self, axes: tuple[int, ...]) -> "Cells":
        codes = [np.asarray(self.indices[:, axis]) for axis in axes]
        return Cells.of_records(codes, np.asarray(self.counts), self.labels.of_axes(axes))

    def with_levels(self, levels: Levels) -> "Cells":
        """Rearranged by label, with these levels declared."""
        labels, axes = self.labels, range(len(self.labels.shape))
        columns = [
            Column(codes, list(labels.levels_of(axis)), labels.order(axis))
            for axis, codes in enumerate(np.asarray(self.indices).T)
        ]
        names, columns = with_declared([*map(labels.name, axes)], columns, levels)
        return Cells.of_columns(names, columns, np.asarray(self.counts))

    @classmethod
    def of_columns(
        cls, names: Sequence, columns: Sequence[Column], weights: np.ndarray | None
    ) -> "Cells":
        return cls.of_records(
            [each.codes for each in columns], weights, labels_of_columns(names, columns)
        )
