"""A function with ``max``, ``abs`` and the like is smooth on each of its pieces.

A piece is a choice at every kink: a sign, a winner or an order. Its margins are the quantities that
stay positive for as long as those choices are right. Functions ask the current trail for each
choice while they are traced, so whatever wraps them need not know of kinks.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Smoothness(NamedTuple):
    margins: int = 0  # how many the function's kinks have in all
    rough: bool = False  # has it corners or jumps that cannot be split into pieces?
    cusps: bool = False  # does it take a root of something that can be zero, as a norm does?

    @property
    def smooth(self) -> bool:
        return not (self.margins or self.rough)

    @property
    def in_pieces(self) -> bool:
        return bool(self.margins) and not self.rough

    def joined(self, other: "Smoothness") -> "Smoothness":
        return Smoothness(
            self.margins + other.margins, self.rough or other.rough, self.cusps or other.cusps
        )


class Kink(NamedTuple):
    """Choices, margins and flags all have the operand's shape."""

    choose: Callable[[Array], Array]
    margins: Callable[[Array, Array], Array]  # of an operand, under some choices
    cross: Callable[[Array, Array], Array]  # the choices beyond the flagged margins


def _one_hot(x: Array) -> Array:
    return (jnp.arange(x.shape[-1]) == x.argmax(-1, keepdims=True)).astype(float)


def winning(x: Array, choice: Array) -> Array:
    return jnp.where(choice > 0, x, 0).sum(-1)


def in_order(x: Array, choice: Array) -> Array:
    return jnp.take_along_axis(x, choice.astype(int), -1)


def _gaps(x: Array, choice: Array) -> Array:
    ordered = in_order(x, choice)
    return jnp.diff(ordered, prepend=ordered[..., :1])


def _reverse_ties(choice: Array, flags: Array) -> Array:
    run, size = jnp.cumsum(~flags, -1), flags.shape[-1]
    return in_order(choice, jnp.argsort(run * size - jnp.arange(size)))


SIGN = Kink(
    choose=lambda x: jnp.where(x >= 0, 1.0, -1.0),
    margins=lambda x, choice: choice * x,
    cross=lambda choice, flags: jnp.where(flags, -choice, choice),
)
# These two act along the last axis.
WINNER = Kink(
    choose=_one_hot,
    margins=lambda x, choice: winning(x, choice)[..., None] - x,
    cross=lambda choice, flags: jnp.where(flags.any(-1, keepdims=True), _one_hot(flags), choice),
)
ORDER = Kink(choose=lambda x: jnp.argsort(x).astype(float), margins=_gaps, cross=_reverse_ties)


class Trail:
    """The kinks that one evaluation met, in turn."""

    def __init__(self, given: Array | None, crossed: Array | None) -> None:
        self._given, self._crossed, self._position = given, crossed, 0
        self._choices, self._margins, self._sizes = [], [], []

    def visit(self, kink: Kink, operand: Array) -> Array:
        own = slice(self._position, self._position + operand.size)
        self._position = own.stop
        if self._given is None:
            choice = kink.choose(operand)
        else:
            choice = self._given[own].reshape(operand.shape)
        if self._crossed is not None:
            choice = kink.cross(choice, self._crossed[own].reshape(operand.shape))
        self._choices.append(choice.ravel())
        self._margins.append(kink.margins(operand, choice).ravel())
        size = jnp.where(jnp.isfinite(operand), abs(operand), 0.0).max()
        self._sizes.append(jnp.broadcast_to(size, operand.size))
        return choice

    @property
    def choices(self) -> Array:
        return jnp.concatenate(self._choices)

    @property
    def margins(self) -> Array:
        return jnp.concatenate(self._margins)

    @property
    def sizes(self) -> Array:
        """For each margin, the largest operand of its kink."""
        return jnp.concatenate(self._sizes)


_trail = contextvars.ContextVar[Trail | None]("trail", default=None)


def current_trail() -> Trail | None:
    return _trail.get()


@contextlib.contextmanager
def _using(trail: Trail | None) -> Iterator[Any]:
    token = _trail.set(trail)
    try:
        yield trail
    finally:
        _trail.reset(token)


def on_piece(
    choices: Array | None = None, crossed: Array | None = None
) -> AbstractContextManager[Trail]:
    """Within this context functions follow these choices, or else their own. It gives the trail."""
    return _using(Trail(choices, crossed))


def as_written() -> AbstractContextManager:
    """Within this context functions ignore any piece."""
    return _using(None)
