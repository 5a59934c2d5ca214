"""A value that is found when it is first asked for."""

from collections.abc import Callable
from functools import cached_property
from typing import Generic, TypeVar

T = TypeVar("T")


class Once(Generic[T]):
    """Like ``functools.cache`` on a function of no arguments, but it can be pickled."""

    def __init__(self, find: Callable[[], T]) -> None:
        self._find = find

    @cached_property
    def _value(self) -> T:
        return self._find()

    def __call__(self) -> T:
        return self._value
