"""The quantities that can be asked of a fit: a statistic, the link and its coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._errors import InputError
from .._solver.equations import Function, no_values
from .._solver.kinks import Smoothness
from .._solver.problem import Geometry
from .design import Design, Names


class Statistic(NamedTuple):
    """A function of the solver's variables, flattened."""

    function: Function
    shape: tuple[int, ...]
    reverse: bool  # may its derivatives use reverse mode?
    form: Callable[[], tuple[Geometry, bool]] = lambda: ("curved", False)
    smoothness: Smoothness = Smoothness()
    direction: str = ""  # the event and the groups


Asked = Callable | str | Statistic  # a user's function, a name, or a function already captured


NOTHING = Statistic(no_values, (0,), True)


class Predictor(NamedTuple):
    """L = Xβ. A model with no link has one with no components."""

    link: Statistic
    beta: Statistic
    design: Design
    undeclared: str = ""  # the refusal of both, if only they depend on an unknown order

    @classmethod
    def of_parameters(cls, names: list[str]) -> "Predictor":
        """No link, and coefficients that are not functions of the table: θ, or none at all."""
        none = np.zeros((0, 0))
        design = Design(none, np.ones(len(names), bool), none, Names(list, names))
        return cls(NOTHING, NOTHING._replace(shape=(len(names),)), design)

    def named(self, name: str) -> Statistic:
        """Either "link" or "beta"."""
        if self.undeclared:
            raise InputError(self.undeclared)
        return self.beta if name == "beta" else self.link

    @property
    def choices(self) -> list[str]:
        return [name for name in ("beta", "link") if getattr(self, name).shape != (0,)]

    def names_of(self, statistic: Asked | None) -> list[str] | None:
        """The names of a statistic's components, if it has any."""
        if not isinstance(statistic, str):
            return None
        names = self.design.names
        return names.coefficients if statistic == "beta" else names.components()

    def arrays(self) -> tuple:
        return self.link.function, self.beta.function, self.design

    def with_arrays(self, arrays: tuple) -> "Predictor":
        link, beta, design = arrays
        return self._replace(
            link=self.link._replace(function=link),
            beta=self.beta._replace(function=beta),
            design=design,
        )
