"""Intervals, tests and profiles, as users receive them."""

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar, dataclass_transform

import numpy as np

from .._runtime.arrays import AnyArray
from .._solver.status import status_names
from .._text import html, long_frame

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Immutable, with a readable display."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def __setstate__(self, state: dict) -> None:
        vars(self).update(state)
        self.__post_init__()

    def to_frame(self) -> "pd.DataFrame":
        """A tidy pandas data frame."""
        columns = self._columns()
        return long_frame(columns, np.broadcast_shapes(*map(np.shape, columns.values())), False)

    def _columns(self) -> dict[str, Any]:
        return self._shown()

    def _shown(self) -> dict[str, Any]:
        shown = {
            each.name: getattr(self, each.name) for each in dataclasses.fields(self) if each.repr
        }
        if shown.get("direction") == "":  # most statistics have none
            del shown["direction"]
        return shown

    def _repr_html_(self) -> str:
        return html(self.to_frame())

    def __repr__(self) -> str:
        def show(value: object) -> str:
            if isinstance(value, AnyArray):
                return np.array2string(np.asarray(value), precision=6, threshold=12, separator=", ")
            if isinstance(value, str) and " " in value:
                return repr(value)
            return f"{value:.6g}" if isinstance(value, float) else str(value)

        shown = ", ".join(f"{name}={show(value)}" for name, value in self._shown().items())
        return f"{type(self).__name__}({shown})"


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def result(cls: type[T]) -> type[T]:
    return dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)


def component_frame(
    columns: dict[str, Any], names: list[str] | None, batch: bool
) -> "pd.DataFrame":
    """A row for each table and each component of the estimate."""
    shape = np.shape(columns["estimate"])
    if own := shape[batch:]:
        columns = {"component": np.reshape(names or np.arange(np.prod(own)), own)} | columns
    return long_frame(columns, shape, batch)


@result
class Interval(Result):
    """A confidence interval for each component of a statistic, and for each table of a batch.

    Where ``connected`` is false, the accepted values have gaps and the interval is their hull.
    Where ``certified`` is false, the search for cells that need mass was heuristic.
    ``direction`` names the event and the groups, if the statistic has any.
    """

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    level: float
    method: str
    connected: np.ndarray
    certified: bool
    direction: str
    status: np.ndarray = dataclasses.field(repr=False)
    _names: list[str] | None = dataclasses.field(repr=False)  # of the components
    _batch: bool = dataclasses.field(repr=False)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each table and component."""
        columns = self._shown() | {"status": status_names(self.status)}
        return component_frame(columns, self._names, self._batch)


@result
class BootstrapInterval(Interval):
    """The bounds are where each end would lie had the failed replicates all gone one way."""

    lower_bounds: tuple[Any, Any] = dataclasses.field(repr=False)
    upper_bounds: tuple[Any, Any] = dataclasses.field(repr=False)


@result
class Test(Result):
    """A test that a statistic equals ``value``. ``z`` is the signed root of ``statistic``."""

    __test__ = False  # for pytest, in users' test files

    estimate: np.ndarray
    value: np.ndarray
    statistic: np.ndarray
    z: np.ndarray
    p_value: np.ndarray
    alternative: str
    method: str
    certified: bool
    direction: str
    status: np.ndarray = dataclasses.field(repr=False)
    _names: list[str] | None = dataclasses.field(repr=False)  # of the components
    _batch: bool = dataclasses.field(repr=False)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each table and component."""
        columns = self._shown() | {"status": status_names(self.status)}
        return component_frame(columns, self._names, self._batch)


@result
class Profile(Result):
    """The test statistic at each of ``values``; the interval is where it is under ``critical``."""

    values: np.ndarray
    statistic: np.ndarray
    critical: float
    interval: Interval

    def _columns(self) -> dict[str, Any]:
        return {"value": self.values, "statistic": self.statistic}


@result
class Comparison(Result):
    """Three tests of a model against a larger one, on the difference in effective df."""

    g2: float
    score: float
    wald: float
    df: int
    p_value: np.ndarray
    p_value_score: float
    p_value_wald: float

    def _columns(self) -> dict[str, Any]:
        return {
            "test": ["G²", "score", "Wald"],
            "statistic": [self.g2, self.score, self.wald],
            "df": self.df,
            "p_value": [self.p_value, self.p_value_score, self.p_value_wald],
        }


@result
class ChiBar(Result):
    """Test A is of equality against the inequalities, and B of the inequalities against none.

    ``weights[j]`` is that of χ² on j df in test A; test B has them in reverse.
    """

    statistic_a: float
    p_value_a: float
    statistic_b: float
    p_value_b: float
    weights: np.ndarray

    def _columns(self) -> dict[str, Any]:
        return {
            "test": ["A", "B"],
            "statistic": [self.statistic_a, self.statistic_b],
            "p_value": [self.p_value_a, self.p_value_b],
        }


def component_names(interval: Interval) -> list[str] | None:
    return interval._names
