"""The methods of intervals and tests, by name."""

import numbers
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import jax
import numpy as np

from .._errors import InputError
from .._options import check_choice, check_level
from .._runtime.arrays import AnyArray, array_module
from .._tracing.capture import capture
from .ends import TestStatistic

Transformation = str | tuple[Callable, Callable] | None
CRESSIE_READ = 2 / 3  # the power that they recommend
UNIT_RANGE = (0.0, 1.0)
ALTERNATIVES = ("two-sided", "less", "greater")
_TESTS = {
    "score": ("score", 1.0),
    "miettinen_nurminen": ("score", 1.0),
    "likelihood": ("difference", 0.0),
    "diff_g2": ("difference", 0.0),
    "diff_x2": ("difference", 1.0),
    "diff_power": ("difference", None),
    "nested_g2": ("nested", 0.0),
    "nested_x2": ("nested", 1.0),
    "nested_power": ("nested", None),
}


class Transform(NamedTuple):
    forward: Callable
    slope: Callable
    inverse: Callable


class Method(NamedTuple):
    name: str
    test: TestStatistic | None  # None for Wald
    transform: Transform
    alternative: str

    def quantile(self, level: float) -> float:
        check_level(level)
        return -NormalDist().inv_cdf((1 - level) / (2 if self.alternative == "two-sided" else 1))


def read_method(
    method: str = "score",
    alternative: str = "two-sided",
    power: float = CRESSIE_READ,
    transform: Transformation = None,
    bounds: tuple[float, float] = UNIT_RANGE,
) -> Method:
    check_choice(method, [*_TESTS, "wald"], "method")
    check_choice(alternative, ALTERNATIVES, "alternative")
    if not (isinstance(power, numbers.Real) and -1 < float(power) < np.inf):
        raise InputError(f"power must be a number above -1, not {power!r}")
    if method == "wald":
        return Method(method, None, _read_transform(transform, bounds), alternative)
    if transform is not None:
        raise InputError(
            f'transform needs method="wald"; the {method} method is the same on every scale'
        )
    form, fixed_power = _TESTS[method]
    test = TestStatistic(form, float(power) if fixed_power is None else fixed_power)
    return Method(method, test, _read_transform(None, bounds), alternative)


def _read_transform(transform: Transformation, bounds: tuple[float, float]) -> Transform:
    if transform is None:
        return Transform(lambda x: x, lambda x: 1.0, lambda x: x)
    if (
        isinstance(transform, tuple | list)
        and len(transform) == 2
        and all(map(callable, transform))
    ):
        forward, inverse = transform
        capture(forward, jax.ShapeDtypeStruct((), np.float64), "the transform")
        slope = jax.vmap(jax.grad(lambda x: forward(x)))
        return Transform(
            lambda x: array_module(x).asarray(forward(x)),
            lambda x: array_module(x).asarray(slope(x)),
            lambda x: array_module(x).asarray(inverse(x)),
        )
    check_choice(
        transform,
        ("log", "logit", "fisher"),
        "transform (not a pair of a function and its inverse)",
    )
    if transform == "log":
        return Transform(_log, lambda x: 1 / x, _exp)
    low, high = (-1.0, 1.0) if transform == "fisher" else bounds  # Fisher's z is half this logit
    if not -np.inf < low < high < np.inf:
        raise InputError(f"bounds must be a finite range (low, high), not {bounds!r}")
    return Transform(
        lambda x: _log((x - low) / (high - x)),
        lambda x: 1 / (x - low) + 1 / (high - x),
        lambda x: low + (high - low) / (1 + _exp(-x)),
    )


def _log(x: AnyArray) -> AnyArray:
    return array_module(x).log(x)


def _exp(x: AnyArray) -> AnyArray:
    return array_module(x).exp(x)
