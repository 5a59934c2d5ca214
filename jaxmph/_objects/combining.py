"""The model that has the constraints of two others."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._errors import InputError
from .formulas import Blocks
from .posing import Specification


@dataclasses.dataclass(frozen=True)
class _Part:
    """A function that wants only some of the combined model's margins, or the table itself."""

    function: Callable
    margins: slice | None

    def __call__(self, argument: Any) -> Any:
        result = self.function(argument if self.margins is None else argument[self.margins])
        return (
            jnp.concatenate([jnp.ravel(x) for x in result])
            if isinstance(result, list | tuple)
            else result
        )

    def __getattr__(self, name: str) -> Any:
        if name != "factors":
            raise AttributeError(name)
        return self.function.factors  # type: ignore


def combine(first: Specification, second: Specification) -> Specification:
    plans = {first.plan, second.plan} - {Specification().plan}
    scales: set = {first.scale, second.scale} - {
        None
    }  # a homogeneous model is the same on both scales
    if len(plans) > 1 or len(scales) > 1 or (first.margins is None) != (second.margins is None):
        raise InputError(
            "models combine only if they agree in plan and scale, and both or neither have margins="
        )
    split = len(first.margins or ())
    wanted = (slice(split), slice(split, None)) if split else (None, None)

    def parts(role: str) -> list[_Part]:
        functions = getattr(first, role), getattr(second, role)
        return [
            _Part(f, margins) for f, margins in zip(functions, wanted, strict=True) if f is not None
        ]

    def joined(role: str) -> Callable | None:
        both = parts(role)
        if len(both) < 2:
            return both[0] if both else None
        return lambda argument: jnp.concatenate([jnp.ravel(part(argument)) for part in both])

    linked = [given for given in (first, second) if given.link is not None]
    X, covariates = (linked[0].X, linked[0].covariates) if len(linked) == 1 else (None, None)
    if len(linked) == 2:
        X = Blocks(
            tuple(
                (link, given.X, given.covariates)
                for link, given in zip(parts("link"), linked, strict=True)
            )
        )
    masks = [
        given.structural_zeros for given in (first, second) if given.structural_zeros is not None
    ]
    if len({mask.shape for mask in masks}) > 1:
        raise InputError("the two models' structural zeros have different shapes")
    return Specification(
        h=joined("h"),
        link=joined("link"),
        X=X,
        covariates=covariates,
        inequality=joined("inequality"),
        plan=plans.pop() if plans else first.plan,
        scale=scales.pop() if scales else None,
        structural_zeros=np.any(masks, 0) if masks else None,
        margins=first.margins and first.margins + second.margins,
    )
