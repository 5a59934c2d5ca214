"""Ready-made functions mark what they need, so it can be checked wherever they are called from."""

import contextlib
import contextvars
import itertools
import json
from collections.abc import Iterator
from typing import NamedTuple

from jax import Array
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from .._runtime.arrays import DuckTyped

PREFIX = "jaxmph:"
calls = itertools.count()


class Scene(NamedTuple):
    """The table that a function is being traced for."""

    labels: DuckTyped
    stratified: bool
    margins: DuckTyped
    table: object  # the very value that the labels describe
    log: list | None = None  # of Readings and Marks, if the whole table has labels
    space: DuckTyped = None  # the whole table's cells and strata
    function: str = ""  # the ready-made function that is running


class Mark(NamedTuple):
    function: str
    call: int
    # A level has the name of a Need, or is "scored", "spaced" or "aligned". A result is
    # "invariant" or "homogeneous" when strata are rescaled. The "total" is that of the argument.
    need: str
    axis: int | None = None
    level: int | None = None

    def put_on(self, value: Array) -> None:
        checkpoint_name(value, PREFIX + json.dumps(self))

    @classmethod
    def read(cls, equation: core.JaxprEqn) -> "Mark | None":
        name = equation.params["name"] if equation.primitive.name == "name" else ""
        return cls(*json.loads(name.removeprefix(PREFIX))) if name.startswith(PREFIX) else None


scene = contextvars.ContextVar[Scene | None]("scene", default=None)


@contextlib.contextmanager
def tracing(value: Scene | None) -> Iterator[None]:
    token = scene.set(value)
    try:
        yield
    finally:
        scene.reset(token)
