"""Everything that a function can read, as one hashable value.

While its snapshot stays the same a function cannot have changed, so it need not be traced again.
Tracing takes milliseconds and a snapshot microseconds. Only the kinds of value named here are seen
into; a function that reaches any other has no snapshot, and is traced at every call.
"""

import abc
import builtins
import dis
import functools
import threading
import types
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.core
import numpy as np

from .._runtime.arrays import DuckTyped
from .purity import is_distribution, is_part_of_jax, is_pure, trusts_its_globals

T = TypeVar("T")
Seen = dict[int, tuple[int, Any]]  # by identity: the order of meeting, and the object itself

_PLAIN = {type(None), bool, int, str, bytes, range, type(...)}
_JITTED = type(jax.jit(abs))
_TRUSTED_BASES = (tuple, abc.ABC, *eqx.Module.__mro__)
_METACLASSES = (type, abc.ABCMeta, type(eqx.Module))
_HARMLESS_DUNDERS = {"__name__", "__call__"}
_PYTHON_CLASS = 1 << 9  # the flag of a class whose instances keep their state where we can see it
# Methods that take no part in computing with an instance that already exists.
_BOOKKEEPING = {
    *("__init__", "__new__", "__post_init__", "__check_init__", "__repr__", "__eq__", "__hash__"),
    *("__setattr__", "__delattr__", "__getnewargs__", "__replace__", "__annotate_func__"),
    *("_make", "_replace", "_asdict", "_abc_impl"),
}
_MOST_OBJECTS = 2000


class _Opaque(Exception):
    pass


class _Same:
    """Stands for an immutable object by its identity, and keeps that identity alive."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.value is other.value


def snapshot(value: DuckTyped) -> Hashable | None:
    try:
        return _walk(value, {})
    except (_Opaque, RecursionError):
        return None


def _walk(value: DuckTyped, seen: Seen) -> Hashable:
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is tuple:  # the commonest container, and it cannot hold itself
        return kind, *[_walk(part, seen) for part in value]
    if kind in (float, slice) or isinstance(value, np.number | np.bool_ | np.str_ | np.dtype):
        return kind, repr(value)
    if kind is np.ndarray and value.dtype != object:
        return value.dtype, value.shape, value.tobytes()
    if is_pure(value):
        return id(value)
    if isinstance(value, jax.core.Tracer) or len(seen) > _MOST_OBJECTS:
        raise _Opaque
    if isinstance(value, jax.Array):
        return _Same(value)
    if hasattr(kind, "_fingerprint"):  # an immutable object of our own
        return kind, value._fingerprint  # noqa: SLF001  (a protocol, like __hash__)
    if id(value) in seen:
        return "again", seen[id(value)][0]
    seen[id(value)] = len(seen), value
    if kind is types.FunctionType:
        return value.__code__, *[_walk(part, seen) for part in _read_by(value)]
    if isinstance(value, type):
        return value, *(_walk(part, seen) for part in _members(value, set()))
    return kind, *(_walk(part, seen) for part in _parts(value))


def _parts(value: DuckTyped) -> list:
    kind = type(value)
    if kind in (list, set, frozenset):
        return list(value)
    if kind is dict:
        return [*value, *value.values()]
    if kind is np.ndarray:
        return [value.shape, *value.flat]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords, vars(value)]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is property:
        return [value.fget]
    if kind in (staticmethod, classmethod, _JITTED):
        return [value.__wrapped__]
    if kind is jax.custom_jvp:
        return [value.fun, value.jvp, value.nondiff_argnums]
    if kind is types.SimpleNamespace:
        return [vars(value)]
    items = list(value) if isinstance(value, tuple) else []
    return [*items, getattr(value, "__dict__", None), *_members(kind, _BOOKKEEPING)]


def _members(kind: type, ignored: set[str]) -> list:
    """The attributes and methods that a class and its bases define."""
    if type(kind) not in _METACLASSES:
        raise _Opaque
    found = []
    for base in kind.__mro__:
        if base in _TRUSTED_BASES or base.__module__.startswith("jaxmph."):
            continue
        if not base.__flags__ & _PYTHON_CLASS:
            raise _Opaque
        fields = vars(base).get("_fields", ())  # of a named tuple
        for name, member in vars(base).items():
            is_metadata = name.startswith("__") and (name == "__orig_bases__" or not _runs(member))
            if not (is_metadata or name in ignored or name in fields or name == "_abc_impl"):
                found += [name, member]
    return found


def _runs(member: object) -> bool:
    return callable(member) or isinstance(member, classmethod | property)


def _read_by(function: types.FunctionType) -> list:
    """The values that a function can reach other than through its arguments."""
    code = function.__code__
    try:
        contents = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # a variable that is not yet bound
        raise _Opaque from None
    read = [function.__defaults__, function.__kwdefaults__, function.__dict__ or None]
    if trusts_its_globals(function):
        return read + [value for value in contents if not is_part_of_jax(value)]
    closure, scope = dict(zip(code.co_freevars, contents, strict=True)), function.__globals__
    for is_global, name, attributes in _references(code):
        if is_global:
            value = scope[name] if name in scope else vars(builtins).get(name, _Opaque)
        elif name in closure:
            value = closure[name]
        else:  # a local that an inner function shares
            continue
        read.append(_through_modules(value, attributes))
    return read


def _through_modules(value: DuckTyped, attributes: tuple[str, ...]) -> object:
    """Follow ``module.name``. A module that is passed on whole could be read in any way."""
    for name in attributes:
        if type(value) is not types.ModuleType:
            break
        if is_distribution(value):
            return value.__name__
        value = vars(value).get(name, _Opaque)
    if value is _Opaque or isinstance(value, types.ModuleType):
        raise _Opaque
    return value


class _Reference(NamedTuple):
    """A dotted name in some code, such as ``jnp.linalg.det``."""

    is_global: bool
    name: str
    attributes: tuple[str, ...]


@functools.lru_cache(maxsize=4096)
def _references(code: types.CodeType) -> tuple[_Reference, ...]:
    found, extending = [], False
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        is_attribute = operation in ("LOAD_ATTR", "LOAD_METHOD")
        introspects = is_attribute and name.startswith("__") and name not in _HARMLESS_DUNDERS
        if introspects or operation == "IMPORT_NAME":
            raise _Opaque
        if operation in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            found.append(_Reference(operation != "LOAD_DEREF", name, ()))
            extending = True
        elif is_attribute and extending:
            found[-1] = found[-1]._replace(attributes=(*found[-1].attributes, name))
        else:
            extending = False
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            found += _references(inner)
    return tuple(dict.fromkeys(found))


class Memo(Generic[T]):
    """Remembers recent results for as long as what they were made from is unchanged."""

    def __init__(self, size: int) -> None:
        self._size, self._results = size, OrderedDict[Hashable, T]()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple:
        return Memo, (self._size,)  # identities mean nothing in a copy, so it starts empty

    def get(self, sources: object, make: Callable[[], T]) -> T:
        key = snapshot(sources)
        if key is None:
            return make()
        with self._lock:  # threads that ask at once wait for one result
            result = self._results.pop(key, None)
            self._results[key] = result = make() if result is None else result
            if len(self._results) > self._size:
                self._results.popitem(last=False)
        return result
