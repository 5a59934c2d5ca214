"""Sampling plans."""

from collections.abc import Hashable, Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from .._errors import InputError
from .._options import read_count, read_key
from .._runtime.arrays import AnyArray, DuckTyped, Key
from .counts import read_counts
from .drawing import sample
from .labels import Axis, GivenMargins, Labels
from .layout import Layout, Space, Stratification


class Plan:
    """How a table was sampled: its strata, and which of their totals were fixed in advance.

    Parameters
    ----------
    strata
        One label for each cell, with as many axes as the table; axes of length 1 broadcast.
        ``None`` is a single stratum.
    fixed
        ``True`` (multinomial), ``False`` (Poisson), or the labels whose totals were fixed.
    """

    def __init__(self, strata: ArrayLike | None = None, *, fixed: bool | Iterable = True) -> None:
        self._axes: tuple[Axis, ...] = ()
        self._codes: np.ndarray | None = None
        self._names: list[Hashable] = []
        self._fixed = _read_fixed(fixed)
        if strata is not None:
            try:
                labels = np.asarray(strata)
                names, codes = np.unique(labels, return_inverse=True)
            except (ValueError, TypeError) as error:
                raise InputError(
                    "strata must be a rectangular array with one label, a number or text, for "
                    "each cell"
                ) from error
            if labels.ndim == 0 or labels.size == 0 or (names != names).any():
                raise InputError(
                    "strata needs one label for each cell, none of them missing; to make the "
                    "levels of an axis the strata, use Plan.by"
                )
            self._codes, self._names = codes.reshape(labels.shape), names.tolist()
            self._fixed_among(self._names)
        self._by_rows = False  # does the plan list the cells in row-major order, in any shape?

    @classmethod
    def by(cls, *axes: Axis, fixed: bool | Iterable = True) -> "Plan":
        """Each combination of levels of these axes, by position or name, is a stratum.

        ``fixed`` lists strata by their levels (a tuple for several axes) or row-major number.
        """
        if not all(isinstance(axis, str | int | np.integer) for axis in axes):
            raise InputError("Plan.by takes axes by position or name, as in Plan.by(0, 1)")
        plan = cls(fixed=fixed)
        plan._axes = axes
        return plan

    @classmethod
    def from_matrices(cls, Z: ArrayLike, ZF: ArrayLike) -> "Plan":
        """Lang's population matrix Z and its fixed columns ZF; rows are cells, row-major.

        ``ZF`` is 0 when no total was fixed.
        """
        population, fixed = _indicators(Z, "Z"), _indicators(ZF, "ZF")
        if (rows := np.flatnonzero(population.sum(1) != 1)).size:
            raise InputError(
                f"each row of Z needs exactly one 1, but row {rows[0]} does not have it"
            )
        if (columns := np.flatnonzero(~population.any(0))).size:
            raise InputError(f"column {columns[0]} of Z is empty; each stratum needs a cell")
        codes, strata = population.argmax(1), []
        if len(fixed) != len(population) and fixed.shape != (1, 1) and fixed.size:
            raise InputError(f"ZF has {len(fixed)} rows, but Z has {len(population)}")
        for number, column in enumerate(fixed.T if fixed.any() else []):
            stratum = int(codes[column.argmax()])
            if not np.array_equal(column, population[:, stratum]):
                raise InputError(f"column {number} of ZF is not a column of Z")
            if stratum in strata:
                raise InputError(f"column {number} of ZF repeats an earlier column")
            strata.append(stratum)
        plan = cls(codes, fixed=strata)
        plan._by_rows = True
        return plan

    def sample(self, m: ArrayLike, replicates: int, *, key: Key) -> AnyArray:
        """Tables drawn under this plan from the expected counts ``m``, on a leading axis.

        ``key`` is a JAX key or an integer.
        """
        means = read_counts(m, name="expected counts")
        layout = Layout.of(space_of(self, means.labels, None, None))
        return sample(layout, means.full(), read_count(replicates, "replicates"), read_key(key))

    def _stratify(self, labels: Labels) -> Stratification:
        shape, codes, names = labels.shape, self._codes, self._names
        if codes is None:
            axes = labels.positions(self._axes)
            lengths = [shape[axis] for axis in axes]
            grids = [
                np.arange(n).reshape(-1, *[1] * (len(shape) - a - 1))
                for a, n in zip(axes, lengths, strict=True)
            ]
            codes = np.array(np.ravel_multi_index(grids, lengths) if axes else 0, ndmin=len(shape))
            combinations = [
                tuple(labels.levels_of(a)[i] for a, i in zip(axes, index, strict=True))
                for index in np.ndindex(*lengths)
            ]
            names = [levels[0] if len(axes) == 1 else levels or 0 for levels in combinations]
        elif self._by_rows:
            if codes.size != np.prod(shape):
                raise InputError(
                    f"the plan's Z has {codes.size} rows, but the table has {np.prod(shape)} cells"
                )
            codes = codes.reshape(shape)
        elif codes.ndim != len(shape) or any(
            a not in (1, b) for a, b in zip(codes.shape, shape, strict=True)
        ):
            raise InputError(
                f"the plan's strata have shape {codes.shape}, which does not fit a table of shape "
                f"{shape}; give one label for each cell, or use Plan.by"
            )
        return Stratification(codes, names, self._fixed_among(names))

    def _fixed_among(self, names: list[Hashable]) -> np.ndarray:
        if isinstance(self._fixed, bool):
            return np.full(len(names), self._fixed)
        numbers = {name: number for number, name in enumerate(names)}
        if self._codes is None and not any(isinstance(name, int | float) for name in names):
            numbers |= {number: number for number in range(len(names))}
        fixed = np.zeros(len(names), bool)
        for label in self._fixed:
            if label not in numbers:
                shown = ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
                raise InputError(f"fixed names the stratum {label!r}, but the strata are {shown}")
            fixed[numbers[label]] = True
        return fixed

    def _key(self) -> tuple:
        codes = None if self._codes is None else (self._codes.shape, self._codes.tobytes())
        return codes, tuple(self._names), self._axes, self._fixed, self._by_rows

    @cached_property
    def _fingerprint(self) -> tuple:
        """Also tells apart the labels that Python holds equal, such as 0 and False."""
        return self._key(), repr(self._names)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Plan) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash((self._axes, self._fixed, len(self._names)))

    def __repr__(self) -> str:
        fixed = self._fixed if isinstance(self._fixed, bool) else list(self._fixed)
        if self._axes:
            return f"Plan.by({', '.join(map(repr, self._axes))}, fixed={fixed})"
        strata = "" if self._codes is None else f"<{len(self._names)} strata>, "
        return f"Plan({strata}fixed={fixed})"


def space_of(
    plan: Plan, labels: Labels, impossible: np.ndarray | None, margins: GivenMargins
) -> Space:
    return Space.of(labels, plan._stratify(labels), impossible, margins)


def _read_fixed(fixed: DuckTyped) -> bool | tuple[Hashable, ...]:
    if isinstance(fixed, bool | np.bool_):
        return bool(fixed)
    if isinstance(fixed, str) or not isinstance(fixed, Iterable):
        raise InputError(f"fixed must be True, False or a list of strata, such as [{fixed!r}]")
    labels = fixed.tolist() if hasattr(fixed, "tolist") else list(fixed)  # type: ignore
    if any(isinstance(label, bool | np.bool_) for label in labels):
        raise InputError("fixed must list the labels of the fixed strata, not a flag for each")
    return tuple(tuple(label) if isinstance(label, list) else label for label in labels)


def _indicators(matrix: ArrayLike, name: str) -> np.ndarray:
    try:
        values = np.asarray(0 if matrix is None else matrix, float)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be a matrix of zeros and ones") from error
    if values.ndim > 2 or not np.isin(values, (0, 1)).all():
        raise InputError(f"{name} must be a matrix of zeros and ones")
    return (values if values.ndim == 2 else values.reshape(-1, 1)) == 1
