"""Intervals, tests and profiles, as users receive them."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import numpy as np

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

    def to_frame(self) -> Any:
        """A tidy pandas data frame."""
        from .._edges.frames import result_frame

        return result_frame(self)

    def _repr_html_(self) -> str:
        from .._edges.frames import html

        return html(self.to_frame())

    def __repr__(self) -> str:
        def show(value: Any) -> str:
            if isinstance(value, np.ndarray):
                return np.array2string(value, precision=6, threshold=12, separator=", ")
            if isinstance(value, str) and " " in value:
                return repr(value)
            return f"{value:.6g}" if isinstance(value, float) else str(value)

        shown = ", ".join(f"{name}={show(value)}" for name, value in shown_fields(self).items())
        return f"{type(self).__name__}({shown})"


def shown_fields(result: Result) -> dict[str, Any]:
    shown = {
        field.name: getattr(result, field.name)
        for field in dataclasses.fields(result)
        if field.repr
    }
    if shown.get("direction") == "":  # most statistics have none
        del shown["direction"]
    return shown


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def result(cls: type[T]) -> type[T]:
    return dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls)


@result
class Interval(Result):
    """A confidence interval for each component of a statistic, and for each table of a batch.

    Where ``connected`` is false, the accepted values have gaps and the interval is their hull.
    Where ``certified`` is false, the search for cells that need mass was heuristic.
    ``direction`` names the event and the groups, if the statistic has any.
    """

    estimate: Any
    lower: Any
    upper: Any
    level: float
    method: str
    connected: Any
    certified: bool
    direction: str
    status: Any = dataclasses.field(repr=False)
    _names: list[str] | None = dataclasses.field(repr=False)  # of the components
    _batch: bool = dataclasses.field(repr=False)


@result
class BootstrapInterval(Interval):
    """The bounds are where each end would lie had the failed replicates all gone one way."""

    lower_bounds: tuple[Any, Any] = dataclasses.field(repr=False)
    upper_bounds: tuple[Any, Any] = dataclasses.field(repr=False)


@result
class Test(Result):
    """A test that a statistic equals ``value``. ``z`` is the signed root of ``statistic``."""

    __test__ = False  # for pytest, in users' test files

    estimate: Any
    value: Any
    statistic: Any
    z: Any
    p_value: Any
    alternative: str
    method: str
    certified: bool
    direction: str
    status: Any = dataclasses.field(repr=False)
    _names: list[str] | None = dataclasses.field(repr=False)  # of the components
    _batch: bool = dataclasses.field(repr=False)


@result
class Profile(Result):
    """The test statistic at each of ``values``; the interval is where it is under ``critical``."""

    values: Any
    statistic: Any
    critical: float
    interval: Interval


@result
class Comparison(Result):
    """Three tests of a model against a larger one, on the difference in effective df."""

    g2: Any
    score: Any
    wald: Any
    df: Any
    p_value: Any
    p_value_score: Any
    p_value_wald: Any


@result
class ChiBar(Result):
    """Test A is of equality against the inequalities, and B of the inequalities against none.

    ``weights[j]`` is that of χ² on j df in test A; test B has them in reverse.
    """

    statistic_a: float
    p_value_a: float
    statistic_b: float
    p_value_b: float
    weights: Any
