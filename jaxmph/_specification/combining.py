"""The model that has the constraints of two others."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from .._errors import InputError
from .._runtime.arrays import AnyArray
from .._tables.layout import Space
from .._tracing.marks import scene, tracing
from .formulas import Stacked
from .posing import ROLES, Specification


@dataclasses.dataclass(frozen=True)
class _Part:
    """A function that wants only some of the combined model's margins, or its probabilities."""

    function: Callable
    margins: slice | None
    normalise: bool

    def __call__(self, argument: PyTree) -> AnyArray:
        here = scene.get()
        assert here is not None
        if self.margins is not None:
            argument, here = (
                argument[self.margins],
                here._replace(margins=here.margins[self.margins]),
            )
        if self.normalise and here.margins:
            argument = tuple(
                _probabilities(x, here.space, axes)
                for x, axes in zip(argument, here.margins, strict=True)
            )
        elif self.normalise:
            argument = _probabilities(argument, here.space, tuple(range(argument.ndim)))
        with tracing(here._replace(table=argument)):
            result = self.function(argument)
        return (
            jnp.concatenate([jnp.ravel(x) for x in result])
            if isinstance(result, list | tuple)
            else result
        )

    def __getattr__(self, name: str) -> object:
        if name not in ("factors", "layers"):
            raise AttributeError(name)
        return getattr(self.function, name)


def _probabilities(counts: Array, space: Space, axes: tuple[int, ...]) -> Array:
    strata = space.strata_in(axes)
    if not strata.any():
        return counts / counts.sum()
    return (
        counts / jax.ops.segment_sum(counts.ravel(), strata.ravel(), len(space.plan.fixed))[strata]
    )


def on_counts(given: Specification) -> Specification:
    """The same model with scale="m", in which Poisson totals are free to vary."""
    functions = {
        role: _Part(function, None, given.scale == "p")
        for role in ROLES
        if (function := getattr(given, role)) is not None
    }
    return given._replace(scale="m", **functions)


def combine(first: Specification, second: Specification) -> Specification:
    """Each function keeps its own scale; the result is on p only if both models are."""
    if first.plan != second.plan:
        raise InputError(f"models combine only under one plan, not {first.plan} and {second.plan}")
    if (first.margins is None) != (second.margins is None):
        raise InputError("models combine only if both or neither have margins=")
    scales = {first.scale, second.scale}
    scale = "m" if "m" in scales else "p" if scales == {"p"} else None
    split = len(first.margins or ())
    wanted = (slice(split), slice(split, None)) if split else (None, None)

    def parts(role: str) -> list[_Part]:
        return [
            _Part(getattr(given, role), margins, given.scale == "p" and scale != "p")
            for given, margins in zip((first, second), wanted, strict=True)
            if getattr(given, role) is not None
        ]

    def joined(role: str) -> Callable | None:
        both = parts(role)
        if len(both) < 2:
            return both[0] if both else None
        return lambda argument: jnp.concatenate([jnp.ravel(part(argument)) for part in both])

    linked = [given for given in (first, second) if given.link is not None]
    X, covariates = (linked[0].X, linked[0].covariates) if len(linked) == 1 else (None, None)
    if len(linked) == 2:
        X = Stacked(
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
        plan=first.plan,
        scale=scale,
        structural_zeros=np.any(masks, 0) if masks else None,
        margins=first.margins and first.margins + (second.margins or ()),
    )
